//! Exact mode: the same bits on every run, for one device and driver.
//!
//! Only atomics make a shader without races depend on timing. Those whose order can be seen are
//! refused. Float additions are kept out of the float buffer: each launched workgroup's private sums
//! are formed in a fixed order as always, and then they, and all scattered terms, are added to wide
//! integers, where order does not matter. A last pass rounds each integer once.
//!
//! A workgroup array, or a buffer of a reverse shader, may also be read and written between additions. Its cell
//! is then the float plus the integer: a load rounds and adds them, and a store zeroes the integer.

mod accumulate;
mod elect;
mod refusal;
mod round;

pub(crate) use accumulate::{has_workgroup_sums, redirect_additions};
pub(crate) use elect::{elect_takers, rehearsal, releasing_pass};
pub use refusal::unrepeatable;
pub(crate) use round::rounding_pass;

use crate::emit::{Address, Emit};
use crate::pass_builder::{Context, PassBuilder};
use crate::{GridRule, Input, Pass, Scratch, interface};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{Axis, Builder, Builtin, Function, Op, Scalar, Type, Value};

/// Of a pass over the words of scratch.
const THREADS: u32 = 64;
const MOST_GROUPS: u32 = 16384;

/// The words of a sum are followed by one of these flags. A NaN sets both.
const POSITIVE_INFINITY: u32 = 1;
const NEGATIVE_INFINITY: u32 = 2;

/// A type of float, and its sums.
#[derive(Clone, Copy)]
struct Format {
    float: Scalar,
    /// The unsigned integer of its size.
    bits: Scalar,
    fraction_bits: u32,
    /// A sum is a two's complement integer of this many U32s, lowest first, that counts units of the
    /// least subnormal. That leaves room for 2^42 or more of the largest number.
    words: u32,
}

const FORMATS: [Format; 2] = [
    Format { float: Scalar::F32, bits: Scalar::U32, fraction_bits: 23, words: 10 },
    Format { float: Scalar::F64, bits: Scalar::U64, fraction_bits: 52, words: 68 },
];

impl Format {
    /// The U32s of scratch for each such float that the buffer has room for.
    fn stride(self) -> u32 {
        self.words + 1
    }

    fn sign_bit(self) -> i128 {
        1 << (self.bits.bits() - 1)
    }

    fn infinity(self) -> i128 {
        self.sign_bit() - (1 << self.fraction_bits)
    }
}

/// The wide integer of one float.
#[derive(Clone, Copy)]
struct Sum {
    sums: Value,
    /// The position of its first word among `sums`.
    first: Value,
    format: Format,
}

/// The sums of one type of float that go to one buffer.
pub(crate) struct Redirected {
    /// A position in the plan's scratch.
    scratch: usize,
    format: Format,
}

/// Adds scratch with `bytes` for each element of the buffer passed as `parameter`. Gives its position, and its U32s.
fn zeroed_scratch(
    kernel: &mut PassBuilder,
    context: &mut Context,
    name: &str,
    parameter: usize,
    bytes: u64,
) -> (usize, Value) {
    let (scratch, per_element) = (context.scratch.len(), vec![(parameter, bytes)]);
    context.scratch.push(Scratch {
        name: name.into(),
        per_element,
        alignment: 4,
        zeroed: true,
        ..Scratch::default()
    });
    let words = kernel.input(Input::Scratch(scratch), context.buffer_of(Scalar::U32));
    kernel.trusted.insert(words);
    (scratch, words)
}

/// Whether a cell exists, and if so how many words into its buffer it lies.
fn address_of_word(b: &mut Builder, context: &Context, at: Address) -> (Value, Value) {
    let length = b.value(Op::BufferLength, &[at.buffer], Type::I32);
    let (has_element, has_cell) = (b.below(at.element, length), b.at_least(at.cell, 0));
    let shape = context.element(b, at.buffer);
    let start = b.mul(at.element, (shape.packing().stride() / 4) as u32);
    let offset = b.word_in_element(&shape.leaves()[at.leaf as usize], at.cell);
    (b.and(has_element, has_cell), b.add(start, offset))
}

/// A pass over all of a [`zeroed_scratch`], while it is being built.
struct Sweep {
    kernel: PassBuilder,
    words: Value,
    /// The buffer that the scratch belongs to, and the bytes for each of its elements.
    parameter: usize,
    bytes: u64,
}

impl Sweep {
    fn new(context: &mut Context, name: &str, span: Span, scratch: usize) -> Self {
        let mut kernel =
            PassBuilder::with(Builder::new(Function::new(name, span, Origin::Library)), Vec::new());
        let words = kernel.input(Input::Scratch(scratch), context.buffer_of(Scalar::U32));
        let (parameter, bytes) = context.scratch[scratch].per_element[0];
        Self { kernel, words, parameter, bytes }
    }

    /// Runs `body` with the position of each record of `stride` words.
    fn finish(
        self,
        context: &Context,
        name: String,
        stride: u32,
        body: impl FnOnce(&mut Builder, Value),
    ) -> Pass {
        let Self { mut kernel, parameter, bytes, .. } = self;
        let length = kernel.input(Input::Length(parameter), Type::I32);
        let b = &mut kernel.b;
        let end = b.mul(length, (bytes / u64::from(4 * stride)) as u32);
        let (first, groups) =
            (b.builtin(Builtin::GlobalId(Axis::X)), b.builtin(Builtin::WorkgroupCount(Axis::X)));
        let step = b.mul(groups, THREADS);
        b.do_while(&[first], |b, at| {
            let exists = b.less(at[0], end);
            b.when(exists, |b| body(b, at[0]));
            let next = b.add(at[0], step);
            (b.less(next, end), vec![next])
        });
        let grid = GridRule {
            merged_along_x: THREADS,
            most_per_axis: MOST_GROUPS,
            most_in_all: MOST_GROUPS.into(),
            ..GridRule::UNCHANGED
        };
        let pass = interface::pass(
            context,
            name,
            (kernel.b.finish(Vec::new()), kernel.inputs),
            [THREADS, 1, 1],
            grid,
        );
        Pass { per_element_of: Some(parameter), ..pass }
    }
}
