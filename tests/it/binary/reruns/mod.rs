//! Running an input again: `--restart`, `--resume` and the bounds of a run.
