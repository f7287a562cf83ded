//! Shares a workgroup's memory, and a thread's registers, among the layers of a shader.

use super::product::MOST_HELD_TILES;
use super::weights::Matrix;
use crate::cooperative::gradients::MOST_TRAINING_THREADS;
use crate::cooperative::team::{Team, declare_array};
use crate::cooperative::warp::{SIDE, THREADS};
use crate::cooperative::warpgroups;
use crate::emit::{Address, Emit};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Input, Profile, Scratch};
use dreamc_ir::{
    Binary, Builder, Function, Inst, Item, LayerOp, Op, Scalar, Shader, Shape, Unary, Value, walk,
};

const ELEMENT_BYTES: u64 = 16;
/// Weights get no workgroup memory past this much. It is taken from the cache, which holds the vectors that do not fit.
const MOST_BYTES: u64 = 192 << 10;
/// Few, where nothing needs more: a small grid then still fills the device.
const FEW_WARPS: u32 = 4;
/// More would leave each thread fewer registers than wide vectors need.
const TRAINING_WARPS: u32 = 8;
/// The most instructions, roughly, of a shader whose vectors are written out. Drivers compile more too slowly.
const MOST_WRITTEN_INSTS: u32 = 6000;
/// Where each workgroup starts by copying layers: the most threads times the bytes of a copy, and the fewest threads.
const MOST_COPIED_BYTE_THREADS: u64 = 1 << 32;
const LEAST_COPYING_THREADS: u64 = 1 << 17;

pub(in crate::cooperative) struct Layout {
    pub team: Team,
    pub(super) on_chip: Vec<Matrix>,
    pub(super) off_chip: Vec<Matrix>,
    /// The elements that the widest of those pass through.
    pub(super) window: u32,
    /// For each factor of the gradients, if there are any: its elements, and whether they are on chip.
    pub(super) factors: Vec<(u32, bool)>,
    /// A vector of more tiles than this is in memory, and a loop works on it.
    pub(super) written_tiles: u32,
    has_warpgroups: bool,
}

impl Layout {
    /// For the `layers` of `body`, in at most `room` bytes of workgroup memory.
    pub fn choose(
        profile: &Profile,
        function: &Function,
        shader: &Shader,
        body: &[Inst],
        layers: &[&Inst],
        room: u64,
    ) -> Option<Self> {
        let (mut matrices, mut factor_tiles) = (Vec::new(), Vec::new());
        for inst in layers {
            let Op::Layer(op, shape) = inst.op else { continue };
            let matrix = Matrix { buffer: inst.args[0], op, shape };
            if op == LayerOp::Accumulate {
                factor_tiles.resize(2, 0);
                factor_tiles
                    .iter_mut()
                    .zip(matrix.tiles())
                    .for_each(|(most, tiles)| *most = tiles.max(*most));
            } else if !matrices.contains(&matrix) {
                matrices.push(matrix);
            }
        }
        let trains = !factor_tiles.is_empty();
        let widest = matrices.iter().flat_map(|matrix| matrix.tiles()).max().unwrap_or(1);
        let is_large = 4 * matrices.iter().map(|&matrix| bytes_of(matrix)).sum::<u64>() > room;
        let warps = match () {
            () if trains => TRAINING_WARPS,
            () if !is_large => FEW_WARPS,
            // So few copies fit on chip that more warps must share one.
            () if widest <= 4 && !profile.warpgroups => 16,
            () => 8,
        };
        let team = Team::near(profile, shader, body, warps * THREADS)?;

        let mut taken = Some(team.bytes()).filter(|&taken| taken <= room)?;
        let mut takes = |bytes: u64, most: u64| (taken + bytes <= most).then(|| taken += bytes).is_some();
        let window_for =
            |matrices: &[Matrix]| matrices.iter().map(|matrix| matrix.window()).max().unwrap_or(0);
        let has_window = trains && takes(u64::from(window_for(&matrices)) * ELEMENT_BYTES, room);
        let factors = factor_tiles.into_iter().map(|tiles| tiles * team.threads / SIDE * THREADS);
        let factors = factors.map(|len| (len, takes(u64::from(len) * ELEMENT_BYTES, room))).collect();
        // The product with a small matrix is too brief to hide the wait for it.
        matrices.sort_by_key(|&matrix| bytes_of(matrix));
        let (on_chip, off_chip): (_, Vec<_>) =
            matrices.into_iter().partition(|&matrix| takes(bytes_of(matrix), room.min(MOST_BYTES)));
        let window = if has_window { window_for(&off_chip) } else { 0 };
        // Training has no registers to spare for what four warps hold at once.
        let has_warpgroups = !trains && warpgroups::are_usable(profile, team.threads);
        let written_tiles = written_tiles(function, body, trains);
        Some(Self { team, on_chip, off_chip, window, factors, written_tiles, has_warpgroups })
    }

    /// Whether a matrix is large enough to repay keeping four warps in step, and small enough for their registers.
    pub(super) fn is_for_warpgroups(&self, matrix: Matrix) -> bool {
        let [terms, results] = matrix.tiles();
        self.has_warpgroups && terms * results >= 4 && terms <= MOST_HELD_TILES
    }

    /// The most floats of one layer's gradients that a thread keeps. Wide vectors leave no registers for them.
    pub fn most_kept(&self) -> u32 {
        if self.on_chip.iter().chain(&self.off_chip).all(|matrix| matrix.tiles()[0] <= 4) { 32 } else { 0 }
    }

    /// Whether a warp ever waits for the others, once they have started.
    pub fn works_in_step(&self) -> bool {
        !self.factors.is_empty() || self.on_chip.iter().any(|&matrix| self.is_for_warpgroups(matrix))
    }

    pub fn bytes(&self) -> u64 {
        let factors = self.factors.iter().filter(|(_, is_on_chip)| *is_on_chip);
        let factors: u64 = factors.map(|&(len, _)| u64::from(len) * ELEMENT_BYTES).sum();
        factors
            + u64::from(self.window) * ELEMENT_BYTES
            + self.on_chip.iter().map(|&matrix| bytes_of(matrix)).sum::<u64>()
    }

    /// The most threads to launch, so that what each workgroup does once is a small part of its work.
    pub fn most_threads(&self) -> u64 {
        if !self.factors.is_empty() {
            return MOST_TRAINING_THREADS;
        }
        let off_chip: u64 = self.off_chip.iter().map(|&matrix| bytes_of(matrix)).sum();
        1 << (MOST_COPIED_BYTE_THREADS / (self.bytes() + off_chip)).max(LEAST_COPYING_THREADS).ilog2()
    }
}

fn bytes_of(matrix: Matrix) -> u64 {
    let [weights, biases] = matrix.elements();
    u64::from(weights + biases.next_multiple_of(8)) * ELEMENT_BYTES
}

/// Roughly the instructions that arithmetic takes for one cell.
pub(super) fn work_of(op: &Op) -> u32 {
    match op {
        Op::Unary(Unary::Negate | Unary::Abs) => 1,
        Op::Unary(_) | Op::Binary(Binary::Divide | Binary::Pow | Binary::Atan2 | Binary::Remainder) => 8,
        _ => 1,
    }
}

/// A backward pass keeps a vector for each layer, so fewer of its lanes fit in registers.
fn written_tiles(function: &Function, body: &[Inst], trains: bool) -> u32 {
    let size = |most: u32| {
        let mut size = 0;
        walk(body, &mut |inst| {
            let Some(vector) = inst.results.first().and_then(|&result| function.ty(result).as_vector())
            else {
                return;
            };
            let tiles = Some(vector.len.div_ceil(SIDE)).filter(|&tiles| tiles <= most).unwrap_or(1);
            size += tiles
                * match inst.op {
                    Op::Layer(op, shape) => 8 * op.lengths(shape)[0].div_ceil(SIDE) + SIDE,
                    _ if inst.op.is_arithmetic() => SIDE * work_of(&inst.op),
                    _ => 0,
                };
        });
        size
    };
    let candidates: &[u32] = if trains { &[2] } else { &[8, 4, 2] };
    candidates.iter().copied().find(|&most| size(most) <= MOST_WRITTEN_INSTS).unwrap_or(1)
}

/// Memory whose elements are four words, the widest access that a GPU has.
#[derive(Clone, Copy)]
pub(super) struct Words(Value);

impl Words {
    const SHAPE: Shape = Shape::Vector(Scalar::U32, 4);

    pub fn on_chip(kernel: &mut PassBuilder, context: &mut Context, name: &str, len: u32) -> Self {
        let array = declare_array(&mut kernel.b, context, name, Self::SHAPE, len);
        kernel.trusted.insert(array);
        Self(array)
    }

    /// New scratch, with so many elements for all workgroups and so many for each. Also gives its position in the plan.
    pub fn in_scratch(
        kernel: &mut PassBuilder,
        context: &mut Context,
        name: &str,
        lens: [u32; 2],
    ) -> (usize, Self) {
        let [bytes, bytes_per_group] = lens.map(|len| u64::from(len) * ELEMENT_BYTES);
        context.scratch.push(Scratch {
            name: name.into(),
            bytes,
            bytes_per_group,
            per_element: Vec::new(),
            alignment: ELEMENT_BYTES,
            zeroed: false,
        });
        let position = context.scratch.len() - 1;
        (position, Self::of_scratch(kernel, context, position))
    }

    pub fn of_scratch(kernel: &mut PassBuilder, context: &mut Context, position: usize) -> Self {
        let buffer = kernel
            .input(Input::Scratch(position), Item::Buffer(context.shapes.intern_shape(Self::SHAPE)).into());
        kernel.trusted.insert(buffer);
        Self(buffer)
    }

    pub fn read(self, b: &mut Builder, element: Value) -> [Value; 4] {
        let at = b.word(self.0, element);
        [0, 1, 2, 3].map(|leaf| b.read(Address { leaf, ..at }, Scalar::U32))
    }

    pub fn write(self, b: &mut Builder, element: Value, words: [Value; 4]) {
        let at = b.word(self.0, element);
        (0..).zip(words).for_each(|(leaf, word)| b.write(Address { leaf, ..at }, word));
    }
}
