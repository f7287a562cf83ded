//! Derivatives through loops, memory, custom rules and higher orders.

mod dual;
mod errors;
mod loops;
mod output;

use crate::support::{assert_prints_everywhere, dream_files, for_each};

/// Each states the closed form that its expected values come from.
#[test]
fn programs() {
    for_each(dream_files("tests/autodiff/programs"), assert_prints_everywhere);
}
