//! Binds a buffer of fixed arrays as a buffer of four-component vectors, so that a thread that reads
//! or writes a whole element does so in few, wide accesses.

use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::kernel::{Context, Kernel};
use dreamc_ir::{Item, Op, Shape, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

struct Reshaped {
    buffer: Value,
    /// The scalars in a new element.
    width: u32,
    /// The new elements in an old one.
    per_element: u32,
}

/// Every access must already be guarded, since elements are renumbered.
pub(crate) fn buffers_of_arrays(kernel: &mut Kernel, context: &mut Context) {
    let b = &mut kernel.b;
    let (mut indexed, mut whole, mut excluded) =
        (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
    let insts = std::mem::take(b.insts());
    walk(&insts, &mut |inst| match inst.op {
        Op::BufferLoad { .. } | Op::BufferStore { .. } => {
            indexed.extend(b.constant(inst.args[2]).is_none().then_some(inst.args[0]));
        }
        Op::Vector(_) => whole.extend(inst.args.first().copied()),
        _ => excluded.extend(inst.args.iter().copied().filter(|&arg| b.ty(arg).as_buffer().is_some())),
    });
    *b.insts() = insts;

    let mut reshaped = FxHashMap::default();
    for usage in &context.contract.buffers {
        let old = b.body.params[usage.parameter];
        let shape = context.element(b, old);
        let [leaf] = &shape.leaves()[..] else { continue };
        let width = if leaf.cells().is_multiple_of(4) && !indexed.contains(&old) { 4 } else { 1 };
        // Cooperative vectors are loaded from flat buffers only.
        if leaf.cells() < 2 || excluded.contains(&old) || width == 1 && !whole.contains(&old) {
            continue;
        }
        let element = if width == 4 { Shape::Vector(leaf.scalar, 4) } else { Shape::Scalar(leaf.scalar) };
        let buffer = b.new_value(Item::Buffer(context.shapes.intern_shape(element)));
        b.body.params[usage.parameter] = buffer;
        reshaped.insert(old, Reshaped { buffer, width, per_element: leaf.cells() / width });
    }
    if reshaped.is_empty() {
        return;
    }
    rewrite_all(b, |b, inst| {
        let &Reshaped { buffer, width, per_element } = reshaped.get(inst.args.first()?)?;
        let types = b.types(&inst.results);
        let Some(at) = Address::of(inst) else {
            return Some(b.emit(inst.op.clone(), &[&[buffer], &inst.args[1..]].concat(), &types));
        };
        let (offset, leaf) = match b.integer(at.cell) {
            Some(cell) => (b.i32(cell.max(0) as i32 / width as i32), cell.max(0) as u32 % width),
            None => (at.cell, 0),
        };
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
