//! The language: programs with their expected output, its diagnostics, and its limits.

mod cooperative_vectors;
mod declarations;
mod expressions;
mod foreign;
mod function_arguments;
mod limits;
mod mistakes;
mod modules;
mod signatures;

use crate::support::{assert_prints_everywhere, assert_refused, diagnostics, dream_files, for_each};

#[test]
fn programs() {
    for_each(dream_files("tests/language/programs"), assert_prints_everywhere);
}

/// The source and its messages, once it has exactly one error for each `// error:` mark.
#[track_caller]
pub fn refused(source: &str) -> String {
    assert_refused(source);
    diagnostics(source)
}
