//! Calls of `GpuDiff`, whose results the evaluator reads off one gradient.
//!
//! The inputs of an objective are numbered: `f0`, the components of `v`, and the elements of `fsrc`.

use super::Generator;
use super::expressions::small_float;
use super::operations::Type;
use crate::kernels::machine::Thread;
use crate::kernels::memory::{Number, Pointer};
use crate::kernels::tree::{Role, Statement};

/// The number of the input `fsrc[0]`.
pub const FIRST_CELL: usize = 4;
/// No seed or tangent is larger.
const LARGEST_SEED: f64 = 8.0;

/// The objective's value and gradient, at `first` and the thread's `v`.
fn differentiate(thread: &Thread, objective: usize, first: f64) -> Number {
    let v = (1..).zip(thread.variable("v").get_all(3)).map(|(input, x)| Number::input(x.value, input));
    let result =
        thread.call(objective, vec![Pointer::to([Number::input(first, 0)], 0.0), Pointer::to(v, 0.0)]);
    thread.float(Number::from(result.reach.ceil() * LARGEST_SEED));
    result
}

impl Generator<'_> {
    pub fn backward(&mut self) -> Statement {
        let (objective, is_frozen) = (self.callee(Role::Objective), self.chance(15));
        let (first, seed) = (self.expression(Type::Float, 1), small_float(self.expression(Type::Int, 1)));
        let text = format!(
            "{{
    let (da, dv, db) = (GpuDiffPair({}), GpuDiffPair(v), GpuDiffPair(fsrc{}));
    f0 = GpuDiff.backward(h{objective}_#, ref da, ref dv, ref db, src, n, z, {});
    f1 = da.derivative();
    v = dv.derivative();
}}",
            first.text,
            if is_frozen { "" } else { ", slopes" },
            seed.text
        );
        Statement::each(text, move |thread| {
            let (result, seed) = (differentiate(thread, objective, first.value(thread)), seed.value(thread));
            thread.variable("f0").set(result.value);
            thread.variable("f1").set(seed * result.slope(0));
            thread.variable("v").set_all([1, 2, 3].map(|input| seed * result.slope(input)));
            for &(input, slope) in result.slopes.iter().filter(|known| known.0 >= FIRST_CELL && !is_frozen) {
                let sum = thread.variable("slopes").offset(input - FIRST_CELL);
                thread.add_float(&sum, seed * slope, seed.abs() * result.reach);
            }
        })
    }

    pub fn forward(&mut self) -> Statement {
        let objective = self.callee(Role::Objective);
        let (first, tangent) = (self.expression(Type::Float, 1), small_float(self.expression(Type::Int, 1)));
        let text = format!(
            "{{
    let (da, dv) = (GpuDiffPair({}, {}), GpuDiffPair(v, GpuVec3(1.0, 0.0, -2.0)));
    let ahead = GpuDiff.forward(h{objective}_#, da, dv, GpuDiffPair(fsrc, tangents), src, n, z);
    f0 = ahead.value();
    f1 = ahead.derivative();
}}",
            first.text, tangent.text
        );
        Statement::each(text, move |thread| {
            let result = differentiate(thread, objective, first.value(thread));
            let direction = [tangent.value(thread), 1.0, 0.0, -2.0];
            let along = |input: usize| match input.checked_sub(FIRST_CELL) {
                Some(k) => thread.variable("tangents").offset(k).get().value,
                None => direction[input],
            };
            thread.variable("f0").set(result.value);
            thread
                .variable("f1")
                .set(result.slopes.iter().map(|&(input, slope)| slope * along(input)).sum::<f64>());
        })
    }
}
