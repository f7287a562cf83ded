//! A worker's own sums for the buffers that a kernel only adds to.
//!
//! They spare the cores from fighting over cache lines, and floats are summed as doubles, so that
//! millions of terms at one address lose nothing.
#![allow(unsafe_code)]

use super::launch::Arguments;
use super::memory::Block;
use dreamc_cranelift::SumKind;
use dreamc_cranelift::abi::Argument;
use dreamc_ir::Shape;
use std::ops::RangeInclusive;

/// A buffer up to this size always gets sums.
const SMALL_BYTES: usize = 16 << 10;

/// A larger one gets them if the dispatch has a thread for each few bytes, up to this size. Otherwise
/// clearing and merging them would cost more than the atomics.
const LARGE_BYTES: usize = 16 << 20;
const BYTES_PER_THREAD: u64 = 16;

/// In exact mode, the most parts that a dispatch is cut into, and the memory that their sums may take.
const MOST_PARTS: u64 = 64;
const PARTS_BYTES: RangeInclusive<u64> = 16 << 20..=512 << 20;

/// Keeps the sums of two workers off one cache line.
const PADDING: usize = 16;

struct BufferSums {
    slot: usize,
    kind: SumKind,
    /// One for each four bytes of the buffer, then padding: the bits of a double, or an integer. A
    /// `double` uses the first of its two.
    totals: Vec<u64>,
}

pub(super) struct Sums(Vec<BufferSums>);

impl Sums {
    /// How many parts an exact dispatch has, or `None` if it sums no floats and order cannot matter.
    pub fn repeatable_parts(summed: &[(usize, SumKind)], arguments: &Arguments) -> Option<u64> {
        let floats = summed.iter().filter(|(_, kind)| *kind == SumKind::Float);
        let bytes: u64 =
            floats.filter_map(|&(slot, _)| arguments.buffers[slot]).map(|buffer| 2 * buffer.size).sum();
        let budget = arguments
            .threads
            .saturating_mul(2 * BYTES_PER_THREAD)
            .clamp(*PARTS_BYTES.start(), *PARTS_BYTES.end());
        Some(budget.checked_div(bytes)?.clamp(1, MOST_PARTS))
    }

    /// Points `slots` at new sums. Every worker of a dispatch chooses the same buffers, and in `exact`
    /// mode all those of floats.
    pub fn new(
        summed: &[(usize, SumKind)],
        arguments: &Arguments,
        exact: bool,
        slots: &mut [Argument],
    ) -> Self {
        let sums = summed.iter().filter_map(|&(slot, kind)| {
            let size = arguments.buffers[slot]?.size as usize;
            let is_busy = size as u64 <= arguments.threads.saturating_mul(BYTES_PER_THREAD);
            (exact && kind == SumKind::Float || size <= SMALL_BYTES || size <= LARGE_BYTES && is_busy).then(
                || {
                    let mut totals = vec![0; size / 4 + PADDING];
                    slots[slot].sums = totals.as_mut_ptr().expose_provenance() as u64;
                    BufferSums { slot, kind, totals }
                },
            )
        });
        Self(sums.collect())
    }

    pub fn absorb(&mut self, other: &Sums) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            let pairs = own.totals.iter_mut().zip(&other.totals);
            match own.kind {
                SumKind::Float => {
                    pairs.for_each(|(a, &b)| *a = (f64::from_bits(*a) + f64::from_bits(b)).to_bits())
                }
                SumKind::Integer => pairs.for_each(|(a, &b)| *a = a.wrapping_add(b)),
            }
        }
    }

    /// For when no kernel is running.
    pub fn add_to_buffers(self, arguments: &Arguments) {
        for sums in self.0 {
            let buffer = arguments.buffers[sums.slot].expect("only buffers have sums");
            // SAFETY: the buffer is aligned for its elements, which hold words, and `arguments` gives sole access to it.
            let words = unsafe {
                std::slice::from_raw_parts_mut(
                    Block::start_of(buffer).cast::<u32>(),
                    buffer.size as usize / 4,
                )
            };
            let starts_double = double_words(arguments.element(sums.slot));
            // Words that nothing was added to may be of any type.
            for (at, &total) in sums.totals.iter().enumerate().filter(|(_, total)| **total != 0) {
                let is_wide = !starts_double.is_empty() && starts_double[at % starts_double.len()];
                match sums.kind {
                    SumKind::Float if is_wide => {
                        let sum =
                            bytemuck::cast::<_, f64>([words[at], words[at + 1]]) + f64::from_bits(total);
                        [words[at], words[at + 1]] = bytemuck::cast(sum);
                    }
                    SumKind::Float => {
                        words[at] =
                            ((f64::from(f32::from_bits(words[at])) + f64::from_bits(total)) as f32).to_bits()
                    }
                    SumKind::Integer if is_wide => {
                        let sum = bytemuck::cast::<_, u64>([words[at], words[at + 1]]).wrapping_add(total);
                        [words[at], words[at + 1]] = bytemuck::cast(sum);
                    }
                    SumKind::Integer => words[at] = words[at].wrapping_add(total as u32),
                }
            }
        }
    }
}

/// For each four bytes of an element, whether a number of 64 bits starts there. Empty if none does.
fn double_words(element: &Shape) -> Vec<bool> {
    let mut starts = Vec::new();
    for leaf in element.leaves().iter().filter(|leaf| leaf.scalar.bytes() == 8) {
        starts.resize(element.packing().stride() as usize / 4, false);
        (0..leaf.cells()).for_each(|cell| starts[leaf.cell_offset(cell) as usize / 4] = true);
    }
    starts
}
