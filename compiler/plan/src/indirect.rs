//! A dispatch whose grid is in a buffer.
//!
//! CUDA cannot launch a grid that the host does not know, and scratch must have a size. So the host launches a
//! fixed row of workgroups. They read the grid, lay themselves out over it, and stride through the rest.

use crate::emit::{Emit, rewrite};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Input, Pass, interface};
use dreamc_ir::{Axis, Builder, Builtin, Scalar, Substitution, Value};

/// Enough to fill a large GPU, and few enough to cost little when the grid turns out to be small.
pub(crate) const MOST_THREADS: u64 = 1 << 18;

/// A launched workgroup's place in a grid that is no larger than the program's.
pub(crate) struct Placement {
    pub position: [Value; 3],
    pub counts: [Value; 3],
    /// False for a workgroup that is left over.
    pub has_work: Value,
}

/// Does on the device what [`GridRule::launched`](crate::GridRule::launched) does on the host.
pub(crate) fn place(b: &mut Builder, groups: [Value; 3], merged_along_x: u32) -> Placement {
    let mut room = b.builtin(Builtin::WorkgroupCount(Axis::X));
    let mut rest = b.builtin(Builtin::WorkgroupId(Axis::X));
    let mut counts = [divide_up(b, groups[0], merged_along_x), groups[1], groups[2]];
    let mut position = counts;
    for axis in 0..3 {
        let fitting = b.least(counts[axis], room);
        counts[axis] = b.greatest(fitting, 1);
        (room, _) = b.split(room, counts[axis]);
        (rest, position[axis]) = b.split(rest, counts[axis]);
    }
    let is_placed = b.equal(rest, 0);
    let has_work = groups.into_iter().fold(is_placed, |all, count| {
        let is_positive = b.greater(count, 0);
        b.and(all, is_positive)
    });
    Placement { position, counts, has_work }
}

fn divide_up(b: &mut Builder, count: Value, by: u32) -> Value {
    let rounded = b.add(count, by - 1);
    b.split(rounded, by).0
}

/// Has `pass` work out its [`Input::Groups`] from [`Input::Grid`], which has counts for the first `axes`. This comes
/// after the other steps, which thus know that all threads agree on them.
pub(crate) fn load_groups(context: &mut Context, pass: Pass, size: [u32; 3], axes: usize) -> Pass {
    let mut kernel = PassBuilder::with(Builder::new(pass.function), pass.inputs);
    let (body, passed) = (std::mem::take(kernel.b.insts()), kernel.groups());
    let grid = kernel.input(Input::Grid, context.buffer_of(Scalar::I32));
    let (b, mut map) = (&mut kernel.b, Substitution::default());
    for (axis, passed) in passed.into_iter().enumerate() {
        let mut groups = b.i32(1);
        if axis < axes {
            let element = b.i32(axis as i32);
            let address = b.word(grid, element);
            let threads = b.read(address, Scalar::I32);
            let threads = b.greatest(threads, 0);
            groups = divide_up(b, threads, size[axis]);
        }
        map.insert(passed, groups);
    }
    rewrite(b, body, &mut map, &mut |_, _| None);
    let function = (kernel.b.finish(Vec::new()), kernel.inputs);
    interface::pass(context, pass.name, function, pass.workgroup_size, pass.grid)
}
