//! Job after job under a seeded schedule of faults: one of each kind, or `FEEDMILL_FAULTS` in all.
//!
//! `FEEDMILL_SEED` gives the schedule of an earlier run again.
//! `FEEDMILL_ONLY=Kill,Cut` keeps it to those kinds.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::crew::{Crew, Handler};
use super::faults::Fault;
use super::server::Server;
use crate::support::{Kind, Site, postgres_url, unique};

const WORKERS: usize = 3;
const FAULTS_A_JOB: usize = 5;
/// Published just before the marker, so that a job's last fault finds units out.
const LAST_UNITS: usize = 50;

/// Where units are parked.
#[derive(Clone, Copy, Debug)]
pub enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    fn keys(self) -> String {
        match self {
            Self::Sqlite => "kind = 'local'".into(),
            Self::Postgres => {
                let (url, schema) = (postgres_url(), unique("crash").replace('-', "_"));
                format!("kind = 'postgres'\nurl = '{url}'\nschema = '{schema}'")
            }
        }
    }
}

pub struct Trial<'a> {
    kind: Kind,
    server: Option<&'a Server>,
    local_checkpoint: bool,
    partitions: Option<u32>,
    store: Option<Store>,
}

impl<'a> Trial<'a> {
    pub fn on(kind: Kind, server: Option<&'a Server>) -> Self {
        Self {
            kind,
            server,
            local_checkpoint: false,
            partitions: None,
            store: None,
        }
    }

    pub fn with_local_checkpoint(mut self) -> Self {
        self.local_checkpoint = true;
        self
    }

    /// They are more than the workers, and do not divide evenly among them.
    pub fn partitioned(mut self) -> Self {
        self.partitions = Some(WORKERS as u32 + 2);
        self
    }

    /// Units have keys, some fail at first and are parked, and none may be overtaken.
    pub fn in_order(mut self, store: Store) -> Self {
        self.store = Some(store);
        self
    }

    /// Runs it only in the soak, since CI has no time for it.
    pub async fn run_in_soak(self) {
        if is_soak() {
            self.run().await;
        }
    }

    fn name(&self) -> String {
        let partitions = self
            .partitions
            .map(|count| format!(" in {count} partitions"));
        let store = self.store.map(|store| format!(" with {store:?}"));
        let (partitions, store) = (partitions.unwrap_or_default(), store.unwrap_or_default());
        format!("{:?}{partitions}{store}", self.kind)
    }

    fn schedule(&self, rng: &mut Rng) -> Vec<Fault> {
        let remote = self.kind != Kind::Local;
        let is_ordered = self.store.is_some();
        // CI gives an ordered trial one job.
        let has_time = remote && (is_soak() || !is_ordered);
        // Those that take a broker half a minute to get over are the rare ones.
        let weights = [
            (Fault::Kill, 8, true),
            (Fault::Rejoin, 4, is_ordered),
            (Fault::Freeze, 2, true),
            (Fault::Cut, 6, remote),
            (Fault::Refusal, 2, has_time),
            (Fault::Stall, 3, has_time),
            (Fault::Silence, 1, has_time),
            (Fault::BrokerKill, 1, self.server.is_some()),
            (Fault::FullOutput, 2, !is_ordered),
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

    pub async fn run(self) {
        let seed = variable("FEEDMILL_SEED").unwrap_or_else(|| fastrand::u32(..).into());
        let (name, mut rng) = (self.name(), Rng::with_seed(seed));
        let faults = self.schedule(&mut rng);
        println!("{name}: FEEDMILL_SEED={seed}");

        let mut site = Site::missing(self.kind);
        site.partitions = self.partitions;
        if let Some(server) = self.server {
            site = site.on(&*server.spared().await);
        }
        let mut crew = Crew::new(&site, WORKERS);
        if self.server.is_some() {
            // Counts do lag after a restart, so the default window must stand.
            crew.keys.clear();
        }
        if self.local_checkpoint {
            crew.keys += "\ncheckpoint = 'local'";
        }
        if let Some(store) = self.store {
            crew.keep_order(&store.keys());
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
                "{name} with FEEDMILL_SEED={seed}, at fault {struck} of {}, the last of {:?}\n{}\n{}",
                faults.len(),
                &faults[first..struck],
                why.unwrap_or_default(),
                crew.last_words(),
            );
        }
        report(&name, &crew, &faults);

        // Deleting the feed needs the broker, which another trial may have killed just now.
        let _running = OptionFuture::from(self.server.map(Server::spared)).await;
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
        if let Some(server) = self.server {
            let first_job = async {
                producer.publish(LAST_UNITS).await;
                crew.seal(&producer).await;
                crew.start_all();
                crew.finish().await;
            };
            server.prepare(first_job).await;
        }
        for job in faults.chunks(FAULTS_A_JOB) {
            println!("{}: {job:?}", self.name());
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
                let strike = fault.strike(crew, self.server, rng);
                producer.trickle_during(strike).await;
            }
            producer.publish(LAST_UNITS).await;
            crew.seal(&producer).await;
            *struck += 1;
            last.strike(crew, self.server, rng).await;
            crew.finish().await;
        }
    }
}

fn report(name: &str, crew: &Crew<'_>, faults: &[Fault]) {
    let mut by_kind = BTreeMap::<_, usize>::new();
    for fault in faults {
        *by_kind.entry(fault).or_default() += 1;
    }
    let ledger = crew.ledger();
    println!(
        "{name}: {} faults {by_kind:?}; {} units, {} lost, {} repeated; {} true verdicts",
        faults.len(),
        ledger.confirmed(),
        ledger.owed().len(),
        ledger.repeated(),
        crew.completions,
    );
}

pub fn is_soak() -> bool {
    variable::<usize>("FEEDMILL_FAULTS").is_some()
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    let number = std::env::var(name).ok()?.parse().ok();
    Some(number.unwrap_or_else(|| panic!("{name} is not a number")))
}
