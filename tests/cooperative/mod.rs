//! Cooperative vectors and matrices, by every path that the devices at hand have.

mod errors;
mod random_networks;
mod reference;
mod simulated;
pub mod warps;

use crate::support::{Output, Scratch, assert_prints_everywhere, devices, dream_files, for_each};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// Each device, with a way in which `DREAM_COOPERATIVE` can make it run these types.
const PATHS: [(&str, &str); 6] = [
    ("cpu", ""),
    ("cuda", "matrices"),
    ("cuda", "ordinary"),
    ("vulkan", "vectors"),
    ("vulkan", "matrices"),
    ("vulkan", "ordinary"),
];

#[test]
fn programs() {
    for_each(dream_files("tests/cooperative/programs"), assert_prints_everywhere);
}

/// Runs `calls` of a program that prints, for each, its largest error against `double` as a share of
/// what rounding allows.
pub fn compare_with_doubles(template: &str, calls: &[String], paths: &[(&str, &str)]) {
    let scratch = Scratch::with_main(template.replace("// CALLS", &calls.join("\n    ")));
    for &(device, path) in paths.iter().filter(|(device, _)| devices().contains(device)) {
        let mut command = scratch.command();
        let output = Output::of(
            command.args(["run", "main.dream", "--device", device]).env("DREAM_COOPERATIVE", path),
        );
        if output.stderr.contains("DREAM_COOPERATIVE asks for") {
            continue;
        }
        let printed = output.success();
        assert_eq!(printed.lines().count(), calls.len(), "on {device} {path}:\n{printed}");
        for (share, call) in printed.lines().zip(calls) {
            let is_close = share.parse::<f64>().is_ok_and(|share| share <= 1.0);
            assert!(is_close, "on {device} {path}, `{call}` is off by {share} tolerances");
        }
    }
}

/// `DREAM_TEST_SEED` picks other sizes.
pub fn sizes() -> impl FnMut(u32, u32) -> u32 {
    let seed: u8 =
        std::env::var("DREAM_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number below 256"));
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, &[seed; 16]);
    move |low, high| low + random.next_u32() % (high - low + 1)
}

/// A call for each element type and its largest inputs, hidden values and outputs.
fn networks(shapes: &[(&str, [u32; 3])]) -> Vec<String> {
    let mut size = sizes();
    let call = |(element, largest): &(&str, [u32; 3])| {
        let [inputs, hidden, outputs] = largest.map(|largest| size(1, largest));
        let (group, batch) = ([20, 32, 64, 96][size(0, 3) as usize], size(1, 300));
        format!("network<{element}, {inputs}, {hidden}, {outputs}, {group}>(device, {batch}).await?;")
    };
    shapes.iter().map(call).collect()
}

/// A software driver needs minutes for wide or many layers, so they run on Vulkan only beside an NVIDIA
/// GPU, or if `DREAM_TEST_SEED` is set.
pub fn runs_large_cases() -> bool {
    devices().contains(&"cuda") || std::env::var_os("DREAM_TEST_SEED").is_some()
}

fn paths_for_large_networks() -> &'static [(&'static str, &'static str)] {
    if runs_large_cases() { &PATHS } else { &PATHS[..1] }
}

#[test]
fn what_lies_between_layers() {
    let calls =
        ["compare<5, 32>(device, 70).await?;", "compare<40, 64>(device, 333).await?;"].map(String::from);
    compare_with_doubles(include_str!("between_layers.dream"), &calls, paths_for_large_networks());
}

#[test]
fn wide_layers_of_random_sizes() {
    let shapes = [
        ("float16", [128, 8, 8]),
        ("float16", [8, 128, 4]),
        ("float16", [4, 8, 128]),
        ("float", [40, 40, 40]),
    ];
    compare_with_doubles(include_str!("networks.dream"), &networks(&shapes), paths_for_large_networks());
}

#[test]
fn narrow_layers_of_random_sizes() {
    let shapes = [("float16", [1, 1, 1]), ("float16", [20, 6, 4]), ("float", [4, 4, 4])];
    compare_with_doubles(include_str!("networks.dream"), &networks(&shapes), &PATHS);
}

#[test]
fn tiles_of_random_shapes() {
    let mut size = sizes();
    let calls = [("float16", "float16"), ("float16", "float"), ("float", "float")].map(|(operand, sum)| {
        let [rows, inner, columns] = [(); 3].map(|()| 8 * size(1, 3));
        let (offset, padding) = (size(0, 9), size(0, 5));
        format!("product<{operand}, {sum}, {rows}, {inner}, {columns}>(device, {offset}, {padding}).await?;")
    });
    compare_with_doubles(include_str!("tiles.dream"), &calls, &PATHS);
}

/// The seeds and tangents lie far outside the range of `float16`.
#[test]
fn derivatives_of_tiles_of_random_shapes() {
    let mut size = sizes();
    let calls = [(3, "1e-12d, 1e9d"), (1, "1e20d, 1e-25d")].map(|(steps, sizes)| {
        let [rows, inner, columns] = [(); 3].map(|()| 8 * size(1, 2));
        format!("compare<{rows}, {inner}, {columns}>(device, {steps}, {sizes}).await?;")
    });
    let (calls, paths) = match runs_large_cases() {
        true => (&calls[..], &PATHS[..]),
        false => (&calls[..1], &[PATHS[0], PATHS[4]][..]),
    };
    compare_with_doubles(include_str!("tile_derivatives.dream"), calls, paths);
}
