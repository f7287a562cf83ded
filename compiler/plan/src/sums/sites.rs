//! Finds the additions that may be gathered, and sorts them by their address.

use crate::emit::{Address, is_arithmetic};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    AtomicOp, Binary, Builtin, Function, Inst, Op, Scalar, Type, Value, any_inst, used_values, walk,
};
use dreamc_passes::BufferUses;
use rustc_hash::FxHashSet;

/// The most private sums in one thread: each holds a register for the whole shader.
const MOST_PRIVATE: usize = 48;
/// A thread with more additions than this may crowd any buffer.
const MOST_SPARSE_TERMS: usize = 96;

#[derive(Default)]
pub(crate) struct Sites {
    /// Addresses that are the same for every thread at every step.
    pub(super) shared: Vec<(Address, Scalar)>,
    /// Buffers that receive additions at other addresses, on which threads may collide.
    pub(super) scattered: Vec<Value>,
    /// Those of them for which a window in workgroup memory may pay.
    pub(super) windowed: Vec<Value>,
    /// The results of those additions.
    scattered_results: FxHashSet<Value>,
    /// The results of the additions of floats to workgroup arrays, which GPUs make by retrying. They wait only until
    /// the next barrier, or the next other use of their array.
    on_chip: FxHashSet<Value>,
    /// Conditions that hold in some thread whenever a subgroup tests them.
    pub(super) turns: Vec<Value>,
    /// The instructions that compute the same for every thread at every step, in order.
    pub(super) invariant: Vec<Inst>,
}

impl Sites {
    pub fn find(kernel: &PassBuilder, context: &Context, body: &[Inst]) -> Self {
        let function: &Function = &kernel.b;
        let buffers = &context.contract.buffers;
        let param = |position: usize| function.body.params[position];
        let readonly = context.readonly_buffers(function);
        let targets = buffers.iter().map(|buffer| param(buffer.parameter));
        let uses = BufferUses::of(function, body);
        let targets: FxHashSet<Value> =
            targets.filter(|buffer| uses.get(buffer).is_some_and(|uses| uses.is_only_added_to())).collect();

        let (mut sites, used) = (Self::default(), used_values(body));
        let mut invariant: FxHashSet<Value> = function.body.params.iter().copied().collect();
        let uncrowded = kernel.uncrowded.iter().map(|&position| param(position));
        let uncrowded: Vec<Value> =
            uncrowded.filter(|&buffer| terms(body, buffer) <= MOST_SPARSE_TERMS).collect();
        // The second may also be wrapped around, or clamped, at the buffer's edges.
        let (mut distinct, mut nearly_distinct) = (FxHashSet::default(), FxHashSet::default());
        let staged = staged_totals(body, |buffer| !function.body.params.contains(&buffer));
        walk(body, &mut |inst| {
            let is_invariant =
                |value: &Value| invariant.contains(value) || function.constant(*value).is_some();
            if let (Op::Atomic { .. }, Some(at)) = (&inst.op, Address::of(inst)) {
                let is_array =
                    !function.body.params.contains(&at.buffer) && function.constant(at.buffer).is_none();
                let adds_float = matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. })
                    && function.ty(inst.results[0]) == Type::F32;
                if is_array
                    && adds_float
                    && !used.contains(&inst.results[0])
                    && context.profile.subgroup_sums
                    && !context.exact
                {
                    sites.on_chip.insert(inst.results[0]);
                }
                let distinct = if uncrowded.contains(&at.buffer) { &nearly_distinct } else { &distinct };
                if targets.contains(&at.buffer) && !distinct.contains(&at.element) {
                    let scalar = function.ty(inst.results[0]).as_scalar().expect("a number");
                    // Threads reach a window in any order, and its words are too short for a `long`.
                    let may_scatter = if scalar.is_float() { !context.exact } else { scalar.bytes() == 4 };
                    let may_scatter = may_scatter && !staged.contains(&inst.args[3]);
                    sites.record(
                        inst,
                        (at, scalar),
                        is_invariant(&at.element) && is_invariant(&at.cell),
                        may_scatter,
                    );
                }
                return;
            }
            let repeatable = match inst.op {
                Op::BufferLoad { .. } => readonly.contains(&inst.args[0]),
                Op::BufferLength | Op::Load => true,
                _ => is_arithmetic(&inst.op),
            };
            if repeatable && inst.args.iter().all(is_invariant) {
                invariant.insert(inst.results[0]);
                sites.invariant.push(inst.clone());
                return;
            }
            if differs_between_neighbours(function, inst, &distinct) {
                distinct.insert(inst.results[0]);
            }
            if differs_between_neighbours(function, inst, &nearly_distinct)
                || stays_inside(function, inst, &nearly_distinct)
            {
                nearly_distinct.insert(inst.results[0]);
            }
        });
        if context.profile.is_cpu() {
            sites.scattered.clear();
            sites.scattered_results.clear();
        }
        sites.windowed =
            sites.scattered.iter().copied().filter(|buffer| !uncrowded.contains(buffer)).collect();
        sites
    }

    fn record(&mut self, inst: &Inst, site: (Address, Scalar), is_invariant: bool, may_scatter: bool) {
        if is_invariant && self.shared.contains(&site) {
            return;
        }
        if is_invariant && self.shared.len() < MOST_PRIVATE {
            return self.shared.push(site);
        }
        if !may_scatter {
            return;
        }
        self.scattered_results.insert(inst.results[0]);
        if !self.scattered.contains(&site.0.buffer) {
            self.scattered.push(site.0.buffer);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.scattered.is_empty()
    }

    /// Whether `inst` is an addition that a subgroup makes together.
    pub(super) fn is_gathered(&self, inst: &Inst) -> bool {
        self.is_on_chip(inst)
            || inst.results.first().is_some_and(|result| self.scattered_results.contains(result))
    }

    pub(super) fn is_on_chip(&self, inst: &Inst) -> bool {
        inst.results.first().is_some_and(|result| self.on_chip.contains(result))
    }

    pub(super) fn has_gathered(&self, inst: &Inst) -> bool {
        any_inst(std::slice::from_ref(inst), |inner| self.is_gathered(inner))
    }
}

/// The values that follow from sums in a workgroup array. Those have been gathered already.
fn staged_totals(body: &[Inst], is_array: impl Fn(Value) -> bool) -> FxHashSet<Value> {
    let (mut summed, mut staged) = (FxHashSet::default(), FxHashSet::default());
    walk(body, &mut |inst| {
        summed.extend(
            inst.args
                .first()
                .filter(|&&it| matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. }) && is_array(it))
                .copied(),
        )
    });
    walk(body, &mut |inst| match inst.op {
        Op::BufferLoad { .. } | Op::Atomic { .. } if summed.contains(&inst.args[0]) => {
            _ = staged.insert(inst.results[0])
        }
        _ if is_arithmetic(&inst.op) && inst.args.iter().any(|arg| staged.contains(arg)) => {
            _ = staged.insert(inst.results[0])
        }
        _ => {}
    });
    staged
}

/// Whether the result is the thread's position along x, scaled and shifted. Threads seldom collide
/// at such an address, so gathering would only cost time.
fn differs_between_neighbours(function: &Function, inst: &Inst, distinct: &FxHashSet<Value>) -> bool {
    match inst.op {
        Op::Builtin(Builtin::GlobalId(dreamc_ir::Axis::X)) => true,
        Op::Binary(Binary::Add | Binary::Subtract | Binary::Multiply) => {
            distinct.contains(&inst.args[0]) != distinct.contains(&inst.args[1])
        }
        Op::Select => {
            distinct.contains(&inst.args[1])
                && function.constant(inst.args[2]).is_some_and(|outside| outside.equals(i32::MIN))
        }
        Op::Binary(Binary::ShiftLeft) => distinct.contains(&inst.args[0]),
        _ => false,
    }
}

/// Whether the result is such an address, brought inside a field that is wider than a subgroup.
fn stays_inside(function: &Function, inst: &Inst, distinct: &FxHashSet<Value>) -> bool {
    let is_wide = |bound: Value| function.integer(bound).is_none_or(|bound| bound >= 31);
    match inst.op {
        Op::Binary(Binary::Remainder | Binary::And | Binary::Min) => {
            distinct.contains(&inst.args[0]) && is_wide(inst.args[1])
        }
        Op::Binary(Binary::Max) => distinct.contains(&inst.args[0]),
        Op::Select => inst.args[1..].iter().any(|side| distinct.contains(side)),
        _ => false,
    }
}

/// The most additions that a thread makes to `buffer`.
fn terms(insts: &[Inst], buffer: Value) -> usize {
    let each =
        insts.iter().map(|inst| match inst.regions.iter().map(|region| terms(&region.insts, buffer)).max() {
            Some(inner) if inst.is_loop() => inner.saturating_mul(usize::MAX),
            Some(inner) => inner,
            None => usize::from(matches!(inst.op, Op::Atomic { .. }) && inst.args[0] == buffer),
        });
    each.fold(0, usize::saturating_add)
}
