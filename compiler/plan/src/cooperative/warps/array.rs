//! The fragments of a vector in a thread's memory, and loops over them. A short one ends up in registers.

use crate::cooperative::pairs::{halves, pack_pairs};
use crate::cooperative::warp::{Fragment, SIDE};
use crate::emit::Emit;
use dreamc_ir::{Builder, Scalar, Value, Vector};

/// A local that holds the fragments of a vector. F16s are two to a word.
#[derive(Clone, Copy)]
pub(super) struct Array {
    place: Value,
    pub vector: Vector,
}

impl Array {
    pub fn new(b: &mut Builder, vector: Vector) -> Self {
        let (item, cells) = Self::cells(vector);
        Self { place: b.local(item, vector.len.div_ceil(SIDE) * cells), vector }
    }

    fn cells(vector: Vector) -> (Scalar, u32) {
        if vector.scalar == Scalar::F16 { (Scalar::U32, SIDE / 2) } else { (vector.scalar, SIDE) }
    }

    fn indices(self, b: &mut Builder, tile: Value) -> Vec<Value> {
        let (_, cells) = Self::cells(self.vector);
        // The words of each band's tile lie together, since a product wants them in neighbouring registers.
        let order =
            (0..cells).map(|cell| if cells == SIDE { cell } else { [0, 1, 4, 5, 2, 3, 6, 7][cell as usize] });
        match b.integer(tile) {
            Some(tile) => order.map(|cell| b.i32((tile as u32 * cells + cell) as i32)).collect(),
            None => {
                let first = b.mul(tile, cells);
                order.map(|cell| b.add(first, cell)).collect()
            }
        }
    }

    pub fn load(self, b: &mut Builder, tile: Value) -> Fragment {
        let cells: Vec<Value> =
            self.indices(b, tile).into_iter().map(|cell| b.load(self.place, cell)).collect();
        if self.vector.scalar == Scalar::F16 { halves(b, &cells) } else { cells }
    }

    pub fn store(self, b: &mut Builder, tile: Value, cells: &[Value]) {
        let cells = if self.vector.scalar == Scalar::F16 { pack_pairs(b, cells) } else { cells.to_vec() };
        self.indices(b, tile)
            .into_iter()
            .zip(cells)
            .for_each(|(cell, value)| b.store(self.place, cell, value));
    }
}

/// One of a vector's fragments.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub number: Value,
    /// How many of its columns the vector has.
    pub columns: u32,
}

/// Runs `body` on the parts of a vector of `len` lanes, `group` at a time. Whole groups are a loop if `is_looped`.
pub(super) fn each_group(
    b: &mut Builder,
    len: u32,
    group: u32,
    is_looped: bool,
    mut body: impl FnMut(&mut Builder, &[Part]),
) {
    let looped = Some(len / SIDE / group).filter(|&whole| is_looped && whole > 1).unwrap_or(0);
    if looped > 0 {
        b.for_each_cell(looped, |b, step| {
            let first = b.mul(step, group);
            let parts: Vec<Part> =
                (0..group).map(|k| Part { number: b.add(first, k), columns: SIDE }).collect();
            body(b, &parts);
        });
    }
    let part = |number: u32| Part { number: b.i32(number as i32), columns: SIDE.min(len - number * SIDE) };
    let rest: Vec<Part> = (looped * group..len.div_ceil(SIDE)).map(part).collect();
    rest.chunks(group as usize).for_each(|parts| body(b, parts));
}
