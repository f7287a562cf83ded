//! Sums in workgroup memory for the first elements of a buffer.
//!
//! A buffer that is smaller than its window is held several times over, and neighbouring threads use
//! different copies. So a loop over a few parameters, in which all threads name the same address at
//! each step, runs without collisions and without subgroup operations.

use super::{Shared, add_unless_zero};
use crate::emit::{Address, Emit};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{AtomicOp, Builder, Builtin, Op, Scalar, Type, Value};

/// With this many copies, no two threads of a subgroup share one.
const MOST_COPIES: u32 = 32;

struct WindowLeaf {
    leaf: u32,
    scalar: Scalar,
    cells: u32,
    /// The first slot of this leaf. Each slot has a word for each copy.
    first_slot: Value,
}

pub(super) struct Window {
    buffer: Value,
    leaves: Vec<WindowLeaf>,
    first_word: u32,
    /// The words in use.
    words: Value,
    /// The elements that it covers.
    held: Value,
    copies: Value,
    /// The one that this thread adds to.
    copy: Value,
    /// Whether threads of one subgroup may still collide.
    pub is_contended: Value,
}

#[derive(Default)]
pub(super) struct Windows(Vec<Window>);

impl Windows {
    /// Shares `room` words among `buffers`, and returns how many it took.
    pub fn begin(
        kernel: &mut PassBuilder,
        context: &Context,
        buffers: &[Value],
        (room, threads): (u32, u32),
    ) -> (Self, u32) {
        let b = &mut kernel.b;
        let each = room.checked_div(buffers.len() as u32).unwrap_or(0);
        let mut windows = Vec::new();
        for &buffer in buffers {
            let leaves = (0..).zip(context.element(b, buffer).leaves());
            let leaves: Vec<_> = leaves.filter(|(_, leaf)| fits_word(leaf.scalar)).collect();
            let slots = leaves.iter().fold(0u32, |slots, (_, leaf)| slots.saturating_add(leaf.cells()));
            if slots == 0 || slots > each {
                continue;
            }
            let length = b.value(Op::BufferLength, &[buffer], Type::I32);
            let held = b.least(length, each / slots);
            let all_slots = b.mul(held, slots);
            let (room, divisor) = (b.i32(each as i32), b.greatest(all_slots, 1));
            let (fitting, _) = b.split(room, divisor);
            let most_copies = MOST_COPIES.min(threads);
            let copies = b.least(fitting, most_copies);
            let lane = b.builtin(Builtin::LocalIndex);
            let mut before = 0;
            let leaves = leaves.into_iter().map(|(leaf, layout)| {
                let first_slot = b.mul(held, before);
                before += layout.cells();
                WindowLeaf { leaf, scalar: layout.scalar, cells: layout.cells(), first_slot }
            });
            windows.push(Window {
                buffer,
                leaves: leaves.collect(),
                first_word: windows.len() as u32 * each,
                words: b.mul(all_slots, copies),
                held,
                copies,
                copy: b.split(lane, copies).1,
                is_contended: b.less(copies, most_copies),
            });
        }
        let words = windows.len() as u32 * each;
        (Self(windows), words)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hold_only_floats(&self) -> bool {
        !self.is_empty() && self.0.iter().flat_map(|window| &window.leaves).all(|leaf| leaf.scalar.is_float())
    }

    pub fn of(&self, buffer: Value) -> Option<&Window> {
        self.0.iter().find(|window| window.buffer == buffer)
    }

    pub fn clear(&self, b: &mut Builder, shared: Shared) {
        for window in &self.0 {
            b.share(shared.lane, shared.threads, window.words, |b, word| {
                let (word, zero) = (b.add(word, window.first_word), b.u32(0));
                shared.store(b, word, zero);
            });
        }
        if !self.is_empty() {
            b.barrier();
        }
    }

    /// Adds the sums to memory, and leaves the workgroup memory free for other uses.
    pub fn flush(&self, b: &mut Builder, shared: Shared) {
        if self.is_empty() {
            return;
        }
        b.barrier();
        for window in &self.0 {
            for leaf in &window.leaves {
                let slots = b.mul(window.held, leaf.cells);
                b.share(shared.lane, shared.threads, slots, |b, slot| {
                    let total = window.total(b, shared, leaf, slot);
                    let (element, cell) = b.split(slot, leaf.cells);
                    // A window holds no more elements than its buffer has.
                    let at =
                        Address { buffer: window.buffer, leaf: leaf.leaf, element, cell, in_range: true };
                    add_unless_zero(b, at, total);
                });
            }
        }
        b.barrier();
    }
}

fn fits_word(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::F32 | Scalar::I32 | Scalar::U32)
}

impl Window {
    fn word(&self, b: &mut Builder, leaf: &WindowLeaf, slot: Value, copy: Value) -> Value {
        let slot = b.add(leaf.first_slot, slot);
        let start = b.mul(slot, self.copies);
        let offset = b.add(copy, self.first_word);
        b.add(start, offset)
    }

    pub fn add(&self, b: &mut Builder, shared: Shared, at: Address, value: Value) {
        let Some(leaf) = self.leaves.iter().find(|leaf| leaf.leaf == at.leaf) else {
            return b.atomic_add(at, value);
        };
        let (covered, has_cell) = (b.below(at.element, self.held), b.at_least(at.cell, 0));
        let inside = b.and(covered, has_cell);
        let on_chip = |b: &mut Builder| {
            let start = b.mul(at.element, leaf.cells);
            let slot = b.add(start, at.cell);
            let word = self.word(b, leaf, slot, self.copy);
            add_to_word(b, shared, word, value);
            Vec::new()
        };
        b.if_else(inside, on_chip, |b| {
            b.atomic_add(at, value);
            Vec::new()
        });
    }

    fn total(&self, b: &mut Builder, shared: Shared, leaf: &WindowLeaf, slot: Value) -> Value {
        let zero = b.zero(leaf.scalar);
        // Each thread starts at its own copy, so that neighbours read different banks.
        b.repeat(self.copies, &[zero, self.copy], |b, _, carried| {
            let word = self.word(b, leaf, slot, carried[1]);
            let term = shared.load(b, word, leaf.scalar);
            let next = b.add(carried[1], 1);
            let exists = b.less(next, self.copies);
            vec![b.add(carried[0], term), b.keep_if(exists, next, 0)]
        })[0]
    }
}

fn add_to_word(b: &mut Builder, shared: Shared, word: Value, value: Value) {
    let at = b.word(shared.array, word);
    if b.ty(value).is_float() == shared.word.is_float() {
        let bits = b.bitcast(value, shared.word);
        return b.atomic_add(at, bits);
    }
    let seen = b.read(at, Scalar::U32);
    b.do_while(&[seen], |b, seen| {
        let old = b.bitcast(seen[0], Scalar::F32);
        let new = b.add(old, value);
        let bits = b.bitcast(new, Scalar::U32);
        let op = Op::Atomic { op: AtomicOp::CompareExchange, leaf: 0, in_range: false };
        let found = b.value(op, &[at.buffer, at.element, at.cell, seen[0], bits], Scalar::U32);
        (b.unequal(found, seen[0]), vec![found])
    });
}
