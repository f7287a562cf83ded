//! Makes the test that ends a loop one comparison, where the threads inside it work together.
//!
//! NVIDIA's Vulkan compiler keeps a mask of the threads that are still in such a loop. For a test of the
//! form `a && !b`, driver 580 votes on the wrong side, and so takes those that left for those that stay.
//! From the second step on, every subgroup operation then works on the wrong threads. It also derives
//! that form from plainer tests, so each is compared with a 1 that it cannot know.

use super::shield::unknown_one;
use crate::emit::{Emit, aside};
use dreamc_ir::{Builder, Effects, Function, Inst, Op, Scalar, Value, any_inst};

/// Where there is no such loop, it leaves the 1 behind, unused.
pub(super) fn hide_tests(function: &mut Function) {
    Builder::rewrite(function, |b, mut insts, yields| {
        let unit = unknown_one(b);
        hide(b, &mut insts, unit);
        b.insts().extend(insts);
        yields
    });
}

fn hide(b: &mut Builder, insts: &mut [Inst], unit: Value) {
    for inst in insts {
        inst.regions.iter_mut().for_each(|region| hide(b, &mut region.insts, unit));
        let converges = |inner: &Inst| b.effects(inner).contains(Effects::CONVERGENT);
        if inst.op == Op::Loop && any_inst(&inst.regions[0].insts, converges) {
            let body = &mut inst.regions[0];
            let (test, again) = aside(b, |b| {
                let number = b.convert(body.yields[0], Scalar::I32);
                b.equal(number, unit)
            });
            body.insts.extend(test);
            body.yields[0] = again;
        }
    }
}
