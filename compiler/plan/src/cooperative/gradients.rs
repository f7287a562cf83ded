//! Where a thread puts its share of a layer's gradients, once tiles have summed them over a team's samples.
//!
//! It keeps a small share until the launched workgroup ends, and adds a large one to memory at once.

use crate::emit::{Address, Emit};
use crate::pass_builder::PassBuilder;
use dreamc_ir::{Builder, LayerShape, Op, Place, Scalar, Value};
use std::rc::Rc;

/// The most threads launched where each workgroup ends by adding whole layers of gradients.
pub(super) const MOST_TRAINING_THREADS: u64 = 1 << 16;

/// For a step, the output and the input of each cell. The input after the last stands for the bias.
type Positions = dyn Fn(&mut Builder, Value) -> Vec<[Value; 2]>;

/// The cells of a gradient that fall to a thread: `cells` of them in each of `steps`.
#[derive(Clone)]
pub(super) struct Share {
    /// Of the weights and of the biases. Either may be the empty buffer.
    pub buffers: [Value; 2],
    pub shape: LayerShape,
    pub steps: u32,
    pub cells: u32,
    /// Whether any position may be other than a weight's.
    pub is_ragged: bool,
    /// The cells come in runs of this many. In a longer run than 1, none is a bias, and the first exists if any does.
    pub run: usize,
    /// It may use only values from the start of the shader. Shares of one shape and the same buffers agree in it.
    pub positions: Rc<Positions>,
}

impl Share {
    /// An output that no layer has.
    pub const NOWHERE: u32 = 1 << 16;

    /// Where a thread keeps the cells of `step`.
    fn indices(&self, b: &mut Builder, step: Value) -> Vec<Value> {
        let first = b.mul(step, self.cells);
        (0..self.cells).map(|cell| b.add(first, cell)).collect()
    }

    fn flush(&self, b: &mut Builder, step: Value, amounts: &[Value]) {
        // Hosts check these lengths. Looking once more costs nothing here, and spares each addition its guard.
        let lengths =
            self.buffers.into_iter().zip([self.shape.inputs * self.shape.outputs, self.shape.outputs]);
        let fit = lengths.fold(b.bool(true), |fit, (buffer, needed)| {
            let length = b.value(Op::BufferLength, &[buffer], Scalar::I32);
            let fits = b.at_least(length, if b.constant(buffer).is_some() { 0 } else { needed });
            b.and(fit, fits)
        });
        b.when(fit, |b| {
            let positions = (self.positions)(b, step);
            for (positions, amounts) in positions.chunks(self.run).zip(amounts.chunks(self.run)) {
                self.add_to_memory(b, positions, amounts);
            }
        });
    }

    /// A run has one branch, since branches are slow to compile. A cell that does not exist adds zero to the first.
    fn add_to_memory(&self, b: &mut Builder, positions: &[[Value; 2]], amounts: &[Value]) {
        for (buffer, is_bias) in self.buffers.into_iter().zip([false, true]) {
            if b.constant(buffer).is_some() {
                continue;
            }
            let cells: Vec<_> = positions.iter().map(|&position| self.locate(b, position, is_bias)).collect();
            let (any_exists, first) = cells[0];
            b.when(any_exists, |b| {
                for (&(exists, element), &amount) in cells.iter().zip(amounts) {
                    let exists = if exists == any_exists { b.bool(true) } else { exists };
                    let (element, amount) = (b.select(exists, element, first), b.keep_if(exists, amount, 0));
                    let at = b.word(buffer, element);
                    b.atomic_add(Address { in_range: true, ..at }, amount);
                }
            });
        }
    }

    /// Whether a position is among the biases, or else the weights; and its element there.
    fn locate(&self, b: &mut Builder, [output, input]: [Value; 2], is_bias: bool) -> (Value, Value) {
        let (has_output, start) = (b.less(output, self.shape.outputs), b.mul(output, self.shape.inputs));
        let (has_input, element) = match is_bias {
            true => (b.equal(input, self.shape.inputs), output),
            false => (b.less(input, self.shape.inputs), b.add(start, input)),
        };
        (if self.is_ragged { b.and(has_output, has_input) } else { b.bool(true) }, element)
    }
}

pub(super) struct Gradients {
    /// Of the floats of one layer.
    most_kept: u32,
    kept: Vec<(Share, Value)>,
}

impl Gradients {
    pub fn new(most_kept: u32) -> Self {
        Self { most_kept, kept: Vec::new() }
    }

    /// Takes `sums` times `factors` as the cells of one step of `share`.
    pub fn add(&mut self, b: &mut Builder, share: &Share, step: Value, sums: &[Value], factors: &[Value]) {
        let times = |b: &mut Builder, factors: &[Value]| -> Vec<Value> {
            sums.iter().map(|&sum| factors.iter().fold(sum, |sum, &factor| b.mul(sum, factor))).collect()
        };
        if share.steps * share.cells > self.most_kept {
            let amounts = times(b, factors);
            return share.flush(b, step, &amounts);
        }
        let one = b.number_like(sums[0], 1.0);
        let (&last, others) = factors.split_last().unwrap_or((&one, &[]));
        let totals = self.totals(b, share);
        for (cell, sum) in share.indices(b, step).into_iter().zip(times(b, others)) {
            let known = b.load(totals, cell);
            let total = b.fma(sum, last, known);
            b.store(totals, cell, total);
        }
    }

    fn totals(&mut self, b: &mut Builder, share: &Share) -> Value {
        let is_same =
            |(known, _): &&(Share, Value)| (known.buffers, known.shape) == (share.buffers, share.shape);
        self.kept.iter().find(is_same).map(|&(_, totals)| totals).unwrap_or_else(|| {
            let totals = b.new_value(Place { item: Scalar::F32.into(), len: share.steps * share.cells });
            b.suggest_name(totals, "gradients");
            self.kept.push((share.clone(), totals));
            totals
        })
    }

    /// Declares what is kept at the start of the shader, and adds it to memory at its end.
    pub fn finish(self, kernel: &mut PassBuilder) {
        for (share, totals) in self.kept {
            kernel.prepend(|b| {
                b.define(totals, Op::Local, &[]);
                let zero = b.zero(Scalar::F32);
                b.for_each_cell(share.steps, |b, step| {
                    share.indices(b, step).into_iter().for_each(|cell| b.store(totals, cell, zero))
                });
            });
            kernel.b.for_each_cell(share.steps, |b, step| {
                let amounts: Vec<Value> =
                    share.indices(b, step).into_iter().map(|cell| b.load(totals, cell)).collect();
                share.flush(b, step, &amounts);
            });
        }
    }
}
