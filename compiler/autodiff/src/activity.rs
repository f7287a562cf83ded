//! Which values carry a derivative. A place or buffer counts as one value, whichever cell is meant.

use crate::opaque::Opaque;
use crate::rules::varying_operands;
use dreamc_ir::{Differentiability, Function, Inst, Item, Module, Op, Role, TileOp, Type, Value, walk};
use dreamc_passes::Places;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) type ValueSet = FxHashSet<Value>;

/// The ways in which a derivative passes from value to value.
pub(crate) struct Flow {
    edges: Vec<(Value, Value)>,
    /// Results whose custom derivative does something even when no argument varies.
    always_varied: Vec<Value>,
}

/// Whether a value of this type can have a derivative.
pub(crate) fn can_vary(ty: Type) -> bool {
    ty.item().is_float() || matches!(ty.item(), Item::Buffer(_))
}

impl Flow {
    pub(crate) fn of(module: &Module, function: &Function, places: &Places) -> Self {
        let mut flow = Self { edges: Vec::new(), always_varied: Vec::new() };
        walk(&function.body.insts, &mut |inst| flow.add(module, function, places, inst));
        flow.edges.retain(|&(from, to)| {
            can_vary(function.ty(from)) && can_vary(function.ty(to)) && function.constant(from).is_none()
        });
        flow
    }

    fn add(&mut self, module: &Module, function: &Function, places: &Places, inst: &Inst) {
        match &inst.op {
            Op::Load => self.edges.push((places.root(inst.args[0]), inst.results[0])),
            Op::Store => self.edges.push((inst.args[2], places.root(inst.args[0]))),
            Op::BufferLoad { .. } | Op::Tile(TileOp::Load(_)) => {
                self.edges.push((inst.args[0], inst.results[0]))
            }
            Op::BufferStore { .. } | Op::Atomic { .. } | Op::Tile(TileOp::Store(_) | TileOp::AddTo(_)) => {
                self.edges.push((inst.args[inst.args.len() - 1], inst.args[0]))
            }
            Op::Subgroup(_) => self.edges.push((inst.args[0], inst.results[0])),
            Op::Loop | Op::Repeat => {
                for (initial, param, next, result) in inst.carried() {
                    self.edges.extend([(initial, param), (next, param), (param, result)]);
                }
            }
            Op::If | Op::Detached => {
                for region in &inst.regions {
                    self.edges.extend(region.yields.iter().copied().zip(inst.results.iter().copied()));
                }
            }
            Op::Call(callee) => {
                if let Differentiability::Marked(derivatives) = &module.functions[*callee].differentiability {
                    let output = self.add_call(function, places, inst, &derivatives.roles);
                    let acts = Opaque::of(module, inst).is_some_and(|call| call.backward_has_effects(module));
                    self.always_varied.extend(output.filter(|_| acts));
                }
            }
            Op::Layer(..) => {
                self.add_call(function, places, inst, &[]);
            }
            Op::Differentiate(request) => {
                self.add_call(function, places, inst, &request.roles);
            }
            _ => self.edges.extend(varying_operands(function, inst).map(|(_, arg)| (arg, inst.results[0]))),
        }
    }

    /// Joins every input to every output through the first output, and gives that one.
    fn add_call(
        &mut self,
        function: &Function,
        places: &Places,
        inst: &Inst,
        roles: &[Role],
    ) -> Option<Value> {
        let roles = roles.iter().copied().chain(std::iter::repeat(Role::Input));
        let varied = inst
            .args
            .iter()
            .copied()
            .zip(roles)
            .filter(|&(arg, role)| role != Role::Constant && !places.is_table(arg));
        let (in_places, others): (Vec<_>, Vec<_>) =
            varied.map(|(arg, _)| arg).partition(|&arg| function.ty(arg).as_place().is_some());
        let roots = in_places.into_iter().map(|place| places.root(place)).collect::<Vec<_>>();
        let floats = inst.results.iter().copied().filter(|&result| function.ty(result).is_float());
        let outputs: Vec<Value> = floats.chain(roots.iter().copied()).collect();
        let hub = *outputs.iter().find(|&&output| function.ty(output).item().is_float())?;
        self.edges.extend(others.into_iter().chain(roots).map(|input| (input, hub)));
        self.edges.extend(outputs.into_iter().map(|output| (hub, output)));
        Some(hub)
    }

    /// What depends on `inputs`.
    pub(crate) fn varied(&self, inputs: impl IntoIterator<Item = Value>) -> ValueSet {
        closure(self.edges.iter().copied(), inputs.into_iter().chain(self.always_varied.iter().copied()))
    }

    /// Whether what is written to `buffer` depends on what it held.
    pub(crate) fn returns_to(&self, buffer: Value) -> bool {
        let read = self.edges.iter().filter(|edge| edge.0 == buffer).map(|edge| edge.1);
        closure(self.edges.iter().copied(), read).contains(&buffer)
    }

    /// What `outputs` depend on.
    pub(crate) fn useful(&self, outputs: impl IntoIterator<Item = Value>) -> ValueSet {
        closure(self.edges.iter().map(|&(from, to)| (to, from)), outputs)
    }
}

pub(crate) fn closure(
    edges: impl Iterator<Item = (Value, Value)>,
    seeds: impl IntoIterator<Item = Value>,
) -> ValueSet {
    let mut successors: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    edges.for_each(|(from, to)| successors.entry(from).or_default().push(to));
    let mut found = ValueSet::default();
    let mut stack = Vec::from_iter(seeds);
    while let Some(value) = stack.pop() {
        if found.insert(value) {
            stack.extend(successors.get(&value).into_iter().flatten());
        }
    }
    found
}
