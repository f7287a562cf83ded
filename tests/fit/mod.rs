//! `system.fit`.

use crate::library::covered_members;
use crate::support::{
    Output, assert_prints_everywhere, devices, dream_files, dreamc, files_in, for_each, repository,
};

#[test]
fn programs() {
    for_each(dream_files("tests/fit/programs"), assert_prints_everywhere);
}

#[test]
fn no_member_is_left_out() {
    let tests: String = dream_files("tests/fit/programs").into_iter().map(|(_, text)| text).collect();
    let members = covered_members(|path| path.starts_with("system/fit/"), &tests, "docs/fitting.md");
    assert!(members > 3, "only {members} members were found");
}

/// One line of what `nist.dream` prints.
fn assert_certified(line: &str, device: &str) {
    let [name, start, outcome] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    if outcome.starts_with("error: ") {
        return assert_eq!(start, "1", "on {device}, only the farther start may fail: {line}");
    }
    let digits: Vec<f64> = outcome.split(' ').map(|word| word.parse().unwrap()).collect();
    // Lanczos1's residuals are 1e-13 of its values, so a `double` holds only three of their digits.
    let of_residuals = if name == "Lanczos1" { 2.0 } else { 6.0 };
    assert!(digits[0] >= 6.0 && digits[1].min(digits[2]) >= of_residuals, "on {device}: {line}");
}

#[test]
fn nists_problems_reach_their_certified_values() {
    assert_eq!(files_in("tests/fit/nist", "dat").len(), 27);
    // WebGPU has no `double`.
    for device in devices().iter().filter(|&&device| device != "webgpu") {
        let program = repository("tests/fit/nist.dream");
        let printed = Output::of(dreamc().arg("run").arg(program).args(["--device", device])).success();
        assert_eq!(printed.lines().count(), 2 * 27, "{printed}");
        printed.lines().for_each(|line| assert_certified(line, device));
    }
}
