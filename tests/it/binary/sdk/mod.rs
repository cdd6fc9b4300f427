//! The Python and Node packages.
