//! Which of a feed's units a bounded run takes: so many, or those before an offset.

use std::time::{Duration, Instant};

use super::ends::Ends;
use crate::feed::{Credit, Delivery};

/// Past its end, a run still asks for a unit now and then, since an earlier one may come free from
/// another worker. Each later one that it gets instead is held to the end, so the pauses grow.
const PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Bounds {
    /// How many more to take.
    allowed: Option<u64>,
    /// A unit came when no more were allowed. Any that is taken after it might overtake it.
    has_passed_over: bool,
    /// While the latest unit lay past the end: when to ask for another.
    ask_at: Option<Instant>,
    pause: Duration,
}

impl Bounds {
    pub fn new(limit: Option<u64>) -> Self {
        Self {
            allowed: limit,
            has_passed_over: false,
            ask_at: None,
            pause: Duration::ZERO,
        }
    }

    /// Removes and returns the deliveries that the run does not take.
    pub fn select(
        &mut self,
        now: Instant,
        ends: Option<&Ends>,
        deliveries: &mut Vec<Delivery>,
    ) -> Vec<Delivery> {
        if self.allowed.is_none() && ends.is_none() {
            return Vec::new();
        }
        let is_past = |it: &Delivery| ends.is_some_and(|ends| ends.excludes(&it.unit));
        // A partition has one worker, so none of its earlier units can come late.
        if let Some(last) = deliveries.last().filter(|it| it.unit.partition.is_none()) {
            self.pause = match is_past(last) {
                true => (self.pause + PAUSE).min(LONGEST_PAUSE),
                false => Duration::ZERO,
            };
            self.ask_at = is_past(last).then(|| now + self.pause);
        }
        let is_beyond = |delivery: &mut Delivery| {
            if is_past(delivery) {
                return true;
            }
            if self.allowed == Some(0) {
                self.has_passed_over = true;
                return true;
            }
            self.allowed = self.allowed.map(|allowed| allowed - 1);
            false
        };
        deliveries.extract_if(.., is_beyond).collect()
    }

    /// The subscription is gone, with so many units unfinished. They will be taken again.
    pub fn subscription_ended(&mut self, unfinished: usize) {
        (self.ask_at, self.pause, self.has_passed_over) = (None, Duration::ZERO, false);
        self.gave_back(unfinished);
    }

    /// So many units were taken and not finished, so others may take their place.
    pub fn gave_back(&mut self, units: usize) {
        if !self.has_passed_over {
            self.allowed = self.allowed.map(|allowed| allowed + units as u64);
        }
    }

    pub fn cap(&self, now: Instant, credit: Credit, is_idle: bool) -> Credit {
        let allowed = self
            .allowed
            .map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX));
        let past_end = (self.ask_at).map_or(usize::MAX, |at| usize::from(is_idle && at <= now));
        let units = credit.units.min(allowed).min(past_end);
        Credit { units, ..credit }
    }

    pub fn is_at_limit(&self) -> bool {
        self.allowed == Some(0)
    }

    /// Whether no more units are to be expected, so that a batch need not wait.
    pub fn has_taken_all(&self) -> bool {
        self.is_at_limit() || self.ask_at.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ask_at
    }
}
