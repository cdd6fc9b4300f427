//! The examples that the docs show. `paused_time` brings its own tests.

#![allow(dead_code, reason = "their `main`s are not run here")]

#[path = "../../../../examples/paused_time.rs"]
mod paused_time;
#[path = "../../../../examples/typed_handler.rs"]
mod typed_handler;

#[test]
fn the_smallest_program_in_the_docs_is_the_one_that_compiles() {
    let example = include_str!("../../../../examples/typed_handler.rs");
    let (_title, program) = example.split_once("\n\n").unwrap();
    assert!(include_str!("../../../../docs/library.md").contains(program));
}
