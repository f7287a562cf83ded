//! Keeps a replay from deciding again when a loop ends.
//!
//! A driver may round the replayed arithmetic differently, and so flip a comparison at its threshold.
//! Every step but the last is known to have stayed in the loop, and the first run records the
//! decisions of the last.

use super::replay::after_each_definition;
use dreamc_ir::{Builder, Inst, Op, Region, Substitution, Type, Value};
use dreamc_passes::Staying;

pub(super) struct Exits {
    pub staying: Staying,
    /// The variable in which the first run leaves each decision.
    records: Substitution,
}

impl Exits {
    /// Emits the variables for the records.
    pub(super) fn of(builder: &mut Builder, looping: &Inst) -> Self {
        let (staying, unset) = (Staying::of(builder, looping), builder.bool(false));
        let mut decisions = Vec::from_iter(staying.decisions.keys().copied());
        decisions.sort();
        let records = decisions.into_iter().map(|decision| (decision, builder.variable(unset))).collect();
        Self { staying, records }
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
            if let Some(staying) = self.staying.decisions.get(value) {
                let decision = std::mem::replace(value, builder.new_value(Type::BOOL));
                let recorded = builder.get(self.records[&decision]);
                let otherwise = staying.map_or(*value, |known| builder.bool(known));
                builder.define(decision, Op::Select, &[is_last, recorded, otherwise]);
            }
        });
    }
}
