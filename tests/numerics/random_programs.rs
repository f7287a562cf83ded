//! Forward mode against backward mode against float64 differences, on random programs.
//!
//! Program number `k` is the same in every run. `DREAM_PROGRAMS` says how many to run, and
//! `DREAM_SEED` the number of the first. All run on the CPU device, and one in `DREAM_GPU_EVERY` on the
//! host and the GPU paths too.

use super::generator::{Program, SHARED, Trace};
use super::harness::{Case, Point, Sample, differences, faults};
use crate::support::{Random, devices_for_long_loops, setting, shrink};

const BATCH: usize = 10;
const POINTS: usize = 5;
const TOLERANCE: f64 = 2e-3;
/// How many failures of one run are shrunk.
const SHRUNK: usize = 3;

/// A function whose own derivative is then a second derivative of `INNER`, in all four orders.
const SLOPES: &str = "@differentiable
fun OUTER(a: float, b: float, c: float, n: int): float {
    let p = GpuDiffPair(a);
    let q = GpuDiffPair(b);
    let r = GpuDiffPair(c);
    GpuDiff.backward4(INNER, ref p, ref q, ref r, n, c);
    return q.derivative() + GpuDiff.forward4(INNER, GpuDiffPair(a, b), GpuDiffPair(b), GpuDiffPair(c), n).derivative();
}";

#[derive(Clone)]
struct Trial {
    number: u64,
    program: Program,
    points: Vec<Point>,
}

impl Trial {
    fn is_second_order(number: u64) -> bool {
        number % 10 == 9
    }

    fn new(number: u64) -> Self {
        let mut random = Random::new(number);
        loop {
            let size = if Self::is_second_order(number) { 2 + random.below(4) } else { 3 + random.below(8) };
            let program = Program::generate(&mut random, &format!("f{number}"), size);
            let mut trial = Self { number, program, points: Vec::new() };
            let mut point =
                || ([(); 3].map(|()| f64::from(random.between(-1.5, 1.5) as f32)), random.below(12) as i32);
            let usable = (0..6 * POINTS).map(|_| point()).filter(|&point| trial.sample(point).is_some());
            trial.points = usable.take(POINTS).collect();
            if trial.points.len() == POINTS {
                return trial;
            }
        }
    }

    /// None where `float` arithmetic could fairly give another answer: near a kink or a jump, or
    /// where values are large or change fast.
    fn sample(&self, point: Point) -> Option<Sample> {
        let (at, n) = point;
        let (mut path, mut is_sound) = (None, true);
        let mut inner = |at| {
            let mut trace = Trace::default();
            let value = if is_sound { self.program.evaluate(at, n, &mut trace) } else { 0.0 };
            is_sound &= !trace.is_fragile && *path.get_or_insert(trace.path) == trace.path;
            value
        };
        let mut f = |at: [f64; 3]| match Self::is_second_order(self.number) {
            true => {
                let slopes = differences(at, [1.0; 3], 1e-5, &mut inner);
                at[2] * slopes[1] + at[1] * slopes[0]
            }
            false => inner(at),
        };
        let value = f(at);
        let gradient = differences(at, [1.0; 3], 1e-5, &mut f);
        let nearby = differences([at[0] + 3e-5, at[1] - 2e-5, at[2] + 1e-5], [1.0; 3], 1e-5, &mut f);
        let steepest = gradient.iter().fold(1.0, |most, slope| slope.abs().max(most));
        let is_steady = (0..3).all(|k| (gradient[k] - nearby[k]).abs() < 0.5 * TOLERANCE * steepest);
        (is_sound && is_steady && steepest < 100.0).then_some(Sample { point, value, gradient })
    }

    fn case(&self) -> Case {
        let (mut name, mut source) = (format!("f{}", self.number), self.program.text());
        if Self::is_second_order(self.number) {
            source += &SLOPES.replace("INNER", &name).replace("OUTER", &format!("{name}_slopes"));
            name += "_slopes";
        }
        let samples = self.points.iter().filter_map(|&point| self.sample(point)).collect();
        Case { name, source, is_differentiable: true, samples }
    }

    /// The smallest relative found that still fails, with its fault.
    fn shrunk(self, fault: String, devices: &[&str]) -> String {
        let relatives = |trial: &Self| {
            trial.program.smaller().into_iter().map(|program| Self { program, ..trial.clone() }).collect()
        };
        let (trial, fault) = shrink((self, fault), relatives, |trial| {
            let case = Some(trial.case()).filter(|case| !case.samples.is_empty())?;
            faults(SHARED, &[&case], devices, TOLERANCE, 1.0).pop().map(|(_, fault)| fault)
        });
        format!("program {}: {fault}\n{SHARED}{}", trial.number, trial.case().source)
    }
}

/// A loop that tapes the condition of a branch but no array, at first and at second order.
#[test]
fn programs_that_once_failed() {
    let cases = [1369, 1491, 1564, 2259].map(|number| Trial::new(number).case());
    assert_eq!(faults(SHARED, &cases.each_ref(), &["cpu"], TOLERANCE, 1.0), []);
}

#[test]
fn both_modes_match_differences() {
    let (first, count) = (setting("DREAM_SEED", 0), setting("DREAM_PROGRAMS", 200));
    // A software driver takes far longer to build a pipeline than we take to make it.
    let gpu_every = setting("DREAM_GPU_EVERY", 25).max(1);
    let (everywhere, on_cpu): (Vec<u64>, Vec<u64>) =
        (first..first + count).partition(|number| number % gpu_every == 0);
    let all_devices = [&["host"], devices_for_long_loops()].concat();
    let batches = on_cpu.chunks(BATCH).map(|batch| (batch, &["cpu"][..]));
    let mut failed = Vec::new();
    for (batch, devices) in batches.chain(everywhere.chunks(BATCH).map(|batch| (batch, &all_devices[..]))) {
        let trials: Vec<_> = batch.iter().copied().map(Trial::new).collect();
        let cases: Vec<_> = trials.iter().map(Trial::case).collect();
        for (name, fault) in faults(SHARED, &Vec::from_iter(&cases), devices, TOLERANCE, 1.0) {
            let trial = &trials[cases.iter().position(|case| case.name == name).expect("one of the cases")];
            match failed.len() < SHRUNK {
                true => eprintln!("{}", trial.clone().shrunk(fault, devices)),
                false => eprintln!("program {}: {fault}", trial.number),
            }
            failed.push(trial.number);
        }
    }
    assert!(failed.is_empty(), "these programs failed: {failed:?}");
}
