//! A function's text so far, and an expression for each of its values.

use crate::Expr;
use dreamc_ir::{Function, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Body {
    pub(crate) uses: Uses,
    pub(crate) values: FxHashMap<Value, Expr>,
    /// For a value that is written out where it is used: the variables that it reads.
    pub(crate) inlined: FxHashMap<Value, Vec<Value>>,
    pub(crate) text: String,
    pub(crate) depth: usize,
}

impl Body {
    pub fn of(function: &Function) -> Self {
        let mut uses = Uses::default();
        uses.count(&function.body);
        let (values, inlined, text) = Default::default();
        Self { uses, values, inlined, text, depth: 1 }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The values whose variables the expression for `value` reads.
    pub(crate) fn variables_in(&self, value: Value) -> Vec<Value> {
        self.inlined.get(&value).cloned().unwrap_or_else(|| vec![value])
    }
}

#[derive(Default)]
pub(crate) struct Uses {
    pub all: FxHashSet<Value>,
    /// Those that need a variable: they are used twice, or in another region, or where C++ would not
    /// evaluate them exactly once.
    pub pinned: FxHashSet<Value>,
}

impl Uses {
    fn count(&mut self, region: &Region) {
        let own: FxHashSet<Value> =
            region.insts.iter().flat_map(|inst| inst.results.iter().copied()).collect();
        let note = |uses: &mut Self, value: Value, pins: bool| {
            if !uses.all.insert(value) || pins || !own.contains(&value) {
                uses.pinned.insert(value);
            }
        };
        for inst in &region.insts {
            for (position, &arg) in inst.args.iter().enumerate() {
                let pins = match inst.op {
                    Op::Select => position > 0,
                    Op::Repeat => position == 0,
                    _ => false,
                };
                note(self, arg, pins);
            }
            inst.regions.iter().for_each(|inner| self.count(inner));
        }
        region.yields.iter().for_each(|&value| note(self, value, false));
    }
}
