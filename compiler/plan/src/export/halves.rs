//! Leaves F16s only where an F32 can stand for one unchanged: they are moved, compared and widened.
//!
//! The type itself needs a directive or an extension at the top of the caller's file, which not every device has.

use crate::emit::{Emit, one};
use dreamc_ir::{
    Binary, Builder, Function, FunctionId, Op, Scalar, Substitution, Unary, Value, rewrite, substitute,
};

/// `round` gives the function that [`rounded`] wrote. The caller's F32s come in through `given`, and are rounded too.
pub(super) fn widen(function: &mut Function, given: &[Value], mut round: impl FnMut() -> FunctionId) {
    let mut narrow = |b: &mut Builder, x: Value| {
        let wide = b.convert(x, Scalar::F32);
        b.value(Op::Call(round()), &[wide], Scalar::F16)
    };
    let used = dreamc_ir::used_values(&function.body.insts);
    Builder::rewrite(function, |b, insts, mut yields| {
        let is_half = |b: &Builder, value: Value| b.ty(value) == Scalar::F16.into();
        let mut map = Substitution::default();
        for &param in given {
            if is_half(b, param) && used.contains(&param) {
                map.insert(param, narrow(b, param));
            }
        }
        rewrite(b, insts, &mut map, &mut |b, inst| {
            inst.results.first().filter(|&&result| is_half(b, result))?;
            let wide = match inst.op {
                Op::Convert(_) => inst.args[0],
                Op::Load if given.contains(&inst.args[0]) => b.load(inst.args[0], inst.args[1]),
                Op::Binary(Binary::Add | Binary::Subtract | Binary::Multiply) | Op::Fma => {
                    let args: Vec<Value> = inst.args.iter().map(|&arg| b.convert(arg, Scalar::F32)).collect();
                    b.value(inst.op.clone(), &args, Scalar::F32)
                }
                _ => return None,
            };
            one(narrow(b, wide))
        });
        substitute(&mut yields, &map);
        yields
    });
}

/// The F16 nearest to an F32, by its bits. The languages' own conversions may round towards zero.
pub(super) fn rounded(b: &mut Builder, x: Value) -> Value {
    const INFINITY: u32 = 0x7f80_0000;
    let bits = b.bitcast(x, Scalar::U32);
    let (size, sign) = (b.and(bits, 0x7fff_ffffu32), b.and(bits, 0x8000_0000u32));
    b.suggest_name(size, "size");
    // A tie goes up only from an odd number.
    let kept = b.shr(size, 13);
    let (is_odd, nearly_half) = (b.and(kept, 1), b.add(size, 0xfff));
    let raised = b.add(nearly_half, is_odd);
    let normal = b.and(raised, !0x1fffu32);
    b.suggest_name(normal, "normal");

    let magnitude = b.bitcast(size, Scalar::F32);
    let units = b.mul(magnitude, 2f64.powi(24));
    let units = b.unary(Unary::Round, units);
    let subnormal = b.mul(units, 2f64.powi(-24));
    let subnormal = b.bitcast(subnormal, Scalar::U32);
    b.suggest_name(subnormal, "subnormal");

    let is_small = b.less(size, 2f32.powi(-14).to_bits());
    let (overflows, is_nan) = (b.at_least(size, 65520f32.to_bits()), b.greater(size, INFINITY));
    let nearest = b.select(is_small, subnormal, normal);
    let nearest = b.replace_if(overflows, INFINITY, nearest);
    let nearest = b.replace_if(is_nan, f32::NAN.to_bits(), nearest);
    let signed = b.or(nearest, sign);
    let wide = b.bitcast(signed, Scalar::F32);
    b.convert(wide, Scalar::F16)
}
