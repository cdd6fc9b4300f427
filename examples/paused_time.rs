//! Tests a handler on a real pipeline, with no broker and no waiting.
//!
//! `cargo test --example paused_time`

use std::sync::{Arc, Mutex};
use std::time::Duration;

use feedmill::memory::MemoryStream;
use feedmill::pipeline::Until;
use feedmill::{Answer, CancellationToken, Handler, Pipeline, Report, handler};
use tokio::time::Instant;

#[derive(serde::Deserialize)]
struct Payment {
    cents: u64,
}

/// Stands in for the service that the handler calls.
struct Bank {
    opens: Instant,
    balance: Mutex<u64>,
}

impl Bank {
    fn closed_for(time: Duration) -> Arc<Self> {
        Arc::new(Self {
            opens: Instant::now() + time,
            balance: Mutex::default(),
        })
    }
}

/// The handler under test.
fn deposit(bank: Arc<Bank>) -> impl Handler {
    handler::each_json(async move |payment: Payment| {
        if Instant::now() < bank.opens {
            return Answer::unavailable("the bank is closed");
        }
        *bank.balance.lock().unwrap() += payment.cents;
        Answer::Done
    })
}

/// Runs a job over these bodies, and returns its report and its dead letters.
async fn run(bank: &Arc<Bank>, bodies: &[&'static str]) -> (Report, MemoryStream) {
    let (payments, dead) = (MemoryStream::new(), MemoryStream::named("dead"));
    for body in bodies {
        payments.publish(*body);
    }
    let job = Pipeline::new("deposit", Arc::new(payments), deposit(Arc::clone(bank)))
        .dead_letters(Arc::new(dead.clone()))
        .until(Until::Empty);
    (job.run(CancellationToken::new()).await, dead)
}

/// `start_paused` needs Tokio's feature `test-util`. The clock then jumps whenever every task waits.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let bank = Bank::closed_for(Duration::from_secs(5 * 60));
    let (report, _) = run(&bank, &[r#"{"cents": 250}"#]).await;
    let seconds = report.seconds;
    println!("{:?} after {seconds} s on Tokio's clock", report.outcome);
}

#[cfg(test)]
mod tests {
    use feedmill::Outcome;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn five_minutes_of_outage_lose_no_payment() {
        let bank = Bank::closed_for(Duration::from_secs(5 * 60));
        let (report, _) = run(&bank, &[r#"{"cents": 250}"#, r#"{"cents": 100}"#]).await;
        assert_eq!(report.outcome, Outcome::Completed);
        assert_eq!(*bank.balance.lock().unwrap(), 350);
    }

    #[tokio::test(start_paused = true)]
    async fn a_day_of_outage_fails_the_job_and_blames_no_payment() {
        let bank = Bank::closed_for(Duration::from_secs(24 * 60 * 60));
        let (report, dead) = run(&bank, &[r#"{"cents": 250}"#]).await;
        assert_eq!(report.outcome, Outcome::Failed);
        assert_eq!(dead.entries(), []);
    }

    #[tokio::test(start_paused = true)]
    async fn a_negative_payment_is_set_aside() {
        let bank = Bank::closed_for(Duration::ZERO);
        let (report, dead) = run(&bank, &[r#"{"cents": -1}"#, r#"{"cents": 100}"#]).await;
        assert_eq!(report.outcome, Outcome::Stalled);
        assert_eq!(dead.entries()[0].body, r#"{"cents": -1}"#);
        assert_eq!(*bank.balance.lock().unwrap(), 100);
    }
}
