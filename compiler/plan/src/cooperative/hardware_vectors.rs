//! Layers on hardware for cooperative vectors, which multiplies each thread's vector by itself.

use crate::pass_builder::{Context, PassBuilder};
use crate::{Arrangement, Input, Profile};
use dreamc_ir::{
    Binary, Builder, Function, Inst, LayerOp, LayerShape, Op, Scalar, Substitution, Tile, Type, Value,
    VectorOp, any_inst,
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

pub(super) struct Held {
    /// The buffer that holds all of the layers as the hardware reads them.
    arranged: Value,
    /// The hardware's form of each vector that it made.
    forms: Substitution,
}

impl Held {
    pub fn new(kernel: &mut PassBuilder, context: &mut Context) -> Self {
        Self {
            arranged: kernel.input(Input::Arranged, context.buffer_of(Scalar::U32)),
            forms: Substitution::default(),
        }
    }

    pub fn product(
        &mut self,
        b: &mut Builder,
        context: &mut Context,
        op: LayerOp,
        shape: LayerShape,
        inst: &Inst,
    ) -> Value {
        let parameter = b.body.params.iter().position(|&param| param == inst.args[0]).expect("a parameter");
        let arrangement = arrange(context, parameter, shape, op == LayerOp::Transposed);
        let bias_offset = b.constant(inst.args[1]).is_none().then_some(arrangement.offset);
        let product = VectorOp::Product { matrix_offset: arrangement.matrix_offset(), bias_offset };
        let args = [self.arranged, self.form_of(b, inst.args[2])];
        self.define(b, product, &args, inst)
    }

    /// Arithmetic that can leave a product's result as the hardware has it.
    pub fn lanewise(&mut self, b: &mut Builder, inst: &Inst) -> Option<Value> {
        use Binary::{Add, Max, Min, Multiply, Subtract};
        let Op::Binary(op @ (Add | Subtract | Multiply | Min | Max)) = inst.op else { return None };
        inst.args.iter().find(|arg| self.forms.contains_key(arg))?;
        let args = [0, 1].map(|k| self.form_of(b, inst.args[k]));
        Some(self.define(b, VectorOp::Lanewise(op), &args, inst))
    }

    fn form_of(&self, b: &mut Builder, vector: Value) -> Value {
        self.forms.get(&vector).copied().unwrap_or_else(|| {
            let len = b.vector_type(vector).len;
            let scalars: Vec<Value> = lanes(b, len).into_iter().map(|lane| b.extract(vector, lane)).collect();
            b.value(Op::Vector(VectorOp::Pack), &scalars, form_type(len))
        })
    }

    /// The result of `inst`. It is taken apart only if something other than the hardware uses it.
    fn define(&mut self, b: &mut Builder, op: VectorOp, args: &[Value], inst: &Inst) -> Value {
        let ty = b.vector_type(inst.results[0]);
        let form = b.value(Op::Vector(op), args, form_type(ty.len));
        let scalars =
            b.emit(Op::Vector(VectorOp::Unpack), &[form], &vec![Scalar::F16.into(); ty.len as usize]);
        let (zeros, pairs) = (b.zero(ty), lanes(b, ty.len).into_iter().zip(scalars));
        let vector = pairs.fold(zeros, |vector, (lane, scalar)| b.insert(vector, lane, scalar));
        self.forms.insert(vector, form);
        vector
    }
}

fn form_type(len: u32) -> Type {
    Tile { scalar: Scalar::F16, rows: 1, columns: len as u16, role: None }.into()
}

fn lanes(b: &mut Builder, len: u32) -> Vec<Value> {
    (0..len as i32).map(|lane| b.i32(lane)).collect()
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
