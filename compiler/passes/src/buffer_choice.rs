//! Devices cannot hold a buffer in a variable. Where a branch or loop chooses between buffers, this
//! carries a number in its place, and branches on that number at each access.

use crate::{Settings, optimize_with, resolve_buffer_arrays};
use dreamc_ir::{
    Builder, Compare, Function, Inst, Module, Op, Substitution, Type, Value, Values, rewrite_function, walk,
};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

/// `function` has been optimised, and is left so. Workgroup arrays must be declared at the start.
pub fn resolve_buffer_choices(module: &Module, function: &mut Function, settings: Settings) {
    resolve_buffer_arrays(module, function, settings);
    if number_choices(function) {
        optimize_with(module, function, settings);
    }
    // A layer that was never set has no buffer for a device to name.
    rewrite_function(function, |b, inst| {
        let is_unset =
            matches!(inst.op, Op::Layer(_, shape) if shape.packed) && b.constant(inst.args[0]).is_some();
        is_unset.then(|| b.types(&inst.results).into_iter().map(|ty| b.zero(ty.item())).collect())
    });
}

/// Gives whether it changed anything.
fn number_choices(function: &mut Function) -> bool {
    let mut inputs: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    walk(&function.body.insts, &mut |inst| {
        let results = inst.results.iter().enumerate();
        for (position, &result) in results.filter(|(_, result)| function.ty(**result).as_buffer().is_some()) {
            if inst.is_loop() {
                let (initial, param, next, _) = inst.carried_at(position);
                inputs.extend([(param, vec![initial, next]), (result, vec![param])]);
            } else if inst.op == Op::If {
                inputs.insert(result, inst.regions.iter().map(|region| region.yields[position]).collect());
            }
        }
    });
    if inputs.is_empty() {
        return false;
    }
    Builder::rewrite(function, |builder, insts, yields| {
        Choices { builder, inputs, numbers: Substitution::default(), buffers: IndexSet::new() }.insts(insts);
        yields
    });
    true
}

struct Choices<'a> {
    builder: &'a mut Builder,
    /// For each chosen buffer, the values that it is chosen from.
    inputs: FxHashMap<Value, Vec<Value>>,
    numbers: Substitution,
    /// A buffer's number is its position here.
    buffers: IndexSet<Value>,
}

impl Choices<'_> {
    fn number(&mut self, buffer: Value) -> Value {
        if self.inputs.contains_key(&buffer) {
            return *self.numbers.entry(buffer).or_insert_with(|| self.builder.new_value(Type::I32));
        }
        self.builder.i32(self.buffers.insert_full(buffer).0 as i32)
    }

    fn renumber(&mut self, values: &mut [Value]) {
        for value in values {
            if self.builder.ty(*value).as_buffer().is_some() {
                *value = self.number(*value);
            }
        }
    }

    fn candidates(&self, chosen: Value) -> Vec<Value> {
        let (mut seen, mut stack, mut found) = (FxHashSet::default(), vec![chosen], Vec::new());
        while let Some(value) = stack.pop() {
            match self.inputs.get(&value) {
                _ if !seen.insert(value) => {}
                Some(inputs) => stack.extend(inputs),
                None => found.push(value),
            }
        }
        found
    }

    fn insts(&mut self, insts: Vec<Inst>) {
        for mut inst in insts {
            if inst.regions.is_empty() {
                self.access(inst);
                continue;
            }
            self.renumber(&mut inst.args);
            self.renumber(&mut inst.results);
            for region in &mut inst.regions {
                self.builder.open();
                self.insts(std::mem::take(&mut region.insts));
                region.insts = self.builder.close(Vec::new(), Vec::new()).insts;
                self.renumber(&mut region.params);
                self.renumber(&mut region.yields);
            }
            self.builder.push(inst);
        }
    }

    fn access(&mut self, inst: Inst) {
        match inst.args.iter().position(|arg| self.inputs.contains_key(arg)) {
            Some(position) => self.branch(inst.clone(), position, &self.candidates(inst.args[position])),
            None => self.builder.push(inst),
        }
    }

    fn branch(&mut self, mut inst: Inst, position: usize, candidates: &[Value]) {
        if let [only] = candidates {
            inst.args[position] = *only;
            return self.access(inst);
        }
        let (number, first) = (self.number(inst.args[position]), self.number(candidates[0]));
        self.builder.span = inst.span;
        let is_first = self.builder.compare(Compare::Equal, number, first);
        let regions = [&candidates[..1], &candidates[1..]].map(|candidates| {
            let results = self.builder.values_like(&inst.results);
            self.builder.open();
            self.branch(Inst { results: results[..].into(), ..inst.clone() }, position, candidates);
            self.builder.close(Vec::new(), results)
        });
        self.builder.push(Inst {
            op: Op::If,
            args: Values::from_slice(&[is_first]),
            regions: regions.into(),
            ..inst
        });
    }
}
