//! Subgroup operations on F16 and on 64-bit integers, which Vulkan offers only as an extension, and
//! reductions of integers, which one of its drivers gets wrong.

use crate::emit::{Emit, halves, joined};
use crate::{Optimizer, Profile};
use dreamc_ir::{Binary, Builder, Op, Scalar, SubgroupOp, Value};

pub(super) fn narrowed(b: &mut Builder, profile: &Profile, op: SubgroupOp, args: &[Value]) -> Option<Value> {
    let is_reduction = matches!(op, SubgroupOp::Add | SubgroupOp::Min | SubgroupOp::Max);
    let by_floats = is_reduction && profile.optimizer != Optimizer::Faithful;
    let apply = |b: &mut Builder, x: Value| match by_floats && !b.ty(x).is_float() {
        true => reduced_as_floats(b, op, x),
        false => b.value(Op::Subgroup(op), &[&[x], &args[1..]].concat(), b.ty(x)),
    };
    let scalar = b.scalar_of(args[0]);
    match scalar {
        Scalar::F16 => return Some(super::widened(b, &args[..1], |b, wide| apply(b, wide[0]))),
        Scalar::I32 | Scalar::U32 if by_floats => return Some(apply(b, args[0])),
        Scalar::I64 | Scalar::U64 => {}
        _ => return None,
    }
    let [low, high] = halves(b, args[0]);
    let result = match op {
        SubgroupOp::Add | SubgroupOp::PrefixAdd => {
            // Sums of 16 bits cannot overflow, so their carries are kept.
            let pieces = [b.and(low, 0xffff), b.shr(low, 16), high];
            let [bottom, middle, top] = pieces.map(|piece| apply(b, piece));
            let outer = joined(b, [bottom, top], Scalar::U64);
            let middle = b.convert(middle, Scalar::U64);
            let middle = b.shl(middle, 16);
            let sum = b.add(outer, middle);
            return Some(b.bitcast(sum, scalar));
        }
        SubgroupOp::Min | SubgroupOp::Max => {
            let high = b.bitcast(high, if scalar == Scalar::I64 { Scalar::I32 } else { Scalar::U32 });
            let best = apply(b, high);
            let competes = b.equal(high, best);
            let low = b.keep_if(competes, low, if op == SubgroupOp::Min { u32::MAX } else { 0 });
            [apply(b, low), b.bitcast(best, Scalar::U32)]
        }
        _ => [low, high].map(|half| apply(b, half)),
    };
    Some(joined(b, result, scalar))
}

/// Reduces a 32-bit integer by its two halves, which floats hold exactly, and their sums too.
///
/// NVIDIA GPUs have one instruction for the integers. Vulkan driver 580 may guard it with the wrong
/// predicate register, and where that skips it, the result is the mask of the subgroup's threads.
fn reduced_as_floats(b: &mut Builder, op: SubgroupOp, x: Value) -> Value {
    let reduce = |b: &mut Builder, half: Value| {
        let number = b.convert(half, Scalar::F32);
        let result = b.subgroup(op, number);
        b.convert(result, Scalar::U32)
    };
    let scalar = b.scalar_of(x);
    // With their sign bits flipped, signed numbers order as unsigned ones.
    let flip = b.u32(u32::from(scalar == Scalar::I32 && op != SubgroupOp::Add) << 31);
    let bits = b.bitcast(x, Scalar::U32);
    let bits = b.binary(Binary::Xor, bits, flip);
    let (high, mut low) = (b.shr(bits, 16), b.and(bits, 0xffff));
    let upper = reduce(b, high);
    if op != SubgroupOp::Add {
        let competes = b.equal(high, upper);
        low = b.keep_if(competes, low, if op == SubgroupOp::Min { 0xffff } else { 0 });
    }
    let (upper, lower) = (b.shl(upper, 16), reduce(b, low));
    let bits = b.add(upper, lower);
    let bits = b.binary(Binary::Xor, bits, flip);
    b.bitcast(bits, scalar)
}
