//! Moves a thread's largest arrays to scratch buffers. Drivers refuse pipelines with much more than
//! 12 KiB of arrays in a thread.

use crate::emit::{Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder, launched_group};
use dreamc_ir::{Builder, Builtin, Op, Scalar, Value, walk};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most bytes of arrays that stay in a thread.
pub(crate) const MOST_THREAD_BYTES: u64 = 8 << 10;

/// An array that leaves its thread.
#[derive(Clone, Copy)]
pub(crate) struct Spilled {
    place: Value,
    scalar: Scalar,
    len: u32,
}

/// What a cell is in a buffer of the plan's own. Small scalars share one buffer, since bindings are few.
pub(crate) fn stored_as(scalar: Scalar) -> Scalar {
    if scalar.bytes() == 8 { scalar } else { Scalar::U32 }
}

pub(crate) fn from_stored(b: &mut Builder, stored: Value, scalar: Scalar) -> Value {
    match scalar {
        Scalar::Bool => b.unequal(stored, 0),
        Scalar::F16 => {
            let wide = b.bitcast(stored, Scalar::F32);
            b.convert(wide, Scalar::F16)
        }
        scalar => b.bitcast(stored, scalar),
    }
}

impl Spilled {
    fn stored(self) -> Scalar {
        stored_as(self.scalar)
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.len) * u64::from(self.stored().bytes())
    }
}

/// The arrays that have to leave, largest first.
pub(crate) fn choose(function: &dreamc_ir::Function, body: &[dreamc_ir::Inst]) -> Vec<Spilled> {
    let mut arrays = Vec::new();
    walk(body, &mut |inst| {
        let local = inst.results.first().filter(|_| inst.op == Op::Local);
        let Some(place) = local.and_then(|&local| function.ty(local).as_place()) else { return };
        if let (dreamc_ir::Item::Scalar(scalar), 2..) = (place.item, place.len) {
            arrays.push(Spilled { place: inst.results[0], scalar, len: place.len });
        }
    });
    arrays.sort_by_key(|array| std::cmp::Reverse(array.bytes()));
    let mut left: u64 = arrays.iter().map(|array| array.bytes()).sum();
    let leaving = arrays.into_iter().take_while(|array| {
        let too_much = left > MOST_THREAD_BYTES;
        left -= array.bytes();
        too_much
    });
    leaving.collect()
}

/// Each launched workgroup has its own part of scratch, in which the cells of its `threads` are
/// interleaved, so that neighbouring threads touch neighbouring words.
pub(crate) fn apply(kernel: &mut PassBuilder, context: &mut Context, threads: u32) {
    let body = std::mem::take(kernel.b.insts());
    let mut by_type: BTreeMap<Scalar, Vec<Spilled>> = BTreeMap::new();
    choose(&kernel.b, &body)
        .into_iter()
        .for_each(|array| by_type.entry(array.stored()).or_default().push(array));
    *kernel.b.insts() = body;

    let mut homes = FxHashMap::default();
    for (stored, arrays) in by_type {
        let per_group = arrays.iter().map(|array| u64::from(array.len) * u64::from(threads)).sum();
        let buffer = kernel.scratch(context, "spilled_arrays", stored, per_group);
        kernel.prepend(|b| {
            let (group, lane) = (launched_group(b), b.builtin(Builtin::LocalIndex));
            let start = b.mul(group, per_group as u32);
            let mut first = b.add(start, lane);
            for array in arrays {
                homes.insert(array.place, (array, buffer, first));
                first = b.add(first, array.len.wrapping_mul(threads));
            }
        });
    }
    rewrite_all(&mut kernel.b, |b, inst| {
        if inst.op == Op::Local {
            return homes.contains_key(&inst.results[0]).then(removed).flatten();
        }
        let &(array, buffer, first) = homes.get(inst.args.first()?)?;
        let offset = b.mul(inst.args[1], threads);
        let word = b.add(first, offset);
        let at = b.word(buffer, word);
        if inst.op == Op::Load {
            let stored = b.read(at, array.stored());
            return one(from_stored(b, stored, array.scalar));
        }
        let value = match array.scalar {
            Scalar::Bool => b.convert(inst.args[2], Scalar::U32),
            Scalar::F16 => b.convert(inst.args[2], Scalar::F32),
            _ => inst.args[2],
        };
        let stored = b.bitcast(value, array.stored());
        b.write(at, stored);
        removed()
    });
}
