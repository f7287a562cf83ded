//! Instructions in order, branches and loops. What a region yields or carries lives in a variable.

use crate::expression::Expr;
use crate::writer::Writer;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Barrier, Inst, Op, Region, TextureOp, Value, substitute};
use dreamc_plan::{Joined, Sampler, join_accesses};
use rustc_hash::FxHashSet;

type Written = Result<(), Diagnostic>;

impl Writer<'_> {
    pub fn insts(&mut self, insts: &[Inst]) -> Written {
        for joined in join_accesses(self.source, insts, |inst, leaf| self.joinable(inst, leaf)) {
            match joined {
                Joined::Load { inst, leaf, first } => self.buffer_load(inst, leaf, first),
                Joined::Store { inst, leaf, values } => self.buffer_store(inst, leaf, &values),
                Joined::Other(inst) => self.inst(inst)?,
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Written {
        match inst.op {
            Op::If => self.branch(inst)?,
            Op::Loop | Op::Repeat => self.repetition(inst)?,
            Op::Barrier(barrier) => match barrier {
                Barrier::Workgroup | Barrier::Storage | Barrier::Vote => {
                    self.warpgroups.before(inst).into_iter().for_each(|fence| self.line(fence));
                    match inst.results.first() {
                        Some(&votes) => {
                            self.define(votes, Expr::call("__syncthreads_count", &self.values(&inst.args)))
                        }
                        None => self.line("__syncthreads();"),
                    }
                }
                Barrier::Subgroup | Barrier::Lanes => {
                    self.line(format!("__syncwarp({});", self.lanes.active))
                }
            },
            Op::Subgroup(op) => self.subgroup(op, inst),
            Op::Tile(op) => self.tile(op, inst),
            Op::Texture(TextureOp::Sample { wraps }) => self.sample(inst, Sampler { wraps }),
            Op::Pair(op) => self.pair(op, inst),
            Op::Warp(op) => self.warp(op, inst),
            Op::Builtin(builtin) => self.define_pure(inst.results[0], self.builtin(builtin), &[]),
            Op::Local => self.declare_local(inst.results[0]),
            Op::Table(ref table) => self.declare_table(inst.results[0], table),
            Op::Load => self.load_cell(inst),
            Op::Store => self.store_cell(inst),
            Op::WorkgroupArray { .. } => {}
            Op::Atomic { op, leaf, .. } => self.atomic(inst, op, leaf),
            _ => {
                let left = || Diagnostic::internal(inst.span, format!("{:?} was left in a shader", inst.op));
                let expr = self.arithmetic(inst).ok_or_else(left)?;
                self.define_pure(inst.results[0], expr, &inst.args);
            }
        }
        Ok(())
    }

    /// Declares a variable that stands for `value`.
    fn variable(&mut self, value: Value, initial: Option<Value>) {
        let (ty, name) = (self.type_of(value), self.name_for(value, "t"));
        match initial {
            Some(initial) => self.line(format_args!("{ty} {name} = {};", self.value(initial))),
            None => self.line(format_args!("{ty} {name};")),
        }
        self.alias(value, Expr::primary(name));
    }

    /// Gives each variable its value, all at once.
    fn assign(&mut self, variables: &[Value], values: &[Value]) {
        let (mut changed, mut assignments) = (FxHashSet::default(), Vec::new());
        for (&variable, &value) in variables.iter().zip(values).filter(|(variable, value)| variable != value)
        {
            let mut expr = self.value(value);
            if self.variables_in(value).iter().any(|read| changed.contains(read)) {
                expr = self.hold(&format!("next_{}", self.value(variable)), &self.type_of(value), expr);
            }
            changed.insert(variable);
            assignments.push(format!("{} = {expr};", self.value(variable)));
        }
        assignments.into_iter().for_each(|assignment| self.line(assignment));
    }

    fn branch(&mut self, inst: &Inst) -> Written {
        inst.results.iter().for_each(|&result| self.variable(result, None));
        let (condition, lanes) = self.lanes_of_branch(inst);
        let has_code = |region: &Region| !region.insts.is_empty() || !region.yields.is_empty();
        let mut opened = false;
        for (side, region) in inst.regions.iter().enumerate().filter(|(_, region)| has_code(region)) {
            match (side, opened) {
                (0, _) => self.line(format_args!("if ({condition}) {{")),
                (_, false) => self.line(format_args!("if ({}) {{", condition.prefixed("!"))),
                (_, true) => self.line("} else {"),
            }
            opened = true;
            self.with_lanes(lanes.as_ref().map(|lanes| lanes[side].clone()), |writer| {
                writer.insts(&region.insts).map(|()| writer.assign(&inst.results, &region.yields))
            })?;
        }
        if opened {
            self.line("}");
        }
        Ok(())
    }

    fn repetition(&mut self, inst: &Inst) -> Written {
        let (region, counted) = (&inst.regions[0], inst.op == Op::Repeat);
        for (initial, parameter, _, result) in inst.carried() {
            self.variable(parameter, Some(initial));
            self.alias(result, self.value(parameter));
        }
        let (carried, next) =
            (&region.params[usize::from(counted)..], &region.yields[usize::from(!counted)..]);
        let lanes = self.lanes_of_loop(inst);
        let stays = |condition: Expr| match &lanes {
            Some(lanes) => Expr::call("dream::stays", &[lanes.clone(), condition]),
            None => condition,
        };
        if counted {
            let step = Expr::primary(self.name_for(region.params[0], "step"));
            let runs = stays(step.infix("<", &self.value(inst.args[0])));
            if self.plan.keeps_loops() {
                self.line("#pragma unroll 1");
            }
            self.line(format_args!("for (int {step} = 0; {runs}; ++{step}) {{"));
            self.alias(region.params[0], step);
        } else {
            self.line("while (true) {");
        }
        self.with_lanes(lanes.clone(), |writer| {
            if let Some((branch, before)) =
                region.insts.split_last().filter(|(last, _)| lanes.is_none() && is_while(inst, last))
            {
                return writer.insts(before).and_then(|()| writer.tested_step(branch, carried, next));
            }
            writer.insts(&region.insts)?;
            let again = (!counted).then(|| writer.hold("again", "bool", writer.value(region.yields[0])));
            writer.assign(carried, next);
            if let Some(again) = again {
                writer.line(format_args!("if ({}) break;", stays(again).prefixed("!")));
            }
            Written::Ok(())
        })?;
        self.line("}");
        Ok(())
    }

    /// Leaves at the test itself. NVRTC would keep both the branch and a second test at the end of each step.
    fn tested_step(&mut self, branch: &Inst, carried: &[Value], next: &[Value]) -> Written {
        let [staying, leaving] = [0, 1].map(|side| {
            let (mut next, yields) = (next.to_vec(), branch.regions[side].yields.iter().copied());
            substitute(&mut next, &branch.results.iter().copied().zip(yields).collect());
            next
        });
        self.line(format_args!("if ({}) {{", self.value(branch.args[0]).prefixed("!")));
        self.nested(|writer| {
            writer.assign(carried, &leaving);
            writer.line("break;");
        });
        self.line("}");
        self.insts(&branch.regions[0].insts).map(|()| self.assign(carried, &staying))
    }
}

/// Whether `last` is the body of a `while` loop: it runs exactly in the steps that stay.
fn is_while(looping: &Inst, last: &Inst) -> bool {
    looping.op == Op::Loop
        && last.op == Op::If
        && last.args[0] == looping.decider()
        && last.regions[1].insts.is_empty()
}
