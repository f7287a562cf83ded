//! The integers of a counted loop that change by the same amount at each step.

use crate::emit::is_arithmetic;
use dreamc_ir::{Binary, Builder, Function, Op, Region, Substitution, Type, Value};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slope {
    Constant(i32),
    /// Known only as the loop starts.
    Invariant,
    None,
}

pub(crate) const STILL: Slope = Slope::Constant(0);

/// Arithmetic wraps, so a value is exactly its first plus the step times its slope.
pub(crate) struct Induction<'a> {
    body: &'a Region,
    /// Of all that the body defines.
    slopes: FxHashMap<Value, Slope>,
    /// Backward mode keeps its indices from going below zero. All slopes hold only while these are not negative.
    pub clamped: Vec<Value>,
}

impl<'a> Induction<'a> {
    /// `body` is that of a `Repeat`.
    pub fn of(function: &Function, body: &'a Region) -> Self {
        let mut slopes = FxHashMap::from_iter(body.params.iter().map(|&param| (param, Slope::None)));
        slopes.insert(body.params[0], Slope::Constant(1));
        let mut this = Self { body, slopes, clamped: Vec::new() };
        for inst in &body.insts {
            let slopes = Vec::from_iter(inst.args.iter().map(|&arg| this.slope(arg)));
            let constant = |k: usize| function.integer(inst.args[k]).map(|it| it as i32);
            let slope = match (&inst.op, &slopes[..]) {
                _ if !is_arithmetic(&inst.op) || slopes.contains(&Slope::None) => Slope::None,
                _ if slopes.iter().all(|&slope| slope == STILL) => STILL,
                _ if function.ty(inst.results[0]) != Type::I32 => Slope::None,
                (Op::Binary(Binary::Add), &[Slope::Constant(x), Slope::Constant(y)]) => {
                    Slope::Constant(x.wrapping_add(y))
                }
                (Op::Binary(Binary::Subtract), &[Slope::Constant(x), Slope::Constant(y)]) => {
                    Slope::Constant(x.wrapping_sub(y))
                }
                (Op::Binary(Binary::Multiply), &[Slope::Constant(x), STILL]) => {
                    constant(1).map_or(Slope::Invariant, |factor| Slope::Constant(x.wrapping_mul(factor)))
                }
                (Op::Binary(Binary::ShiftLeft), &[Slope::Constant(x), STILL]) => match constant(1) {
                    Some(bits @ 0..32) => Slope::Constant(x << bits),
                    _ => Slope::None,
                },
                (Op::Binary(Binary::Add | Binary::Subtract), _)
                | (Op::Binary(Binary::Multiply), [STILL, _] | [_, STILL]) => Slope::Invariant,
                (Op::Binary(Binary::Max), &[slope @ Slope::Constant(_), _]) if constant(1) == Some(0) => {
                    this.clamped.push(inst.args[0]);
                    slope
                }
                _ => Slope::None,
            };
            this.slopes.extend(inst.results.iter().map(|&result| (result, slope)));
        }
        this
    }

    pub fn slope(&self, value: Value) -> Slope {
        self.slopes.get(&value).copied().unwrap_or(STILL)
    }

    /// Appends the code for all that has a slope, and gives what each is at `step`.
    pub fn at(&self, b: &mut Builder, step: i32) -> impl Fn(Value) -> Value + use<> {
        let mut map = Substitution::from_iter([(self.body.params[0], b.i32(step))]);
        for inst in &self.body.insts {
            if inst.results.first().is_some_and(|&result| self.slope(result) != Slope::None) {
                let copy = b.copy_inst(None, &mut map, inst);
                b.push(copy);
            }
        }
        move |value| map.get(&value).copied().unwrap_or(value)
    }
}
