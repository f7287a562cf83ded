//! Writes out the steps of short counted loops, so that their arrays can live in registers.

use crate::Settings;
use dreamc_ir::{Builder, Function, Inst, Op, Substitution, count_insts};

/// A loop that indexes an array no longer than this may grow [`ARRAY_BONUS`] times as much.
const SMALL_ARRAY: u32 = 128;
const ARRAY_BONUS: usize = 8;

/// Takes what it adds out of `allowance`, and gives whether it changed anything.
pub(crate) fn unroll_loops(function: &mut Function, settings: Settings, allowance: &mut usize) -> bool {
    let mut changed = false;
    Builder::rewrite(function, |builder, insts, mut yields| {
        let mut pass =
            Unroll { builder, settings, allowance, results: Substitution::default(), changed: false };
        pass.insts(insts);
        pass.builder.substitute(&pass.results, &mut yields);
        changed = pass.changed;
        yields
    });
    changed
}

struct Unroll<'a> {
    builder: &'a mut Builder,
    settings: Settings,
    allowance: &'a mut usize,
    results: Substitution,
    changed: bool,
}

impl Unroll<'_> {
    fn insts(&mut self, insts: Vec<Inst>) {
        for mut inst in insts {
            self.builder.substitute(&self.results, &mut inst.args);
            for region in &mut inst.regions {
                self.builder.open();
                self.insts(std::mem::take(&mut region.insts));
                self.builder.substitute(&self.results, &mut region.yields);
                region.insts = self.builder.close(Vec::new(), Vec::new()).insts;
            }
            let Some(count) = self.steps_to_unroll(&inst) else {
                self.builder.push(inst);
                continue;
            };
            let mut carried = inst.args[1..].to_vec();
            for step in 0..count {
                carried.insert(0, self.builder.i32(step as i32));
                carried = self.builder.splice(None, &inst.regions[0], &carried);
            }
            self.results.extend(inst.results.into_iter().zip(carried));
            self.changed = true;
        }
    }

    fn steps_to_unroll(&mut self, inst: &Inst) -> Option<usize> {
        let body = inst.regions.first().filter(|_| inst.op == Op::Repeat)?;
        let count = usize::try_from(self.builder.integer(inst.args[0])?).ok()?;
        let (mut indexes_small_array, mut may_be_copied) = (false, true);
        dreamc_ir::walk(&body.insts, &mut |inner| match inner.op {
            Op::Load | Op::Store if self.builder.constant(inner.args[1]).is_none() => {
                indexes_small_array |= self.builder.place_type(inner.args[0]).len <= SMALL_ARRAY;
            }
            Op::Loop | Op::WorkgroupArray { .. } | Op::Layer(..) => may_be_copied = false,
            // The count of an inner loop may become constant only if it depends on the step.
            Op::Repeat => may_be_copied &= self.builder.constant(inner.args[0]).is_none() && count <= 4,
            ref op => may_be_copied &= !op.is_call(),
        });
        let size = count.saturating_mul(count_insts(&body.insts).max(1));
        let limit = self.settings.unrolled_size * if indexes_small_array { ARRAY_BONUS } else { 1 };
        if !may_be_copied || size > limit {
            return None;
        }
        *self.allowance = self.allowance.checked_sub(size)?;
        Some(count)
    }
}
