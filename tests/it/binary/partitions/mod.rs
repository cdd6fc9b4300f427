//! The commands on a feed with partitions. All but `config` need brokers.

#[cfg(all(feature = "amqp", feature = "jetstream"))]
mod config;
mod input;
mod positions;

use serde_json::Value;

use crate::support::{Finished, Kind, Project, Site, on_feeds};

on_feeds! {
    [jetstream_current, rabbitmq4_stream] positions:
        status_and_the_admin_endpoint_name_each_partitions_owner,
        peek_and_replay_cover_all_partitions_or_one,
        seek_moves_partitions_and_removes_the_parked_units_that_it_covers;
    [jetstream_current, rabbitmq4_stream] input:
        resume_does_only_what_has_not_succeeded_in_any_partition;
}

/// Notes each body in `seen`, and then runs the script `answer` on it.
const HANDLER: &str = r#"
handler = { kind = "exec", command = ["sh", "-c", 'body=$(cat); echo "$body" >> seen; . ./answer'] }"#;

/// The pipeline `p` on a log of three partitions.
struct Scene {
    site: Site,
    project: Project,
}

impl Scene {
    async fn new(kind: Kind, keys: &str) -> Self {
        let site = Site::partitioned(kind, 3).await;
        let project = Project::new(&format!(
            "{}[feeds.dead]\nkind = 'local'\n\
             [pipelines.p]\nfeed = '{}'\ndead_letters = 'dead'{HANDLER}\n{keys}",
            site.toml(&site.url),
            site.name
        ));
        project.write("answer", "");
        Self { site, project }
    }

    /// The numbers 0 to 8, of which partition 0 has 0, 3 and 6.
    async fn fill(&self) {
        let bodies: Vec<_> = (0..9).map(|number| number.to_string()).collect();
        self.site.produce(&bodies).await;
    }

    /// Runs a command line, in which `FEED` stands for the feed's name.
    async fn run(&self, line: &str) -> Finished {
        let line = line.replace("FEED", &self.site.name);
        self.project.run(&Vec::from_iter(line.split(' '))).await
    }

    /// The JSON lines that a command prints.
    async fn objects(&self, line: &str) -> Vec<Value> {
        let out = self.run(line).await.exited(0).stdout;
        let objects = out.lines().map(|line| serde_json::from_str(line).unwrap());
        objects.collect()
    }

    async fn status(&self) -> Value {
        self.objects("status --json").await[0]["pipelines"][0].clone()
    }

    /// The distinct bodies that the handler has seen since the last call, sorted.
    fn take_seen(&self) -> String {
        let mut seen = self.project.lines("seen");
        self.project.write("seen", "");
        seen.sort();
        seen.dedup();
        seen.join(" ")
    }
}

/// One field of each object, in order.
fn column(objects: &Value, field: &str) -> Value {
    let objects = objects.as_array().unwrap().iter();
    objects.map(|object| object[field].clone()).collect()
}
