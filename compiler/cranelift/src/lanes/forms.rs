//! How each instruction without regions runs in lanes.

use super::{LanePlan, LaneShape, LaneShapes};
use crate::maths;
use dreamc_ir::{Binary, Function, Inst, Module, Op, Scalar, Type, Unary, Value};

/// Keeps the distance from the first lane to the last within an I32.
const LONGEST_STRIDE: u64 = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The scalar instruction, for all lanes or for the first.
    Once,
    Vector,
    /// Arithmetic that is written out for each lane, active or not.
    Unrolled,
    /// A call of vector maths.
    Maths(Unary),
    /// A load or a store of words that lie so many bytes apart.
    Strided(i32),
    /// A load of words from anywhere.
    Gather,
    /// A local that has a copy for each lane, or an access to one.
    Private,
    /// A loop that runs the scalar instruction in each active lane.
    EachLane,
}

impl LanePlan {
    pub fn form(&self, module: &Module, function: &Function, inst: &Inst) -> Form {
        let shape = |position: usize| self.shape(inst.args[position]);
        let moves_words = || {
            let moved = *inst.results.first().or(inst.args.last()).expect("a load or a store");
            matches!(function.ty(moved).as_scalar(), Some(Scalar::F32 | Scalar::I32 | Scalar::U32))
        };
        match inst.op {
            Op::Store | Op::BufferStore { .. } if inst.args.iter().all(|&arg| self.shape(arg).is_none()) => {
                Form::Once
            }
            _ if inst.results.first().is_some_and(|&result| !self.is_vector(result)) => Form::Once,
            Op::Local => Form::Private,
            Op::Load | Op::Store if shape(0) == Some(LaneShape::Vector) => Form::Private,
            Op::Load | Op::Store if shape(0) == Some(LaneShape::Consecutive) => Form::Strided(4),
            Op::Load if moves_words() => Form::Gather,
            Op::BufferLoad { .. } | Op::BufferStore { .. } if moves_words() && shape(2).is_none() => {
                let element = function.ty(inst.args[0]).as_buffer().expect("the verifier demands a buffer");
                let size = module.shape(element).packing().stride();
                match shape(1) {
                    Some(LaneShape::Strided(stride))
                        if size.saturating_mul(stride.unsigned_abs().into()) <= LONGEST_STRIDE =>
                    {
                        Form::Strided(stride * size as i32)
                    }
                    _ if inst.results.is_empty() => Form::EachLane,
                    _ => Form::Gather,
                }
            }
            Op::Unary(op) if self.has_maths && covers(function, op, inst.args[0]) => Form::Maths(op),
            Op::Index { .. } | Op::Unary(Unary::Detach) => Form::Vector,
            _ if has_vector_form(function, &self.shapes, inst) => Form::Vector,
            // None of these faults in a kernel, and each is too short to be worth a loop.
            Op::Binary(_) | Op::Unary(Unary::CountOnes) if !function.ty(inst.args[0]).is_float() => {
                Form::Unrolled
            }
            _ => Form::EachLane,
        }
    }
}

fn covers(function: &Function, op: Unary, x: Value) -> bool {
    function.ty(x).as_scalar().is_some_and(|scalar| maths::covers(op, scalar))
}

pub(crate) fn fits_lane(ty: Type) -> bool {
    use Scalar::*;
    matches!(ty.as_scalar(), Some(Bool | I32 | U32 | F16 | F32))
}

/// Whether `inst` is arithmetic that takes a few instructions for each vector.
pub(crate) fn has_vector_form(function: &Function, shapes: &LaneShapes, inst: &Inst) -> bool {
    use {Binary::*, Scalar::*, Unary::*};
    let Some(from) = inst.args.first().and_then(|&first| function.ty(first).as_scalar()) else {
        return false;
    };
    inst.args.iter().chain(&inst.results).all(|&value| fits_lane(function.ty(value)))
        && match inst.op {
            Op::Unary(op) => matches!(op, Negate | Abs | Not | Sqrt | Rsqrt | Floor | Ceil | Round | Trunc),
            Op::Binary(ShiftLeft | ShiftRight) => !shapes.contains_key(&inst.args[1]),
            Op::Binary(Divide) if from.is_float() => true,
            Op::Binary(Divide | Remainder) => {
                function.integer(inst.args[1]).is_some_and(|divisor| divisor > 1 && divisor.count_ones() == 1)
            }
            Op::Binary(op) => matches!(op, Add | Subtract | Multiply | Min | Max | And | Or | Xor),
            Op::Compare(_) | Op::Select => true,
            Op::Fma => from == F32,
            Op::Convert(to) => to != U32 || !from.is_float(),
            Op::Bitcast(to) => from != F16 && to != F16,
            _ => false,
        }
}
