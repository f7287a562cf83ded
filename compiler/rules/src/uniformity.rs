//! Which values are the same in all threads of a workgroup, and which code they all run.
//!
//! Thread ids, the results of atomics and subgroup operations, and loads from memory that the shader
//! writes may differ between threads. So may whatever is computed from them, or chosen by a branch
//! or a loop on them. After such a branch or loop the threads are together again.

use crate::codes;
use crate::memory::written_buffers;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Axis, Builtin, Function, Inst, Op, Region, Type, Value, any_inst};
use dreamc_passes::Places;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// For a place or a buffer: what it holds.
    Value(Value),
    /// Whether a thread runs a region, numbered in the order met. The body is 0.
    Control(u32),
}

pub struct Uniformity<'a> {
    function: &'a Function,
    workgroup_size: [u32; 3],
    places: Places,
    definitions: FxHashMap<Value, &'a Inst>,
    /// The branch or loop of each region but the body.
    owners: Vec<Option<&'a Inst>>,
    /// The instructions that all threads must reach, each with its region.
    barriers: Vec<(&'a Inst, Node)>,
    /// What differs if the key does.
    dependents: FxHashMap<Node, Vec<Node>>,
    sources: Vec<Node>,
    /// Each node that may differ, with the one that makes it so. A source has none.
    causes: FxHashMap<Node, Option<Node>>,
}

impl<'a> Uniformity<'a> {
    /// `function` is a shader's, with its calls inlined.
    pub fn of(function: &'a Function, workgroup_size: [u32; 3]) -> Self {
        Self::with_sources(function, workgroup_size, Vec::new())
    }

    /// As WGSL has it: every thread id may differ, whatever the workgroup's size, and so may all that is
    /// loaded from the `writable` buffers and arrays, even if nothing writes to them.
    pub fn in_wgsl(function: &'a Function, writable: impl Iterator<Item = Value>) -> Self {
        Self::with_sources(function, [2; 3], writable.map(Node::Value).collect())
    }

    fn with_sources(function: &'a Function, workgroup_size: [u32; 3], sources: Vec<Node>) -> Self {
        let (definitions, barriers, dependents, causes) = Default::default();
        let places = Places::of(function, &function.body.insts);
        let owners = vec![None];
        let mut analysis = Self {
            function,
            workgroup_size,
            places,
            definitions,
            owners,
            barriers,
            dependents,
            sources,
            causes,
        };
        if workgroup_size != [1; 3] {
            analysis.region(&function.body, Node::Control(0));
            analysis.spread();
        }
        analysis
    }

    /// Whether all threads of a workgroup that compute `value` together get the same.
    pub fn is_uniform(&self, value: Value) -> bool {
        !self.causes.contains_key(&Node::Value(value))
    }

    fn node(&self, value: Value) -> Node {
        Node::Value(self.places.root(value))
    }

    fn depend(&mut self, dependent: Node, on: Node) {
        self.dependents.entry(on).or_default().push(dependent);
    }

    fn depend_on_values(&mut self, dependent: Node, values: &[Value]) {
        values.iter().for_each(|&value| self.depend(dependent, self.node(value)));
    }

    fn region(&mut self, region: &'a Region, control: Node) {
        for inst in &region.insts {
            self.definitions.extend(inst.results.iter().map(|&result| (result, inst)));
            match inst.op {
                Op::If | Op::Loop | Op::Repeat => self.branch(inst, control),
                Op::BufferLength => {}
                _ => self.operation(inst, control),
            }
        }
    }

    fn branch(&mut self, inst: &'a Inst, outer: Node) {
        let inner = Node::Control(self.owners.len() as u32);
        self.owners.push(Some(inst));
        let decision = self.node(if inst.op == Op::Loop { inst.regions[0].yields[0] } else { inst.args[0] });
        self.depend(inner, decision);
        self.depend(inner, outer);
        inst.results.iter().for_each(|&result| self.depend(Node::Value(result), decision));
        for region in &inst.regions {
            self.region(region, inner);
            for (&result, &yielded) in inst.results.iter().rev().zip(region.yields.iter().rev()) {
                self.depend_on_values(Node::Value(result), &[yielded]);
            }
        }
        if inst.is_loop() {
            for (initial, param, next, result) in inst.carried() {
                self.depend_on_values(Node::Value(param), &[initial, next]);
                self.depend_on_values(Node::Value(result), &[initial]);
            }
        }
    }

    fn operation(&mut self, inst: &'a Inst, control: Node) {
        let results = inst.results.iter().map(|&result| Node::Value(result));
        match inst.op {
            Op::Builtin(builtin) if self.differs(builtin) => self.sources.extend(results.clone()),
            Op::Subgroup(_) => self.sources.extend(results.clone()),
            Op::Barrier(_) | Op::Tile(_) => self.barriers.push((inst, control)),
            _ => {}
        }
        self.sources
            .extend(written_buffers(inst).iter().map(|&buffer| Node::Value(self.places.root(buffer))));
        results.for_each(|result| self.depend_on_values(result, &inst.args));
        for place in self.places.written_by(self.function, inst).collect::<Vec<_>>() {
            self.depend_on_values(Node::Value(place), &inst.args);
            self.depend(Node::Value(place), control);
        }
    }

    fn differs(&self, builtin: Builtin) -> bool {
        let spans = |axis: Axis| self.workgroup_size[axis as usize] > 1;
        match builtin {
            Builtin::GlobalId(axis) | Builtin::LocalId(axis) => spans(axis),
            Builtin::LocalIndex | Builtin::SubgroupInvocationId | Builtin::SubgroupId => true,
            Builtin::WorkgroupId(_) | Builtin::WorkgroupCount(_) | Builtin::SubgroupSize => false,
        }
    }

    /// Breadth first, so that each cause is on a shortest path from a source.
    fn spread(&mut self) {
        self.causes.extend(self.sources.iter().map(|&source| (source, None)));
        let mut queue = VecDeque::from(std::mem::take(&mut self.sources));
        while let Some(node) = queue.pop_front() {
            for dependent in self.dependents.remove(&node).unwrap_or_default() {
                self.causes.entry(dependent).or_insert_with(|| {
                    queue.push_back(dependent);
                    Some(node)
                });
            }
        }
    }

    /// The condition that parts the threads, and the instruction that first made them differ.
    fn explain(&self, control: Node) -> (Option<Span>, Option<&'a Inst>) {
        let path: Vec<Node> = std::iter::successors(Some(control), |node| self.causes[node]).collect();
        let definition = |node: &Node| match *node {
            Node::Value(value) => self.definitions.get(&value).copied(),
            Node::Control(region) => self.owners[region as usize],
        };
        // The flags that stand for `break` and `return` are `Bool`s. The user's condition made the
        // first of them out of something else.
        let is_flag = |node: &&Node| match **node {
            Node::Value(value) => self.function.ty(value).item() == Type::BOOL.item(),
            Node::Control(_) => true,
        };
        let condition = path.iter().take_while(is_flag).filter_map(definition).last();
        let is_origin = |inst: &&Inst| {
            matches!(inst.op, Op::Builtin(_) | Op::Subgroup(_) | Op::Atomic { .. } | Op::BufferLoad { .. })
        };
        (condition.map(|inst| inst.span), path.iter().rev().filter_map(definition).find(is_origin))
    }
}

/// An error for each condition that may keep some threads from a barrier.
pub(crate) fn check_barriers(function: &Function, workgroup_size: [u32; 3]) -> Vec<Diagnostic> {
    let analysis = Uniformity::of(function, workgroup_size);
    let (mut regions, mut conditions) = (FxHashSet::default(), FxHashSet::default());
    let mut errors = Vec::new();
    for &(barrier, control) in &analysis.barriers {
        if !analysis.causes.contains_key(&control) || !regions.insert(control) {
            continue;
        }
        let (condition, origin) = analysis.explain(control);
        if !conditions.insert(condition) {
            continue;
        }
        let is_its_array =
            |inst: &Inst| matches!(inst.op, Op::WorkgroupArray { .. }) && inst.span == barrier.span;
        let what = match barrier.op {
            Op::Barrier(_) if any_inst(&function.body.insts, is_its_array) => {
                "`workgroup_array`, which they clear together in each step of the loop"
            }
            Op::Barrier(_) => "barrier",
            _ => "cooperative-matrix operation",
        };
        let mut error = Diagnostic::error(
            codes::DIVERGENT_BARRIER,
            format!("some threads of the workgroup may not reach this {what}"),
        )
        .label(barrier.span, "every thread must get here")
        .help("move it out of the condition, and leave early only after the last one");
        if let Some(condition) = condition {
            error = error.label(condition, "this condition may differ between threads");
        }
        if let Some(origin) = origin {
            let why = match origin.op {
                Op::Builtin(_) => "the thread's id",
                Op::Subgroup(_) => "a subgroup operation",
                Op::Atomic { .. } => "the result of an atomic",
                _ => "memory that the shader writes to",
            };
            let is_inside = |outer: Span| {
                outer.file == origin.span.file && outer.range().contains(&origin.span.range().start)
            };
            error = match condition.is_some_and(is_inside) {
                true => error.note(format!("the condition depends on {why}")),
                false => error.label(origin.span, format!("it depends on {why}")),
            };
        }
        errors.push(error);
    }
    errors
}
