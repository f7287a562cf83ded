//! Keeps the tapes of an inner loop from the first run of the loop around it.
//!
//! Reversing an outer step begins by running its inner loop again, to fill that one's tape. The first run can fill the
//! tape just as well. A few slots hold what the last outer steps left, and only earlier steps run the inner loop twice.

use super::checkpoints::named;
use super::step::Step;
use dreamc_ir::{
    Binary, Builder, Compare, Effects, Inst, Op, Region, Scalar, Value, Values, any_inst, count_insts,
};

/// The first run of a loop that fills a tape with all of its steps.
pub(super) struct Recording {
    /// It declares the tape, and ends with the loop.
    pub code: Vec<Inst>,
    /// The instructions in the loop as it was.
    pub size: usize,
    /// How many such tapes fit the budget.
    pub slots: u32,
}

impl Recording {
    /// Changes `outer` and its `reverse`, in which `number` counts the steps, and emits what they share.
    pub(super) fn reuse(self, b: &mut Builder, outer: &mut Inst, step: &mut Step, number: Value) {
        let Some((recorder, preamble)) = self.code.split_last() else { return };
        let locals = preamble.iter().filter(|inst| inst.op == Op::Local).map(|inst| inst.results[0]);
        let (variables, arrays): (Vec<Value>, Vec<Value>) = locals.partition(|&it| b.place_type(it).len == 1);
        // The first run does not need the inner loop, or a replay has left some of its effects out.
        if find(&mut step.advance, recorder).is_none()
            || find(&mut outer.regions[0], recorder)
                .is_none_or(|(region, at)| count_insts(&region.insts[at..=at]) != self.size)
        {
            return;
        }
        let Some((region, at)) = find(&mut step.reverse, recorder) else { return };
        let again = &region.insts[at];
        let stores_to =
            |place: Value| any_inst(&again.regions[0].insts, |it| it.op == Op::Store && it.args[0] == place);
        let does_more = |inst: &Inst| match inst.op {
            Op::Store => !variables.contains(&inst.args[0]) && !arrays.contains(&inst.args[0]),
            _ => b.effects(inst).intersects(Effects::WRITES_BUFFER),
        };
        if any_inst(&again.regions[0].insts, does_more)
            || again.results.iter().any(|&it| b.ty(it).as_scalar().is_none())
        {
            return;
        }
        // The reverse has its own name for a result that the outer loop tapes.
        let first_run = |(_, param, _, _): (Value, Value, Value, Value)| {
            Some(recorder.carried().find(|it| it.1 == param)?.3)
        };
        let Some(results) = again.carried().map(first_run).collect::<Option<Vec<Value>>>() else { return };
        let mut slots_for = |like: Value| {
            let len = b.ty(like).as_place().map_or(1, |place| place.len);
            (like, named(b, b.ty(like).item(), len * self.slots, "tapes"))
        };
        let cache = TapeCache {
            results: results.into_iter().map(&mut slots_for).collect(),
            variables: variables.into_iter().filter(|&it| stores_to(it)).map(&mut slots_for).collect(),
            arrays: arrays.into_iter().filter(|&it| stores_to(it)).map(&mut slots_for).collect(),
            steps: named(b, Scalar::I32.into(), self.slots, "taped_steps"),
            number,
        };
        let none = b.i32(-1);
        b.fill(cache.steps, none);

        let recall = b.region(|b| cache.recall(b, again.clone())).insts;
        region.insts.splice(at..=at, recall);
        cache.slice(b, &mut step.reverse);
        let mut keep = b.region(|b| {
            b.insts().extend(self.code.iter().cloned());
            cache.keep(b)
        });
        cache.slice(b, &mut keep);
        let (region, at) = find(&mut outer.regions[0], recorder).expect("it was there");
        // A replay may have its own name for a result.
        let renamed =
            region.insts[at].results.iter().zip(&recorder.results).filter(|(own, other)| own != other);
        let copies = b.region(|b| {
            let yes = b.bool(true);
            renamed.for_each(|(&own, &other)| b.define(own, Op::Select, &[yes, other, other]));
            Vec::new()
        });
        region.insts.splice(at..=at, keep.insts.into_iter().chain(copies.insts));
    }
}

/// The region outside of inner loops that holds a version of `looping`, and its position there.
fn find<'a>(region: &'a mut Region, looping: &Inst) -> Option<(&'a mut Region, usize)> {
    let is_same = |inst: &Inst| {
        inst.is_loop() && inst.regions[0].params.iter().any(|it| looping.regions[0].params.contains(it))
    };
    match region.insts.iter().position(is_same) {
        Some(at) => Some((region, at)),
        None => region
            .insts
            .iter_mut()
            .filter(|inst| inst.op == Op::If)
            .flat_map(|inst| &mut inst.regions)
            .find_map(|inner| find(inner, looping)),
    }
}

/// All that the inner loop leaves, each with an array that has it for every slot.
struct TapeCache {
    results: Vec<(Value, Value)>,
    variables: Vec<(Value, Value)>,
    arrays: Vec<(Value, Value)>,
    /// The outer step that last filled each slot.
    steps: Value,
    number: Value,
}

impl TapeCache {
    fn slot(&self, b: &mut Builder) -> Value {
        let number = b.bitcast(self.number, Scalar::U32);
        let slot = b.binary_with(Binary::Remainder, number, b.place_type(self.steps).len.into());
        b.bitcast(slot, Scalar::I32)
    }

    /// Makes the tapes that `region` declares parts of the cache.
    fn slice(&self, b: &mut Builder, region: &mut Region) {
        b.open();
        let slot = self.slot(b);
        region.walk_mut(&mut |inst| {
            if let Some(&(_, slots)) = self.arrays.iter().find(|(array, _)| inst.results[..] == [*array]) {
                (inst.op, inst.args) = (Op::Slice, [slots, slot][..].into());
            }
        });
        region.insts.splice(0..0, b.close(Vec::new(), Vec::new()).insts);
    }

    fn keep(&self, b: &mut Builder) -> Vec<Value> {
        let slot = self.slot(b);
        b.store(self.steps, slot, self.number);
        self.results.iter().for_each(|&(result, slots)| b.store(slots, slot, result));
        for &(variable, slots) in &self.variables {
            let value = b.get(variable);
            b.store(slots, slot, value);
        }
        Vec::new()
    }

    /// Runs `looping`, unless the cache has what it would leave.
    fn recall(&self, b: &mut Builder, mut looping: Inst) -> Vec<Value> {
        let slot = self.slot(b);
        let held = b.load(self.steps, slot);
        let is_kept = b.compare(Compare::Equal, held, self.number);
        let kept = b.region(|b| {
            for &(variable, slots) in &self.variables {
                let value = b.load(slots, slot);
                b.set(variable, value);
            }
            self.results.iter().map(|&(_, slots)| b.load(slots, slot)).collect()
        });
        let (yields, span) = (b.values_like(&looping.results), looping.span);
        let results = std::mem::replace(&mut looping.results, Values::from_slice(&yields));
        let again = b.region(|b| {
            // The loop is about to overwrite the slot's tape.
            let none = b.i32(-1);
            b.store(self.steps, slot, none);
            b.push(looping);
            yields
        });
        b.push(Inst { op: Op::If, args: [is_kept][..].into(), results, regions: vec![kept, again], span });
        Vec::new()
    }
}
