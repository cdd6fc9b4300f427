//! `feedmill each`.
