//! Layers as ordinary arithmetic, summed in F32 at least.

use crate::emit::Emit;
use crate::kernel::Context;
use dreamc_ir::{Builder, Inst, LayerOp, LayerShape, Op, Scalar, Value, Values};

/// Up to this many terms of a row are written out, which keeps the vector in registers.
const MOST_WRITTEN_TERMS: usize = 64;

/// One of a layer's two buffers, unless it is empty.
#[derive(Clone, Copy)]
struct Table {
    buffer: Value,
    stored: Scalar,
}

struct Layer {
    shape: LayerShape,
    weights: Option<Table>,
    biases: Option<Table>,
    sum: Scalar,
}

pub(super) fn expand(b: &mut Builder, context: &Context, inst: &Inst) -> Values {
    let Op::Layer(op, shape) = inst.op else { return Values::new() };
    let [weights, biases] = [inst.args[0], inst.args[1]].map(|buffer| {
        b.constant(buffer)
            .is_none()
            .then(|| Table { buffer, stored: context.element(b, buffer).leaves()[0].scalar })
    });
    let given = b.scalar_of(inst.layer_vectors()[0]);
    let sum = if given == Scalar::F64 { given } else { Scalar::F32 };
    let vectors: Vec<Value> = inst.layer_vectors().iter().map(|&value| b.convert(value, sum)).collect();
    let layer = Layer { shape, weights, biases, sum };
    let results = match op {
        LayerOp::Apply => layer.product(b, &vectors, shape.outputs, false),
        LayerOp::Transposed => layer.product(b, &vectors, shape.inputs, true),
        LayerOp::Accumulate => {
            layer.accumulate(b, vectors.split_at(shape.outputs as usize));
            Vec::new()
        }
    };
    results.into_iter().map(|result| b.convert(result, given)).collect()
}

fn as_array(b: &mut Builder, values: &[Value]) -> Value {
    let array = b.local(b.ty(values[0]).item(), values.len() as u32);
    for (cell, &value) in (0..).zip(values) {
        let cell = b.i32(cell);
        b.store(array, cell, value);
    }
    array
}

impl Layer {
    fn read(&self, b: &mut Builder, table: Option<Table>, element: Value) -> Value {
        let Some(Table { buffer, stored }) = table else { return b.zero(self.sum) };
        let at = b.word(buffer, element);
        let value = b.read(at, stored);
        b.convert(value, self.sum)
    }

    fn bias(&self, b: &mut Builder, row: Value) -> Value {
        let column = b.i32(self.shape.inputs as i32);
        let element = if self.shape.packed { b.layer_index(self.shape, row, column) } else { row };
        self.read(b, self.biases, element)
    }

    fn product(&self, b: &mut Builder, vector: &[Value], len: u32, transposed: bool) -> Vec<Value> {
        let results = b.local(self.sum, len);
        let array = (vector.len() > MOST_WRITTEN_TERMS).then(|| as_array(b, vector));
        b.for_each_cell(len, |b, result| {
            let add_term = |b: &mut Builder, sum: Value, term: Value, value: Value| {
                let element = if transposed {
                    b.layer_index(self.shape, term, result)
                } else {
                    b.layer_index(self.shape, result, term)
                };
                let weight = self.read(b, self.weights, element);
                let product = b.mul(weight, value);
                b.add(sum, product)
            };
            let bias = self.bias(b, result);
            let sum = match array {
                None => (0..).zip(vector).fold(bias, |sum, (term, &value)| {
                    let term = b.i32(term);
                    add_term(b, sum, term, value)
                }),
                Some(array) => {
                    let count = b.i32(vector.len() as i32);
                    b.repeat(count, &[bias], |b, term, sum| {
                        let value = b.load(array, term);
                        vec![add_term(b, sum[0], term, value)]
                    })[0]
                }
            };
            b.store(results, result, sum);
        });
        let read = |cell: u32| {
            let cell = b.i32(cell as i32);
            b.load(results, cell)
        };
        (0..len).map(read).collect()
    }

    fn accumulate(&self, b: &mut Builder, (changes, inputs): (&[Value], &[Value])) {
        let add = |b: &mut Builder, table: Option<Table>, element: Value, amount: Value| {
            if let Some(Table { buffer, stored }) = table {
                let (at, amount) = (b.word(buffer, element), b.convert(amount, stored));
                b.atomic_add(at, amount);
            }
        };
        let (changes, inputs) = (as_array(b, changes), as_array(b, inputs));
        b.for_each_cell(self.shape.outputs, |b, row| {
            let change = b.load(changes, row);
            add(b, self.biases, row, change);
            b.for_each_cell(self.shape.inputs, |b, column| {
                let input = b.load(inputs, column);
                let (element, amount) = (b.layer_index(self.shape, row, column), b.mul(change, input));
                add(b, self.weights, element, amount);
            });
        });
    }
}
