//! Which of a tile's cells each thread holds. CUDA states that. Vulkan leaves it to the driver, so a device
//! is asked by a small shader, and layers run [on warps](super::warps) only if its answer suits them.

use super::pairs::halves;
use super::team::declare_array;
use super::warp::{self, SIDE};
use crate::emit::{Emit, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Contract, GridRule, Plan, Profile, interface};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{Builder, Function, Module, Op, Order, Scalar, Shape, TileOp, TileRole, Value, WarpOp};

const THREADS: usize = 32;
const PAIRS: usize = 4;
/// The tiles that are packed and unpacked.
const KINDS: [(Scalar, TileRole); 3] =
    [(Scalar::F16, TileRole::Left), (Scalar::F32, TileRole::Sum), (Scalar::F16, TileRole::Right)];

/// For each of those kinds, which of the pairs that [`WarpOp`] describes a thread holds first, second and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellOrder([[usize; PAIRS]; 3]);

impl CellOrder {
    pub const AS_DESCRIBED: Self = Self([[0, 1, 2, 3]; 3]);
    /// The F32s that [`Self::probe`] writes.
    pub const ANSWERS: usize = KINDS.len() * THREADS * 2 * PAIRS;

    /// A plan for one workgroup, with one binding. It loads tiles whose cells hold their own numbers, and
    /// writes what each thread got. `None` for a device whose tiles or subgroups have another size.
    pub fn probe(profile: &Profile) -> Option<Plan> {
        let threads = THREADS as u32;
        (profile.tile_side == Some(SIDE) && profile.subgroup_sizes == (threads, threads)).then_some(())?;
        let contract = Contract::default();
        let mut context = Context::new(profile, &contract, Module::default(), false);
        let mut kernel =
            PassBuilder::with(Builder::new(Function::new("", Span::default(), Origin::Library)), Vec::new());
        let answers = kernel.scratch(&mut context, "answers", Scalar::F32, Self::ANSWERS as u64);
        let b = &mut kernel.b;
        let (lane, corner, stride) = (warp::lane(b), b.i32(0), b.i32(SIDE as i32));
        for (kind, (scalar, role)) in KINDS.into_iter().enumerate() {
            let numbers = declare_array(b, &mut context, "numbers", Shape::Scalar(scalar), SIDE * SIDE);
            let count = b.i32((SIDE * SIDE) as i32);
            b.share(lane, threads, count, |b, cell| {
                let (at, number) = (b.word(numbers, cell), b.convert(cell, Scalar::F32));
                let number = b.convert(number, scalar);
                b.write(at, number);
            });
            b.barrier();
            let ty = warp::tile(scalar, role);
            let tile = b.value(Op::Tile(TileOp::Load(Order::RowMajor)), &[numbers, corner, stride], ty);
            let parts = b.emit(Op::Warp(WarpOp::Unpack), &[tile], WarpOp::cells(ty));
            let cells = if scalar == Scalar::F16 { halves(b, &parts) } else { parts.to_vec() };
            for (k, cell) in cells.into_iter().enumerate() {
                let element = b.add(lane, ((kind * 2 * PAIRS + k) * THREADS) as u32);
                let (at, number) = (b.word(answers, element), b.convert(cell, Scalar::F32));
                b.write(at, number);
            }
        }
        let (name, function) = (String::from("cell_order"), (kernel.b.finish(Vec::new()), kernel.inputs));
        let pass = interface::pass(&context, name.clone(), function, [threads, 1, 1], GridRule::UNCHANGED);
        Some(context.into_plan(name, vec![pass]))
    }

    /// `None` unless each kind has every pair once.
    pub fn new(pairs: [[usize; PAIRS]; 3]) -> Option<Self> {
        pairs.iter().all(|held| (0..PAIRS).all(|pair| held.contains(&pair))).then_some(Self(pairs))
    }

    pub fn pairs(self) -> [[usize; PAIRS]; 3] {
        self.0
    }

    /// From what the probe wrote. `None` unless every thread holds the pairs that are described, in one order.
    pub fn from_answers(answers: &[f32]) -> Option<Self> {
        let mut held = answers.chunks(2 * THREADS).enumerate().map(|(held, cells)| {
            (0..PAIRS).find(|&pair| numbers_in(held / PAIRS, pair).eq(cells.iter().copied()))
        });
        let mut pairs = Self::AS_DESCRIBED.0;
        for pair in pairs.as_flattened_mut() {
            *pair = held.next()??;
        }
        Self::new(pairs)
    }

    /// What the probe writes on a device that has this order.
    pub fn answers(self) -> Vec<f32> {
        let held = self.0.as_flattened().iter().enumerate();
        held.flat_map(|(held, &pair)| numbers_in(held / PAIRS, pair)).collect()
    }

    /// Puts the cells of each `Pack` and `Unpack` in this order.
    pub(super) fn apply(self, b: &mut Builder) {
        rewrite_all(b, |b, inst| {
            let (tile, parts) = match inst.op {
                Op::Warp(WarpOp::Pack) => (inst.results[0], &inst.args),
                Op::Warp(WarpOp::Unpack) => (inst.args[0], &inst.results),
                _ => return None,
            };
            let role = b.ty(tile).as_tile()?.role?;
            let order = self.0[KINDS.iter().position(|kind| kind.1 == role)?];
            let pairs: Vec<&[Value]> = parts.chunks(parts.len() / PAIRS).collect();
            let (mut reordered, parts) = (inst.clone(), order.map(|pair| pairs[pair]).concat().into());
            *(if tile == inst.results[0] { &mut reordered.args } else { &mut reordered.results }) = parts;
            b.push(reordered);
            Some(inst.results.clone())
        });
    }
}

/// The numbers of the cells in one pair of one of the [`KINDS`]: every thread's first, and then every thread's second.
fn numbers_in(kind: usize, pair: usize) -> impl Iterator<Item = f32> {
    (0..2 * THREADS).map(move |k| {
        let (lane, second) = (k % THREADS, k / THREADS);
        let (across, along) = (lane / 4, 2 * (lane % 4) + second);
        let (down, right) = if KINDS[kind].1 == TileRole::Right { (along, across) } else { (across, along) };
        let (row, column) = (8 * (pair % 2) + down, 8 * (pair / 2) + right);
        (row * SIDE as usize + column) as f32
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answers of a device on which cell `k` of a lane has this row and column, transposed for a right operand.
    fn answers(place: impl Fn(usize, usize) -> (usize, usize)) -> Vec<f32> {
        let cells = (0..3 * 8 * 32).map(|k| (k >= 2 * 8 * 32, place(k % 32, k / 32 % 8)));
        cells.map(|(is_right, (row, column))| if is_right { 16 * column + row } else { 16 * row + column } as f32).collect()
    }

    #[test]
    fn only_the_described_pairs_will_do() {
        let down = answers(|lane, k| (lane / 4 + 8 * (k / 2 % 2), 2 * (lane % 4) + k % 2 + 8 * (k / 4)));
        assert_eq!(
            CellOrder::from_answers(&down),
            Some(CellOrder([[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3]]))
        );
        let across = answers(|lane, k| (lane / 4 + 8 * (k / 4), 2 * (lane % 4) + k % 2 + 8 * (k / 2 % 2)));
        assert_eq!(
            CellOrder::from_answers(&across),
            Some(CellOrder([[0, 2, 1, 3], [0, 2, 1, 3], [0, 1, 2, 3]]))
        );
        assert_eq!(CellOrder::from_answers(&across).map(CellOrder::answers), Some(across));
        assert_eq!(CellOrder::from_answers(&answers(|lane, k| (2 * k + lane / 16, lane % 16))), None);
        assert_eq!(CellOrder::from_answers(&answers(|lane, k| (lane / 4, 2 * (lane % 4) + k % 2))), None);
    }
}
