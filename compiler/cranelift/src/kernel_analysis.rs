//! Facts about a kernel that decide how it is translated.

use dreamc_ir::{AtomicOp, Axis, Builtin, Compare, Function, Inst, Op, Region, Value, any_inst, walk};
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

/// Whether `inst` holds a barrier or a subgroup operation.
pub(crate) fn is_convergent(inst: &Inst) -> bool {
    matches!(inst.op, Op::Barrier(_) | Op::Subgroup(_))
        || inst.regions.iter().any(|region| region.insts.iter().any(is_convergent))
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

/// The values outside segments' own branches and loops that may differ between threads. The rest are
/// arithmetic on arguments and the workgroup's position, and are computed once for all of them.
pub(crate) fn varying_values(function: &Function) -> FxHashSet<Value> {
    let mut varying = FxHashSet::default();
    loop {
        let known = varying.len();
        spread(&function.body.insts, &mut varying);
        if varying.len() == known {
            return varying;
        }
    }
}

fn spread(insts: &[Inst], varying: &mut FxHashSet<Value>) {
    let any =
        |varying: &FxHashSet<Value>, values: &[Value]| values.iter().any(|value| varying.contains(value));
    for inst in insts {
        match inst.op {
            _ if inst.op.is_arithmetic() && !any(varying, &inst.args) => {}
            Op::Builtin(Builtin::WorkgroupId(_) | Builtin::WorkgroupCount(_) | Builtin::SubgroupSize)
            | Op::BufferLength => {}
            Op::If if is_convergent(inst) => {
                inst.regions.iter().for_each(|region| spread(&region.insts, varying));
                for (k, &result) in inst.results.iter().enumerate() {
                    if any(varying, &[inst.args[0], inst.regions[0].yields[k], inst.regions[1].yields[k]]) {
                        varying.insert(result);
                    }
                }
            }
            Op::Loop | Op::Repeat if is_convergent(inst) => {
                let body = &inst.regions[0];
                spread(&body.insts, varying);
                if varying.contains(&loop_control(inst)) {
                    varying.extend(body.params.iter().chain(&inst.results));
                }
                for (initial, param, next, result) in inst.carried() {
                    if any(varying, &[initial, next]) {
                        varying.extend([param, result]);
                    }
                }
            }
            _ => varying.extend(inst.results.iter().copied()),
        }
    }
}

/// The value that decides how long a `Loop` or a `Repeat` runs.
pub(crate) fn loop_control(inst: &Inst) -> Value {
    if inst.op == Op::Repeat { inst.args[0] } else { inst.regions[0].yields[0] }
}

/// The parameters that the kernel adds to without ever looking. It cannot tell when its sums reach
/// such a buffer, so each worker may keep its own.
pub(crate) fn summed_buffers(function: &Function) -> Vec<(usize, SumKind)> {
    let uses = use_counts(&function.body.insts);
    let mut kinds: FxHashMap<Value, Option<SumKind>> = FxHashMap::default();
    walk(&function.body.insts, &mut |inst| {
        let kind = match inst.op {
            Op::Atomic { op: AtomicOp::Add | AtomicOp::Subtract, .. }
                if !uses.contains_key(&inst.results[0]) =>
            {
                Some(if function.ty(inst.results[0]).is_float() { SumKind::Float } else { SumKind::Integer })
            }
            Op::Atomic { .. } | Op::BufferLoad { .. } | Op::BufferStore { .. } => None,
            _ => return,
        };
        let known = kinds.entry(inst.args[0]).or_insert(kind);
        *known = known.filter(|_| *known == kind);
    });
    let params = function.body.params.iter().enumerate();
    params.filter_map(|(position, param)| Some((position, (*kinds.get(param)?)?))).collect()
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
