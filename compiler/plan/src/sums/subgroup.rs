//! Lets the threads of a subgroup make a run of additions with few atomics.
//!
//! | The threads | Do |
//! |---|---|
//! | are all here, and agree on the address | halve their terms at each exchange, until each holds one total |
//! | agree, but some are elsewhere | sum each term, and the first adds the totals |
//! | are all here, and disagree | trade terms, so that neighbours add to neighbouring words at once |

use super::runs::Run;
use crate::emit::{Address, Emit};
use dreamc_ir::{Builder, Builtin, Op, Scalar, SubgroupOp, Unary, Value, Values};

/// Memory makes the atomics of one instruction together if they lie within about this many words.
const NEAR_WORDS: i64 = 8;

/// An element, and what to add to it.
type Term = [Value; 2];

/// Appends the additions of `run`, each made by `add`. Threads exchange within groups of `width`,
/// and only if that `may_pay`.
pub(super) fn add_run(
    b: &mut Builder,
    run: &Run,
    (width, may_pay): (u32, Value),
    add: &dyn Fn(&mut Builder, Address, Value),
) {
    let add_term = |b: &mut Builder, [element, value]: Term| add(b, Address { element, ..run.base }, value);
    let Some(is_live) = run.is_live else {
        let agreed = b.if_else(may_pay, |b| vec![agree_in_subgroup(b, run.base)], |b| vec![b.bool(false)])[0];
        return add_as_agreed(b, run, (run.base.element, agreed), width, &add_term);
    };
    let any =
        if run.may_be_idle || !run.is_on_chip { b.subgroup(SubgroupOp::Any, is_live) } else { b.bool(true) };
    b.when(any, |b| {
        if run.is_common {
            let agreed = agree_in_subgroup(b, run.base);
            return add_as_agreed(b, run, (run.base.element, agreed), width, &add_term);
        }
        let mut leader = run.base.element;
        if b.constant(leader).is_none() {
            let first = first_lane_with(b, is_live);
            leader = b.shuffle(leader, first);
        }
        let (follows, is_idle) = (b.equal(run.base.element, leader), b.invert(is_live));
        let content = b.or(follows, is_idle);
        let agreed = b.subgroup(SubgroupOp::All, content);
        add_as_agreed(b, run, (leader, agreed), width, &add_term);
    });
}

/// If the threads have `agreed`, `common` is their base element.
fn add_as_agreed(
    b: &mut Builder,
    run: &Run,
    (common, agreed): (Value, Value),
    width: u32,
    add: &dyn Fn(&mut Builder, Term),
) {
    let lane = b.builtin(Builtin::SubgroupInvocationId);
    let terms_from = |b: &mut Builder, base: Value| -> Vec<Term> {
        run.terms.iter().map(|&(offset, value)| [b.add(base, offset), value]).collect()
    };
    let is_whole = if run.terms.len() > 1 { is_whole_subgroup(b, width) } else { b.bool(false) };
    let one_by_one = |b: &mut Builder| {
        let summed = |b: &mut Builder| {
            let first = b.subgroup(SubgroupOp::BroadcastFirst, lane);
            let mut results = vec![b.equal(lane, first)];
            for [element, value] in terms_from(b, common) {
                results.extend([element, b.subgroup(SubgroupOp::Add, value)]);
            }
            results
        };
        let apart = |b: &mut Builder| {
            let mut terms = terms_from(b, run.base.element).concat();
            if run.is_live.is_none() && b.constant(run.base.cell).is_some() && is_near(run) {
                let own = terms.clone();
                terms =
                    b.if_else(is_whole, |b| trade(b, lane, own.as_chunks().0).concat(), |_| terms).into_vec();
            }
            [vec![run.is_live.unwrap_or_else(|| b.bool(true))], terms].concat()
        };
        let results = b.if_else(agreed, summed, apart);
        b.when(results[0], |b| results[1..].as_chunks().0.iter().for_each(|&term| add(b, term)));
        Vec::new()
    };
    let together = |b: &mut Builder| {
        let position = b.and(lane, width - 1);
        let position = b.bitcast(position, Scalar::I32);
        for terms in run.terms.chunks(width as usize) {
            let total = reduce_scatter(b, lane, width, terms.iter().map(|term| term.1).collect());
            let offset = offset_at(b, position, terms);
            let (has_one, changes) = (b.less(position, terms.len() as u32), b.unequal(total, 0));
            let (adds, element) = (b.and(has_one, changes), b.add(common, offset));
            b.when(adds, |b| add(b, [element, total]));
        }
        Vec::new()
    };
    let is_quick = b.and(agreed, is_whole);
    b.if_else(is_quick, together, one_by_one);
}

/// Whether the threads that got here together all name one address.
pub(crate) fn agree_in_subgroup(b: &mut Builder, at: Address) -> Value {
    let mut same = None;
    for part in [at.element, at.cell] {
        if b.constant(part).is_none() {
            let first = b.subgroup(SubgroupOp::BroadcastFirst, part);
            let equal = b.equal(part, first);
            same = Some(b.also(same, equal));
        }
    }
    match same {
        Some(same) => b.subgroup(SubgroupOp::All, same),
        None => b.bool(true),
    }
}

fn ballot(b: &mut Builder, condition: Value) -> Values {
    b.emit(Op::Subgroup(SubgroupOp::Ballot), &[condition], &[Scalar::U32.into(); 4])
}

/// The lowest lane in which `condition` holds. There must be one.
fn first_lane_with(b: &mut Builder, condition: Value) -> Value {
    ballot(b, condition).into_iter().rev().fold(b.u32(0), |in_later_words, word| {
        let (less, others) = (b.sub(word, 1), b.unary(Unary::Not, word));
        let below = b.and(less, others);
        let (zeros, is_empty) = (b.unary(Unary::CountOnes, below), b.equal(word, 0));
        let beyond = b.keep_if(is_empty, in_later_words, 0);
        b.add(zeros, beyond)
    })
}

/// Whether every lane of the subgroup is here, and there are `width` or more.
fn is_whole_subgroup(b: &mut Builder, width: u32) -> Value {
    let here = b.bool(true);
    let present = ballot(b, here).into_iter().fold(b.u32(0), |sum, word| {
        let lanes = b.unary(Unary::CountOnes, word);
        b.add(sum, lanes)
    });
    let size = b.builtin(Builtin::SubgroupSize);
    let (all, enough) = (b.equal(present, size), b.at_least(size, width));
    b.and(all, enough)
}

/// Whether this lane has `bit` set, and the lane that differs from it in that alone.
fn partner(b: &mut Builder, lane: Value, bit: u32) -> (Value, Value) {
    let (own, bit) = (b.and(lane, bit), b.u32(bit));
    (b.unequal(own, 0), b.binary(dreamc_ir::Binary::Xor, lane, bit))
}

/// The sum of `values[k]` over each `width` lanes, in the `k`th of them.
fn reduce_scatter(b: &mut Builder, lane: Value, width: u32, mut values: Vec<Value>) -> Value {
    for level in 0..width.ilog2() {
        let (is_upper, other) = partner(b, lane, 1 << level);
        let halved = values.chunks(2).map(|pair| {
            let (lower, upper) = (pair[0], pair[pair.len() - 1]);
            let (kept, given) = (b.select(is_upper, upper, lower), b.select(is_upper, lower, upper));
            let received = b.shuffle(given, other);
            b.add(kept, received)
        });
        values = halved.collect();
    }
    values[0]
}

/// The offset of `terms[position]`.
fn offset_at(b: &mut Builder, position: Value, terms: &[(i32, Value)]) -> Value {
    let step = terms.get(1).map_or(0, |second| second.0.wrapping_sub(terms[0].0));
    let regular = |k: i32| terms[0].0.wrapping_add(k.wrapping_mul(step));
    let scaled = b.mul(position, step);
    let exceptions = (0..).zip(terms).filter(|&(k, term)| term.0 != regular(k));
    exceptions.fold(b.add(scaled, terms[0].0), |offset, (k, term)| {
        let is_this = b.equal(position, k);
        b.replace_if(is_this, term.0, offset)
    })
}

fn is_near(run: &Run) -> bool {
    run.terms.len() > 1
        && !run.is_on_chip
        && run.terms.windows(2).all(|pair| i64::from(pair[1].0) - i64::from(pair[0].0) < NEAR_WORDS)
}

/// Transposes each four terms with each four lanes, and what is left in twos.
fn trade(b: &mut Builder, lane: Value, terms: &[Term]) -> Vec<Term> {
    let mut terms = terms.to_vec();
    for bit in [1, 2] {
        let (is_upper, other) = partner(b, lane, bit as u32);
        for block in terms.chunks_exact_mut(2 * bit) {
            for (lower, part) in (0..bit).flat_map(|lower| [(lower, 0), (lower, 1)]) {
                let (first, second) = (block[lower][part], block[lower + bit][part]);
                let given = b.select(is_upper, first, second);
                let received = b.shuffle(given, other);
                block[lower][part] = b.select(is_upper, received, first);
                block[lower + bit][part] = b.select(is_upper, second, received);
            }
        }
    }
    terms
}
