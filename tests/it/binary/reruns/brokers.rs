//! Reruns on each broker, with the dead letters there too.

use super::{EXEC, HANDLER, run, tried};
use crate::support::{Kind, Project, Site, on_feeds};

mod cases {
    use super::*;

    pub async fn an_edited_input_is_resumed_and_restarted(kind: Kind) {
        let (input, dead) = (Site::new(kind).await, Site::new(kind).await);
        let project = Project::new(&format!(
            "{}\n{}\n[pipelines.work]\nfeed = '{}'\ndead_letters = '{}'\n{EXEC}\n\
             end = {{ window = '300ms', interval = '100ms' }}",
            input.toml(&input.url),
            dead.toml(&dead.url),
            input.name,
            dead.name,
        ));
        project.write("handler.sh", HANDLER);
        run(&project, "a bad b gone", &["--limit", "2"])
            .await
            .exited(4);
        assert_eq!(tried(&project), "a bad");
        run(&project, "mended b a", &["--resume"]).await.exited(0);
        assert_eq!(tried(&project), "b mended");

        run(&project, "c skipped", &["--restart", "--limit", "1"])
            .await
            .exited(4);
        run(&project, "a", &["--restart"]).await.exited(0);
        assert_eq!(tried(&project), "c a");
    }
}

on_feeds! {
    each_client cases: an_edited_input_is_resumed_and_restarted;
}
