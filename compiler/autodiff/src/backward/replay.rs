//! Makes a loop's body safe to run again: what acts outside the function happens in the first run only.

use crate::codes;
use crate::opaque::{acts_outside, is_repeatable, written_arguments};
use crate::subject::Subject;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Builder, Function, Inst, Op, Region, Substitution, TileOp, Value, walk};
use dreamc_passes::Liveness;
use rustc_hash::FxHashSet;

/// Memory that a write may change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Area {
    /// A local, a parameter's place, or a buffer.
    Root(Value),
    Heap,
}

pub(super) fn area(subject: &Subject, function: &Function, place: Value) -> Area {
    let root = subject.places.root(place);
    let is_buffer = function.ty(root).as_buffer().is_some();
    if is_buffer || subject.places.is_local(root) || function.body.params.contains(&root) {
        Area::Root(root)
    } else {
        Area::Heap
    }
}

pub(super) fn runs_once(subject: &Subject, function: &Function, inst: &Inst) -> bool {
    match inst.op {
        Op::Call(callee) => !is_repeatable(subject.module, callee),
        Op::Store => area(subject, function, inst.args[0]) == Area::Heap,
        ref op => acts_outside(op),
    }
}

/// The roots of the places that `inst` itself may write.
fn places_written(subject: &Subject, function: &Function, inst: &Inst) -> impl Iterator<Item = Value> {
    let written = match inst.op {
        Op::Store => vec![inst.args[0]],
        ref op if op.is_call() => written_arguments(subject.module, function, inst),
        _ => Vec::new(),
    };
    written.into_iter().map(|place| subject.places.root(place))
}

/// Adds what `inst` and its regions may write, other than their own locals.
pub(super) fn note_writes(
    subject: &Subject,
    function: &Function,
    inst: &Inst,
    written: &mut FxHashSet<Area>,
) {
    // The strings that printing builds on the heap are its own.
    let prints = inst.op == Op::If && subject.debugging.contains(&inst.args[0]);
    let heap_was_written = written.contains(&Area::Heap);
    for region in &inst.regions {
        region.insts.iter().for_each(|inner| note_writes(subject, function, inner, written));
        for local in region.insts.iter().filter(|inner| inner.op == Op::Local) {
            written.remove(&Area::Root(local.results[0]));
        }
    }
    if prints && !heap_was_written {
        written.remove(&Area::Heap);
    }
    written.extend(places_written(subject, function, inst).map(|root| area(subject, function, root)));
    if runs_once(subject, function, inst) {
        let buffers = inst.args.iter().filter(|&&arg| function.ty(arg).as_buffer().is_some());
        written.extend(buffers.map(|&buffer| area(subject, function, buffer)));
        written.extend(inst.op.is_call().then_some(Area::Heap));
    }
}

/// What was taken out of a loop's body, and so cannot be had again.
#[derive(Default)]
pub(super) struct Unrepeatable {
    /// Results, and places that may have been written.
    values: Vec<(Value, Span)>,
}

impl Unrepeatable {
    pub(super) fn strip(&mut self, subject: &Subject, function: &Function, region: &mut Region) {
        region.insts.retain_mut(|inst| {
            inst.regions.iter_mut().for_each(|inner| self.strip(subject, function, inner));
            if !runs_once(subject, function, inst) {
                return true;
            }
            let handed = places_written(subject, function, inst).filter(|_| inst.op.is_call());
            self.values.extend(inst.results.iter().copied().chain(handed).map(|value| (value, inst.span)));
            false
        });
    }

    /// Fails if `code`, which was pruned to `live`, needs something that is gone or has changed since.
    pub(super) fn check(
        &self,
        subject: &Subject,
        function: &Function,
        (code, live): (&Region, &Liveness),
        changed: &FxHashSet<Area>,
        looping: Span,
    ) -> Result<(), Diagnostic> {
        let needed = |value: &Value| match function.ty(*value).as_place() {
            Some(_) => live.places_read.contains(value),
            None => live.values.contains(value),
        };
        let mut fault = self
            .values
            .iter()
            .find(|(value, _)| needed(value))
            .map(|&(_, span)| (span, "this has an effect"));
        let mut of_log = FxHashSet::from_iter(subject.log);
        walk(&code.insts, &mut |inst| {
            let read = match inst.op {
                Op::Field { .. } | Op::Element { .. } | Op::Load if of_log.contains(&inst.args[0]) => {
                    of_log.extend(inst.results.iter().filter(|_| !matches!(inst.op, Op::Element { .. })));
                    None
                }
                // A shader's memory is put back for its replays.
                Op::BufferLoad { .. } | Op::Tile(TileOp::Load(_)) if subject.threads.is_none() => {
                    Some(area(subject, function, inst.args[0]))
                }
                Op::Field { .. } | Op::Element { .. } | Op::Global(_) => Some(Area::Heap),
                _ => None,
            };
            if read.is_some_and(|area| changed.contains(&area)) {
                fault = fault.or(Some((inst.span, "this reads memory that the function goes on to change")));
            }
        });
        let Some((span, reason)) = fault else { return Ok(()) };
        Err(Diagnostic::error(
            codes::NOT_REPEATABLE,
            "the gradient needs a value that cannot be computed twice",
        )
        .label(span, reason)
        .label(looping, "backward mode runs the steps of this loop again")
        .help(
            "compute such values before the differentiable function is called, and pass them as `@no_diff`",
        ))
    }
}

/// Appends a copy of `template`, in which `given` stands for its parameters and for outer values.
pub(super) fn instantiate(
    builder: &mut Builder,
    template: &Region,
    given: impl IntoIterator<Item = (Value, Value)>,
) -> Vec<Value> {
    let mut map: Substitution = given.into_iter().collect();
    for inst in &template.insts {
        let copy = builder.copy_inst(None, &mut map, inst);
        builder.push(copy);
    }
    template.yields.iter().map(|&value| builder.mapped(None, &map, value)).collect()
}

/// Lets `after` emit code behind each definition in `region`, outside its loops. It may also give the
/// definition a new value, to define the old one itself.
pub(super) fn after_each_definition(
    builder: &mut Builder,
    region: &mut Region,
    after: &mut impl FnMut(&mut Builder, &mut Value),
) {
    builder.open();
    for mut inst in std::mem::take(&mut region.insts) {
        if !inst.is_loop() {
            inst.regions.iter_mut().for_each(|inner| after_each_definition(builder, inner, after));
        }
        let at = builder.insts().len();
        inst.results.iter_mut().for_each(|result| after(builder, result));
        builder.insts().insert(at, inst);
    }
    region.insts = builder.close(Vec::new(), Vec::new()).insts;
}
