//! Finds the branch in a loop's body outside of which a step does nothing that has a derivative.
//!
//! A step that takes it is *busy*. The others pass every adjoint on as it is, so the reverse sweep need not visit them.

use crate::subject::Subject;
use dreamc_ir::{Effects, Function, Inst, Op, Region, Substitution, Type, Value, any_inst, substitute};
use dreamc_passes::{Ranges, Staying};

pub(super) struct Gate {
    /// The conditions on the way to the branch, with their values in a busy step.
    conditions: Vec<(Value, bool)>,
    /// A value that only busy steps define.
    pub marker: Value,
}

/// For each `If` on the way in: its position in its region, and the side that busy steps take.
type Path = Vec<(usize, usize)>;

/// The way to the branch, unless every step that stays in the loop is busy.
pub(super) fn find(subject: &Subject, function: &Function, looping: &Inst) -> Option<Path> {
    let mut region = &looping.regions[0];
    // Threads that work together must reverse the same steps.
    let is_shared = |inst: &Inst| {
        matches!(inst.op, Op::Layer(..) | Op::Barrier(_) | Op::Subgroup(_) | Op::Tile(_))
            || inst.op.is_call() && subject.threads.is_some()
    };
    if any_inst(&region.insts, is_shared) {
        return None;
    }
    let writes = |inst: &Inst| {
        function.effects(inst).intersects(Effects::WRITES_PLACE | Effects::WRITES_BUFFER)
            && subject.involves_active(inst)
    };
    let active = looping.carried().filter(|&(_, param, ..)| subject.is_active(param));
    let mut carried: Vec<(Value, Value)> = active.map(|(_, param, next, _)| (param, next)).collect();
    let exits = if looping.op == Op::Loop { Staying::of(function, looping) } else { Staying::default() };
    let (mut path, mut skips) = (Path::new(), false);
    loop {
        carried.retain(|(param, next)| param != next);
        let mut acting = region.insts.iter().enumerate().filter(|&(_, inst)| {
            carried.iter().any(|(_, next)| inst.results.contains(next))
                || any_inst(std::slice::from_ref(inst), writes)
        });
        let (Some((position, branch @ Inst { op: Op::If, .. })), None) = (acting.next(), acting.next())
        else {
            break;
        };
        let yielded = |side: usize| -> Option<Vec<(Value, Value)>> {
            let through = |next| branch.results.iter().position(|&result| result == next);
            carried
                .iter()
                .map(|&(param, next)| Some((param, branch.regions[side].yields[through(next)?])))
                .collect()
        };
        let is_idle = |side: usize| {
            yielded(side).is_some_and(|all| all.iter().all(|(param, next)| param == next))
                && !any_inst(&branch.regions[side].insts, writes)
        };
        let Some(side) = (0..2).find(|&side| is_idle(1 - side)) else { break };
        skips |= exits.decisions.get(&branch.args[0]) != Some(&Some(side == 0));
        carried = yielded(side)?;
        path.push((position, side));
        region = &branch.regions[side];
    }
    skips.then_some(path)
}

impl Gate {
    /// Defines the marker in `looping`.
    pub(super) fn mark(function: &mut Function, looping: &mut Inst, path: Path) -> Self {
        let (span, mut region, mut conditions) = (looping.span, &mut looping.regions[0], Vec::new());
        for (position, side) in path {
            let branch = &mut region.insts[position];
            conditions.push((branch.args[0], side == 0));
            region = &mut branch.regions[side];
        }
        let (marker, yes) =
            (function.new_value(Type::BOOL), function.intern(dreamc_ir::Constant::bool(true)));
        let (args, results) = ([yes; 3][..].into(), [marker][..].into());
        region.insts.insert(0, Inst { op: Op::Select, args, results, regions: Vec::new(), span });
        Self { conditions, marker }
    }

    /// `code`, which shares the loop's values, for a step that is known to be busy.
    pub(super) fn assumed(&self, function: &mut Function, code: &Region) -> Region {
        let known = self
            .conditions
            .iter()
            .map(|&(it, holds)| (it, function.intern(dreamc_ir::Constant::bool(holds))));
        let (known, mut code): (Substitution, _) = (known.collect(), code.clone());
        code.walk_mut(&mut |inst| substitute(&mut inst.args, &known));
        code
    }

    /// A number that no busy step of a `Loop` reaches, if a counter gives one.
    pub(super) fn bound(
        &self,
        function: &Function,
        ranges: &mut Ranges,
        looping: &Inst,
        staying: &Staying,
    ) -> Option<i64> {
        let bounds = staying.counters.iter().filter_map(|&counter| {
            let (param, all) =
                (looping.carried_at(counter.position).1, staying.range(function, ranges, looping, counter)?);
            ranges.set(function, param, all);
            let assumed: Vec<_> =
                self.conditions.iter().map(|&(it, holds)| ranges.assume(function, it, holds)).collect();
            let busy = ranges.get(function, param);
            assumed.into_iter().rev().for_each(|it| ranges.forget(it));
            Some((busy.high - all.low) / function.integer(counter.stride)? as i64 + 1)
        });
        bounds.min()
    }
}
