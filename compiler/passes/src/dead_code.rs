//! Removes what nothing needs: instructions, results of branches, carried values, and stores to
//! places that are never read.

use crate::{Places, Settings};
use dreamc_ir::{Effects, Function, Inst, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn remove_dead_code(function: &mut Function, settings: Settings) {
    let mut body = std::mem::take(&mut function.body);
    let places = Places::of(function, &body.insts);
    prune(function, &mut body, &places, |inst| {
        let effects = function.effects(inst);
        match inst.op {
            Op::Store if !places.is_local(inst.args[0]) => true,
            // An endless loop is a fault of its own kind.
            Op::Loop => settings.keep_faults,
            _ if effects.intersects(Effects::WRITES_BUFFER | Effects::OBSERVABLE) => true,
            _ => settings.keep_faults && effects.intersects(Effects::FAULTS | Effects::READS_BUFFER),
        }
    });
    function.body = body;
}

/// What the code that [`prune`] kept still uses.
#[derive(Default)]
pub struct Liveness {
    /// Those defined outside the region too.
    pub values: FxHashSet<Value>,
    /// The roots of the places that it reads.
    pub places_read: FxHashSet<Value>,
}

/// Keeps only what `region`'s yields and its `essential` instructions need. Any other write to a
/// place stays only if kept code reads that place.
pub fn prune(
    function: &Function,
    region: &mut Region,
    places: &Places,
    essential: impl Fn(&Inst) -> bool,
) -> Liveness {
    let mut graph = Graph::default();
    graph.add(function, places, &region.insts, None);
    let mut kept = vec![false; graph.insts.len()];
    let mut live = Liveness::default();
    let mut insts: Vec<usize> = (0..kept.len()).filter(|&at| essential(graph.insts[at].0)).collect();
    let mut values = region.yields.clone();
    loop {
        if let Some(value) = values.pop() {
            if live.values.insert(value)
                && let Some(&(at, position)) = graph.definitions.get(&value)
            {
                insts.push(at);
                values.extend(position.into_iter().flat_map(|position| sources(graph.insts[at].0, position)));
            }
        } else if let Some(at) = insts.pop() {
            if !std::mem::replace(&mut kept[at], true) {
                let (inst, parent) = graph.insts[at];
                insts.extend(parent);
                values.extend(operands(inst));
                for root in places.read_by(function, inst).filter(|&root| live.places_read.insert(root)) {
                    insts.extend(graph.writers.get(&root).into_iter().flatten());
                }
            }
        } else {
            break;
        }
    }
    sweep(region, &mut kept.into_iter(), &live.values);
    live
}

#[derive(Default)]
struct Graph<'a> {
    /// Each instruction before those of its regions, with the position of the one that holds it.
    insts: Vec<(&'a Inst, Option<usize>)>,
    /// A value's instruction, and which of its results or carried values it is.
    definitions: FxHashMap<Value, (usize, Option<usize>)>,
    writers: FxHashMap<Value, Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn add(&mut self, function: &Function, places: &Places, insts: &'a [Inst], parent: Option<usize>) {
        for inst in insts {
            let at = self.insts.len();
            self.insts.push((inst, parent));
            self.definitions
                .extend(inst.results.iter().enumerate().map(|(k, &result)| (result, (at, Some(k)))));
            for root in places.written_by(function, inst) {
                self.writers.entry(root).or_default().push(at);
            }
            for region in &inst.regions {
                let steps = usize::from(inst.op == Op::Repeat);
                let params = region.params.iter().enumerate();
                self.definitions.extend(params.map(|(k, &param)| (param, (at, k.checked_sub(steps)))));
                self.add(function, places, &region.insts, Some(at));
            }
        }
    }
}

/// What an instruction needs to run at all.
fn operands(inst: &Inst) -> impl Iterator<Item = Value> {
    let operands = match inst.op {
        Op::Loop => &inst.regions[0].yields[..1],
        Op::Repeat => &inst.args[..1],
        _ => &inst.args[..],
    };
    operands.iter().copied()
}

/// What one result of a branch or loop needs.
fn sources(inst: &Inst, position: usize) -> Vec<Value> {
    if inst.is_loop() {
        return <[Value; 4]>::from(inst.carried_at(position)).to_vec();
    }
    inst.regions.iter().map(|region| region.yields[position]).collect()
}

fn sweep(region: &mut Region, kept: &mut impl Iterator<Item = bool>, live: &FxHashSet<Value>) {
    region.insts.retain_mut(|inst| {
        let keep = kept.next() == Some(true);
        inst.regions.iter_mut().for_each(|region| sweep(region, kept, live));
        if keep && !inst.regions.is_empty() {
            let wanted: Vec<bool> = inst.results.iter().map(|result| live.contains(result)).collect();
            inst.retain_results(&wanted);
        }
        keep
    });
}
