//! Runs layers as cooperative vectors, on devices that have them.
//!
//! A layer's operands arrive as separate scalars. Where they all came about in the same way, this
//! pass finds the whole-vector operation behind them, so that values stay in the hardware's own form
//! from the first load to the last store. The scalar code that it leaves unused is pruned later.

use crate::emit::{Emit, any_inst, aside};
use crate::kernel::{Context, Kernel};
use crate::{Arrangement, Input, Profile, SPARE_BYTES};
use dreamc_ir::{
    Binary, Builder, Compare, Function, Inst, LayerOp, LayerShape, Op, Scalar, Substitution, Tile, Type,
    Unary, Value, VectorOp, substitute,
};
use rustc_hash::FxHashMap;

/// The hardware rounds a sum to F16 after each run of this many terms. Where later terms cancel earlier
/// ones, a longer sum can then overflow or lose all of its digits.
const MOST_TERMS: usize = 16;
/// Every device with the extension takes vectors this long.
const MOST_LANES: u32 = 1024;
/// Of the operations between two layers that are done on whole vectors.
const MOST_DEPTH: u32 = 6;
/// Whole vectors are loaded and stored at multiples of this many bytes.
const ALIGNMENT: u64 = 16;

/// Whether the layers of a shader may run so. Taking only some would move vectors between two forms.
pub(crate) fn suit(profile: &Profile, body: &[Inst]) -> bool {
    let is_long = |inst: &Inst| {
        matches!(inst.op, Op::Layer(LayerOp::Apply | LayerOp::Transposed, _))
            && inst.layer_vectors().len() > MOST_TERMS
    };
    profile.cooperative_vectors && (profile.allows_half_sums || !any_inst(body, is_long))
}

/// Whether `inst` is a layer operation that this pass takes over.
pub(crate) fn takes(context: &Context, function: &Function, inst: &Inst) -> bool {
    let Op::Layer(LayerOp::Apply | LayerOp::Transposed, shape) = inst.op else { return false };
    let (weights, biases) = (inst.args[0], inst.args[1]);
    context.takes_vectors
        && shape.packed
        && shape.inputs.max(shape.outputs) <= MOST_LANES
        && function.body.params.contains(&weights)
        && (biases == weights || function.constant(biases).is_some())
        && context.element(function, weights).leaves()[0].scalar == Scalar::F16
        && function.ty(inst.args[2]) == Scalar::F16.into()
}

pub(crate) fn apply(kernel: &mut Kernel, context: &mut Context) {
    let insts = std::mem::take(kernel.b.insts());
    let mut layers = FxHashMap::default();
    dreamc_ir::walk(&insts, &mut |inst| {
        if let (Op::Layer(op, shape), true) = (&inst.op, takes(context, &kernel.b, inst)) {
            let parameter =
                kernel.b.body.params.iter().position(|&param| param == inst.args[0]).expect("a parameter");
            let arrangement = arrange(context, parameter, *shape, *op == LayerOp::Transposed);
            let buffer = kernel.input(Input::Arranged, context.buffer_of(Scalar::U32));
            let bias_offset = kernel.b.constant(inst.args[1]).is_none().then_some(arrangement.offset);
            let product = VectorOp::Product { matrix_offset: arrangement.matrix_offset(), bias_offset };
            layers.insert(inst.results[0], (buffer, product));
        }
    });
    if layers.is_empty() {
        *kernel.b.insts() = insts;
        return;
    }
    let buffers = context.contract.buffers.iter();
    let spares = buffers.map(|usage| {
        let buffer = kernel.b.body.params[usage.parameter];
        (buffer, kernel.input(Input::Spare(usage.parameter), Type::I32))
    });
    let mut pass = Vectoriser {
        spares: spares.collect(),
        context,
        layers,
        definitions: FxHashMap::default(),
        whole: FxHashMap::default(),
        shared_lanes: Substitution::default(),
        epoch: 0,
    };
    pass.insts(&mut kernel.b, insts);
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

struct Vectoriser<'a> {
    context: &'a Context<'a>,
    /// The arranged buffer and the operation for each layer, by its first result.
    layers: FxHashMap<Value, (Value, VectorOp)>,
    /// The offset of each buffer's spare room.
    spares: FxHashMap<Value, Value>,
    /// How each scalar was computed, and in which epoch.
    definitions: FxHashMap<Value, (Inst, u32)>,
    /// The lanes of each product, and the vector that holds them.
    whole: FxHashMap<Vec<Value>, Value>,
    /// For each lane of a layer's input that was computed on whole vectors, the lane of that vector.
    /// Whatever else needs it, as a gradient does, then has no scalar code of its own.
    shared_lanes: Substitution,
    /// Rises whenever a buffer may have been written.
    epoch: u32,
}

fn vector_type(lanes: usize) -> Type {
    Tile { scalar: Scalar::F16, rows: 1, columns: lanes as u16, role: None }.into()
}

impl Vectoriser<'_> {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        let (mut stores, mut shared_here) = (Vec::<Inst>::new(), Vec::new());
        for mut inst in insts {
            substitute(&mut inst.args, &self.shared_lanes);
            let is_store = matches!(inst.op, Op::BufferStore { .. });
            let passes = match stores.first() {
                Some(first) if is_store => first.args[..2] == inst.args[..2],
                _ => crate::emit::is_arithmetic(&inst.op),
            };
            if !passes {
                self.store(b, std::mem::take(&mut stores));
            }
            b.span = inst.span;
            if is_store {
                stores.push(inst);
                continue;
            }
            if let Some(&(buffer, op)) = inst.results.first().and_then(|first| self.layers.get(first)) {
                let lanes = inst.layer_vectors();
                let recovered = self.recover(b, lanes, MOST_DEPTH);
                let is_computed =
                    |lane| self.definitions.get(lane).is_some_and(|(inst, _)| inst.op.is_arithmetic());
                if let Some(vector) = recovered.filter(|_| lanes.iter().all(is_computed)) {
                    let shared = b.emit(Op::Vector(VectorOp::Unpack), &[vector], &b.types(lanes));
                    self.whole.insert(shared.to_vec(), vector);
                    self.shared_lanes.extend(lanes.iter().copied().zip(shared));
                    shared_here.extend_from_slice(lanes);
                }
                let input = recovered.unwrap_or_else(|| pack(b, lanes));
                let output = b.value(Op::Vector(op), &[buffer, input], vector_type(inst.results.len()));
                self.whole.insert(inst.results.to_vec(), output);
                b.push(Inst {
                    op: Op::Vector(VectorOp::Unpack),
                    args: [output].into_iter().collect(),
                    ..inst
                });
                continue;
            }
            self.epoch +=
                u32::from(inst.is_loop() || b.effects(&inst).contains(dreamc_ir::Effects::WRITES_BUFFER));
            for region in &mut inst.regions {
                (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts)));
            }
            if let ([result], true) = (&inst.results[..], inst.regions.is_empty()) {
                self.definitions.insert(*result, (inst.clone(), self.epoch));
            }
            b.push(inst);
        }
        self.store(b, stores);
        shared_here.iter().for_each(|lane| _ = self.shared_lanes.remove(lane));
    }

    /// `lanes` as a vector, if some of the work behind them can be done on whole vectors.
    fn recover(&self, b: &mut Builder, lanes: &[Value], depth: u32) -> Option<Value> {
        if let Some(&vector) = self.whole.get(lanes) {
            return Some(vector);
        }
        let definitions: Vec<_> =
            lanes.iter().map(|lane| self.definitions.get(lane)).collect::<Option<_>>()?;
        let op = &definitions[0].0.op;
        if depth == 0 || definitions.iter().any(|(inst, _)| inst.op != *op) {
            return None;
        }
        let operands =
            |k: usize| -> Vec<Value> { definitions.iter().map(|(inst, _)| inst.args[k]).collect() };
        let (op, sides) = match *op {
            Op::BufferLoad { .. } => {
                let is_current = definitions.iter().all(|&&(_, epoch)| epoch == self.epoch);
                let accesses: Vec<&Inst> = definitions.iter().map(|(inst, _)| inst).collect();
                return (is_current && self.cover_an_element(b, &accesses)).then(|| {
                    let offset = self.offset(b, accesses[0], lanes.len(), 0);
                    b.value(
                        Op::Vector(VectorOp::Load),
                        &[accesses[0].args[0], offset],
                        vector_type(lanes.len()),
                    )
                });
            }
            Op::Binary(
                op @ (Binary::Add | Binary::Subtract | Binary::Multiply | Binary::Min | Binary::Max),
            ) => (op, [operands(0), operands(1)]),
            Op::Unary(Unary::Tanh) => {
                let operand = self.recover(b, &operands(0), depth - 1)?;
                return Some(b.value(Op::Vector(VectorOp::Tanh), &[operand], vector_type(lanes.len())));
            }
            Op::Select if definitions.iter().all(|(inst, _)| self.is_rectifier(b, inst)) => {
                (Binary::Max, [operands(1), operands(2)])
            }
            _ => return None,
        };
        let found = [0, 1].map(|side| self.recover(b, &sides[side], depth - 1));
        found[0].or(found[1])?;
        let args = [0, 1].map(|side| found[side].unwrap_or_else(|| pack(b, &sides[side])));
        Some(b.value(Op::Vector(VectorOp::Lanewise(op)), &args, vector_type(lanes.len())))
    }

    /// Whether a `Select` is the larger of its two values: `x > c ? x : c` for a number `c`, or
    /// `x > 0 ? x : x * s` for a number `s` between 0 and 1.
    fn is_rectifier(&self, b: &Builder, select: &Inst) -> bool {
        let number = |value: Value| b.constant(value).and_then(|known| known.as_float());
        let operands = |value: Value, op: Op| {
            let (inst, _) = self.definitions.get(&value).filter(|(inst, _)| inst.op == op)?;
            (inst.args[0] == select.args[1]).then(|| inst.args[1])
        };
        let Some(bound) = operands(select.args[0], Op::Compare(Compare::Greater)) else { return false };
        let slope = operands(select.args[2], Op::Binary(Binary::Multiply)).and_then(number);
        let is_leaky = number(bound) == Some(0.0) && slope.is_some_and(|slope| slope > 0.0 && slope <= 1.0);
        is_leaky || bound == select.args[2] && number(bound).is_some_and(f64::is_finite)
    }

    /// Whether `accesses` are to each cell in turn of one element, which is a vector and nothing else.
    fn cover_an_element(&self, b: &Builder, accesses: &[&Inst]) -> bool {
        let buffer = accesses[0].args[0];
        let shape = self.context.element(b, buffer);
        let stride = shape.packing().stride();
        self.spares.contains_key(&buffer)
            && matches!(&shape.leaves()[..], [leaf] if leaf.scalar == Scalar::F16)
            && stride == 2 * accesses.len() as u64
            && stride.is_multiple_of(ALIGNMENT)
            && (0..).zip(accesses).all(|(cell, access)| {
                access.args[..2] == accesses[0].args[..2] && b.integer(access.args[2]) == Some(cell)
            })
    }

    /// The offset in bytes of the element that `access` names, or else of a part of the buffer's spare room.
    fn offset(&self, b: &mut Builder, access: &Inst, lanes: usize, within_spare: u32) -> Value {
        let (buffer, element) = (access.args[0], access.args[1]);
        let offset = b.mul(element, 2 * lanes as u32);
        if crate::emit::Address::of(access).is_some_and(|at| at.in_range) {
            return offset;
        }
        let length = b.value(Op::BufferLength, &[buffer], Type::I32);
        let inside = b.below(element, length);
        // The mask shows the driver the alignment.
        let spare = b.and(self.spares[&buffer], -(ALIGNMENT as i32));
        let spare = b.add(spare, within_spare);
        b.select(inside, offset, spare)
    }

    /// Appends stores to one element, as one store if they write a whole vector.
    fn store(&mut self, b: &mut Builder, stores: Vec<Inst>) {
        let Some(first) = stores.first() else { return };
        let lanes: Vec<Value> = stores.iter().map(|store| store.args[3]).collect();
        let covers = self.cover_an_element(b, &stores.iter().collect::<Vec<_>>());
        match covers.then(|| self.recover(b, &lanes, MOST_DEPTH)).flatten() {
            Some(vector) => {
                let offset = self.offset(b, first, lanes.len(), SPARE_BYTES / 2);
                b.emit(Op::Vector(VectorOp::Store), &[first.args[0], offset, vector], &[]);
            }
            None => b.insts().extend(stores),
        }
        self.epoch += 1;
    }
}

fn pack(b: &mut Builder, lanes: &[Value]) -> Value {
    b.value(Op::Vector(VectorOp::Pack), lanes, vector_type(lanes.len()))
}
