//! Job after job under a seeded schedule of faults: one of each kind, or `FEEDMILL_FAULTS` in all.
//!
//! `FEEDMILL_SEED` gives the schedule of an earlier run again.
//! `FEEDMILL_ONLY=Kill,Cut` keeps it to those kinds.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::Mutex;

use super::crew::{Crew, Handler};
use super::faults::Fault;
use crate::support::{Broker, Kind, PrivateBroker, Site};

const WORKERS: usize = 3;
const FAULTS_A_JOB: usize = 5;
/// Published just before the marker, so that a job's last fault finds units out.
const LAST_UNITS: usize = 50;

struct Trial<'a> {
    kind: Kind,
    broker: Option<&'a Mutex<PrivateBroker>>,
    local_checkpoint: bool,
}

impl<'a> Trial<'a> {
    fn on(kind: Kind, broker: Option<&'a Mutex<PrivateBroker>>) -> Self {
        Self {
            kind,
            broker,
            local_checkpoint: false,
        }
    }

    fn schedule(&self, rng: &mut Rng) -> Vec<Fault> {
        let remote = self.kind != Kind::Local;
        // Those that take a broker half a minute to get over are the rare ones.
        let weights = [
            (Fault::Kill, 8, true),
            (Fault::Freeze, 2, true),
            (Fault::Cut, 6, remote),
            (Fault::Refusal, 2, remote),
            (Fault::Stall, 3, remote),
            (Fault::Silence, 1, remote),
            (Fault::BrokerKill, 1, self.broker.is_some()),
            (Fault::FullOutput, 2, true),
            (Fault::FullState, 3, !remote || self.local_checkpoint),
        ];
        let only = variable::<String>("FEEDMILL_ONLY");
        let is_wanted = |fault: &Fault| {
            let name = format!("{fault:?}");
            (only.as_ref()).is_none_or(|only| only.split(',').any(|it| it == name))
        };
        let possible =
            (weights.iter()).filter(|(fault, _, possible)| *possible && is_wanted(fault));
        let mut faults: Vec<_> = match variable("FEEDMILL_FAULTS") {
            None => possible.map(|(fault, ..)| *fault).collect(),
            Some(count) => possible
                .flat_map(|&(fault, weight, _)| vec![fault; weight])
                .cycle()
                .take(count)
                .collect(),
        };
        rng.shuffle(&mut faults);
        faults
    }

    async fn run(self) {
        let seed = variable("FEEDMILL_SEED").unwrap_or_else(|| fastrand::u32(..).into());
        let (kind, mut rng) = (self.kind, Rng::with_seed(seed));
        let faults = self.schedule(&mut rng);
        println!("{kind:?}: FEEDMILL_SEED={seed}");

        let mut site = Site::missing(kind);
        if let Some(broker) = self.broker {
            site.url = broker.lock().await.url();
        }
        let mut crew = Crew::new(&site, WORKERS);
        if self.broker.is_some() {
            // Counts do lag after a restart, so the default window must stand.
            crew.keys.clear();
        }
        if self.local_checkpoint {
            crew.keys += "\ncheckpoint = 'local'";
        }
        crew.keys += "\nconcurrency = 2";
        crew.lease("3s");

        let mut struck = 0;
        let jobs = self.run_jobs(&mut crew, &faults, &mut struck, &mut rng);
        if let Err(panic) = AssertUnwindSafe(jobs).catch_unwind().await {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let why = text.or(panic.downcast_ref::<&str>().copied());
            let first = struck.saturating_sub(2 * FAULTS_A_JOB);
            panic!(
                "{kind:?} with FEEDMILL_SEED={seed}, at fault {struck} of {}, the last of {:?}\n{}\n{}",
                faults.len(),
                &faults[first..struck],
                why.unwrap_or_default(),
                crew.last_words(),
            );
        }
        report(&crew, &faults);

        // Deleting the feed needs the broker, which another trial may have killed just now.
        let _running = OptionFuture::from(self.broker.map(Mutex::lock)).await;
        drop(crew);
        drop(site);
    }

    /// `struck` counts the faults that have begun.
    async fn run_jobs(
        &self,
        crew: &mut Crew<'_>,
        faults: &[Fault],
        struck: &mut usize,
        rng: &mut Rng,
    ) {
        let mut producer = crew.producer();
        for job in faults.chunks(FAULTS_A_JOB) {
            println!("{:?}: {job:?}", self.kind);
            crew.handler = if job.contains(&Fault::FullOutput) {
                Handler::File
            } else {
                Handler::Script(0.5)
            };
            producer.publish(1).await;
            producer.set_marker(None).await;
            crew.start_all();
            let (last, others) = job.split_last().unwrap();
            for fault in others {
                *struck += 1;
                let strike = fault.strike(crew, self.broker, rng);
                producer.trickle_during(strike).await;
            }
            producer.publish(LAST_UNITS).await;
            crew.seal(&producer).await;
            *struck += 1;
            last.strike(crew, self.broker, rng).await;
            crew.finish().await;
        }
    }
}

fn report(crew: &Crew<'_>, faults: &[Fault]) {
    let mut by_kind = BTreeMap::<_, usize>::new();
    for fault in faults {
        *by_kind.entry(fault).or_default() += 1;
    }
    let ledger = crew.ledger();
    println!(
        "{:?}: {} faults {by_kind:?}; {} units, {} lost, {} repeated; {} true verdicts",
        crew.site.kind,
        faults.len(),
        ledger.confirmed(),
        ledger.owed().len(),
        ledger.repeated(),
        crew.completions,
    );
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    let number = std::env::var(name).ok()?.parse().ok();
    Some(number.unwrap_or_else(|| panic!("{name} is not a number")))
}

/// `tests/soak` runs these.
mod no_unit_is_lost_and_no_completed_is_false {
    use super::*;

    #[tokio::test]
    async fn local() {
        Trial::on(Kind::Local, None).run().await;
    }

    /// moto forgets its queues, so it is not killed.
    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn sqs() {
        Trial::on(Kind::Sqs, None).run().await;
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_jetstream() {
        let broker = Mutex::new(PrivateBroker::start(Broker::Nats, "").await);
        Trial::on(Kind::JetStream, Some(&broker)).run().await;
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_jetstream_current() {
        let broker = Mutex::new(PrivateBroker::start(Broker::NatsCurrent, "").await);
        Trial::on(Kind::CurrentJetStream, Some(&broker)).run().await;
    }

    /// A RabbitMQ is dear to start, so these two share one, and suffer each other's kills too.
    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_amqp_stream_and_queue() {
        let broker = Mutex::new(PrivateBroker::start(Broker::RabbitMq3, "").await);
        tokio::join!(
            Trial::on(Kind::Stream(Broker::RabbitMq3), Some(&broker)).run(),
            Trial::on(Kind::Quorum(Broker::RabbitMq3), Some(&broker)).run(),
        );
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn rabbitmq4_stream_with_a_local_checkpoint_and_queue() {
        let stream = Trial {
            local_checkpoint: true,
            ..Trial::on(Kind::Stream(Broker::RabbitMq4), None)
        };
        let queue = Trial::on(Kind::Quorum(Broker::RabbitMq4), None);
        tokio::join!(stream.run(), queue.run());
    }
}
