//! A layer's gradients, as a product over the samples of a team.
//!
//! Each warp writes both factors to memory, with the samples of a column side by side as tensor cores take the terms
//! of a sum. The warps then share the tiles of the gradient, whose rows are inputs so that neighbouring
//! threads add to neighbouring floats.

use super::array::Part;
use super::fragments::Fragments;
use super::memory::{Layout, Words};
use super::operands::Operand;
use crate::cooperative::gradients::{Gradients, Share};
use crate::cooperative::pairs::pack_pairs;
use crate::cooperative::rows::multiply_add;
use crate::cooperative::scaling::Scaling;
use crate::cooperative::team::Member;
use crate::cooperative::warp::{self, Fragment, SIDE, THREADS};
use crate::emit::Emit;
use crate::pass_builder::{Context, PassBuilder, launched_group};
use dreamc_ir::{Barrier, Binary, Builder, Inst, LayerShape, Op, PairOp, Scalar, TileRole, Value};
use std::rc::Rc;

/// The most tiles along either side of the block that a warp sums at a time, and in all of it.
const MOST_BLOCK_SIDE: u32 = 4;
const MOST_BLOCK_TILES: u32 = 8;
/// A warp loads as many steps at a time as fit in this many registers, along with its sums.
const MOST_REGISTERS: u32 = 192;
/// Roughly the instructions that staging a cell takes.
const STAGING_WORK: u32 = 2;
/// Two ones, as F16s.
const ONES: u32 = 0x3c00_3c00;
/// Of a change in the outputs, and of the inputs.
const ROLES: [TileRole; 2] = [TileRole::Right, TileRole::Left];

/// The memory for the two factors, and the element at which the team's part of each starts.
pub(super) struct Factors {
    member: Member,
    memories: Vec<(Words, Value)>,
    barrier: Barrier,
}

/// A gradient whose inputs may have yet to be staged. The next product of a backward pass reads what they are
/// computed from, so its loop can stage them at little cost.
pub(super) struct Begun {
    shape: LayerShape,
    buffers: [Value; 2],
    scalings: [Option<Scaling>; 2],
}

/// A vector that is to be one of the factors.
#[derive(Clone)]
pub(super) struct Staging {
    pub vector: Value,
    factor: usize,
    ratios: Vec<Vec<Value>>,
    /// For either pair of rows, the bits of those that count.
    masks: [Value; 2],
}

impl Factors {
    pub fn declare(kernel: &mut PassBuilder, context: &mut Context, member: Member, layout: &Layout) -> Self {
        let memory = |(&(len, is_on_chip), name): (&(u32, bool), &str)| {
            if is_on_chip {
                return (Words::on_chip(kernel, context, name, len), kernel.b.i32(0));
            }
            let ((_, memory), group) =
                (Words::in_scratch(kernel, context, name, [0, len]), launched_group(&mut kernel.b));
            (memory, kernel.b.mul(group, len))
        };
        let memories = layout.factors.iter().zip(["staged_changes", "staged_inputs"]).map(memory).collect();
        let is_on_chip = layout.factors.iter().all(|&(_, is_on_chip)| is_on_chip);
        Self { member, memories, barrier: if is_on_chip { Barrier::Workgroup } else { Barrier::Storage } }
    }

    /// Finishes the `last` gradient, and stages the changes of the next.
    pub fn begin(
        &self,
        b: &mut Builder,
        fragments: &mut Fragments,
        gradients: &mut Gradients,
        last: Option<Begun>,
        (shape, inst): (LayerShape, &Inst),
    ) -> Begun {
        let (vectors, counts) = ([inst.args[2], inst.args[3]], warp::of_rows(b, inst.args[4]));
        let narrowed = vectors.map(|vector| {
            (b.vector_type(vector).scalar == Scalar::F32).then(|| fragments.operand(b, vector))
        });
        last.into_iter().for_each(|last| self.finish(b, fragments, gradients, last));
        let peaks = narrowed.map(|operand| {
            let rows = operand?.scaled?.peaks.into_iter().zip(counts);
            Some(rows.fold(b.u32(0), |peak, (own, counts)| {
                let own = b.keep_if(counts, own, 0);
                b.greatest(peak, own)
            }))
        });
        // This barrier also ends the last gradient's use of the memory.
        let scalings = self.member.share_scalings(b, peaks, self.barrier);
        // What a thread that is not there computed may be NaN.
        let masks = [0, 2].map(|row| {
            let [low, high] = [(row, 0xffff), (row + 1, 0xffff_0000)].map(|(row, bits)| {
                let bits = b.u32(bits);
                b.keep_if(counts[row], bits, 0)
            });
            b.or(low, high)
        });
        for factor in 0..2 {
            let (mut vector, mut ratios) = (vectors[factor], Vec::new());
            if let (Some(Operand { array, scaled: Some(own) }), Some(shared)) =
                (narrowed[factor], scalings[factor])
            {
                (vector, ratios) = (fragments.view(b, array), rescalings(b, own.scalings, shared));
            }
            fragments.distribute(b, vector);
            fragments.unstaged = Some(Staging { vector, factor, ratios, masks });
            if factor == 0 {
                self.stage_now(b, fragments);
            }
        }
        Begun { shape, buffers: [inst.args[0], inst.args[1]], scalings }
    }

    fn stage_now(&self, b: &mut Builder, fragments: &mut Fragments) {
        if let Some(staging) = fragments.unstaged.take() {
            fragments.each_part(b, staging.vector, STAGING_WORK, |b, part, cells| {
                self.stage(b, &staging, part, cells)
            });
        }
    }

    pub fn finish(
        &self,
        b: &mut Builder,
        fragments: &mut Fragments,
        gradients: &mut Gradients,
        begun: Begun,
    ) {
        self.stage_now(b, fragments);
        b.emit(Op::Barrier(self.barrier), &[], &[]);
        let Begun { shape, buffers: [weights, biases], scalings } = begun;
        let empty = b.zero(b.ty(weights).item());
        for (is_bias, buffers) in [(false, [weights, empty]), (true, [empty, biases])] {
            if b.constant(buffers[usize::from(is_bias)]).is_none() {
                let inverses = Scaling::inverses([scalings[0], scalings[1].filter(|_| !is_bias)]);
                self.multiply(b, gradients, Blocks::choose(self.member, shape, is_bias), buffers, &inverses);
            }
        }
    }

    /// The element of a factor's tile from which the 32 of one step of 16 samples lie.
    fn step_start(&self, b: &mut Builder, factor: usize, tile: Value, step: Value) -> Value {
        let (tile, step) = (b.mul(tile, self.member.team.threads / SIDE * THREADS), b.mul(step, THREADS));
        let start = b.add(self.memories[factor].1, tile);
        b.add(start, step)
    }

    /// Writes what two readers will load: for each, the quad's four samples in two of this thread's columns.
    pub fn stage(&self, b: &mut Builder, staging: &Staging, part: Part, cells: Fragment) {
        let &Staging { factor, ref ratios, masks, .. } = staging;
        let [quad, column] = warp::quad_and_column(b);
        let (first_step, (step, place)) = (b.mul(self.member.owner, THREADS / SIDE), b.split(quad, 4));
        let step = b.add(first_step, step);
        let start = self.step_start(b, factor, part.number, step);
        for second in 0..2 {
            let words = [0, 1, 2, 3].map(|pair| {
                let (half, rows) =
                    if ROLES[factor] == TileRole::Left { (pair % 2, pair / 2) } else { (pair / 2, pair % 2) };
                let samples = [0, 1].map(|row| cells[8 * half + 2 * (2 * rows + row) + second]);
                let word = ratios.iter().fold(pack_pairs(b, &samples)[0], |word, ratio| {
                    b.value(Op::Pair(PairOp::Each(Binary::Multiply)), &[word, ratio[rows]], Scalar::U32)
                });
                b.and(word, masks[rows])
            });
            let column = b.add(column, second as u32);
            let first = b.mul(column, 4);
            let reader = b.add(first, place);
            let position = position_of(b, reader);
            let element = b.add(start, position);
            self.memories[factor].0.write(b, element, words);
        }
    }

    fn load(&self, b: &mut Builder, factor: usize, tile: Value, step: Value) -> Value {
        let (start, lane) = (self.step_start(b, factor, tile, step), warp::lane(b));
        let position = position_of(b, lane);
        let element = b.add(start, position);
        let words = self.memories[factor].0.read(b, element);
        warp::pack(b, &words, ROLES[factor])
    }

    fn multiply(
        &self,
        b: &mut Builder,
        gradients: &mut Gradients,
        blocks: Blocks,
        buffers: [Value; 2],
        inverses: &[Value],
    ) {
        let (tiles, steps) =
            (blocks.block[0] * blocks.block[1], self.member.team.threads / SIDE / blocks.splits);
        let share = Share {
            buffers,
            shape: blocks.shape,
            steps: blocks.rounds(),
            cells: tiles * if blocks.is_bias { 1 } else { 8 },
            is_ragged: blocks.is_ragged(),
            // In a narrow gradient, many of a run would be zeros.
            run: if blocks.tiles.iter().all(|&tiles| tiles > MOST_BLOCK_SIDE) { 8 } else { 1 },
            positions: Rc::new(move |b, step| blocks.positions(b, step)),
        };
        b.for_each_cell(blocks.rounds(), |b, round| {
            let (corner, split) = blocks.job(b, round);
            // A tile past the end repeats the last, and is never added to memory.
            let [outputs, inputs] = [0, 1].map(|side| {
                let tile = |k: u32| {
                    let tile = b.add(corner[side], k);
                    b.least(tile, blocks.tiles[side] - 1)
                };
                (0..blocks.block[side]).map(tile).collect::<Vec<_>>()
            });
            let split = b.least(split, blocks.splits - 1);
            let (first, zero) = (b.mul(split, steps), b.zero(warp::tile(Scalar::F32, TileRole::Sum)));
            let room = MOST_REGISTERS.saturating_sub(8 * tiles) / (4 * (blocks.block[0] + blocks.block[1]));
            let most = if self.barrier == Barrier::Workgroup { room.min(2) } else { room };
            let together = (1..=most).rfind(|&together| steps.is_multiple_of(together)).unwrap_or(1);
            let turns = b.i32((steps / together) as i32);
            let sums = b.repeat(turns, &vec![zero; tiles as usize], |b, turn, sums| {
                let offset = b.mul(turn, together);
                let first = b.add(first, offset);
                (0..together).fold(sums.to_vec(), |sums, k| {
                    let step = b.add(first, k);
                    self.add_step(b, blocks.is_bias, [&outputs, &inputs], step, &sums)
                })
            });
            let cells = sums.into_iter().flat_map(|sum| {
                let cells = warp::unpack_sum(b, sum);
                if blocks.is_bias { vec![own_bias(b, &cells)] } else { cells }
            });
            let cells: Vec<Value> = cells.collect();
            gradients.add(b, &share, round, &cells, inverses);
        });
    }

    /// The gradient of a bias is that of a weight whose input is one.
    fn add_step(
        &self,
        b: &mut Builder,
        is_bias: bool,
        [outputs, inputs]: [&[Value]; 2],
        step: Value,
        sums: &[Value],
    ) -> Vec<Value> {
        let ones = [b.u32(ONES); 4];
        let left = |&tile: &Value| {
            if is_bias { warp::pack(b, &ones, TileRole::Left) } else { self.load(b, 1, tile, step) }
        };
        let left: Vec<Value> = inputs.iter().map(left).collect();
        let mut added = Vec::new();
        for (&tile, sums) in outputs.iter().zip(sums.chunks(left.len())) {
            let right = self.load(b, 0, tile, step);
            added.extend(left.iter().zip(sums).map(|(&left, &sum)| multiply_add(b, left, right, sum)));
        }
        added
    }
}

/// What takes rows from their `own` scales to the `shared` one: two factors, since one F16 has too short a range.
/// Each is a word for either pair of rows.
fn rescalings(b: &mut Builder, own: [Scaling; 4], shared: Scaling) -> Vec<Vec<Value>> {
    let ratios = own.map(|own| b.mul(own.inverse, shared.factor));
    let first = ratios.map(|ratio| b.greatest(ratio, 0.5f64.powi(14)));
    let second = ratios.map(|ratio| {
        let rest = b.mul(ratio, 1 << 14);
        b.least(rest, 1)
    });
    [first, second].map(|factors| warp::narrow(b, &factors)).into()
}

/// All rows of a bias's tile are the same. Each of the first four quads takes one of its four columns.
fn own_bias(b: &mut Builder, cells: &[Value]) -> Value {
    let [quad, _] = warp::quad_and_column(b);
    [1, 4, 5].into_iter().zip(1..).fold(cells[0], |own, (cell, number)| {
        let is_own = b.equal(quad, number);
        b.select(is_own, cells[cell], own)
    })
}

/// Where a reader's element lies among the 32 of a step. Any eight threads that write at once then meet eight banks.
fn position_of(b: &mut Builder, reader: Value) -> Value {
    let eighth = b.shr(reader, 2);
    let twist = b.and(eighth, 6);
    b.binary(Binary::Xor, reader, twist)
}

/// How the warps share a gradient: each *job* is a block of tiles, summed over one split of the samples.
/// Pairs are along the outputs and the inputs.
#[derive(Clone, Copy)]
struct Blocks {
    member: Member,
    shape: LayerShape,
    is_bias: bool,
    tiles: [u32; 2],
    block: [u32; 2],
    splits: u32,
}

impl Blocks {
    fn choose(member: Member, shape: LayerShape, is_bias: bool) -> Self {
        let tiles = [shape.outputs, if is_bias { 1 } else { shape.inputs }].map(|len| len.div_ceil(SIDE));
        let sides = |side: usize| 1..=tiles[side].min(MOST_BLOCK_SIDE);
        let steps = member.team.threads / SIDE;
        let blocks = sides(0).flat_map(|down| sides(1).map(move |across| [down, across]));
        let blocks = blocks.filter(|[down, across]| down * across <= MOST_BLOCK_TILES);
        let all = blocks.flat_map(|block| {
            let splits = (1..=steps).filter(|&splits| steps.is_multiple_of(splits));
            splits.map(move |splits| Self { member, shape, is_bias, tiles, block, splits })
        });
        all.min_by_key(|blocks| blocks.cost()).expect("a single tile is a block")
    }

    /// Roughly the cycles that a warp takes to load, to multiply and to add to the sums.
    fn cost(self) -> u32 {
        let ([down, across], steps) = (self.block, self.member.team.threads / SIDE / self.splits);
        self.rounds() * (steps * (4 * (down + across) + 3 * down * across) + 24 * down * across)
    }

    fn counts(self) -> [u32; 2] {
        [0, 1].map(|side| self.tiles[side].div_ceil(self.block[side]))
    }

    fn jobs(self) -> u32 {
        self.counts().iter().product::<u32>() * self.splits
    }

    fn rounds(self) -> u32 {
        self.jobs().div_ceil(self.member.team.owners())
    }

    fn is_ragged(self) -> bool {
        let lengths = [self.shape.outputs, self.shape.inputs];
        self.is_bias
            || !self.jobs().is_multiple_of(self.member.team.owners())
            || (0..2).any(|side| !lengths[side].is_multiple_of(self.block[side] * SIDE))
    }

    /// This warp's first tiles, and its split, which is past the last if the warp has no job left.
    fn job(self, b: &mut Builder, round: Value) -> ([Value; 2], Value) {
        let first = b.mul(round, self.member.team.owners());
        let job = b.add(first, self.member.owner);
        let (rest, across) = b.split(job, self.counts()[1]);
        let (split, down) = b.split(rest, self.counts()[0]);
        ([b.mul(down, self.block[0]), b.mul(across, self.block[1])], split)
    }

    fn positions(self, b: &mut Builder, round: Value) -> Vec<[Value; 2]> {
        let ((corner, split), [quad, column]) = (self.job(b, round), warp::quad_and_column(b));
        let [mut output, mut input] = [(corner[0], column), (corner[1], quad)].map(|(tile, own)| {
            let start = b.mul(tile, SIDE);
            b.add(start, own)
        });
        let mut is_real = b.less(split, self.splits);
        if self.is_bias {
            let ((half, second), has_one) = (b.split(quad, 2), b.less(quad, 4));
            let offset = b.mul(half, 8);
            let offset = b.add(offset, second);
            (output, input, is_real) =
                (b.add(output, offset), b.i32(self.shape.inputs as i32), b.and(is_real, has_one));
        }
        if self.is_ragged() {
            output = b.keep_if(is_real, output, Share::NOWHERE);
        }
        let tiles = (0..self.block[0]).flat_map(|down| (0..self.block[1]).map(move |across| [down, across]));
        let cells =
            tiles.flat_map(|tile| (0..if self.is_bias { 1 } else { 8 }).map(move |cell| (tile, cell)));
        let position = |([down, across], cell): ([u32; 2], u32)| {
            [
                b.add(output, down * SIDE + 8 * (cell / 4) + cell % 2),
                b.add(input, across * SIDE + 8 * (cell / 2 % 2)),
            ]
        };
        cells.map(position).collect()
    }
}
