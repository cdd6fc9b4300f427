//! Results, to feeds and to files.
