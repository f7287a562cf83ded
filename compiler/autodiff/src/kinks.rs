//! Keeps the curvature of what is smooth at the zero of a length or an absolute value, such as its square.
//!
//! A length `r` has slope zero there, so the chain rule gives `f(r)` no curvature at all. But near zero,
//! `f(r)` is `f(0) + f'(0) r + f''(0) r^2 / 2`, and `r^2` is a smooth sum of squares. So each operation
//! that bends a length gets its share of that last term, which is zero, as is its first derivative.
//!
//! Each value follows one length that is zero. Where two meet unsquared, there is no second derivative.

use crate::activity::{Flow, ValueSet};
use crate::linear::{clear, convert, derivative_type, widen, zero_derivative};
use crate::norm::squared_length;
use crate::rules::{tangent, varying_operands};
use dreamc_ir::{
    Binary, Builder, Compare, Function, Inst, Item, Module, Op, Substitution, Unary, Value, walk,
};
use dreamc_passes::Places;
use rustc_hash::FxHashMap;

/// A value's slope along a length that is zero, and the square of that length. Where there is no such
/// length, both are constant zeros. Those of a place are places.
type Dependence = [Value; 2];

fn is_length(function: &Function, inst: &Inst) -> bool {
    matches!(inst.op, Op::Norm | Op::Unary(Unary::Abs)) && function.ty(inst.results[0]).is_float()
}

/// For a function whose derivative will be differentiated `again` more times. Gives whether it has a length.
pub(crate) fn restore_curvature(module: &Module, function: &mut Function, again: usize) -> bool {
    let mut lengths = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        lengths.extend(inst.results.iter().filter(|_| is_length(function, inst)))
    });
    if lengths.is_empty() {
        return false;
    }
    let mut reached = Flow::of(module, function, &Places::of(function, &function.body.insts)).varied(lengths);
    reached.retain(|&value| matches!(function.ty(value).item(), Item::Scalar(_)));
    Builder::rewrite(function, |builder, insts, yields| {
        Pass { builder, reached, dependences: FxHashMap::default(), again }.insts(insts);
        yields
    });
    true
}

struct Pass<'a> {
    builder: &'a mut Builder,
    /// The scalars, and places of scalars, that may depend on a length.
    reached: ValueSet,
    dependences: FxHashMap<Value, Dependence>,
    again: usize,
}

impl Pass<'_> {
    fn insts(&mut self, insts: Vec<Inst>) {
        for inst in insts {
            self.builder.span = inst.span;
            if !inst.regions.is_empty() {
                self.structured(inst);
            } else if inst.op.is_arithmetic() && varying_operands(self.builder, &inst).next().is_some() {
                self.arithmetic(inst);
            } else {
                self.memory(&inst);
                self.builder.push(inst);
            }
        }
    }

    fn of(&mut self, value: Value) -> Dependence {
        self.dependences.get(&value).copied().unwrap_or_else(|| [zero_derivative(self.builder, value); 2])
    }

    fn define(&mut self, value: Value) -> Dependence {
        let ty = derivative_type(self.builder, value);
        *self.dependences.entry(value).or_insert([(); 2].map(|()| self.builder.new_value(ty)))
    }

    /// Branches and loops pass dependences along with their values.
    fn structured(&mut self, mut inst: Inst) {
        let count = inst.results.len();
        let passed: Vec<usize> =
            (0..count).filter(|&position| self.reached.contains(&inst.results[position])).collect();
        if inst.is_loop() {
            let carried: Vec<_> = passed.iter().map(|&position| inst.carried_at(position)).collect();
            for (initial, param, ..) in carried {
                inst.args.extend(self.of(initial));
                inst.regions[0].params.extend(self.define(param));
            }
        }
        for region in &mut inst.regions {
            self.builder.open();
            self.insts(std::mem::take(&mut region.insts));
            region.insts = self.builder.close(Vec::new(), Vec::new()).insts;
            let first = region.yields.len() - count;
            for position in &passed {
                region.yields.extend(self.of(region.yields[first + position]));
            }
        }
        for position in passed {
            inst.results.extend(self.define(inst.results[position]));
        }
        self.builder.push(inst);
    }

    fn memory(&mut self, inst: &Inst) {
        match (&inst.op, inst.args.first().and_then(|place| self.dependences.get(place)).copied()) {
            (Op::Local, _) if self.reached.contains(&inst.results[0]) => {
                let (b, place) = (&mut *self.builder, inst.results[0]);
                let places = [(); 2].map(|()| b.local(derivative_type(b, place), b.place_type(place).len));
                places.into_iter().for_each(|place| clear(b, place));
                self.dependences.insert(place, places);
            }
            (Op::Load, Some(places)) => {
                self.dependences
                    .insert(inst.results[0], places.map(|place| self.builder.load(place, inst.args[1])));
            }
            (Op::Store, Some(places)) => {
                for (place, value) in places.into_iter().zip(self.of(inst.args[2])) {
                    self.builder.store(place, inst.args[1], value);
                }
            }
            _ => {}
        }
    }

    fn arithmetic(&mut self, mut inst: Inst) {
        let (result, is_length) = (inst.results[0], is_length(self.builder, &inst));
        let operands: Vec<(Value, Dependence)> =
            inst.args.iter().filter_map(|&arg| Some((arg, *self.dependences.get(&arg)?))).collect();
        if operands.is_empty() && !is_length {
            return self.builder.push(inst);
        }
        let ty = self.builder.ty(result).item();
        inst.results[0] = self.builder.new_value(ty);
        self.builder.push(inst.clone());
        let mut value = inst.results[0];
        let slopes = operands.iter().map(|&(operand, [slope, _])| (operand, slope)).collect();
        if let Some((slope, curvature)) = slope_and_curvature(self.builder, &inst, slopes) {
            let square = self.followed_square(&inst, &operands);
            self.dependences.insert(result, [slope, square]);
            if let Some(curvature) = curvature {
                let term = self.second_order_term(curvature, square);
                let term = convert(self.builder, term, ty);
                value = self.builder.binary(Binary::Add, value, term);
            }
        }
        let mut is_zero = self.builder.bool(false);
        if is_length {
            is_zero = self.builder.compare_with(Compare::Equal, value, 0.0);
            let (own, inherited) = (self.own_dependence(&inst.args), self.of(result));
            self.dependences
                .insert(result, [0, 1].map(|k| self.builder.select(is_zero, own[k], inherited[k])));
        }
        // Behind this choice a length has no slope at zero, so an outer order does not add its terms again.
        let zero = self.builder.number_like(value, 0.0);
        self.builder.define(result, Op::Select, &[is_zero, zero, value]);
    }

    /// That of an operand which has a slope.
    fn followed_square(&mut self, inst: &Inst, operands: &[(Value, Dependence)]) -> Value {
        if inst.op == Op::Select {
            let [[_, first], [_, second]] = [1, 2].map(|k| self.of(inst.args[k]));
            return self.builder.select(inst.args[0], first, second);
        }
        let b = &mut *self.builder;
        let followed = operands[1..].iter().fold(operands[0].1[1], |followed, &(_, [slope, square])| {
            let size = b.unary(Unary::Abs, slope);
            let has_slope = b.compare_with(Compare::Greater, size, 0.0);
            b.select(has_slope, square, followed)
        });
        convert(b, followed, derivative_type(b, inst.results[0]))
    }

    /// That of a length on itself.
    fn own_dependence(&mut self, components: &[Value]) -> Dependence {
        self.builder.open();
        let components: Vec<Value> = components.iter().map(|&x| widen(self.builder, x)).collect();
        let square = squared_length(self.builder, &components);
        // The components may be lengths themselves.
        let squaring = self.builder.close(Vec::new(), Vec::new());
        self.insts(squaring.insts);
        [self.builder.number_like(square, 1.0), square]
    }

    fn second_order_term(&mut self, curvature: Value, square: Value) -> Value {
        let b = &mut *self.builder;
        // Only a third derivative can tell how the curvature changes.
        let curvature = if self.again > 1 { curvature } else { b.unary(Unary::Detach, curvature) };
        let (size, half) = (b.unary(Unary::Abs, curvature), b.binary_with(Binary::Multiply, curvature, 0.5));
        let (is_finite, zero) =
            (b.compare_with(Compare::Less, size, f64::INFINITY), b.number_like(half, 0.0));
        let weight = b.select(is_finite, half, zero);
        b.binary(Binary::Scale, weight, square)
    }
}

/// Emits the first and second derivatives of `inst` along a line on which its operands have these
/// `slopes`. A linear operation has no second.
fn slope_and_curvature(
    b: &mut Builder,
    inst: &Inst,
    mut slopes: Substitution,
) -> Option<(Value, Option<Value>)> {
    let start = b.insts().len();
    let slope = tangent(b, inst, &slopes)?;
    slopes.insert(inst.results[0], slope);
    let steps = b.insts()[start..].to_vec();
    for step in steps {
        if let Some(change) = tangent(b, &step, &slopes) {
            slopes.insert(step.results[0], change);
        }
    }
    Some((slope, slopes.get(&slope).copied()))
}
