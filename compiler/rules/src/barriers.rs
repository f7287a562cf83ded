//! Every thread of a workgroup must reach each barrier.

use crate::codes;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Barrier, Function, Inst, Op, Type, Value, any_inst};
use dreamc_passes::{Uniformity, Varying};
use rustc_hash::{FxHashMap, FxHashSet};

/// The instructions of a shader, by what they define.
#[derive(Default)]
struct Survey<'a> {
    definitions: FxHashMap<Value, &'a Inst>,
    /// In the order that [`Varying::Control`] counts.
    branches: Vec<&'a Inst>,
    /// What all threads must reach, each with the number of the branch or loop that holds it.
    barriers: Vec<(&'a Inst, usize)>,
}

impl<'a> Survey<'a> {
    fn add(&mut self, insts: &'a [Inst], within: Option<usize>) {
        for inst in insts {
            self.definitions.extend(inst.results.iter().map(|&result| (result, inst)));
            let mut inner = within;
            if matches!(inst.op, Op::If | Op::Loop | Op::Repeat) {
                inner = Some(self.branches.len());
                self.branches.push(inst);
            } else if matches!(inst.op, Op::Barrier(_) | Op::Tile(_)) {
                self.barriers.extend(within.map(|number| (inst, number)));
            }
            inst.regions.iter().for_each(|region| self.add(&region.insts, inner));
        }
    }

    /// The condition that parts the threads, and the instruction that first made them differ.
    fn explain(&self, function: &Function, causes: &[Varying]) -> (Option<Span>, Option<&'a Inst>) {
        let definition = |cause: &Varying| match *cause {
            Varying::Value(value) => self.definitions.get(&value).copied(),
            Varying::Control(number) => Some(self.branches[number]),
        };
        // The flags that stand for `break` and `return` are `Bool`s. The user's condition made the
        // first of them out of something else.
        let is_flag = |cause: &&Varying| match **cause {
            Varying::Value(value) => function.ty(value).item() == Type::BOOL.item(),
            Varying::Control(_) => true,
        };
        let condition = causes.iter().take_while(is_flag).filter_map(definition).last();
        let is_origin = |inst: &&Inst| {
            matches!(inst.op, Op::Builtin(_) | Op::Subgroup(_) | Op::Atomic { .. } | Op::BufferLoad { .. })
        };
        (condition.map(|inst| inst.span), causes.iter().rev().filter_map(definition).find(is_origin))
    }
}

/// An error for each condition that may keep some threads from a barrier.
pub(crate) fn check_barriers(function: &Function, workgroup_size: [u32; 3]) -> Vec<Diagnostic> {
    let (uniformity, mut survey) = (Uniformity::of(function, workgroup_size), Survey::default());
    survey.add(&function.body.insts, None);
    let (mut regions, mut conditions) = (FxHashSet::default(), FxHashSet::default());
    let mut errors = Vec::new();
    for &(barrier, within) in survey.barriers.iter().filter(|&&(_, within)| regions.insert(within)) {
        let causes = uniformity.causes(Varying::Control(within));
        if causes.is_empty() {
            continue;
        }
        let (condition, origin) = survey.explain(function, &causes);
        if !conditions.insert(condition) {
            continue;
        }
        let is_its_array =
            |inst: &Inst| matches!(inst.op, Op::WorkgroupArray { .. }) && inst.span == barrier.span;
        let what = match barrier.op {
            Op::Barrier(_) if any_inst(&function.body.insts, is_its_array) => {
                "`workgroup_array`, which they clear together in each step of the loop"
            }
            Op::Barrier(Barrier::Vote) => "vote",
            Op::Barrier(_) => "barrier",
            _ => "cooperative-matrix operation",
        };
        let help = match barrier.op {
            Op::Barrier(Barrier::Vote) => "move it out of the condition: a thread with no work must vote too",
            _ => "move it out of the condition, or let the threads decide together, as with `workgroup_all`",
        };
        let mut error = Diagnostic::error(
            codes::DIVERGENT_BARRIER,
            format!("some threads of the workgroup may not reach this {what}"),
        )
        .label(barrier.span, "every thread must get here")
        .help(help);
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
