//! A service manager that listens on an abstract socket, as it may inside a container.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::support::{Process, Project, Signal, unique};

#[tokio::test]
async fn hears_of_readiness() {
    let name = unique("feedmill-notify");
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    let project = Project::new(&super::copying("a"));
    let mut process = Process::spawn(
        project
            .command(&["run"])
            .env("NOTIFY_SOCKET", format!("@{name}")),
    );
    let mut notice = [0; 4096];
    let is_ready = || socket.recv(&mut notice).is_ok() && notice.starts_with(b"READY=1\n");
    process.until("readiness", is_ready).await;
    process.stop(Signal::TERM).await.exited(0);
}
