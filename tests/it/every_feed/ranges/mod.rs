//! Jobs on a part of a feed: caught-up, a limit, and replay.
