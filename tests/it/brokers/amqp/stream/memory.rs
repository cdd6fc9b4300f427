//! A worker's memory on a stream of large units.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::brokers::amqp::fixture::*;
use crate::brokers::amqp::relay::relay;
use crate::support::{Broker, Signal};

on_both_versions!(large_units_after_small_ones_keep_to_hold);

const SMALL: u64 = 500;
/// Each is 1 MiB. The prefetch that suits the small units covers them all.
const LARGE: u64 = 100;
const HOLD_MIB: u64 = 8;
/// For the entries that are kept ready, and for the process itself in a debug build.
const SPARE_MIB: u64 = 80;

async fn large_units_after_small_ones_keep_to_hold(broker: Broker) {
    let mut scratch = Scratch::new(broker, "stream").await;
    super::fill_in_bulk(&scratch, SMALL).await;
    let large = vec![b'x'; 1 << 20];
    for _ in 0..LARGE {
        scratch
            .send("", &scratch.name, &large, Default::default())
            .await;
    }
    let sent = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&sent);
    let count =
        move |frame: &mut [u8]| _ = counter.fetch_add(frame.len() as u64, Ordering::Relaxed);
    let relayed = relay(&scratch.url, count).await;
    let direct = std::mem::replace(&mut scratch.url, relayed);
    let script = "until [ -e go ]; do sleep 0.05; done; wc -l >>counts";
    let keys = format!(
        "hold = {{ bytes = '{HOLD_MIB}MiB' }}
        batch = {{ size = 100, bytes = '4MiB' }}
        handler = {{ kind = 'exec', format = 'lines', command = ['sh', '-c', '{script}'] }}"
    );
    let project = super::project(&scratch, &keys);
    scratch.url = direct;
    let handled = || -> u64 {
        let counts = project.lines("counts");
        counts
            .iter()
            .map(|count| count.parse::<u64>().unwrap())
            .sum()
    };
    let mut worker = project.spawn(&["run"]);
    worker
        .until("the broker to send it all", || {
            sent.load(Ordering::Relaxed) >= LARGE << 20
        })
        .await;
    project.write("go", "");
    worker
        .until("every unit", || handled() >= SMALL + LARGE)
        .await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let peak_mib = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10;
    println!("the peak was {peak_mib} MiB");
    worker.stop(Signal::TERM).await.exited(0);
    assert_eq!(handled(), SMALL + LARGE);
    assert!(peak_mib <= HOLD_MIB + SPARE_MIB, "{peak_mib} MiB");
}
