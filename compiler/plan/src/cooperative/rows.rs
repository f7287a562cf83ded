//! Layers on cooperative matrices whose cells no thread can name. Vectors reach tiles, and results leave
//! them, through workgroup memory with a row for each thread.

use super::gradients::{Gradients, Share};
use super::pairs::pack_pairs;
use super::scaling::Scaling;
use super::team::{Member, Team, declare_array};
use crate::emit::{Address, Emit};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Barrier, Builder, Inst, LayerOp, LayerShape, Op, Order, Scalar, Shape, Tile, TileOp, TileRole, Value,
    Values, Vector,
};
use std::rc::Rc;

/// The widest access that hardware has. Tiles load fastest from memory that is known to be so aligned.
const ELEMENT_BYTES: u32 = 16;
/// The terms that a product stages at a time: one panel of a packed layer.
const TERMS: u32 = 16;
/// The tiles of results that a product sums at a time.
const MOST_RESULT_TILES: u32 = 4;
/// The lanes of each factor that a gradient stages at a time, best first.
pub(super) const WIDTHS: [u32; 2] = [32, 16];

/// The workgroup memory that [`Staged::declare`] takes. `width` is `None` where there is no gradient.
pub(super) fn bytes(team: Team, width: Option<u32>) -> u64 {
    let factors = width.map_or(Rows::bytes(TERMS, Scalar::F16), |width| 2 * Rows::bytes(width, Scalar::F16));
    u64::from(team.threads * (factors + Rows::bytes(team.side, Scalar::F32)))
}

pub(super) struct Staged {
    member: Member,
    /// The first takes the operand of a product too.
    factors: Vec<Rows>,
    results: Rows,
    /// Whether small code matters more than fast code: a software driver takes long over each instruction.
    is_compact: bool,
}

impl Staged {
    pub fn declare(
        kernel: &mut PassBuilder,
        context: &mut Context,
        member: Member,
        width: Option<u32>,
    ) -> Self {
        let mut rows = |name, scalar, width| {
            let rows = Rows::declare(&mut kernel.b, context, name, scalar, [member.team.threads, width]);
            kernel.trusted.insert(rows.array);
            rows
        };
        let mut factors = vec![rows("staged_vectors", Scalar::F16, width.unwrap_or(TERMS))];
        factors.extend(width.map(|width| rows("staged_inputs", Scalar::F16, width)));
        let results = rows("staged_results", Scalar::F32, member.team.side);
        Self { member, factors, results, is_compact: context.profile.lockstep_subgroups }
    }

    /// Carries `initial` through `step` for each number below `count`, in a loop or written out.
    fn each(
        &self,
        b: &mut Builder,
        count: u32,
        initial: &[Value],
        step: impl Fn(&mut Builder, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        if self.is_compact {
            let count = b.i32(count as i32);
            return b.repeat(count, initial, step).into_vec();
        }
        (0..count as i32).fold(initial.to_vec(), |carried, number| {
            let number = b.i32(number);
            step(b, number, &carried)
        })
    }

    /// Writes `width` lanes of `factor`, from `first` on, to the thread's row.
    fn stage(&self, b: &mut Builder, factor: &Factor, rows: Rows, first: Value, width: u32) {
        self.each(b, width / 8, &[], |b, chunk, _| {
            let column = b.mul(chunk, 8);
            let start = b.add(first, column);
            let lane = |offset: u32| {
                let lane = b.add(start, offset);
                factor.lane(b, lane)
            };
            let scalars: Vec<Value> = (0..8).map(lane).collect();
            let words = pack_pairs(b, &scalars);
            rows.write(b, self.member.row, column, &words);
            Vec::new()
        });
    }

    pub fn lower(
        &self,
        b: &mut Builder,
        gradients: &mut Gradients,
        op: LayerOp,
        shape: LayerShape,
        inst: &Inst,
    ) -> Values {
        if op != LayerOp::Accumulate {
            return [self.product(b, op, shape, inst)][..].into();
        }
        self.accumulate(b, gradients, shape, inst);
        Values::new()
    }

    fn product(&self, b: &mut Builder, op: LayerOp, shape: LayerShape, inst: &Inst) -> Value {
        let (Member { team, .. }, [_, len]) = (self.member, op.lengths(shape));
        // Only derivatives are F32, and those take no bias. Rows are independent, so each has its own scale.
        let scaling = peak_of(b, inst.args[2]).map(|peak| Scaling::of(b, peak));
        let operand = Factor {
            vector: narrowed(b, inst.args[2], scaling),
            has_one: b.constant(inst.args[1]).is_none(),
        };
        let first_row = b.mul(self.member.owner, team.subgroup);
        let bands: Vec<Value> =
            (0..team.subgroup).step_by(team.side as usize).map(|row| b.add(first_row, row)).collect();

        let tiles = len.div_ceil(team.side);
        let together = if self.is_compact { 1 } else { tiles.div_ceil(tiles.div_ceil(MOST_RESULT_TILES)) };
        let (blocks, zeros) =
            (b.i32(tiles.div_ceil(together) as i32), b.zero(Vector { scalar: Scalar::F32, len }));
        let sums =
            b.repeat(blocks, &[zeros], |b, block, result| {
                let first = b.mul(block, together);
                let column = |k: u32| {
                    let tile = b.add(first, k);
                    // A block that reaches past the last tile repeats that one.
                    let tile = b.least(tile, tiles - 1);
                    b.mul(tile, team.side)
                };
                let columns: Vec<Value> = (0..together).map(column).collect();
                let sums = self.over_terms(b, &operand, (inst.args[0], op, shape), &bands, &columns);
                let blocks = columns.into_iter().zip(sums.chunks(bands.len()));
                vec![blocks.fold(result[0], |result, (column, sums)| {
                    self.take_results(b, &bands, sums, result, column)
                })]
            })[0];
        match scaling {
            Some(scaling) => times(b, sums, scaling.inverse),
            None => b.convert(sums, Scalar::F16),
        }
    }

    /// The tiles of a product that start at each of `columns` and, within that, at each of `bands`.
    fn over_terms(
        &self,
        b: &mut Builder,
        operand: &Factor,
        weights: (Value, LayerOp, LayerShape),
        bands: &[Value],
        columns: &[Value],
    ) -> Values {
        let (team, terms) =
            (self.member.team, b.vector_type(operand.vector).len + u32::from(operand.has_one));
        let panels = b.i32(terms.div_ceil(TERMS) as i32);
        let zeros = vec![b.zero(team.tile(Scalar::F32, TileRole::Sum)); columns.len() * bands.len()];
        b.repeat(panels, &zeros, |b, panel, sums| {
            let first = b.mul(panel, TERMS);
            self.stage(b, operand, self.factors[0], first, TERMS);
            self.member.sync_rows(b);
            let sums = self.each(b, TERMS / team.side, sums, |b, step, sums| {
                let (staged, ty) = (b.mul(step, team.side), team.tile(Scalar::F16, TileRole::Left));
                let (term, mut added) = (b.add(first, staged), Vec::new());
                let left = |&row: &Value| self.factors[0].load_tile(b, (row, staged), Order::RowMajor, ty);
                let left: Vec<Value> = bands.iter().map(left).collect();
                for (&column, sums) in columns.iter().zip(sums.chunks(bands.len())) {
                    let right = weights_tile(b, team, weights, [term, column]);
                    added
                        .extend(left.iter().zip(sums).map(|(&left, &sum)| multiply_add(b, left, right, sum)));
                }
                added
            });
            self.member.sync_rows(b);
            sums
        })
    }

    /// `vector`, with the thread's row of `sums` from lane `first` on.
    fn take_results(
        &self,
        b: &mut Builder,
        bands: &[Value],
        sums: &[Value],
        vector: Value,
        first: Value,
    ) -> Value {
        let (zero, len) = (b.i32(0), b.vector_type(vector).len);
        bands.iter().zip(sums).for_each(|(&row, &sum)| self.results.store_tile(b, (row, zero), sum));
        self.member.sync_rows(b);
        let vector = self.each(b, self.member.team.side, &[vector], |b, column, vector| {
            let (scalar, lane) = (self.results.read(b, self.member.row, column), b.add(first, column));
            let lane = b.index(zero, lane, len);
            vec![b.insert(vector[0], lane, scalar)]
        })[0];
        self.member.sync_rows(b);
        vector
    }

    /// A gradient is a product over the team's samples. It is staged in square blocks, whose tiles the owners share.
    fn accumulate(&self, b: &mut Builder, gradients: &mut Gradients, shape: LayerShape, inst: &Inst) {
        // What a thread that is not there computed may be NaN.
        let vectors = [2, 3].map(|k| b.keep_if(inst.args[4], inst.args[k], 0));
        let peaks = vectors.map(|vector| peak_of(b, vector));
        let scalings = self.member.share_scalings(b, peaks, Barrier::Workgroup);
        // The gradient of a bias is that of a weight whose input is one.
        let has_bias = b.constant(inst.args[1]).is_none();
        let factors = [0, 1]
            .map(|k| Factor { vector: narrowed(b, vectors[k], scalings[k]), has_one: k == 1 && has_bias });
        let inverses = Scaling::inverses(scalings);

        let (Member { team, owner, row, .. }, width) = (self.member, self.factors[0].width);
        let blocks = Blocks { team, width, down: shape.outputs.div_ceil(width) };
        let count = blocks.down * (shape.inputs + u32::from(has_bias)).div_ceil(width);
        let share = Share {
            buffers: [inst.args[0], inst.args[1]],
            shape,
            steps: count * blocks.rounds(),
            cells: blocks.cells(),
            is_ragged: true,
            run: 1,
            positions: Rc::new(move |b, step| blocks.positions(b, row, step)),
        };
        let (count, rounds) = (b.i32(count as i32), b.i32(blocks.rounds() as i32));
        b.repeat(count, &[], |b, block, _| {
            for ((factor, &rows), first) in factors.iter().zip(&self.factors).zip(blocks.corner(b, block)) {
                self.stage(b, factor, rows, first, width);
            }
            b.barrier();
            b.repeat(rounds, &[], |b, round, _| {
                let tile = blocks.tile(b, round, owner);
                // An owner with no tile left repeats the last, and never adds it to memory.
                let tile = b.least(tile, blocks.tiles() - 1);
                let corner = blocks.corner_of_tile(b, tile);
                let sum = self.over_samples(b, corner);
                let (amounts, first) =
                    (self.own_cells(b, sum, blocks.cells()), b.mul(block, blocks.rounds()));
                let step = b.add(first, round);
                gradients.add(b, &share, step, &amounts, &inverses);
                Vec::new()
            });
            b.barrier();
            Vec::new()
        });
    }

    /// The tile of the staged factors' product that starts at these two lanes.
    fn over_samples(&self, b: &mut Builder, [output, input]: [Value; 2]) -> Value {
        let team = self.member.team;
        let (bands, zeros) =
            (b.i32((team.threads / team.side) as i32), b.zero(team.tile(Scalar::F32, TileRole::Sum)));
        b.repeat(bands, &[zeros], |b, band, sum| {
            let sample = b.mul(band, team.side);
            let left = self.factors[0].load_tile(
                b,
                (sample, output),
                Order::ColumnMajor,
                team.tile(Scalar::F16, TileRole::Left),
            );
            let right = self.factors[1].load_tile(
                b,
                (sample, input),
                Order::RowMajor,
                team.tile(Scalar::F16, TileRole::Right),
            );
            vec![multiply_add(b, left, right, sum[0])]
        })[0]
    }

    /// Deals the cells of an owner's `tile` to its threads, `cells` to each.
    fn own_cells(&self, b: &mut Builder, tile: Value, cells: u32) -> Vec<Value> {
        let team = self.member.team;
        let corner = (b.mul(self.member.owner, team.subgroup), b.i32(0));
        self.results.store_tile(b, corner, tile);
        self.member.sync_rows(b);
        let (owner, lane) = b.split(self.member.row, team.subgroup);
        let first_row = b.mul(owner, team.subgroup);
        let own = (0..cells).map(|cell| {
            let (row, column) = cell_position(b, team, lane, cell);
            let row = b.add(first_row, row);
            self.results.read(b, row, column)
        });
        let own = own.collect();
        self.member.sync_rows(b);
        own
    }
}

/// The row and column of a cell that [`Staged::own_cells`] deals to a lane.
fn cell_position(b: &mut Builder, team: Team, lane: Value, cell: u32) -> (Value, Value) {
    let number = b.add(lane, cell * team.subgroup);
    b.split(number, team.side)
}

/// The blocks of one layer's gradient. Blocks, and the tiles within one, are numbered down the columns.
#[derive(Clone, Copy)]
struct Blocks {
    team: Team,
    width: u32,
    down: u32,
}

impl Blocks {
    fn tiles(self) -> u32 {
        (self.width / self.team.side).pow(2)
    }

    fn rounds(self) -> u32 {
        self.tiles().div_ceil(self.team.owners())
    }

    fn cells(self) -> u32 {
        self.team.side.pow(2) / self.team.subgroup
    }

    fn tile(self, b: &mut Builder, round: Value, owner: Value) -> Value {
        let first = b.mul(round, self.team.owners());
        b.add(first, owner)
    }

    /// The first output and the first input.
    fn corner(self, b: &mut Builder, block: Value) -> [Value; 2] {
        let (column, row) = b.split(block, self.down);
        [row, column].map(|number| b.mul(number, self.width))
    }

    /// The same within a block.
    fn corner_of_tile(self, b: &mut Builder, tile: Value) -> [Value; 2] {
        let (column, row) = b.split(tile, self.width / self.team.side);
        [row, column].map(|number| b.mul(number, self.team.side))
    }

    fn positions(self, b: &mut Builder, thread: Value, step: Value) -> Vec<[Value; 2]> {
        let ((block, round), (owner, lane)) =
            (b.split(step, self.rounds()), b.split(thread, self.team.subgroup));
        let tile = self.tile(b, round, owner);
        let (outer, inner, is_real) =
            (self.corner(b, block), self.corner_of_tile(b, tile), b.less(tile, self.tiles()));
        let [output, input] = [0, 1].map(|k| b.add(outer[k], inner[k]));
        let output = b.keep_if(is_real, output, Share::NOWHERE);
        let position = |cell| {
            let (row, column) = cell_position(b, self.team, lane, cell);
            [b.add(output, row), b.add(input, column)]
        };
        (0..self.cells()).map(position).collect()
    }
}

/// F16s, then perhaps a one, then zeros without end.
struct Factor {
    vector: Value,
    has_one: bool,
}

impl Factor {
    fn lane(&self, b: &mut Builder, lane: Value) -> Value {
        let (zero, len) = (b.i32(0), b.vector_type(self.vector).len);
        let (cell, is_one) = (b.index(zero, lane, len), b.equal(lane, len));
        let scalar = b.extract(self.vector, cell);
        if self.has_one { b.replace_if(is_one, 1, scalar) } else { scalar }
    }
}

/// `None` for F16s, which need no scaling.
fn peak_of(b: &mut Builder, vector: Value) -> Option<Value> {
    let Vector { scalar: Scalar::F32, len } = b.vector_type(vector) else { return None };
    let (len, zero) = (b.i32(len as i32), b.zero(Scalar::F32));
    let widest = b.repeat(len, &[zero], |b, lane, widest| {
        let scalar = b.extract(vector, lane);
        vec![Scaling::widest(b, widest[0], scalar)]
    });
    Some(Scaling::peak(b, widest[0]))
}

fn times(b: &mut Builder, vector: Value, factor: Value) -> Value {
    let factors = b.splat_like(factor, b.ty(vector));
    b.mul(vector, factors)
}

fn narrowed(b: &mut Builder, vector: Value, scaling: Option<Scaling>) -> Value {
    let scaled = scaling.map_or(vector, |scaling| times(b, vector, scaling.factor));
    b.convert(scaled, Scalar::F16)
}

pub(super) fn multiply_add(b: &mut Builder, left: Value, right: Value, sum: Value) -> Value {
    b.value(Op::Tile(TileOp::MultiplyAdd), &[left, right, sum], b.ty(sum))
}

/// The tile of a packed layer that takes the terms from `term` on to the results from `result` on.
fn weights_tile(
    b: &mut Builder,
    team: Team,
    (buffer, op, shape): (Value, LayerOp, LayerShape),
    [term, result]: [Value; 2],
) -> Value {
    let (row, column, order) = match op {
        LayerOp::Apply => (result, term, Order::ColumnMajor),
        _ => (term, result, Order::RowMajor),
    };
    let (offset, stride) = (b.layer_index(shape, row, column), b.i32(shape.stride() as i32));
    b.value(Op::Tile(TileOp::Load(order)), &[buffer, offset, stride], team.tile(Scalar::F16, TileRole::Right))
}

/// A workgroup array of rows. Its elements are four words of two F16s each, or single F32s.
#[derive(Clone, Copy)]
struct Rows {
    array: Value,
    scalar: Scalar,
    /// In scalars.
    width: u32,
    /// In elements.
    stride: u32,
}

impl Rows {
    /// Of a row, which is longer than its contents so that neighbouring rows start in different banks.
    fn bytes(width: u32, scalar: Scalar) -> u32 {
        width * scalar.bytes() + ELEMENT_BYTES
    }

    fn declare(
        b: &mut Builder,
        context: &mut Context,
        name: &str,
        scalar: Scalar,
        [rows, width]: [u32; 2],
    ) -> Self {
        let element =
            if scalar == Scalar::F16 { Shape::Vector(Scalar::U32, 4) } else { Shape::Scalar(scalar) };
        let stride = Self::bytes(width, scalar) / element.packing().size as u32;
        Self { array: declare_array(b, context, name, element, stride * rows), scalar, width, stride }
    }

    /// The element that holds `column` of `row`.
    fn element(self, b: &mut Builder, row: Value, column: Value) -> Value {
        let (start, offset) =
            (b.mul(row, self.stride), b.shr(column, if self.scalar == Scalar::F16 { 3 } else { 0 }));
        b.add(start, offset)
    }

    /// The four words of one element.
    fn write(self, b: &mut Builder, row: Value, column: Value, words: &[Value]) {
        let element = self.element(b, row, column);
        let at = b.word(self.array, element);
        (0..).zip(words).for_each(|(leaf, &word)| b.write(Address { leaf, ..at }, word));
    }

    /// From a row of F32s.
    fn read(self, b: &mut Builder, row: Value, column: Value) -> Value {
        let element = self.element(b, row, column);
        let at = b.word(self.array, element);
        b.read(at, self.scalar)
    }

    fn load_tile(self, b: &mut Builder, (row, column): (Value, Value), order: Order, tile: Tile) -> Value {
        let (element, stride) = (self.element(b, row, column), b.i32(self.stride as i32));
        b.value(Op::Tile(TileOp::Load(order)), &[self.array, element, stride], tile)
    }

    fn store_tile(self, b: &mut Builder, (row, column): (Value, Value), tile: Value) {
        let (element, stride) = (self.element(b, row, column), b.i32(self.stride as i32));
        b.emit(Op::Tile(TileOp::Store(Order::RowMajor)), &[self.array, element, stride, tile], &[]);
    }
}
