//! Turns a loop that gives each lane of a vector a new value into arithmetic on whole vectors.
//!
//! The step becomes the lane, and branches become selections. What the loop does besides stays in it.

use dreamc_ir::{
    Binary, Builder, Effects, Function, Inst, LaneOp, Op, Scalar, Substitution, Value, Vector, used_values,
};
use rustc_hash::{FxHashMap, FxHashSet};

const READS: Effects = Effects::READS_PLACE.union(Effects::READS_BUFFER);

/// `selects` is false where the side of a branch that is not taken must not run. Gives whether it changed anything.
pub fn vectorize_loops(function: &mut Function, selects: bool) -> bool {
    if !dreamc_ir::any_inst(&function.body.insts, |inst| inst.op == Op::Lanes(LaneOp::Insert)) {
        return false;
    }
    let mut used = used_values(&function.body.insts);
    used.extend(&function.body.yields);
    let mut changed = false;
    dreamc_ir::rewrite_function(function, |b, inst| {
        let count = b.integer(*inst.args.first().filter(|_| inst.op == Op::Repeat)?)?;
        let mut pass = Widen::new(b, inst, u32::try_from(count).ok().filter(|&count| count > 1)?, selects)?;
        let (mut kept, mut results) = (inst.clone(), inst.results.clone());
        kept.regions[0].walk_mut(&mut |inner| pass.read_from_start(inner));

        b.open();
        let wide = pass.results(b, inst);
        let code = b.close(Vec::new(), Vec::new());
        for (result, wide) in results.iter_mut().zip(wide).filter(|(result, _)| used.contains(*result)) {
            *result = wide.unwrap_or(*result);
        }
        if results != inst.results {
            changed = true;
            b.insts().extend(code.insts);
        }
        b.push(kept);
        Some(results)
    });
    changed
}

/// A carried vector of which step `k` writes lane `start + k` and no other.
#[derive(Clone, Copy, PartialEq)]
struct Swept {
    param: Value,
    initial: Value,
    start: u32,
}

struct Widen {
    len: u32,
    selects: bool,
    /// The values that are the step plus a constant.
    offsets: FxHashMap<Value, u32>,
    /// The swept vector that each value is a state of.
    states: FxHashMap<Value, Swept>,
    inside: FxHashSet<Value>,
    /// What an instruction may do and still give the same in every step.
    harmless: Effects,
    /// Copies, before the loop, of the values that are the same in every step.
    hoisted: Substitution,
    /// For a scalar, its values in all steps. For a state, what each step sees in its own lane.
    wide: Substitution,
}

impl Widen {
    /// `None` unless the loop sweeps a vector.
    fn new(function: &Function, repeat: &Inst, len: u32, selects: bool) -> Option<Self> {
        let body = &repeat.regions[0];
        let mut offsets = FxHashMap::from_iter([(body.params[0], 0)]);
        // For each state: the parameter that it comes from, and the lane that has been written since.
        let vectors = body.params.iter().filter(|&&param| function.ty(param).as_vector().is_some());
        let mut origins: FxHashMap<Value, (Value, Option<u32>)> =
            vectors.map(|&param| (param, (param, None))).collect();
        origins.keys().next()?;
        trace(function, &body.insts, &mut offsets, &mut origins);

        let swept = repeat.carried().filter_map(|(initial, param, next, _)| match origins.get(&next) {
            Some(&(origin, Some(start))) if origin == param => Some((param, Swept { param, initial, start })),
            _ => None,
        });
        let swept: FxHashMap<Value, Swept> = swept.collect();
        let states = origins.into_iter().filter_map(|(state, (origin, written))| {
            Some((state, *swept.get(&origin).filter(|it| written.is_none_or(|start| start == it.start))?))
        });
        let mut inside = FxHashSet::default();
        repeat.for_each_definition(&mut |value| _ = inside.insert(value));
        let states: FxHashMap<Value, Swept> = states.collect();
        let writes = dreamc_ir::any_inst(&body.insts, |inst| {
            inst.regions.is_empty() && !(READS | Effects::FAULTS).contains(function.effects(inst))
        });
        (!states.is_empty()).then(|| Self {
            harmless: if writes { Effects::empty() } else { READS },
            hoisted: Substitution::default(),
            len,
            selects,
            offsets,
            states,
            inside,
            wide: Substitution::default(),
        })
    }

    /// No earlier step wrote this step's lane, so reversing the loop need not keep the carried vector.
    fn read_from_start(&self, inst: &mut Inst) {
        if inst.op == Op::Lanes(LaneOp::Extract)
            && let Some(swept) = self.states.get(&inst.args[0])
            && swept.param == inst.args[0]
            && self.offsets.get(&inst.args[1]) == Some(&swept.start)
        {
            inst.args[0] = swept.initial;
        }
    }

    /// Each result of the loop, if whole vectors can give it.
    fn results(&mut self, b: &mut Builder, repeat: &Inst) -> Vec<Option<Value>> {
        let body = &repeat.regions[0];
        let steps = b.value(Op::Lanes(LaneOp::Iota), &[], Vector { scalar: Scalar::I32, len: self.len });
        self.wide.insert(body.params[0], steps);
        for param in &body.params {
            let lanes = self.states.get(param).and_then(|swept| self.slice(b, swept.initial, swept.start));
            self.wide.extend(lanes.map(|lanes| (*param, lanes)));
        }
        self.insts(b, &body.insts);
        let result = |(_, param, next, _)| {
            let (swept, lanes) = (self.states.get(&param)?, *self.wide.get(&next)?);
            self.wide.contains_key(&param).then(|| b.insert_slice(swept.initial, swept.start, lanes))
        };
        repeat.carried().map(result).collect()
    }

    fn slice(&self, b: &mut Builder, vector: Value, start: u32) -> Option<Value> {
        (start + self.len <= b.vector_type(vector).len).then(|| b.extract_slice(vector, start, self.len))
    }

    fn before_loop(&self, value: Value) -> Option<Value> {
        if self.inside.contains(&value) { self.hoisted.get(&value).copied() } else { Some(value) }
    }

    /// Such as the load of an activation's parameter.
    fn is_invariant(&self, function: &Function, inst: &Inst) -> bool {
        inst.regions.is_empty()
            && self.harmless.contains(function.effects(inst))
            && inst.args.iter().all(|&arg| self.before_loop(arg).is_some())
    }

    fn widened(&self, b: &mut Builder, value: Value) -> Option<Value> {
        let Some(value) = self.before_loop(value) else { return self.wide.get(&value).copied() };
        let like = Vector { scalar: b.ty(value).as_scalar()?, len: self.len };
        Some(b.splat_like(value, like.into()))
    }

    fn all_widened(&self, b: &mut Builder, values: &[Value]) -> Option<Vec<Value>> {
        values.iter().map(|&value| self.widened(b, value)).collect()
    }

    fn insts(&mut self, b: &mut Builder, insts: &[Inst]) {
        for inst in insts {
            b.span = inst.span;
            if self.is_invariant(b, inst) {
                let mut copy = b.copy_inst(None, &mut self.hoisted, inst);
                // It may come from a branch that proved its bounds.
                copy.op.set_in_range(false);
                b.push(copy);
                continue;
            }
            let results = match inst.op {
                Op::If => self.branch(b, inst),
                Op::Repeat => self.inner_loop(b, inst),
                _ => self.value(b, inst).map(|value| vec![Some(value)]),
            };
            for (&result, wide) in inst.results.iter().zip(results.unwrap_or_default()) {
                self.wide.extend(wide.map(|wide| (result, wide)));
            }
        }
    }

    fn value(&self, b: &mut Builder, inst: &Inst) -> Option<Value> {
        match inst.op {
            Op::Lanes(LaneOp::Extract) => {
                let (vector, start) = (inst.args[0], *self.offsets.get(&inst.args[1])?);
                match self.states.get(&vector) {
                    Some(swept) => self.wide.get(&vector).copied().filter(|_| swept.start == start),
                    None => self.slice(b, self.before_loop(vector)?, start),
                }
            }
            Op::Lanes(LaneOp::Insert) if self.states.contains_key(&inst.results[0]) => {
                self.widened(b, inst.args[2])
            }
            Op::PackHalves | Op::Pair(_) => None,
            _ if inst.op.is_arithmetic() && b.effects(inst) == Effects::empty() => {
                let ty = Vector { scalar: b.ty(inst.results[0]).as_scalar()?, len: self.len };
                let args = self.all_widened(b, &inst.args)?;
                Some(b.value(inst.op.clone(), &args, ty))
            }
            _ => None,
        }
    }

    fn branch(&mut self, b: &mut Builder, inst: &Inst) -> Option<Vec<Option<Value>>> {
        let condition = self.widened(b, inst.args[0]).filter(|_| self.selects)?;
        inst.regions.iter().for_each(|region| self.insts(b, &region.insts));
        let selected = |(position, result): (usize, &Value)| {
            (b.ty(*result).as_scalar().is_some() || self.states.contains_key(result)).then_some(())?;
            let sides = self.all_widened(b, &[0, 1].map(|side| inst.regions[side].yields[position]))?;
            Some(b.select(condition, sides[0], sides[1]))
        };
        Some(inst.results.iter().enumerate().map(selected).collect())
    }

    /// A loop of as many steps for every lane carries vectors in place of its scalars.
    fn inner_loop(&mut self, b: &mut Builder, inst: &Inst) -> Option<Vec<Option<Value>>> {
        let (count, body) = (inst.args[0], &inst.regions[0]);
        let carries_scalars = inst.results.iter().all(|&result| b.ty(result).as_scalar().is_some());
        (carries_scalars && !self.inside.contains(&count)).then_some(())?;
        let initial = self.all_widened(b, &inst.args[1..])?;
        let mut is_whole = false;
        let results = b.repeat(count, &initial, |b, step, carried| {
            let steps = self.widened(b, step);
            self.wide
                .extend(body.params.iter().copied().zip(steps.into_iter().chain(carried.iter().copied())));
            self.insts(b, &body.insts);
            self.all_widened(b, &body.yields).inspect(|_| is_whole = true).unwrap_or(carried.to_vec())
        });
        is_whole.then(|| results.into_iter().map(Some).collect())
    }
}

/// Follows the step's offsets and the states of the carried vectors through `insts`.
fn trace(
    function: &Function,
    insts: &[Inst],
    offsets: &mut FxHashMap<Value, u32>,
    origins: &mut FxHashMap<Value, (Value, Option<u32>)>,
) {
    let agreed = |x: Option<u32>, y: Option<u32>| (x.is_none() || y.is_none() || x == y).then_some(x.or(y));
    for inst in insts {
        match inst.op {
            Op::Binary(Binary::Add) => {
                let added = function.integer(inst.args[1]).and_then(|added| u16::try_from(added).ok());
                let sum =
                    offsets.get(&inst.args[0]).zip(added).map(|(offset, added)| offset + u32::from(added));
                offsets.extend(sum.map(|sum| (inst.results[0], sum)));
            }
            Op::Lanes(LaneOp::Insert) => {
                let state = origins.get(&inst.args[0]).zip(offsets.get(&inst.args[1]));
                let next = state
                    .and_then(|(&(origin, written), &lane)| Some((origin, agreed(written, Some(lane))?)));
                origins.extend(next.map(|next| (inst.results[0], next)));
            }
            Op::If => {
                inst.regions.iter().for_each(|region| trace(function, &region.insts, offsets, origins));
                for (position, &result) in inst.results.iter().enumerate() {
                    let [yes, no] =
                        [0, 1].map(|side| origins.get(&inst.regions[side].yields[position]).copied());
                    let both = yes.zip(no).filter(|(yes, no)| yes.0 == no.0);
                    origins.extend(both.and_then(|(yes, no)| Some((result, (yes.0, agreed(yes.1, no.1)?)))));
                }
            }
            _ => {}
        }
    }
}
