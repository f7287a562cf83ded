//! Which values always reach the result once they are computed.
//!
//! Any other may be computed and then discarded, as in `let s = sqrt(x); return x > 0 ? s : 0`. Its
//! adjoint is zero then, and must stay zero when it meets a slope that is infinite or NaN.

use crate::activity::ValueSet;
use crate::rules::{may_discard_operand, varying_operands};
use dreamc_ir::{Function, Inst, Op, Value};

pub(super) fn always_used(function: &Function, results: impl Iterator<Item = Value>) -> ValueSet {
    let mut reach = Reach { function, always_used: ValueSet::default(), doubted: ValueSet::default() };
    reach.insts(&function.body.insts, results.collect());
    reach.always_used
}

struct Reach<'a> {
    function: &'a Function,
    always_used: ValueSet,
    /// Carried parameters that some step was found to discard.
    doubted: ValueSet,
}

impl Reach<'_> {
    /// From what is used after `insts` to what is used before them.
    fn insts(&mut self, insts: &[Inst], mut used: ValueSet) -> ValueSet {
        for inst in insts.iter().rev() {
            match inst.op {
                Op::If => {
                    let [first, second] = [0, 1].map(|branch| {
                        let region = &inst.regions[branch];
                        let yields = region
                            .yields
                            .iter()
                            .zip(&inst.results)
                            .filter(|(_, result)| used.contains(result));
                        self.insts(&region.insts, yields.map(|(&value, _)| value).collect())
                    });
                    used.extend(first.intersection(&second));
                }
                Op::Layer(..) if inst.results.iter().any(|result| used.contains(result)) => {
                    used.insert(inst.args[2]);
                }
                Op::Loop | Op::Repeat => self.looping(inst, &mut used),
                _ if may_discard_operand(&inst.op)
                    || !inst.results.iter().any(|result| used.contains(result)) => {}
                _ => used.extend(varying_operands(self.function, inst).map(|(_, operand)| operand)),
            }
            for result in &inst.results {
                match used.remove(result) {
                    true => self.always_used.insert(*result),
                    false => self.always_used.remove(result),
                };
            }
        }
        used
    }

    fn looping(&mut self, inst: &Inst, used: &mut ValueSet) {
        loop {
            let trusted = |(_, param, _, result): &(Value, Value, Value, Value)| {
                used.contains(result) && !self.doubted.contains(param)
            };
            let trusted: Vec<_> = inst.carried().filter(trusted).collect();
            let before =
                self.insts(&inst.regions[0].insts, trusted.iter().map(|carried| carried.2).collect());
            let known = self.doubted.len();
            self.doubted
                .extend(trusted.iter().map(|carried| carried.1).filter(|param| !before.contains(param)));
            if self.doubted.len() == known {
                return used.extend(trusted.iter().map(|carried| carried.0));
            }
        }
    }
}
