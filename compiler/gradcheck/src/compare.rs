//! Judges each derivative at one point.

use crate::interpreter::{Detached, Machine};
use crate::points::Sampler;
use crate::report::{Finding, Report, Verdict};
use crate::subject::Subject;

/// A function with more inputs or outputs is checked on a new sample of them at each point.
const MAX_INPUTS: usize = 48;
const MAX_OUTPUTS: usize = 16;

/// The two step sizes, relative to the input where that is larger than 1.
const STEPS: [f64; 2] = [1e-5, 1e-7];
/// Derivatives hold constants that were rounded to `float`, or to `float16`: the relative tolerance
/// and the size of that rounding, for each.
const SINGLE: (f64, f64) = (1e-4, 1e-7);
const HALF: (f64, f64) = (1e-2, 1e-3);
/// How many times as long as the function its derivatives may run.
const DERIVATIVE_COST: u64 = 10_000;

/// The slopes of one output on each side of a point, at one step size.
#[derive(Clone, Copy)]
struct Slopes {
    left: f64,
    right: f64,
    /// How much rounding may have put into them.
    noise: f64,
}

impl Slopes {
    fn central(self) -> f64 {
        0.5 * (self.left + self.right)
    }

    fn gap(self) -> f64 {
        (self.left - self.right).abs()
    }
}

/// An error says why the function cannot be checked at `point`. The machine's limit is for the first
/// run, and is changed.
pub(crate) fn at_point(
    subject: &Subject,
    machine: &mut Machine,
    sampler: &mut Sampler,
    point: &[f64],
    report: &mut Report,
) -> Result<(), String> {
    let (mut detached, before) = (Vec::new(), machine.operations);
    let values = subject.values(machine, point, Detached::Record(&mut detached))?;
    if values.iter().any(|value| !value.is_finite()) {
        return Err("its value is not finite".to_owned());
    }
    machine.limit = (machine.operations - before).max(100).saturating_mul(DERIVATIVE_COST);
    let is_output = |&k: &usize| subject.outputs[k].after.is_none_or(|cell| point[cell] != values[k]);
    let outputs = sampler.some_of((0..values.len()).filter(is_output).collect(), MAX_OUTPUTS);
    let all_inputs = subject.inputs();
    let mut rows = Vec::new();
    for &output in &outputs {
        let row = subject.row(machine, point, output, sampler.seed())?;
        let sizes = all_inputs.iter().flatten().map(|&k| row[k].abs()).filter(|size| size.is_finite());
        rows.push((sizes.fold(0.0, f64::max), row));
    }
    let (tolerance, rounding) = if subject.has_halves { HALF } else { SINGLE };
    for input in sampler.some_of_each(all_inputs, MAX_INPUTS) {
        let column = subject.column(machine, point, input, sampler.seed())?;
        let mut moved = |step: f64| {
            let mut near = point.to_vec();
            near[input] += step;
            let outcome = subject.values(machine, &near, Detached::Replay(detached.iter()));
            (near[input] - point[input], outcome.unwrap_or_else(|_| vec![f64::NAN; values.len()]))
        };
        let sides = STEPS.map(|step| [-step, step].map(|step| moved(step * point[input].abs().max(1.0))));
        for (&output, (largest, row)) in outputs.iter().zip(&rows) {
            let slopes = sides.each_ref().map(|sides| {
                let [left, right] =
                    sides.each_ref().map(|(step, near)| (near[output] - values[output]) / step);
                Slopes { left, right, noise: 8.0 * f64::EPSILON * values[output].abs() / sides[1].0 }
            });
            let (in_forward, backward) = (column.as_ref().map(|column| column[output]), row[input]);
            let forward = in_forward.unwrap_or(backward);
            // An entry that is small beside the rest of its gradient is mostly their rounding.
            let floor = 0.01 * tolerance * largest.max(0.01);
            let mut verdict = judge(slopes, forward, backward, tolerance, floor);
            // Where large terms cancel, or small changes grow, rounding may be all that is left.
            if matches!(verdict, Verdict::Wrong { .. }) {
                machine.jitter = rounding;
                let shaken = (0..3).filter_map(|_| {
                    match subject.column(machine, point, input, sampler.seed()).ok()? {
                        Some(column) => Some(column[output]),
                        None => Some(subject.row(machine, point, output, sampler.seed()).ok()?[input]),
                    }
                });
                let shift = shaken.map(|slope| (slope - forward).abs()).fold(0.0, f64::max);
                machine.jitter = 0.0;
                if matches!(judge(slopes, forward, backward, tolerance, floor + 10.0 * shift), Verdict::Right)
                {
                    verdict = Verdict::Unsettled;
                }
            }
            report.add(verdict, |verdict| Finding {
                verdict,
                input: subject.cells[input].name.clone(),
                output: subject.outputs[output].name.clone(),
                point: subject.show_point(point),
                forward: in_forward,
                backward,
            });
        }
    }
    report.points += 1;
    Ok(())
}

fn judge([coarse, fine]: [Slopes; 2], forward: f64, backward: f64, tolerance: f64, floor: f64) -> Verdict {
    let near = |measured: f64, other: f64, noise: f64| {
        measured.is_finite() && (measured - other).abs() <= tolerance * measured.abs() + floor + noise
    };
    let is_split = |slopes: Slopes| !near(slopes.left, slopes.right, slopes.noise);
    // Curvature parts the slopes too, but in proportion to the step.
    if is_split(coarse) && is_split(fine) && fine.gap() > 0.1 * coarse.gap() {
        return Verdict::Kink { left: fine.left, right: fine.right };
    }
    let matches = |derived| [coarse, fine].iter().any(|slopes| near(slopes.central(), derived, slopes.noise));
    match (matches(forward), matches(backward)) {
        (true, true) => Verdict::Right,
        (in_forward, in_backward) if near(coarse.central(), fine.central(), fine.noise) => {
            Verdict::Wrong { expected: coarse.central(), forward: !in_forward, backward: !in_backward }
        }
        _ => Verdict::Unsettled,
    }
}
