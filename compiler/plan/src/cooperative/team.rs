//! The threads of a launched workgroup, which run layers on tiles together.

use super::scaling::Scaling;
use crate::Profile;
use crate::coarsen::is_cooperative;
use crate::emit::Emit;
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Barrier, Binary, Builder, Builtin, Inst, Item, Op, Scalar, Shader, Shape, Tile, TileRole, Value, WarpOp,
};

#[derive(Clone, Copy)]
pub(super) struct Team {
    pub threads: u32,
    /// Of a tile.
    pub side: u32,
    /// The most threads in a subgroup. Work is shared out as if every subgroup had that many.
    pub subgroup: u32,
    least_subgroup: u32,
    /// Whether a subgroup is a warp, whose threads hold the cells of a tile as [`WarpOp`] describes.
    pub on_warps: bool,
}

impl Team {
    /// The team nearest to `wanted` threads that holds whole workgroups of the shader and whole subgroups.
    pub fn near(profile: &Profile, shader: &Shader, body: &[Inst], wanted: u32) -> Option<Self> {
        let (least_subgroup, subgroup) = profile.subgroup_sizes;
        let side = profile.tile_side.filter(|&side| side <= subgroup && subgroup <= side * side)?;
        let size: u32 = shader.workgroup_size.iter().product();
        let most = if is_cooperative(body) { size } else { profile.limits.workgroup_threads };
        let all = (size..=most).step_by(size as usize).filter(|threads| threads.is_multiple_of(subgroup));
        let threads = all.min_by_key(|threads| threads.abs_diff(wanted))?;
        Some(Self { threads, side, subgroup, least_subgroup, on_warps: profile.cell_order.is_some() })
    }

    /// How many subgroups share the work.
    pub fn owners(self) -> u32 {
        self.threads / self.subgroup
    }

    fn most_subgroups(self) -> u32 {
        self.threads / self.least_subgroup
    }

    /// A flag, then the peak of each subgroup for each factor of a product.
    fn words(self) -> u32 {
        1 + 2 * self.most_subgroups()
    }

    /// Of the workgroup memory that [`Self::join`] takes.
    pub fn bytes(self) -> u64 {
        4 * u64::from(self.words().next_multiple_of(4))
    }

    pub fn tile(self, scalar: Scalar, role: TileRole) -> Tile {
        Tile { scalar, rows: self.side as u16, columns: self.side as u16, role: Some(role) }
    }

    /// Nothing may use the member's memory before the next barrier.
    pub fn join(self, kernel: &mut PassBuilder, context: &mut Context) -> Member {
        let b = &mut kernel.b;
        let words = declare_array(b, context, "layer_words", Shape::Scalar(Scalar::U32), self.words());
        let [subgroup, lane] =
            [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|builtin| b.signed_builtin(builtin));
        let first = b.mul(subgroup, self.subgroup);
        let row = if self.least_subgroup == self.subgroup {
            b.add(first, lane)
        } else {
            b.builtin(Builtin::LocalIndex)
        };
        // Where subgroups turn out smaller, the spare ones repeat the last owner's work.
        let owner = b.least(subgroup, self.owners() - 1);
        let (count, zero) = (b.i32(self.words() as i32), b.u32(0));
        b.share(row, self.threads, count, |b, word| {
            let at = b.word(words, word);
            b.write(at, zero);
        });
        kernel.trusted.insert(words);
        Member { team: self, words, row, owner }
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

/// One thread's part in a team.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub team: Team,
    words: Value,
    /// The thread's number.
    pub row: Value,
    /// Its subgroup's number among the owners.
    pub owner: Value,
}

impl Member {
    /// Orders the accesses of an owner, and of the threads whose rows it has.
    pub fn sync_rows(self, b: &mut Builder) {
        let is_fixed = self.team.least_subgroup == self.team.subgroup;
        b.emit(Op::Barrier(if is_fixed { Barrier::Subgroup } else { Barrier::Workgroup }), &[], &[]);
    }

    /// Whether `condition` holds in any thread of the team.
    pub fn any(self, b: &mut Builder, condition: Value) -> Value {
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

    /// For each factor that has a peak, one scaling for the whole team. It passes `barrier`, and the team
    /// must pass another before it comes here again.
    pub fn share_scalings(
        self,
        b: &mut Builder,
        peaks: [Option<Value>; 2],
        barrier: Barrier,
    ) -> [Option<Scaling>; 2] {
        let subgroups = self.team.most_subgroups();
        let [subgroup, lane] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|it| b.builtin(it));
        let (subgroup, is_first) = (b.bitcast(subgroup, Scalar::I32), b.equal(lane, 0));
        let firsts = [1, 1 + subgroups];
        for (first, peak) in firsts.into_iter().zip(peaks) {
            let Some(peak) = peak else { continue };
            let (peak, word) = (self.greatest_among(b, peak, self.team.subgroup), b.add(subgroup, first));
            let at = b.word(self.words, word);
            b.when(is_first, |b| b.write(at, peak));
        }
        b.emit(Op::Barrier(barrier), &[], &[]);
        [0, 1].map(|factor| {
            peaks[factor]?;
            let peak = (firsts[factor]..firsts[factor] + subgroups).fold(b.u32(0), |peak, word| {
                let word = b.i32(word as i32);
                let at = b.word(self.words, word);
                let found = b.read(at, Scalar::U32);
                b.greatest(peak, found)
            });
            Some(Scaling::of(b, peak))
        })
    }

    /// The largest of `value` over each run of `threads`, a power of two, within a subgroup. All of its
    /// threads are here, so shuffles will do, and they cost less than a reduction.
    pub fn greatest_among(self, b: &mut Builder, value: Value, threads: u32) -> Value {
        let [lane, size] = [Builtin::SubgroupInvocationId, Builtin::SubgroupSize].map(|it| b.builtin(it));
        let last = b.sub(size, 1);
        (0..threads.ilog2()).fold(value, |peak, step| {
            let found = if self.team.on_warps {
                super::warp::across(b, peak, 1 << step)
            } else {
                let bit = b.and(last, 1 << step);
                let other = b.binary(Binary::Xor, lane, bit);
                b.shuffle(peak, other)
            };
            b.greatest(peak, found)
        })
    }
}

/// Whether `condition` holds in any thread of the warp.
pub(super) fn any_in_warp(b: &mut Builder, condition: Value) -> Value {
    b.value(Op::Warp(WarpOp::Any), &[condition], Scalar::Bool)
}
