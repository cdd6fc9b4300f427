//! The Prometheus metrics. They are read from the registry at each scrape, so keeping them costs nothing.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::daemon::registry::{Entry, STATES, StatusRegistry, View, views};
use crate::engine::CloseReason;
use crate::pipeline::monitor::State;

pub(super) fn render(registry: &StatusRegistry) -> String {
    let mut metrics = Registry::with_prefix("feedmill");
    let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    metrics.register("build", "The version that is running", version);
    metrics.register_collector(Box::new(Pipelines(registry.clone())));
    let mut text = String::new();
    // A `String` takes every write.
    let _ = prometheus_text::encode(&mut text, &metrics);
    text
}

#[derive(Debug)]
struct Pipelines(StatusRegistry);

impl Collector for Pipelines {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page {
            encoder,
            views: views(&self.0),
        };
        page.work()?;
        page.load()?;
        page.health()
    }
}

struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    views: Vec<(Arc<Entry>, View)>,
}

/// The label that tells one pipeline's samples apart.
type Label = Option<(&'static str, &'static str)>;

impl Page<'_> {
    fn work(&mut self) -> fmt::Result {
        self.counter("units_received", "Units taken from the feed.", |view| {
            view.status.totals.received
        })?;
        self.family("units", "Units by what became of a try.", |_, view| {
            let totals = view.status.totals;
            [
                ("handled", totals.handled),
                ("retried", totals.retried),
                ("dead_lettered", totals.dead_lettered),
                ("given_back", totals.given_back),
                ("dropped", totals.dropped),
                ("filtered", totals.filtered),
                ("duplicate", totals.duplicate),
            ]
            .map(|(outcome, count)| (Some(("outcome", outcome)), ConstCounter::new(count)))
        })?;
        self.counter("results", "Results that the output has stored.", |view| {
            view.status.totals.results
        })?;
        self.family("batches", "Batches by why they closed.", |_, view| {
            let closed = CloseReason::ALL
                .into_iter()
                .zip(view.status.totals.batches_closed);
            closed.map(|(reason, count)| {
                (Some(("reason", reason.as_str())), ConstCounter::new(count))
            })
        })?;
        self.family("batch_size", "Units in a batch.", |entry, _| {
            [(None, entry.monitor.batch_size.clone())]
        })?;
        self.family(
            "handler_seconds",
            "How long the handler took for a batch.",
            |entry, _| [(None, entry.monitor.handler_seconds.clone())],
        )
    }

    fn load(&mut self) -> fmt::Result {
        self.gauge("held_units", "Units in memory.", |view| {
            Some(view.status.held_units as u64)
        })?;
        self.gauge("held_bytes", "Bytes of units in memory.", |view| {
            Some(view.status.held_bytes as u64)
        })?;
        self.gauge("running_batches", "Batches in the handler.", |view| {
            Some(view.status.running as u64)
        })?;
        self.gauge(
            "concurrency",
            "The most batches that may run now.",
            |view| Some(view.status.concurrency as u64),
        )?;
        self.gauge(
            "backlog_units",
            "Units that no worker has settled.",
            |view| view.details.backlog.as_ref().map(|depth| depth.total()),
        )?;
        self.gauge(
            "owned_partitions",
            "Partitions that this worker has.",
            |view| view.status.partitions.map(|count| count as u64),
        )?;
        self.gauge("parked_units", "Units that wait in the store.", |view| {
            view.status.parked.map(|counts| counts.units)
        })?;
        self.gauge("parked_keys", "Keys that have parked units.", |view| {
            view.status.parked.map(|counts| counts.keys)
        })?;
        self.gauge(
            "dead_letters",
            "Units that wait in the dead-letter feed.",
            |view| view.details.dead_letters,
        )?;
        self.family(
            "lag_seconds",
            "The age of the oldest unit in the latest batch.",
            |_, view| [(None, ConstGauge::new(view.status.lag.as_secs_f64()))],
        )
    }

    fn health(&mut self) -> fmt::Result {
        self.flag(
            "ready",
            "1 while the pipeline counts as ready.",
            View::is_ready,
        )?;
        self.flag(
            "active",
            "1 while this worker consumes; 0 on a standby.",
            |view| view.status.state == State::Active,
        )?;
        self.flag("breaker_open", "1 while the breaker is open.", |view| {
            view.status.state == State::Paused
        })?;
        self.family(
            "state",
            "1 for the state that the pipeline is in.",
            |_, view| {
                STATES.map(|state| {
                    (
                        Some(("state", state)),
                        ConstGauge::new(u64::from(state == view.state())),
                    )
                })
            },
        )?;
        self.counter("reconnects", "Subscriptions that were lost.", |view| {
            view.status.totals.reconnects
        })?;
        self.counter("restarts", "Restarts after a fatal error.", |view| {
            view.details.restarts
        })
    }

    fn counter(&mut self, name: &str, help: &str, read: impl Fn(&View) -> u64) -> fmt::Result {
        self.family(name, help, |_, view| {
            [(None, ConstCounter::new(read(view)))]
        })
    }

    /// A value that is not known has no sample, since zero would be wrong.
    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        read: impl Fn(&View) -> Option<u64>,
    ) -> fmt::Result {
        self.family(name, help, |_, view| {
            read(view).map(|value| (None, ConstGauge::new(value)))
        })
    }

    fn flag(&mut self, name: &str, help: &str, read: impl Fn(&View) -> bool) -> fmt::Result {
        self.gauge(name, help, |view| Some(read(view).into()))
    }

    fn family<M: EncodeMetric, I: IntoIterator<Item = (Label, M)>>(
        &mut self,
        name: &str,
        help: &str,
        read: impl Fn(&Entry, &View) -> I,
    ) -> fmt::Result {
        let mut samples = Vec::new();
        for (entry, view) in &self.views {
            for (label, metric) in read(entry, view) {
                let labels: Vec<_> = [("pipeline", &*entry.name)]
                    .into_iter()
                    .chain(label)
                    .collect();
                samples.push((labels, metric));
            }
        }
        let Some((_, first)) = samples.first() else {
            return Ok(());
        };
        let mut family = self
            .encoder
            .encode_descriptor(name, help, None, first.metric_type())?;
        samples
            .iter()
            .try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
    }
}
