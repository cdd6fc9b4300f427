//! Watches for a `hold` that is full while a handler has nothing to do.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::effects::Effects;
use super::ledger::{Entry, Ledger, Stage};
use super::notice::Notice;
use super::rules::Rules;

/// After this long it is worth a warning, and if nothing ran the pipeline is blocked.
const PATIENCE: Duration = Duration::from_secs(30);
/// Room that is taken again within this long was no relief. Keys that work
/// through all of `hold` in this time delay the others too little to be parked.
const TURNOVER: Duration = Duration::from_secs(1);
/// A warning names this many keys.
const NAMED: usize = 5;

/// What a pipeline is doing after a poll.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// There is no room, and neither `rate` nor an outage is the cause.
    pub is_full: bool,
    pub has_idle_handler: bool,
    pub is_running: bool,
    pub held: usize,
    pub handled: u64,
}

/// One spell of being full.
struct Spell {
    last_full: Instant,
    /// How long a handler has been idle since the last warning.
    idle: Duration,
    /// How long nothing has run since the last success.
    stopped: Duration,
    /// When the turnover was last judged, and how many units had been handled.
    turnover: (Instant, u64),
    /// What the last warning said.
    description: Option<String>,
}

#[derive(Default)]
pub(super) struct Crowding {
    last: Option<(Instant, Load)>,
    spell: Option<Spell>,
    has_hot_keys: bool,
}

impl Crowding {
    pub fn observe(
        &mut self,
        now: Instant,
        load: Load,
        describe: impl FnOnce() -> String,
        out: &mut Effects,
    ) {
        if let (Some((then, before)), Some(spell)) = (self.last, &mut self.spell) {
            if before.is_full {
                spell.last_full = now;
                spell.idle += (now - then) * u32::from(before.has_idle_handler);
                spell.stopped += (now - then) * u32::from(!before.is_running);
            }
            if load.handled != before.handled {
                spell.stopped = Duration::ZERO;
            }
        }
        self.last = Some((now, load));
        self.spell.take_if(|it| now > it.last_full + TURNOVER);
        if !load.is_full {
            self.has_hot_keys &= self.spell.is_some();
            return;
        }
        let spell = self.spell.get_or_insert(Spell {
            last_full: now,
            idle: Duration::ZERO,
            stopped: Duration::ZERO,
            turnover: (now, load.handled),
            description: None,
        });
        let (since, handled) = spell.turnover;
        if load.has_idle_handler && now >= since + TURNOVER {
            let in_turnover =
                (load.handled - handled) as f64 / (now - since).div_duration_f64(TURNOVER);
            self.has_hot_keys = in_turnover < load.held as f64;
            spell.turnover = (now, load.handled);
        }
        if spell.idle >= PATIENCE {
            let description = describe();
            out.log(Notice::HoldFull(description.clone()));
            (spell.idle, spell.description) = (Duration::ZERO, Some(description));
        }
    }

    /// Whether keys that are working keep others from an idle handler. It says so once a second.
    pub fn take_hot_keys(&mut self) -> bool {
        std::mem::take(&mut self.has_hot_keys)
    }

    /// What fills `hold`, if nothing has run for a long time.
    pub fn blocked(&self) -> Option<&str> {
        self.last.filter(|(_, load)| load.is_full)?;
        let spell = self.spell.as_ref().filter(|it| it.stopped >= PATIENCE)?;
        spell.description.as_deref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let (_, load) = self.last?;
        let spell = self.spell.as_ref()?;
        (load.is_full && load.has_idle_handler).then_some(spell.turnover.0 + TURNOVER)
    }
}

/// What fills `hold`, as a sentence that shows nothing of a body.
pub(super) fn describe(ledger: &Ledger, rules: &Rules) -> String {
    let entries = || ledger.iter().map(|(_, entry)| entry);
    let mut parts = Vec::new();
    if let Some(by) = rules.lanes_by() {
        let mut keys = HashMap::<u64, (usize, &Entry)>::default();
        for entry in entries().filter(|it| it.stage.is_waiting() || it.stage == Stage::Parking) {
            keys.entry(entry.lane_key()).or_insert((0, entry)).0 += 1;
        }
        let mut keys: Vec<_> = keys.into_values().collect();
        keys.sort_unstable_by_key(|(count, entry)| (Reverse(*count), entry.sequence));
        let name =
            |(count, it): &(usize, &Entry)| format!("{count} of key {:?}", by.name(&it.unit));
        parts.extend(keys.iter().take(NAMED).map(name));
    }
    for (stage, what) in [
        (Stage::Delayed, "waiting for a retry"),
        (Stage::Parking, "waiting for room in the store"),
        (Stage::Writing, "waiting for the dead letters"),
        (Stage::Storing, "whose results wait to be written"),
        (Stage::BehindTwin, "waiting for a twin under `dedupe`"),
        (Stage::Settling, "waiting to be settled"),
        (Stage::Left, "that cannot be handled or dead-lettered"),
    ] {
        if let count @ 1.. = entries().filter(|entry| entry.stage == stage).count() {
            parts.push(format!("{count} {what}"));
        }
    }
    let (held, parts) = (ledger.len(), parts.join(", "));
    format!("`hold` is full while a handler is idle; of its {held} units there are {parts}")
}
