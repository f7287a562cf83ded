//! The scalar operations that a plan leaves.

use crate::types::scalar_name;
use crate::writer::Writer;
use dreamc_ir::{Binary, Constant, Inst, Item, Op, Scalar, Unary};
use dreamc_text::{Binding, Expr, Statements};

impl Writer<'_> {
    /// `None` for an operation that has no place on a GPU.
    pub fn arithmetic(&self, inst: &Inst) -> Option<Expr> {
        let scalar = self.source.ty(*inst.args.last()?).as_scalar()?;
        inst.args.iter().try_for_each(|&arg| self.source.ty(arg).as_scalar().map(drop))?;
        let args = self.values(&inst.args);
        Some(match inst.op {
            Op::Unary(op) => unary(op, scalar, &args)?,
            Op::Binary(op) => binary(op, scalar, &args)?,
            Op::Compare(op) => {
                let compared = if scalar == Scalar::F16 { Scalar::F32 } else { scalar };
                convert(&args[0], scalar, compared).compared(op, &convert(&args[1], scalar, compared))
            }
            Op::Fma => helper("fma", scalar, &args),
            Op::Select => args[0].choosing(&args[1], &args[2]),
            Op::Convert(to) => convert(&args[0], scalar, to),
            Op::Bitcast(to) => bitcast(&args[0], scalar, to),
            Op::PackHalves => Expr::call("dream::pack_halves", &args),
            _ => return None,
        })
    }
}

/// A call of the library's function for a primitive.
fn helper(name: &str, scalar: Scalar, args: &[Expr]) -> Expr {
    Expr::call(&format!("dream::{}{name}", if scalar == Scalar::F16 { "half_" } else { "" }), args)
}

fn unary(op: Unary, scalar: Scalar, args: &[Expr]) -> Option<Expr> {
    use Unary::*;
    let x = &args[0];
    Some(match (op, scalar) {
        (Negate, Scalar::I32 | Scalar::F16) | (Abs, _) => helper(op.name(), scalar, args),
        (Negate, Scalar::I64) => Expr::call("dream::long_negate", args),
        (Negate, _) => x.prefixed("-"),
        (Not, Scalar::Bool) => x.prefixed("!"),
        (Not, _) => x.prefixed("~"),
        (CountOnes, Scalar::I32) => Expr::call("__popc", args),
        (CountOnes, Scalar::U32) => Expr::call("__popc", args).cast("unsigned"),
        (_, Scalar::F16) => {
            let wide = unary(op, Scalar::F32, &[convert(x, scalar, Scalar::F32)])?;
            convert(&wide, Scalar::F32, scalar)
        }
        (Sqrt | Floor | Ceil | Round | Trunc, _)
        | (Rsqrt | Exp2 | FastExp2 | FastLog2 | FastReciprocal, Scalar::F32) => {
            helper(op.name(), scalar, args)
        }
        // The special-function unit, which Vulkan uses for these too.
        (Exp | Log | Log2 | Sin | Cos, Scalar::F32) => Expr::call(&format!("__{}f", op.name()), args),
        _ => return None,
    })
}

fn binary(op: Binary, scalar: Scalar, args: &[Expr]) -> Option<Expr> {
    use Binary::*;
    let operator = match op {
        Min | Max => return Some(helper(op.name(), scalar, args)),
        Divide if scalar == Scalar::F32 => return Some(helper(op.name(), scalar, args)),
        // The compiler would fuse `*` into any sum, and the plan has chosen which to fuse.
        Multiply if scalar == Scalar::F32 => return Some(Expr::call("__fmul_rn", args)),
        Multiply if scalar == Scalar::F64 => return Some(Expr::call("__dmul_rn", args)),
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide if scalar != Scalar::F16 => "/",
        Remainder if scalar.is_integer() => "%",
        And => "&",
        Or => "|",
        Xor if scalar == Scalar::Bool => "!=",
        Xor => "^",
        ShiftLeft => "<<",
        ShiftRight => ">>",
        _ => return None,
    };
    Some(match (op, scalar) {
        (Add | Subtract | Multiply | ShiftLeft, Scalar::I32 | Scalar::F16) => helper(op.name(), scalar, args),
        (Add | Subtract | Multiply | ShiftLeft, Scalar::I64) => {
            let unsigned = |x| convert(x, scalar, Scalar::U64);
            convert(&unsigned(&args[0]).infix(operator, &unsigned(&args[1])), Scalar::U64, scalar)
        }
        _ => args[0].infix(operator, &args[1]),
    })
}

/// A float that becomes an integer must fit it.
pub(crate) fn convert(x: &Expr, from: Scalar, to: Scalar) -> Expr {
    match (from, to) {
        _ if from == to => x.clone(),
        (Scalar::F16, _) => convert(&Expr::call("dream::to_float", std::slice::from_ref(x)), Scalar::F32, to),
        (_, Scalar::F16) => Expr::call("dream::to_half", &[convert(x, from, Scalar::F32)]),
        _ => x.cast(scalar_name(to)),
    }
}

pub(crate) fn bitcast(x: &Expr, from: Scalar, to: Scalar) -> Expr {
    use Scalar::*;
    match (from, to) {
        _ if from == to => x.clone(),
        (F16, _) => Expr::primary(format!("{}.bits", x.within(Binding::Primary))),
        (_, F16) => Expr::primary(format!("dream::half{{{x}}}")),
        (F32, I32) => Expr::call("__float_as_int", std::slice::from_ref(x)),
        (F32, _) => Expr::call("__float_as_uint", std::slice::from_ref(x)),
        (_, F32) => Expr::call("__uint_as_float", &[convert(x, from, U32)]),
        (F64, _) => convert(&Expr::call("__double_as_longlong", std::slice::from_ref(x)), I64, to),
        (_, F64) => Expr::call("__longlong_as_double", &[convert(x, from, I64)]),
        _ => convert(x, from, to),
    }
}

/// With exactly its type, so that overloads and templates find the right form.
pub(crate) fn literal(constant: Constant) -> Expr {
    let Item::Scalar(scalar) = constant.item else { return Expr::primary("{}") };
    let bits = constant.bits;
    let text = match (scalar, constant.as_float(), constant.as_integer().unwrap_or(0)) {
        (Scalar::Bool, ..) => (bits != 0).to_string(),
        (Scalar::F16, Some(x), _) => format!("dream::half{{{bits:#06x} /* {:?} */}}", x as f32),
        (Scalar::F32, Some(x), _) if x == 0.0 || (x as f32).is_normal() => format!("{:?}f", x as f32),
        (Scalar::F32, ..) => {
            format!("__uint_as_float({bits:#010x}u /* {:?} */)", f32::from_bits(bits as u32))
        }
        (_, Some(x), _) if x == 0.0 || x.is_normal() => format!("{x:?}"),
        (_, Some(x), _) => format!("__longlong_as_double((long long){bits:#018x}ull /* {x:?} */)"),
        (Scalar::I32, _, n) if n == i32::MIN.into() => format!("({} - 1)", n + 1),
        (Scalar::I64, _, n) if n == i64::MIN.into() => format!("({}ll - 1)", n + 1),
        (Scalar::I32, _, n) => n.to_string(),
        (Scalar::U32, _, n) => format!("{n}u"),
        (Scalar::I64, _, n) => format!("{n}ll"),
        (Scalar::U64, _, n) => format!("{n}ull"),
        (_, _, n) => format!("(({}){n})", scalar_name(scalar)),
    };
    Expr::literal(text)
}
