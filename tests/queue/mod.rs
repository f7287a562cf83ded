//! Work that is enqueued without waiting, slices, the pool, and grids from buffers.

use crate::support::{assert_prints_everywhere, dream_files, for_each};

#[test]
fn programs_give_the_same_results_everywhere() {
    for_each(dream_files("tests/queue/programs"), assert_prints_everywhere);
}
