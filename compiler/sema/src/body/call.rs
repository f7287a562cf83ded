//! Calls, once it is known what is called.

use super::arguments::{Argument, Call, Callee, Resolved, positions};
use super::meaning::Meaning;
use crate::checker::{Checker, error};
use crate::codes;
use crate::items::{Item, has_attribute};
use crate::tree::{Expr, ExprKind};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast::{self, Role};

/// The library's functions that never return.
const DIVERGING: &[&str] = &["System.panic", "System.exit", "Assert.fail"];

impl<'a> Checker<'a> {
    /// If `is_awaited`, the result is that of the future which the call gives.
    pub(super) fn check_call(
        &mut self,
        callee: &'a ast::Expr,
        written: &'a [ast::Argument],
        expected: Type,
        is_awaited: bool,
        span: Span,
    ) -> Expr {
        let mut arguments = Argument::list(written);
        let callee = match self.meaning(callee, expected, true) {
            Meaning::Functions(functions) if functions.receiver.is_none() => {
                self.without_receiver(functions, callee.span)
            }
            Meaning::Functions(functions) => Some(functions),
            Meaning::Type(ty) => self.constructors(ty, callee.span),
            Meaning::Dispatch(shader) => return self.check_dispatch(shader, arguments, is_awaited, span),
            other => {
                let value = match other {
                    Meaning::Variant(ty, index) => self.check_variant(ty, index, arguments, expected, span),
                    Meaning::Differentiation(name) => {
                        self.check_differentiation(name, written, expected, span)
                    }
                    Meaning::Property(value)
                        if written.is_empty() && self.head(value.ty) != Head::Function =>
                    {
                        self.readable(Expr { span, ..value })
                    }
                    Meaning::Enqueue(shader) => self.check_enqueue(shader, arguments, span),
                    Meaning::Encode(shader) => self.check_encode(shader, arguments, span),
                    other => {
                        let function = self.value_of(other, Type::HOLE, callee.span);
                        let function = self.readable(function);
                        self.call_value(function, arguments, span)
                    }
                };
                return if is_awaited { self.awaited(value) } else { value };
            }
        };
        match callee {
            Some(callee) => {
                if let [only] = written
                    && has_attribute(self.declared.function(callee.candidates[0]).attributes, "debugging")
                {
                    self.body.shown = Some(only.value.span);
                }
                self.finish_call(Call { expected, ..Call::new(callee, arguments, span) }, is_awaited)
            }
            None => {
                self.abandon(&mut arguments);
                Expr::error(span)
            }
        }
    }

    /// Keeps the `static` ones of the functions named by `Type.name`.
    pub(super) fn without_receiver(&mut self, mut callee: Callee, span: Span) -> Option<Callee> {
        let name = self.member_name(callee.candidates[0], callee.owner);
        callee.candidates.retain(|&callable| !self.declared.function(callable).has_receiver());
        if callee.candidates.is_empty() {
            let diagnostic = error(
                codes::WRONG_KIND_OF_NAME,
                format!("`{name}` is not `static`"),
                span,
                "this names the type",
            );
            return self.refuse(diagnostic.help("call it on a value of that type"));
        }
        Some(callee)
    }

    pub(super) fn constructors(&mut self, ty: Type, span: Span) -> Option<Callee> {
        let head = self.head(ty);
        let usable = self.members(head, "constructor").iter().filter(|entry| self.may_use(head, entry));
        let mut candidates: Vec<_> = usable.filter_map(|entry| entry.item.function()).collect();
        candidates.retain(|&callable| self.has_member(ty, Item::Function(callable)));
        if ty == Type::ERROR || !candidates.is_empty() {
            return (ty != Type::ERROR).then(|| Callee::of_type(candidates, ty));
        }
        let name = self.name_of(ty);
        let diagnostic =
            error(codes::NOT_CALLABLE, format!("`{name}` has no constructor"), span, "cannot be called");
        self.refuse(match head {
            Head::Declared(Kind::Enum | Kind::Union, _) => diagnostic.help("name one of its variants"),
            Head::Scalar(_) | Head::Char => diagnostic.help(format!("a cast is written `({name})value`")),
            Head::Buffer => diagnostic.help("use `device.buffer_from(..)` or `device.buffer_alloc<T>(n)`"),
            _ => diagnostic,
        })
    }

    fn call_value(&mut self, function: Expr, mut arguments: Vec<Argument<'a>>, span: Span) -> Expr {
        if self.head(function.ty) != Head::Function {
            self.abandon(&mut arguments);
            let message = format!("`{}` is not a function", self.name_of(function.ty));
            return if function.is_error() {
                function
            } else {
                self.fail(error(codes::NOT_CALLABLE, message, function.span, "cannot be called"))
            };
        }
        let mut types = self.types().arguments(function.ty).to_vec();
        let result = types.pop().unwrap_or(Type::VOID);
        if let Err(diagnostic) =
            positions(self.name_of(function.ty), &vec![""; types.len()], types.len(), &arguments, span)
        {
            return self.fail(*diagnostic);
        }
        let mut operands = vec![function];
        for (mut argument, ty) in arguments.into_iter().zip(types) {
            let by_ref = self.head(ty) == Head::Reference;
            let ty = if by_ref { self.types().element(ty) } else { ty };
            self.check_argument(&mut argument, ty);
            operands.push(self.pass(argument, ty, by_ref));
        }
        Expr::new(ExprKind::CallValue(operands), result, span)
    }

    pub(super) fn finish_call(&mut self, call: Call<'a>, is_awaited: bool) -> Expr {
        let span = call.span;
        match self.resolve(call) {
            Some(resolved) => self.build_call(resolved, is_awaited, span),
            None => Expr::error(span),
        }
    }

    pub(super) fn build_call(&mut self, resolved: Resolved, is_awaited: bool, span: Span) -> Expr {
        let Resolved { instance, steps, arguments } = resolved;
        let declaration = self.declared.function(instance.callable);
        if declaration.is_shader() {
            let diagnostic = error(
                codes::SHADER_CALLED,
                format!("the shader `{}` cannot be called", declaration.name),
                span,
                "called here",
            );
            return self.fail(diagnostic.help(format!(
                "run it with `GpuShaders.{}.dispatch(..)`, or move its code to a helper",
                declaration.name
            )));
        }
        if self.types().is_open(instance.signature.result) {
            let message = format!(
                "cannot infer the sizes of the result of `{}`, since it calls itself",
                declaration.name
            );
            return self.fail(
                error(codes::CANNOT_INFER, message, span, "called here")
                    .help("write the sizes in its result type"),
            );
        }
        if let Some(size) = self.size_named_by(instance.callable, declaration.attributes, "constant") {
            let value = self.types().constant(instance.arguments[size]).unwrap_or_default();
            return self.known_size(value, arguments.into_iter().next(), span);
        }
        let mut call = match instance.function {
            Some(function) => Expr::new(ExprKind::Call(function, arguments), instance.signature.result, span),
            None => self.build_extern(&instance, arguments, span),
        };
        if declaration.modifiers.is_async {
            return if is_awaited { call.after(steps) } else { self.defer(call, steps) };
        }
        call = call.after(steps);
        if self.is_library(declaration.unit) && call.ty == Type::VOID {
            if has_attribute(declaration.attributes, "debugging") {
                call = Expr::new(ExprKind::Debugging(Box::new(call)), Type::VOID, span);
            }
            if DIVERGING.contains(&self.callable_name(instance.callable).as_str()) {
                call.ty = Type::NEVER;
            }
        }
        if is_awaited { self.awaited(call) } else { call }
    }

    /// A call that the compiler makes, for which the library should have `candidates`.
    pub(super) fn library_call(
        &mut self,
        name: &str,
        callee: Callee,
        arguments: Vec<Expr>,
        is_awaited: bool,
        span: Span,
    ) -> Expr {
        if arguments.iter().chain(&callee.receiver).any(Expr::is_error) {
            return Expr::error(span);
        }
        if callee.candidates.is_empty() {
            return self.fail(Diagnostic::internal(span, format!("the library lacks `{name}`")));
        }
        self.finish_call(Call::checked(callee, arguments, span), is_awaited)
    }

    pub fn call_library(&mut self, name: &str, arguments: Vec<Expr>, span: Span) -> Expr {
        self.library_call(name, Callee::free(self.library_functions(name)), arguments, false, span)
    }

    pub fn call_method(&mut self, receiver: Expr, name: &str, arguments: Vec<Expr>, span: Span) -> Expr {
        let candidates = self.functions_of(self.head(receiver.ty), name, |function| {
            function.role == Role::Method && function.has_receiver()
        });
        if candidates.is_empty() && !receiver.is_error() {
            return self.no_member(receiver.ty, &ast::Name { text: name.into(), span });
        }
        self.library_call(name, Callee::method(candidates, receiver), arguments, false, span)
    }

    pub(super) fn call_constructor(&mut self, ty: Type, arguments: Vec<Expr>, span: Span) -> Expr {
        let candidates = self.functions_of(self.head(ty), "constructor", |_| true);
        self.library_call("constructor", Callee::of_type(candidates, ty), arguments, false, span)
    }

    /// Stops the program on the host, and does nothing in a shader.
    pub(super) fn no_arm_matched(&mut self, span: Span) -> Expr {
        let system = self.library_type("System", &[]);
        let callee = Callee::of_type(self.functions_of(self.head(system), "panic", |_| true), system);
        let panic = self.library_call(
            "System.panic",
            callee,
            vec![Expr::text("the value is none of its enum's variants", span)],
            false,
            span,
        );
        Expr::new(ExprKind::Debugging(Box::new(panic)), Type::NEVER, span)
    }
}
