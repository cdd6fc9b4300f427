//! Where a stream resumes, given what was delivered and what was settled.

mod pending;

use pending::Pending;

/// Tracks a stream's deliveries, so that a new subscription skips nothing and
/// does not start over.
///
/// A stream forgets nothing. Subscribing again at `first` replays all of it, and
/// at `next` misses what came in between. [`resume`](Self::resume) gives the
/// offset to ask for instead.
///
/// ```
/// use feedmill::StreamPosition;
///
/// let mut position = StreamPosition::new();
/// let slow = position.track(40);
/// let fast = position.track(41);
/// position.settle(fast);
///
/// // The connection is lost while 40 is still in its handler.
/// assert_eq!(position.resume(), Some(40));
/// position.settle(slow);
/// assert_eq!(position.position(), Some(40), "an old ticket settles nothing");
///
/// for offset in [40, 41] {
///     let ticket = position.track(offset);
///     position.settle(ticket);
/// }
/// assert_eq!(position.position(), Some(42));
/// ```
#[derive(Clone, Debug, Default)]
pub struct StreamPosition {
    pending: Pending<Ticket>,
    /// The position when nothing is pending.
    past_settled: Option<u64>,
    /// Never reset, so a ticket of an earlier generation matches nothing.
    issued: u64,
}

/// One delivery of one offset, from [`StreamPosition::track`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    offset: u64,
    serial: u64,
}

impl Ticket {
    /// The offset that was delivered.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl StreamPosition {
    /// A position that has seen no delivery.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records a delivery. Call it before a handler sees the unit. An offset
    /// that is out more than once stays pending until each ticket is settled.
    pub fn track(&mut self, offset: u64) -> Ticket {
        self.issued += 1;
        let ticket = Ticket {
            offset,
            serial: self.issued,
        };
        self.pending.insert(ticket);
        ticket
    }

    /// Records that the unit succeeded, or that its dead letter is confirmed.
    /// A ticket that is used up, or older than the last `resume`, changes nothing.
    pub fn settle(&mut self, ticket: Ticket) {
        if self.pending.remove(ticket) {
            self.past_settled = self.past_settled.max(Some(ticket.offset.saturating_add(1)));
        }
    }

    /// The oldest offset delivered and not settled, else one past the newest
    /// settled. `None` means that the configured start still stands.
    pub fn position(&self) -> Option<u64> {
        let oldest = self.pending.first();
        oldest.map(|ticket| ticket.offset).or(self.past_settled)
    }

    /// Gives the [`position`](Self::position) for a new subscription. All from
    /// there on will be delivered again, so it is forgotten, with its tickets.
    pub fn resume(&mut self) -> Option<u64> {
        self.past_settled = self.position();
        self.pending = Pending::default();
        self.past_settled
    }
}

/// For the stream feed, whose receipts are offsets and which stores what is pending.
#[cfg(feature = "amqp")]
impl StreamPosition {
    /// Counts all below `offset` as settled, except what is pending.
    pub(crate) fn advance(&mut self, offset: u64) {
        self.past_settled = self.past_settled.max(Some(offset));
    }

    /// The oldest ticket that is out for this offset.
    pub(crate) fn ticket(&self, offset: u64) -> Option<Ticket> {
        let found = self.pending.first_from(Ticket { offset, serial: 0 });
        found.filter(|ticket| ticket.offset == offset)
    }

    /// The offsets that are not settled, oldest first.
    pub(crate) fn pending(&self) -> impl ExactSizeIterator<Item = u64> {
        self.pending.iter().map(|ticket| ticket.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handled(position: &mut StreamPosition, offset: u64) {
        let ticket = position.track(offset);
        position.settle(ticket);
    }

    #[test]
    fn the_configured_start_stands_until_a_delivery() {
        assert_eq!(StreamPosition::new().resume(), None);
    }

    #[test]
    fn resume_starts_at_the_oldest_unsettled_offset_and_stays_there() {
        let mut position = StreamPosition::new();
        handled(&mut position, 3);
        position.track(5);
        handled(&mut position, 6);
        assert_eq!([position.resume(), position.resume()], [Some(5); 2]);
    }

    #[test]
    fn resume_forgets_what_was_settled_above_its_answer() {
        let mut position = StreamPosition::new();
        position.track(0);
        handled(&mut position, 9);
        position.resume();
        handled(&mut position, 0);
        assert_eq!(position.position(), Some(1));
    }

    #[test]
    fn a_ticket_from_before_a_resume_settles_nothing() {
        let mut position = StreamPosition::new();
        let old = position.track(7);
        position.resume();
        position.track(7);
        position.settle(old);
        assert_eq!(position.position(), Some(7));
    }

    #[test]
    fn an_offset_that_is_out_twice_needs_both_tickets() {
        let mut position = StreamPosition::new();
        let (first, second) = (position.track(7), position.track(7));
        position.settle(first);
        position.settle(first);
        assert_eq!(position.position(), Some(7));
        position.settle(second);
        assert_eq!(position.position(), Some(8));
    }

    #[test]
    fn asking_for_the_position_keeps_tickets_valid() {
        let mut position = StreamPosition::new();
        let ticket = position.track(2);
        handled(&mut position, 4);
        assert_eq!(position.position(), Some(2));
        position.settle(ticket);
        assert_eq!(position.position(), Some(5));
    }
}
