//! Rematerialisation: a later segment computes a thread's ids, and short integer arithmetic on them, again. That is
//! cheaper than keeping them in columns, and shows how its indices follow from the thread.

use dreamc_ir::{Function, Inst, Op, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

const MOST_INSTS: usize = 8;

#[derive(Default)]
pub(super) struct Rematerializable {
    insts: Vec<Inst>,
    /// The positions of the instructions that give each value.
    steps: FxHashMap<Value, BTreeSet<usize>>,
}

impl Rematerializable {
    /// Says whether the result of `inst` can be computed again. A shared value is at hand in every segment.
    pub fn add(&mut self, function: &Function, inst: &Inst, is_shared: impl Fn(Value) -> bool) -> bool {
        let is_whole =
            |value: &Value| function.ty(*value).as_scalar().is_some_and(|scalar| !scalar.is_float());
        let is_cheap =
            inst.op.is_arithmetic() && function.effects(inst).is_empty() || matches!(inst.op, Op::Builtin(_));
        if !is_cheap || !inst.args.iter().chain(&inst.results).all(is_whole) {
            return false;
        }
        let mut steps = BTreeSet::from([self.insts.len()]);
        for &arg in &inst.args {
            match self.steps.get(&arg) {
                Some(earlier) => steps.extend(earlier),
                None if function.constant(arg).is_some() || is_shared(arg) => {}
                None => return false,
            }
        }
        if steps.len() > MOST_INSTS {
            return false;
        }
        self.insts.push(inst.clone());
        self.steps.insert(inst.results[0], steps);
        true
    }

    /// The instructions that give those of `values` that can be computed again, in order.
    pub fn of(&self, values: impl Iterator<Item = Value>) -> Vec<Inst> {
        let steps: BTreeSet<_> = values.filter_map(|value| self.steps.get(&value)).flatten().collect();
        steps.into_iter().map(|&position| self.insts[position].clone()).collect()
    }
}
