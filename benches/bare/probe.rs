//! Times units from their publishing until a consumer has written them to our stdin.

use std::io::{self, BufRead};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::{TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::{Broker, Result};

const GAP: Duration = Duration::from_millis(1);
/// These open connections and windows, and are not timed.
const WARM_UP: usize = 250;

pub async fn run(broker: &dyn Broker, name: &str, units: usize) -> Result {
    let epoch = Instant::now();
    let publish = async |()| {
        let body = format!("{:0256}", epoch.elapsed().as_micros());
        broker.publish(name, &[body.into()]).await
    };
    let (arrived, mut delays) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(io::Result::ok) {
            let now = epoch.elapsed();
            let delay = line.parse().map(|sent| now - Duration::from_micros(sent));
            arrived.send(delay).ok();
        }
    });
    let mut next_delay =
        async || -> Result<Duration> { Ok(delays.recv().await.ok_or("the consumer ended")??) };

    // When this one has come back, the consumer is up.
    publish(()).await?;
    next_delay().await?;

    let mut ticks = metronome(WARM_UP + units);
    stream::poll_fn(|context| ticks.poll_recv(context).map(|tick| tick.map(Ok)))
        .try_for_each_concurrent(None, &publish)
        .await?;

    let mut timed = Vec::new();
    for _ in 0..WARM_UP + units {
        timed.push(next_delay().await?.as_secs_f64() * 1e3);
    }
    let timed = &mut timed[WARM_UP..];
    timed.sort_by(f64::total_cmp);
    let at = |percent: usize| timed.get(units * percent / 100);
    let figures = serde_json::json!({ "median_ms": at(50), "p99_ms": at(99) });
    println!("{figures}");
    Ok(())
}

/// Ticks from a thread, since Tokio's timers are only as fine as the gap itself.
fn metronome(beats: usize) -> mpsc::UnboundedReceiver<()> {
    let (tick, ticks) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let mut due = Instant::now();
        for _ in 0..beats {
            due += GAP;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            tick.send(()).ok();
        }
    });
    ticks
}
