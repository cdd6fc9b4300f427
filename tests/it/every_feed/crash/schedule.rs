//! Job after job under a seeded schedule of faults: one of each kind, or `FEEDMILL_FAULTS` in all.
//!
//! `FEEDMILL_SEED` gives the schedule of an earlier run again.

use std::collections::BTreeMap;

use fastrand::Rng;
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
        let possible = weights.iter().filter(|(.., possible)| *possible);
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

        let mut producer = crew.producer();
        for job in faults.chunks(FAULTS_A_JOB) {
            println!("{kind:?}: {job:?}");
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
                let strike = fault.strike(&mut crew, self.broker, &mut rng);
                producer.trickle_during(strike).await;
            }
            producer.publish(LAST_UNITS).await;
            crew.seal(&producer).await;
            last.strike(&mut crew, self.broker, &mut rng).await;
            crew.finish().await;
        }

        report(&crew, &faults);

        // Deleting the feed needs the broker, which another trial may have killed just now.
        let _running = OptionFuture::from(self.broker.map(Mutex::lock)).await;
        drop(crew);
        drop(site);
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
