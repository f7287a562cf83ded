//! The workgroup memory through which a subgroup reaches the cells of a tile.

use crate::cooperative::tile_cells::{element_of, is_kept};
use crate::emit::Emit;
use dreamc_ir::{Barrier, Builder, Op, Order, Scalar, Tile, TileOp, Value};

/// One tile of a grid.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// Its first row and column in the whole, and how many of each are not padding.
    pub corner: [u32; 2],
    pub size: [u32; 2],
}

/// A subgroup's square of workgroup memory, for F16s and for F32s.
#[derive(Clone, Copy)]
pub(super) struct Square {
    pub arrays: [Value; 2],
    pub start: Value,
    pub side: u32,
    pub lane: Value,
    pub lanes: Value,
}

impl Square {
    pub fn memory(self, b: &mut Builder, scalar: Scalar) -> [Value; 3] {
        [self.arrays[usize::from(scalar == Scalar::F32)], self.start, b.i32(self.side as i32)]
    }

    pub fn address(self, b: &mut Builder, scalar: Scalar, position: [Value; 2]) -> crate::emit::Address {
        let memory = self.memory(b, scalar);
        let element = element_of(b, &memory, Order::RowMajor, position);
        b.word(memory[0], element)
    }

    /// Shares the cells among the lanes. `body` takes a cell's position.
    pub fn for_cells(self, b: &mut Builder, body: impl FnOnce(&mut Builder, [Value; 2])) {
        b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
        let has_cell = b.less(self.lane, self.side * self.side);
        b.when(has_cell, |b| {
            b.do_while(&[self.lane], |b, cell| {
                let (row, column) = b.split(cell[0], self.side);
                body(b, [row, column]);
                let next = b.add(cell[0], self.lanes);
                (b.less(next, self.side * self.side), vec![next])
            });
        });
        b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
    }

    /// A tile whose cells `compute` gives, with zeros for padding.
    pub fn gather(
        self,
        b: &mut Builder,
        part: Part,
        ty: Tile,
        compute: impl FnOnce(&mut Builder, [Value; 2]) -> Value,
    ) -> Value {
        self.for_cells(b, |b, position| {
            let size = part.size.map(|len| b.i32(len as i32));
            let is_real = is_kept(b, &size, position);
            let real = |b: &mut Builder| {
                let value = compute(b, position);
                vec![b.convert(value, ty.scalar)]
            };
            let value = b.if_else(is_real, real, |b| vec![b.zero(ty.scalar)])[0];
            let at = self.address(b, ty.scalar, position);
            b.write(at, value);
        });
        self.take(b, Order::RowMajor, ty)
    }

    /// `tile` with its rows in `order`, in the role of `ty`.
    pub fn turn(self, b: &mut Builder, tile: Value, order: Order, ty: Tile) -> Value {
        self.put(b, ty.scalar, tile);
        b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
        self.take(b, order, ty)
    }

    fn take(self, b: &mut Builder, order: Order, ty: Tile) -> Value {
        let memory = self.memory(b, ty.scalar);
        let tile = b.value(Op::Tile(TileOp::Load(order)), &memory, ty);
        b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
        tile
    }

    pub fn put(self, b: &mut Builder, scalar: Scalar, tile: Value) {
        let [array, start, stride] = self.memory(b, scalar);
        b.emit(Op::Tile(TileOp::Store(Order::RowMajor)), &[array, start, stride, tile], &[]);
    }

    pub fn get(self, b: &mut Builder, scalar: Scalar, position: [Value; 2]) -> Value {
        let at = self.address(b, scalar, position);
        b.read(at, scalar)
    }
}
