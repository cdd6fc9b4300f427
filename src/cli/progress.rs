//! Progress bars, for a person at a terminal. Anywhere else they draw nothing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use super::log;
use crate::daemon::registry::{StatusRegistry, View, views};
use crate::pipeline::monitor::State;

/// How often a job's backlog is read for its bar.
pub(super) const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(200);

const BYTES: &str =
    "{prefix:.bold} {bar:24.green} {percent:>3}%  {binary_bytes_per_sec}  {eta} left  {wide_msg}";
const UNITS: &str =
    "{prefix:.bold} {bar:20.green} {human_pos}/{human_len}  {rate}/s  {eta} left  {wide_msg}";
const OPEN_ENDED: &str = "{prefix:.bold} {spinner:.green} {elapsed}  {wide_msg}";

/// One line below the log. Dropping it removes it.
pub(super) struct Bar(ProgressBar);

impl Bar {
    /// A bar over this many bytes, or a spinner if that is not known.
    pub fn bytes(name: &str, length: Option<u64>) -> Self {
        let bar = Self::new(name);
        if let Some(length) = length {
            bar.0.set_length(length);
            bar.style(BYTES);
        }
        bar
    }

    fn new(name: &str) -> Self {
        let bar = Self(ProgressBar::hidden().with_prefix(name.to_owned()));
        bar.style(OPEN_ENDED);
        if log::shows_bars() {
            log::bars().add(bar.0.clone()).enable_steady_tick(TICK);
        }
        bar
    }

    fn style(&self, template: &str) {
        let style = ProgressStyle::with_template(template).expect("our templates are valid");
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{}", HumanCount(state.per_sec().round() as u64));
        };
        self.0
            .set_style(style.progress_chars("█▌░").with_key("rate", rate));
    }

    pub fn show(&self, position: u64, message: String) {
        self.0.set_position(position);
        self.0.set_message(message);
    }

    pub fn show_units(&self, position: u64, units: u64) {
        self.show(position, format!("{} published", HumanCount(units)));
    }

    fn show_job(&self, view: &View) {
        let (settled, totals) = (view.settled(), view.status.totals);
        let mut remarks = Vec::new();
        let total = view
            .details
            .backlog
            .as_ref()
            .map(|backlog| view.details.settled_by_then + backlog.total());
        match total.filter(|total| *total > settled) {
            Some(total) => {
                self.0.set_length(total);
                self.style(UNITS);
            }
            None => {
                self.style(OPEN_ENDED);
                remarks.push(format!("{} handled", HumanCount(totals.handled)));
            }
        }
        if let Some(parked) = view.status.parked.filter(|parked| parked.units > 0) {
            remarks.push(format!("{} parked", HumanCount(parked.units)));
        }
        let counts = [
            (totals.filtered, "filtered"),
            (totals.duplicate, "duplicate"),
            (totals.dead_lettered, "dead"),
        ];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            remarks.push(format!("{} {what}", HumanCount(count)));
        }
        match view.status.state {
            State::Active
                if total.is_some_and(|total| total <= settled) && view.status.held_units == 0 =>
            {
                remarks.push("waiting for the end of the run".into());
            }
            State::Active => {}
            State::Blocked if let Some(why) = view.trouble() => {
                remarks.push(format!("blocked: {}", why.replace(char::is_control, " ")));
            }
            _ => remarks.push(view.state().into()),
        }
        self.show(settled, remarks.join(", "));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        log::bars().remove(&self.0);
    }
}

/// Keeps a bar for each job that has not ended.
pub(super) async fn show_jobs(registry: StatusRegistry) -> Infallible {
    if io::stdout().is_terminal() {
        // A bar would be drawn through the handlers' output, which shows progress well enough.
        crate::handler::before_stdout(|| {
            let _ = log::bars().clear();
            log::bars().set_draw_target(ProgressDrawTarget::hidden());
        });
    }
    let mut bars = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let mut shown = std::mem::take(&mut bars);
        for (entry, view) in views(&registry) {
            if view.details.job && view.details.outcome.is_none() {
                let bar = shown
                    .remove(&entry.name)
                    .unwrap_or_else(|| Bar::new(&entry.name));
                bar.show_job(&view);
                bars.insert(entry.name.clone(), bar);
            }
        }
    }
}
