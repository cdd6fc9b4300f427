//! A job with a store and three tenants, of which `a` is the one in trouble.

use std::ops::{Deref, Range};

use feedmill::Unit;
use feedmill::feed::{Depth, Durable};
use serde_json::Value;

use crate::binary::daemon::ask;
use crate::every_feed::e2e::job::Job;
use crate::support::{Kind, Process, eventually, free_port};

const TENANTS: [&str; 3] = ["a", "b", "c"];

const KEYS: &str = "
handler = { kind = 'coprocess', command = ['python3', 'handler.py'] }
order_by = { header = 'tenant' }
breaker.by = { header = 'tenant' }
";

pub const LOCAL: &str = "{ kind = 'local' }";

pub fn postgres(url: &str) -> String {
    format!("{{ kind = 'postgres', url = '{url}' }}")
}

pub struct Tenants(Job);

impl Deref for Tenants {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.0
    }
}

impl Tenants {
    pub async fn new(kind: Kind, store: &str, keys: &str) -> Self {
        let job = Job::new(kind, &format!("{KEYS}{keys}")).await;
        let rest = job.project.read("feedmill.toml");
        let top = format!("store = {store}\nadmin.listen = '127.0.0.1:${{ADMIN_PORT:-0}}'");
        job.project.write("feedmill.toml", format!("{top}\n{rest}"));
        job.project.write("handler.py", include_str!("handler.py"));
        Self(job)
    }

    /// Publishes one unit for each tenant in each of these rounds.
    pub async fn publish(&self, rounds: Range<usize>) {
        let unit = |tenant: &str, round| {
            let unit = Unit::new(body(tenant, round)).with_header("tenant", tenant);
            match self.site.kind {
                Kind::Fifo => unit.with_key(tenant),
                _ => unit,
            }
        };
        let units: Vec<_> = rounds
            .flat_map(|round| TENANTS.map(|it| unit(it, round)))
            .collect();
        let feed = self.site.feed();
        let publisher = feed.publisher().await.unwrap();
        assert_eq!(publisher.publish(&units).await.unwrap(), []);
    }

    /// Starts a worker that runs until the feed is sealed, and gives its admin port too.
    pub async fn start_watched(&self) -> (Process, u16) {
        let port = free_port();
        let mut command = self.project.command(&["run", "--until", "sealed"]);
        let mut worker = Process::spawn(command.env("ADMIN_PORT", port.to_string()));
        worker.event("admin_listening").await;
        (worker, port)
    }

    pub fn set(&self, flag: &str) {
        self.project.write(flag, "");
    }

    pub fn unset(&self, flag: &str) {
        std::fs::remove_file(self.project.path(flag)).unwrap();
    }

    /// What `parked --json` prints.
    pub async fn parked(&self) -> Value {
        let printed = self.project.run(&["parked", "work", "--json"]).await;
        serde_json::from_str(&printed.exited(0).stdout).unwrap()
    }

    /// What the feed itself has not had settled, as any process sees it.
    pub async fn depth(&self) -> Depth {
        self.site.feed().depth(&Durable::new("work")).await.unwrap()
    }

    /// Waits until this many units are parked and this many are handled.
    pub async fn reach(&self, worker: &mut Process, parked: usize, handled: usize) {
        worker
            .until("the units to be handled", || {
                self.handled().len() >= handled
            })
            .await;
        eventually("the units to be parked", async || {
            assert!(worker.is_running(), "the worker has ended");
            (self.parked().await["units"] == parked).then_some(())
        })
        .await;
    }

    pub async fn retry_now(&self) {
        self.project
            .run(&["parked", "work", "--retry"])
            .await
            .exited(0);
    }

    /// One tenant's units, in the order in which the handler finished them.
    pub fn handled_of(&self, tenant: &str) -> Vec<String> {
        let mut handled = self.project.lines("handled");
        handled.retain(|body| body.starts_with(tenant));
        if self.site.kind == Kind::Sqs {
            // A standard queue has no order to keep.
            handled.sort();
        }
        handled
    }

    /// Asserts that the tenant's units of so many rounds were each handled once, in order.
    #[track_caller]
    pub fn assert_once(&self, tenant: &str, rounds: usize) {
        assert_eq!(self.handled_of(tenant), bodies_of(tenant, rounds));
    }

    /// The same, but a unit may have come again later.
    #[track_caller]
    pub fn assert_at_least_once(&self, tenant: &str, rounds: usize) {
        let (mut handled, mut seen) = (self.handled_of(tenant), std::collections::HashSet::new());
        handled.retain(|body| seen.insert(body.clone()));
        assert_eq!(handled, bodies_of(tenant, rounds));
    }
}

fn body(tenant: &str, round: usize) -> String {
    format!("{tenant}-{round:02}")
}

fn bodies_of(tenant: &str, rounds: usize) -> Vec<String> {
    (0..rounds).map(|round| body(tenant, round)).collect()
}

/// The pipeline in a worker's `/status`.
pub async fn status(port: u16) -> Value {
    let mut status: Value = serde_json::from_str(&ask(port, "GET /status").await.1).unwrap();
    status["pipelines"][0].take()
}
