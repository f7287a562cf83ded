//! Binds a buffer that only receives sums as a plain run of numbers, so that the threads of a subgroup
//! can add to different fields of an element in one instruction.

use super::Sites;
use crate::Input;
use crate::emit::{Address, Emit, aside, one, removed, rewrite};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Inst, Op, Scalar, Shape, Substitution, Type, walk};

/// In a larger binding, a word's number might not fit an I32.
const MOST_BINDING_BYTES: u64 = 1 << 33;

/// Gives `body` with the buffers that receive scattered sums addressed by words, where they can be.
pub(crate) fn address_by_words(
    kernel: &mut PassBuilder,
    context: &mut Context,
    mut body: Vec<Inst>,
) -> Vec<Inst> {
    let profile = context.profile;
    if context.exact || !profile.subgroup_sums || profile.limits.binding_bytes > MOST_BINDING_BYTES {
        return body;
    }
    let sites = Sites::find(kernel, context, &body);
    for usage in &context.contract.buffers {
        let old = kernel.b.body.params[usage.parameter];
        let shape = context.shapes.shape(usage.element).clone();
        if !sites.scattered.contains(&old) || matches!(shape, Shape::Scalar(_)) {
            continue;
        }
        let (leaves, mut scalars) = (shape.leaves(), Vec::<Scalar>::new());
        walk(&body, &mut |inst| {
            if let Some(at) = Address::of(inst).filter(|at| at.buffer == old) {
                scalars.push(leaves[at.leaf as usize].scalar);
            }
        });
        scalars.dedup();
        let [scalar @ (Scalar::F32 | Scalar::I32 | Scalar::U32)] = scalars[..] else { continue };

        let words = (shape.packing().stride() / 4) as u32;
        let length = kernel.input(Input::Length(usage.parameter), Type::I32);
        let buffer = kernel.b.new_value(context.buffer_of(scalar));
        kernel.b.body.params[usage.parameter] = buffer;
        kernel.words_per_element.insert(buffer, words);
        (body, ()) = aside(&mut kernel.b, |b| {
            rewrite(b, body, &mut Substitution::default(), &mut |b, inst| {
                let (&Op::Atomic { op, .. }, Some(at)) =
                    (&inst.op, Address::of(inst).filter(|at| at.buffer == old))
                else {
                    return (inst.args.first() == Some(&old)).then(|| one(length)).flatten();
                };
                let exists = if at.in_range { b.bool(true) } else { b.below(at.element, length) };
                let has_cell = b.at_least(at.cell, 0);
                let (inside, start) = (b.and(exists, has_cell), b.mul(at.element, words));
                let (start, offset) = (
                    b.keep_if(inside, start, i32::MIN),
                    b.word_in_element(&leaves[at.leaf as usize], at.cell),
                );
                let (word, cell) = (b.add(start, offset), b.i32(0));
                let in_range = at.in_range && b.integer(at.cell).is_some_and(|cell| cell >= 0);
                b.value(Op::Atomic { op, leaf: 0, in_range }, &[buffer, word, cell, inst.args[3]], scalar);
                removed()
            });
        });
    }
    if kernel.words_per_element.is_empty() {
        return body;
    }
    // The additions to one element have to share the value that locates it.
    kernel.b.body.insts = body;
    dreamc_passes::optimize(&context.shapes, &mut kernel.b);
    std::mem::take(&mut kernel.b.body.insts)
}
