//! The forward rule of each primitive, and how to apply it in either direction.

use crate::linear::{convert, derivative_type, widen};
use crate::tiles::{tile_backward, tile_forward};
use crate::{lanes, norm};
use dreamc_ir::{Binary, Builder, Compare, Function, Inst, LaneOp, Op, Scalar, Substitution, Unary, Value};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

/// A linear map from one operand's tangent to the result's. On scalars, each is its own transpose.
#[derive(Clone, Copy)]
enum Linear {
    Same,
    Negated,
    Times(Value),
    /// Times a slope that overflows, or is infinite or NaN at the edge of the primitive's domain.
    TimesSingular(Value),
    /// Times a weight, where a weight of zero cuts off even an infinite or NaN change.
    Weighted(Value),
    /// Times a share if the condition holds, and otherwise zero.
    Shared(Value, Value),
    /// Unchanged if the condition has this value, and otherwise zero.
    When(Value, bool),
}

impl Linear {
    fn apply(self, builder: &mut Builder, change: Value, keep_zero: bool) -> Value {
        match self {
            Self::Same => change,
            Self::Negated => builder.unary(Unary::Negate, change),
            Self::Times(slope) | Self::TimesSingular(slope) => {
                builder.binary(if keep_zero { Binary::Scale } else { Binary::Multiply }, slope, change)
            }
            Self::Weighted(weight) => builder.binary(Binary::Scale, change, weight),
            Self::Shared(condition, share) => {
                let part = builder.binary(Binary::Multiply, change, share);
                Self::When(condition, true).apply(builder, part, keep_zero)
            }
            Self::When(condition, holds) => {
                let zero = builder.number_like(change, 0.0);
                if holds {
                    builder.select(condition, change, zero)
                } else {
                    builder.select(condition, zero, change)
                }
            }
        }
    }
}

/// Whether `op` is a float primitive whose derivative is zero wherever it exists.
pub(crate) fn is_step(op: &Op) -> bool {
    matches!(op, Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc))
}

/// Whether this file has the rule for `op`. It has no wildcard, so that a new operation must say.
fn has_rule(op: &Op) -> bool {
    use Op::*;
    match op {
        Unary(op) if *op == dreamc_ir::Unary::Detach => false,
        Unary(_) | Binary(_) | Fma | Norm | Select | Convert(_) | Lanes(_) | Tile(_) => !is_step(op),
        // Each mode has its own code for memory, control flow, calls and layers.
        Local | Slice | Load | Store | BufferLoad { .. } | Layer(..) => false,
        If | Loop | Repeat | Block(_) | Exit(_) | Detached | Call(_) | Differentiate(_) => false,
        // Only the reverse of a shader passes through these, by `backward/threads.rs`.
        BufferStore { .. } | Atomic { .. } | Subgroup(_) => false,
        // `check` refuses a derivative that reaches one of these.
        Bitcast(_) | PackHalves | Pair(_) => false,
        CallIndirect | Host(_) | Field { .. } | Element { .. } | Global(_) => false,
        // These give no float.
        Compare(_) | Index { .. } | Debugging | OnHost | FunctionAddress(_) | New(_) | Text(_) | Length => {
            false
        }
        WorkgroupArray { .. } | BufferLength | PairBuffers | Builtin(_) | Barrier(_) => false,
        // A texel has the derivative of its buffer, and differentiable code never asks the hardware to filter.
        Texture(_) => false,
        // Constants have no derivative.
        Table(_) => false,
        // These are made after differentiation.
        Retain | Release | Vector(_) | Warp(_) => false,
    }
}

/// The operands of an arithmetic instruction that its derivative depends on, with their positions.
pub(crate) fn varying_operands(
    function: &Function,
    inst: &Inst,
) -> impl Iterator<Item = (usize, Value)> + use<> {
    let has_rule =
        has_rule(&inst.op) && inst.results.first().is_some_and(|&result| function.ty(result).is_float());
    let operands = inst.args.iter().copied().enumerate();
    operands.filter(|&(_, arg)| has_rule && function.ty(arg).is_float()).collect::<Vec<_>>().into_iter()
}

/// Whether the result may ignore a float operand, as the side not taken of a choice.
pub(crate) fn may_discard_operand(op: &Op) -> bool {
    let takes_some_lanes = matches!(op, Op::Lanes(op) if !matches!(op, LaneOp::Splat | LaneOp::Sum));
    takes_some_lanes || matches!(op, Op::Select | Op::Binary(Binary::Min | Binary::Max | Binary::Scale))
}

/// The tangent of an arithmetic instruction, unless none of its operands is among `tangents`.
pub(crate) fn tangent(b: &mut Builder, inst: &Inst, tangents: &Substitution) -> Option<Value> {
    if let Op::Lanes(_) = inst.op {
        return lanes::forward(b, inst, tangents);
    }
    let terms = varying_operands(b, inst)
        .filter_map(|(position, arg)| Some(push_forward(b, inst, position, *tangents.get(&arg)?)));
    let terms: Vec<Value> = terms.collect();
    let sum = terms.into_iter().reduce(|sum, term| b.add_floats(sum, term))?;
    Some(convert(b, sum, derivative_type(b, inst.results[0])))
}

/// The change in the result from the `tangent` of one of the [`varying_operands`].
fn push_forward(builder: &mut Builder, inst: &Inst, position: usize, tangent: Value) -> Value {
    if let Op::Tile(op) = inst.op {
        return tile_forward(builder, op, inst, position, tangent);
    }
    // A zero tangent means that this direction does not move the operand, so it stays zero. In a vector,
    // even a lane that is a constant has one.
    let linear = rule(builder, inst, position);
    let keeps_zero = matches!(linear, Linear::TimesSingular(_)) || builder.ty(tangent).as_vector().is_some();
    linear.apply(builder, tangent, keeps_zero)
}

/// The transpose of [`push_forward`]. Where the result `may_be_unused`, a zero adjoint stays zero
/// whatever the slope is.
pub(crate) fn pull_back(
    builder: &mut Builder,
    inst: &Inst,
    position: usize,
    adjoint: Value,
    may_be_unused: bool,
) -> Value {
    if let Op::Tile(op) = inst.op {
        return tile_backward(builder, op, inst, position, adjoint);
    }
    if let Op::Lanes(op) = inst.op {
        return lanes::backward(builder, op, inst, position, adjoint);
    }
    rule(builder, inst, position).apply(builder, adjoint, may_be_unused)
}

/// Emits what the rule's slope needs.
fn rule(builder: &mut Builder, inst: &Inst, position: usize) -> Linear {
    if inst.op == Op::Select {
        return Linear::When(inst.args[0], position == 1);
    }
    let args: Vec<Value> = inst.args.iter().map(|&arg| widen(builder, arg)).collect();
    // A float16 result has too few digits to build a slope on.
    let result = match builder.ty(inst.results[0]).lane() {
        Some(Scalar::F16) if !matches!(inst.op, Op::Convert(_)) => {
            builder.value(inst.op.clone(), &args, builder.ty(args[0]))
        }
        _ => inst.results[0],
    };
    match inst.op {
        Op::Unary(op) => unary_rule(builder, op, args[0], result),
        Op::Binary(op) => binary_rule(builder, op, position == 0, [args[0], args[1]], result),
        Op::Fma if position < 2 => Linear::Times(args[1 - position]),
        Op::Norm => Linear::Times(norm::slope(builder, &args, position)),
        _ => Linear::Same,
    }
}

/// `|x| > limit`.
fn exceeds(b: &mut Builder, x: Value, limit: f64) -> Value {
    let size = b.unary(Unary::Abs, x);
    b.compare_with(Compare::Greater, size, limit)
}

fn unary_rule(b: &mut Builder, op: Unary, x: Value, z: Value) -> Linear {
    use Binary::{Add, Multiply, Subtract};
    let one = b.number_like(x, 1.0);
    let over = |b: &mut Builder, numerator: f64, denominator: Value| {
        let numerator = b.number_like(x, numerator);
        b.binary(Binary::Divide, numerator, denominator)
    };
    let square = |b: &mut Builder, value: Value| b.binary(Multiply, value, value);
    let one_less_square = |b: &mut Builder, value: Value| {
        let squared = square(b, value);
        b.binary(Subtract, one, squared)
    };
    match op {
        Unary::Negate => Linear::Negated,
        Unary::Abs => {
            let [above, below] = [Compare::Greater, Compare::Less].map(|op| b.compare_with(op, x, 0.0));
            // What is on neither side is zero or NaN, and so is its slope.
            let (minus_one, neither) = (b.number_like(x, -1.0), b.unary(Unary::Detach, x));
            let otherwise = b.select(below, minus_one, neither);
            Linear::Times(b.select(above, one, otherwise))
        }
        Unary::Sqrt => Linear::TimesSingular(over(b, 0.5, z)),
        Unary::Rsqrt => {
            let ratio = over(b, -0.5, x);
            Linear::TimesSingular(b.binary(Multiply, ratio, z))
        }
        Unary::Exp => Linear::TimesSingular(z),
        Unary::Exp2 => Linear::TimesSingular(b.binary_with(Multiply, z, LN_2)),
        Unary::Log => Linear::TimesSingular(over(b, 1.0, x)),
        Unary::Log2 => Linear::TimesSingular(over(b, LOG2_E, x)),
        Unary::Log10 => Linear::TimesSingular(over(b, LOG10_E, x)),
        Unary::Sin => Linear::Times(b.unary(Unary::Cos, x)),
        Unary::Cos => {
            let sine = b.unary(Unary::Sin, x);
            Linear::Times(b.unary(Unary::Negate, sine))
        }
        Unary::Tan => {
            let squared = square(b, z);
            Linear::Times(b.binary(Add, squared, one))
        }
        Unary::Asin | Unary::Acos => {
            // The factors of 1 - x * x lose no digits near the ends, but their own derivative does near 0.
            let [below, above] = [Subtract, Add].map(|op| b.binary(op, one, x));
            let (is_far, factored, plain) =
                (exceeds(b, x, 0.5), b.binary(Multiply, below, above), one_less_square(b, x));
            let product = b.select(is_far, factored, plain);
            let slope = b.unary(Unary::Rsqrt, product);
            Linear::TimesSingular(if op == Unary::Asin { slope } else { b.unary(Unary::Negate, slope) })
        }
        Unary::Atan => {
            // Far out, it is r^2 / (1 + r^2) for the reciprocal r, whose square does not overflow.
            let is_far = exceeds(b, x, 1.0);
            let (numerator, denominator) = (b.select(is_far, one, x), b.select(is_far, x, one));
            let small = b.binary(Binary::Divide, numerator, denominator);
            let squared = square(b, small);
            let (share, sum) = (b.select(is_far, squared, one), b.binary(Add, squared, one));
            Linear::Times(b.binary(Binary::Divide, share, sum))
        }
        Unary::Sinh => Linear::TimesSingular(b.unary(Unary::Cosh, x)),
        Unary::Cosh => Linear::TimesSingular(b.unary(Unary::Sinh, x)),
        Unary::Tanh => Linear::Times(b.unary(Unary::TanhSlope, x)),
        Unary::TanhSlope => {
            let (tanh, doubled) = (b.unary(Unary::Tanh, x), b.binary_with(Multiply, z, -2.0));
            Linear::Times(b.binary(Multiply, tanh, doubled))
        }
        Unary::Sigmoid => {
            let half = b.binary_with(Multiply, x, 0.5);
            let slope = b.unary(Unary::TanhSlope, half);
            Linear::Times(b.binary_with(Multiply, slope, 0.25))
        }
        Unary::Softplus => Linear::Times(b.unary(Unary::Sigmoid, x)),
        Unary::FastExp2 | Unary::FastLog2 | Unary::FastReciprocal => unreachable!("only a plan makes these"),
        Unary::Erf => {
            // The bell has long been zero here, and further out the square's own slope overflows.
            let (is_far, limit) = (exceeds(b, x, 30.0), b.number_like(x, 30.0));
            let bounded = b.select(is_far, limit, x);
            let squared = square(b, bounded);
            let exponent = b.unary(Unary::Negate, squared);
            let bell = b.unary(Unary::Exp, exponent);
            Linear::Times(b.binary_with(Multiply, bell, FRAC_2_SQRT_PI))
        }
        Unary::Floor
        | Unary::Ceil
        | Unary::Round
        | Unary::Trunc
        | Unary::Detach
        | Unary::Not
        | Unary::CountOnes => Linear::Weighted(b.number_like(x, 0.0)),
    }
}

fn binary_rule(b: &mut Builder, op: Binary, first: bool, [x, y]: [Value; 2], z: Value) -> Linear {
    let (own, other) = if first { (x, y) } else { (y, x) };
    let [zero, half, one] = [0.0, 0.5, 1.0].map(|number| b.number_like(x, number));
    match (op, first) {
        (Binary::Add, _) | (Binary::Subtract | Binary::Remainder, true) => Linear::Same,
        (Binary::Subtract, false) => Linear::Negated,
        (Binary::Multiply, _) => Linear::Times(other),
        (Binary::Scale, true) => Linear::Weighted(y),
        (Binary::Scale, false) => Linear::TimesSingular(x),
        (Binary::Divide, true) => Linear::TimesSingular(b.binary(Binary::Divide, one, y)),
        (Binary::Divide, false) => {
            let slope = b.binary(Binary::Divide, z, y);
            Linear::TimesSingular(b.unary(Unary::Negate, slope))
        }
        (Binary::Remainder, false) => {
            // The remainder says how many times y was taken away; x / y might round across a whole number.
            let taken = b.binary(Binary::Subtract, z, x);
            let times = b.binary(Binary::Divide, taken, y);
            Linear::Times(b.unary(Unary::Round, times))
        }
        (Binary::Min | Binary::Max, _) => {
            let [wins, ties] = [own, other].map(|operand| b.compare(Compare::Equal, operand, z));
            Linear::Shared(wins, b.select(ties, half, one))
        }
        (Binary::Pow, true) => {
            let lowered = b.binary(Binary::Subtract, y, one);
            let power = b.binary(Binary::Pow, x, lowered);
            // An exponent this large is even, and may stay so when 1 is taken away. It may be infinite too.
            let digits =
                if b.ty(y).lane() == Some(Scalar::F64) { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
            let is_huge = exceeds(b, y, 2f64.powi(digits as i32));
            let (is_negative, vanishes) =
                (b.compare(Compare::Less, x, zero), b.compare(Compare::Equal, power, zero));
            let negated = b.unary(Unary::Negate, y);
            let signed = b.select(is_negative, negated, y);
            let huge_factor = b.select(vanishes, zero, signed);
            let factor = b.select(is_huge, huge_factor, y);
            Linear::TimesSingular(b.binary(Binary::Scale, power, factor))
        }
        (Binary::Pow, false) => {
            let [at_zero, vanishes] = [x, z].map(|value| b.compare(Compare::Equal, value, zero));
            let is_flat = b.binary(Binary::Or, at_zero, vanishes);
            let base = b.select(is_flat, one, x);
            let logarithm = b.unary(Unary::Log, base);
            Linear::TimesSingular(b.binary(Binary::Scale, z, logarithm))
        }
        (Binary::Atan2, _) => {
            // The squared radius may be out of range when the slope is not.
            let (cosine, radius) =
                (norm::slope(b, &[x, y], usize::from(first)), b.value(Op::Norm, &[x, y], b.ty(x)));
            let slope = b.binary(Binary::Divide, cosine, radius);
            Linear::TimesSingular(if first { slope } else { b.unary(Unary::Negate, slope) })
        }
        (Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight, _) => {
            Linear::Weighted(zero)
        }
    }
}
