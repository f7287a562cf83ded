//! What is known of each step that stays in a `Loop`: which way its conditions went, and what it added to its counters.

use crate::{Range, Ranges};
use dreamc_ir::{Binary, Compare, Function, Inst, Op, Region, Type, Unary, Value};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Staying {
    /// Each condition that bears on leaving, and its value in a step that computes it and stays, if that is known.
    pub decisions: FxHashMap<Value, Option<bool>>,
    pub counters: Vec<Counter>,
    /// The comparisons that hold in every step that stays.
    facts: Vec<(Value, Compare, Value)>,
}

/// A carried integer to which each step that stays adds a constant.
#[derive(Clone, Copy)]
pub struct Counter {
    pub position: usize,
    pub stride: Value,
    sum: Value,
}

/// The values of a loop's body, outside its inner loops.
#[derive(Default)]
struct Definitions<'a> {
    /// A value's instruction, and which of its results it is.
    insts: FxHashMap<Value, (&'a Inst, usize)>,
    regions: FxHashMap<Value, &'a Region>,
}

impl<'a> Definitions<'a> {
    fn add(&mut self, region: &'a Region) {
        for inst in &region.insts {
            for (position, &result) in inst.results.iter().enumerate() {
                self.insts.insert(result, (inst, position));
                self.regions.insert(result, region);
            }
            inst.regions.iter().filter(|_| !inst.is_loop()).for_each(|inner| self.add(inner));
        }
    }

    fn is_in(&self, value: Value, region: &Region) -> bool {
        self.regions.get(&value).is_some_and(|&own| std::ptr::eq(own, region))
    }

    /// Whether a step that computes `value` always computes `other` too.
    fn are_neighbours(&self, value: Value, other: Value) -> bool {
        self.is_in(value, self.regions[&other])
    }
}

impl Staying {
    pub fn of(function: &Function, looping: &Inst) -> Self {
        let (body, mut definitions, mut staying) =
            (&looping.regions[0], Definitions::default(), Self::default());
        definitions.add(body);
        staying.assume(function, &definitions, (body.yields[0], Some(true)), true);
        for (position, (_, param, next, _)) in looping.carried().enumerate() {
            if let Some(step) = staying.source_of(&definitions, next)
                && step.op == Op::Binary(Binary::Add)
                && step.args[0] == param
                && function.integer(step.args[1]).is_some()
            {
                staying.counters.push(Counter { position, stride: step.args[1], sum: step.results[0] });
            }
        }
        staying
    }

    /// The values with which an I32 that counts up to a bound can begin a step.
    pub fn range(
        &self,
        function: &Function,
        ranges: &Ranges,
        looping: &Inst,
        counter: Counter,
    ) -> Option<Range> {
        let (initial, param, ..) = looping.carried_at(counter.position);
        let stride =
            function.integer(counter.stride).filter(|&it| it > 0 && function.ty(param) == Type::I32)? as i64;
        let first = ranges.get(function, initial);
        let highest = self.facts.iter().filter_map(|&(x, op, bound)| {
            let most = ranges.get(function, bound).high - i64::from(op == Compare::Less);
            let (high, sum) = match op {
                Compare::Less | Compare::LessEqual if x == param => {
                    (first.high.max(most + stride), most + stride)
                }
                Compare::Less | Compare::LessEqual if x == counter.sum => {
                    (first.high.max(most), first.high.max(most) + stride)
                }
                _ => return None,
            };
            (sum <= i32::MAX.into()).then_some(high)
        });
        highest.min().map(|high| Range { high, ..first })
    }

    /// Notes that a staying step which computes `condition` finds it to be `known`. It `is_certain` to compute it, or not.
    fn assume(
        &mut self,
        function: &Function,
        definitions: &Definitions,
        (condition, known): (Value, Option<bool>),
        is_certain: bool,
    ) {
        let Some(&(inst, position)) =
            definitions.insts.get(&condition).filter(|_| function.ty(condition) == Type::BOOL)
        else {
            return;
        };
        if self.decisions.get(&condition).is_some_and(|before| before.is_some() || known.is_none()) {
            return;
        }
        self.decisions.insert(condition, known);
        let passed_on = match inst.op {
            Op::Unary(Unary::Not) => known.map(|known| !known),
            Op::Binary(Binary::And) => known.filter(|&known| known),
            Op::Binary(Binary::Or) => known.filter(|&known| !known),
            Op::Select => None,
            Op::If => {
                return self.assume_of_branch(function, definitions, (inst, position, known), is_certain);
            }
            Op::Compare(op) if is_certain && function.ty(inst.args[0]) == Type::I32 => {
                let (x, y, op) =
                    (inst.args[0], inst.args[1], known.map(|holds| if holds { op } else { op.inverted() }));
                return self.facts.extend(op.into_iter().flat_map(|op| [(x, op, y), (y, op.mirrored(), x)]));
            }
            _ => return,
        };
        // An operand from an enclosing region is computed by steps that never come this way too.
        for &operand in &inst.args {
            let known = passed_on.filter(|_| definitions.are_neighbours(operand, condition));
            self.assume(function, definitions, (operand, known), is_certain);
        }
    }

    fn assume_of_branch(
        &mut self,
        function: &Function,
        definitions: &Definitions,
        (inst, position, known): (&Inst, usize, Option<bool>),
        is_certain: bool,
    ) {
        let yields = [0, 1].map(|branch| inst.regions[branch].yields[position]);
        let leaves = |value: Value| {
            known.is_some() && function.constant(value).and_then(|it| it.as_bool()) == known.map(|it| !it)
        };
        let taken = yields.iter().position(|&value| leaves(value)).map(|leaving| leaving == 1);
        let neighbours = definitions.are_neighbours(inst.args[0], inst.results[position]);
        self.assume(function, definitions, (inst.args[0], taken.filter(|_| neighbours)), is_certain);
        for (region, value) in inst.regions.iter().zip(yields) {
            let known = known.filter(|_| definitions.is_in(value, region));
            self.assume(function, definitions, (value, known), is_certain && taken.is_some());
        }
    }

    /// The instruction that computes `value` in a step that stays.
    fn source_of<'a>(&self, definitions: &Definitions<'a>, value: Value) -> Option<&'a Inst> {
        let &(inst, position) = definitions.insts.get(&value)?;
        let chosen = |taken: bool| match inst.op {
            Op::If => inst.regions[usize::from(!taken)].yields[position],
            _ => inst.args[if taken { 1 } else { 2 }],
        };
        match inst.op {
            Op::If | Op::Select => {
                self.source_of(definitions, chosen((*self.decisions.get(&inst.args[0])?)?))
            }
            _ => Some(inst),
        }
    }
}
