//! `bit_cast` of compound values. Their numbers lie in the order of declaration, lowest byte first, without padding.

use crate::function::Lowering;
use dreamc_ir::{self as ir, Binary, Builder, Op, PairOp, Scalar, Shape, Value};
use dreamc_sema::types::Type;

/// One number of a value.
struct Cell {
    leaf: usize,
    index: i32,
    scalar: Scalar,
    /// In bits.
    start: u32,
}

impl Cell {
    fn end(&self) -> u32 {
        self.start + self.scalar.bits()
    }
}

fn cells_in_order(shape: &Shape) -> Vec<Cell> {
    let mut cells = Vec::new();
    for (leaf, layout) in shape.leaves().iter().enumerate() {
        let cell = |index| (layout.cell_offset(index), leaf, index as i32, layout.scalar);
        cells.extend((0..layout.cells()).map(cell));
    }
    cells.sort_unstable();
    let mut end = 0;
    let packed = |(_, leaf, index, scalar): (_, _, _, Scalar)| {
        end += scalar.bits();
        Cell { leaf, index, scalar, start: end - scalar.bits() }
    };
    cells.into_iter().map(packed).collect()
}

/// What holds the bits of a scalar while they are moved. Not every GPU has a narrower integer.
fn word_for(scalar: Scalar) -> Scalar {
    if scalar.bytes() == 8 { Scalar::U64 } else { Scalar::U32 }
}

fn bits_of(b: &mut Builder, value: Value, scalar: Scalar) -> Value {
    match scalar {
        Scalar::F16 => {
            let zero = b.zero(scalar);
            b.value(Op::PackHalves, &[value, zero], Scalar::U32)
        }
        Scalar::I8 | Scalar::U8 => {
            let byte = b.bitcast(value, Scalar::U8);
            b.convert(byte, Scalar::U32)
        }
        _ => b.bitcast(value, word_for(scalar)),
    }
}

/// From the lowest bits of `word`.
fn with_bits(b: &mut Builder, word: Value, scalar: Scalar) -> Value {
    match scalar {
        Scalar::F16 => b.value(Op::Pair(PairOp::Half(0)), &[word], scalar),
        Scalar::I8 | Scalar::U8 => b.convert(word, scalar),
        _ => b.bitcast(word, scalar),
    }
}

/// The number `wanted`, from those that overlap it.
fn assemble(b: &mut Builder, wanted: &Cell, sources: &[(Cell, Value)]) -> Value {
    // A float that stays whole keeps its derivative.
    if let [(only, value)] = sources
        && only.scalar == wanted.scalar
    {
        return *value;
    }
    let mut word = b.zero(word_for(wanted.scalar));
    for (source, value) in sources {
        let bits = bits_of(b, *value, source.scalar);
        let bits = b.binary_with(Binary::ShiftRight, bits, wanted.start.saturating_sub(source.start).into());
        let bits = b.convert(bits, word_for(wanted.scalar));
        let bits = b.binary_with(Binary::ShiftLeft, bits, source.start.saturating_sub(wanted.start).into());
        word = b.binary(Binary::Or, word, bits);
    }
    with_bits(b, word, wanted.scalar)
}

impl Lowering<'_, '_> {
    pub fn bit_cast(&mut self, leaves: &[Value], from: Type, to: Type) -> Vec<Value> {
        let types = self.types;
        let leaves: Vec<_> = leaves.iter().map(|&leaf| self.lanes_of(leaf)).collect();
        let read = |cell: Cell| {
            let (leaf, index) = (leaves[cell.leaf], self.b.i32(cell.index));
            (cell, if self.is_place(leaf) { self.b.load(leaf, index) } else { leaf })
        };
        let sources: Vec<_> = cells_in_order(&types.shape(from)).into_iter().map(read).collect();
        let places: Vec<_> = self.leaves(to).iter().map(|&leaf| self.temporary(leaf.scalarized())).collect();
        for wanted in cells_in_order(&self.types.shape(to)) {
            let first = sources.partition_point(|(source, _)| source.end() <= wanted.start);
            let end = sources.partition_point(|(source, _)| source.start < wanted.end());
            let (value, index) =
                (assemble(&mut self.b, &wanted, &sources[first..end]), self.b.i32(wanted.index));
            self.b.store(places[wanted.leaf], index, value);
        }
        let read = |(place, &leaf): (Value, &ir::Type)| match leaf {
            _ if leaf.scalarized() != leaf => self.vectors_of(place, leaf),
            ir::Type::Place(_) => place,
            ir::Type::Item(_) => self.b.get(place),
        };
        places.into_iter().zip(&types.layout(to).leaves).map(read).collect()
    }
}
