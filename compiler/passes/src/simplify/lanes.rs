//! Identities of vectors and their lanes.

use super::Simplifier;
use dreamc_ir::{Binary, Constant, Inst, LaneOp, Op, Value};

/// How far back a lane is looked for among the insertions before it.
const MOST_INSERTIONS: usize = 256;

const SPLAT: Op = Op::Lanes(LaneOp::Splat);
const EXTRACT: Op = Op::Lanes(LaneOp::Extract);
const INSERT: Op = Op::Lanes(LaneOp::Insert);

impl Simplifier<'_> {
    pub(super) fn lane_identity(&mut self, inst: &Inst) -> Option<Value> {
        let ty = self.builder.ty(inst.results[0]);
        match (&inst.op, &inst.args[..]) {
            (Op::Lanes(LaneOp::Splat | LaneOp::ExtractSlice { .. }), &[x])
                if let Some(constant) = self.builder.constant(x) =>
            {
                Some(self.builder.intern(Constant { item: ty.item(), ..constant }))
            }
            (Op::Lanes(LaneOp::Extract), &[vector, lane]) => self.lane(vector, lane),
            (Op::Lanes(LaneOp::Insert), &[vector, lane, _]) if self.builder.integer(lane) == Some(-1) => {
                Some(vector)
            }
            _ if self.builder.is_lanewise(inst) => self.on_splats(inst).or_else(|| self.added_to_lane(inst)),
            _ => None,
        }
    }

    /// The number that all lanes hold, if that is known.
    fn splat_of(&mut self, vector: Value) -> Option<Value> {
        match self.builder.constant(vector) {
            Some(constant) => {
                Some(self.builder.intern(Constant { item: constant.scalar()?.into(), ..constant }))
            }
            None => Some(self.defined_by(vector, &SPLAT)?[0]),
        }
    }

    fn lane(&mut self, vector: Value, lane: Value) -> Option<Value> {
        let (scalar, wanted) = (self.builder.vector_type(vector).scalar, self.builder.integer(lane));
        if wanted == Some(-1) {
            return Some(self.builder.zero(scalar));
        }
        if let Some(load) = self.builder.insts().last().filter(|last| last.results[..] == [vector]).cloned()
            && matches!(load.op, Op::BufferLoad { .. })
        {
            let len = self.builder.vector_type(vector).len;
            let cell = self.make(Op::Index { len }, &[load.args[2], lane], dreamc_ir::Type::I32);
            return Some(self.make(load.op, &[load.args[0], load.args[1], cell], scalar.into()));
        }
        let (exists, mut source) = (self.range(lane)?.low >= 0, vector);
        for _ in 0..MOST_INSERTIONS {
            let Some(insert) = self.defined_by(source, &INSERT).filter(|_| exists) else { break };
            if insert[1] == lane {
                return Some(insert[2]);
            }
            if wanted.and(self.builder.integer(insert[1])).is_none() {
                break;
            }
            source = insert[0];
        }
        match self.splat_of(source) {
            Some(scalar) if exists => Some(scalar),
            _ => (source != vector).then(|| self.make(EXTRACT, &[source, lane], scalar.into())),
        }
    }

    /// What is the same in every lane is computed once.
    fn on_splats(&mut self, inst: &Inst) -> Option<Value> {
        let scalars: Vec<Value> = inst.args.iter().map(|&arg| self.splat_of(arg)).collect::<Option<_>>()?;
        let ty = self.builder.ty(inst.results[0]);
        let scalar = self.make(inst.op.clone(), &scalars, ty.lane()?.into());
        Some(self.make(SPLAT, &[scalar], ty))
    }

    /// The derivative of reading one lane is a vector of zeros but for that lane. Adding it changes only that.
    fn added_to_lane(&mut self, inst: &Inst) -> Option<Value> {
        let (Op::Binary(Binary::Add), &[x, y]) = (&inst.op, &inst.args[..]) else { return None };
        let is_zero = |value: Value| self.builder.constant(value).is_some_and(|zero| zero.bits == 0);
        let (sum, insert) = [(x, y), (y, x)].into_iter().find_map(|(sum, term)| {
            Some((sum, self.defined_by(term, &INSERT).filter(|insert| is_zero(insert[0]))?))
        })?;
        let known = self.make(EXTRACT, &[sum, insert[1]], self.builder.ty(insert[2]));
        let total = self.make_binary(Binary::Add, known, insert[2]);
        Some(self.make(INSERT, &[sum, insert[1], total], self.builder.ty(sum)))
    }
}
