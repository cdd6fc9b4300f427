//! Plays the end check's caller in tests. Times are seconds from its start.

use super::DepthOf::{DeadLetters, Feed};
use super::EndAction::{ReadDepth, ReadMarker, Receive, Wait};
use super::*;

pub struct Script {
    pub check: EndCheck,
    start: Instant,
}

impl Script {
    pub fn windowed(window: u64) -> Self {
        let start = Instant::now();
        let check = EndCheck::windowed(Duration::from_secs(window), start);
        Self { check, start }
    }

    pub fn exact() -> Self {
        let start = Instant::now();
        let check = EndCheck::exact(start);
        Self { check, start }
    }

    /// A 30 s window of the run "a", read at 0, 15 and 30 s.
    pub fn through_window() -> Self {
        let mut script = Self::windowed(30);
        script
            .marker(0, present("a"))
            .feed(0, empty())
            .feed(15, empty())
            .feed(30, empty());
        script
    }

    pub fn before_dead_letters() -> Self {
        let mut script = Self::through_window();
        script.marker(30, present("a")).receive(30, false);
        script
    }

    pub fn every(mut self, interval: u64) -> Self {
        self.check = self.check.with_interval(Duration::from_secs(interval));
        self
    }

    pub fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    #[track_caller]
    pub fn asks(&mut self, second: u64, action: EndAction) -> &mut Self {
        assert_eq!(self.check.next(self.at(second)), action, "at {second} s");
        self
    }

    #[track_caller]
    pub fn waits(&mut self, second: u64, until: u64) -> &mut Self {
        self.asks(second, Wait(Some(self.at(until))))
    }

    pub fn marker_read(&mut self, second: u64, read: MarkerRead) -> &mut Self {
        self.check.marker_read(self.at(second), read);
        self
    }

    pub fn depth_read(&mut self, second: u64, read: Result<Depth, FeedError>) -> &mut Self {
        self.check.depth_read(self.at(second), read);
        self
    }

    pub fn received(&mut self, second: u64, took: bool) -> &mut Self {
        self.check.received(self.at(second), took);
        self
    }

    pub fn restart(&mut self, second: u64) -> &mut Self {
        self.check.restart(self.at(second));
        self
    }

    #[track_caller]
    pub fn marker(&mut self, second: u64, read: MarkerRead) -> &mut Self {
        self.asks(second, ReadMarker).marker_read(second, read)
    }

    #[track_caller]
    pub fn feed(&mut self, second: u64, read: Result<Depth, FeedError>) -> &mut Self {
        self.asks(second, ReadDepth(Feed)).depth_read(second, read)
    }

    #[track_caller]
    pub fn receive(&mut self, second: u64, took: bool) -> &mut Self {
        self.asks(second, Receive).received(second, took)
    }

    #[track_caller]
    pub fn dead_letters(&mut self, second: u64, read: Result<Depth, FeedError>) -> &mut Self {
        self.asks(second, ReadDepth(DeadLetters))
            .depth_read(second, read)
    }
}

pub fn present(run: &str) -> MarkerRead {
    MarkerRead::Present(run.into())
}

pub fn empty() -> Result<Depth, FeedError> {
    Ok(Depth::new("orders", true))
}

/// One unit in each of the three counts in turn.
pub fn not_empty() -> [Depth; 3] {
    [(1, 0, 0), (0, 1, 0), (0, 0, 1)].map(|(visible, delayed, in_flight)| Depth {
        visible,
        delayed,
        in_flight,
        ..Depth::new("orders", true)
    })
}

pub fn retryable() -> FeedError {
    FeedError::retry("orders", "it timed out")
}

pub fn fatal() -> FeedError {
    FeedError::fatal("orders", "it does not exist")
}
