//! Moves large tables into read-only buffers. A graphics driver may give each thread its own copy of an array in
//! the code, and fill that as the thread starts.

use crate::emit::{Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use crate::spill::{from_stored, stored_as};
use crate::{Input, Optimizer};
use dreamc_ir::{Constant, Op, Scalar, Table, walk};
use rustc_hash::FxHashMap;

/// A table with no more cells stays in the code, and takes no binding.
const MOST_INLINE_CELLS: usize = 64;

/// Every load must already be guarded. A table also stays in the code if no binding is left for it.
pub(crate) fn move_to_buffers(kernel: &mut PassBuilder, context: &mut Context) {
    if context.profile.optimizer != Optimizer::Faithful {
        move_those(kernel, context, |table| table.cells().len() > MOST_INLINE_CELLS);
    }
}

pub(crate) fn move_those(kernel: &mut PassBuilder, context: &mut Context, is_large: impl Fn(&Table) -> bool) {
    let mut tables = Vec::new();
    walk(kernel.b.insts(), &mut |inst| match &inst.op {
        Op::Table(table) if is_large(table) => tables.push((inst.results[0], table.clone())),
        _ => {}
    });
    let (mut starts, mut moved) = (FxHashMap::<Table, u32>::default(), FxHashMap::default());
    for (place, table) in tables {
        let stored = stored_as(table.cells()[0].scalar().expect("a table holds scalars"));
        // The arguments may need a binding too.
        let taken = 1 + kernel.b.param_types().filter(|ty| ty.as_buffer().is_some()).count();
        if !context.tables.contains_key(&stored) && taken >= context.profile.limits.storage_buffers as usize {
            continue;
        }
        let start = *starts.entry(table).or_insert_with_key(|table| {
            let words = context.tables.entry(stored).or_default();
            let start = 4 * words.len() as u32 / stored.bytes();
            words.extend(table.cells().iter().flat_map(|&cell| words_of(cell)));
            start
        });
        moved.insert(place, (kernel.input(Input::Tables(stored), context.buffer_of(stored)), start));
    }
    rewrite_all(&mut kernel.b, |b, inst| {
        if let Op::Table(_) = inst.op {
            return moved.contains_key(&inst.results[0]).then(removed).flatten();
        }
        let &(buffer, start) = moved.get(inst.args.first()?)?;
        let (element, scalar) = (b.add(inst.args[1], start), b.scalar_of(inst.results[0]));
        let at = b.word(buffer, element);
        let stored = b.read(at, stored_as(scalar));
        one(from_stored(b, stored, scalar))
    });
}

fn words_of(cell: Constant) -> impl Iterator<Item = u32> {
    let widened = cell.as_float().filter(|_| cell.scalar() == Some(Scalar::F16));
    let bits = widened.map_or(cell.bits, |half| Constant::float(Scalar::F32, half).bits);
    [bits as u32, (bits >> 32) as u32].into_iter().take(cell.item.bytes().div_ceil(4) as usize)
}
