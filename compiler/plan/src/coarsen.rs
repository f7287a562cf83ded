//! Thread coarsening: lets each launched thread stand for several of the program's.
//!
//! The shader becomes the body of a grid-stride loop over the program's workgroups, which is right for any
//! launched grid that is no larger than the program's. That one device serves sums, workgroups too
//! small to fill a GPU, grids past a device's limit, and scratch of a bounded size. Where none of
//! them is in play there is no loop, which would cost registers.

use crate::emit::{Emit, any_inst, aside, one, removed, rewrite};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Limits, indirect, predicate};
use dreamc_ir::{Axis, Builder, Builtin, Function, Inst, Op, Scalar, Substitution, Value, count_insts};

/// The threads of a launched workgroup, for a shader so short that launching groups is its main cost.
const LIGHT_THREADS: u32 = 256;
/// For a shader with loops: small groups spread a small grid over more of the device.
const HEAVY_THREADS: u32 = 64;
/// For a shader with loops and sums, whose groups each hold workgroup memory.
const HEAVY_SUM_THREADS: u32 = 128;
/// For a shader with cooperative vectors, which run fastest with one subgroup to a workgroup.
const LAYER_THREADS: u32 = 32;
/// The most program threads that a short sum takes at a time, to keep several loads in flight.
const MOST_UNROLLED: u32 = 8;
/// In all the copies together.
const MOST_UNROLLED_INSTS: usize = 256;

/// A grid of this many threads may take longer to launch than to run.
const LARGE_GRID: u64 = 1 << 21;
/// The instructions, in all of its threads, that outweigh the launch of a workgroup.
const LEAST_GROUP_WORK: u64 = 1 << 14;

/// What a plan may assume of the workgroups that the program asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum GridKind {
    #[default]
    Any,
    /// One workgroup deep, and no taller than the device allows.
    Flat { is_large: bool },
    /// A buffer holds the numbers of threads along the first `axes`.
    Indirect { axes: usize },
}

impl GridKind {
    pub fn of(groups: [u32; 3], size: [u32; 3], limits: &Limits) -> Self {
        let threads =
            groups.into_iter().chain(size).fold(1u64, |all, count| all.saturating_mul(count.into()));
        match groups[2] <= 1 && groups[1] <= limits.groups_per_axis {
            true => Self::Flat { is_large: threads >= LARGE_GRID },
            false => Self::Any,
        }
    }
}

/// How the program's workgroups are laid on launched ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coarsening {
    /// The program's workgroup size.
    pub size: [u32; 3],
    /// The program's workgroups that run side by side in one launched workgroup.
    pub side_by_side: u32,
    /// The copies of the shader in one turn of the loop.
    pub unrolled: u32,
    /// Whether there is a loop. Without it the grid is flat, and all of it is launched.
    pub has_grid_stride: bool,
    /// Whether the launched grid is a row that may be longer than the program's.
    pub is_indirect: bool,
}

impl Coarsening {
    pub fn choose(body: &[Inst], size: [u32; 3], has_sums: bool, most_threads: u32) -> Self {
        let wanted = match (any_inst(body, Inst::is_loop), has_sums) {
            _ if is_cooperative(body) => 1,
            (_, false) if any_inst(body, |inst| matches!(inst.op, Op::Vector(_))) => LAYER_THREADS,
            (false, _) => LIGHT_THREADS,
            (true, false) => HEAVY_THREADS,
            (true, true) => HEAVY_SUM_THREADS,
        };
        let side_by_side = (wanted.min(most_threads) / size.iter().product::<u32>()).max(1);
        Self { size, side_by_side, unrolled: 1, has_grid_stride: true, is_indirect: false }
    }

    /// Takes several program threads at a time if `body` is short and only loads and sums.
    pub fn unroll_if_short(&mut self, body: &[Inst]) {
        if predicate::can_run_masked(body) {
            self.unrolled = MOST_UNROLLED.min((MOST_UNROLLED_INSTS / count_insts(body).max(1)) as u32).max(1);
        }
    }

    /// Whether the grid cannot be launched whole, or would be too slow so.
    pub fn needs_grid_stride(self, function: &Function, body: &[Inst], grid: GridKind) -> bool {
        let is_brief = || least_work(function, body).saturating_mul(self.threads().into()) < LEAST_GROUP_WORK;
        match grid {
            GridKind::Flat { is_large } => is_large && is_brief(),
            GridKind::Any | GridKind::Indirect { .. } => true,
        }
    }

    fn program_threads(self) -> u32 {
        self.size.iter().product()
    }

    pub fn threads(self) -> u32 {
        self.side_by_side * self.program_threads()
    }

    pub fn merged(self) -> u32 {
        self.side_by_side * self.unrolled
    }
}

/// Roughly the instructions that `insts` run, if each loop of unknown length takes one step.
fn least_work(function: &Function, insts: &[Inst]) -> u64 {
    insts.iter().fold(0, |total: u64, inst| {
        let inner = inst.regions.iter().map(|region| least_work(function, &region.insts)).max().unwrap_or(1);
        total.saturating_add(match inst.op {
            Op::Repeat => {
                inner.saturating_mul(function.integer(inst.args[0]).map_or(1, |count| count.max(0) as u64))
            }
            _ => inner,
        })
    })
}

/// Whether a shader can tell which threads share its workgroup.
pub(crate) fn is_cooperative(body: &[Inst]) -> bool {
    any_inst(body, |inst| match inst.op {
        Op::Barrier(_) | Op::Subgroup(_) | Op::WorkgroupArray { .. } => true,
        Op::Builtin(builtin) => builtin.scalar() == Scalar::U32,
        _ => false,
    })
}

/// The position of one of the program's threads.
struct Thread {
    size: [u32; 3],
    group: [Value; 3],
    local: [Value; 3],
    index: Value,
}

impl Thread {
    /// Appends a copy of `body` as this thread runs it.
    fn run(&self, b: &mut Builder, body: &[Inst]) {
        let mut map = Substitution::default();
        let copy = body.iter().map(|inst| b.copy_inst(None, &mut map, inst)).collect();
        rewrite(b, copy, &mut Substitution::default(), &mut |b, inst| match inst.op {
            Op::Builtin(Builtin::GlobalId(axis)) => {
                let first = b.mul(self.group[axis as usize], self.size[axis as usize]);
                one(b.add(first, self.local[axis as usize]))
            }
            Op::Builtin(Builtin::LocalId(axis)) => one(self.local[axis as usize]),
            Op::Builtin(Builtin::WorkgroupId(axis)) => one(self.group[axis as usize]),
            Op::Builtin(Builtin::LocalIndex) => one(self.index),
            _ => None,
        });
    }
}

/// Replaces `workgroup_count()` by the counts that the host passes.
pub(crate) fn pass_group_counts(kernel: &mut PassBuilder) {
    let groups = kernel.groups();
    crate::emit::rewrite_all(&mut kernel.b, |_, inst| match inst.op {
        Op::Builtin(Builtin::WorkgroupCount(axis)) => one(groups[axis as usize]),
        _ => None,
    });
}

/// Appends the loop that runs `body` for every thread of the program, on a GPU.
pub(crate) fn on_gpu(kernel: &mut PassBuilder, context: &Context, coarsening: Coarsening, body: Vec<Inst>) {
    let groups = kernel.groups();
    let b = &mut kernel.b;
    let mut arrays = Vec::new();
    let (body, ()) = aside(b, |b| {
        rewrite(b, body, &mut Substitution::default(), &mut |_, inst| match inst.op {
            Op::WorkgroupArray { .. } => {
                arrays.push(inst.clone());
                removed()
            }
            _ => None,
        });
    });
    b.insts().extend(arrays.iter().cloned());
    // The compiler's own arrays are written before they are read.
    arrays.retain(|array| !kernel.trusted.contains(&array.results[0]));

    let lane = b.builtin(Builtin::LocalIndex);
    let (slot, index) = match coarsening.side_by_side {
        1 => (b.i32(0), lane),
        _ => b.split(lane, coarsening.program_threads()),
    };
    let local = coordinates(b, index, coarsening.size);
    let mut first = Axis::ALL.map(|axis| b.builtin(Builtin::WorkgroupId(axis)));
    let mut steps = Axis::ALL.map(|axis| b.builtin(Builtin::WorkgroupCount(axis)));
    if !coarsening.has_grid_stride {
        let wrapped = b.mul(first[2], steps[0]);
        let launched = b.add(wrapped, first[0]);
        let start = b.mul(launched, coarsening.side_by_side);
        let x = b.add(start, slot);
        let thread = Thread { size: coarsening.size, group: [x, first[1], b.i32(0)], local, index };
        let exists = b.below(x, groups[0]);
        return b.when(exists, |b| {
            clear(b, context, &arrays, lane, coarsening.threads());
            thread.run(b, &body);
        });
    }
    let placement = coarsening.is_indirect.then(|| indirect::place(b, groups, coarsening.merged()));
    if let Some(placement) = &placement {
        (first, steps) = (placement.position, placement.counts);
    }
    first[0] = b.mul(first[0], coarsening.merged());
    steps[0] = b.mul(steps[0], coarsening.merged());

    let turn = |b: &mut Builder, at: &[Value]| {
        for (&value, name) in at.iter().zip(["group_x", "group_y", "group_z"]) {
            b.suggest_name(value, name);
        }
        // The previous workgroup has to finish with the arrays.
        if !arrays.is_empty() {
            b.barrier();
        }
        clear(b, context, &arrays, lane, coarsening.threads());
        for copy in 0..coarsening.unrolled {
            let offset = b.add(slot, copy * coarsening.side_by_side);
            let x = b.add(at[0], offset);
            let thread = Thread { size: coarsening.size, group: [x, at[1], at[2]], local, index };
            let exists = b.below(x, groups[0]);
            if coarsening.unrolled > 1 {
                let (copy, ()) = aside(b, |b| thread.run(b, &body));
                predicate::run_masked(b, copy, exists, &mut Substitution::default());
            } else if coarsening.side_by_side > 1 {
                b.when(exists, |b| thread.run(b, &body));
            } else {
                thread.run(b, &body);
            }
        }
        advance(b, at, first, steps, groups)
    };
    match placement {
        Some(placement) => b.when(placement.has_work, |b| _ = b.do_while(&first, turn)),
        None => _ = b.do_while(&first, turn),
    }
}

fn coordinates(b: &mut Builder, index: Value, size: [u32; 3]) -> [Value; 3] {
    let mut rest = index;
    std::array::from_fn(|axis| {
        if size[axis] == 1 {
            return b.i32(0);
        }
        if size[axis + 1..].iter().all(|&len| len == 1) {
            return rest;
        }
        let coordinate;
        (rest, coordinate) = b.split(rest, size[axis]);
        coordinate
    })
}

/// Steps to this launched workgroup's next position, as an odometer does.
fn advance(
    b: &mut Builder,
    at: &[Value],
    first: [Value; 3],
    steps: [Value; 3],
    groups: [Value; 3],
) -> (Value, Vec<Value>) {
    let mut next = Vec::new();
    let mut stays: Option<Value> = None;
    for axis in 0..3 {
        let stepped = b.add(at[axis], steps[axis]);
        let inside = b.below(stepped, groups[axis]);
        let moved = b.select(inside, stepped, first[axis]);
        next.push(stays.map_or(moved, |stays| b.select(stays, at[axis], moved)));
        stays = Some(stays.map_or(inside, |stays| b.or(stays, inside)));
    }
    (stays.expect("there are three axes"), next)
}

/// Zeroes the workgroup arrays.
fn clear(b: &mut Builder, context: &Context, arrays: &[Inst], lane: Value, threads: u32) {
    if arrays.is_empty() {
        return;
    }
    for array in arrays {
        let (Op::WorkgroupArray { len }, buffer) = (&array.op, array.results[0]) else { continue };
        let leaves = context.element(b, buffer).leaves();
        let end = b.i32(*len as i32);
        b.share(lane, threads, end, |b, element| {
            for (leaf, layout) in (0..).zip(&leaves) {
                let zero = b.zero(layout.scalar);
                b.for_each_cell(layout.cells(), |b, cell| {
                    b.write(crate::emit::Address { buffer, leaf, element, cell, in_range: false }, zero);
                });
            }
        });
    }
    b.barrier();
}

/// Appends the loops that run `body` for a run of neighbouring workgroups, in one CPU thread.
pub(crate) fn on_cpu(kernel: &mut PassBuilder, size: [u32; 3], body: &[Inst]) {
    let groups = kernel.groups();
    let b = &mut kernel.b;
    let zero = b.i32(0);
    let mut ranges: Vec<_> = size.iter().map(|&len| (zero, b.i32(len as i32))).collect();
    for axis in Axis::ALL {
        let (id, launched) =
            (b.builtin(Builtin::WorkgroupId(axis)), b.builtin(Builtin::WorkgroupCount(axis)));
        let [id, launched, all] = [id, launched, groups[axis as usize]].map(|x| b.convert(x, Scalar::I64));
        let [start, end] = [0, 1].map(|after| {
            let boundary = b.add(id, after);
            let scaled = b.mul(boundary, all);
            let group = b.div(scaled, launched);
            b.convert(group, Scalar::I32)
        });
        ranges.push((start, b.sub(end, start)));
    }
    nest(b, &ranges, &mut Vec::new(), &mut |b, at| {
        let (group, local) = ([at[2], at[1], at[0]], [at[5], at[4], at[3]]);
        let index = [1, 0].into_iter().fold(local[2], |outer, axis| {
            let start = b.mul(outer, size[axis]);
            b.add(start, local[axis])
        });
        Thread { size, group, local, index }.run(b, body);
    });
}

/// A loop for each `(start, count)`, the last outermost. `body` takes the positions, outermost first.
fn nest(
    b: &mut Builder,
    ranges: &[(Value, Value)],
    at: &mut Vec<Value>,
    body: &mut impl FnMut(&mut Builder, &[Value]),
) {
    let Some((&(start, count), inner)) = ranges.split_last() else { return body(b, at) };
    b.repeat(count, &[], |b, step, _| {
        at.push(b.add(start, step));
        nest(b, inner, at, body);
        Vec::new()
    });
}
