//! Functions, their regions and instructions, and the values that they define.

use crate::{AssertionKind, Constant, Differentiability, FunctionId, Op, Type};
use dreamc_diagnostics::{Origin, Span};
use la_arena::{Arena, Idx};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::sync::Arc;

pub type Value = Idx<ValueData>;
pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Type,
    pub constant: Option<Constant>,
    /// The user's name for it, kept for generated source and reports. No pass acts on it.
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    pub regions: Vec<Region>,
    pub span: Span,
}

#[derive(Clone, Debug, Default)]
pub struct Region {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
}

#[derive(Clone, Debug)]
pub struct Function {
    /// As messages should show it, such as `GpuMath.floor`. Not unique.
    pub name: String,
    /// Of the name in its declaration.
    pub span: Span,
    pub origin: Origin,
    pub differentiability: Differentiability,
    pub assertion: Option<AssertionKind>,
    /// Its parameters are the function's, and it yields the function's results.
    pub body: Region,
    values: Arena<ValueData>,
    constants: FxHashMap<Constant, Value>,
}

impl Function {
    pub fn new(name: impl Into<String>, span: Span, origin: Origin) -> Self {
        Self {
            name: name.into(),
            span,
            origin,
            differentiability: Differentiability::Unmarked,
            assertion: None,
            body: Region::default(),
            values: Arena::new(),
            constants: FxHashMap::default(),
        }
    }

    /// A function with the same name and marks, but no parameters, values or instructions.
    pub fn emptied(&self) -> Self {
        let differentiability = self.differentiability.clone();
        Self {
            differentiability,
            assertion: self.assertion,
            ..Self::new(self.name.clone(), self.span, self.origin)
        }
    }

    /// A value that an instruction or a region's parameter list has yet to define.
    pub fn new_value(&mut self, ty: impl Into<Type>) -> Value {
        self.values.alloc(ValueData { ty: ty.into(), constant: None, name: None })
    }

    /// The one value that stands for `constant` in this function.
    pub fn intern(&mut self, constant: Constant) -> Value {
        *self.constants.entry(constant).or_insert_with(|| {
            self.values.alloc(ValueData { ty: constant.item.into(), constant: Some(constant), name: None })
        })
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    pub fn constant(&self, value: Value) -> Option<Constant> {
        self.values[value].constant
    }

    /// The value of an integer constant.
    pub fn integer(&self, value: Value) -> Option<i128> {
        self.constant(value)?.as_integer()
    }

    pub fn value_name(&self, value: Value) -> Option<&Arc<str>> {
        self.values[value].name.as_ref()
    }

    /// Names `value`, unless it is a constant or has a name.
    pub fn suggest_name(&mut self, value: Value, name: impl Into<Arc<str>>) {
        let data = &mut self.values[value];
        if data.constant.is_none() && data.name.is_none() {
            data.name = Some(name.into());
        }
    }

    /// The functions that it calls or takes the address of. One may be listed more than once.
    pub fn callees(&self) -> Vec<FunctionId> {
        let mut found = Vec::new();
        walk(&self.body.insts, &mut |inst| {
            if let Op::Call(callee) | Op::FunctionAddress(callee) = inst.op {
                found.push(callee);
            }
        });
        found
    }

    pub fn param_types(&self) -> impl Iterator<Item = Type> {
        self.body.params.iter().map(|&param| self.ty(param))
    }

    pub fn result_types(&self) -> impl Iterator<Item = Type> {
        self.body.yields.iter().map(|&result| self.ty(result))
    }
}

/// Visits each instruction before those of its regions.
pub fn walk<'a>(insts: &'a [Inst], visit: &mut impl FnMut(&'a Inst)) {
    for inst in insts {
        visit(inst);
        for region in &inst.regions {
            walk(&region.insts, visit);
        }
    }
}

/// Whether an instruction, nested ones included, passes `test`.
pub fn any_inst(insts: &[Inst], test: impl Fn(&Inst) -> bool + Copy) -> bool {
    insts.iter().any(|inst| test(inst) || inst.regions.iter().any(|region| any_inst(&region.insts, test)))
}

/// The operands of `insts`, nested ones included, and what their regions yield.
pub fn used_values(insts: &[Inst]) -> FxHashSet<Value> {
    let mut used = FxHashSet::default();
    insts.iter().for_each(|inst| inst.for_each_use(&mut |value| _ = used.insert(value)));
    used
}

/// The number of instructions, nested ones included.
pub fn count_insts(insts: &[Inst]) -> usize {
    let mut count = 0;
    walk(insts, &mut |_| count += 1);
    count
}

impl Inst {
    /// Visits itself, then each nested instruction.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        walk(std::slice::from_ref(self), visit);
    }

    /// Visits each operand and yielded value, nested ones included.
    pub fn for_each_use(&self, visit: &mut impl FnMut(Value)) {
        self.walk(&mut |inst| {
            let yields = inst.regions.iter().flat_map(|region| &region.yields);
            inst.args.iter().chain(yields).for_each(|&value| visit(value));
        });
    }

    /// Visits each result and region parameter, nested ones included.
    pub fn for_each_definition(&self, visit: &mut impl FnMut(Value)) {
        self.walk(&mut |inst| {
            let params = inst.regions.iter().flat_map(|region| &region.params);
            inst.results.iter().chain(params).for_each(|&value| visit(value));
        });
    }

    pub fn is_loop(&self) -> bool {
        matches!(self.op, Op::Loop | Op::Repeat)
    }

    /// For an `If` or a loop: the value that chooses its side, or decides how long it runs.
    pub fn decider(&self) -> Value {
        if self.op == Op::Loop { self.regions[0].yields[0] } else { self.args[0] }
    }

    /// For a `Loop` or `Repeat`: the carried values as `(initial, parameter, next, result)`.
    pub fn carried(
        &self,
    ) -> impl DoubleEndedIterator<Item = (Value, Value, Value, Value)> + ExactSizeIterator {
        (0..self.results.len()).map(|position| self.carried_at(position))
    }

    pub fn carried_at(&self, position: usize) -> (Value, Value, Value, Value) {
        let body = &self.regions[0];
        let from_end = |values: &[Value]| values[values.len() - self.results.len() + position];
        (from_end(&self.args), from_end(&body.params), from_end(&body.yields), self.results[position])
    }

    /// For an instruction with regions: drops the results that are not `kept`, and all that carries them.
    pub fn retain_results(&mut self, kept: &[bool]) {
        let retained = |values: &[Value]| -> Vec<Value> {
            let (fixed, carried) = values.split_at(values.len() - kept.len());
            fixed
                .iter()
                .chain(carried.iter().zip(kept).filter(|(_, kept)| **kept).map(|pair| pair.0))
                .copied()
                .collect()
        };
        if !kept.contains(&false) {
            return;
        }
        if self.is_loop() {
            self.args = retained(&self.args).into();
            self.regions[0].params = retained(&self.regions[0].params);
        }
        self.regions.iter_mut().for_each(|region| region.yields = retained(&region.yields));
        self.results = retained(&self.results).into();
    }
}

impl Region {
    /// Visits each instruction before those of its regions, which the visitor may have changed.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Inst)) {
        for inst in &mut self.insts {
            visit(inst);
            for region in &mut inst.regions {
                region.walk_mut(visit);
            }
        }
    }
}
