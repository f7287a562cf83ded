//! Lambdas, and the objects in which they keep the variables that they use.

use crate::function::Lowering;
use crate::location::{Base, Location};
use dreamc_ir::{self as ir, HeapLayoutId, Op, Value};
use dreamc_sema::tree::{FunctionId, LocalId};
use dreamc_sema::types::{Head, Type};

impl Lowering<'_, '_> {
    /// An environment holds a box for each shared variable, and a copy of each other one.
    fn environment_layout(&mut self, captures: &[LocalId]) -> HeapLayoutId {
        let leaves = |&id: &LocalId| {
            if self.is_boxed(id) { &[ir::Type::OBJECT] } else { self.leaves(self.program.locals[id].ty) }
        };
        let leaves: Vec<_> = captures.iter().flat_map(leaves).copied().collect();
        self.whole.heap_layout(&leaves)
    }

    pub fn open_environment(&mut self, captures: &[LocalId]) {
        let (object, layout) = (self.b.param(ir::Type::OBJECT), self.environment_layout(captures));
        let mut first = 0;
        for &id in captures {
            let ty = if self.is_boxed(id) { Type::STRING } else { self.program.locals[id].ty };
            let held = Location { first, ..self.location(Base::Field { object, layout }, ty) };
            let values = self.load(&held);
            first += values.len();
            let base = match self.is_boxed(id) {
                true => Base::Field {
                    object: values[0],
                    layout: self.whole.heap_layout(self.leaves(self.program.locals[id].ty)),
                },
                false => Base::Leaves(values.into()),
            };
            self.set_variable(id, base);
        }
    }

    /// Every lambda that a function value of type `ty` could be.
    pub fn lambdas_of(&self, ty: Type) -> Vec<FunctionId> {
        let parts = self.types.arguments(ty);
        let wanted = parts.iter().map(|&part| match self.types.head(part) {
            Head::Reference => (self.types.element(part), true),
            _ => (part, false),
        });
        let lambdas = self.program.functions.iter().filter(|(_, function)| {
            let parameters = function.parameters.iter().map(|&it| &self.program.locals[it]);
            let own = parameters.map(|it| (it.ty, it.is_by_ref())).chain([(function.result, false)]);
            function.captures.is_some() && own.eq(wanted.clone())
        });
        lambdas.map(|(id, _)| id).collect()
    }

    /// A function value: an address and an environment.
    pub fn closure(&mut self, id: FunctionId) -> Vec<Value> {
        let captures = self.program.functions[id].captures.as_deref().unwrap_or_default();
        let mut values = Vec::new();
        for &captured in captures {
            match self.variables[&captured].clone() {
                Location { base: Base::Field { object, .. }, .. } => values.push(object),
                location => values.extend(self.load(&location)),
            }
        }
        let (function, layout) = (self.whole.function(id), self.environment_layout(captures));
        let environment =
            if values.is_empty() { self.b.zero(ir::Item::Object) } else { self.new_object(layout, &values) };
        vec![self.b.value(Op::FunctionAddress(function), &[], ir::Type::U64), environment]
    }
}
