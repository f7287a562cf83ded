//! Calls, and how each kind of argument is passed.

use crate::alias::Held;
use crate::closure::Code;
use crate::function::Lowering;
use crate::location::Location;
use crate::program::{Environment, Instance};
use dreamc_ir::{self as ir, Compare, Op, Scalar, Value};
use dreamc_sema::tree::{Expr, ExprKind, FunctionId, LocalId, LocalKind};
use dreamc_sema::types::Type;

#[derive(Clone)]
pub(crate) enum Operand {
    Values(Vec<Value>),
    Location(Location),
}

/// An argument on its way to a call.
enum Pending {
    ByValue(Held),
    ByRef(Location),
}

enum Callee {
    Known(FunctionId),
    /// A function value of this type.
    Value(Type),
    Runtime(Op),
}

fn references(operands: &[Operand]) -> Vec<Location> {
    let location =
        |operand: &Operand| if let Operand::Location(it) = operand { Some(it.clone()) } else { None };
    operands.iter().filter_map(location).collect()
}

impl Lowering<'_, '_> {
    pub fn has_receiver(&self, function: FunctionId) -> bool {
        let first = self.program.functions[function].parameters.first();
        first.is_some_and(|&first| self.program.locals[first].kind == LocalKind::Receiver)
    }

    fn evaluate(&mut self, argument: &Expr) -> Pending {
        if matches!(argument.kind, ExprKind::Reference(_)) {
            return Pending::ByRef(self.locate(argument));
        }
        if let Some(function) = self.known_function(argument) {
            return Pending::ByRef(function);
        }
        let values = self.expr(argument);
        Pending::ByValue(self.hold(values))
    }

    fn pass(&mut self, id: FunctionId, position: usize, operand: Operand) -> Pending {
        let parameter = &self.program.locals[self.program.functions[id].parameters[position]];
        let values = match operand {
            Operand::Location(location)
                if parameter.is_by_ref()
                    || position == 0 && location.is_in_buffer() && self.could_see_changes(id) =>
            {
                return Pending::ByRef(location);
            }
            Operand::Location(location) => self.load(&location),
            Operand::Values(values) => values,
        };
        Pending::ByValue(self.hold(values))
    }

    pub fn call(&mut self, id: FunctionId, arguments: &[Expr]) -> Vec<Value> {
        let (program, function) = (self.program, &self.program.functions[id]);
        let each = |(position, (argument, &parameter)): (usize, (&Expr, &LocalId))| {
            if program.locals[parameter].is_by_ref() || position == 0 && self.could_see_changes(id) {
                let location = self.locate(argument);
                return self.pass(id, position, Operand::Location(location));
            }
            self.evaluate(argument)
        };
        let pending = arguments.iter().zip(&function.parameters).enumerate().map(each).collect();
        self.invoke(Callee::Known(id), pending, function.result)
    }

    /// A call whose operands have been evaluated.
    pub fn call_with(&mut self, id: FunctionId, operands: Vec<Operand>) -> Vec<Value> {
        let pending =
            operands.into_iter().enumerate().map(|(position, it)| self.pass(id, position, it)).collect();
        self.invoke(Callee::Known(id), pending, self.program.functions[id].result)
    }

    pub fn call_value(&mut self, operands: &[Expr], result: Type) -> Vec<Value> {
        let pending: Vec<_> = operands.iter().map(|operand| self.evaluate(operand)).collect();
        let callee = match &pending[0] {
            Pending::ByRef(function) if let Some(closure) = function.closure() => {
                Callee::Known(closure.code.lambda)
            }
            _ => Callee::Value(operands[0].ty),
        };
        self.invoke(callee, pending, result)
    }

    /// A call to the runtime, which may write anywhere.
    pub fn call_unknown(&mut self, op: Op, operands: &[Expr], result: Type) -> Vec<Value> {
        let pending = operands.iter().map(|operand| self.evaluate(operand)).collect();
        self.invoke(Callee::Runtime(op), pending, result)
    }

    fn invoke(&mut self, callee: Callee, pending: Vec<Pending>, result: Type) -> Vec<Value> {
        if !matches!(callee, Callee::Known(id) if !self.program.functions[id].writes_outside) {
            self.aliases.note_outside_write();
        }
        for argument in &pending {
            if let Pending::ByRef(location) = argument {
                self.note_write(location);
            }
        }
        let released = pending.into_iter().rev().map(|argument| match argument {
            Pending::ByValue(held) => Operand::Values(self.release(held)),
            Pending::ByRef(location) => Operand::Location(location),
        });
        let mut operands: Vec<_> = released.collect();
        operands.reverse();
        let references = references(&operands);
        let may_be_shared = references.iter().any(|it| self.must_stay_in_place(it, None, &references));
        match callee {
            Callee::Value(ty) if may_be_shared => {
                self.call_any_of(&self.lambdas_of(ty), ty, &operands, result)
            }
            _ => self.emit_with(callee, operands, result),
        }
    }

    /// A function value cannot follow a route, so this finds out which lambda it is, and calls that.
    fn call_any_of(
        &mut self,
        lambdas: &[FunctionId],
        ty: Type,
        operands: &[Operand],
        result: Type,
    ) -> Vec<Value> {
        let (Some((&lambda, others)), Operand::Values(value)) = (lambdas.split_first(), &operands[0]) else {
            return self.emit_with(Callee::Value(ty), operands.to_vec(), result);
        };
        let address = self.address_of(Code::alone(self.program, lambda));
        let is_it = self.b.value(Op::Compare(Compare::Equal), &[value[0], address], Scalar::Bool);
        let mut direct = operands.to_vec();
        direct[0] = Operand::Values(value[1..].to_vec());
        self.choose(
            is_it,
            result,
            |this| this.emit_with(Callee::Known(lambda), direct, result),
            |this| this.call_any_of(others, ty, operands, result),
        )
    }

    fn emit_with(&mut self, callee: Callee, operands: Vec<Operand>, result: Type) -> Vec<Value> {
        let known = if let Callee::Known(id) = callee { Some(id) } else { None };
        // A lambda's environment comes before its parameters.
        let skipped = usize::from(known.is_some_and(|id| self.program.functions[id].captures.is_some()));
        let references = references(&operands);
        let (mut args, mut copied, mut routes) = (Vec::new(), Vec::new(), Vec::new());
        let mut environment = match known {
            Some(lambda) if skipped == 1 => Environment::OnHeap(Code::alone(self.program, lambda)),
            _ => Environment::None,
        };
        for (position, operand) in operands.into_iter().enumerate() {
            match operand {
                Operand::Values(values) => args.extend(values),
                Operand::Location(lambda) if position < skipped => {
                    environment = Environment::Passed(self.route_to(&lambda, &mut args));
                }
                Operand::Location(function) if function.closure().is_some() => match known {
                    Some(callee)
                        if self.may_specialize(callee)
                            && !self.needs_no_derivative(&function, callee, position - skipped, true) =>
                    {
                        let function = self.for_custom_derivative(function, callee, position - skipped);
                        routes.push((position - skipped, self.route_to(&function, &mut args)));
                    }
                    _ => args.extend(self.load(&function)),
                },
                Operand::Location(location) if known.is_some() && self.is_on_device(&location) => {
                    routes.push((position - skipped, self.route_to(&location, &mut args)));
                }
                Operand::Location(location)
                    if known.is_some() && self.must_stay_in_place(&location, known, &references) =>
                {
                    // An index out of range panics here, whether or not the callee uses it.
                    self.load(&location);
                    routes.push((position - skipped, self.route_to(&location, &mut args)));
                }
                Operand::Location(location) => args.extend(self.lend(location, &mut copied)),
            }
        }
        let op = match callee {
            Callee::Known(function) => Op::Call(self.instance(Instance { function, environment, routes })),
            Callee::Value(_) => Op::CallIndirect,
            Callee::Runtime(op) => op,
        };
        let values = self.emit_call(op, args, result);
        for (location, places) in copied {
            let values = self.read_places(&places, location.ty);
            self.store(&location, &values);
        }
        values
    }

    /// The places of a `ref` argument. What has none, like a property, is copied in and out.
    fn lend(&mut self, location: Location, copied: &mut Vec<(Location, Vec<Value>)>) -> Vec<Value> {
        self.places(&location).unwrap_or_else(|| {
            let values = self.load(&location);
            let places = self.spill(values);
            copied.push((location, places.clone()));
            places
        })
    }

    /// The leaves of a value that has a place for each.
    pub fn read_places(&mut self, places: &[Value], ty: Type) -> Vec<Value> {
        let leaves = self.leaves(ty);
        let read = |(&place, leaf): (&Value, &ir::Type)| {
            if leaf.as_place().is_some() { place } else { self.b.get(place) }
        };
        places.iter().zip(leaves).map(read).collect()
    }

    /// A new place for each leaf of `ty` that is one.
    pub fn output_places(&mut self, ty: Type) -> Vec<Value> {
        self.leaves(ty)
            .iter()
            .filter(|leaf| leaf.as_place().is_some())
            .map(|&leaf| self.temporary(leaf))
            .collect()
    }

    pub fn scalar_leaves(&self, ty: Type) -> Vec<ir::Type> {
        self.leaves(ty).iter().copied().filter(|leaf| leaf.as_place().is_none()).collect()
    }

    /// The leaves of `ty`, each drawn from `places` or from `scalars`.
    pub fn interleave(&self, ty: Type, places: Vec<Value>, scalars: &[Value]) -> Vec<Value> {
        let (mut places, mut scalars) = (places.into_iter(), scalars.iter().copied());
        self.leaves(ty)
            .iter()
            .filter_map(|leaf| if leaf.as_place().is_some() { places.next() } else { scalars.next() })
            .collect()
    }

    pub fn emit_call(&mut self, op: Op, mut args: Vec<Value>, result: Type) -> Vec<Value> {
        let (outputs, types) = (self.output_places(result), self.scalar_leaves(result));
        args.extend(&outputs);
        let scalars = self.b.emit(op, &args, &types);
        self.interleave(result, outputs, &scalars)
    }
}
