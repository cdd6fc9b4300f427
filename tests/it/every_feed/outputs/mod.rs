//! Results on every feed, and exactly once into a file.
