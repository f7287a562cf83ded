//! Finds the buffers that a routine may write to, by following each write back to where its buffer came from.
//!
//! It tells neither the calls of one function apart nor the objects of one layout, so it may find too many.

use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Function, FunctionId, GlobalId, HeapLayoutId, Inst, Item, Module, Op, Value, walk};
use dreamc_plan::Contract;
use dreamc_runtime::host::Routine;
use rustc_hash::{FxHashMap, FxHashSet};

/// The library's functions whose last two parameters are a shader and the object that holds its arguments.
const LAUNCHERS: [&str; 3] = ["dispatch_shader", "enqueue_shader", "encode_shader"];

/// Something that may hold a buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// A leaf of the routine's arguments.
    Argument(u32),
    Value(FunctionId, Value),
    Result(FunctionId, usize),
    Field(HeapLayoutId, u32),
    Global(GlobalId),
    /// A parameter of a shader's function.
    ShaderParameter(usize, usize),
    /// A parameter, and a result, of any function that is called through its address.
    IndirectParameter(usize),
    IndirectResult(usize),
    Written,
}

struct Flows<'a> {
    module: &'a Module,
    /// Where the buffers of each node may come from.
    sources: FxHashMap<Node, Vec<Node>>,
    /// Whether some launch has a shader or arguments that could not be traced, as that of a future that is kept.
    has_unknown_launch: bool,
}

/// Leaves of the arguments of `module`'s routine.
pub(super) fn written_arguments(module: &Module) -> Result<FxHashSet<usize>, Diagnostic> {
    let mut flows = Flows { module, sources: FxHashMap::default(), has_unknown_launch: false };
    module.reachable(module.host_roots()).into_iter().for_each(|function| flows.follow(function));
    for (number, shader) in module.shaders.iter().enumerate() {
        let contract = Contract::of(module, shader)?;
        let given =
            &contract.layout.fields[..contract.layout.fields.len() - usize::from(module.has_report(shader))];
        let layout = module.heap_layouts().find(|(_, layout)| layout.fields == given);
        for usage in contract.buffers.iter().filter(|usage| usage.access.writes()) {
            flows.add(Node::ShaderParameter(number, usage.parameter), Node::Written, false);
            if let Some((layout, _)) = layout.filter(|_| flows.has_unknown_launch) {
                flows.add(Node::Field(layout, usage.parameter as u32), Node::Written, false);
            }
        }
    }
    let (mut pending, mut written) = (vec![Node::Written], FxHashSet::default());
    while let Some(node) = pending.pop() {
        pending.extend(flows.sources.remove(&node).into_iter().flatten());
        if let Node::Argument(leaf) = node {
            written.insert(leaf as usize);
        }
    }
    Ok(written)
}

/// The operands that a host function writes to.
fn written_operands(name: &str) -> &'static [usize] {
    match name {
        "gpu_buffer_write" => &[0],
        "gpu_record_clear" | "gpu_record_addition" => &[1],
        "gpu_tape_watch" => &[2],
        "gpu_record_copy" => &[3],
        "gpu_tape_watch_layer" => &[4, 5],
        _ => &[],
    }
}

impl Flows<'_> {
    /// Buffers pass both ways between two names of one place.
    fn add(&mut self, from: Node, to: Node, is_place: bool) {
        self.sources.entry(to).or_default().push(from);
        if is_place {
            self.sources.entry(from).or_default().push(to);
        }
    }

    /// The shader that `inst` launches, and the object that holds its arguments.
    fn launch(&self, inst: &Inst) -> Option<(Value, Value)> {
        let is_launch = match &inst.op {
            Op::Call(callee) => is_launcher(&self.module.functions[*callee]),
            Op::Host(name) => matches!(&**name, "gpu_dispatch" | "gpu_record_dispatch"),
            _ => false,
        };
        // Only `gpu_dispatch` has an operand after them.
        let after = usize::from(matches!(&inst.op, Op::Host(name) if &**name == "gpu_dispatch"));
        let last = inst.args.len().checked_sub(2 + after).filter(|_| is_launch)?;
        Some((inst.args[last], inst.args[last + 1]))
    }

    fn follow(&mut self, id: FunctionId) {
        let module = self.module;
        let function = &module.functions[id];
        let (mut fresh, mut launched, mut arguments) = (FxHashSet::default(), FxHashMap::default(), None);
        walk(&function.body.insts, &mut |inst| match (&inst.op, self.launch(inst)) {
            (Op::New(_), _) => _ = fresh.insert(inst.results[0]),
            (Op::Host(name), _) if **name == *Routine::ARGUMENTS => arguments = Some(inst.results[0]),
            (_, Some((shader, object))) => match function.integer(shader).filter(|_| fresh.contains(&object))
            {
                Some(shader) => _ = launched.insert(object, shader as usize),
                None => self.has_unknown_launch |= !is_launcher(function),
            },
            _ => {}
        });

        let node = |value: Value| Node::Value(id, value);
        let is_place = |value: Value| function.ty(value).as_place().is_some();
        let holds_buffers = |&value: &Value| matches!(function.ty(value).item(), Item::Buffer(_));
        let buffers = |values: &[Value]| {
            Vec::from_iter(values.iter().copied().enumerate().filter(|it| holds_buffers(&it.1)))
        };
        for (k, value) in buffers(&function.body.yields) {
            self.add(node(value), Node::Result(id, k), false);
        }
        walk(&function.body.insts, &mut |inst| {
            let (args, results) = (buffers(&inst.args), buffers(&inst.results));
            let mut edges: Vec<(Node, Node, bool)> = Vec::new();
            match inst.op {
                Op::Call(callee) => {
                    let params = &module.functions[callee].body.params;
                    edges.extend(
                        args.iter().map(|&(k, it)| (node(it), Node::Value(callee, params[k]), is_place(it))),
                    );
                    edges.extend(results.iter().map(|&(k, it)| (Node::Result(callee, k), node(it), false)));
                }
                Op::CallIndirect => {
                    edges.extend(
                        args.iter().map(|&(k, it)| (node(it), Node::IndirectParameter(k - 1), is_place(it))),
                    );
                    edges.extend(results.iter().map(|&(k, it)| (Node::IndirectResult(k), node(it), false)));
                }
                Op::FunctionAddress(callee) => {
                    let target = &module.functions[callee];
                    for (k, &param) in target.body.params.iter().enumerate() {
                        if matches!(target.ty(param).item(), Item::Buffer(_)) {
                            let is_place = target.ty(param).as_place().is_some();
                            edges.push((Node::IndirectParameter(k), Node::Value(callee, param), is_place));
                        }
                    }
                    let results = 0..target.body.yields.len();
                    edges.extend(results.map(|k| (Node::Result(callee, k), Node::IndirectResult(k), false)));
                }
                Op::Host(ref name)
                    if !["gpu_buffer_slice", "gpu_buffer_as_floats", "gpu_buffer_regrouped"]
                        .contains(&&**name) =>
                {
                    edges.extend(
                        written_operands(name).iter().map(|&k| (node(inst.args[k]), Node::Written, false)),
                    );
                }
                Op::Field { layout, field } | Op::Element { layout, field } => {
                    edges.extend(results.iter().map(|&(_, place)| match launched.get(&inst.args[0]) {
                        Some(&shader) => (node(place), Node::ShaderParameter(shader, field as usize), false),
                        None if arguments == Some(inst.args[0]) => {
                            (Node::Argument(field), node(place), false)
                        }
                        None => (Node::Field(layout, field), node(place), true),
                    }));
                }
                Op::Global(global) => {
                    edges.extend(results.iter().map(|&(_, it)| (Node::Global(global), node(it), true)))
                }
                Op::Store => {
                    edges.extend(args.first().map(|&(_, place)| (node(inst.args[2]), node(place), false)))
                }
                _ if inst.regions.is_empty() => {
                    for (&(_, from), &(_, to)) in
                        args.iter().flat_map(|from| results.iter().map(move |to| (from, to)))
                    {
                        edges.push((node(from), node(to), is_place(from) && is_place(to)));
                    }
                }
                // What a branch yields, and what a loop carries, come last in each list.
                _ => {
                    for region in &inst.regions {
                        for from in [&inst.args[..], &region.yields] {
                            for to in [&inst.results[..], &region.params] {
                                let pairs =
                                    from.iter().rev().zip(to.iter().rev()).filter(|it| holds_buffers(it.0));
                                edges
                                    .extend(pairs.map(|(&from, &to)| (node(from), node(to), is_place(from))));
                            }
                        }
                    }
                }
            }
            edges.into_iter().for_each(|(from, to, is_place)| self.add(from, to, is_place));
        });
    }
}

fn is_launcher(function: &Function) -> bool {
    function.origin == dreamc_diagnostics::Origin::Library && LAUNCHERS.contains(&function.name.as_str())
}
