//! Unrolls short loops of unknown length a few times, so that counting is a small part of their cost.

use crate::emit::{Emit, rewrite_all};
use dreamc_ir::{Builder, Op};

const TIMES: u32 = 8;
const MOST_INSTS: usize = 16;

pub(crate) fn short_loops(b: &mut Builder) {
    rewrite_all(b, |b, inst| {
        let body = inst.regions.first().filter(|_| inst.op == Op::Repeat)?;
        let only_arithmetic = body.insts.iter().all(|inst| crate::emit::is_arithmetic(&inst.op));
        if body.insts.len() > MOST_INSTS || !only_arithmetic || b.constant(inst.args[0]).is_some() {
            return None;
        }
        let step = |b: &mut Builder, first, offset, carried: &[_]| {
            let step = b.add(first, offset);
            b.splice(None, body, &[&[step], carried].concat())
        };
        let count = b.greatest(inst.args[0], 0);
        let (rounds, rest) = b.split(count, TIMES);
        let carried = b.repeat(rounds, &inst.args[1..], |b, round, carried| {
            let first = b.mul(round, TIMES);
            (0..TIMES as i32).fold(carried.to_vec(), |carried, offset| {
                let offset = b.i32(offset);
                step(b, first, offset, &carried)
            })
        });
        let done = b.sub(count, rest);
        Some(b.repeat(rest, &carried, |b, offset, carried| step(b, done, offset, carried)))
    });
}
