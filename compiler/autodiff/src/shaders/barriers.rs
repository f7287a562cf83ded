//! Leaves a finished reverse with no more barriers than it needs, and none stronger.

use super::accesses::{Addresses, Kind, accesses};
use dreamc_ir::{
    AtomicOp, Barrier, Effects, Function, Inst, Op, Region, Value, any_inst, count_insts, used_values,
};
use rustc_hash::FxHashMap;

/// Removes each barrier that orders nothing since the last.
pub(super) fn merge(function: &Function, region: &mut Region) {
    let touches =
        |inst: &Inst| function.effects(inst).intersects(Effects::READS_BUFFER | Effects::WRITES_BUFFER);
    let mut last: Option<Op> = None;
    region.insts.retain_mut(|inst| {
        inst.regions.iter_mut().for_each(|inner| merge(function, inner));
        if let Op::Barrier(kind) = inst.op {
            let covers = |last: &Op| *last == inst.op || kind == Barrier::Workgroup;
            let is_covered = kind != Barrier::Vote && last.as_ref().is_some_and(covers);
            last = last.take().filter(|_| is_covered).or(Some(inst.op.clone()));
            return !is_covered;
        }
        last = last.take().filter(|_| !any_inst(std::slice::from_ref(inst), touches));
        true
    });
}

/// Two uses of a buffer may happen in any order if they are of one of the first two kinds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Load,
    Sum,
    Other,
}

/// Lets a barrier order buffers only where it stands between two uses of one whose order matters. Such a barrier empties
/// a GPU's nearest cache. No two buffers may share memory.
pub(super) fn weaken(function: &mut Function) {
    let (addresses, used) = (Addresses::of(function), used_values(&function.body.insts));
    // The first and the last position of each use. One in a loop stands for the whole loop.
    let mut extents = FxHashMap::<(Value, Use), [usize; 2]>::default();
    let (mut position, mut looping) = (0, [0, 0]);
    dreamc_ir::walk(&function.body.insts, &mut |inst| {
        position += 1;
        if inst.is_loop() && position > looping[1] {
            looping = [position, position + count_insts(&inst.regions[0].insts)];
        }
        let [first, last] = if position <= looping[1] { [looping[0], looping[1] + 1] } else { [position; 2] };
        for access in accesses(function, &addresses, inst)
            .into_iter()
            .filter(|it| function.body.params.contains(&it.buffer))
        {
            let kind = match inst.op {
                Op::Atomic { op: AtomicOp::Add, .. } if !used.contains(&inst.results[0]) => Use::Sum,
                _ if access.kind == Kind::Load => Use::Load,
                _ => Use::Other,
            };
            extents.entry((access.buffer, kind)).or_insert([first, last])[1] = last;
        }
    });
    let mut position = 0;
    function.body.walk_mut(&mut |inst| {
        position += 1;
        let is_between = |(&(buffer, before), &[first, _]): (&(Value, Use), &[usize; 2])| {
            let follows =
                |after: Use| extents.get(&(buffer, after)).is_some_and(|&[_, last]| position < last);
            first < position
                && [Use::Load, Use::Sum, Use::Other]
                    .into_iter()
                    .any(|after| (after != before || after == Use::Other) && follows(after))
        };
        if inst.op == Op::Barrier(Barrier::Storage) && !extents.iter().any(is_between) {
            inst.op = Op::Barrier(Barrier::Workgroup);
        }
    });
}
