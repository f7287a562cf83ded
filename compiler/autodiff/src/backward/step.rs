//! The code that reverses one step of a loop, and the least state that it needs.

use super::replay::{Area, Unrepeatable, after_each_definition};
use super::sweep::{Adjoints, Sweep};
use crate::activity::ValueSet;
use crate::linear::{derivative_type, zero_derivative};
use crate::opaque::is_repeatable;
use crate::shaders::has_barriers;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Effects, Inst, Op, Place, Region, Type, Value};
use dreamc_passes::{Liveness, Places, prune, repair_scopes};
use rustc_hash::FxHashSet;

/// A loop's body as it is replayed: in the form of a `Repeat`'s, and without its effects.
pub(super) struct Replay {
    pub body: Region,
    /// True in the loop's last step. Like the body's parameters, it is given to each copy.
    pub is_last: Value,
    pub unrepeatable: Unrepeatable,
    /// What the loop writes, other than its own locals.
    pub written: FxHashSet<Area>,
    pub span: Span,
}

/// Templates for reversing a loop. They share the values of its body.
pub(super) struct Step {
    /// Runs one step forward and then in reverse. It uses the step number and the `taped` values; or,
    /// if it cannot be taped, the whole state.
    pub reverse: Region,
    /// Carried parameters, values read from arrays that the loop writes, and the branches around those.
    pub taped: Vec<(Value, Span)>,
    /// False if an inner loop needs an array that this one writes.
    pub can_be_taped: bool,
    /// Takes the step number and the needed parameters, and yields their next values.
    pub advance: Region,
    /// The arrays that the loop writes and that a replay needs.
    pub arrays: Vec<Value>,
    /// The arrays that the loop only reads, that a replay needs, and that later code overwrites.
    pub overwritten_arrays: Vec<Value>,
    /// If `reverse` serves busy steps alone: the value that only those define.
    pub marker: Option<Value>,
}

impl Step {
    /// Whether it needs nothing but carried values. A branch's condition may be taped although no array is.
    pub(super) fn tapes_only_state(&self) -> bool {
        self.arrays.is_empty() && self.taped.iter().all(|(value, _)| self.advance.params.contains(value))
    }
}

impl Sweep<'_> {
    /// Each of `carried` is `(parameter, next, variable)`, and the variable holds its adjoint between
    /// steps. Also gives a variable for each outer value, in which the steps sum its adjoint.
    pub(super) fn transpose_step(
        &mut self,
        body: Region,
        carried: &[(Value, Value, Value)],
    ) -> Result<(Region, Vec<(Value, Value)>), Diagnostic> {
        let overwritten = std::mem::take(&mut self.overwritten);
        let span = self.builder.span;
        self.builder.open();
        let mut adjoints = Adjoints::default();
        for &(_, next, variable) in carried {
            let adjoint = self.builder.get(variable);
            self.accumulate(&mut adjoints, next, adjoint);
        }
        let forward = self.reverse(body.insts, &mut adjoints)?;
        self.builder.span = span;
        for &(param, _, variable) in carried {
            let adjoint =
                adjoints.swap_remove(&param).unwrap_or_else(|| zero_derivative(self.builder, param));
            self.builder.set(variable, adjoint);
        }
        let sums = adjoints.into_iter().map(|(outer, change)| {
            let item = derivative_type(self.builder, outer);
            let (sum, first) = (self.builder.new_value(Place { item, len: 1 }), self.builder.i32(0));
            self.adjoint_places.insert(sum);
            self.add_to_cell(sum, first, change);
            (outer, sum)
        });
        let sums = sums.collect();
        let mut step = self.builder.close(Vec::new(), Vec::new());
        step.insts.splice(0..0, forward);
        self.overwritten = overwritten;
        Ok((repair_scopes(self.builder, step), sums))
    }

    /// Cuts `reverse` and the replayed body down to what the gradient needs.
    pub(super) fn minimise(
        &mut self,
        replay: &Replay,
        mut reverse: Region,
        marker: Option<Value>,
    ) -> Result<Step, Diagnostic> {
        let is_written = |root: &Value| replay.written.contains(&Area::Root(*root));
        let mut taped: Vec<(Value, Span)> =
            replay.body.params[1..].iter().map(|&param| (param, replay.span)).collect();
        let params = taped.len();
        let mut defined = ValueSet::default();
        find_tapable(&replay.body, &is_written, &mut defined, &mut taped);

        let mut from_tape = reverse.clone();
        let external: ValueSet = taped[params..].iter().map(|(value, _)| *value).collect();
        after_each_definition(self.builder, &mut from_tape, &mut |builder, value| {
            if external.contains(value) {
                *value = builder.values_like(&[*value])[0];
            }
        });
        let mut live = self.prune_reverse(replay, &mut from_tape);
        let can_be_taped = !live.places_read.iter().any(is_written);
        if can_be_taped {
            reverse = from_tape;
        } else {
            live = self.prune_reverse(replay, &mut reverse);
            taped.truncate(params);
        }
        let mut seen = ValueSet::default();
        taped.retain(|(value, _)| live.values.contains(value) && seen.insert(*value));

        seen.extend(marker);
        let (advance, advancing) = self.prune_advance(replay, &seen, &live);
        let changed = self.overwritten.union(&replay.written).copied().collect();
        for code in [(&reverse, &live), (&advance, &advancing)] {
            replay.unrepeatable.check(&self.subject, self.builder, code, &changed, replay.span)?;
        }
        let mut read: Vec<Value> = live.places_read.union(&advancing.places_read).copied().collect();
        read.sort();
        let (arrays, mut others): (Vec<Value>, Vec<Value>) = read.into_iter().partition(is_written);
        others.retain(|&root| self.overwritten.contains(&Area::Root(root)));
        Ok(Step { reverse, taped, can_be_taped, advance, arrays, overwritten_arrays: others, marker })
    }

    fn prune(
        &self,
        replay: &Replay,
        code: &mut Region,
        places: &Places,
        essential: impl Fn(&Inst) -> bool,
    ) -> Liveness {
        match self.subject.threads {
            Some(threads) => {
                threads.prune(self.builder, code, places, has_barriers(&replay.body.insts), essential)
            }
            None => prune(self.builder, code, places, essential),
        }
    }

    fn prune_reverse(&self, replay: &Replay, code: &mut Region) -> Liveness {
        let places = Places::of(self.builder, &code.insts);
        self.prune(replay, code, &places, |inst| match inst.op {
            Op::Store => self.adjoint_places.contains(&inst.args[0]),
            Op::Call(callee) => !is_repeatable(self.subject.module, callee),
            _ => self.builder.effects(inst).contains(Effects::WRITES_BUFFER),
        })
    }

    /// The part of the body that `needed` values, and the arrays that `reverse` reads, depend on over
    /// any number of steps.
    fn prune_advance(
        &mut self,
        replay: &Replay,
        needed: &ValueSet,
        reverse: &Liveness,
    ) -> (Region, Liveness) {
        // A store to `sink` marks a value as needed where it is defined.
        let sink = self.builder.new_value(Place { item: Type::I32.item(), len: 1 });
        let mut body = replay.body.clone();
        after_each_definition(self.builder, &mut body, &mut |builder, value| {
            if needed.contains(value) {
                builder.set(sink, *value);
            }
        });
        let results = self.builder.values_like(&body.params[1..]);
        let yields = body.params[1..].iter().zip(&results).filter(|(param, _)| needed.contains(param));
        let yields = yields.map(|(_, &result)| result).collect();
        let args = self.builder.values_like(&body.params).into();
        let steps =
            Inst { op: Op::Repeat, args, results: results.into(), regions: vec![body], span: replay.span };
        let mut code = Region { params: Vec::new(), insts: vec![steps], yields };
        let places = Places::of(self.builder, &code.insts);
        let live = self.prune(replay, &mut code, &places, |inst| {
            let feeds_reverse =
                |root| reverse.places_read.contains(&root) && replay.written.contains(&Area::Root(root));
            places.written_by(self.builder, inst).any(|root| root == sink || feeds_reverse(root))
        });
        let empty = Region { params: replay.body.params[..1].to_vec(), ..Region::default() };
        let mut advance = code.insts.pop().map_or(empty, |mut steps| steps.regions.remove(0));
        remove_stores(&mut advance, sink);
        (advance, live)
    }
}

/// Lists the loads from written arrays outside inner loops, and the conditions of the branches around
/// them: a replay that took another branch would read a cell of the tape that was never written.
fn find_tapable(
    region: &Region,
    is_written: &impl Fn(&Value) -> bool,
    defined: &mut ValueSet,
    found: &mut Vec<(Value, Span)>,
) {
    for inst in &region.insts {
        let before = found.len();
        match inst.op {
            Op::Load if is_written(&inst.args[0]) => found.push((inst.results[0], inst.span)),
            Op::If => {
                inst.regions.iter().for_each(|inner| find_tapable(inner, is_written, defined, found));
                if found.len() > before && defined.contains(&inst.args[0]) {
                    found.push((inst.args[0], inst.span));
                }
            }
            _ => {}
        }
        defined.extend(inst.results.iter().copied());
    }
}

fn remove_stores(region: &mut Region, place: Value) {
    region.insts.retain(|inst| inst.op != Op::Store || inst.args[0] != place);
    region.insts.iter_mut().flat_map(|inst| &mut inst.regions).for_each(|inner| remove_stores(inner, place));
}
