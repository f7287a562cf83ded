//! Lambdas, and the variables that they use.
//!
//! A lambda stays a [`Closure`] for as long as it is only bound, passed, captured and called. That is no value of the
//! IR: its code is part of a route, and its variables are passed as `ref`s are. Any other use makes it an address and
//! an object on the heap, which only the host has.

use crate::function::Lowering;
use crate::location::{Base, Location};
use crate::program::{Environment, Instance};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{self as ir, HeapLayoutId, Op, Value};
use dreamc_sema::tree::{Expr, ExprKind, FunctionId, LocalId, LocalKind};
use dreamc_sema::types::{Head, Type};
use dreamc_sema::{Program, codes};
use std::rc::Rc;

/// The lambdas and variables within one closure. Lambdas that capture two others can double it each time.
const LARGEST_CLOSURE: usize = 256;

/// What is known of a function value while compiling.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Code {
    pub lambda: FunctionId,
    /// Its captures, with the code of those that are known functions.
    pub captures: Vec<(LocalId, Option<Rc<Code>>)>,
}

impl Code {
    /// A lambda that knows nothing of the functions that it captures.
    pub fn alone(program: &Program, lambda: FunctionId) -> Rc<Self> {
        let captures = program.functions[lambda].captures.iter().flatten();
        Rc::new(Self { lambda, captures: captures.map(|&id| (id, None)).collect() })
    }

    /// The variables that it uses, and that the functions which it captures do.
    pub fn variables(&self) -> Vec<LocalId> {
        let each =
            |(id, code): &(LocalId, Option<Rc<Code>>)| code.as_ref().map_or(vec![*id], |it| it.variables());
        self.captures.iter().flat_map(each).collect()
    }

    fn functions(&self) -> impl Iterator<Item = &Code> {
        self.captures.iter().filter_map(|(_, code)| code.as_deref())
    }

    fn size(&self) -> usize {
        self.captures.len() + self.functions().map(Self::size).sum::<usize>()
    }

    /// A variable that a call may assign to, and the lambda that does.
    pub fn assignment(&self, program: &Program) -> Option<(LocalId, FunctionId)> {
        let own = program.functions[self.lambda].assigned.first().map(|&id| (id, self.lambda));
        own.or_else(|| self.functions().find_map(|code| code.assignment(program)))
    }
}

pub(crate) struct Closure {
    pub code: Rc<Code>,
    /// Where each of [`Code::variables`] is.
    pub variables: Vec<Location>,
}

impl Closure {
    pub fn at(code: Rc<Code>, variables: Vec<Location>, ty: Type) -> Location {
        let base = Base::Function(Rc::new(Self { code, variables }));
        Location { base, first: 0, row: None, lanes: None, ty }
    }

    pub fn each_variable(&self) -> impl Iterator<Item = (LocalId, &Location)> {
        self.code.variables().into_iter().zip(&self.variables)
    }
}

impl Location {
    pub fn closure(&self) -> Option<&Rc<Closure>> {
        if let Base::Function(closure) = &self.base { Some(closure) } else { None }
    }
}

impl Lowering<'_, '_> {
    /// The function that `expr` is, if that is known now. Finding it has no effect.
    pub fn known_function(&mut self, expr: &Expr) -> Option<Location> {
        match expr.kind {
            _ if self.types.head(expr.ty) != Head::Function => None,
            ExprKind::Lambda(lambda) => Some(self.close_over(lambda, expr.ty)),
            ExprKind::Local(id) => Some(&self.variables[&id]).filter(|it| it.closure().is_some()).cloned(),
            ExprKind::Global(id) if !self.program.globals[id].is_written => {
                let program = self.program;
                match &program.functions[program.globals[id].initializer].body.kind {
                    ExprKind::Return(value) if matches!(value.kind, ExprKind::Lambda(_)) => {
                        self.known_function(value)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub fn close_over(&mut self, lambda: FunctionId, ty: Type) -> Location {
        let (program, mut size) = (self.program, 0);
        let (mut captures, mut variables) = (Vec::new(), Vec::new());
        for &id in program.functions[lambda].captures.iter().flatten() {
            let location = self.variables[&id].clone();
            size += location.closure().map_or(0, |it| it.code.size());
            let code = match location.closure() {
                Some(closure) if size <= LARGEST_CLOSURE => {
                    variables.extend_from_slice(&closure.variables);
                    Some(closure.code.clone())
                }
                Some(_) => {
                    variables.push(self.value_at(&location));
                    None
                }
                None => {
                    variables.push(location);
                    None
                }
            };
            captures.push((id, code));
        }
        Closure::at(Rc::new(Code { lambda, captures }), variables, ty)
    }

    /// What `location` holds now.
    pub fn value_at(&mut self, location: &Location) -> Location {
        let values = self.load(location);
        self.location(Base::Temporary(values.into()), location.ty)
    }

    /// Gives a lambda's body the variables that it captures.
    pub fn open(&mut self, closure: &Closure) {
        let mut variables = closure.variables.iter().cloned();
        for (id, code) in &closure.code.captures {
            let location = match code {
                None => variables.next(),
                Some(code) => {
                    let own = variables.by_ref().take(code.variables().len()).collect();
                    Some(Closure::at(code.clone(), own, self.program.locals[*id].ty))
                }
            };
            self.variables.extend(location.map(|location| (*id, location)));
        }
    }

    /// The same function, with the values that its variables have now. `taker` runs it again, or elsewhere, so that
    /// an assignment to one would be repeated or lost.
    pub fn with_values(&mut self, function: &Location, taker: &str) -> Location {
        let Some(closure) = function.closure() else { return function.clone() };
        if let Some((variable, lambda)) = closure.code.assignment(self.program) {
            let name = &self.program.locals[variable].name;
            let message = format!("{taker} cannot take a lambda that assigns to `{name}`");
            let error = Diagnostic::error(codes::BAD_CAPTURE, message).label(
                self.program.functions[lambda].span,
                format!("this changes `{name}`, which is not its own"),
            );
            self.refuse(error.help("return the new value instead"));
        }
        let variables = closure.variables.iter().map(|variable| match variable.base {
            // Another function value may change what is in a box.
            Base::Field { .. } => variable.clone(),
            _ => self.value_at(variable),
        });
        Closure::at(closure.code.clone(), variables.collect(), function.ty)
    }

    pub fn refuse_unknown_function(&mut self, taker: &str) {
        let message = format!("{taker} needs a function that is known while compiling");
        let error = Diagnostic::error(codes::UNKNOWN_FUNCTION, message)
            .label(self.b.span, "this takes a function that is chosen while the program runs");
        self.refuse(error.help(
            "pass a function's name or a lambda, through parameters and variables that are never assigned",
        ));
    }

    /// An environment holds a box for each variable that changes, and a copy of each other one.
    fn environment_layout(&mut self, code: &Code) -> HeapLayoutId {
        let leaves = |id: LocalId| match &self.program.locals[id] {
            local if local.is_written => &[ir::Type::OBJECT],
            local => self.leaves(local.ty),
        };
        let leaves: Vec<_> = code.variables().into_iter().flat_map(leaves).copied().collect();
        self.whole.heap_layout(&leaves)
    }

    pub fn in_box(&mut self, object: Value, ty: Type) -> Location {
        let layout = self.whole.heap_layout(self.leaves(ty));
        self.location(Base::Field { object, layout }, ty)
    }

    pub fn new_box(&mut self, values: &[Value], ty: Type) -> Value {
        let layout = self.whole.heap_layout(self.leaves(ty));
        self.new_object(layout, values)
    }

    /// Adds the parameter that takes an environment on the heap.
    pub fn take_environment(&mut self, code: &Rc<Code>) -> Closure {
        let (object, layout) = (self.b.param(ir::Type::OBJECT), self.environment_layout(code));
        let (mut first, mut variables) = (0, Vec::new());
        for id in code.variables() {
            let local = &self.program.locals[id];
            let ty = if local.is_written { Type::STRING } else { local.ty };
            let held = Location { first, ..self.location(Base::Field { object, layout }, ty) };
            let values = self.load(&held);
            first += values.len();
            variables.push(match local.is_written {
                true => self.in_box(values[0], local.ty),
                false => self.location(Base::Leaves(values.into()), ty),
            });
        }
        Closure { code: code.clone(), variables }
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

    pub fn address_of(&mut self, code: Rc<Code>) -> Value {
        let (function, environment) = (code.lambda, Environment::OnHeap(code));
        let function = self.instance(Instance { function, environment, routes: Vec::new() });
        self.b.value(Op::FunctionAddress(function), &[], ir::Type::U64)
    }

    /// A function value: an address and an environment.
    pub fn function_value(&mut self, closure: &Closure) -> Vec<Value> {
        let (program, lambda) = (self.program, closure.code.lambda);
        // A call with `ref`s may have to tell the lambda from its address, so such a lambda has only one.
        let takes_reference =
            program.functions[lambda].parameters.iter().any(|&it| program.locals[it].is_by_ref());
        let (code, variables) = if takes_reference {
            let outer = std::mem::take(&mut self.variables);
            self.open(closure);
            let (captured, code) =
                (std::mem::replace(&mut self.variables, outer), Code::alone(program, lambda));
            let variables = code.variables().iter().map(|id| captured[id].clone()).collect();
            (code, variables)
        } else {
            (closure.code.clone(), closure.variables.clone())
        };
        let mut values = Vec::new();
        for (id, location) in code.variables().into_iter().zip(variables) {
            values.extend(self.shared(id, &location));
        }
        let layout = self.environment_layout(&code);
        let environment =
            if values.is_empty() { self.b.zero(ir::Item::Object) } else { self.new_object(layout, &values) };
        vec![self.address_of(code), environment]
    }

    /// What an environment on the heap holds for a variable.
    fn shared(&mut self, id: LocalId, location: &Location) -> Vec<Value> {
        let local = &self.program.locals[id];
        match location.base {
            Base::Field { object, .. } => return vec![object],
            _ if local.is_by_ref() => {
                let what = match local.kind {
                    LocalKind::Receiver => "the `this` of a struct that changes".to_owned(),
                    _ => format!("the `ref` parameter `{}`", local.name),
                };
                let error = Diagnostic::error(
                    codes::BAD_CAPTURE,
                    format!("a lambda that is kept cannot capture {what}"),
                )
                .label(self.b.span, "this keeps the lambda, which could then outlive the call");
                self.refuse(error.help("copy what the lambda needs into a variable first"));
            }
            Base::Leaves(_) if local.is_written => _ = self.whole.escaped.insert(id),
            _ => {}
        }
        let values = self.load(location);
        if local.is_written { vec![self.new_box(&values, local.ty)] } else { values }
    }
}
