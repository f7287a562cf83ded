//! Instructions in order, and the masks of lanes that branches and loops need.

use crate::arithmetic::literal;
use crate::types::scalar_name;
use crate::writer::Writer;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Barrier, Constant, Function, Inst, Item, Op, TextureOp, Value};
use dreamc_plan::{Joined, Sampler, join_accesses};
use dreamc_text::{Body, Expr, Names, Statements, Written};

impl Statements for Writer<'_> {
    fn source(&self) -> &Function {
        self.source
    }

    fn body(&self) -> &Body {
        &self.body
    }

    fn body_mut(&mut self) -> &mut Body {
        &mut self.body
    }

    fn names(&mut self) -> &mut Names {
        &mut self.names
    }

    fn type_of(&self, value: Value) -> String {
        match self.source.ty(value).item() {
            Item::Tile(tile) => format!("dream::{}", crate::tile::type_name(tile)),
            _ => scalar_name(self.scalar(value)).into(),
        }
    }

    fn literal(&self, constant: Constant) -> Expr {
        match constant.item {
            Item::Tile(tile) => Expr::primary(format!("dream::{}{{}}", crate::tile::type_name(tile))),
            _ => literal(constant),
        }
    }

    fn before_counted_loop(&mut self) {
        if self.plan.keeps_loops() {
            self.line("#pragma unroll 1");
        }
    }

    fn stays(&self, lanes: &Expr, condition: Expr) -> Expr {
        Expr::call("dream::stays", &[lanes.clone(), condition])
    }

    fn lanes_of_branch(&mut self, inst: &Inst) -> (Expr, Option<[Expr; 2]>) {
        let (condition, all) = (self.value(inst.decider()), self.lanes.active.clone());
        if !self.lanes.may_part(inst, inst.decider()) {
            return (condition, None);
        }
        let condition = self.hold("taken", "bool", condition);
        let taking =
            self.hold("lanes", "unsigned", Expr::call("__ballot_sync", &[all.clone(), condition.clone()]));
        let others = all.infix("^", &taking);
        (condition, Some([taking, others]))
    }

    fn lanes_of_loop(&mut self, inst: &Inst) -> Option<Expr> {
        self.lanes.may_part(inst, inst.decider()).then(|| {
            let name = self.names.fresh("lanes");
            self.line(format!("unsigned {name} = {};", self.lanes.active));
            Expr::primary(name)
        })
    }

    fn with_lanes<T>(&mut self, lanes: Option<Expr>, write: impl FnOnce(&mut Self) -> T) -> T {
        let inner = lanes.unwrap_or_else(|| self.lanes.active.clone());
        let outer = std::mem::replace(&mut self.lanes.active, inner);
        let result = self.nested(write);
        self.lanes.active = outer;
        result
    }

    fn insts(&mut self, insts: &[Inst]) -> Written {
        for joined in join_accesses(self.source, insts, |inst, leaf| self.joinable(inst, leaf)) {
            match joined {
                Joined::Load { inst, leaf, first } => self.buffer_load(inst, leaf, first),
                Joined::Store { inst, leaf, values } => self.buffer_store(inst, leaf, &values),
                Joined::Other(inst) => self.inst(inst)?,
            }
        }
        Ok(())
    }
}

impl Writer<'_> {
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
}
