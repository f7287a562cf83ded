//! The fragments of a vector in a thread's memory, and loops over them. A short one ends up in registers.

use crate::cooperative::pairs::{halves, pack_pairs};
use crate::cooperative::warp::{self, Fragment, SIDE};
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
        let words = self.words(b, tile);
        self.fragment(b, words)
    }

    fn words(self, b: &mut Builder, tile: Value) -> Vec<Value> {
        self.indices(b, tile).into_iter().map(|cell| b.load(self.place, cell)).collect()
    }

    fn fragment(self, b: &mut Builder, cells: Vec<Value>) -> Fragment {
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

/// Loads the fragments of an array, each once and in order.
pub(super) struct Reader {
    array: Array,
    /// Variables with the next, if it is loaded a step before it is needed.
    ahead: Option<Vec<Value>>,
}

impl Reader {
    pub fn new(b: &mut Builder, array: Array, prefetches: bool) -> Self {
        let first = b.i32(0);
        let ahead =
            prefetches.then(|| array.words(b, first).into_iter().map(|word| b.variable(word)).collect());
        Self { array, ahead }
    }

    pub fn load(&self, b: &mut Builder, tile: Value) -> Fragment {
        let Some(variables) = &self.ahead else { return self.array.load(b, tile) };
        let (words, next) = (variables.iter().map(|&variable| b.get(variable)).collect(), b.add(tile, 1));
        let next = b.least(next, self.array.vector.len.div_ceil(SIDE) - 1);
        let later = self.array.words(b, next);
        set_all(b, variables, later);
        self.array.fragment(b, words)
    }
}

pub(super) fn set_all(b: &mut Builder, variables: &[Value], values: impl IntoIterator<Item = Value>) {
    variables.iter().zip(values).for_each(|(&variable, value)| b.set(variable, value));
}

/// One of a vector's fragments.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub number: Value,
    /// How many of its columns the vector has, unless `is_whole` holds.
    columns: u32,
    is_whole: Option<Value>,
}

impl Part {
    /// `cells`, with zeros past the vector's end. Until then those may hold anything.
    pub fn padded(self, b: &mut Builder, cells: Fragment) -> Fragment {
        if self.columns == SIDE {
            return cells;
        }
        let ([_, first], scalar) = (warp::quad_and_column(b), b.scalar_of(cells[0]));
        let keep = |b: &mut Builder, cell: u32, value: Value| {
            let exists = match self.columns as i32 - (8 * (cell / 8) + cell % 2) as i32 {
                7.. => return value,
                ..=0 => b.bool(false),
                left => b.less(first, left),
            };
            let exists = self.is_whole.map_or(exists, |is_whole| b.or(is_whole, exists));
            b.keep_if(exists, value, 0)
        };
        if scalar != Scalar::F16 {
            return (0..).zip(cells).map(|(cell, value)| keep(b, cell, value)).collect();
        }
        let masked = (0..).zip(pack_pairs(b, &cells)).map(|(pair, word)| {
            let [low, high] = [0, 1].map(|second| {
                let bits = b.u32(0xffff << (16 * second));
                keep(b, 2 * pair + second, bits)
            });
            let mask = b.or(low, high);
            b.and(word, mask)
        });
        let words: Vec<Value> = masked.collect();
        halves(b, &words)
    }
}

/// Runs `body` on the parts of a vector of `len` lanes, `group` at a time. Whole groups are a loop if `is_looped`.
pub(super) fn each_group(
    b: &mut Builder,
    len: u32,
    group: u32,
    is_looped: bool,
    mut body: impl FnMut(&mut Builder, &[Part]),
) {
    let (tiles, columns) = (len.div_ceil(SIDE), |number: u32| SIDE.min(len - number * SIDE));
    let looped = Some(tiles / group).filter(|&steps| is_looped && steps > 1).unwrap_or(0);
    if looped > 0 {
        b.for_each_cell(looped, |b, step| {
            let (first, is_whole) = (b.mul(step, group), Some(b.less(step, looped - 1)));
            let part =
                |k| Part { number: b.add(first, k), columns: columns((looped - 1) * group + k), is_whole };
            let parts: Vec<Part> = (0..group).map(part).collect();
            body(b, &parts);
        });
    }
    let part = |number: u32| Part { number: b.i32(number as i32), columns: columns(number), is_whole: None };
    let rest: Vec<Part> = (looped * group..tiles).map(part).collect();
    rest.chunks(group as usize).for_each(|parts| body(b, parts));
}
