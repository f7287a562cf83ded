//! Runs short loops a block of steps at a time.
//!
//! Counting is then a small part of their cost. Where all threads go through a buffer together, a block is checked
//! against its length once and its loads overlap. Its additions lie side by side, so a subgroup sums them all at once.

use crate::emit::{Address, Emit, is_arithmetic, rewrite_all};
use crate::induction::{Induction, STILL, Slope};
use dreamc_ir::{AtomicOp, Builder, Inst, Op, Region, Scalar, Substitution, Value, Values};
use dreamc_passes::{Scope, Uniformity};
use rustc_hash::FxHashMap;

/// Of a loop that only computes.
const STEPS: u32 = 8;
const MOST_INSTS: usize = 16;
/// Of a block of a loop through a buffer.
const MOST_BLOCK_STEPS: u32 = 16;
const MOST_BLOCK_INSTS: usize = 512;
/// A subgroup sums so many terms with one exchange for each.
const MOST_BLOCK_TERMS: usize = 32;
/// A loop that is known to be shorter is left for the next compiler to write out.
const LEAST_KNOWN_STEPS: i128 = 128;

pub(crate) fn short_loops(b: &mut Builder) {
    let insts = b.insts().clone();
    let uniformity = Uniformity::within(Scope::Dispatch, b, &insts);
    rewrite_all(b, |b, inst| {
        let body = inst.regions.first().filter(|_| inst.op == Op::Repeat)?;
        let count = b.integer(inst.args[0]);
        if body.insts.iter().all(|inst| is_arithmetic(&inst.op)) {
            let is_short = body.insts.len() <= MOST_INSTS && count.is_none();
            return is_short.then(|| in_blocks(b, inst, (STEPS, inst.args[0]), &FxHashMap::default()));
        }
        let is_addition = |inst: &Inst| matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. });
        let is_plain = |inst: &Inst| {
            is_arithmetic(&inst.op) || matches!(inst.op, Op::BufferLoad { .. }) || is_addition(inst)
        };
        let terms = body.insts.iter().filter(|inst| is_addition(inst)).count();
        let most = (MOST_BLOCK_INSTS / body.insts.len()).min(MOST_BLOCK_TERMS / terms.max(1)) as u32;
        let steps = 1 << most.min(MOST_BLOCK_STEPS).checked_ilog2().filter(|&bits| bits > 0)?;
        let is_long =
            count.is_none_or(|count| count >= LEAST_KNOWN_STEPS) && uniformity.is_uniform(inst.args[0]);
        (is_long && body.insts.iter().all(is_plain)).then(|| through_buffers(b, inst, steps, &uniformity))?
    });
}

/// For each access that a block need not check: its element at the first step, and its slope.
type Walks = FxHashMap<Value, (Value, i32)>;

/// `None` unless all threads walk through some buffer together.
fn through_buffers(b: &mut Builder, looping: &Inst, steps: u32, uniformity: &Uniformity) -> Option<Values> {
    let induction = Induction::of(b, &looping.regions[0]);
    let common_slope = |value: Value| match induction.slope(value) {
        slope @ Slope::Constant(by) if slope != STILL && by != i32::MIN && uniformity.is_uniform(value) => {
            Some(by)
        }
        _ => None,
    };
    let accesses = looping.regions[0].insts.iter().filter_map(|inst| {
        let at = Address::of(inst).filter(|at| at.in_range || b.body.params.contains(&at.buffer))?;
        Some((inst.results[0], at, common_slope(at.element)?))
    });
    let accesses = Vec::from_iter(accesses);
    let clamped = induction.clamped.iter().map(|&value| Some((value, common_slope(value)?)));
    let clamped = clamped.collect::<Option<Vec<_>>>().filter(|_| !accesses.is_empty())?;

    let (first, mut safe) = (induction.at(b, 0), looping.args[0]);
    let mut keep_below = |b: &mut Builder, start: Value, slope: i32, end: Value| {
        let (last, is_inside) = (b.sub(end, 1), b.below(start, end));
        let room = if slope > 0 { b.sub(last, start) } else { start };
        let (further, _) = b.split(room, slope.abs());
        let inside = b.add(further, 1);
        let inside = b.keep_if(is_inside, inside, 0);
        safe = b.least(safe, inside);
    };
    for (value, slope) in clamped {
        let end = b.i32(i32::MAX);
        keep_below(b, first(value), slope, end);
    }
    for &(_, at, slope) in accesses.iter().filter(|it| !it.1.in_range) {
        let length = b.value(Op::BufferLength, &[at.buffer], Scalar::I32);
        keep_below(b, first(at.element), slope, length);
    }
    let walks = accesses.into_iter().map(|(result, at, slope)| (result, (first(at.element), slope)));
    Some(in_blocks(b, looping, (steps, safe), &walks.collect()))
}

/// As many whole blocks of `steps` as the first `safe` steps make, and then the rest.
fn in_blocks(b: &mut Builder, looping: &Inst, (steps, safe): (u32, Value), walks: &Walks) -> Values {
    let (body, safe) = (&looping.regions[0], b.greatest(safe, 0));
    let (blocks, _) = b.split(safe, steps);
    let carried = b.repeat(blocks, &looping.args[1..], |b, block, carried| {
        let (first, mut starts) = (b.mul(block, steps), FxHashMap::default());
        for (start, slope) in body.insts.iter().filter_map(|inst| walks.get(inst.results.first()?).copied()) {
            starts.entry((start, slope)).or_insert_with(|| {
                let moved = b.mul(first, slope);
                b.add(start, moved)
            });
        }
        (0..steps as i32).fold(carried.to_vec(), |carried, offset| {
            let step = b.add(first, offset);
            let element = |b: &mut Builder, access: Value| {
                walks.get(&access).map(|walk| b.add(starts[walk], offset.wrapping_mul(walk.1)))
            };
            take_step(b, body, &[&[step], &carried[..]].concat(), element)
        })
    });
    let (count, done) = (b.greatest(looping.args[0], 0), b.mul(blocks, steps));
    let rest = b.sub(count, done);
    b.repeat(rest, &carried, |b, offset, carried| {
        let step = b.add(done, offset);
        b.splice(None, body, &[&[step], carried].concat())
    })
}

/// Appends a copy of `body`. `element` gives another, which exists, for some accesses.
fn take_step(
    b: &mut Builder,
    body: &Region,
    args: &[Value],
    element: impl Fn(&mut Builder, Value) -> Option<Value>,
) -> Vec<Value> {
    let mut map = Substitution::from_iter(body.params.iter().copied().zip(args.iter().copied()));
    for inst in &body.insts {
        let mut copy = b.copy_inst(None, &mut map, inst);
        if let Some(element) = element(b, inst.results[0]) {
            copy.args[1] = element;
            copy.op.set_in_range(true);
        }
        b.push(copy);
    }
    body.yields.iter().map(|&value| b.mapped(None, &map, value)).collect()
}
