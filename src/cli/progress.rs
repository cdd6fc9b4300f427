//! Progress bars, for a person at a terminal. Anywhere else they draw nothing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::time::Duration;

use humantime::format_duration;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use tokio::time::Instant;

use super::log;
use crate::daemon::registry::{StatusRegistry, View, views};
use crate::mutex::lock;
use crate::pipeline::monitor::State;

/// How often a job's backlog is read for its bar.
pub(super) const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(200);

const BYTES: &str =
    "{prefix:.bold} {bar:24.green} {percent:>3}%  {binary_bytes_per_sec}  {eta} left  {wide_msg}";
const UNITS: &str =
    "{prefix:.bold} {bar:20.green} {human_pos}/{human_len}  {rate}/s  {eta} left  {wide_msg}";
/// For work that is not moving, of which no rate can be given.
const STILL: &str = "{prefix:.bold} {bar:20.green} {human_pos}/{human_len}  {wide_msg}";
const OPEN_ENDED: &str = "{prefix:.bold} {spinner:.green} {elapsed}  {wide_msg}";

/// Who has the last line of the terminal.
#[derive(PartialEq)]
enum Screen {
    Bars,
    /// Output is being written, or has ended in mid-line, where a bar would overwrite it.
    Taken,
    Free,
}

static SCREEN: Mutex<Screen> = Mutex::new(Screen::Bars);

/// One line below the log. Dropping it removes it.
pub(super) struct Bar {
    line: ProgressBar,
    /// What earlier runs have done.
    start: u64,
}

impl Bar {
    /// A bar over this many bytes, or a spinner if that is not known.
    pub fn bytes(name: &str, length: Option<u64>) -> Self {
        let bar = Self::from_position(name, 0);
        if let Some(length) = length {
            bar.line.set_length(length);
            bar.style(BYTES);
        }
        bar
    }

    pub fn from_position(name: &str, start: u64) -> Self {
        let line = ProgressBar::hidden().with_prefix(name.to_owned());
        // The jump to the start must not count toward the rate.
        line.set_position(start);
        line.reset_eta();
        let bar = Self { line, start };
        bar.style(OPEN_ENDED);
        if log::shows_bars() {
            log::bars().add(bar.line.clone()).enable_steady_tick(TICK);
        }
        bar
    }

    fn style(&self, template: &str) {
        let style = ProgressStyle::with_template(template).expect("our templates are valid");
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{}", HumanCount(state.per_sec().round() as u64));
        };
        self.line
            .set_style(style.progress_chars("█▌░").with_key("rate", rate));
    }

    pub fn show(&self, position: u64, message: String) {
        self.line.set_position(position);
        self.line.set_message(message);
    }

    pub fn show_units(&self, position: u64, units: u64) {
        self.show(position, format!("{} published", HumanCount(units)));
    }

    pub fn show_each(&self, view: &View, total: u64) {
        let (status, mut remarks) = (&view.status, Vec::new());
        if status.totals.dead_lettered > 0 {
            remarks.push(format!(
                "{} failed",
                HumanCount(status.totals.dead_lettered)
            ));
        }
        remarks.push(match status.state {
            State::Paused => pause(view),
            State::Stopping => format!("stopping, {} running", status.running),
            _ => format!("{} running", status.running),
        });
        self.measure(view, total);
        self.show(self.start + view.settled(), remarks.join(", "));
    }

    fn measure(&self, view: &View, total: u64) {
        self.line.set_length(total);
        let is_moving = view.settled() > 0 && view.status.state == State::Active;
        self.style(if is_moving { UNITS } else { STILL });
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
            Some(total) => self.measure(view, self.start + total),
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
            State::Paused => remarks.push(pause(view)),
            State::Blocked if let Some(why) = view.trouble() => {
                remarks.push(format!("blocked: {}", why.replace(char::is_control, " ")));
            }
            _ => remarks.push(view.state().into()),
        }
        self.show(self.start + settled, remarks.join(", "));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.line.finish_and_clear();
        log::bars().remove(&self.line);
    }
}

/// Says when a paused job will give up, and then why it is paused, since a narrow terminal cuts the end off.
fn pause(view: &View) -> String {
    let until = view.status.gives_up_at.map(|at| {
        let left = at.saturating_duration_since(Instant::now()).as_secs();
        format!(
            ", gives up in {}",
            format_duration(Duration::from_secs(left))
        )
    });
    let why = view.trouble().map(|why| format!(": {}", log::escape(why)));
    format!(
        "paused{}{}",
        until.unwrap_or_default(),
        why.unwrap_or_default()
    )
}

/// Hides the bars while a handler's output goes to the same terminal.
pub(super) fn make_way_for_stdout() {
    if !io::stdout().is_terminal() {
        return;
    }
    crate::handler::before_stdout(|| {
        if std::mem::replace(&mut *lock(&SCREEN), Screen::Taken) == Screen::Bars {
            let _ = log::bars().clear();
            log::bars().set_draw_target(ProgressDrawTarget::hidden());
        }
    });
    crate::handler::after_stdout(|has_ended_line| {
        if has_ended_line {
            *lock(&SCREEN) = Screen::Free;
        }
    });
}

/// Waits until the bars are due, and brings them back if they have made way.
pub(super) async fn tick() {
    tokio::time::sleep(TICK).await;
    let mut screen = lock(&SCREEN);
    if *screen == Screen::Free {
        log::bars().set_draw_target(ProgressDrawTarget::stderr());
        *screen = Screen::Bars;
    }
}

/// Keeps a bar for each job that has not ended. `done` tells what earlier runs have done of a job.
pub(super) async fn show_jobs(registry: StatusRegistry, done: impl Fn(&str) -> u64) -> Infallible {
    if !log::shows_bars() {
        return std::future::pending().await;
    }
    make_way_for_stdout();
    let mut bars = HashMap::new();
    loop {
        tick().await;
        let mut shown = std::mem::take(&mut bars);
        for (entry, view) in views(&registry) {
            if view.details.job && view.details.outcome.is_none() {
                let bar = shown
                    .remove(&entry.name)
                    .unwrap_or_else(|| Bar::from_position(&entry.name, done(&entry.name)));
                bar.show_job(&view);
                bars.insert(entry.name.clone(), bar);
            }
        }
    }
}
