//! Layers on hardware for cooperative vectors, which multiplies each thread's vector by itself.

use crate::pass_builder::{Context, PassBuilder};
use crate::{Arrangement, Input, Profile};
use dreamc_ir::{
    Builder, Function, Inst, LayerOp, LayerShape, Op, Scalar, Tile, Type, Value, VectorOp, any_inst,
};

/// The hardware rounds a sum to F16 after each run of this many terms. Where later terms cancel earlier
/// ones, a longer sum can then overflow or lose all of its digits.
const MOST_TERMS: u32 = 16;
/// Every device with the extension takes vectors this long.
pub(super) const MOST_LANES: u32 = 1024;

/// Whether the layers of a shader may run so. Taking only some would move vectors between two forms.
pub(super) fn suit(profile: &Profile, body: &[Inst]) -> bool {
    let is_long = |inst: &Inst| matches!(inst.op, Op::Layer(op, shape) if op == LayerOp::Accumulate || op.lengths(shape)[0] > MOST_TERMS);
    profile.cooperative_vectors && (profile.allows_half_sums || !any_inst(body, is_long))
}

pub(super) fn takes(context: &Context, function: &Function, inst: &Inst) -> bool {
    let Op::Layer(LayerOp::Apply | LayerOp::Transposed, shape) = inst.op else { return false };
    shape.inputs.max(shape.outputs) <= MOST_LANES
        && super::has_half_weights(context, function, inst)
        && function.ty(inst.args[2]).lane() == Some(Scalar::F16)
}

/// The buffer that holds all of the layers as the hardware reads them.
pub(super) fn arranged_layers(kernel: &mut PassBuilder, context: &mut Context) -> Value {
    kernel.input(Input::Arranged, context.buffer_of(Scalar::U32))
}

pub(super) fn product(
    b: &mut Builder,
    context: &mut Context,
    arranged: Value,
    (op, shape): (LayerOp, LayerShape),
    inst: &Inst,
) -> Value {
    let parameter = b.body.params.iter().position(|&param| param == inst.args[0]).expect("a parameter");
    let arrangement = arrange(context, parameter, shape, op == LayerOp::Transposed);
    let bias_offset = b.constant(inst.args[1]).is_none().then_some(arrangement.offset);
    let [terms, len] = op.lengths(shape);
    let [operand, result] = [terms, len]
        .map(|len| Type::from(Tile { scalar: Scalar::F16, rows: 1, columns: len as u16, role: None }));

    let lanes: Vec<Value> = (0..terms.max(len) as i32).map(|lane| b.i32(lane)).collect();
    let given: Vec<Value> =
        lanes[..terms as usize].iter().map(|&lane| b.extract(inst.args[2], lane)).collect();
    let operand = b.value(Op::Vector(VectorOp::Pack), &given, operand);
    let product = VectorOp::Product { matrix_offset: arrangement.matrix_offset(), bias_offset };
    let result = b.value(Op::Vector(product), &[arranged, operand], result);
    let scalars = b.emit(Op::Vector(VectorOp::Unpack), &[result], &vec![Scalar::F16.into(); len as usize]);
    let zeros = b.zero(b.ty(inst.results[0]).item());
    scalars.into_iter().zip(lanes).fold(zeros, |vector, (scalar, lane)| b.insert(vector, lane, scalar))
}

/// The layer's place among those that the host arranges.
fn arrange(context: &mut Context, parameter: usize, shape: LayerShape, transposed: bool) -> Arrangement {
    let is_same = |(of, known): &&(usize, Arrangement)| {
        (*of, known.shape, known.transposed) == (parameter, shape, transposed)
    };
    if let Some(&(_, known)) = context.arranged.iter().find(is_same) {
        return known;
    }
    let offset = context.arranged.last().map_or(0, |(_, last)| last.end());
    context.arranged.push((parameter, Arrangement { shape, transposed, offset }));
    Arrangement { shape, transposed, offset }
}
