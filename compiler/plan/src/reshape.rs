//! Binds a buffer of fixed arrays as a buffer of four-component vectors, so that a thread that reads
//! or writes a whole element does so in few, wide accesses.

use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Item, Op, Shape, walk};
use rustc_hash::{FxHashMap, FxHashSet};

/// The scalars in a new element.
const WIDTH: u32 = 4;

/// Every access must already be guarded, since elements are renumbered.
pub(crate) fn buffers_of_arrays(kernel: &mut PassBuilder, context: &mut Context) {
    let b = &mut kernel.b;
    let mut excluded = FxHashSet::default();
    let insts = std::mem::take(b.insts());
    walk(&insts, &mut |inst| match inst.op {
        Op::BufferLoad { .. } | Op::BufferStore { .. } => {
            excluded.extend(b.constant(inst.args[2]).is_none().then_some(inst.args[0]));
        }
        _ => excluded.extend(inst.args.iter().copied().filter(|&arg| b.ty(arg).as_buffer().is_some())),
    });
    *b.insts() = insts;

    let mut reshaped = FxHashMap::default();
    for usage in &context.contract.buffers {
        let old = b.body.params[usage.parameter];
        let shape = context.element(b, old);
        let [leaf] = &shape.leaves()[..] else { continue };
        if !leaf.cells().is_multiple_of(WIDTH) || excluded.contains(&old) {
            continue;
        }
        let buffer =
            b.new_value(Item::Buffer(context.shapes.intern_shape(Shape::Vector(leaf.scalar, WIDTH))));
        b.body.params[usage.parameter] = buffer;
        reshaped.insert(old, (buffer, leaf.cells() / WIDTH));
    }
    if reshaped.is_empty() {
        return;
    }
    rewrite_all(b, |b, inst| {
        let (&(buffer, per_element), at) = (reshaped.get(inst.args.first()?)?, Address::of(inst)?);
        let (types, cell) = (b.types(&inst.results), b.integer(at.cell)?.max(0) as u32);
        let (offset, leaf) = (cell / WIDTH, cell % WIDTH);
        let start = b.mul(at.element, per_element);
        let element = b.add(start, offset);
        let at = Address { leaf, ..b.word(buffer, element) };
        match inst.args.get(3) {
            Some(&value) => b.write(at, value),
            None => return one(b.read(at, types[0].as_scalar()?)),
        }
        removed()
    });
}
