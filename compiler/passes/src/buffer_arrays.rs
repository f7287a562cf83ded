//! Devices cannot hold buffers in an array. This makes every index into one a constant, so that promotion
//! removes it: a loop over the array is unrolled, and any other index becomes a branch at each access.

use crate::{Places, Settings, optimize_with};
use dreamc_ir::{
    Builder, Compare, Function, Inst, Item, Module, Op, Value, Values, any_inst, count_insts,
    rewrite_function, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The instructions that unrolling may add to one function.
const MOST_GROWTH: usize = 1 << 18;

/// `function` has been optimised, and is left so. Workgroup arrays must be declared at the start.
pub fn resolve_buffer_arrays(module: &Module, function: &mut Function, settings: Settings) {
    let is_array =
        |inst: &Inst| inst.op == Op::Local && matches!(function.ty(inst.results[0]).item(), Item::Buffer(_));
    if !any_inst(&function.body.insts, is_array) {
        return;
    }
    let mut allowance = MOST_GROWTH;
    while unroll(function, &mut allowance) {
        optimize_with(module, function, settings);
    }
    if branch_on_indices(function) {
        optimize_with(module, function, settings);
    }
}

/// The length of the local array of buffers that `inst` reads or writes, unless its index is a constant.
fn indexed_length(function: &Function, places: &Places, inst: &Inst) -> Option<u32> {
    let &array = inst.args.first().filter(|_| matches!(inst.op, Op::Load | Op::Store))?;
    let place = function.ty(array).as_place().filter(|place| matches!(place.item, Item::Buffer(_)))?;
    (places.is_local(array) && function.constant(inst.args[1]).is_none()).then_some(place.len)
}

/// Gives whether it changed anything.
fn unroll(function: &mut Function, allowance: &mut usize) -> bool {
    let (places, before) = (Places::of(function, &function.body.insts), *allowance);
    rewrite_function(function, |b, inst| {
        let count =
            usize::try_from(b.integer(*inst.args.first().filter(|_| inst.op == Op::Repeat)?)?).ok()?;
        let body = &inst.regions[0];
        let (mut stepping, mut longest) = (FxHashSet::from_iter([body.params[0]]), 0);
        walk(&body.insts, &mut |inner| {
            if !inner.args.iter().any(|arg| stepping.contains(arg)) {
                return;
            }
            longest = longest.max(indexed_length(b, &places, inner).unwrap_or(0));
            if inner.op.is_arithmetic() || matches!(inner.op, Op::Index { .. }) {
                stepping.extend(inner.results.iter().copied());
            }
        });
        let size =
            Some(count * count_insts(&body.insts)).filter(|_| (1..=longest as usize).contains(&count))?;
        *allowance = allowance.checked_sub(size)?;
        let carried = (0..count).fold(inst.args[1..].to_vec(), |mut carried, step| {
            carried.insert(0, b.i32(step as i32));
            b.splice(None, body, &carried)
        });
        Some(carried.into())
    });
    *allowance < before
}

/// For a buffer that was loaded at an index, that index and what each cell held.
type Picked = FxHashMap<Value, (Value, Vec<Value>)>;

/// Gives whether it changed anything.
fn branch_on_indices(function: &mut Function) -> bool {
    let (places, mut picked) = (Places::of(function, &function.body.insts), Picked::default());
    let mut changed = false;
    rewrite_function(function, |b, inst| {
        let Some(len) = indexed_length(b, &places, inst) else {
            let is_access = inst.regions.is_empty() && inst.args.iter().any(|arg| picked.contains_key(arg));
            return is_access.then(|| access(b, &picked, inst));
        };
        changed = true;
        let (array, index) = (inst.args[0], inst.args[1]);
        if inst.op == Op::Store {
            return Some(switch(b, index, -1..len as i32, &mut |b, cell| {
                let cell = b.i32(cell);
                b.emit(Op::Store, &[array, cell, inst.args[2]], &[])
            }));
        }
        let cells = (0..len as i32).map(|cell| {
            let cell = b.i32(cell);
            b.load(array, cell)
        });
        let (cells, empty) = (Vec::from_iter(cells), b.zero(b.ty(array).item()));
        // Only a branch or loop that passes it on will use this.
        let buffer = switch(b, index, -1..len as i32, &mut |_, cell| {
            Values::from_slice(&[usize::try_from(cell).map_or(empty, |cell| cells[cell])])
        });
        picked.insert(buffer[0], (index, cells));
        Some(buffer)
    });
    changed
}

/// Appends `inst` once for each value of an index. Buffers that were loaded at one index, as those of a layer
/// are, share the branch.
fn access(b: &mut Builder, picked: &Picked, inst: &Inst) -> Values {
    let types = b.types(&inst.results);
    let Some((index, first)) = inst.args.iter().find_map(|arg| picked.get(arg)) else {
        return b.emit(inst.op.clone(), &inst.args, &types);
    };
    switch(b, *index, -1..first.len() as i32, &mut |b, cell| {
        // All that can be done with the empty buffer gives zero.
        if cell < 0 && !inst.op.is_call() && inst.op != Op::Store {
            return types.iter().map(|ty| b.zero(ty.item())).collect();
        }
        let args = inst.args.iter().map(|&arg| match picked.get(&arg) {
            Some((own, cells)) if own == index && cells.len() == first.len() => {
                usize::try_from(cell).map_or_else(|_| b.zero(b.ty(arg).item()), |cell| cells[cell])
            }
            _ => arg,
        });
        let chosen = Inst { args: args.collect(), ..inst.clone() };
        access(b, picked, &chosen)
    })
}

/// Runs the `case` for the value of `index`, which is one of `cases`. Halving keeps the branches shallow.
fn switch(
    b: &mut Builder,
    index: Value,
    cases: std::ops::Range<i32>,
    case: &mut dyn FnMut(&mut Builder, i32) -> Values,
) -> Values {
    if cases.len() == 1 {
        return case(b, cases.start);
    }
    let middle = cases.start + cases.len() as i32 / 2;
    let is_low = b.compare_with(Compare::Less, index, middle.into());
    let [low, high] = [cases.start..middle, middle..cases.end]
        .map(|half| b.region(|b| switch(b, index, half, case).to_vec()));
    b.emit_if(is_low, low, high)
}
