//! Gives every operation its defined result, using only what all GPUs agree on.
//!
//! Afterwards there is no `Index` or `BufferLength`; every index is in range; no integer division
//! faults or overflows; shift counts are in range; floats are converted to integers only where they
//! fit; and the only elementary functions left are square roots, roundings, and F32's `Exp`, `Exp2`,
//! `Log`, `Log2`, `Sin` and `Cos`.

mod activations;
mod bounds;
mod counts;
mod double;
mod exits;
mod fast_math;
mod functions;
mod fuse;
mod integer;
mod shield;
mod simdgroup;
mod subgroup;

pub(crate) use bounds::guard_accesses;
pub(crate) use counts::{hide_counts, unknown_zero};
pub(crate) use shield::hide_cancellations;
pub(crate) use simdgroup::{simdgroup_bytes, simdgroup_tiles};

use crate::emit::{Emit, one, rewrite_all};
use crate::{Optimizer, Profile};
use dreamc_ir::{
    Barrier, Binary, Builder, Compare, Function, Inst, Op, PairOp, Scalar, Substitution, Unary, Value,
};
use dreamc_passes::Settings;

pub(crate) fn arithmetic(b: &mut Builder, profile: &Profile) {
    let skips_nan = profile.dialect().extremes_skip_nan;
    rewrite_all(b, |b, inst| match inst.op {
        Op::Binary(op @ (Binary::Min | Binary::Max)) if !skips_nan && b.ty(inst.args[0]).is_float() => {
            let [x, y] = [0, 1].map(|k| {
                let is_nan = functions::is_nan(b, inst.args[k]);
                b.select(is_nan, inst.args[1 - k], inst.args[k])
            });
            one(b.binary(op, x, y))
        }
        Op::Barrier(Barrier::Subgroup) if profile.lockstep_subgroups => {
            Some(b.emit(Op::Barrier(Barrier::Lanes), &[], &[]))
        }
        Op::Subgroup(op) => one(subgroup::narrowed(b, profile, op, &inst.args)?),
        _ => one(expand(b, inst)?),
    });
    if profile.cell_order.is_some() {
        narrow_in_pairs(b);
        if profile.optimizer != Optimizer::Faithful {
            reciprocals_by_roots(b);
        }
    }
    if !profile.dialect().compares_non_finite {
        fast_math::compare_by_bits(b);
    }
}

/// NVIDIA's GPUs round two F32s into a word eight times as fast as they round one by itself.
fn narrow_in_pairs(b: &mut Builder) {
    let mut wide = Substitution::default();
    rewrite_all(b, |b, inst| match (&inst.op, &inst.args[..]) {
        (Op::Convert(Scalar::F16), &[x]) if b.ty(x) == Scalar::F32.into() => {
            wide.insert(inst.results[0], x);
            None
        }
        (Op::PackHalves, [low, high]) => {
            one(b.value(Op::Pair(PairOp::Narrow), &[*wide.get(low)?, *wide.get(high)?], Scalar::U32))
        }
        _ => None,
    });
}

/// NVIDIA's Vulkan driver takes six instructions for a reciprocal, and one for that of a root. Each here is of a
/// number from 1 up, and may be zero where the square overflows.
fn reciprocals_by_roots(b: &mut Builder) {
    rewrite_all(b, |b, inst| {
        let &x = inst.args.first().filter(|_| inst.op == Op::Unary(Unary::FastReciprocal))?;
        let square = b.mul(x, x);
        one(b.unary(Unary::Rsqrt, square))
    });
}

/// Keeps a driver's optimiser from changing what the shader means. It comes after our own, since it depends
/// on which values are the same and on how often each is used.
pub(crate) fn against_drivers(function: &mut Function, profile: &Profile) {
    if profile.optimizer != Optimizer::Faithful {
        shield::hide_cancellations(function, profile.optimizer == Optimizer::Free, shield::unknown_one);
        exits::hide_tests(function);
    }
    fuse::multiply_adds(function);
    dreamc_passes::remove_dead_code(function, Settings::SHADER);
}

fn expand(b: &mut Builder, inst: &Inst) -> Option<Value> {
    let &x = inst.args.first()?;
    let scalar = b.ty(x).as_scalar()?;
    match inst.op {
        Op::Convert(Scalar::F16) if scalar == Scalar::F64 => Some(double::to_half(b, x)),
        Op::Convert(to) => integer::convert(b, x, to),
        Op::Compare(op @ (Compare::Equal | Compare::NotEqual)) if scalar.is_float() && inst.args[1] == x => {
            let is_nan = functions::is_nan(b, x);
            Some(if op == Compare::Equal { b.invert(is_nan) } else { is_nan })
        }
        Op::Unary(Unary::Round) if scalar == Scalar::F64 => Some(double::round(b, x)),
        Op::Unary(op) if scalar.is_integer() => integer::unary(b, op, x),
        Op::Binary(op) if scalar.is_integer() => integer::binary(b, op, x, inst.args[1]),
        Op::Unary(
            Unary::Negate
            | Unary::Not
            | Unary::Abs
            | Unary::Floor
            | Unary::Ceil
            | Unary::Round
            | Unary::Trunc,
        ) => None,
        Op::Unary(op) if scalar == Scalar::F16 => Some(widened(b, &inst.args, |b, args| {
            activations::for_half(b, op, args[0]).unwrap_or_else(|| functions::unary(b, op, args[0]))
        })),
        Op::Unary(op) => Some(widened(b, &inst.args, |b, args| functions::unary(b, op, args[0]))),
        Op::Binary(Binary::Divide) if scalar != Scalar::F16 => None,
        Op::Binary(op @ (Binary::Divide | Binary::Remainder | Binary::Pow | Binary::Atan2)) => {
            Some(widened(b, &inst.args, |b, args| functions::binary(b, op, args[0], args[1])))
        }
        _ => None,
    }
}

/// Computes in F32 what is asked for in F16, and rounds once.
fn widened(b: &mut Builder, args: &[Value], compute: impl FnOnce(&mut Builder, &[Value]) -> Value) -> Value {
    if b.scalar_of(args[0]) != Scalar::F16 {
        return compute(b, args);
    }
    let wide: Vec<Value> = args.iter().map(|&arg| b.convert(arg, Scalar::F32)).collect();
    let result = compute(b, &wide);
    b.convert(result, Scalar::F16)
}
