//! The language: programs with their expected output, its diagnostics, and its limits.

use crate::support::{assert_prints_everywhere, dream_files, for_each};

#[test]
fn programs() {
    for_each(dream_files("tests/language/programs"), assert_prints_everywhere);
}
