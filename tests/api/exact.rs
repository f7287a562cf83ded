//! A GPU's scattered sums in exact mode, against sums of 128-bit integers.

use super::{open, shaders};
use crate::support::{devices, gpu_devices};
use dreamc::{Device, Grid};

const RUN: usize = 64;

/// The sum of each run of `terms`. Both ways of laying them out must agree: with a subgroup's threads
/// all at one address, and all at different ones.
fn sums(device: &Device, terms: &[f32]) -> Vec<f32> {
    let runs = terms.len() / RUN;
    let interleaved: Vec<f32> = (0..terms.len()).map(|k| terms[k % runs * RUN + k / runs]).collect();
    let [together, apart] = [(terms, RUN), (&interleaved, 1)].map(|(terms, run)| {
        let (terms, sums) = (device.buffer_from(terms).unwrap(), device.buffer_zeroed::<f32>(runs).unwrap());
        device.run(shaders::scatter(Grid::threads(terms.len()), &terms, &sums, run as i32)).unwrap();
        sums.read().unwrap()
    });
    assert_eq!(format!("{together:?}"), format!("{apart:?}"), "on {device}");
    together
}

#[test]
fn each_sum_is_the_nearest_float_over_the_whole_range() {
    let mut state = 1u64;
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % bound
    };
    let (mut terms, mut expected) = (Vec::new(), Vec::new());
    for unit in (-120..=100).flat_map(|unit| [unit; 4]) {
        // Short mantissas make ties likely, and a narrow spread cancellation.
        let (bits, spread) = (1 + below(24), 1 + below((103 - unit).min(90) as u64));
        let mut draw = || (i128::from(below(1 << bits)) << below(spread)) * [1, -1][below(2) as usize];
        let integers: Vec<i128> = (0..RUN).map(|_| draw()).collect();
        let scaled = |integer: i128| (f64::from(integer as f32) * 2f64.powi(unit)) as f32;
        terms.extend(integers.iter().map(|&integer| scaled(integer)));
        expected.push(scaled(integers.iter().sum()));
    }
    for device in gpu_devices().iter().map(|name| open(name, true)) {
        assert_eq!(sums(&device, &terms), expected, "on {device}");
    }
}

#[test]
fn infinities_nans_and_extremes_carry_through() {
    let (inf, max, least) = (f32::INFINITY, f32::MAX, f32::MIN_POSITIVE);
    let cases: [(&[f32], f32); 8] = [
        (&[1.0, inf, inf], inf),
        (&[-inf, 5.0], -inf),
        (&[inf, -inf], f32::NAN),
        (&[1.0, f32::NAN], f32::NAN),
        (&[-max, -max], -inf),
        (&[max, max, -max], max),
        (&[least / 2.0, least / 4.0, least / 2.0], least * 1.25),
        (&[3.0, -3.0], 0.0),
    ];
    let padded = |terms: &[f32]| terms.iter().copied().chain([0.0; RUN]).take(RUN).collect::<Vec<_>>();
    let terms: Vec<f32> = cases.iter().flat_map(|(terms, _)| padded(terms)).collect();
    for device in devices().iter().map(|name| open(name, true)) {
        assert_eq!(
            format!("{:?}", sums(&device, &terms)),
            format!("{:?}", cases.map(|case| case.1)),
            "on {device}"
        );
    }
}
