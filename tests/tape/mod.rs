//! Gradients across dispatches.

use crate::support::{assert_prints_everywhere, dream_files, for_each};

#[test]
fn programs_print_their_gradients() {
    for_each(dream_files("tests/tape/programs"), assert_prints_everywhere);
}
