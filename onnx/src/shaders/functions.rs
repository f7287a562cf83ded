//! How Dream spells numbers and elementwise functions. `system.onnx.operators` has those that need more than a call.

use crate::Element;
use crate::element::OnnxElement;
use crate::tensor::{Function, Number};
use std::fmt::Display;

pub fn literal(element: Element, number: Number) -> String {
    let (float, whole, ty) = (number.float(), number.size().value(), element.in_dream());
    match element {
        Element::Bool => (whole != 0).to_string(),
        _ if element.is_float() && !float.is_finite() => {
            format!("({ty})GpuMath.bits_to_float({}u)", (float as f32).to_bits())
        }
        Element::F16 => format!("(float16)({:?}f)", float as f32),
        Element::F32 => format!("({:?}f)", float as f32),
        Element::F64 => format!("({float:?}d)"),
        Element::I64 | Element::U64 => format!("({ty}){}uL", whole as u64),
        _ => format!("({ty}){}u", whole as u32),
    }
}

/// `from` is the type of the operands, and `to` that of the result.
pub fn call(
    function: Function,
    from: Element,
    to: Element,
    operands: &[impl Display],
    is_cpu: bool,
) -> String {
    use Function::*;
    let (a, ty) = (&operands[0], to.in_dream());
    let infix = |sign: &str| format!("{a} {sign} {}", operands[1]);
    let named = |name: &str| {
        format!("{name}({})", Vec::from_iter(operands.iter().map(ToString::to_string)).join(", "))
    };
    let in_float = |name: &str| format!("({ty}){name}((float){a})");
    // The CPU's own are calls, which keep a loop from being vectorised. A GPU's are quick, and some are rough.
    let (by_series, is_rough) = (is_cpu && from != Element::F64, !is_cpu && from == Element::F32);
    let text = match function {
        Add => infix("+"),
        Subtract => infix("-"),
        Multiply => infix("*"),
        Divide if is_rough => named("refined_quotient"),
        Divide => infix("/"),
        Remainder => infix("%"),
        Power if from.is_float() => named("GpuMath.pow"),
        Power => named("whole_power"),
        Least => named("least_or_nan"),
        Greatest => named("greatest_or_nan"),
        And => infix("&"),
        Or => infix("|"),
        Xor => infix("^"),
        Not if from == Element::Bool => format!("!{a}"),
        Not => format!("~{a}"),
        ShiftLeft => infix("<<"),
        ShiftRight => infix(">>"),
        Equal => infix("=="),
        Less => infix("<"),
        LessOrEqual => infix("<="),
        Select => format!("{a} ? {} : {}", operands[1], operands[2]),
        Cast if to == Element::Bool => format!("{a} != ({})0", from.in_dream()),
        Cast if from == Element::Bool => format!("({ty})({a} ? 1 : 0)"),
        Cast => format!("({ty}){a}"),
        BitCast if from.is_float() || to.is_float() => {
            format!("GpuDiff.detach(GpuMath.bit_cast<{ty}, {}>({a}))", from.in_dream())
        }
        BitCast => format!("({ty}){a}"),
        Detach => named("GpuDiff.detach"),
        Negate if from.is_float() => format!("-{a}"),
        Negate => format!("({ty})0 - {a}"),
        Abs => named("GpuMath.abs"),
        Floor => format!("GpuDiff.detach(GpuMath.floor({a}))"),
        Ceil => format!("GpuDiff.detach(GpuMath.ceil({a}))"),
        Round => format!("GpuDiff.detach(GpuMath.round({a}))"),
        Sqrt if is_rough => named("refined_root"),
        Sqrt => named("GpuMath.sqrt"),
        Exp if by_series => in_float("series_exp"),
        Exp => named("GpuMath.exp"),
        Expm1 => named("exp_minus_one"),
        Log => named("GpuMath.log"),
        Log1p => named("log_one_plus"),
        Sin if is_rough => format!("GpuMath.sin(within_a_turn({a}))"),
        Sin => named("GpuMath.sin"),
        Cos if is_rough => format!("GpuMath.cos(within_a_turn({a}))"),
        Cos => named("GpuMath.cos"),
        Tan => named("GpuMath.tan"),
        Asin => named("GpuMath.asin"),
        Acos => named("GpuMath.acos"),
        Atan => named("GpuMath.atan"),
        Sinh => named("GpuMath.sinh"),
        Cosh => named("GpuMath.cosh"),
        Tanh if by_series => in_float("series_tanh"),
        Tanh => named("GpuMath.tanh"),
        Asinh => named("inverse_sinh"),
        Acosh => named("inverse_cosh"),
        Atanh => named("inverse_tanh"),
        Erf if by_series => in_float("series_erf"),
        Erf => named("GpuMath.erf"),
        Sigmoid if by_series => in_float("series_sigmoid"),
        Sigmoid => named("GpuMath.sigmoid"),
        Softplus => named("GpuMath.softplus"),
    };
    match function {
        Least | Greatest | Select | Detach | And | Or | Xor | ShiftRight | Remainder => text,
        _ if to.is_narrow() => narrowed(&text, 0, to),
        _ => text,
    }
}

/// The bits of the `int` `word` from `first` on, as a narrow integer.
pub fn narrowed(word: &str, first: impl Display, element: Element) -> String {
    format!("bit_field({word}, {first}, {}, {})", 8 * element.bytes(), element.is_signed_integer())
}
