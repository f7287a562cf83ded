//! A layer's gradients as tile products over the samples of a workgroup.
//!
//! The subgroups share the tiles of the gradient among them, and keep their F32 sums in registers until
//! the launched workgroup ends. Only then is each added to memory.

use super::staging::{Scaling, Stage, pack_row};
use super::warp;
use crate::emit::{Address, Emit};
use crate::kernel::Kernel;
use dreamc_ir::{
    Binary, Builder, Builtin, Inst, LayerShape, Op, Order, Place, Scalar, TileOp, TileRole, Value,
};

#[derive(Default)]
pub(super) struct Gradients {
    layers: Vec<Gradient>,
}

struct Gradient {
    shape: LayerShape,
    buffers: [Value; 2],
    /// A variable: what undoes the scale that the sums are held at.
    inverse: Value,
    sums: Vec<Sum>,
}

/// One tile for each owner.
struct Sum {
    variable: Value,
    block: Block,
    /// The first owner's tile of the block. The others have those that follow.
    first: u32,
}

/// The part of a gradient whose two factors are staged at once. Its tiles are numbered down the columns.
#[derive(Clone, Copy)]
struct Block {
    /// The first output and the first input.
    corner: [u32; 2],
    /// In tiles.
    rows: u32,
    columns: u32,
}

impl Block {
    fn tiles(self) -> u32 {
        self.rows * self.columns
    }

    /// The first row and column of a tile, within the block.
    fn position(self, b: &mut Builder, tile: Value, side: u32) -> [Value; 2] {
        let (column, row) = b.split(tile, self.rows);
        [b.mul(row, side), b.mul(column, side)]
    }
}

/// A thread's share of what an `Accumulate` multiplies, padded to whole tiles.
pub(super) struct Factors {
    /// F32s.
    pub changes: Vec<Value>,
    /// Words. The gradient of a bias is that of a weight whose input is one, so a one comes last.
    pub inputs: Vec<Value>,
}

impl Factors {
    /// The thread's own vectors.
    pub fn own(b: &mut Builder, side: u32, shape: LayerShape, inst: &Inst) -> Self {
        let (changes, rest) = inst.layer_vectors().split_at(shape.outputs as usize);
        let (inputs, mask) = rest.split_at(shape.inputs as usize);
        let one = b.number_like(inputs[0], 1.0);
        let mut factors = Self {
            changes: changes.iter().map(|&change| b.convert(change, Scalar::F32)).collect(),
            inputs: pack_row(b, inputs.to_vec(), Some(one), side),
        };
        if let Some(&mask) = mask.first() {
            factors.mask(b, |_| mask);
        }
        factors.changes.resize(shape.outputs.next_multiple_of(side) as usize, b.zero(Scalar::F32));
        factors
    }

    /// Zeroes both, since what a thread that is not there computed may be NaN. `mask` takes a scalar's position.
    pub fn mask(&mut self, b: &mut Builder, mask: impl Fn(usize) -> Value) {
        for (values, scalars) in [(&mut self.changes, 1), (&mut self.inputs, 2)] {
            values
                .iter_mut()
                .enumerate()
                .for_each(|(k, value)| *value = b.keep_if(mask(k * scalars), *value, 0));
        }
    }
}

impl Gradients {
    pub(super) fn accumulate(
        &mut self,
        b: &mut Builder,
        stage: &Stage,
        shape: LayerShape,
        inst: &Inst,
        factors: Factors,
    ) {
        let (side, Factors { changes, inputs }) = (stage.staging.side, factors);
        let scaling = shared_scaling(b, stage, self.layers.len() as u32, &changes);
        let inverse = b.new_value(Place { item: Scalar::F32.into(), len: 1 });
        let before = b.get(inverse);
        let rescale = b.mul(before, scaling.factor);
        b.set(inverse, scaling.inverse);

        let changes = match stage.staging.on_warps {
            true => {
                let scaled = scaling.apply(b, &changes);
                warp::narrow(b, &scaled)
            }
            false => scaling.narrow(b, &changes),
        };
        let changes = pack_row(b, changes, None, side);
        let mut sums = Vec::new();
        for (output, changes) in
            (0..).step_by(stage.vectors.width as usize).zip(changes.chunks(stage.vectors.words()))
        {
            stage.put(b, stage.vectors, changes);
            for (input, inputs) in
                (0..).step_by(stage.inputs.width as usize).zip(inputs.chunks(stage.inputs.words()))
            {
                stage.put(b, stage.inputs, inputs);
                b.barrier();
                let block = Block {
                    corner: [output, input],
                    rows: 2 * changes.len() as u32 / side,
                    columns: 2 * inputs.len() as u32 / side,
                };
                sums.extend(add_block(b, stage, block, rescale));
                b.barrier();
            }
        }
        self.layers.push(Gradient { shape, buffers: [inst.args[0], inst.args[1]], inverse, sums });
    }

    /// Declares the sums at the start of the shader, and adds them to memory at its end.
    pub(super) fn finish(self, kernel: &mut Kernel, stage: &Stage) {
        kernel.prepend(|b| {
            for variable in self
                .layers
                .iter()
                .flat_map(|layer| layer.sums.iter().map(|sum| sum.variable).chain([layer.inverse]))
            {
                b.define(variable, Op::Local, &[]);
                let zero = b.zero_of(b.ty(variable));
                b.set(variable, zero);
            }
        });
        for layer in &self.layers {
            layer.sums.iter().for_each(|sum| layer.flush(&mut kernel.b, stage, sum));
        }
    }
}

/// One scale for the whole workgroup, by the largest change that it has met so far.
fn shared_scaling(b: &mut Builder, stage: &Stage, gradient: u32, changes: &[Value]) -> Scaling {
    let subgroups = stage.staging.most_subgroups();
    let first = 1 + gradient * subgroups;
    let own = Scaling::peak(b, changes);
    let peak = greatest_in_subgroup(b, stage, own);
    let [subgroup, lane] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|it| b.builtin(it));
    let is_first = b.equal(lane, 0);
    b.when(is_first, |b| {
        let subgroup = b.bitcast(subgroup, Scalar::I32);
        let word = b.add(subgroup, first);
        let at = b.word(stage.words, word);
        let before = b.read(at, Scalar::U32);
        let peak = b.greatest(before, peak);
        b.write(at, peak);
    });
    b.barrier();
    let peak = (first..first + subgroups).fold(b.u32(0), |peak, word| {
        let word = b.i32(word as i32);
        let at = b.word(stage.words, word);
        let found = b.read(at, Scalar::U32);
        b.greatest(peak, found)
    });
    Scaling::of(b, peak)
}

/// All of the subgroup's threads are here, so shuffles will do, and they cost less than a reduction.
fn greatest_in_subgroup(b: &mut Builder, stage: &Stage, value: Value) -> Value {
    if stage.staging.on_warps {
        return warp::greatest_among(b, value, stage.staging.subgroup);
    }
    let [lane, size] = [Builtin::SubgroupInvocationId, Builtin::SubgroupSize].map(|it| b.builtin(it));
    let last = b.sub(size, 1);
    (0..stage.staging.subgroup.ilog2()).fold(value, |peak, step| {
        let bit = b.and(last, 1 << step);
        let other = b.binary(Binary::Xor, lane, bit);
        let found = b.shuffle(peak, other);
        b.greatest(peak, found)
    })
}

/// Adds the product of the staged factors to new sums, after multiplying those by `rescale`.
fn add_block(b: &mut Builder, stage: &Stage, block: Block, rescale: Value) -> Vec<Sum> {
    let (side, owners) = (stage.staging.side, stage.staging.owners());
    let ty = stage.tile(Scalar::F32, TileRole::Sum);
    let sums = (0..block.tiles()).step_by(owners as usize).map(|first| Sum {
        variable: b.new_value(Place { item: ty.into(), len: 1 }),
        block,
        first,
    });
    let sums: Vec<Sum> = sums.collect();
    let (mut positions, mut initial) = (Vec::new(), Vec::new());
    for sum in &sums {
        // An owner with no tile left repeats the last, and never adds it to memory.
        let tile = b.add(stage.owner, sum.first);
        let tile = b.least(tile, block.tiles() - 1);
        positions.push(block.position(b, tile, side));
        let so_far = b.get(sum.variable);
        initial.push(b.value(Op::Tile(TileOp::Scale), &[so_far, rescale], ty));
    }
    // Then all of an owner's tiles lie in one row of the block.
    let shares_rows = owners.is_multiple_of(block.rows) && block.tiles().is_multiple_of(owners);
    let bands = b.i32((stage.staging.threads / side) as i32);
    let totals = b.repeat(bands, &initial, |b, band, totals| {
        let sample = b.mul(band, side);
        let mut left = None;
        let terms = positions.iter().zip(totals).map(|(&[row, column], &total)| {
            let changes = left.filter(|_| shares_rows).unwrap_or_else(|| {
                stage.vectors.load_tile(
                    b,
                    (sample, row),
                    Order::ColumnMajor,
                    stage.tile(Scalar::F16, TileRole::Left),
                )
            });
            left = Some(changes);
            let inputs = stage.inputs.load_tile(
                b,
                (sample, column),
                Order::RowMajor,
                stage.tile(Scalar::F16, TileRole::Right),
            );
            b.value(Op::Tile(TileOp::MultiplyAdd), &[changes, inputs, total], ty)
        });
        terms.collect()
    });
    sums.iter().zip(totals).for_each(|(sum, total)| b.set(sum.variable, total));
    sums
}

impl Gradient {
    /// Passes the owners' tiles through their rows of `results`, from which the threads add them.
    fn flush(&self, b: &mut Builder, stage: &Stage, sum: &Sum) {
        let (side, rows) = (stage.staging.side, stage.staging.results_per_owner());
        let corner = (b.mul(stage.owner, rows), b.i32(0));
        let total = b.get(sum.variable);
        stage.results.store_tile(b, corner, total);
        b.barrier();
        let tiles = stage.staging.owners().min(sum.block.tiles() - sum.first);
        let (quads, inverse) = (b.i32((tiles * side * side / 4) as i32), b.get(self.inverse));
        b.share(stage.row, stage.staging.threads, quads, |b, quad| {
            let (line, quad) = b.split(quad, side / 4);
            let (owner, line) = b.split(line, side);
            let tile = b.add(owner, sum.first);
            let [row, column] = sum.block.position(b, tile, side);
            let (first_line, offset) = (b.mul(owner, rows), b.mul(quad, 4));
            let (staged, row, column) = (b.add(first_line, line), b.add(row, line), b.add(column, offset));
            let element = stage.results.element(b, staged, offset);
            let at = b.word(stage.results.array, element);
            let output = b.add(row, sum.block.corner[0]);
            for leaf in 0..4 {
                let scaled = b.read(Address { leaf, ..at }, Scalar::F32);
                let (amount, input) = (b.mul(scaled, inverse), b.add(column, sum.block.corner[1] + leaf));
                self.add(b, [output, input], amount);
            }
        });
        b.barrier();
    }

    fn add(&self, b: &mut Builder, [output, input]: [Value; 2], amount: Value) {
        let (exists, matters) = (b.less(output, self.shape.outputs), b.unequal(amount, 0));
        let adds = b.and(exists, matters);
        let start = b.mul(output, self.shape.inputs);
        let targets = [
            (b.less(input, self.shape.inputs), b.add(start, input)),
            (b.equal(input, self.shape.inputs), output),
        ];
        for (buffer, (is_target, element)) in self.buffers.into_iter().zip(targets) {
            let (here, at) = (b.and(adds, is_target), b.word(buffer, element));
            b.when(here, |b| b.atomic_add(at, amount));
        }
    }
}
