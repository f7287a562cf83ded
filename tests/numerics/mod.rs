//! Values and derivatives against float64: each builtin over its domain, and random programs.

mod builtins;
mod extremes;
mod generator;
mod harness;
mod kinks;
mod random_programs;

use crate::support::{assert_prints_everywhere, dream_files, for_each};

#[test]
fn exact_values() {
    for_each(dream_files("tests/numerics"), assert_prints_everywhere);
}
