//! Tiles on hardware: each becomes a grid of tiles of the device's own shape, padded with zeros.
//!
//! Hardware checks no bounds and needs aligned rows, and cannot change a tile's role. Whatever
//! it cannot do goes cell by cell, through a square of workgroup memory for each subgroup.

mod arrays;
mod derivatives;
mod square;

use super::streams::Streams;
use super::tile_cells::{element_of, is_kept};
use super::warpgroups::Shared;
use crate::alignment::Alignment;
use crate::dialect::Dialect;
use crate::emit::{Emit, any_inst};
use crate::legalize::simdgroup_bytes;
use crate::pass_builder::{Context, PassBuilder};
use derivatives::Factors;
use dreamc_ir::{Builder, Builtin, Inst, Op, Order, Scalar, Shader, Tile, TileOp, TileRole, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};
use square::{Part, Square};

/// What rows must be aligned to.
const ALIGNMENT_BYTES: u32 = 16;
const SCALARS: [Scalar; 2] = [Scalar::F16, Scalar::F32];

#[derive(Clone, Copy)]
pub(super) struct Hardware {
    side: u32,
    /// The most that a workgroup can have.
    subgroups: u32,
    /// Whether each needs a second square of F32s, for a `Dot`.
    has_dots: bool,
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
        walk(&body, &mut |inst| {
            atomic.extend(
                matches!(inst.op, Op::Atomic { .. } | Op::Tile(TileOp::AddTo(_))).then(|| inst.args[0]),
            )
        });
        let lacking = any_inst(&body, |inst| match inst.op {
            Op::Tile(TileOp::MultiplyAdd) => {
                b.ty(inst.args[0]).as_tile().is_some_and(|left| left.scalar != Scalar::F16)
            }
            Op::Tile(TileOp::Load(_) | TileOp::Store(_)) => {
                atomic.contains(&inst.args[0]) || b.constant(inst.args[0]).is_some()
            }
            Op::Local => arrays::is_too_long(b, inst, side),
            _ => false,
        });
        let adds = any_inst(&body, |inst| {
            matches!(inst.op, Op::Tile(TileOp::Add | TileOp::Scale | TileOp::ScaledProduct))
        });
        let has_dots = any_inst(&body, |inst| inst.op == Op::Tile(TileOp::Dot));
        let to_add: u64 = SCALARS
            .map(|scalar| u64::from(adds) * simdgroup_bytes(context.profile, threads, scalar))
            .iter()
            .sum();
        let hardware = Self { side, subgroups: threads / least, has_dots, spare_bytes: 0 };
        let taken = context.workgroup_bytes(b, &body) + hardware.bytes() + to_add;
        let spare_bytes = context.profile.limits.workgroup_bytes.checked_sub(taken)?;
        (!lacking && threads.is_multiple_of(most)).then_some(Self { spare_bytes, ..hardware })
    }

    fn cells(self, scalar: Scalar) -> u32 {
        let squares = if self.has_dots && scalar == Scalar::F32 { 2 } else { 1 };
        squares * self.subgroups * self.side * self.side
    }

    fn bytes(self) -> u64 {
        SCALARS.iter().map(|&scalar| u64::from(self.cells(scalar) * scalar.bytes())).sum()
    }
}

pub(super) fn lower(
    kernel: &mut PassBuilder,
    context: &mut Context,
    hardware: Hardware,
    per_subgroup: bool,
    (shared, streams): (&FxHashMap<Value, Shared>, &Streams),
) {
    arrays::remove(&mut kernel.b);
    let insts = std::mem::take(kernel.b.insts());
    let b = &mut kernel.b;
    let squares = SCALARS.map(|scalar| {
        let square =
            b.value(Op::WorkgroupArray { len: hardware.cells(scalar) }, &[], context.buffer_of(scalar));
        b.suggest_name(square, "tile_cells");
        square
    });
    kernel.trusted.extend(squares);
    let [subgroup, lane, lanes] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId, Builtin::SubgroupSize]
        .map(|builtin| b.signed_builtin(builtin));
    let side = hardware.side;
    let writes = if per_subgroup { b.bool(true) } else { b.equal(subgroup, 0) };
    let square = Square { arrays: squares, start: b.mul(subgroup, side * side), side, lane, lanes };
    let roles = roles(b, &insts);
    let (alignment, dialect) = (Alignment::of(b, &insts), context.profile.dialect());
    let second_square = Square { start: b.add(square.start, hardware.cells(Scalar::F16)), ..square };
    let (factors, grids) = (Factors::of(&insts), FxHashMap::default());
    Grids {
        square,
        second_square,
        roles,
        shared,
        streams,
        alignment,
        dialect,
        grids,
        factors,
        writes,
        per_subgroup,
    }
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

struct Grids<'a> {
    /// The right operands that products load themselves.
    shared: &'a FxHashMap<Value, Shared>,
    streams: &'a Streams,
    square: Square,
    /// Only for F32s, and only if the shader has a `Dot`.
    second_square: Square,
    roles: FxHashMap<Value, TileRole>,
    alignment: Alignment,
    dialect: Dialect,
    /// Row by row.
    grids: FxHashMap<Value, Vec<Value>>,
    factors: Factors,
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
        grid.iter().zip(parts).map(|(&held, part)| self.recast(b, held, part, ty)).collect()
    }

    fn recast(&self, b: &mut Builder, held: Value, part: Part, ty: Tile) -> Value {
        let from = b.ty(held).as_tile().expect("a tile");
        if from == ty {
            return held;
        }
        if self.converts(from, ty) {
            return b.value(Op::Tile(TileOp::Convert), &[held], ty);
        }
        self.square.put(b, from.scalar, held);
        self.square.gather(b, part, ty, |b, position| self.square.get(b, from.scalar, position))
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for inst in insts {
            b.span = inst.span;
            let (op, args, results) = (inst.op.clone(), inst.args.clone(), inst.results.clone());
            match (&op, results.first()) {
                (&Op::Tile(TileOp::Store(order)), _) => self.store(b, &args, order),
                (&Op::Tile(TileOp::AddTo(order)), _) => self.add_to(b, &args, order),
                (Op::Tile(TileOp::Dot), Some(&result)) => self.dot(b, &args, result),
                (_, Some(&result)) if self.streams.has(&inst) => {
                    let sums = self.grid(b, args[1], self.native(Scalar::F32, TileRole::Sum));
                    self.grids.insert(result, self.streams.emit(b, &inst, &sums).into_vec());
                }
                (_, Some(result)) if self.shared.contains_key(result) => {}
                (Op::Tile(TileOp::Load(_) | TileOp::Transpose), Some(&result))
                    if self.factors.is_only_factor(result) => {}
                (&Op::Tile(op), Some(&result)) => {
                    let tile = b.ty(result).as_tile().expect("a tile");
                    let grid = self.compute(b, op, &args, tile, self.home(result, tile));
                    self.grids.insert(result, grid);
                }
                _ => self.distribute(b, inst),
            }
            let memory = if let Op::Tile(TileOp::Load(order)) = op { Some((&args[..], order)) } else { None };
            results.iter().for_each(|&result| self.prepare_factors(b, result, memory));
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
                    return right
                        .interleaving
                        .product(b, right.order, memory, bands, [&left, &sums])
                        .into_vec();
                }
                let right = self.grid(b, args[1], self.native(Scalar::F16, TileRole::Right));
                let sums = self.grid(b, args[2], ty);
                self.multiply(b, tile, [&left, &right, &sums])
            }
            TileOp::ScaledProduct => self.scaled_product(b, args, tile, ty),
            TileOp::Transpose => {
                let held = self.grid(b, args[0], self.home(args[0], tile));
                self.transposed(b, &held, tile.transposed(), ty)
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

    /// `left * right + sums`, which has the sides of `tile`.
    fn multiply(&self, b: &mut Builder, tile: Tile, [left, right, sums]: [&[Value]; 3]) -> Vec<Value> {
        let columns = u32::from(tile.columns).div_ceil(self.square.side) as usize;
        let terms = right.len() / columns;
        let sums = sums.iter().enumerate().map(|(k, &sum)| {
            (0..terms).fold(sum, |sum, term| {
                let args = [left[k / columns * terms + term], right[term * columns + k % columns], sum];
                b.value(Op::Tile(TileOp::MultiplyAdd), &args, b.ty(sum))
            })
        });
        sums.collect()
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
            self.for_cells(b, (tile, &[&grid]), kept, |b, position, cells| {
                let element = element_of(b, args, order, position);
                let at = b.word(args[0], element);
                b.write(at, cells[0]);
            });
            Vec::new()
        };
        b.when(self.writes, |b| _ = b.if_else(is_direct, direct, staged));
    }

    /// Shares among the lanes the cells of tiles like `tile` that lie in the first `kept` rows and columns. `body`
    /// takes a cell's position, and what each grid has there. One loop serves all the parts, since many are slow
    /// to compile.
    fn for_cells(
        &self,
        b: &mut Builder,
        (tile, grids): (Tile, &[&[Value]]),
        kept: &[Value],
        body: impl FnOnce(&mut Builder, [Value; 2], &[Value]),
    ) {
        let (side, squares) = (self.square.side, &[self.square, self.second_square][..grids.len()]);
        let sides = [tile.rows, tile.columns].map(|len| b.i32(len.into()));
        let kept = [0, 1].map(|k| kept.get(k).map_or(sides[k], |&kept| b.least(kept, sides[k])));
        b.for_each_cell(grids[0].len() as u32, |b, number| {
            let (row, column) = b.split(number, u32::from(tile.columns).div_ceil(side));
            let corner = [b.mul(row, side), b.mul(column, side)];
            let is_any_kept = is_kept(b, &kept, corner);
            b.when(is_any_kept, |b| {
                for part in 0..grids[0].len() {
                    let is_next = b.equal(number, part as u32);
                    b.when(is_next, |b| {
                        squares
                            .iter()
                            .zip(grids)
                            .for_each(|(square, grid)| square.put(b, tile.scalar, grid[part]))
                    });
                }
                self.square.for_cells(b, |b, position| {
                    let cells: Vec<Value> =
                        squares.iter().map(|square| square.get(b, tile.scalar, position)).collect();
                    let position = [0, 1].map(|k| b.add(position[k], corner[k]));
                    let is_kept = is_kept(b, &kept, position);
                    b.when(is_kept, |b| body(b, position, &cells));
                });
            });
        });
    }

    /// Makes a branch or loop yield and carry the parts of its tiles.
    fn distribute(&mut self, b: &mut Builder, mut inst: Inst) {
        let homes: Vec<Option<Tile>> =
            inst.results.iter().map(|&result| Some(self.home(result, b.ty(result).as_tile()?))).collect();
        let params = inst.regions.first().map_or(Vec::new(), |region| region.params.clone());
        if inst.is_loop() {
            inst.args = self.used(b, &inst.args, &homes).into();
            inst.regions[0].params = self.defined(b, &inst.regions[0].params, &homes);
        }
        for region in &mut inst.regions {
            b.open();
            params.iter().for_each(|&param| self.prepare_factors(b, param, None));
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
