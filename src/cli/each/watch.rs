//! Watches `each` at work: for a command that cannot start, and for a person at a terminal.

use std::convert::Infallible;
use std::future::pending;

use super::failures;
use crate::cli::log;
use crate::cli::progress::{self, Bar};
use crate::cli::run::Tally;
use crate::config::Config;
use crate::daemon::registry::{StatusRegistry, views};
use crate::pipeline::monitor::State;

/// The first failures are shown as they come, since they may be a mistake in the command.
const SHOWN_AT_ONCE: usize = 10;
const SUSPICIOUS: u64 = 10;

/// Returns why, if the command is a script whose interpreter cannot be started. Waiting would not mend that.
pub(super) async fn cannot_start(registry: StatusRegistry) -> String {
    let entry = registry.borrow().first().cloned();
    if let Some(entry) = entry {
        let mut status = entry.monitor.status.subscribe();
        let paused = status.wait_for(|it| it.state == State::Paused).await;
        if let Ok(paused) = paused.map(|it| it.clone())
            && paused.totals.handled + paused.totals.dead_lettered == 0
            && let Some(why) = paused.trouble.filter(|why| why.contains("`#!`"))
        {
            return why;
        }
    }
    pending().await
}

pub(super) async fn show(config: &Config, registry: StatusRegistry, tally: Tally) -> Infallible {
    if !log::shows_bars() {
        return pending().await;
    }
    let (mut bar, mut shown, mut has_warned) = (None, 0, false);
    let limit = config
        .pipelines
        .first()
        .and_then(|it| it.settings.end.limit);
    let total = limit.map_or(tally.units, |limit| {
        tally.units.min(tally.done.saturating_add(limit))
    });
    progress::make_way_for_stdout();
    loop {
        progress::tick().await;
        let Some((_, view)) = views(&registry).pop() else {
            continue;
        };
        let totals = view.status.totals;
        bar.get_or_insert_with(|| Bar::from_position("each", tally.done))
            .show_each(&view, total);
        if shown < SHOWN_AT_ONCE && totals.dead_lettered > shown as u64 {
            let first = failures::read(config, SHOWN_AT_ONCE).await;
            for failed in first.unwrap_or_default().iter().skip(shown) {
                log::labelled("failed", &format!("{}: {}", failed.input, failed.reason));
                shown += 1;
            }
        }
        if totals.handled == 0 && totals.dead_lettered >= SUSPICIOUS && !has_warned {
            has_warned = true;
            tracing::warn!(
                event = "all_failing",
                "every input so far has failed; each of the rest gets its try, unless you press Ctrl-C"
            );
        }
    }
}
