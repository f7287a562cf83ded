//! The workgroup memory through which threads hand their vectors to tiles: a row for each thread.

use super::octets::pack_pairs;
use super::{warp, warpgroups, weights};
use crate::Profile;
use crate::emit::{Address, Emit};
use crate::kernel::{Context, Kernel};
use crate::legalize::simdgroup_bytes;
use crate::regroup::is_cooperative;
use dreamc_ir::{
    Barrier, Builder, Builtin, Function, Inst, Item, LayerOp, Op, Order, Scalar, Shader, Shape, Tile, TileOp,
    TileRole, Unary, Value, WarpOp,
};

/// Enough subgroups to share a layer's gradient tiles, and few enough rows to fit on chip.
const WANTED_THREADS: u32 = 128;
/// The same for training on warps, whose registers also hold every activation.
const WANTED_TRAINING_WARPS: u32 = 8;
/// Columns of vectors, of a gradient's inputs and of results, best first. Wider means fewer barriers.
const WIDTHS: [[u32; 3]; 5] = [[64, 80, 16], [64, 64, 16], [64, 32, 16], [32, 32, 16], [16, 16, 16]];
/// The most threads launched where each workgroup ends by adding whole layers of gradients.
const MOST_TRAINING_THREADS: u64 = 1 << 16;
/// Where each starts by copying layers: the most threads times the bytes of a copy, and the fewest threads.
const MOST_COPIED_BYTE_THREADS: u64 = 1 << 32;
const LEAST_COPYING_THREADS: u64 = 1 << 17;
/// The workgroup memory past which no layer is copied, since too few workgroups would run at a time.
const MOST_COPYING_BYTES: u64 = 160 << 10;
/// The widest access that hardware has. Tiles load fastest from memory that is known to be so aligned.
const ELEMENT_BYTES: u32 = 16;
/// Left for the sums of the rest of the shader.
const SPARE_BYTES: u64 = 1024;

/// The sizes of a shader's staging memory.
pub(crate) struct Staging {
    /// In a launched workgroup.
    pub threads: u32,
    pub(super) side: u32,
    /// The most threads in a subgroup. Work is shared out as if every subgroup had that many.
    pub(super) subgroup: u32,
    least_subgroup: u32,
    widths: [u32; 3],
    /// How many operations add to a layer's gradients.
    pub(super) gradients: u32,
    /// Whether vectors reach tiles in registers. Only gradients need rows then.
    pub(super) on_warps: bool,
    /// What a target that cannot scale tiles will add for the gradients.
    rescaling_bytes: u64,
    /// The layers that each workgroup keeps on chip.
    pub(super) copied: Vec<weights::Layer>,
    /// Whether four warps multiply by some of those together.
    pub(super) in_groups: bool,
}

const SCALARS: [Scalar; 3] = [Scalar::F16, Scalar::F16, Scalar::F32];

/// The widest that each kind of row has to be.
fn needed_widths(layers: &[&Inst], on_warps: bool) -> [u32; 3] {
    let widths = layers.iter().map(|inst| match inst.op {
        Op::Layer(LayerOp::Accumulate, shape) => [shape.outputs, shape.inputs + 1, 1],
        Op::Layer(_, shape) if !on_warps => [shape.outputs.max(shape.inputs + 1), 0, 1],
        _ => [0; 3],
    });
    widths.fold([0; 3], |most, widths| std::array::from_fn(|k| most[k].max(widths[k])))
}

/// The warps of a workgroup, where so few copies of the layers fit on chip that more than usual must share one.
fn sharing_warps(profile: &Profile, function: &Function, layers: &[&Inst]) -> Option<u32> {
    let copied = weights::to_copy(function, layers, profile.limits.workgroup_bytes);
    let bytes: u64 = copied.iter().map(|&(_, shape)| weights::copy_bytes(shape)).sum();
    let widest = copied.iter().map(|(_, shape)| shape.inputs.max(shape.outputs)).max()?;
    // Past 8 warps, each thread has fewer registers.
    let warps = if widest <= 64 { 16 } else { 8 };
    (!profile.warpgroups && 4 * bytes > profile.limits.workgroup_bytes).then_some(warps)
}

impl Staging {
    /// `None` if there are no `layers`, or if they cannot run on tiles in this shader.
    pub(super) fn plan(
        context: &Context,
        function: &Function,
        shader: &Shader,
        body: &[Inst],
        layers: &[&Inst],
    ) -> Option<Self> {
        let profile = context.profile;
        let side = profile.tile_side.filter(|_| !layers.is_empty())?;
        let on_warps = profile.cell_order.is_some();
        let gradients =
            layers.iter().filter(|inst| matches!(inst.op, Op::Layer(LayerOp::Accumulate, _))).count() as u32;
        let needed = needed_widths(layers, on_warps);
        let (least, subgroup) = profile.subgroup_sizes;
        let size: u32 = shader.workgroup_size.iter().product();
        let most = if is_cooperative(body) { size } else { profile.limits.workgroup_threads };
        let fitting = |wanted: u32| {
            let all = (size..=most).step_by(size as usize).filter(|threads| threads.is_multiple_of(subgroup));
            all.min_by_key(|threads| threads.abs_diff(wanted)).filter(|_| subgroup >= side)
        };
        let wanted = match gradients {
            _ if !on_warps => None,
            0 => sharing_warps(profile, function, layers),
            _ => Some(WANTED_TRAINING_WARPS),
        };
        let threads =
            wanted.map(|warps| warps * subgroup).into_iter().chain([WANTED_THREADS]).filter_map(fitting);
        // Narrow rows cut a gradient into many small blocks, whose sums no longer fit in registers.
        let mut candidates = WIDTHS.into_iter().flat_map(|widths| {
            threads.clone().map(move |threads| Self {
                threads,
                side,
                subgroup,
                least_subgroup: least,
                widths: std::array::from_fn(|k| widths[k].min(needed[k].next_multiple_of(16))),
                gradients,
                on_warps,
                rescaling_bytes: u64::from(gradients > 0) * simdgroup_bytes(profile, threads, Scalar::F32),
                copied: Vec::new(),
                in_groups: false,
            })
        });
        let taken = context.reserved_workgroup_bytes + context.workgroup_bytes(function, body) + SPARE_BYTES;
        let mut staging =
            candidates.find(|staging| taken + staging.bytes() <= profile.limits.workgroup_bytes)?;
        if on_warps {
            let room = profile
                .limits
                .workgroup_bytes
                .min(MOST_COPYING_BYTES)
                .saturating_sub(taken + staging.bytes());
            staging.copied = weights::to_copy(function, layers, room);
            // Training has no registers to spare for what four warps hold at once.
            staging.in_groups = gradients == 0
                && warpgroups::are_usable(profile, staging.threads)
                && staging.copied.iter().any(|&(_, shape)| weights::suits_warpgroups(shape));
        }
        Some(staging)
    }

    pub(super) fn bytes(&self) -> u64 {
        let used = (0..3).filter(|&k| self.widths[k] > 0);
        let rows: u32 = used.map(|k| self.rows()[k] * Rows::bytes(self.widths[k], SCALARS[k])).sum();
        let copies: u64 = self.copied.iter().map(|&(_, shape)| weights::copy_bytes(shape)).sum();
        u64::from(rows + 4 * self.words().next_multiple_of(4)) + copies + self.rescaling_bytes
    }

    /// The most workgroups to launch, so that what each does once is a small part of its work.
    pub fn most_groups(&self) -> u64 {
        match (self.gradients, &self.copied[..]) {
            (0, []) => u64::MAX,
            (0, _) => {
                let threads = (MOST_COPIED_BYTE_THREADS / self.bytes()).max(LEAST_COPYING_THREADS);
                (1 << threads.ilog2()) / u64::from(self.threads)
            }
            _ => MOST_TRAINING_THREADS / u64::from(self.threads),
        }
    }

    /// How many there are of each kind.
    fn rows(&self) -> [u32; 3] {
        [self.threads, self.threads, self.owners() * self.results_per_owner()]
    }

    /// On warps, the rows of results hold only one tile of a gradient at a time.
    pub(super) fn results_per_owner(&self) -> u32 {
        if self.on_warps { self.side } else { self.subgroup }
    }

    fn is_subgroup_fixed(&self) -> bool {
        self.least_subgroup == self.subgroup
    }

    pub(super) fn most_subgroups(&self) -> u32 {
        self.threads / self.least_subgroup
    }

    /// The length of [`Stage::words`].
    fn words(&self) -> u32 {
        1 + self.gradients * self.most_subgroups()
    }

    /// How many subgroups share the work.
    pub(super) fn owners(&self) -> u32 {
        self.threads / self.subgroup
    }

    /// Nothing may use the memory before the next barrier.
    pub(super) fn declare(&self, kernel: &mut Kernel, context: &mut Context) -> Stage<'_> {
        let b = &mut kernel.b;
        let [vectors, inputs, results] = [0, 1, 2].map(|k| {
            let name = ["staged_vectors", "staged_inputs", "staged_results"][k];
            Rows::declare(b, context, name, SCALARS[k], [self.rows()[k], self.widths[k]])
        });
        let words = declare_array(b, context, "layer_words", Shape::Scalar(Scalar::U32), self.words());
        let [subgroup, lane] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|builtin| {
            let unsigned = b.builtin(builtin);
            b.bitcast(unsigned, Scalar::I32)
        });
        let first = b.mul(subgroup, self.subgroup);
        let row = if self.is_subgroup_fixed() { b.add(first, lane) } else { b.builtin(Builtin::LocalIndex) };
        // Where subgroups turn out smaller, the spare ones repeat the last owner's work.
        let owner = b.least(subgroup, self.owners() - 1);
        let (count, zero) = (b.i32(self.words() as i32), b.u32(0));
        b.share(row, self.threads, count, |b, word| {
            let at = b.word(words, word);
            b.write(at, zero);
        });
        kernel.trusted.extend([vectors.array, inputs.array, results.array, words]);
        Stage { staging: self, vectors, inputs, results, words, row, owner }
    }
}

pub(super) fn declare_array(
    b: &mut Builder,
    context: &mut Context,
    name: &str,
    shape: Shape,
    len: u32,
) -> Value {
    let array = b.value(Op::WorkgroupArray { len }, &[], Item::Buffer(context.shapes.intern_shape(shape)));
    b.suggest_name(array, name);
    array
}

pub(super) struct Stage<'a> {
    pub staging: &'a Staging,
    pub vectors: Rows,
    pub inputs: Rows,
    pub results: Rows,
    /// U32s: a flag, then for each gradient the peak of each subgroup.
    pub words: Value,
    /// This thread's row.
    pub row: Value,
    /// This subgroup's number among the owners.
    pub owner: Value,
}

impl Stage<'_> {
    pub(super) fn tile(&self, scalar: Scalar, role: TileRole) -> Tile {
        let side = self.staging.side as u16;
        Tile { scalar, rows: side, columns: side, role: Some(role) }
    }

    /// Orders the accesses of an owner, and of the threads whose rows it has.
    pub(super) fn sync_rows(&self, b: &mut Builder) {
        let barrier = if self.staging.is_subgroup_fixed() { Barrier::Subgroup } else { Barrier::Workgroup };
        b.emit(Op::Barrier(barrier), &[], &[]);
    }

    /// Fills the rows of an owner's threads from their `words`, which are spread if they are on warps.
    pub(super) fn put(&self, b: &mut Builder, rows: Rows, words: &[Value]) {
        if !self.staging.on_warps {
            return rows.write(b, self.row, words);
        }
        let (side, first_row) = (self.staging.side as usize, b.mul(self.owner, self.staging.subgroup));
        for (column, words) in (0..).step_by(side).zip(words.chunks(side / 2)) {
            for (row, tile) in (0..).step_by(side).zip(warp::left_tiles(b, words)) {
                let corner = (b.add(first_row, row), b.i32(column));
                rows.store_tile(b, corner, tile);
            }
        }
    }

    /// Whether `condition` holds in any of the threads that must reach a layer together.
    pub(super) fn any(&self, b: &mut Builder, condition: Value) -> Value {
        if self.staging.on_warps && self.staging.gradients == 0 && !self.staging.in_groups {
            return b.value(Op::Warp(WarpOp::Any), &[condition], Scalar::Bool);
        }
        let (first, [no, yes]) = (b.i32(0), [0, 1].map(|bit| b.u32(bit)));
        let (flag, is_first) = (b.word(self.words, first), b.equal(self.row, 0));
        for (writes, bit) in [(is_first, no), (condition, yes)] {
            b.barrier();
            b.when(writes, |b| b.write(flag, bit));
        }
        b.barrier();
        let found = b.read(flag, Scalar::U32);
        b.unequal(found, 0)
    }
}

/// A workgroup array of rows. Its elements are four words, of one F32 or two F16s each.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub array: Value,
    scalar: Scalar,
    /// In scalars.
    pub width: u32,
    /// In elements.
    stride: u32,
}

impl Rows {
    /// Of a row, which is longer than its contents so that neighbouring rows start in different banks.
    pub(super) fn bytes(width: u32, scalar: Scalar) -> u32 {
        width * scalar.bytes() + ELEMENT_BYTES
    }

    pub(super) fn declare(
        b: &mut Builder,
        context: &mut Context,
        name: &str,
        scalar: Scalar,
        [rows, width]: [u32; 2],
    ) -> Self {
        let stride = Self::bytes(width, scalar) / ELEMENT_BYTES;
        let word = if scalar == Scalar::F16 { Scalar::U32 } else { scalar };
        Self {
            array: declare_array(b, context, name, Shape::Vector(word, 4), stride * rows),
            scalar,
            width,
            stride,
        }
    }

    /// The words that a row of F16s holds.
    pub(super) fn words(self) -> usize {
        self.width as usize / 2
    }

    /// The element that holds `column` of `row`.
    pub(super) fn element(self, b: &mut Builder, row: Value, column: Value) -> Value {
        let (start, offset) =
            (b.mul(row, self.stride), b.shr(column, (ELEMENT_BYTES / self.scalar.bytes()).ilog2()));
        b.add(start, offset)
    }

    fn address(self, b: &mut Builder, row: Value, word: u32) -> Address {
        let start = b.mul(row, self.stride);
        let element = b.add(start, word / 4);
        Address { leaf: word % 4, ..b.word(self.array, element) }
    }

    pub(super) fn write(self, b: &mut Builder, row: Value, words: &[Value]) {
        for (first, quad) in (0..).step_by(4).zip(words.chunks(4)) {
            let at = self.address(b, row, first);
            (0..).zip(quad).for_each(|(leaf, &word)| b.write(Address { leaf, ..at }, word));
        }
    }

    /// From a row of F32s.
    pub(super) fn read(self, b: &mut Builder, row: Value, column: u32) -> Value {
        let at = self.address(b, row, column);
        b.read(at, self.scalar)
    }

    pub(super) fn load_tile(
        self,
        b: &mut Builder,
        (row, column): (Value, Value),
        order: Order,
        tile: Tile,
    ) -> Value {
        let (element, stride) = (self.element(b, row, column), b.i32(self.stride as i32));
        b.value(Op::Tile(TileOp::Load(order)), &[self.array, element, stride], tile)
    }

    pub(super) fn store_tile(self, b: &mut Builder, (row, column): (Value, Value), tile: Value) {
        let (element, stride) = (self.element(b, row, column), b.i32(self.stride as i32));
        b.emit(Op::Tile(TileOp::Store(Order::RowMajor)), &[self.array, element, stride, tile], &[]);
    }
}

/// A power of two that brings floats into float16's range, where small derivatives would vanish.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub factor: Value,
    pub inverse: Value,
}

impl Scaling {
    /// The bits of the largest magnitude among F32 `values`. They order as the magnitudes do.
    /// It is zero unless that is finite.
    pub(super) fn peak(b: &mut Builder, values: &[Value]) -> Value {
        let magnitudes: Vec<Value> = values.iter().map(|&value| b.unary(Unary::Abs, value)).collect();
        let peak = magnitudes[1..].iter().fold(magnitudes[0], |peak, &magnitude| b.greatest(peak, magnitude));
        let bits = b.bitcast(peak, Scalar::U32);
        // An infinity would scale all that is finite to zero.
        let is_finite = b.less(bits, f32::INFINITY.to_bits());
        b.keep_if(is_finite, bits, 0)
    }

    /// Takes `peak` to between 2^14 and 2^15. Both factors stay normal floats.
    pub(super) fn of(b: &mut Builder, peak: Value) -> Self {
        let exponent = b.shr(peak, 23);
        let exponent = b.greatest(exponent, 15);
        let exponent = b.least(exponent, 254);
        let mirror = b.u32(2 * 127 + 14);
        let [factor, inverse] = [b.sub(mirror, exponent), b.sub(exponent, 14)].map(|field| {
            let bits = b.shl(field, 23);
            b.bitcast(bits, Scalar::F32)
        });
        Self { factor, inverse }
    }

    pub(super) fn apply(self, b: &mut Builder, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| b.mul(value, self.factor)).collect()
    }

    pub(super) fn narrow(self, b: &mut Builder, values: &[Value]) -> Vec<Value> {
        self.apply(b, values).into_iter().map(|scaled| b.convert(scaled, Scalar::F16)).collect()
    }
}

/// The words for `values`, then a one if there is a bias to pick up, then zeros up to whole tiles.
pub(super) fn pack_row(b: &mut Builder, mut values: Vec<Value>, one: Option<Value>, side: u32) -> Vec<Value> {
    values.extend(one);
    values.resize(values.len().next_multiple_of(side as usize), b.zero(Scalar::F16));
    pack_pairs(b, &values)
}
