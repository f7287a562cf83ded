//! Makes a buffer or a workgroup array that receives sums a plain run of numbers, so that the threads of a subgroup
//! can add to different fields of an element in one instruction.

use super::{Sites, optimized};
use crate::Input;
use crate::alignment::Alignment;
use crate::emit::{Address, Emit, aside, one, removed, rewrite};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Inst, Op, Scalar, Shape, Substitution, Type, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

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
            rewrite(b, body, &mut Substitution::default(), &mut |_, inst| {
                (inst.op == Op::BufferLength && inst.args[0] == old).then(|| one(length))?
            });
        });
        let alignment = Alignment::of(&kernel.b, &body);
        (body, ()) = aside(&mut kernel.b, |b| {
            rewrite(b, body, &mut Substitution::default(), &mut |b, inst| {
                let (&Op::Atomic { op, .. }, Some(at)) =
                    (&inst.op, Address::of(inst).filter(|at| at.buffer == old))
                else {
                    return None;
                };
                let exists = if at.in_range { b.bool(true) } else { b.below(at.element, length) };
                let has_cell = b.at_least(at.cell, 0);
                let in_range = at.in_range && b.integer(at.cell).is_some_and(|cell| cell >= 0);
                // Neighbouring elements then share one base.
                let (base, further) = match alignment.parts(b, at.element) {
                    (Some(base), further) if in_range => (base, further.wrapping_mul(words as i32)),
                    _ => (at.element, 0),
                };
                let (inside, start) = (b.and(exists, has_cell), b.mul(base, words));
                let (start, offset) = (
                    b.keep_if(inside, start, i32::MIN),
                    b.word_in_element(&leaves[at.leaf as usize], at.cell),
                );
                let (offset, cell) = (b.add(offset, further), b.i32(0));
                let word = b.add(start, offset);
                b.value(Op::Atomic { op, leaf: 0, in_range }, &[buffer, word, cell, inst.args[3]], scalar);
                removed()
            });
        });
    }
    let has_arrays = flatten_arrays(kernel, context, &sites, &mut body);
    // The additions to one element have to share the value that locates it.
    if has_arrays || !kernel.words_per_element.is_empty() { optimized(kernel, context, body) } else { body }
}

/// Gives whether there were any. Their floats lie side by side, with no padding.
fn flatten_arrays(
    kernel: &mut PassBuilder,
    context: &mut Context,
    sites: &Sites,
    body: &mut Vec<Inst>,
) -> bool {
    let (b, mut summed, mut refused) = (&mut kernel.b, FxHashSet::<Value>::default(), FxHashSet::default());
    walk(body, &mut |inst| {
        summed.extend(inst.args.first().filter(|_| sites.is_on_chip(inst)));
        let is_plain = Address::of(inst).is_some()
            && b.ty(*inst.args.get(3).unwrap_or_else(|| &inst.results[0])) == Type::F32;
        let others = inst.args[usize::from(is_plain)..]
            .iter()
            .chain(inst.regions.iter().flat_map(|region| &region.yields));
        refused.extend(others.copied().filter(|&it| b.ty(it).as_buffer().is_some()));
    });
    // For each array: its length, and the first word of each leaf and then of the next element.
    let mut arrays = FxHashMap::<Value, (u32, Vec<u32>)>::default();
    walk(body, &mut |inst| {
        if let Op::WorkgroupArray { len } = inst.op
            && summed.contains(&inst.results[0])
            && !refused.contains(&inst.results[0])
        {
            let mut starts = vec![0];
            for leaf in context.element(b, inst.results[0]).leaves() {
                starts.push(
                    starts[starts.len() - 1] + if leaf.scalar == Scalar::F32 { leaf.cells() } else { 0 },
                );
            }
            arrays.extend((starts[starts.len() - 1] > 1).then_some((inst.results[0], (len, starts))));
        }
    });
    if arrays.is_empty() {
        return false;
    }
    let (floats, mut flat) = (context.buffer_of(Scalar::F32), Substitution::default());
    (*body, ()) = aside(b, |b| {
        rewrite(b, std::mem::take(body), &mut Substitution::default(), &mut |b, inst| {
            let old = *inst.args.first().or(inst.results.first())?;
            let (len, starts) = arrays.get(&old)?;
            let words = starts[starts.len() - 1];
            let Some(at) = Address::of(inst) else {
                let array = b.value(Op::WorkgroupArray { len: len * words }, &[], floats);
                b.value_name(old).cloned().into_iter().for_each(|name| b.suggest_name(array, name));
                flat.insert(old, array);
                return removed();
            };
            let (exists, has_cell) = (b.below(at.element, *len), b.at_least(at.cell, 0));
            let (inside, start) = (b.and(exists, has_cell), b.mul(at.element, words));
            let (start, offset) =
                (b.keep_if(inside, start, i32::MIN / 2), b.add(at.cell, starts[at.leaf as usize]));
            let (word, cell, mut op) = (b.add(start, offset), b.i32(0), inst.op.clone());
            if let Op::BufferLoad { leaf, in_range }
            | Op::BufferStore { leaf, in_range }
            | Op::Atomic { leaf, in_range, .. } = &mut op
            {
                (*leaf, *in_range) = (0, false);
            }
            Some(b.emit(op, &[&[flat[&old], word, cell], &inst.args[3..]].concat(), &b.types(&inst.results)))
        });
    });
    true
}
