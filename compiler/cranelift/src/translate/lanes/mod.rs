//! Runs instructions in the lanes of vectors, as a [`LanePlan`] says.
//!
//! A `Bool` in a vector is a lane of ones or of zeros. A *mask* is an I32 with a bit for each active lane, and is never
//! zero. An inactive lane computes on whatever it holds, but stores nothing and reads only what is in range.

mod arithmetic;
mod control;
mod each_lane;
mod gangs;
mod memory;
mod private;

use super::{Outcome, Translator};
use crate::lanes::{Form, LANES, LanePlan, LaneShape};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Inst, Op, Scalar, Value};
use rustc_hash::FxHashMap;

/// All the lanes of one value.
type Vectors = Vec<clif::Value>;

/// What translating in lanes adds to the translator's own state.
pub(super) struct Lanes<'p> {
    plan: &'p LanePlan,
    vectors: FxHashMap<Value, Vectors>,
    /// `None` if all lanes are known to be active.
    mask: Option<clif::Value>,
    /// The mask under which each private local was made.
    owners: FxHashMap<Value, Option<clif::Value>>,
}

impl<'p> Lanes<'p> {
    pub fn new(plan: &'p LanePlan, mask: Option<clif::Value>) -> Self {
        Self { plan, vectors: FxHashMap::default(), mask, owners: FxHashMap::default() }
    }

    fn full_mask(&self) -> i64 {
        (1 << self.plan.width) - 1
    }
}

fn vector_type(scalar: Scalar) -> clif::Type {
    if scalar.is_float() { types::F32X4 } else { types::I32X4 }
}

impl Translator<'_> {
    pub(super) fn insts_in_lanes(&mut self, lanes: &mut Lanes, insts: &[Inst]) -> Outcome {
        for inst in insts {
            self.span = inst.span;
            match inst.op {
                Op::If => self.branch_in_lanes(lanes, inst)?,
                Op::Loop | Op::Repeat => self.loop_in_lanes(lanes, inst)?,
                _ => self.operation_in_lanes(lanes, inst)?,
            }
        }
        Ok(())
    }

    fn form(&self, lanes: &Lanes, inst: &Inst) -> Form {
        lanes.plan.form(self.environment.module, self.function, inst)
    }

    fn operation_in_lanes(&mut self, lanes: &mut Lanes, inst: &Inst) -> Outcome {
        let vectors = match self.form(lanes, inst) {
            Form::Once => return self.inst(inst),
            Form::Private if inst.op == Op::Local => return self.private_local(lanes, inst.results[0]),
            Form::Private if inst.op == Op::Store => return self.private_store(lanes, inst),
            Form::Private => self.private_load(lanes, inst)?,
            Form::Vector => self.vector_arithmetic(lanes, inst)?,
            Form::Unrolled => self.unrolled_arithmetic(lanes, inst)?,
            Form::Maths(op) => self.vector_maths(lanes, inst, op)?,
            Form::Strided(bytes) => self.strided_access(lanes, inst, bytes)?,
            Form::Gather => self.gather(lanes, inst)?,
            Form::EachLane => self.inst_in_each_lane(lanes, inst)?,
        };
        if let Some(&result) = inst.results.first() {
            self.keep_up(inst, result, &vectors);
            lanes.vectors.insert(result, vectors);
        }
        Ok(())
    }

    /// `value` in each lane, whatever its shape.
    fn vectors(&mut self, lanes: &Lanes, value: Value) -> Vectors {
        if lanes.plan.is_vector(value) {
            return lanes.vectors[&value].clone();
        }
        let (first, scalar) = (self.operand(value), self.scalar(value));
        let first = self.as_lane(first, scalar);
        let same = self.builder.ins().splat(vector_type(scalar), first);
        let Some(LaneShape::Strided(stride)) = lanes.plan.shape(value) else {
            return vec![same; lanes.plan.vectors()];
        };
        let rises = self.lane_constants(lanes, |lane| stride.wrapping_mul(lane));
        rises.into_iter().map(|rises| self.builder.ins().iadd(same, rises)).collect()
    }

    /// A scalar in the form that a lane holds.
    fn as_lane(&mut self, value: clif::Value, scalar: Scalar) -> clif::Value {
        if scalar != Scalar::Bool {
            return value;
        }
        let bit = self.builder.ins().uextend(types::I32, value);
        self.builder.ins().ineg(bit)
    }

    fn lane_constants(&mut self, lanes: &Lanes, of_lane: impl Fn(i32) -> i32) -> Vectors {
        let bytes: Vec<u8> =
            (0..lanes.plan.width).flat_map(|lane| of_lane(lane as i32).to_le_bytes()).collect();
        let vector = |bytes: &[u8]| {
            let constant = self.builder.func.dfg.constants.insert(bytes.into());
            self.builder.ins().vconst(types::I32X4, constant)
        };
        bytes.chunks(4 * LANES).map(vector).collect()
    }

    fn splat_integer(&mut self, number: i64) -> clif::Value {
        let number = self.integer(types::I32, number);
        self.builder.ins().splat(types::I32X4, number)
    }

    fn zero_vector(&mut self, ty: clif::Type) -> clif::Value {
        let zeros = self.builder.func.dfg.constants.insert(vec![0; 4 * LANES].into());
        self.builder.ins().vconst(ty, zeros)
    }

    fn select_lanes(
        &mut self,
        conditions: &[clif::Value],
        yes: &[clif::Value],
        no: &[clif::Value],
    ) -> Vectors {
        (0..conditions.len()).map(|at| self.select(conditions[at], yes[at], no[at])).collect()
    }

    fn mask(&mut self, lanes: &Lanes) -> clif::Value {
        lanes.mask.unwrap_or_else(|| self.integer(types::I32, lanes.full_mask()))
    }

    /// A bit for each lane in which `conditions` hold.
    fn bits_of_lanes(&mut self, conditions: &[clif::Value]) -> clif::Value {
        let mut all = self.builder.ins().vhigh_bits(types::I32, conditions[0]);
        for (position, &vector) in conditions.iter().enumerate().skip(1) {
            let bits = self.builder.ins().vhigh_bits(types::I32, vector);
            let bits = self.builder.ins().ishl_imm_u(bits, (LANES * position) as i64);
            all = self.builder.ins().bor(all, bits);
        }
        all
    }

    /// Whether each lane is in `mask`.
    fn lanes_of_mask(&mut self, lanes: &Lanes, mask: clif::Value) -> Vectors {
        let mask = self.builder.ins().splat(types::I32X4, mask);
        let bits = self.lane_constants(lanes, |lane| 1 << lane);
        let is_set = |bit| {
            let kept = self.builder.ins().band(mask, bit);
            self.builder.ins().icmp(IntCC::Equal, kept, bit)
        };
        bits.into_iter().map(is_set).collect()
    }
}
