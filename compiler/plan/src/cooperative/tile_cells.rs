//! Tiles as ordinary arithmetic: each becomes an array of one thread, which does its subgroup's work.

use crate::Feature;
use crate::emit::{Emit, any_inst, substitute};
use crate::pass_builder::Context;
use dreamc_ir::{Builder, Builtin, Inst, Item, Op, Order, Scalar, Substitution, Tile, TileOp, Value};

/// Stands for the subgroup size on a device that has no subgroup operations.
const ASSUMED_SUBGROUP: u32 = 32;

pub(super) fn lower(b: &mut Builder, context: &Context, per_subgroup: bool) {
    let insts = std::mem::take(b.insts());
    let lane = match per_subgroup {
        true if context.profile.has(Feature::Subgroups) => b.builtin(Builtin::SubgroupInvocationId),
        true => {
            let index = b.builtin(Builtin::LocalIndex);
            b.rem(index, ASSUMED_SUBGROUP)
        }
        false => b.builtin(Builtin::LocalIndex),
    };
    let writes = b.equal(lane, 0);
    // Every thread needs the result of a `Dot`.
    let all_compute = any_inst(&insts, |inst| inst.op == Op::Tile(TileOp::Dot));
    let computes = if all_compute { b.bool(true) } else { writes };
    let (arrays, scalars) = Default::default();
    Cells { computes, writes, waits: all_compute || per_subgroup, arrays, scalars }.insts(b, insts);
}

struct Cells {
    computes: Value,
    writes: Value,
    /// Whether a store must wait for other threads, which may still have to load what it overwrites.
    waits: bool,
    /// The array for each tile, and for each place of tiles.
    arrays: Substitution,
    scalars: Substitution,
}

fn tile_of(b: &Builder, value: Value) -> Option<Tile> {
    if let Item::Tile(tile) = b.ty(value).item() { Some(tile) } else { None }
}

/// The buffer element of a cell, for operands `(buffer, offset, stride)`.
pub(super) fn element_of(
    b: &mut Builder,
    memory: &[Value],
    order: Order,
    [row, column]: [Value; 2],
) -> Value {
    let (line, along) = if order == Order::RowMajor { (row, column) } else { (column, row) };
    let start = b.mul(line, memory[2]);
    let within = b.add(start, along);
    b.add(memory[1], within)
}

/// Whether a store writes the cell at `position`, given the rows and columns that it keeps, if it says.
pub(super) fn is_kept(b: &mut Builder, kept: &[Value], position: [Value; 2]) -> Value {
    position.into_iter().zip(kept).fold(b.bool(true), |all, (at, &limit)| {
        let inside = b.less(at, limit);
        b.and(all, inside)
    })
}

impl Cells {
    fn new_array(&mut self, b: &mut Builder, value: Value, tile: Tile) -> Value {
        let count = b.ty(value).as_place().map_or(1, |place| place.len);
        let array = b.local(tile.scalar, tile.cells() * count);
        self.arrays.insert(value, array);
        array
    }

    fn cell(&self, b: &mut Builder, tile: Value, cell: Value) -> Value {
        match (self.arrays.get(&tile), tile_of(b, tile)) {
            (Some(&array), _) => b.load(array, cell),
            (None, zero) => b.zero(zero.map_or(Scalar::F32, |zero| zero.scalar)),
        }
    }

    fn wide_cell(&self, b: &mut Builder, tile: Value, cell: Value) -> Value {
        let value = self.cell(b, tile, cell);
        b.convert(value, Scalar::F32)
    }

    /// Runs `body` with each cell of `tile`, and its row and column, if `condition` holds.
    fn for_cells(
        b: &mut Builder,
        condition: Value,
        tile: Tile,
        body: impl FnOnce(&mut Builder, Value, [Value; 2]),
    ) {
        b.when(condition, |b| {
            b.for_each_cell(tile.cells(), |b, cell| {
                let (row, column) = b.split(cell, u32::from(tile.columns));
                body(b, cell, [row, column]);
            });
        });
    }

    fn fill(
        &self,
        b: &mut Builder,
        array: Value,
        tile: Tile,
        compute: impl FnOnce(&mut Builder, Value, [Value; 2]) -> Value,
    ) {
        Self::for_cells(b, self.computes, tile, |b, cell, position| {
            let value = compute(b, cell, position);
            let value = b.convert(value, tile.scalar);
            b.store(array, cell, value);
        });
    }

    fn copy(&self, b: &mut Builder, array: Value, from: Value) {
        if let Some(tile) = tile_of(b, from) {
            self.fill(b, array, tile, |b, cell, _| self.cell(b, from, cell));
        }
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for mut inst in insts {
            b.span = inst.span;
            substitute(&mut inst.args, &self.scalars);
            let made = inst.results.first().and_then(|&result| Some((result, tile_of(b, result)?)));
            let stored = inst.args.last().and_then(|&value| tile_of(b, value));
            match (&inst.op, made, stored) {
                (Op::If | Op::Loop | Op::Repeat, ..) => self.structured(b, inst),
                (_, Some((result, tile)), _) => {
                    let array = self.new_array(b, result, tile);
                    if inst.op != Op::Local {
                        self.fill(b, array, tile, |b, cell, position| {
                            self.compute(b, &inst, tile, cell, position)
                        });
                    }
                }
                (_, _, Some(tile)) => self.consume(b, &inst, tile),
                _ => b.push(inst),
            }
        }
    }

    /// One cell of the tile that `inst` makes.
    fn compute(
        &self,
        b: &mut Builder,
        inst: &Inst,
        tile: Tile,
        cell: Value,
        [row, column]: [Value; 2],
    ) -> Value {
        let args = &inst.args;
        let at = |b: &mut Builder, row: Value, columns: u16, column: Value| {
            let start = b.mul(row, u32::from(columns));
            b.add(start, column)
        };
        match inst.op {
            Op::Load => {
                let cell = b.index(args[1], cell, tile.cells());
                self.cell(b, args[0], cell)
            }
            Op::Tile(TileOp::Load(order)) => {
                let element = element_of(b, args, order, [row, column]);
                let address = b.word(args[0], element);
                b.read(address, tile.scalar)
            }
            Op::Tile(TileOp::MultiplyAdd | TileOp::ScaledProduct) => {
                let terms = tile_of(b, args[0]).map_or(0, |left| left.columns);
                let initial = args.get(2).map(|&sum| self.wide_cell(b, sum, cell));
                let (count, initial) = (b.i32(terms.into()), initial.unwrap_or_else(|| b.zero(Scalar::F32)));
                b.repeat(count, &[initial], |b, term, sum| {
                    let cells = [at(b, row, terms, term), at(b, term, tile.columns, column)];
                    let [left, right] = [0, 1].map(|k| self.wide_cell(b, args[k], cells[k]));
                    let product = b.mul(left, right);
                    vec![b.add(sum[0], product)]
                })[0]
            }
            Op::Tile(TileOp::Add) => {
                let [x, y] = [0, 1].map(|k| self.cell(b, args[k], cell));
                b.add(x, y)
            }
            Op::Tile(TileOp::Scale) => {
                let x = self.cell(b, args[0], cell);
                b.mul(x, args[1])
            }
            Op::Tile(TileOp::Transpose) => {
                let mirrored = at(b, column, tile.rows, row);
                self.cell(b, args[0], mirrored)
            }
            _ => self.cell(b, args[0], cell),
        }
    }

    /// An instruction that takes a tile last, and makes none.
    fn consume(&mut self, b: &mut Builder, inst: &Inst, tile: Tile) {
        let (args, last) = (&inst.args, inst.args[inst.args.len() - 1]);
        match inst.op {
            Op::Tile(op @ (TileOp::Store(order) | TileOp::AddTo(order))) => {
                let stores = op == TileOp::Store(order);
                if stores && self.waits {
                    b.emit(Op::Barrier(dreamc_ir::Barrier::Storage), &[], &[]);
                }
                Self::for_cells(b, self.writes, tile, |b, cell, position| {
                    let (element, value) = (element_of(b, args, order, position), self.cell(b, last, cell));
                    let (at, is_kept) =
                        (b.word(args[0], element), is_kept(b, &args[3..args.len() - 1], position));
                    b.when(is_kept, |b| if stores { b.write(at, value) } else { b.atomic_add(at, value) });
                });
            }
            Op::Store => Self::for_cells(b, self.computes, tile, |b, cell, _| {
                let (value, cell) = (self.cell(b, last, cell), b.index(args[1], cell, tile.cells()));
                b.store(self.arrays[&args[0]], cell, value);
            }),
            _ => {
                let (count, zero) = (b.i32(tile.cells() as i32), b.zero(tile.scalar));
                let dot = b.repeat(count, &[zero], |b, cell, sum| {
                    let [x, y] = [0, 1].map(|k| self.cell(b, args[k], cell));
                    let product = b.mul(x, y);
                    vec![b.add(sum[0], product)]
                });
                self.scalars.insert(inst.results[0], dot[0]);
            }
        }
    }

    /// Each tile that a branch yields or a loop carries gets an array, which its regions copy to.
    fn structured(&mut self, b: &mut Builder, mut inst: Inst) {
        let count = inst.results.len();
        let mut tiles = Vec::new();
        for (position, &result) in inst.results.iter().enumerate() {
            let Some(tile) = tile_of(b, result) else { continue };
            let array = self.new_array(b, result, tile);
            if inst.is_loop() {
                let (initial, param, ..) = inst.carried_at(position);
                self.copy(b, array, initial);
                self.arrays.insert(param, array);
            }
            tiles.push((position, tile, array));
        }
        for region in &mut inst.regions {
            b.open();
            self.insts(b, std::mem::take(&mut region.insts));
            let yields = &region.yields[region.yields.len() - count..];
            // Carried tiles may trade places.
            let sources = tiles.iter().map(|&(position, tile, _)| {
                let source = yields[position];
                if !region.params.contains(&source) {
                    return source;
                }
                let spare = b.new_value(tile);
                let array = self.new_array(b, spare, tile);
                self.copy(b, array, source);
                spare
            });
            let sources: Vec<Value> = sources.collect();
            tiles.iter().zip(sources).for_each(|(&(.., array), source)| self.copy(b, array, source));
            region.insts = b.close(Vec::new(), Vec::new()).insts;
            substitute(&mut region.yields, &self.scalars);
        }
        let kept: Vec<bool> = inst.results.iter().map(|&result| tile_of(b, result).is_none()).collect();
        inst.retain_results(&kept);
        b.push(inst);
    }
}
