//! Whole programs with expected values from float64 dual numbers, NumPy and closed forms.

use crate::support::{assert_prints_everywhere, assert_refused, directives, dream_files, for_each};

/// Runs `f(a, b, n)` in both modes, with one thread for each point.
const GRADIENT_DRIVER: &str = include_str!("gradient_driver.dream");

/// A program for a case whose `// at A B N => VALUE D/DA D/DB` lines describe its function `f`.
pub fn gradient_program(case: &str) -> String {
    let rows: Vec<Vec<&str>> =
        directives(case, "at").into_iter().map(|row| row.split(' ').collect()).collect();
    assert!(!rows.is_empty(), "the case has no points");
    let column = |k: usize, suffix: &str| {
        rows.iter().map(|row| format!("{}{suffix}", row[k])).collect::<Vec<_>>().join(", ")
    };
    let driver = GRADIENT_DRIVER
        .replace("FIRST", &column(0, "f"))
        .replace("SECOND", &column(1, "f"))
        .replace("COUNTS", &column(2, ""));
    let mut program = format!("import system;\nimport system.gpu;\n{case}\n{driver}");
    for row in &rows {
        let [value, a, b] = [4, 5, 6].map(|k| row[k].parse::<f64>().expect("a number"));
        program += &format!("// prints: value {value:.7} forward {a:.7} {b:.7} backward {a:.7} {b:.7}\n");
    }
    program
}

#[test]
fn programs() {
    for_each(dream_files("tests/conformance/programs"), assert_prints_everywhere);
}

#[test]
fn gradients() {
    for_each(dream_files("tests/conformance/gradients"), |case| {
        assert_prints_everywhere(&gradient_program(case))
    });
}

#[test]
fn errors() {
    for_each(dream_files("tests/conformance/errors"), assert_refused);
}
