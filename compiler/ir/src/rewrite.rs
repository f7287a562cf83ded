//! Replacing values and instructions.

use crate::{Builder, Constant, Function, Inst, Op, Region, Value, Values};
use rustc_hash::FxHashMap;

/// From the values of copied code to those of the copy.
pub type Substitution = FxHashMap<Value, Value>;

/// Replaces each of `values` that `map` has an entry for.
pub fn substitute(values: &mut [Value], map: &Substitution) {
    values.iter_mut().for_each(|value| *value = *map.get(value).unwrap_or(value));
}

/// What stands for the results of an instruction that a pass has replaced, or `None` to keep it.
pub type Replacement = Option<Values>;

/// Appends `insts` again, giving `replace` each one after its regions, with its operands brought up
/// to date.
pub fn rewrite(
    b: &mut Builder,
    insts: Vec<Inst>,
    map: &mut Substitution,
    replace: &mut impl FnMut(&mut Builder, &Inst) -> Replacement,
) {
    for mut inst in insts {
        substitute(&mut inst.args, map);
        for Region { insts, yields, .. } in &mut inst.regions {
            b.open();
            rewrite(b, std::mem::take(insts), map, replace);
            *insts = b.close(Vec::new(), Vec::new()).insts;
            substitute(yields, map);
        }
        b.span = inst.span;
        let Some(results) = replace(b, &inst) else {
            b.push(inst);
            continue;
        };
        for (&old, new) in inst.results.iter().zip(results) {
            if let Some(name) = b.value_name(old).cloned() {
                b.suggest_name(new, name);
            }
            map.insert(old, new);
        }
    }
}

/// [`rewrite`] on all of `function`.
pub fn rewrite_function(
    function: &mut Function,
    mut replace: impl FnMut(&mut Builder, &Inst) -> Replacement,
) {
    Builder::rewrite(function, |b, insts, mut yields| {
        let mut map = Substitution::default();
        rewrite(b, insts, &mut map, &mut replace);
        substitute(&mut yields, &map);
        yields
    });
}

/// Gives each instruction `question` the same answer.
pub fn settle(function: &mut Function, question: Op, answer: bool) {
    let answer = function.intern(Constant::bool(answer));
    function.body.walk_mut(&mut |inst| {
        if inst.op == question {
            inst.op = Op::Select;
            inst.args = [answer; 3][..].into();
        }
    });
}
