//! Which buffers a shader reads and writes, and which of them flow into which.

use dreamc_ir::{
    AtomicOp, Binary, Effects, Function, Inst, LayerOp, Module, Op, Shader, SubgroupOp, TileOp, Value,
    used_values,
};
use dreamc_plan::Contract;
use rustc_hash::{FxHashMap, FxHashSet};

/// Buffers are numbered as the contract's are.
pub(super) struct Flows {
    pub buffers: Vec<Flow>,
    /// Whether a second run would leave the same values, but for the rounding of sums.
    pub is_repeatable: bool,
    /// The parameters of the shader's function that decide where it stores.
    pub deciders: Vec<usize>,
}

/// What a shader does with one buffer.
#[derive(Default)]
pub(super) struct Flow {
    pub reads: bool,
    pub writes: bool,
    pub is_atomic: bool,
    /// Whether it replaces floats, rather than only adding to them.
    pub stores_floats: bool,
    /// What the floats that it writes are made from.
    pub floats: Sources,
    /// What the integers that it writes carry. One that only counts or picks carries nothing.
    pub integers: Sources,
    /// What those integers are made from, casts included.
    pub casts: Sources,
    /// The two terms of each sum of integers that goes into its floats, and into its integers. If both are cast from
    /// watched values, it is a sum in fixed point.
    pub float_sums: Vec<[Sources; 2]>,
    pub integer_sums: Vec<[Sources; 2]>,
}

/// The buffers whose floats, and whose integers, are used.
#[derive(Default)]
pub(super) struct Sources {
    pub floats: Vec<usize>,
    pub integers: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Value(Value),
    /// The floats of a buffer or workgroup array, or its integers.
    Memory(Value, bool),
    /// Whether the code in a branch or loop runs.
    Control(usize),
    /// Where the shader stores.
    Addresses,
    /// An addition of integers, by its position in [`Graph::sums`].
    Sum(usize),
    /// What is handed over by the other threads of a subgroup.
    Subgroup,
}

/// An atomic or a subgroup sum has its operand as both terms, since the other is that of another thread.
struct Sum {
    terms: [Value; 2],
    is_across_threads: bool,
}

/// How one node depends on another, strongest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Edge {
    Data,
    /// A float becomes a whole number.
    Rounding,
    /// Through an index or a condition.
    Choice,
}

struct Graph<'a> {
    function: &'a Function,
    used: FxHashSet<Value>,
    edges: FxHashMap<Node, Vec<(Node, Edge)>>,
    /// For a row of a place, that place.
    roots: FxHashMap<Value, Value>,
    flows: FxHashMap<Value, Flow>,
    sums: Vec<Sum>,
    /// The results of multiplications and of shifts to the left.
    products: FxHashSet<Value>,
    /// The buffers whose atomics show the order of the threads.
    ordered: FxHashSet<Value>,
    controls: usize,
}

impl Flows {
    /// It recurses over the shader's nesting.
    pub fn of(module: &Module, shader: &Shader, contract: &Contract) -> Self {
        let function = &module.functions[shader.function];
        let (edges, roots, flows, sums, products, ordered) = Default::default();
        let used = used_values(&function.body.insts);
        let mut graph = Graph { function, used, edges, roots, flows, sums, products, ordered, controls: 0 };
        graph.insts(&function.body.insts, Node::Control(0));

        let params = &function.body.params;
        let mut buffers: Vec<Value> = contract.buffers.iter().map(|usage| params[usage.parameter]).collect();
        if let Some(report) = module.has_report(shader).then(|| buffers.pop()).flatten() {
            graph.ordered.remove(&report);
        }
        let slopes = dreamc_autodiff::custom_flows(module, shader);
        let flow = |(number, &buffer): (usize, &Value)| {
            let sources = |node, weakest| {
                let found = graph.ancestors(node, weakest);
                let [floats, integers] = [true, false].map(|is_float| {
                    (0..buffers.len())
                        .filter(|&k| found.contains(&Node::Memory(buffers[k], is_float)))
                        .collect()
                });
                Sources { floats, integers }
            };
            let nodes = [true, false].map(|is_float| Node::Memory(buffer, is_float));
            let [float_sums, integer_sums] = nodes.map(|node| {
                let terms = |sum: &Sum| sum.terms.map(|term| sources(graph.node(term), Edge::Rounding));
                graph.shared_sums(node).map(terms).collect()
            });
            // In a differentiable shader, what a derivative does not pass through has no slope by design.
            let (floats, integers) = if shader.is_differentiable {
                (Edge::Data, Edge::Data)
            } else {
                (Edge::Choice, Edge::Rounding)
            };
            let (mut floats, integers) = (sources(nodes[0], floats), sources(nodes[1], integers));
            let casts = sources(nodes[1], Edge::Rounding);
            // A custom derivative may have a slope where the value has none, and only the shader's source shows that.
            if let Some(sources) = slopes.as_ref().and_then(|slopes| slopes.get(number)) {
                floats.floats.extend(
                    sources.iter().filter(|source| !floats.floats.contains(source)).collect::<Vec<_>>(),
                );
            }
            Flow {
                floats,
                integers,
                casts,
                float_sums,
                integer_sums,
                ..graph.flows.remove(&buffer).unwrap_or_default()
            }
        };
        let flows = buffers.iter().enumerate().map(flow).collect();
        let addresses = graph.ancestors(Node::Addresses, Edge::Choice);
        Self {
            buffers: flows,
            is_repeatable: graph.ordered.is_empty(),
            deciders: (0..params.len()).filter(|&k| addresses.contains(&Node::Value(params[k]))).collect(),
        }
    }
}

impl Graph<'_> {
    fn ancestors(&self, node: Node, weakest: Edge) -> FxHashSet<Node> {
        let (mut found, mut pending) = (FxHashSet::default(), vec![node]);
        while let Some(node) = pending.pop() {
            let edges = self.edges.get(&node).into_iter().flatten().filter(|(_, edge)| *edge <= weakest);
            pending.extend(edges.map(|&(source, _)| source).filter(|&source| found.insert(source)));
        }
        found
    }

    /// The sums in `memory` that were in memory or in other threads as integers. The rest are a thread's own arithmetic.
    fn shared_sums(&self, memory: Node) -> impl Iterator<Item = &Sum> {
        let is_shared = |node: &Node| matches!(node, Node::Memory(_, false) | Node::Subgroup);
        let found = self.ancestors(memory, Edge::Data);
        let stored = found.iter().chain([&memory]).filter(|node| is_shared(node));
        let stored: FxHashSet<Node> = stored.flat_map(|&node| self.ancestors(node, Edge::Rounding)).collect();
        let counts = move |&(number, sum): &(usize, &Sum)| {
            let (node, earlier) = (Node::Sum(number), |term| self.ancestors(self.node(term), Edge::Data));
            let is_loaded = |&term: &Value| earlier(term).iter().any(is_shared);
            let is_total = |&term: &Value| !self.products.contains(&term) && earlier(term).contains(&node);
            // `row * width + column` packs two indices, but `total += weight * term` adds up.
            let packs = || {
                sum.terms.iter().any(|term| self.products.contains(term)) && !sum.terms.iter().any(is_total)
            };
            let is_used = found.contains(&node) && (sum.is_across_threads || sum.terms.iter().any(is_loaded));
            (is_used || stored.contains(&node)) && (sum.is_across_threads || !packs())
        };
        self.sums.iter().enumerate().filter(counts).map(|(_, sum)| sum)
    }

    /// Notes what `inst` does to integers, and gives the node that stands for that.
    fn integer_node(&mut self, inst: &Inst) -> Option<Node> {
        let last = *inst.args.last().filter(|&&last| !self.function.ty(last).is_float())?;
        let (terms, is_across_threads) = match inst.op {
            Op::Binary(Binary::Add | Binary::Subtract) => ([inst.args[0], last], false),
            Op::Atomic { op: AtomicOp::Add | AtomicOp::Subtract, .. }
            | Op::Subgroup(SubgroupOp::Add | SubgroupOp::PrefixAdd) => ([last; 2], true),
            Op::Subgroup(_) if self.moves_integers(inst) => return Some(Node::Subgroup),
            Op::Binary(Binary::Multiply | Binary::ShiftLeft) => {
                self.products.insert(inst.results[0]);
                return None;
            }
            _ => return None,
        };
        self.sums.push(Sum { terms, is_across_threads });
        Some(Node::Sum(self.sums.len() - 1))
    }

    fn node(&self, value: Value) -> Node {
        Node::Value(self.roots.get(&value).copied().unwrap_or(value))
    }

    fn link(&mut self, node: Node, source: Node, edge: Edge) {
        self.edges.entry(node).or_default().push((source, edge));
    }

    fn link_values(&mut self, value: Value, source: Value, edge: Edge) {
        self.link(self.node(value), self.node(source), edge);
    }

    fn insts(&mut self, insts: &[Inst], control: Node) {
        for inst in insts {
            if !inst.regions.is_empty() {
                self.regions(inst, control);
                continue;
            }
            if inst.op == Op::Slice {
                let root = self.roots.get(&inst.args[0]).copied().unwrap_or(inst.args[0]);
                self.roots.insert(inst.results[0], root);
            }
            let mut targets: Vec<Node> = inst.results.iter().map(|&result| self.node(result)).collect();
            if inst.op == Op::Store || inst.op.is_call() {
                let places = inst.args.iter().filter(|&&arg| self.function.ty(arg).as_place().is_some());
                targets.extend(places.map(|&place| self.node(place)));
            }
            let mut sources = vec![(control, Edge::Choice)];
            sources.extend(self.integer_node(inst).map(|node| (node, Edge::Data)));
            for (position, &arg) in inst.args.iter().enumerate() {
                match self.function.ty(arg).as_buffer() {
                    Some(_) => self.access(inst, arg, control, &mut sources, &mut targets),
                    None => sources.push((self.node(arg), self.edge(inst, position))),
                }
            }
            targets.into_iter().for_each(|target| self.edges.entry(target).or_default().extend(&sources));
        }
    }

    fn regions(&mut self, inst: &Inst, outer: Node) {
        self.controls += 1;
        let control = Node::Control(self.controls);
        self.link(control, outer, Edge::Choice);
        self.link(control, self.node(inst.decider()), Edge::Choice);
        for (position, &result) in inst.results.iter().enumerate() {
            self.link(Node::Value(result), control, Edge::Choice);
            if inst.is_loop() {
                let (initial, param, next, _) = inst.carried_at(position);
                for (value, source) in [(param, initial), (param, next), (result, param)] {
                    self.link_values(value, source, Edge::Data);
                }
            } else {
                let sides = inst.regions.iter();
                sides.for_each(|side| self.link_values(result, side.yields[position], Edge::Data));
            }
        }
        inst.regions.iter().for_each(|region| self.insts(&region.insts, control));
    }

    fn edge(&self, inst: &Inst, operand: usize) -> Edge {
        match (&inst.op, operand) {
            (Op::Compare(_) | Op::Index { .. }, _)
            | (Op::Select, 0)
            | (Op::Load | Op::Store | Op::Slice | Op::Subgroup(_), 1)
            | (Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Atomic { .. }, 1 | 2) => Edge::Choice,
            // A differentiable shader has detached it, or it would have been refused.
            _ if dreamc_autodiff::picks_float(self.function, inst) => Edge::Choice,
            (Op::Lanes(_) | Op::Tile(_), _)
                if !self.function.ty(inst.args[operand]).is_float() && !self.moves_integers(inst) =>
            {
                Edge::Choice
            }
            (Op::Convert(to), _) if !to.is_float() && self.function.ty(inst.args[0]).is_float() => {
                Edge::Rounding
            }
            _ => Edge::Data,
        }
    }

    /// Whether what `inst` gives, or else what it writes, is no float.
    fn moves_integers(&self, inst: &Inst) -> bool {
        let data = inst.results.first().or(inst.args.last());
        !matches!(inst.op, Op::Layer(..)) && data.is_some_and(|&data| !self.function.ty(data).is_float())
    }

    fn access(
        &mut self,
        inst: &Inst,
        buffer: Value,
        control: Node,
        sources: &mut Vec<(Node, Edge)>,
        targets: &mut Vec<Node>,
    ) {
        if matches!(inst.op, Op::BufferLength | Op::PairBuffers) {
            return;
        }
        let is_float = !self.moves_integers(inst);
        let is_atomic = matches!(
            inst.op,
            Op::Atomic { .. } | Op::Tile(TileOp::AddTo(_)) | Op::Layer(LayerOp::Accumulate, _)
        );
        let writes = !inst.op.is_call() && self.function.effects(inst).contains(Effects::WRITES_BUFFER);
        let reads = !writes || inst.results.iter().any(|result| self.used.contains(result));
        let exchanges =
            matches!(inst.op, Op::Atomic { op: AtomicOp::Exchange | AtomicOp::CompareExchange, .. });
        if exchanges || is_atomic && reads {
            self.ordered.insert(buffer);
        }
        if let Op::BufferStore { .. } = inst.op {
            for source in [control, self.node(inst.args[1]), self.node(inst.args[2])] {
                self.link(Node::Addresses, source, Edge::Choice);
            }
        }
        // The value that a minimum or maximum leaves may be the one that it found.
        let depends = reads || dreamc_autodiff::picks_float(self.function, inst);
        sources.extend(depends.then_some((Node::Memory(buffer, is_float), Edge::Data)));
        targets.extend(writes.then_some(Node::Memory(buffer, is_float)));
        let flow = self.flows.entry(buffer).or_default();
        flow.reads |= reads;
        flow.writes |= writes;
        flow.is_atomic |= is_atomic;
        flow.stores_floats |= writes && is_float && !is_atomic;
    }
}
