//! The loop over the gangs of one row of threads.

use super::Lanes;
use crate::lanes::LanePlan;
use crate::translate::threads::ThreadWork;
use crate::translate::{Outcome, Translator};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};

impl Translator<'_> {
    /// Runs `count` threads, which fill their gangs if they are `whole`. `enter` makes one of them the thread at hand.
    pub(in crate::translate) fn run_gangs(
        &mut self,
        plan: &LanePlan,
        work: &ThreadWork<Self>,
        (count, whole): (clif::Value, bool),
        enter: &dyn Fn(&mut Self, clif::Value) -> Outcome,
    ) -> Outcome {
        let [first, one, width] = [0, 1, plan.width as i64].map(|number| self.integer(types::I32, number));
        let any = self.builder.ins().icmp(IntCC::SignedLessThan, first, count);
        let done = self.skip_unless(any);
        self.count_up(first, count, |this, x| {
            let mask = (!whole).then(|| {
                let left = this.builder.ins().isub(count, x);
                let threads = this.builder.ins().smin(left, width);
                let beyond = this.builder.ins().ishl(one, threads);
                this.builder.ins().isub(beyond, one)
            });
            let (mut lanes, imports) = (Lanes::new(plan, mask), work.body.others);
            enter(this, x)?;
            if !imports.is_empty() {
                let imported = this.each_lane(&lanes, &[], imports, work.before)?;
                lanes.vectors.extend(imports.iter().copied().zip(imported));
            }
            this.insts_in_lanes(&mut lanes, work.body.insts)?;
            if let Some(leaving) = work.leaving {
                this.each_lane(&lanes, leaving, &[], work.after)?;
            }
            Ok(width)
        })?;
        self.join(done);
        Ok(())
    }
}
