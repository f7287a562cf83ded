//! Four steps of a fast loop at once. A `Bool` in a vector is a lane of ones or of zeros.

use super::{MEMORY, Outcome, Translator, register_type};
use crate::versioning::{LANES, LaneShape, LaneShapes};
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Binary, Inst, Op, Scalar, Unary, Value};

fn vector_type(scalar: Scalar) -> clif::Type {
    if scalar.is_float() { types::F32X4 } else { types::I32X4 }
}

impl Translator<'_> {
    pub(super) fn vector_insts(&mut self, insts: &[Inst], shapes: &LaneShapes) -> Outcome {
        for inst in insts {
            let is_vector =
                inst.results.first().and_then(|result| shapes.get(result)) == Some(&LaneShape::Vector);
            let result = match inst.op {
                Op::If => {
                    inst.regions.iter().try_for_each(|side| self.vector_insts(&side.insts, shapes))?;
                    for (position, &result) in inst.results.iter().enumerate() {
                        let [yes, no] = [0, 1].map(|side| inst.regions[side].yields[position]);
                        let [condition, yes, no] =
                            [inst.args[0], yes, no].map(|value| self.vector(value, shapes));
                        let selected = self.select(condition, yes, no);
                        self.values.insert(result, selected);
                    }
                    continue;
                }
                Op::Store | Op::BufferStore { .. } => {
                    let value = self.vector(inst.args[inst.args.len() - 1], shapes);
                    let address = self.first_lane(inst)?;
                    self.builder.ins().store(MEMORY, value, address, 0);
                    continue;
                }
                _ if !is_vector => {
                    self.inst(inst)?;
                    continue;
                }
                Op::Load | Op::BufferLoad { .. } => {
                    let (ty, address) = (vector_type(self.scalar(inst.results[0])), self.first_lane(inst)?);
                    self.builder.ins().load(ty, MEMORY, address, 0)
                }
                _ => self.vector_arithmetic(inst, shapes)?,
            };
            self.values.insert(inst.results[0], result);
            self.keep_up(inst, inst.results[0]);
        }
        Ok(())
    }

    /// The address that a load or a store reaches in the first lane.
    fn first_lane(&mut self, inst: &Inst) -> Outcome<clif::Value> {
        Ok(match inst.op {
            Op::BufferLoad { leaf, .. } | Op::BufferStore { leaf, .. } => {
                self.target(inst, leaf, crate::abi::Access::Load)?.access.address
            }
            _ => self.operand(inst.args[0]),
        })
    }

    fn vector(&mut self, value: Value, shapes: &LaneShapes) -> clif::Value {
        let (mut first, scalar) = (self.operand(value), self.scalar(value));
        if shapes.get(&value) == Some(&LaneShape::Vector) {
            return first;
        }
        if scalar == Scalar::Bool {
            let bit = self.builder.ins().uextend(types::I32, first);
            first = self.builder.ins().ineg(bit);
        }
        let same = self.builder.ins().splat(vector_type(scalar), first);
        let Some(&LaneShape::Strided(stride)) = shapes.get(&value) else { return same };
        let rises: Vec<u8> = (0..LANES).flat_map(|lane| stride.wrapping_mul(lane).to_le_bytes()).collect();
        let rises = self.builder.func.dfg.constants.insert(rises.into());
        let rises = self.builder.ins().vconst(types::I32X4, rises);
        self.builder.ins().iadd(same, rises)
    }

    /// Most of Cranelift's instructions take vectors as they do scalars.
    fn vector_arithmetic(&mut self, inst: &Inst, shapes: &LaneShapes) -> Outcome<clif::Value> {
        let (x, from) = (self.vector(inst.args[0], shapes), self.scalar(inst.args[0]));
        Ok(match inst.op {
            Op::Unary(Unary::Not) => self.builder.ins().bnot(x),
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight)) => {
                let count = self.operand(inst.args[1]);
                self.integer_binary(op, from, x, count)
            }
            Op::Bitcast(to) => self.reinterpret(x, vector_type(to)),
            Op::Convert(to) => {
                let converted = match (from, register_type(to)) {
                    (Scalar::Bool, _) => self.builder.ins().ineg(x),
                    (Scalar::I32, types::F32) => self.builder.ins().fcvt_from_sint(types::F32X4, x),
                    (Scalar::U32, types::F32) => self.builder.ins().fcvt_from_uint(types::F32X4, x),
                    (Scalar::F16 | Scalar::F32, types::I32) => {
                        self.builder.ins().fcvt_to_sint_sat(types::I32X4, x)
                    }
                    _ => x,
                };
                if to == Scalar::F16 { self.round_to_half(converted) } else { converted }
            }
            _ => {
                let args: Vec<_> = inst.args.iter().map(|&arg| self.vector(arg, shapes)).collect();
                self.compute(inst, &args)?
            }
        })
    }
}
