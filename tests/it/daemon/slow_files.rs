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
