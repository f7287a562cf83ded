//! Binds buffers as plain runs of words, so that those of different types can share a binding.

use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::Context;
use crate::{Input, Pass};
use dreamc_ir::{Builder, Compare, Item, Op, Scalar, Shape, walk};
use rustc_hash::FxHashMap;

/// Retypes each buffer parameter of which `pass` touches only single words. Every access must already be guarded.
pub(crate) fn retype(context: &mut Context, mut pass: Pass) -> Pass {
    let (mut b, mut retyped) = (Builder::new(pass.function), FxHashMap::default());
    for binding in pass.bindings.iter_mut().filter(|it| matches!(pass.inputs[it.input], Input::Parameter(_)))
    {
        let (old, shape) = (b.body.params[binding.input], context.shapes.shape(binding.element).clone());
        let (leaves, mut is_plain, mut atomic) = (shape.leaves(), true, Vec::new());
        walk(b.insts(), &mut |inst| {
            if inst.args.contains(&old) {
                let scalar = Address::of(inst).map(|at| leaves[at.leaf as usize].scalar);
                is_plain &= matches!(scalar, Some(Scalar::F32 | Scalar::I32 | Scalar::U32 | Scalar::Bool));
                atomic.extend(scalar.filter(|_| matches!(inst.op, Op::Atomic { .. })));
            }
        });
        let word = atomic.first().copied().unwrap_or(Scalar::U32);
        if is_plain && atomic.iter().all(|&scalar| scalar == word) {
            binding.element = context.shapes.intern_shape(Shape::Scalar(word));
            let buffer = b.new_value(Item::Buffer(binding.element));
            b.body.params[binding.input] = buffer;
            retyped.insert(old, (buffer, word, (shape.packing().stride() / 4) as u32, leaves));
        }
    }
    rewrite_all(&mut b, |b, inst| {
        let (&(buffer, word, stride, ref leaves), at) =
            (retyped.get(inst.args.first()?)?, Address::of(inst)?);
        let leaf = &leaves[at.leaf as usize];
        let (start, offset) = (b.mul(at.element, stride), b.word_in_element(leaf, at.cell));
        let element = b.add(start, offset);
        let at = b.word(buffer, element);
        match inst.op {
            Op::Atomic { op, .. } => {
                let args = [&[buffer, element, at.cell], &inst.args[3..]].concat();
                one(b.value(Op::Atomic { op, leaf: 0, in_range: false }, &args, word))
            }
            Op::BufferStore { .. } => {
                let value = if leaf.scalar == Scalar::Bool {
                    b.convert(inst.args[3], Scalar::U32)
                } else {
                    inst.args[3]
                };
                let value = b.bitcast(value, word);
                b.write(at, value);
                removed()
            }
            _ => {
                let value = b.read(at, word);
                let value =
                    b.bitcast(value, if leaf.scalar == Scalar::Bool { Scalar::U32 } else { leaf.scalar });
                one(if leaf.scalar == Scalar::Bool {
                    b.compare_with(Compare::NotEqual, value, 0.0)
                } else {
                    value
                })
            }
        }
    });
    Pass { function: b.finish(Vec::new()), ..pass }
}
