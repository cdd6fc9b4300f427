//! `feedmill run` as a process: its endings, input, reloads, logs and notices.

mod abstract_socket;
mod endings;
mod input;
mod library;
mod logs;
mod on_call;
mod reload;
#[cfg(target_os = "linux")]
mod service;
mod slow_files;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Project, within};

/// A pipeline `name` on a local feed of that name, which copies bodies to `name.txt`.
pub fn copying(name: &str) -> String {
    format!(
        "[feeds.{name}]\nkind = 'local'\n\
         [pipelines.{name}]\nfeed = '{name}'\nhandler = {{ kind = 'file', path = '{name}.txt' }}\n"
    )
}

/// The same, but each unit goes to a shell script, as `$0`.
pub fn scripted(name: &str, script: &str) -> String {
    format!(
        "[feeds.{name}]\nkind = 'local'\n\
         [pipelines.{name}]\nfeed = '{name}'\n\
         handler = {{ kind = 'exec', command = ['sh', '-c', {script:?}, '{{}}'] }}\n"
    )
}

pub async fn publish(project: &Project, feed: &str, lines: &str) {
    project
        .run_with_input(&["publish", feed, "--seal"], lines)
        .await
        .exited(0);
}

/// The status and body of the admin endpoint's answer to a method and path.
pub async fn ask(port: u16, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let request = format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    within("an answer", stream.read_to_string(&mut answer))
        .await
        .unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| n.to_string()).collect()
}

fn report(project: &Project) -> Value {
    serde_json::from_str(&project.read("report.json")).unwrap()
}

/// A JetStream stream that feedmill creates.
#[cfg(feature = "jetstream")]
pub struct Stream(String);

#[cfg(feature = "jetstream")]
impl Stream {
    pub fn new() -> Self {
        Self(crate::support::unique("daemon"))
    }

    /// What stands in place of `kind = 'local'`.
    pub fn keys(&self, url: &str) -> String {
        format!(
            "kind = 'jetstream'\nurl = '{url}'\nstream = '{}'\ncreate = true",
            self.0
        )
    }

    pub async fn delete(&self) {
        let client = async_nats::connect(crate::support::nats_url())
            .await
            .unwrap();
        async_nats::jetstream::new(client)
            .delete_stream(&self.0)
            .await
            .unwrap();
    }
}
