//! Facts about a kernel that decide how it is translated.

use dreamc_ir::{Axis, Builtin, Compare, Function, Inst, Op, Region, Value, any_inst};
use dreamc_passes::BufferUses;
use rustc_hash::{FxHashMap, FxHashSet};

/// What a buffer that is only added to holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SumKind {
    Float,
    Integer,
}

pub(crate) fn use_counts(insts: &[Inst]) -> FxHashMap<Value, u32> {
    let mut counts = FxHashMap::default();
    for inst in insts {
        inst.for_each_use(&mut |value| *counts.entry(value).or_default() += 1);
    }
    counts
}

/// Whether a thread can tell where along x its workgroup ends.
pub(crate) fn sees_workgroups_along_x(function: &Function) -> bool {
    any_inst(&function.body.insts, |inst| match inst.op {
        Op::Barrier(_) | Op::Subgroup(_) | Op::WorkgroupArray { .. } => true,
        Op::Builtin(Builtin::LocalId(axis) | Builtin::WorkgroupId(axis)) => axis == Axis::X,
        Op::Builtin(Builtin::LocalIndex | Builtin::SubgroupInvocationId | Builtin::SubgroupId) => true,
        _ => false,
    })
}

/// Only the threads whose `id` is below `bound`, or is `bound` if that is included, do anything.
#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub id: Builtin,
    pub bound: Value,
    pub is_included: bool,
}

impl Guard {
    /// Matches arithmetic followed by `if lane < bound { .. }`, as in each round of a reduction.
    pub fn of(insts: &[Inst], is_shared: impl Fn(Value) -> bool) -> Option<Self> {
        let (branch, before) = insts.split_last()?;
        let is_pure = |inst: &Inst| inst.op.is_arithmetic() || matches!(inst.op, Op::Builtin(_));
        if branch.op != Op::If || !branch.regions[1].insts.is_empty() || !before.iter().all(is_pure) {
            return None;
        }
        let definition = |value: Value| before.iter().find(|inst| inst.results[0] == value);
        let test = definition(branch.args[0])?;
        let Op::Compare(op @ (Compare::Less | Compare::LessEqual | Compare::Equal)) = test.op else {
            return None;
        };
        let Op::Builtin(id @ (Builtin::LocalIndex | Builtin::LocalId(Axis::X))) =
            definition(test.args[0])?.op
        else {
            return None;
        };
        is_shared(test.args[1]).then_some(Self { id, bound: test.args[1], is_included: op != Compare::Less })
    }
}

/// The parameters that the kernel adds to without ever looking. It cannot tell when its sums reach
/// such a buffer, so each worker may keep its own.
pub(crate) fn summed_buffers(function: &Function) -> Vec<(usize, SumKind)> {
    let all = BufferUses::of(function, &function.body.insts);
    let kind = |param: &Value| {
        let uses = all
            .get(param)
            .filter(|uses| uses.is_only_added_to() && uses.adds_floats != uses.adds_integers)?;
        Some(if uses.adds_floats { SumKind::Float } else { SumKind::Integer })
    };
    function
        .body
        .params
        .iter()
        .enumerate()
        .filter_map(|(position, param)| Some((position, kind(param)?)))
        .collect()
}

/// Whether workers meet at floats in a buffer, other than through `sums`, so that their order shows in the result.
pub(crate) fn shares_floats(function: &Function, sums: &[(usize, SumKind)]) -> bool {
    any_inst(&function.body.insts, |inst| {
        let is_shared = |position| sums.iter().all(|&(summed, _)| summed != position);
        matches!(inst.op, Op::Atomic { .. })
            && function.ty(inst.results[0]).is_float()
            && function.body.params.iter().position(|&param| param == inst.args[0]).is_some_and(is_shared)
    })
}

/// The floats that matter only if a `Select` picks them, or something computed from them. Derivative
/// code computes slopes such as `0 * inf` and then discards them, which is no fault of the user's.
pub(crate) fn discardable_floats(function: &Function) -> FxHashSet<Value> {
    let mut search = Discardable { function, needed: FxHashSet::default(), found: FxHashSet::default() };
    search.region(&function.body);
    search.found
}

struct Discardable<'a> {
    function: &'a Function,
    needed: FxHashSet<Value>,
    found: FxHashSet<Value>,
}

impl Discardable<'_> {
    /// Goes backwards, so that it meets every use of a value before its definition.
    fn region(&mut self, region: &Region) {
        self.needed.extend(&region.yields);
        for inst in region.insts.iter().rev() {
            inst.regions.iter().for_each(|region| self.region(region));
            let arithmetic =
                matches!(inst.op, Op::Unary(_) | Op::Binary(_) | Op::Fma | Op::Convert(_) | Op::Select);
            match inst.results[..] {
                [result]
                    if arithmetic
                        && self.function.ty(result).is_float()
                        && !self.needed.contains(&result) =>
                {
                    self.found.insert(result);
                }
                _ if inst.op == Op::Select => {}
                _ => self.needed.extend(&inst.args),
            }
        }
    }
}
