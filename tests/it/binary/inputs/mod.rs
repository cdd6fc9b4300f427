//! Input files as people have them.
