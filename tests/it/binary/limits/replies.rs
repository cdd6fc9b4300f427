//! What a handler sends back.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{LOCAL, assert_refused, capped, capped_at, nested};
use crate::support::{Finished, Project};

const RUN: [&str; 3] = ["run", "--input", "input"];

/// One unit for this handler, with one attempt.
fn job(handler: &str) -> Project {
    let project = Project::new(&format!(
        "{LOCAL}[pipelines.work]
        feed = 'units'
        retry = {{ attempts = 1 }}
        breaker = false
        handler = {{ {handler} }}"
    ));
    project.write("input", "unit");
    project
}

async fn run(handler: &str, reply: &str) -> Finished {
    let project = job(handler);
    project.write("reply", reply);
    capped(&project, &RUN).await
}

fn shell(kind: &str, script: &str) -> String {
    format!("kind = '{kind}', command = ['sh', '-c', 'read -r _; {script}']")
}

#[tokio::test]
async fn a_reply_may_have_16_mib_and_an_endless_one_acknowledges_nothing() {
    let start = r#"{"batch":1"#;
    let longest = format!("{start}{}}}\n", " ".repeat((16 << 20) - start.len() - 1));
    let handler = shell("coprocess", "cat reply");
    run(&handler, &longest).await.exited(0);
    let endless = run(&shell("coprocess", "cat reply /dev/zero"), start).await;
    assert_refused(endless, 3, "longer than 16 MiB");
}

#[tokio::test]
async fn a_bottomless_reply_acknowledges_nothing() {
    let deep = nested(1_000_000);
    for reply in [
        format!("{{\"batch\":1,\"failed\":{deep}}}\n"),
        format!("{{\"other\":{deep},\"batch\":1}}\n"),
    ] {
        let run = run(&shell("coprocess", "cat reply"), &reply).await;
        assert_refused(run, 3, "reply is not valid");
    }
}

#[tokio::test]
async fn an_endless_http_response_acknowledges_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let head: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n{\"failed\":[";
            let mut endless = head.chain(tokio::io::repeat(b' '));
            let _ = client.read(&mut [0; 4096]).await;
            let _ = tokio::io::copy(&mut endless, &mut client).await;
            let _ = client.shutdown().await;
        }
    });
    for format in ["raw", "batch", "lambda"] {
        let handler = format!("kind = 'http', url = '{url}', format = '{format}'");
        assert_refused(run(&handler, "").await, 3, "longer than 16 MiB");
    }
}

#[tokio::test]
async fn a_line_of_stderr_larger_than_the_memory_is_cut_in_the_log() {
    let project = job(&shell("exec", "head -c 60000000 /dev/zero >&2"));
    let run = capped_at(48 << 20, &project, &RUN).await.exited(0);
    let lines = run.events("handler_stderr");
    assert_eq!(lines.len(), 1);
    let length = lines[0]["message"].as_str().unwrap().len();
    assert!((8 << 10..9 << 10).contains(&length), "{length}");
}
