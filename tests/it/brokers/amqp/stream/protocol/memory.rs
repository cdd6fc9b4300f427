//! A worker's memory when the credit that small chunks have earned is used by large ones.

use super::super::producer::plain;
use super::{holding, project};
use crate::support::{Broker, Signal};

on_both_versions!(large_chunks_after_small_ones_keep_to_hold);

const SMALL: u64 = 150;
/// Each is 1 MiB.
const LARGE: u64 = 100;
const HOLD_MIB: u64 = 8;
/// For what the reader keeps, and for the process itself in a debug build.
const SPARE_MIB: u64 = 80;

async fn large_chunks_after_small_ones_keep_to_hold(broker: Broker) {
    let scratch = holding(broker, &(0..SMALL).map(plain).collect::<Vec<_>>()).await;
    let script = "touch busy; until [ -e go ]; do sleep 0.05; done; wc -l >>counts";
    let keys = format!(
        "hold = {{ bytes = '{HOLD_MIB}MiB' }}
        batch = {{ size = 100, bytes = '4MiB' }}
        handler = {{ kind = 'exec', format = 'lines', command = ['sh', '-c', '{script}'] }}"
    );
    let project = project(&scratch, broker.stream_port(), &keys);
    let mut worker = project.spawn(&["run"]);
    let is_busy = || project.path("busy").exists();
    worker.until("the first batch", is_busy).await;
    let large = vec![b'x'; 1 << 20];
    for _ in 0..LARGE {
        (scratch.send("", &scratch.name, &large, Default::default())).await;
    }
    project.write("go", "");
    let handled = || -> u64 {
        let counts = project.lines("counts");
        counts.iter().map(|it| it.parse::<u64>().unwrap()).sum()
    };
    (worker.until("every unit", || handled() >= SMALL + LARGE)).await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak = peak.unwrap().trim_end_matches("kB").trim();
    let peak_mib = peak.parse::<u64>().unwrap() >> 10;
    println!("the peak was {peak_mib} MiB");
    worker.stop(Signal::TERM).await.exited(0);
    assert_eq!(handled(), SMALL + LARGE);
    assert!(peak_mib <= HOLD_MIB + SPARE_MIB, "{peak_mib} MiB");
}
