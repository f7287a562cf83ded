//! Folds constants, applies identities and shares common subexpressions, in one walk.

mod algebra;
mod control;
mod lanes;
mod memory;

use crate::{Range, Ranges, Settings};
use dreamc_ir::{
    Builder, Builtin, Constant, Effects, Function, Inst, Op, Region, Substitution, Type, Value, Values,
};
use memory::Memory;
use rustc_hash::FxHashMap;

pub fn simplify(function: &mut Function, settings: Settings) {
    Builder::rewrite(function, |builder, insts, yields| {
        let mut simplifier = Simplifier {
            builder,
            settings,
            replaced: Substitution::default(),
            definitions: FxHashMap::default(),
            available: FxHashMap::default(),
            conditions: FxHashMap::default(),
            scope: Vec::new(),
            ranges: Ranges::default(),
            memory: Memory::default(),
        };
        if let Some(threads) = settings.launched_threads {
            simplifier.ranges.builtins.insert(Builtin::LocalIndex, Range::below(threads.into()));
        }
        simplifier.flatten(Region { params: Vec::new(), insts, yields })
    });
}

/// An operation, its operands and, for a read, the version of the memory that it reads.
type Expression = (Op, Values, u32);

struct Simplifier<'a> {
    builder: &'a mut Builder,
    settings: Settings,
    replaced: Substitution,
    /// How each result of a shareable instruction was computed.
    definitions: FxHashMap<Value, (Op, Values)>,
    available: FxHashMap<Expression, Value>,
    /// What the enclosing branches say about their conditions.
    conditions: FxHashMap<Value, bool>,
    /// The keys of `available`, in order, so that a region can take its own back.
    scope: Vec<Expression>,
    ranges: Ranges,
    memory: Memory,
}

impl Simplifier<'_> {
    /// Emits the instructions of `region` into the current one, and gives what it yields.
    fn flatten(&mut self, region: Region) -> Vec<Value> {
        region.insts.into_iter().for_each(|inst| self.inst(inst));
        region.yields.into_iter().map(|value| self.resolve(value)).collect()
    }

    fn region(&mut self, mut region: Region) -> Region {
        let depth = self.scope.len();
        let params = std::mem::take(&mut region.params);
        self.builder.open();
        let yields = self.flatten(region);
        for expression in self.scope.drain(depth..) {
            self.available.remove(&expression);
        }
        self.builder.close(params, yields)
    }

    fn resolve(&mut self, value: Value) -> Value {
        let value = self.replaced.get(&value).copied().unwrap_or(value);
        self.decided(value)
    }

    /// A constant for a condition that an enclosing branch has decided.
    fn decided(&mut self, value: Value) -> Value {
        self.conditions.get(&value).copied().map_or(value, |known| self.builder.bool(known))
    }

    fn replace(&mut self, old: Value, new: Value) {
        if let Some(name) = self.builder.value_name(old).cloned() {
            self.builder.suggest_name(new, name);
        }
        self.replaced.insert(old, new);
    }

    fn replace_all(&mut self, old: &[Value], new: Vec<Value>) {
        old.iter().zip(new).for_each(|(&old, new)| self.replace(old, new));
    }

    fn inst(&mut self, mut inst: Inst) {
        inst.args = inst.args.iter().map(|&arg| self.resolve(arg)).collect();
        self.builder.span = inst.span;
        match inst.op {
            Op::If => self.branch(inst),
            Op::Loop | Op::Repeat => self.looping(inst),
            Op::Store => self.store(inst.args[0], inst.args[1], inst.args[2]),
            Op::BufferStore { .. } | Op::PairBuffers if self.has_empty_buffer(&inst) => {}
            Op::Atomic { .. } if self.has_empty_buffer(&inst) => {
                let zero = self.builder.zero(self.builder.ty(inst.results[0]).item());
                self.replace(inst.results[0], zero);
            }
            _ if self.is_shareable(&inst) => {
                let result = inst.results[0];
                let value = self.share(inst);
                if value != result {
                    self.replace(result, value);
                }
            }
            _ => {
                inst.regions = inst.regions.into_iter().map(|region| self.region(region)).collect();
                self.push(inst);
            }
        }
    }

    fn is_shareable(&self, inst: &Inst) -> bool {
        let repeatable = Effects::FAULTS | Effects::READS_PLACE | Effects::READS_BUFFER;
        inst.results.len() == 1 && inst.regions.is_empty() && repeatable.contains(self.builder.effects(inst))
    }

    fn push(&mut self, inst: Inst) {
        self.ranges.note(self.builder, &inst);
        self.memory.note(self.builder, &inst);
        self.builder.push(inst);
    }

    /// The simplest value for a shareable instruction, which is emitted only if there is no other.
    fn share(&mut self, mut inst: Inst) -> Value {
        let result = inst.results[0];
        self.put_constant_last(&mut inst);
        if let Some(simpler) = self
            .fold(&inst)
            .or_else(|| self.identity(&inst))
            .or_else(|| self.access(&inst))
            .or_else(|| self.lane_identity(&inst))
        {
            return simpler;
        }
        let expression = (inst.op.clone(), inst.args.clone(), self.memory.version_read_by(&inst));
        match self.available.get(&expression) {
            // Slices of one row number differ by their length.
            Some(&earlier) if self.builder.ty(earlier) == self.builder.ty(result) => {
                return self.decided(earlier);
            }
            Some(_) => {}
            None => self.offer(expression, result),
        }
        self.definitions.insert(result, (inst.op.clone(), inst.args.clone()));
        self.push(inst);
        result
    }

    fn offer(&mut self, expression: Expression, value: Value) {
        self.scope.push(expression.clone());
        self.available.insert(expression, value);
    }

    /// Emits a new shareable instruction in its simplest form.
    fn make(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let results = Values::from_slice(&[self.builder.new_value(ty)]);
        self.share(Inst { op, args: args.into(), results, regions: Vec::new(), span: self.builder.span })
    }

    fn fold(&mut self, inst: &Inst) -> Option<Value> {
        let args: smallvec::SmallVec<[Constant; 3]> =
            inst.args.iter().map(|&arg| self.builder.constant(arg)).collect::<Option<_>>()?;
        let result = inst.op.evaluate(&args)?;
        // A checked run reports where a NaN is made.
        let faults = self.settings.keep_faults && result.as_float().is_some_and(f64::is_nan);
        let item = self.builder.ty(inst.results[0]).item();
        (!faults).then(|| self.builder.intern(Constant { item, ..result }))
    }

    fn defined_by(&self, value: Value, op: &Op) -> Option<Values> {
        self.definitions.get(&value).filter(|(defining, _)| defining == op).map(|(_, args)| args.clone())
    }

    fn range(&self, value: Value) -> Option<Range> {
        Ranges::follows(self.builder.ty(value)).then(|| self.ranges.get(self.builder, value))
    }

    fn as_bool(&self, value: Value) -> Option<bool> {
        self.builder.constant(value)?.as_bool()
    }
}
