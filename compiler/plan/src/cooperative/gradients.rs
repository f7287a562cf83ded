//! Where a thread puts its share of a layer's gradients, once tiles have summed them over a team's samples.
//!
//! It keeps a small share until the launched workgroup ends, and adds a large one to memory at once.

use crate::emit::{Address, Emit};
use crate::pass_builder::PassBuilder;
use dreamc_ir::{Builder, LayerShape, Op, Place, Scalar, Value};
use std::rc::Rc;

/// The most floats of one layer that a thread keeps. More would push its activations out of the cache.
const MOST_KEPT: u32 = 64;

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
    /// It may use only values from the start of the shader. Shares of one shape and the same buffers agree in it.
    pub positions: Rc<Positions>,
}

impl Share {
    /// An output that no layer has.
    pub const NOWHERE: u32 = 1 << 16;

    /// Adds `count` steps from `first` on to memory. `amounts` holds just those.
    fn flush(&self, b: &mut Builder, amounts: Value, first: Value, count: u32) {
        // Hosts check these lengths. Looking once more costs nothing here, and spares each addition its guard.
        let lengths =
            self.buffers.into_iter().zip([self.shape.inputs * self.shape.outputs, self.shape.outputs]);
        let count = lengths.fold(b.i32(count as i32), |count, (buffer, needed)| {
            let length = b.value(Op::BufferLength, &[buffer], Scalar::I32);
            let fits = b.at_least(length, if b.constant(buffer).is_some() { 0 } else { needed });
            b.keep_if(fits, count, 0)
        });
        b.repeat(count, &[], |b, offset, _| {
            let (step, start) = (b.add(first, offset), b.mul(offset, self.cells));
            for (cell, position) in (0u32..).zip((self.positions)(b, step)) {
                let cell = b.add(start, cell);
                let amount = b.load(amounts, cell);
                self.add_to_memory(b, position, amount);
            }
            Vec::new()
        });
    }

    fn add_to_memory(&self, b: &mut Builder, [output, input]: [Value; 2], amount: Value) {
        let (exists, start) = (b.less(output, self.shape.outputs), b.mul(output, self.shape.inputs));
        let targets = [
            (b.less(input, self.shape.inputs), b.add(start, input)),
            (b.equal(input, self.shape.inputs), output),
        ];
        for (buffer, (is_target, element)) in self.buffers.into_iter().zip(targets) {
            if b.constant(buffer).is_none() {
                let here = if self.is_ragged { b.and(exists, is_target) } else { b.bool(true) };
                let at = b.word(buffer, element);
                b.when(here, |b| b.atomic_add(Address { in_range: true, ..at }, amount));
            }
        }
    }
}

pub(super) struct Gradients {
    /// In exact mode an addition to memory costs so much more that every share is kept.
    keeps_all: bool,
    kept: Vec<(Share, Value)>,
}

impl Gradients {
    pub fn new(keeps_all: bool) -> Self {
        Self { keeps_all, kept: Vec::new() }
    }

    /// Takes `sums` times `factor`, which are whole steps of `share` from `first` on.
    pub fn add(&mut self, b: &mut Builder, share: &Share, first: Value, sums: &[Value], factor: Value) {
        if !self.keeps_all && share.steps * share.cells > super::tuned("KEPT", MOST_KEPT) {
            let amounts = b.local(Scalar::F32, sums.len() as u32);
            for (cell, &sum) in (0..).zip(sums) {
                let (cell, amount) = (b.i32(cell), b.mul(sum, factor));
                b.store(amounts, cell, amount);
            }
            return share.flush(b, amounts, first, sums.len() as u32 / share.cells);
        }
        let (totals, start) = (self.totals(b, share), b.mul(first, share.cells));
        for (offset, &sum) in (0u32..).zip(sums) {
            let cell = b.add(start, offset);
            let known = b.load(totals, cell);
            let total = b.fma(sum, factor, known);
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
                b.fill(totals, zero);
            });
            let first = kernel.b.i32(0);
            share.flush(&mut kernel.b, totals, first, share.steps);
        }
    }
}
