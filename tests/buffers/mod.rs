//! Sorting, sums, extremes and compaction of whole buffers.

use crate::support::{assert_prints, assert_prints_everywhere, dream_files, for_each};

#[test]
fn programs() {
    for_each(dream_files("tests/buffers/programs"), assert_prints_everywhere);
}

/// No operation reads out of range, races, or depends on the order of threads.
#[test]
fn exact_and_checked() {
    let source = concat!("// flags: --exact --checked\n", include_str!("programs/gradients.dream"));
    assert_prints(source, "cpu");
}
