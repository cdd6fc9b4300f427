//! A secret that is slow to read holds up nothing that is running.

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::net::unix::pipe;

use super::{copying, publish};
use crate::support::{Project, Signal, eventually};

#[tokio::test]
async fn a_reload_that_waits_for_a_secret_holds_up_neither_work_nor_a_stop() {
    let project = Project::new(&copying("a"));
    let mut process = project.spawn(&["run"]);
    process.event("subscribed").await;
    let secret = project.path("secret");
    mkfifoat(CWD, &secret, Mode::RWXU).unwrap();
    project.write("feedmill.toml", copying("a") + "durable = '${file:secret}'");
    process.signal(Signal::HUP);
    // A pipe opens for writing only once it has a reader, who then waits while it stays open.
    let open = async || pipe::OpenOptions::new().open_sender(&secret).ok();
    let _writer = eventually("the reload to read the secret", open).await;

    project.write("feedmill.toml", copying("a"));
    publish(&project, "a", "x").await;
    process
        .until("the unit", || project.read("a.txt") == "x\n")
        .await;
    process.stop(Signal::TERM).await.exited(0);
}

/// The runtime has one thread, so the secret can be released only if it is read on another.
#[cfg(all(feature = "amqp", feature = "jetstream"))]
#[tokio::test]
async fn a_feed_that_waits_for_a_secret_leaves_the_runtime_free() {
    use std::sync::{Mutex, mpsc};
    use std::{io, time::Duration};

    use feedmill::feed::{AmqpOptions, AmqpQueue, Connection, JetStream, JetStreamOptions};
    use feedmill::{Feed, Secret};

    let feeds: [fn(Connection) -> Box<dyn Feed>; 2] = [
        |to| Box::new(AmqpQueue::new("f", AmqpOptions::new(to, "q"))),
        |to| Box::new(JetStream::new("f", JetStreamOptions::new(to, "s"))),
    ];
    for feed in feeds {
        let (began, mut reading) = tokio::sync::mpsc::unbounded_channel();
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let feed = feed(Connection::new(Secret::rotating(move || {
            began.send(()).unwrap();
            let answer = released
                .lock()
                .unwrap()
                .recv_timeout(Duration::from_secs(20));
            Err(io::Error::other(
                answer.unwrap_or("the runtime was blocked"),
            ))
        })));
        let (checked, ()) = tokio::join!(feed.check(), async move {
            reading.recv().await;
            release.send("released").unwrap();
        });
        let error = checked.unwrap_err().to_string();
        assert!(error.contains("released"), "{error}");
    }
}
