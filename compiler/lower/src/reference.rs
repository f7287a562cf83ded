//! `ref` parameters, and the `this` of methods, that stand for device memory, for what an indexer gives, or for components.
//!
//! These have no places, and a copy that is written back would undo what was written meanwhile. So the callee is
//! lowered again for each [`Route`] to that memory, and takes the buffer or list and the indices as its parameters.
//! A known function is passed in the same way, as a route to each of its variables.

use crate::call::Operand;
use crate::closure::{Closure, Code};
use crate::components::{Components, Pick};
use crate::function::Lowering;
use crate::lanes::Lanes;
use crate::location::{Accessor, Base, Location};
use dreamc_ir::{self as ir, Unary, Value};
use dreamc_sema::tree::{FunctionId, LocalKind};
use dreamc_sema::types::Type;
use std::rc::Rc;

/// A [`Location`] without its values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    start: Start,
    first: usize,
    vector: Option<Type>,
    ty: Type,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Start {
    Leaves(Vec<ir::Type>),
    Temporary(Vec<ir::Type>),
    Buffer(ir::Type),
    Accessor {
        getter: Option<FunctionId>,
        setter: Option<FunctionId>,
        operands: Vec<Passed>,
        ty: Type,
    },
    Function(Rc<Code>, Vec<Route>),
    /// A captured variable on the heap.
    Box,
    /// A swizzle, or else an index.
    Components(Box<Route>, Option<Vec<usize>>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Passed {
    Values(Vec<ir::Type>),
    Location(Route),
}

impl Route {
    fn to(start: Start, ty: Type) -> Self {
        Self { start, first: 0, vector: None, ty }
    }

    /// For a shader, which takes a function's variables as it does its other arguments.
    pub fn to_code(code: Rc<Code>, ty: Type) -> Self {
        Self::to(Start::Function(code, Vec::new()), ty)
    }

    pub fn code(&self) -> Option<&Rc<Code>> {
        if let Start::Function(code, _) = &self.start { Some(code) } else { None }
    }

    /// How many properties, indexers and swizzles it passes through.
    pub fn length(&self) -> usize {
        match &self.start {
            Start::Accessor { operands, .. } => match operands.first() {
                Some(Passed::Location(receiver)) => 1 + receiver.length(),
                _ => 1,
            },
            Start::Components(whole, _) => 1 + whole.length(),
            _ => 0,
        }
    }
}

impl Lowering<'_, '_> {
    /// Whether it is in a buffer or workgroup array, or behind a property or indexer that can reach one.
    pub fn is_on_device(&self, location: &Location) -> bool {
        let is_buffer = |leaf: ir::Type| matches!(leaf.item(), ir::Item::Buffer(_));
        match &location.base {
            Base::Buffer { .. } => true,
            Base::Components(components) => self.is_on_device(&components.whole),
            Base::Accessor(accessor) => accessor.operands.iter().any(|operand| match operand {
                Operand::Values(values) => values.iter().any(|&value| is_buffer(self.b.ty(value))),
                Operand::Location(receiver) => {
                    self.is_on_device(receiver) || self.leaves(receiver.ty).iter().copied().any(is_buffer)
                }
            }),
            _ => false,
        }
    }

    /// Whether a copy of what a property, an indexer or a swizzle gives would not do for a call that takes `references`.
    pub fn must_stay_in_place(
        &self,
        location: &Location,
        callee: Option<FunctionId>,
        references: &[Location],
    ) -> bool {
        let Base::Accessor(accessor) = &location.base else {
            return matches!(location.base, Base::Components(_));
        };
        let Some(setter) = accessor.setter else { return false };
        let shares_setter =
            |other: &&Location| matches!(&other.base, Base::Accessor(it) if it.setter == accessor.setter);
        let is_indexer = accessor.operands.len() > usize::from(self.has_receiver(setter));
        // A property's setter expects whole values, rather than each step of a change.
        if !is_indexer {
            return references.iter().filter(shares_setter).count() > 1;
        }
        // A copy is faster, and passes for the element unless the callee has another way to it.
        let owner = self.program.locals[self.program.functions[setter].parameters[0]].ty;
        references.iter().filter(|other| matches!(other.base, Base::Accessor(_))).count() > 1
            || callee.is_none_or(|callee| self.program.functions[callee].containers.contains(&owner))
    }

    /// Whether a buffer's element could change while this method runs, so that a copy of it would not do as `this`.
    pub fn could_see_changes(&self, method: FunctionId) -> bool {
        let function = &self.program.functions[method];
        let takes_reference =
            function.parameters.iter().any(|&it| self.program.locals[it].kind == LocalKind::Reference);
        // A custom derivative takes `this` as a value.
        let is_custom = function.has_custom_derivative();
        self.has_receiver(method) && (function.changes_buffers || takes_reference) && !is_custom
    }

    /// A view of the same memory, through which no derivative passes.
    pub fn without_derivative(&mut self, location: &Location) -> Location {
        let detached = |this: &mut Self, values: &[Value]| {
            let each = |&value: &Value| match this.types.holds_floats(this.b.ty(value)) {
                true => this.b.unary(Unary::Detach, value),
                false => value,
            };
            Vec::from_iter(values.iter().map(each))
        };
        let base = match &location.base {
            Base::Leaves(leaves) => Base::Leaves(detached(self, leaves).into()),
            Base::Temporary(leaves) => Base::Temporary(detached(self, leaves).into()),
            &Base::Buffer { buffer, element } => {
                Base::Buffer { buffer: detached(self, &[buffer])[0], element }
            }
            Base::Accessor(accessor) => {
                let operands = accessor.operands.iter().map(|operand| match operand {
                    Operand::Location(receiver) => Operand::Location(self.without_derivative(receiver)),
                    Operand::Values(values) => Operand::Values(detached(self, values)),
                });
                Base::Accessor(Rc::new(Accessor { operands: operands.collect(), ..**accessor }))
            }
            Base::Function(closure) => {
                let variables = closure.variables.iter().map(|it| self.without_derivative(it)).collect();
                return Closure::at(closure.code.clone(), variables, location.ty);
            }
            Base::Components(components) => {
                let (whole, pick) = (self.without_derivative(&components.whole), components.pick.clone());
                Base::Components(Rc::new(Components { whole, pick }))
            }
            on_heap => on_heap.clone(),
        };
        Location { base, ..*location }
    }

    /// Adds the arguments from which [`Self::follow`] finds `location` again.
    pub fn route_to(&mut self, location: &Location, args: &mut Vec<Value>) -> Route {
        let start = match &location.base {
            &Base::Buffer { buffer, element } => {
                args.extend([buffer, element]);
                Start::Buffer(self.b.ty(buffer))
            }
            Base::Accessor(accessor) => {
                let Accessor { getter, setter, ty, .. } = **accessor;
                let operands = accessor.operands.iter().map(|operand| match operand {
                    Operand::Location(receiver) => Passed::Location(self.route_to(receiver, args)),
                    Operand::Values(values) => {
                        args.extend(values);
                        Passed::Values(self.b.types(values))
                    }
                });
                Start::Accessor { getter, setter, operands: operands.collect(), ty }
            }
            Base::Function(closure) => {
                let routes = closure.variables.iter().map(|variable| match variable.base {
                    Base::Field { object, .. } => {
                        args.push(object);
                        Route::to(Start::Box, variable.ty)
                    }
                    _ => self.route_to(variable, args),
                });
                return Route::to(Start::Function(closure.code.clone(), routes.collect()), location.ty);
            }
            Base::Components(components) => {
                let whole = Box::new(self.route_to(&components.whole, args));
                match &components.pick {
                    Pick::Swizzle(picked) => Start::Components(whole, Some(picked.clone())),
                    &Pick::Index(index) => {
                        args.push(index);
                        Start::Components(whole, None)
                    }
                }
            }
            _ => {
                let (values, start): (_, fn(_) -> _) = match self.places(location) {
                    Some(places) => (places, Start::Leaves),
                    None => (self.load(location), Start::Temporary),
                };
                args.extend(&values);
                return Route::to(start(self.b.types(&values)), location.ty);
            }
        };
        args.push(self.row(location));
        args.extend(location.lanes.and_then(|lanes| lanes.one));
        Route { start, first: location.first, vector: location.lanes.map(|lanes| lanes.of), ty: location.ty }
    }

    /// Adds the parameters that take the arguments of [`Self::route_to`].
    pub fn follow(&mut self, route: &Route) -> Location {
        let params =
            |this: &mut Self, types: &[ir::Type]| Vec::from_iter(types.iter().map(|&ty| this.b.param(ty)));
        let base = match route.start {
            Start::Leaves(ref types) => Base::Leaves(params(self, types).into()),
            Start::Temporary(ref types) => Base::Temporary(params(self, types).into()),
            Start::Box => {
                let object = self.b.param(ir::Type::OBJECT);
                return self.in_box(object, route.ty);
            }
            Start::Function(ref code, ref routes) => {
                let variables = code.variables().into_iter().zip(routes).map(|(id, route)| {
                    let variable = self.follow(route);
                    if let Base::Leaves(leaves) | Base::Temporary(leaves) = &variable.base {
                        self.name(id, leaves);
                        if !self.program.locals[id].is_written {
                            self.aliases.freeze(leaves);
                        }
                    }
                    variable
                });
                return Closure::at(code.clone(), variables.collect(), route.ty);
            }
            Start::Buffer(ty) => {
                Base::Buffer { buffer: self.b.param(ty), element: self.b.param(ir::Type::I32) }
            }
            Start::Accessor { getter, setter, ref operands, ty } => {
                let operands = operands.iter().map(|operand| match operand {
                    Passed::Location(receiver) => Operand::Location(self.follow(receiver)),
                    Passed::Values(types) => Operand::Values(params(self, types)),
                });
                Base::Accessor(Rc::new(Accessor { getter, setter, operands: operands.collect(), ty }))
            }
            Start::Components(ref whole, ref swizzle) => {
                let whole = self.follow(whole);
                let pick =
                    swizzle.clone().map_or_else(|| Pick::Index(self.b.param(ir::Type::I32)), Pick::Swizzle);
                Base::Components(Rc::new(Components { whole, pick }))
            }
        };
        let has_row = !matches!(base, Base::Leaves(_) | Base::Temporary(_));
        let row = has_row.then(|| self.b.param(ir::Type::I32));
        let is_one = self.types.scalar(route.ty).is_some();
        let lanes = route.vector.map(|of| Lanes { of, one: is_one.then(|| self.b.param(ir::Type::I32)) });
        Location { base, first: route.first, row, lanes, ty: route.ty }
    }
}
