//! Subgroup operations on F16 and on 64-bit integers, which Vulkan offers only as an extension.

use crate::emit::{Emit, halves, joined};
use dreamc_ir::{Builder, Op, Scalar, SubgroupOp, Value};

pub(super) fn narrowed(b: &mut Builder, op: SubgroupOp, args: &[Value]) -> Option<Value> {
    let apply = |b: &mut Builder, x: Value| b.value(Op::Subgroup(op), &[&[x], &args[1..]].concat(), b.ty(x));
    let scalar = b.scalar_of(args[0]);
    match scalar {
        Scalar::F16 => return Some(super::widened(b, &args[..1], |b, wide| apply(b, wide[0]))),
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
