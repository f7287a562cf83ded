//! Instructions in order, branches and loops. What a region yields or carries lives in a variable.

use crate::writer::{Expr, Writer};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Barrier, Function, Inst, Op, Scalar, SubgroupOp, Target, Value, walk};
use dreamc_plan::{Joined, Plan, join_accesses};
use naga::{
    BinaryOperator, Block, CollectiveOperation, Expression, GatherMode, Literal, Statement, SubgroupOperation,
};

/// The time that SwiftShader, a browser's software driver, takes to compile doubles with each `if` in a row
/// that has an `else`. Past this many, each becomes two that have none.
const MOST_ELSES: usize = 10;

pub(crate) fn splits_branches(plan: &Plan, function: &Function) -> bool {
    let mut elses = 0;
    walk(&function.body.insts, &mut |inst| {
        elses += usize::from(inst.op == Op::If && inst.regions.iter().all(|side| !side.insts.is_empty()));
    });
    plan.target == Some(Target::WebGpu) && elses > MOST_ELSES
}

impl Writer<'_> {
    pub fn insts(&mut self, insts: &[Inst]) -> Result<(), Diagnostic> {
        for joined in join_accesses(self.source, insts, |inst, leaf| self.path(inst, leaf).component) {
            match joined {
                Joined::Load { inst, leaf, first } => {
                    let loaded = self.buffer_load(inst, leaf, first);
                    self.define(inst.results[0], loaded, &inst.args);
                }
                Joined::Store { inst, leaf, values } => self.buffer_store(inst, leaf, &values),
                Joined::Other(inst) => self.inst(inst)?,
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Result<(), Diagnostic> {
        let left_over = || Diagnostic::internal(inst.span, format!("{:?} was left in a shader", inst.op));
        let result = match inst.op {
            Op::Warp(op) => return self.warp(op, inst).ok_or_else(left_over),
            Op::If => return self.branch(inst),
            Op::Loop | Op::Repeat => return self.repetition(inst),
            Op::Subgroup(SubgroupOp::Ballot) => {
                self.ballot(inst);
                None
            }
            Op::Barrier(barrier) => {
                let also = match barrier {
                    Barrier::Workgroup => naga::Barrier::empty(),
                    Barrier::Vote => return Err(left_over()),
                    Barrier::Storage => naga::Barrier::STORAGE,
                    Barrier::Subgroup | Barrier::Lanes => naga::Barrier::SUB_GROUP,
                };
                // MSL makes the whole workgroup wait for any barrier that names its memory.
                let is_simdgroup = barrier == Barrier::Subgroup && self.plan.target == Some(Target::Metal);
                let statement = if barrier == Barrier::Lanes {
                    Statement::MemoryBarrier
                } else {
                    Statement::ControlBarrier
                };
                self.push(statement(if is_simdgroup { also } else { naga::Barrier::WORK_GROUP | also }));
                None
            }
            Op::Subgroup(op) => Some(self.subgroup(op, inst)),
            // In text, a tile with no name would be loaded where it is used, perhaps after a store.
            Op::Tile(op) => self.tile(op, inst).inspect(|&tile| {
                self.name(tile, self.source.value_name(inst.results[0]).map_or("tile", |name| name));
            }),
            Op::Vector(op) => {
                self.vector_operation(op, inst);
                None
            }
            Op::Texture(op) => {
                self.read_image(op, inst);
                None
            }
            Op::Builtin(builtin) => Some(self.builtin(builtin)),
            Op::Local => {
                self.declare_local(inst.results[0]);
                None
            }
            Op::Table(ref table) => {
                self.declare_table(inst.results[0], table);
                None
            }
            Op::Load => Some(self.load_cell(inst)),
            Op::Store => {
                self.store_cell(inst);
                None
            }
            Op::WorkgroupArray { .. } => None,
            Op::Atomic { op, leaf, .. } => Some(self.atomic(inst, op, leaf)),
            _ => Some(self.arithmetic(inst).ok_or_else(left_over)?),
        };
        if let Some(result) = result {
            self.define(inst.results[0], result, &inst.args);
        }
        Ok(())
    }

    fn variables_for(&mut self, values: &[Value]) -> Vec<Expr> {
        let variable = |&value: &Value| {
            let ty = self.type_of(value);
            self.variable(self.source.value_name(value).map(|name| &**name), ty, None)
        };
        values.iter().map(variable).collect()
    }

    fn store_all(&mut self, variables: &[Expr], values: &[Value]) {
        for (&variable, &value) in variables.iter().zip(values) {
            let value = self.value(value);
            self.store(variable, value);
        }
    }

    fn load_all(&mut self, variables: &[Expr], values: &[Value]) {
        for (&variable, &value) in variables.iter().zip(values) {
            let loaded = self.load(variable);
            self.define(value, loaded, &[]);
        }
    }

    fn branch(&mut self, inst: &Inst) -> Result<(), Diagnostic> {
        let variables = self.variables_for(&inst.results);
        // A side that only yields gives the variables their first values, and needs no block.
        let idle = inst.regions.iter().position(|region| region.insts.is_empty());
        let idle = idle.filter(|_| self.plan.target != Some(Target::Vulkan));
        if let Some(side) = idle {
            self.store_all(&variables, &inst.regions[side].yields);
        }
        let mut arm = |side: usize| {
            let region = &inst.regions[side];
            let (block, outcome) = self.nested(|writer| match idle == Some(side) {
                true => Ok(()),
                false => writer.insts(&region.insts).map(|()| writer.store_all(&variables, &region.yields)),
            });
            outcome.map(|()| block)
        };
        let (accept, reject) = (arm(0)?, arm(1)?);
        let condition = self.decision(inst, inst.args[0]);
        if accept.is_empty() || self.splits_branches {
            if !accept.is_empty() {
                self.push(Statement::If { condition, accept, reject: Block::new() });
            }
            if !reject.is_empty() {
                let condition = self.not(condition);
                self.push(Statement::If { condition, accept: reject, reject: Block::new() });
            }
        } else {
            self.push(Statement::If { condition, accept, reject });
        }
        self.load_all(&variables, &inst.results);
        Ok(())
    }

    fn repetition(&mut self, inst: &Inst) -> Result<(), Diagnostic> {
        let region = &inst.regions[0];
        let counted = inst.op == Op::Repeat;
        let variables = self.variables_for(&region.params);
        let carried = &variables[usize::from(counted)..];
        self.store_all(carried, &inst.args[usize::from(counted)..]);
        let count = counted.then(|| self.decision(inst, inst.args[0]));
        if counted {
            let zero = self.literal(Literal::I32(0));
            self.store(variables[0], zero);
        }
        let (body, outcome) = self.nested(|writer| {
            writer.load_all(&variables, &region.params);
            if let Some(count) = count {
                let step = writer.value(region.params[0]);
                let done = writer.binary(BinaryOperator::GreaterEqual, step, count);
                writer.break_if(done);
            }
            writer.insts(&region.insts)?;
            writer.store_all(carried, &region.yields[usize::from(!counted)..]);
            if counted {
                let (step, one) = (writer.value(region.params[0]), writer.literal(Literal::I32(1)));
                let next = writer.binary(BinaryOperator::Add, step, one);
                writer.store(variables[0], next);
            } else {
                let again = writer.decision(inst, region.yields[0]);
                let done = writer.not(again);
                writer.break_if(done);
            }
            Ok::<(), Diagnostic>(())
        });
        outcome?;
        self.push_loop(body);
        self.load_all(carried, &inst.results);
        Ok(())
    }

    pub fn break_if(&mut self, condition: Expr) {
        let accept = Block::from_vec(vec![Statement::Break]);
        self.push(Statement::If { condition, accept, reject: Block::new() });
    }

    pub fn push_loop(&mut self, body: Block) {
        self.push(Statement::Loop { body, continuing: Block::new(), break_if: None });
    }

    fn ballot(&mut self, inst: &Inst) {
        let predicate = Some(self.value(inst.args[0]));
        let result = self.append(Expression::SubgroupBallotResult);
        self.push(Statement::SubgroupBallot { result, predicate });
        for (index, &word) in (0..).zip(&inst.results) {
            let component = self.emit(Expression::AccessIndex { base: result, index });
            self.define(word, component, &[]);
        }
    }

    pub fn subgroup(&mut self, op: SubgroupOp, inst: &Inst) -> Expr {
        let mut args: Vec<Expr> = inst.args.iter().map(|&arg| self.value(arg)).collect();
        if inst.args.get(1).is_some_and(|&lane| self.scalar(lane) == Scalar::I32) {
            args[1] = self.bitcast(args[1], Scalar::U32);
        }
        let scalar: Scalar = self.scalar(inst.results[0]);
        let ty = self.types().scalar(scalar);
        let (argument, result) = (args[0], self.append(Expression::SubgroupOperationResult { ty }));
        let gather = |mode| Statement::SubgroupGather { mode, argument, result };
        let collect = |op, collective_op| Statement::SubgroupCollectiveOperation {
            op,
            collective_op,
            argument,
            result,
        };
        self.push(match op {
            SubgroupOp::Add => collect(SubgroupOperation::Add, CollectiveOperation::Reduce),
            SubgroupOp::Min => collect(SubgroupOperation::Min, CollectiveOperation::Reduce),
            SubgroupOp::Max => collect(SubgroupOperation::Max, CollectiveOperation::Reduce),
            SubgroupOp::PrefixAdd => collect(SubgroupOperation::Add, CollectiveOperation::ExclusiveScan),
            SubgroupOp::All => collect(SubgroupOperation::All, CollectiveOperation::Reduce),
            SubgroupOp::Any => collect(SubgroupOperation::Any, CollectiveOperation::Reduce),
            SubgroupOp::Shuffle => gather(GatherMode::Shuffle(args[1])),
            SubgroupOp::BroadcastFirst => gather(GatherMode::BroadcastFirst),
            SubgroupOp::Ballot => unreachable!("a ballot has four results"),
        });
        result
    }
}
