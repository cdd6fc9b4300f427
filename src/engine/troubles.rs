//! What a pipeline cannot reach just now, and since when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::effects::Effects;
use super::notice::Notice;

/// Trouble that goes on is logged again this often.
const REMINDER: Duration = Duration::from_secs(30);

/// Each kind of call fails and recovers by itself: reading may work while settling does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallKind {
    Handler,
    Reading,
    Taking,
    Renewing,
    Settling,
    Writing,
    Output,
    Store,
    Dedupe,
    EndCheck,
}

#[derive(Debug)]
pub(crate) struct Trouble {
    pub since: Instant,
    pub error: String,
    logged: Instant,
}

#[derive(Default)]
pub(crate) struct Troubles {
    current: BTreeMap<CallKind, Trouble>,
}

impl Troubles {
    /// Notes a failure that will be retried. Returns whether it is the first of its kind.
    pub fn failed(
        &mut self,
        now: Instant,
        kind: CallKind,
        error: String,
        out: &mut Effects,
    ) -> bool {
        let known = self.current.get(&kind);
        if known.is_some_and(|it| it.error == error && now < it.logged + REMINDER) {
            return false;
        }
        out.log(match kind {
            CallKind::Handler => Notice::HandlerUnavailable(error.clone()),
            CallKind::Store | CallKind::Dedupe => Notice::StoreUnreachable(error.clone()),
            CallKind::Output => Notice::OutputUnreachable(error.clone()),
            _ => Notice::FeedUnreachable(error.clone()),
        });
        let trouble = Trouble {
            since: known.map_or(now, |known| known.since),
            error,
            logged: now,
        };
        self.current.insert(kind, trouble).is_none()
    }

    pub fn recovered(&mut self, now: Instant, kind: CallKind, out: &mut Effects) {
        if let Some(trouble) = self.current.remove(&kind)
            && self.current.is_empty()
        {
            out.log(Notice::Reconnected(now - trouble.since));
        }
    }

    /// The call is no longer being made, so nothing says that it works.
    pub fn forget(&mut self, kind: CallKind) {
        self.current.remove(&kind);
    }

    /// The trouble that has lasted longest, but for one of the kind `except`.
    pub fn oldest(&self, except: Option<CallKind>) -> Option<&Trouble> {
        let others = self.current.iter().filter(|(it, _)| Some(**it) != except);
        others.map(|(_, it)| it).min_by_key(|it| it.since)
    }
}
