//! Divergence analysis: how each value differs between the threads of a gang that compute it together.

use super::{LaneShape, LaneShapes, fits_lane};
use crate::versioning::LoopBody;
use dreamc_ir::{Axis, Binary, Builtin, Function, Inst, Op, Type, Unary, Value};
use rustc_hash::FxHashMap;

/// The most cells that the locals with a copy for each lane may have between them.
const MOST_PRIVATE_CELLS: u64 = 1 << 14;

/// How much a value rises from each lane to the next, if that is known. Only an I32 or a U32 has one other than 0.
type Stride = Option<i32>;

const UNIFORM: Stride = Some(0);

/// `None` if a value that differs fits no lane.
pub(super) fn shapes(function: &Function, body: &LoopBody) -> Option<LaneShapes> {
    let strides = body.others.iter().map(|&value| (value, None)).collect();
    let mut analysis = Divergence { function, strides, locals: FxHashMap::default(), changed: true };
    while std::mem::take(&mut analysis.changed) {
        analysis.insts(body.insts, 0);
    }
    let (mut shapes, mut cells) = (LaneShapes::default(), 0);
    for (&value, &stride) in analysis.strides.iter().filter(|(_, stride)| **stride != UNIFORM) {
        let ty = function.ty(value);
        if let Some(place) = ty.as_place() {
            (analysis.locals.contains_key(&value) && fits_lane(place.item.into())).then_some(())?;
            cells += u64::from(place.len);
        } else if !fits_lane(ty) {
            return None;
        }
        shapes.insert(value, stride.map_or(LaneShape::Vector, LaneShape::Strided));
    }
    (cells <= MOST_PRIVATE_CELLS).then_some(shapes)
}

struct Divergence<'a> {
    function: &'a Function,
    /// A value keeps its first stride, or loses it for good.
    strides: FxHashMap<Value, Stride>,
    /// How many divergent branches and loops enclose each local.
    locals: FxHashMap<Value, usize>,
    changed: bool,
}

impl Divergence<'_> {
    fn stride(&self, value: Value) -> Stride {
        self.strides.get(&value).copied().unwrap_or(UNIFORM)
    }

    fn is_uniform(&self, value: Value) -> bool {
        self.stride(value) == UNIFORM
    }

    fn merge(&mut self, value: Value, stride: Stride) {
        let known = self.strides.entry(value).or_insert_with(|| {
            self.changed = true;
            stride
        });
        if known.is_some() && *known != stride {
            (*known, self.changed) = (None, true);
        }
    }

    /// `depth` counts the divergent branches and loops around `insts`.
    fn insts(&mut self, insts: &[Inst], depth: usize) {
        for inst in insts {
            match inst.op {
                Op::If | Op::Loop | Op::Repeat => self.control(inst, depth),
                Op::Local => {
                    self.locals.insert(inst.results[0], depth);
                    self.merge(inst.results[0], UNIFORM);
                }
                // One copy of a local serves for as long as all its threads store the same.
                Op::Store => {
                    let all_store = self.locals.get(&inst.args[0]) == Some(&depth);
                    if !all_store || !inst.args.iter().all(|&arg| self.is_uniform(arg)) {
                        self.changed |= self.strides.insert(inst.args[0], None) != Some(None);
                    }
                }
                _ => inst.results.iter().for_each(|&result| self.merge(result, self.result(inst))),
            }
        }
    }

    fn control(&mut self, inst: &Inst, depth: usize) {
        let diverges = !self.is_uniform(inst.decider());
        if inst.is_loop() {
            inst.carried().for_each(|(initial, param, ..)| self.merge(param, self.stride(initial)));
        }
        inst.regions.iter().for_each(|region| self.insts(&region.insts, depth + usize::from(diverges)));
        for (position, &result) in inst.results.iter().enumerate() {
            if inst.is_loop() {
                // The lanes that are still in a loop may agree, although they leave it at different steps.
                let (_, param, next, _) = inst.carried_at(position);
                self.merge(param, self.stride(next));
                self.merge(result, self.stride(param));
            } else {
                inst.regions.iter().for_each(|side| self.merge(result, self.stride(side.yields[position])));
            }
            if diverges {
                self.merge(result, None);
            }
        }
    }

    fn result(&self, inst: &Inst) -> Stride {
        let stride = |position: usize| self.stride(inst.args[position]);
        let number = |position: usize| Some(self.function.integer(inst.args[position])? as i32);
        let is_word = |&value: &Value| [Type::I32, Type::U32].contains(&self.function.ty(value));
        match inst.op {
            Op::Builtin(Builtin::GlobalId(Axis::X) | Builtin::LocalId(Axis::X) | Builtin::LocalIndex) => {
                Some(1)
            }
            Op::Builtin(Builtin::SubgroupInvocationId | Builtin::SubgroupId) | Op::Atomic { .. } => None,
            _ if inst.args.iter().all(|&arg| self.is_uniform(arg)) => UNIFORM,
            _ if !inst.args.iter().chain(&inst.results).all(is_word) => None,
            Op::Convert(_) | Op::Bitcast(_) => stride(0),
            Op::Unary(Unary::Negate) => Some(stride(0)?.wrapping_neg()),
            Op::Binary(Binary::Add) => Some(stride(0)?.wrapping_add(stride(1)?)),
            Op::Binary(Binary::Subtract) => Some(stride(0)?.wrapping_sub(stride(1)?)),
            Op::Binary(Binary::Multiply) => {
                let (stride, factor) = stride(0).zip(number(1)).or(stride(1).zip(number(0)))?;
                Some(stride.wrapping_mul(factor))
            }
            Op::Binary(Binary::ShiftLeft) => Some(stride(0)?.wrapping_shl(number(1)? as u32)),
            _ => None,
        }
    }
}
