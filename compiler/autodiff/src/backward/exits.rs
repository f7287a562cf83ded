//! Keeps a replay from deciding again when a loop ends.
//!
//! A driver may round the replayed arithmetic differently, and so flip a comparison at its threshold.
//! Every step but the last is known to have stayed in the loop, and the first run records the
//! decisions of the last.

use super::replay::after_each_definition;
use dreamc_ir::{Binary, Builder, Inst, Op, Region, Type, Unary, Value};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(super) struct Exits {
    /// Each condition that bears on leaving, and its value in a step that stays, if that is known.
    decisions: IndexMap<Value, Option<bool>, FxBuildHasher>,
    /// The variable in which the first run leaves each decision.
    records: FxHashMap<Value, Value>,
    /// By position, the carried integers that each staying step raises by a constant.
    pub strides: Vec<(usize, Value)>,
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

impl Exits {
    /// Emits the variables for the records.
    pub(super) fn of(builder: &mut Builder, looping: &Inst) -> Self {
        let body = &looping.regions[0];
        let mut definitions = Definitions::default();
        definitions.add(body);
        let mut exits =
            Self { decisions: IndexMap::default(), records: FxHashMap::default(), strides: Vec::new() };
        exits.assume(builder, &definitions, body.yields[0], Some(true));

        for (position, (_, param, next, _)) in looping.carried().enumerate() {
            let Some(step) = exits.when_staying(&definitions, next) else { continue };
            if step.op == Op::Binary(Binary::Add)
                && step.args[0] == param
                && builder.integer(step.args[1]).is_some()
            {
                exits.strides.push((position, step.args[1]));
            }
        }
        let unset = builder.bool(false);
        exits.records = exits.decisions.keys().map(|&decision| (decision, builder.variable(unset))).collect();
        exits
    }

    /// Notes that a staying step which computes `condition` finds it to be `known`.
    fn assume(
        &mut self,
        builder: &Builder,
        definitions: &Definitions,
        condition: Value,
        known: Option<bool>,
    ) {
        let Some(&(inst, position)) =
            definitions.insts.get(&condition).filter(|_| builder.ty(condition) == Type::BOOL)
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
            Op::If => return self.assume_of_branch(builder, definitions, (inst, position), known),
            _ => return,
        };
        // An operand from an enclosing region is computed by steps that never come this way too.
        for &operand in &inst.args {
            self.assume(
                builder,
                definitions,
                operand,
                passed_on.filter(|_| definitions.are_neighbours(operand, condition)),
            );
        }
    }

    fn assume_of_branch(
        &mut self,
        builder: &Builder,
        definitions: &Definitions,
        (inst, position): (&Inst, usize),
        known: Option<bool>,
    ) {
        let yields = [0, 1].map(|branch| inst.regions[branch].yields[position]);
        let leaves = |value: Value| {
            known.is_some() && builder.constant(value).and_then(|it| it.as_bool()) == known.map(|it| !it)
        };
        let taken = yields.iter().position(|&value| leaves(value)).map(|leaving| leaving == 1);
        let neighbours = definitions.are_neighbours(inst.args[0], inst.results[position]);
        self.assume(builder, definitions, inst.args[0], taken.filter(|_| neighbours));
        for (region, value) in inst.regions.iter().zip(yields) {
            self.assume(builder, definitions, value, known.filter(|_| definitions.is_in(value, region)));
        }
    }

    /// The instruction that computes `value` in a step that stays.
    fn when_staying<'a>(&self, definitions: &Definitions<'a>, value: Value) -> Option<&'a Inst> {
        let &(inst, position) = definitions.insts.get(&value)?;
        let chosen = |taken: bool| match inst.op {
            Op::If => inst.regions[usize::from(!taken)].yields[position],
            _ => inst.args[if taken { 1 } else { 2 }],
        };
        match inst.op {
            Op::If | Op::Select => {
                self.when_staying(definitions, chosen((*self.decisions.get(&inst.args[0])?)?))
            }
            _ => Some(inst),
        }
    }

    /// Makes the first run's body record its decisions.
    pub(super) fn record(&self, builder: &mut Builder, body: &mut Region) {
        after_each_definition(builder, body, &mut |builder, value| {
            if let Some(&record) = self.records.get(value) {
                builder.set(record, *value);
            }
        });
    }

    /// Makes a replayed body follow the first run.
    pub(super) fn follow(&self, builder: &mut Builder, body: &mut Region, is_last: Value) {
        after_each_definition(builder, body, &mut |builder, value| {
            if let Some(staying) = self.decisions.get(value) {
                let decision = std::mem::replace(value, builder.new_value(Type::BOOL));
                let recorded = builder.get(self.records[&decision]);
                let otherwise = staying.map_or(*value, |known| builder.bool(known));
                builder.define(decision, Op::Select, &[is_last, recorded, otherwise]);
            }
        });
    }
}
