//! Which values are the same in a set of threads, and which code they all run.
//!
//! Thread ids, the results of atomics, and loads from memory that the shader writes may differ between
//! threads. So may whatever is computed from them, or chosen by a branch or a loop on them. After such
//! a branch or loop the threads are together again. A workgroup array that nothing writes from one barrier to the
//! next holds the same for all of them meanwhile.

use crate::{Places, written_buffers};
use dreamc_ir::{Barrier, Builtin, Function, Inst, Op, SubgroupOp, Value, any_inst, walk};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The threads that are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Dispatch,
    /// Of this size.
    Workgroup([u32; 3]),
    /// Whatever comes from memory is taken to differ.
    Subgroup,
    /// A workgroup whose threads one processor runs in turn, from barrier to barrier. A value is uniform
    /// only if that processor can compute it once for all: by arithmetic, outside their own branches and loops.
    Lockstep,
}

/// Something that may differ between threads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Varying {
    /// For a place or a buffer: what it holds.
    Value(Value),
    /// Whether a thread runs the regions of a branch or a loop. Those are counted from 0, each before the ones in it.
    Control(usize),
}

#[derive(Default)]
pub struct Uniformity {
    /// Each thing that may differ, with the one that makes it so. A source has none.
    causes: FxHashMap<Varying, Option<Varying>>,
}

impl Uniformity {
    /// Within a workgroup. `function` is a shader's, with its calls inlined.
    pub fn of(function: &Function, workgroup_size: [u32; 3]) -> Self {
        Self::within(Scope::Workgroup(workgroup_size), function, &function.body.insts)
    }

    /// For `insts`, whose operands from outside are uniform.
    pub fn within(scope: Scope, function: &Function, insts: &[Inst]) -> Self {
        if scope == Scope::Workgroup([1; 3]) {
            return Self::default();
        }
        Graph::of(scope, function, insts, None).propagate()
    }

    /// As WGSL has it: every thread id may differ, whatever the workgroup's size, and so may all that is
    /// loaded from the `writable` buffers and arrays, even if nothing writes to them.
    pub fn in_wgsl(function: &Function, writable: impl Iterator<Item = Value>) -> Self {
        let sources = writable.map(Varying::Value).collect();
        Graph::of(Scope::Workgroup([2; 3]), function, &function.body.insts, Some(sources)).propagate()
    }

    /// Whether all threads that compute `value` together get the same.
    pub fn is_uniform(&self, value: Value) -> bool {
        !self.causes.contains_key(&Varying::Value(value))
    }

    /// A shortest chain of causes from `effect` back to a source. It is empty if `effect` is uniform.
    pub fn causes(&self, effect: Varying) -> Vec<Varying> {
        let first = self.causes.contains_key(&effect).then_some(effect);
        std::iter::successors(first, |effect| self.causes[effect]).collect()
    }
}

/// Whether `inst` is or holds a barrier or a subgroup operation.
pub fn is_convergent(inst: &Inst) -> bool {
    any_inst(std::slice::from_ref(inst), |inst| matches!(inst.op, Op::Barrier(_) | Op::Subgroup(_)))
}

enum Results {
    Uniform,
    Differ,
    /// Uniform if the operands are.
    Follow,
}

impl Scope {
    fn follows_memory(self) -> bool {
        matches!(self, Self::Dispatch | Self::Workgroup(_))
    }

    fn results(self, op: &Op) -> Results {
        match *op {
            Op::Builtin(builtin) if self.differs(builtin) => Results::Differ,
            Op::Builtin(_) | Op::BufferLength => Results::Uniform,
            Op::Barrier(_) if self == Self::Dispatch => Results::Differ,
            Op::Barrier(_) => Results::Uniform,
            Op::Subgroup(SubgroupOp::PrefixAdd | SubgroupOp::Shuffle) => Results::Differ,
            Op::Subgroup(_) if self == Self::Subgroup => Results::Uniform,
            Op::Subgroup(_) | Op::Warp(_) => Results::Differ,
            _ if op.is_arithmetic() || self.follows_memory() => Results::Follow,
            _ => Results::Differ,
        }
    }

    fn differs(self, builtin: Builtin) -> bool {
        match (builtin, self) {
            (Builtin::WorkgroupCount(_) | Builtin::SubgroupSize, _) => false,
            (Builtin::WorkgroupId(_), _) => self == Self::Dispatch,
            (Builtin::SubgroupId, _) => self != Self::Subgroup,
            (Builtin::GlobalId(axis) | Builtin::LocalId(axis), Self::Workgroup(size)) => {
                size[axis as usize] > 1
            }
            (
                Builtin::GlobalId(_)
                | Builtin::LocalId(_)
                | Builtin::LocalIndex
                | Builtin::SubgroupInvocationId,
                _,
            ) => true,
        }
    }
}

struct Graph<'a> {
    scope: Scope,
    function: &'a Function,
    places: Places,
    branches: usize,
    sources: Vec<Varying>,
    /// The workgroup arrays, where barriers can show that all threads see the same in one.
    arrays: FxHashSet<Value>,
    /// The results of the loads that they show it of.
    settled: FxHashSet<Value>,
    /// What differs if the key does.
    dependents: FxHashMap<Varying, Vec<Varying>>,
}

impl<'a> Graph<'a> {
    /// What is `doubted` differs, whatever barriers stand around its uses.
    fn of(scope: Scope, function: &'a Function, insts: &[Inst], doubted: Option<Vec<Varying>>) -> Self {
        let (mut arrays, settled, dependents) =
            (FxHashSet::default(), FxHashSet::default(), FxHashMap::default());
        if matches!(scope, Scope::Workgroup(_)) && doubted.is_none() {
            walk(insts, &mut |inst| {
                arrays.extend(matches!(inst.op, Op::WorkgroupArray { .. }).then(|| inst.results[0]))
            });
        }
        let (places, sources) = (Places::of(function, insts), doubted.unwrap_or_default());
        let mut graph = Self { scope, function, places, branches: 0, sources, arrays, settled, dependents };
        graph.add(insts, None);
        graph
    }

    fn depend(&mut self, dependent: Varying, on: Option<Varying>) {
        on.into_iter().for_each(|on| self.dependents.entry(on).or_default().push(dependent));
    }

    fn depend_on_values(&mut self, dependent: Varying, values: &[Value]) {
        values
            .iter()
            .for_each(|&value| self.depend(dependent, Some(Varying::Value(self.places.root(value)))));
    }

    /// Notes the loads of `insts`, which stand between two barriers, from arrays that they do not write.
    fn settle(&mut self, insts: &[Inst]) {
        let (mut loads, mut written, mut has_calls) = (Vec::new(), Vec::new(), false);
        walk(insts, &mut |inst| {
            has_calls |= inst.op.is_call();
            written.extend(written_buffers(self.function, inst).map(|buffer| self.places.root(buffer)));
            if let Op::BufferLoad { .. } = inst.op {
                loads.push((self.places.root(inst.args[0]), inst.results[0]));
            }
        });
        // Any other buffer is a choice, which may fall on any array.
        let is_known =
            |buffer: &Value| self.arrays.contains(buffer) || self.function.body.params.contains(buffer);
        if !has_calls && written.iter().all(is_known) {
            loads.retain(|(array, _)| self.arrays.contains(array) && !written.contains(array));
            self.settled.extend(loads.into_iter().map(|(_, result)| result));
        }
    }

    fn add(&mut self, insts: &[Inst], control: Option<Varying>) {
        let waits = |inst: &Inst| {
            matches!(inst.op, Op::Barrier(Barrier::Workgroup | Barrier::Storage | Barrier::Vote))
        };
        let stretches: Vec<&[Inst]> =
            if self.arrays.is_empty() { Vec::new() } else { insts.split(waits).collect() };
        if let [_, between @ .., _] = &stretches[..] {
            between.iter().for_each(|stretch| self.settle(stretch));
        }
        for inst in insts {
            match inst.op {
                Op::If | Op::Loop | Op::Repeat => self.branch(inst, control),
                _ => self.operation(inst, control),
            }
        }
    }

    fn branch(&mut self, inst: &Inst, outer: Option<Varying>) {
        let (inner, decider) = (Varying::Control(self.branches), [inst.decider()]);
        let results = inst.results.iter().map(|&result| Varying::Value(result));
        self.branches += 1;
        self.depend_on_values(inner, &decider);
        self.depend(inner, outer);
        results.clone().for_each(|result| self.depend_on_values(result, &decider));
        if self.scope == Scope::Lockstep {
            if !is_convergent(inst) {
                return self.sources.extend(results);
            }
            // Threads that may leave a loop at different steps each keep their own state.
            inst.regions[0]
                .params
                .iter()
                .for_each(|&param| self.depend_on_values(Varying::Value(param), &decider));
        }
        for region in &inst.regions {
            self.add(&region.insts, Some(inner));
            for (result, &yielded) in results.clone().rev().zip(region.yields.iter().rev()) {
                self.depend_on_values(result, &[yielded]);
            }
        }
        if inst.is_loop() {
            for (initial, param, next, result) in inst.carried() {
                self.depend_on_values(Varying::Value(param), &[initial, next]);
                self.depend_on_values(Varying::Value(result), &[initial]);
            }
        }
    }

    fn operation(&mut self, inst: &Inst, control: Option<Varying>) {
        let results = inst.results.iter().map(|&result| Varying::Value(result));
        for region in &inst.regions {
            region.params.iter().for_each(|&param| self.depend_on_values(Varying::Value(param), &inst.args));
            self.add(&region.insts, control);
            results.clone().for_each(|result| self.depend_on_values(result, &region.yields));
        }
        match self.scope.results(&inst.op) {
            Results::Uniform => {}
            Results::Differ => self.sources.extend(results),
            Results::Follow => {
                let is_settled = inst.results.first().is_some_and(|result| self.settled.contains(result));
                results
                    .for_each(|result| self.depend_on_values(result, &inst.args[usize::from(is_settled)..]));
            }
        }
        if self.scope.follows_memory() {
            let buffers = written_buffers(self.function, inst).map(|buffer| self.places.root(buffer));
            self.sources.extend(buffers.map(Varying::Value));
            for place in self.places.written_by(self.function, inst).collect::<Vec<_>>() {
                self.depend_on_values(Varying::Value(place), &inst.args);
                self.depend(Varying::Value(place), control);
            }
        }
    }

    /// Breadth first, so that each cause is on a shortest path from a source.
    fn propagate(mut self) -> Uniformity {
        let mut causes: FxHashMap<_, _> = self.sources.iter().map(|&source| (source, None)).collect();
        let mut queue = VecDeque::from(self.sources);
        while let Some(cause) = queue.pop_front() {
            for dependent in self.dependents.remove(&cause).unwrap_or_default() {
                causes.entry(dependent).or_insert_with(|| {
                    queue.push_back(dependent);
                    Some(cause)
                });
            }
        }
        Uniformity { causes }
    }
}
