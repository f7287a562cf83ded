//! Lets a thread's arrays share their memory where they are never in use together, which drivers do not do.
//!
//! The arrays of all threads compete for the cache, and a network has several for each layer.

use dreamc_ir::{Builder, Function, Inst, Op, Region, Substitution, Value, substitute};
use indexmap::IndexMap;

/// From the first to the last instruction, in the order of the text, at which an array holds anything.
struct Lifetime {
    /// The loops around its declaration. In any further one it may carry values from step to step.
    depth: usize,
    span: Option<(usize, usize)>,
}

pub(crate) fn share_arrays(b: &mut Builder) {
    let mut body = Region { insts: std::mem::take(b.insts()), ..Region::default() };
    let mut lifetimes = IndexMap::new();
    measure(b, &body.insts, &mut 0, &mut Vec::new(), &mut lifetimes);
    let mut spans: Vec<_> = lifetimes.iter().filter_map(|(&array, it)| Some((it.span?, array))).collect();
    spans.sort();

    let (mut homes, mut shared): (Vec<(Value, usize)>, _) = (Vec::new(), Substitution::default());
    for ((start, end), array) in spans {
        match homes.iter_mut().find(|(home, free)| *free < start && b.ty(*home) == b.ty(array)) {
            Some((home, free)) => {
                shared.insert(array, *home);
                *free = end;
            }
            None => homes.push((array, end)),
        }
    }
    homes.iter().for_each(|&(home, _)| b.define(home, Op::Local, &[]));
    let is_kept = |inst: &Inst| inst.op != Op::Local || !lifetimes.contains_key(&inst.results[0]);
    body.insts.retain(is_kept);
    body.walk_mut(&mut |inst| {
        substitute(&mut inst.args, &shared);
        inst.regions.iter_mut().for_each(|region| region.insts.retain(is_kept));
    });
    b.insts().extend(body.insts);
}

/// `loops` has the span of each that is open.
fn measure(
    function: &Function,
    insts: &[Inst],
    position: &mut usize,
    loops: &mut Vec<(usize, usize)>,
    lifetimes: &mut IndexMap<Value, Lifetime>,
) {
    for inst in insts {
        *position += 1;
        if inst.op == Op::Local && function.ty(inst.results[0]).as_place().is_some_and(|place| place.len > 1)
        {
            lifetimes.insert(inst.results[0], Lifetime { depth: loops.len(), span: None });
        }
        if let Some(lifetime) = inst.args.first().and_then(|array| lifetimes.get_mut(array)) {
            let (start, end) = loops.get(lifetime.depth).copied().unwrap_or((*position, *position));
            lifetime.span = Some((lifetime.span.map_or(start, |(first, _)| first), end));
        }
        loops.extend(
            inst.is_loop().then(|| (*position, *position + dreamc_ir::count_insts(&inst.regions[0].insts))),
        );
        inst.regions.iter().for_each(|region| measure(function, &region.insts, position, loops, lifetimes));
        loops.truncate(loops.len() - usize::from(inst.is_loop()));
    }
}
