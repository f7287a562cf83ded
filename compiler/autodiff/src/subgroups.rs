//! The rules of subgroup operations, which only a whole shader's derivatives pass through.

use dreamc_ir::{Binary, Builder, Builtin, Compare, Inst, Op, Scalar, SubgroupOp, Type, Value};
use dreamc_passes::Uniformity;

pub(crate) fn kept_if(b: &mut Builder, condition: Value, value: Value) -> Value {
    let zero = b.number_like(value, 0.0);
    b.select(condition, value, zero)
}

fn sum(b: &mut Builder, value: Value) -> Value {
    b.value(Op::Subgroup(SubgroupOp::Add), &[value], b.ty(value))
}

/// Lanes that tie for the least or the greatest count alike, as the two sides of `max` do.
fn shared_among(b: &mut Builder, wins: Value, total: Value) -> Value {
    let one = b.number_like(total, 1.0);
    let share = kept_if(b, wins, one);
    let winners = sum(b, share);
    b.binary(Binary::Divide, total, winners)
}

pub(crate) fn forward(b: &mut Builder, op: SubgroupOp, inst: &Inst, tangent: Value) -> Value {
    if !matches!(op, SubgroupOp::Min | SubgroupOp::Max) {
        return b.value(Op::Subgroup(op), &[&[tangent], &inst.args[1..]].concat(), b.ty(tangent));
    }
    let wins = b.compare(Compare::Equal, inst.args[0], inst.results[0]);
    let term = kept_if(b, wins, tangent);
    let total = sum(b, term);
    shared_among(b, wins, total)
}

pub(crate) fn signed(b: &mut Builder, builtin: Builtin) -> Value {
    let unsigned = b.builtin(builtin);
    b.bitcast(unsigned, Scalar::I32)
}

/// `lanes` says which values are the same throughout a subgroup.
pub(crate) fn backward(
    b: &mut Builder,
    op: SubgroupOp,
    inst: &Inst,
    adjoint: Value,
    lanes: &Uniformity,
) -> Value {
    let own = b.builtin(Builtin::SubgroupInvocationId);
    match op {
        SubgroupOp::Add => sum(b, adjoint),
        SubgroupOp::Min | SubgroupOp::Max => {
            let (wins, total) = (b.compare(Compare::Equal, inst.args[0], inst.results[0]), sum(b, adjoint));
            let part = shared_among(b, wins, total);
            kept_if(b, wins, part)
        }
        SubgroupOp::Shuffle if lanes.is_uniform(inst.args[1]) => {
            let (total, is_source) = (sum(b, adjoint), b.compare(Compare::Equal, own, inst.args[1]));
            kept_if(b, is_source, total)
        }
        SubgroupOp::Shuffle => {
            let source_of = |b: &mut Builder, lane: Value| shuffle(b, inst.args[1], lane);
            let (is_active, partner) = (is_active(b, inst.args[1]), source_of(b, inst.args[1]));
            let is_mutual = b.compare(Compare::Equal, partner, own);
            let is_paired = b.binary(Binary::And, is_active, is_mutual);
            // Lanes that swap in pairs, as in a butterfly, swap their gradients.
            let are_paired = b.value(Op::Subgroup(SubgroupOp::All), &[is_paired], Type::BOOL);
            let reads = |b: &mut Builder, reader: Value| {
                let source = source_of(b, reader);
                b.compare(Compare::Equal, source, own)
            };
            b.if_else(
                are_paired,
                |b| vec![shuffle(b, adjoint, inst.args[1])],
                |b| vec![from_readers(b, adjoint, reads)],
            )[0]
        }
        // The total less a prefix would lose a small sum after a large one.
        SubgroupOp::PrefixAdd => {
            from_readers(b, adjoint, |b, reader| b.compare(Compare::Greater, reader, own))
        }
        SubgroupOp::BroadcastFirst => {
            let (total, first) = (sum(b, adjoint), b.value(Op::Subgroup(op), &[own], Type::U32));
            let is_first = b.compare(Compare::Equal, own, first);
            kept_if(b, is_first, total)
        }
        SubgroupOp::All | SubgroupOp::Any | SubgroupOp::Ballot => unreachable!("these give no float"),
    }
}

fn shuffle(b: &mut Builder, value: Value, lane: Value) -> Value {
    b.value(Op::Subgroup(SubgroupOp::Shuffle), &[value, lane], b.ty(value))
}

/// Whether the lane exists, and has come here with this one.
fn is_active(b: &mut Builder, lane: Value) -> Value {
    let (always, none) = (b.bool(true), b.u32(0));
    let words = b.emit(Op::Subgroup(SubgroupOp::Ballot), &[always], &[Type::U32; 4]);
    let (position, bit) =
        (b.binary_with(Binary::ShiftRight, lane, 5.0), b.binary_with(Binary::And, lane, 31.0));
    let word = (0..4).zip(words).fold(none, |found, (k, word)| {
        let is_it = b.compare_with(Compare::Equal, position, k.into());
        b.select(is_it, word, found)
    });
    let shifted = b.binary(Binary::ShiftRight, word, bit);
    let lowest = b.binary_with(Binary::And, shifted, 1.0);
    b.compare(Compare::NotEqual, lowest, none)
}

/// The sum of the adjoints of the active lanes that read this lane's value, which `reads` says of each.
fn from_readers(b: &mut Builder, adjoint: Value, reads: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
    let (lanes, zero) = (signed(b, Builtin::SubgroupSize), b.number_like(adjoint, 0.0));
    b.repeat(lanes, &[zero], |b, lane, sum| {
        let reader = b.bitcast(lane, Scalar::U32);
        let (is_active, reads) = (is_active(b, reader), reads(b, reader));
        let (counts, term) = (b.binary(Binary::And, is_active, reads), shuffle(b, adjoint, reader));
        let term = kept_if(b, counts, term);
        vec![b.add_floats(sum[0], term)]
    })[0]
}
