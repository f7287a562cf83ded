//! Tiles on hardware: each becomes a grid of tiles of the device's own shape, padded with zeros.
//!
//! Hardware checks no bounds and needs aligned rows, and cannot change a tile's role. Whatever
//! it cannot do goes cell by cell, through a square of workgroup memory for each subgroup.

use super::alignment::Alignment;
use super::tile_cells::{element_of, is_kept};
use super::warpgroups::Shared;
use crate::dialect::Dialect;
use crate::emit::{Emit, any_inst};
use crate::kernel::{Context, Kernel};
use crate::legalize::simdgroup_bytes;
use dreamc_ir::{
    Barrier, Builder, Builtin, Inst, Item, Op, Order, Scalar, Shader, Tile, TileOp, TileRole, Value, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// What rows must be aligned to.
const ALIGNMENT_BYTES: u32 = 16;
const SCALARS: [Scalar; 2] = [Scalar::F16, Scalar::F32];

#[derive(Clone, Copy)]
pub(super) struct Hardware {
    side: u32,
    /// The most that a workgroup can have.
    subgroups: u32,
    /// The workgroup memory that is left.
    pub spare_bytes: u64,
}

impl Hardware {
    /// `None` unless the device can run all the tile operations of the shader that `b` holds.
    pub(super) fn of(context: &Context, b: &mut Builder, shader: &Shader) -> Option<Self> {
        let (side, (least, most)) = (context.profile.tile_side?, context.profile.subgroup_sizes);
        let threads: u32 = shader.workgroup_size.iter().product();
        let body = b.insts().clone();
        let mut atomic = FxHashSet::default();
        walk(&body, &mut |inst| atomic.extend(matches!(inst.op, Op::Atomic { .. }).then(|| inst.args[0])));
        let lacking = any_inst(&body, |inst| match inst.op {
            Op::Tile(TileOp::MultiplyAdd) => {
                b.ty(inst.args[0]).as_tile().is_some_and(|left| left.scalar != Scalar::F16)
            }
            Op::Tile(TileOp::Load(_) | TileOp::Store(_)) => {
                atomic.contains(&inst.args[0]) || b.constant(inst.args[0]).is_some()
            }
            Op::Tile(TileOp::AddTo(_) | TileOp::Transpose | TileOp::Dot) => true,
            Op::Local => matches!(b.ty(inst.results[0]).item(), Item::Tile(_)),
            _ => false,
        });
        let adds = any_inst(&body, |inst| matches!(inst.op, Op::Tile(TileOp::Add | TileOp::Scale)));
        let to_add: u64 = SCALARS
            .map(|scalar| u64::from(adds) * simdgroup_bytes(context.profile, threads, scalar))
            .iter()
            .sum();
        let hardware = Self { side, subgroups: threads / least, spare_bytes: 0 };
        let taken = context.workgroup_bytes(b, &body) + hardware.bytes() + to_add;
        let spare_bytes = context.profile.limits.workgroup_bytes.checked_sub(taken)?;
        (!lacking && threads.is_multiple_of(most)).then_some(Self { spare_bytes, ..hardware })
    }

    fn cells(self) -> u32 {
        self.subgroups * self.side * self.side
    }

    fn bytes(self) -> u64 {
        SCALARS.iter().map(|scalar| u64::from(self.cells() * scalar.bytes())).sum()
    }
}

pub(super) fn lower(
    kernel: &mut Kernel,
    context: &mut Context,
    hardware: Hardware,
    per_subgroup: bool,
    shared: &FxHashMap<Value, Shared>,
) {
    let insts = std::mem::take(kernel.b.insts());
    let b = &mut kernel.b;
    let squares = SCALARS.map(|scalar| {
        let square = b.value(Op::WorkgroupArray { len: hardware.cells() }, &[], context.buffer_of(scalar));
        b.suggest_name(square, "tile_cells");
        square
    });
    kernel.trusted.extend(squares);
    let [subgroup, lane, lanes] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId, Builtin::SubgroupSize]
        .map(|builtin| {
            let unsigned = b.builtin(builtin);
            b.bitcast(unsigned, Scalar::I32)
        });
    let side = hardware.side;
    let writes = if per_subgroup { b.bool(true) } else { b.equal(subgroup, 0) };
    let square = Square { arrays: squares, start: b.mul(subgroup, side * side), side, lane, lanes };
    let roles = roles(b, &insts);
    let (alignment, dialect) = (Alignment::of(b, &insts), context.profile.dialect());
    Grids { square, roles, shared, alignment, dialect, grids: FxHashMap::default(), writes, per_subgroup }
        .insts(b, insts);
}

/// The role that each tile is held in. Tiles that flow into each other share one, and a sum's wins.
fn roles(b: &Builder, insts: &[Inst]) -> FxHashMap<Value, TileRole> {
    let mut linked: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    let mut wanted = Vec::new();
    walk(insts, &mut |inst| {
        let mut link = |result: Value, other: Value| {
            if b.ty(other).as_tile().is_some() && b.constant(other).is_none() {
                linked.entry(result).or_default().push(other);
                linked.entry(other).or_default().push(result);
            }
        };
        match inst.op {
            Op::Tile(TileOp::MultiplyAdd) => {
                wanted.extend([
                    (inst.args[0], TileRole::Left),
                    (inst.args[1], TileRole::Right),
                    (inst.results[0], TileRole::Sum),
                ]);
                link(inst.results[0], inst.args[2]);
            }
            Op::Tile(TileOp::Add | TileOp::Scale) => {
                inst.args.iter().for_each(|&arg| link(inst.results[0], arg))
            }
            Op::Loop | Op::Repeat => {
                inst.carried().for_each(|(initial, param, next, result)| {
                    [initial, param, next].into_iter().for_each(|it| link(result, it))
                });
            }
            _ => inst
                .regions
                .iter()
                .flat_map(|region| inst.results.iter().zip(&region.yields))
                .for_each(|(&result, &it)| link(result, it)),
        }
    });
    wanted.sort_by_key(|(_, role)| *role != TileRole::Sum);
    let mut roles = FxHashMap::default();
    for (first, role) in wanted {
        let mut stack = vec![first];
        while let Some(value) = stack.pop() {
            if let std::collections::hash_map::Entry::Vacant(entry) = roles.entry(value) {
                entry.insert(role);
                stack.extend(linked.get(&value).into_iter().flatten());
            }
        }
    }
    roles
}

/// One tile of a grid.
#[derive(Clone, Copy)]
struct Part {
    /// Its first row and column in the whole, and how many of each are not padding.
    corner: [u32; 2],
    size: [u32; 2],
}

/// A subgroup's square of workgroup memory, for each of [`SCALARS`].
#[derive(Clone, Copy)]
struct Square {
    arrays: [Value; 2],
    start: Value,
    side: u32,
    lane: Value,
    lanes: Value,
}

impl Square {
    fn memory(self, b: &mut Builder, scalar: Scalar) -> [Value; 3] {
        [self.arrays[usize::from(scalar == Scalar::F32)], self.start, b.i32(self.side as i32)]
    }

    fn address(self, b: &mut Builder, scalar: Scalar, position: [Value; 2]) -> crate::emit::Address {
        let memory = self.memory(b, scalar);
        let element = element_of(b, &memory, Order::RowMajor, position);
        b.word(memory[0], element)
    }

    /// Shares the cells among the lanes. `body` takes a cell's position.
    fn for_cells(self, b: &mut Builder, body: impl FnOnce(&mut Builder, [Value; 2])) {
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
    fn gather(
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
        let memory = self.memory(b, ty.scalar);
        let tile = b.value(Op::Tile(TileOp::Load(Order::RowMajor)), &memory, ty);
        b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
        tile
    }

    fn put(self, b: &mut Builder, scalar: Scalar, tile: Value) {
        let [array, start, stride] = self.memory(b, scalar);
        b.emit(Op::Tile(TileOp::Store(Order::RowMajor)), &[array, start, stride, tile], &[]);
    }

    fn get(self, b: &mut Builder, scalar: Scalar, position: [Value; 2]) -> Value {
        let at = self.address(b, scalar, position);
        b.read(at, scalar)
    }
}

struct Grids<'a> {
    /// The right operands that products load themselves.
    shared: &'a FxHashMap<Value, Shared>,
    square: Square,
    roles: FxHashMap<Value, TileRole>,
    alignment: Alignment,
    dialect: Dialect,
    /// Row by row.
    grids: FxHashMap<Value, Vec<Value>>,
    writes: Value,
    per_subgroup: bool,
}

impl Grids<'_> {
    fn parts(&self, tile: Tile) -> Vec<Part> {
        let side = self.square.side;
        let starts = |len: u16| {
            (0..u32::from(len))
                .step_by(side as usize)
                .map(move |start| (start, side.min(u32::from(len) - start)))
        };
        let row = |(row, rows)| {
            starts(tile.columns)
                .map(move |(column, columns)| Part { corner: [row, column], size: [rows, columns] })
        };
        starts(tile.rows).flat_map(row).collect()
    }

    fn native(&self, scalar: Scalar, role: TileRole) -> Tile {
        Tile { scalar, rows: self.square.side as u16, columns: self.square.side as u16, role: Some(role) }
    }

    /// The type of the parts of a tile that an instruction or a region defines.
    fn home(&self, value: Value, tile: Tile) -> Tile {
        self.native(tile.scalar, self.roles.get(&value).copied().unwrap_or(TileRole::Sum))
    }

    /// Whether hardware makes a part of one type into one of the other.
    fn converts(&self, from: Tile, to: Tile) -> bool {
        (self.dialect.converts_tiles)(from.role, to.role)
    }

    /// The grid of `value`, with parts of type `ty`.
    fn grid(&self, b: &mut Builder, value: Value, ty: Tile) -> Vec<Value> {
        let tile = b.ty(value).as_tile().expect("a tile");
        let parts = self.parts(tile);
        let Some(grid) = self.grids.get(&value) else { return vec![b.zero(ty); parts.len()] };
        let recast = grid.iter().zip(parts).map(|(&held, part)| {
            if b.ty(held) == ty.into() {
                return held;
            }
            if self.converts(b.ty(held).as_tile().expect("a tile"), ty) {
                return b.value(Op::Tile(TileOp::Convert), &[held], ty);
            }
            self.square.put(b, tile.scalar, held);
            self.square.gather(b, part, ty, |b, position| self.square.get(b, tile.scalar, position))
        });
        recast.collect()
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for inst in insts {
            b.span = inst.span;
            match (&inst.op, inst.results.first()) {
                (&Op::Tile(TileOp::Store(order)), _) => self.store(b, &inst.args, order),
                (_, Some(result)) if self.shared.contains_key(result) => {}
                (&Op::Tile(op), Some(&result)) => {
                    let tile = b.ty(result).as_tile().expect("a tile");
                    let grid = self.compute(b, op, &inst.args, tile, self.home(result, tile));
                    self.grids.insert(result, grid);
                }
                _ => self.spread(b, inst),
            }
        }
    }

    fn compute(&self, b: &mut Builder, op: TileOp, args: &[Value], tile: Tile, ty: Tile) -> Vec<Value> {
        match op {
            TileOp::Load(order) => self.load(b, args, order, tile, ty),
            TileOp::MultiplyAdd => {
                let left = self.grid(b, args[0], self.native(Scalar::F16, TileRole::Left));
                if let Some(right) = self.shared.get(&args[1]) {
                    let (sums, memory) =
                        (self.grid(b, args[2], ty), [right.array, b.i32(right.element as i32)]);
                    let bands = (u32::from(tile.rows) / self.square.side) as usize;
                    return right.fold.product(b, right.order, memory, bands, [&left, &sums]).into_vec();
                }
                let right = self.grid(b, args[1], self.native(Scalar::F16, TileRole::Right));
                let columns = u32::from(tile.columns).div_ceil(self.square.side) as usize;
                let terms = right.len() / columns;
                let sums = self.grid(b, args[2], ty).into_iter().enumerate().map(|(k, sum)| {
                    (0..terms).fold(sum, |sum, term| {
                        b.value(
                            Op::Tile(op),
                            &[left[k / columns * terms + term], right[term * columns + k % columns], sum],
                            ty,
                        )
                    })
                });
                sums.collect()
            }
            TileOp::Add | TileOp::Scale => {
                let first = self.grid(b, args[0], ty);
                let second =
                    if op == TileOp::Add { self.grid(b, args[1], ty) } else { vec![args[1]; first.len()] };
                first.into_iter().zip(second).map(|(x, y)| b.value(Op::Tile(op), &[x, y], ty)).collect()
            }
            _ => self.grid(b, args[0], ty),
        }
    }

    /// Whether hardware may touch the whole of `tile` at `(buffer, offset, stride)`.
    fn is_direct(&self, b: &mut Builder, memory: &[Value], order: Order, tile: Tile) -> Value {
        if self.parts(tile).iter().any(|part| part.size != [self.square.side; 2]) {
            return b.bool(false);
        }
        let stored = if order == Order::RowMajor { tile } else { tile.transposed() };
        let (lines, along) = (u32::from(stored.rows), u32::from(stored.columns));
        let unit = ALIGNMENT_BYTES / tile.scalar.bytes();
        let [offset, stride] = [memory[1], memory[2]]
            .map(|it| if self.alignment.is_multiple(b, it, unit) { b.i32(0) } else { it });
        let both = b.or(offset, stride);
        let misalignment = b.and(both, unit - 1);
        let (length, last_line) =
            (b.value(Op::BufferLength, &memory[..1], Scalar::I32), b.mul(memory[2], lines - 1));
        let (extent, room) = (b.add(last_line, along), b.sub(length, memory[1]));
        let conditions = [
            b.equal(misalignment, 0),
            b.at_least(memory[1], 0),
            b.at_least(memory[2], along),
            b.less(memory[2], i32::MAX as u32 / lines),
            b.at_least(room, extent),
        ];
        conditions[1..].iter().fold(conditions[0], |all, &next| b.and(all, next))
    }

    fn load(&self, b: &mut Builder, memory: &[Value], order: Order, tile: Tile, ty: Tile) -> Vec<Value> {
        let (parts, is_direct) = (self.parts(tile), self.is_direct(b, memory, order, tile));
        let direct = |b: &mut Builder, &part: &Part| {
            let memory = memory_of(b, memory, order, part);
            b.value(Op::Tile(TileOp::Load(order)), &memory, ty)
        };
        let staged = |b: &mut Builder, &part: &Part| {
            let memory = memory_of(b, memory, order, part);
            self.square.gather(b, part, ty, |b, position| {
                let element = element_of(b, &memory, order, position);
                let at = b.word(memory[0], element);
                b.read(at, tile.scalar)
            })
        };
        let all_direct = |b: &mut Builder| parts.iter().map(|part| direct(b, part)).collect();
        b.if_else(is_direct, all_direct, |b| parts.iter().map(|part| staged(b, part)).collect()).into_vec()
    }

    fn store(&self, b: &mut Builder, args: &[Value], order: Order) {
        let (&whole, kept) = args[3..].split_last().expect("a tile to store");
        let tile = b.ty(whole).as_tile().expect("a tile");
        let grid = self.grid(b, whole, self.home(whole, tile));
        if self.per_subgroup {
            // Several subgroups may share a tile, and must all have loaded what this overwrites.
            b.barrier();
        }
        let last = [tile.rows, tile.columns].map(|len| b.i32(i32::from(len) - 1));
        let (is_aligned, is_all_kept) = (self.is_direct(b, args, order, tile), is_kept(b, kept, last));
        let is_direct = b.and(is_aligned, is_all_kept);
        let direct = |b: &mut Builder| {
            for (&held, part) in grid.iter().zip(self.parts(tile)) {
                let memory = memory_of(b, args, order, part);
                b.emit(Op::Tile(TileOp::Store(order)), &[&memory[..], &[held]].concat(), &[]);
            }
            Vec::new()
        };
        let staged = |b: &mut Builder| {
            let sides = [tile.rows, tile.columns].map(|len| b.i32(len.into()));
            let kept = [0, 1].map(|k| kept.get(k).map_or(sides[k], |&kept| b.least(kept, sides[k])));
            self.store_by_cells(b, (args, order), (tile, &grid), kept);
            Vec::new()
        };
        b.when(self.writes, |b| _ = b.if_else(is_direct, direct, staged));
    }

    /// One loop serves all the parts, since it is seldom needed and slow to compile.
    fn store_by_cells(
        &self,
        b: &mut Builder,
        (memory, order): (&[Value], Order),
        (tile, grid): (Tile, &[Value]),
        kept: [Value; 2],
    ) {
        let side = self.square.side;
        b.for_each_cell(grid.len() as u32, |b, number| {
            let (row, column) = b.split(number, u32::from(tile.columns).div_ceil(side));
            let corner = [b.mul(row, side), b.mul(column, side)];
            let is_any_kept = is_kept(b, &kept, corner);
            b.when(is_any_kept, |b| {
                for (k, &held) in (0..).zip(grid) {
                    let is_next = b.equal(number, k as u32);
                    b.when(is_next, |b| self.square.put(b, tile.scalar, held));
                }
                self.square.for_cells(b, |b, position| {
                    let value = self.square.get(b, tile.scalar, position);
                    let position = [0, 1].map(|k| b.add(position[k], corner[k]));
                    let (element, is_kept) =
                        (element_of(b, memory, order, position), is_kept(b, &kept, position));
                    let at = b.word(memory[0], element);
                    b.when(is_kept, |b| b.write(at, value));
                });
            });
        });
    }

    /// Makes a branch or loop yield and carry the parts of its tiles.
    fn spread(&mut self, b: &mut Builder, mut inst: Inst) {
        let homes: Vec<Option<Tile>> =
            inst.results.iter().map(|&result| Some(self.home(result, b.ty(result).as_tile()?))).collect();
        if inst.is_loop() {
            inst.args = self.used(b, &inst.args, &homes).into();
            inst.regions[0].params = self.defined(b, &inst.regions[0].params, &homes);
        }
        for region in &mut inst.regions {
            b.open();
            self.insts(b, std::mem::take(&mut region.insts));
            region.yields = self.used(b, &region.yields, &homes);
            region.insts = b.close(Vec::new(), Vec::new()).insts;
        }
        inst.results = self.defined(b, &inst.results, &homes).into();
        b.push(inst);
    }

    /// `values` with each tile replaced by its parts. `homes` is for the last of them.
    fn used(&self, b: &mut Builder, values: &[Value], homes: &[Option<Tile>]) -> Vec<Value> {
        let (fixed, rest) = values.split_at(values.len() - homes.len());
        let rest = rest
            .iter()
            .zip(homes)
            .flat_map(|(&value, home)| home.map_or(vec![value], |ty| self.grid(b, value, ty)));
        fixed.iter().copied().chain(rest).collect()
    }

    fn defined(&mut self, b: &mut Builder, values: &[Value], homes: &[Option<Tile>]) -> Vec<Value> {
        for (&value, home) in values.iter().rev().zip(homes.iter().rev()) {
            if let Some((ty, tile)) = home.zip(b.ty(value).as_tile()) {
                self.grids.insert(value, self.parts(tile).iter().map(|_| b.new_value(ty)).collect());
            }
        }
        self.used(b, values, homes)
    }
}

/// The `(buffer, offset, stride)` of one part of the tile at `memory`.
fn memory_of(b: &mut Builder, memory: &[Value], order: Order, part: Part) -> [Value; 3] {
    let [line, along] = if order == Order::RowMajor { part.corner } else { [part.corner[1], part.corner[0]] };
    let within = match b.integer(memory[2]) {
        Some(stride) => b.i32((stride * i128::from(line) + i128::from(along)) as i32),
        None => {
            let start = b.mul(memory[2], line);
            b.add(start, along)
        }
    };
    [memory[0], b.add(memory[1], within), memory[2]]
}
