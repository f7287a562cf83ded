//! The forward rule of each primitive, and how to apply it in either direction.

use crate::cooperative::{tile_backward, tile_forward};
use crate::linear::widen;
use dreamc_ir::{Binary, Builder, Compare, Function, Inst, Op, Scalar, Unary, Value};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

/// A linear map from one operand's tangent to the result's. On scalars, each is its own transpose.
#[derive(Clone, Copy)]
enum Linear {
    Same,
    Negated,
    Times(Value),
    /// Times a slope that is infinite or NaN at the edge of the primitive's domain.
    TimesSingular(Value),
    /// Times a weight, where a weight of zero cuts off even an infinite or NaN change.
    Weighted(Value),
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

/// The operands of an arithmetic instruction that its derivative depends on, with their positions.
pub(crate) fn varying_operands(
    function: &Function,
    inst: &Inst,
) -> impl Iterator<Item = (usize, Value)> + use<> {
    let has_rule =
        matches!(inst.op, Op::Unary(_) | Op::Binary(_) | Op::Fma | Op::Select | Op::Convert(_) | Op::Tile(_))
            && inst.op != Op::Unary(Unary::Detach)
            && !is_step(&inst.op)
            && inst.results.first().is_some_and(|&result| function.ty(result).is_float());
    let operands = inst.args.iter().copied().enumerate();
    operands.filter(|&(_, arg)| has_rule && function.ty(arg).is_float()).collect::<Vec<_>>().into_iter()
}

/// Whether the result may ignore a float operand, as the side not taken of a choice.
pub(crate) fn may_discard_operand(op: &Op) -> bool {
    matches!(op, Op::Select | Op::Binary(Binary::Min | Binary::Max | Binary::Scale))
}

/// The change in the result from the `tangent` of one of the [`varying_operands`].
pub(crate) fn push_forward(builder: &mut Builder, inst: &Inst, position: usize, tangent: Value) -> Value {
    if let Op::Tile(op) = inst.op {
        return tile_forward(builder, op, inst, position, tangent);
    }
    // A zero tangent means that this direction does not move the operand, so it stays zero.
    let linear = rule(builder, inst, position);
    linear.apply(builder, tangent, matches!(linear, Linear::TimesSingular(_)))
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
    rule(builder, inst, position).apply(builder, adjoint, may_be_unused)
}

/// Emits what the rule's slope needs.
fn rule(builder: &mut Builder, inst: &Inst, position: usize) -> Linear {
    if inst.op == Op::Select {
        return Linear::When(inst.args[0], position == 1);
    }
    let args: Vec<Value> = inst.args.iter().map(|&arg| widen(builder, arg)).collect();
    // A float16 result has too few digits to build a slope on.
    let result = match builder.ty(inst.results[0]).as_scalar() {
        Some(Scalar::F16) if !matches!(inst.op, Op::Convert(_)) => {
            builder.value(inst.op.clone(), &args, Scalar::F32)
        }
        _ => inst.results[0],
    };
    match inst.op {
        Op::Unary(op) => unary_rule(builder, op, args[0], result),
        Op::Binary(op) => binary_rule(builder, op, position == 0, [args[0], args[1]], result),
        Op::Fma if position < 2 => Linear::Times(args[1 - position]),
        _ => Linear::Same,
    }
}

fn unary_rule(b: &mut Builder, op: Unary, x: Value, z: Value) -> Linear {
    use Binary::{Add, Multiply, Subtract};
    let one = b.number_like(x, 1.0);
    let over = |b: &mut Builder, numerator: f64, denominator: Value| {
        let numerator = b.number_like(x, numerator);
        b.binary(Binary::Divide, numerator, denominator)
    };
    let square = |b: &mut Builder, value: Value| b.binary(Multiply, value, value);
    match op {
        Unary::Negate => Linear::Negated,
        Unary::Abs => {
            let [above, below] = [Compare::Greater, Compare::Less].map(|op| b.compare_with(op, x, 0.0));
            let [minus_one, zero] = [-1.0, 0.0].map(|number| b.number_like(x, number));
            let otherwise = b.select(below, minus_one, zero);
            Linear::Times(b.select(above, one, otherwise))
        }
        Unary::Sqrt => Linear::TimesSingular(over(b, 0.5, z)),
        Unary::Rsqrt => {
            let ratio = over(b, -0.5, x);
            Linear::TimesSingular(b.binary(Multiply, ratio, z))
        }
        Unary::Exp => Linear::Times(z),
        Unary::Exp2 => Linear::Times(b.binary_with(Multiply, z, LN_2)),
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
            // Unlike 1 - x * x, the factors lose no digits near the ends.
            let [below, above] = [Subtract, Add].map(|op| b.binary(op, one, x));
            let product = b.binary(Multiply, below, above);
            let slope = b.unary(Unary::Rsqrt, product);
            Linear::TimesSingular(if op == Unary::Asin { slope } else { b.unary(Unary::Negate, slope) })
        }
        Unary::Atan => {
            let squared = square(b, x);
            let sum = b.binary(Add, squared, one);
            Linear::Times(over(b, 1.0, sum))
        }
        Unary::Sinh => Linear::Times(b.unary(Unary::Cosh, x)),
        Unary::Cosh => Linear::Times(b.unary(Unary::Sinh, x)),
        Unary::Tanh => {
            let squared = square(b, z);
            Linear::Times(b.binary(Subtract, one, squared))
        }
        Unary::Erf => {
            let squared = square(b, x);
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
            let share = b.select(ties, half, one);
            Linear::Weighted(b.select(wins, share, zero))
        }
        (Binary::Pow, true) => {
            let lowered = b.binary(Binary::Subtract, y, one);
            let power = b.binary(Binary::Pow, x, lowered);
            Linear::TimesSingular(b.binary(Binary::Scale, power, y))
        }
        (Binary::Pow, false) => {
            let at_zero = b.compare(Compare::Equal, x, zero);
            let base = b.select(at_zero, one, x);
            let logarithm = b.unary(Unary::Log, base);
            Linear::TimesSingular(b.binary(Binary::Scale, z, logarithm))
        }
        (Binary::Atan2, _) => {
            let [xx, yy] = [x, y].map(|operand| b.binary(Binary::Multiply, operand, operand));
            let radius_squared = b.binary(Binary::Add, xx, yy);
            let slope = b.binary(Binary::Divide, other, radius_squared);
            Linear::TimesSingular(if first { slope } else { b.unary(Unary::Negate, slope) })
        }
        (Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight, _) => {
            Linear::Weighted(zero)
        }
    }
}
