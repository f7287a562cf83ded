//! Whole functions: declared ones, constructors, lambdas and futures.

use super::Frame;
use super::arguments::{Argument, Call, Callee};
use crate::checker::{Checker, counted, error};
use crate::codes;
use crate::items::{FunctionDeclaration, Instance, has_attribute};
use crate::tree::{Differentiability, Expr, ExprKind, LocalId, LocalKind, Pattern};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;
use dreamc_syntax::ast::{self, Role};

impl<'a> Checker<'a> {
    pub fn check_function(&mut self, instance: &Instance) {
        let (declaration, Some(id)) = (self.declared.function(instance.callable), instance.function) else {
            return;
        };
        let (span, result) = (declaration.span, instance.signature.result);
        self.here = span;
        for (parameter, &ty) in declaration.parameters.iter().zip(&instance.signature.parameters) {
            if let Some(default) =
                parameter.default.as_ref().filter(|_| instance.arguments.is_empty() || self.notes.is_some())
            {
                self.check_as(default, ty);
            }
        }
        let parameters = self.program.functions[id].parameters.clone();
        let constructed = (declaration.role == Role::Constructor)
            .then(|| self.construct(&declaration, result, &parameters));
        let receiver = declaration.has_receiver().then_some("this");
        let names = receiver
            .into_iter()
            .chain(declaration.parameters.iter().map(|parameter| parameter.name.text.as_str()));
        for (name, &local) in names.zip(&parameters) {
            self.bind(name, local);
        }
        *self.body.frame() =
            Frame { result: Some(result), is_async: declaration.modifiers.is_async, ..Frame::default() };
        let bodies = self.units[declaration.unit].bodies;
        let body = declaration.body.filter(|_| self.is_wanted(instance)).map(|held| bodies.in_full(held));
        self.program.functions[id].body = match (constructed, body) {
            (Some(value), None) => value.returned(),
            (Some(value), Some(block)) => {
                let this = self.add_local("this", span, result, LocalKind::Variable);
                self.bind("this", this);
                self.body.frame().constructed = Some(this);
                let steps = vec![value.bound_to(Pattern::Bind(this)), self.check_block(block)];
                self.local(this, span).returned().after(steps)
            }
            (None, Some(block)) => {
                let body = self.check_block(block);
                let (body, result) = self.infer_result(body, result, span);
                self.program.functions[id].result = result;
                let is_main = declaration.name == "main" && declaration.owner.is_none();
                self.close_body(body, result, is_main || has_attribute(declaration.attributes, "test"), span)
            }
            (None, None) => Expr::zero(result, span).returned(),
        };
        if has_attribute(declaration.attributes, "differentiable") {
            self.within(self.body.context.clone(), |this| this.check_differentiable(instance, id));
        }
    }

    /// A new value whose fields are the header's parameters, their own first values, or zero.
    fn construct(&mut self, constructor: &FunctionDeclaration<'a>, ty: Type, parameters: &[LocalId]) -> Expr {
        let span = constructor.span;
        let Head::Declared(_, id) = self.head(ty) else { return Expr::zero(ty, span) };
        let (declaration, definition) = (self.declared.ty(id), self.definition(ty));
        let given = if constructor.body.is_none() { parameters } else { &[] };
        let fields = self.within(self.context_of_type(ty, &declaration), |this| {
            let fields = declaration.fields.iter().zip(&definition.fields).enumerate();
            let values = fields.map(|(index, (written, field))| match (given.get(index), written.value) {
                (Some(&parameter), _) => this.local(parameter, span),
                (None, Some(value)) => this.check_as(value, field.ty),
                (None, None) => Expr::zero(field.ty, span),
            });
            values.collect()
        });
        Expr::new(ExprKind::Aggregate(fields), ty, span)
    }

    /// Requires that every path returns, where a value is due.
    fn close_body(&mut self, body: Expr, result: Type, is_entry_point: bool, span: Span) -> Expr {
        if body.ty == Type::NEVER || matches!(result, Type::VOID | Type::ERROR) {
            return body;
        }
        let end = Span { start: body.span.end.saturating_sub(1), ..body.span };
        if is_entry_point
            && self.is_library_type(result, "Result")
            && self.is_library_type(self.types().element(result), "Unit")
        {
            let unit = Expr::zero(self.types().element(result), end);
            return self.variant_named(result, "Ok", vec![unit], end).returned().after(vec![body]);
        }
        let message = format!("not every path returns a value of type `{}`", self.name_of(result));
        let diagnostic =
            error(codes::MISSING_RETURN, message, end, "the end can be reached without a `return`");
        self.fail(diagnostic.label(span, "in this function"))
    }

    pub(super) fn check_lambda(&mut self, lambda: &'a ast::Lambda, expected: Type, span: Span) -> Expr {
        let count = lambda.parameters.len();
        let hints = match self.head(expected) {
            Head::Function => self.types().arguments(expected).to_vec(),
            _ => vec![if expected == Type::ERROR { expected } else { Type::HOLE }; count + 1],
        };
        if hints.len() != count + 1 {
            let message = format!("expected a function of {}", counted(hints.len() - 1, "parameter"));
            return self.fail(error(codes::TYPE_MISMATCH, message, span, format!("this lambda has {count}")));
        }
        let result = match (&lambda.result, hints[count]) {
            (Some(written), _) => {
                let result = self.resolve_result(Some(written));
                self.with_host_layers(result)
            }
            (None, hint) if lambda.is_async && self.head(hint) == Head::Future => self.types().element(hint),
            (None, hint) => hint,
        };
        self.body.frames.push(Frame { result: Some(result), is_async: lambda.is_async, ..Frame::default() });
        let (parameters, body) = self.scoped(|this| {
            let parameters = lambda
                .parameters
                .iter()
                .zip(hints)
                .map(|(parameter, hint)| this.lambda_parameter(parameter, hint));
            (parameters.collect::<Vec<_>>(), this.lambda_body(&lambda.body, result))
        });
        let frame = self.body.frames.pop().unwrap_or_default();
        let (body, result) = self.infer_result(body, result, span);
        let body = self.close_body(body, result, false, span);
        let captures: Vec<_> = frame.captures.into_iter().collect();
        if !lambda.is_async {
            return self.lambda(parameters, captures, body, result, span);
        }
        if parameters.iter().any(|&parameter| self.program.locals[parameter].kind == LocalKind::Reference) {
            return self.fail(error(
                codes::BAD_CAPTURE,
                "an `async` lambda cannot take a `ref` parameter",
                span,
                "this lambda",
            ));
        }
        let run = self.lambda(Vec::new(), [&captures[..], &parameters].concat(), body, result, span);
        let future = self.defer(Expr::new(ExprKind::CallValue(vec![run]), result, span), Vec::new());
        let ty = future.ty;
        self.lambda(parameters, captures, future.returned(), ty, span)
    }

    fn lambda_parameter(&mut self, parameter: &'a ast::LambdaParameter, hint: Type) -> LocalId {
        let name = &parameter.name;
        let ty = match &parameter.ty {
            Some(written) => self.resolve_type(written),
            None if self.types().is_open(hint) => self.fail_type(
                error(
                    codes::CANNOT_INFER,
                    format!("cannot infer the type of `{}`", name.text),
                    name.span,
                    "needs a type",
                )
                .help(format!("write it, as in `({}: int) => ..`", name.text)),
            ),
            None if self.head(hint) == Head::Reference => self.types().element(hint),
            None => hint,
        };
        self.declare(name, ty, if parameter.by_ref { LocalKind::Reference } else { LocalKind::Variable })
    }

    fn lambda_body(&mut self, body: &'a ast::Body, result: Type) -> Expr {
        match body {
            ast::Body::Block(block) => self.check_block(block),
            ast::Body::Expr(value) if result == Type::VOID => self.check_effect(value),
            ast::Body::Expr(value) => self.check_return(Some(value), value.span),
        }
    }

    /// Fills the holes of a function's `result` from its `return`s, and converts those to it.
    fn infer_result(&mut self, mut body: Expr, result: Type, span: Span) -> (Expr, Type) {
        if !self.types().is_open(result) {
            return (body, result);
        }
        let mut values = Vec::new();
        body.walk(&mut |expr| {
            if let ExprKind::Return(value) = &expr.kind {
                values.push((**value).clone());
            }
        });
        let common = self.common_type(&values.iter().collect::<Vec<_>>(), result);
        let result = match self.merge(common, result) {
            _ if common == Type::ERROR => common,
            _ if common == Type::NEVER && result == Type::HOLE => Type::VOID,
            Some(merged) => self.require_sizes(merged, span),
            None => match values.iter().find(|value| value.ty != Type::NEVER) {
                Some(value) => self.fail_type(self.mismatch(value, result)),
                None => self.require_sizes(result, span),
            },
        };
        let result = self.fill_holes(result);
        body.walk(&mut |expr| {
            if let ExprKind::Return(value) = &mut expr.kind {
                **value = self.coerce(value.take(), result);
            }
        });
        (body, result)
    }

    fn lambda(
        &mut self,
        parameters: Vec<LocalId>,
        captures: Vec<LocalId>,
        body: Expr,
        result: Type,
        span: Span,
    ) -> Expr {
        let mut parts = Vec::new();
        for &parameter in &parameters {
            let local = &self.program.locals[parameter];
            parts.push(self.passed(local.ty, local.kind == LocalKind::Reference));
        }
        parts.push(result);
        for &captured in &captures {
            self.program.locals[captured].is_captured = true;
        }
        let id = self.add_generated("lambda".into(), span, parameters, result);
        let function = &mut self.program.functions[id];
        function.origin = self.units[self.body.context.unit].origin;
        function.differentiability = Differentiability::Unmarked;
        (function.captures, function.body) = (Some(captures), body);
        Expr::new(ExprKind::Lambda(id), self.make(Head::Function, &parts), span)
    }

    /// A future: the operands of `call` are evaluated now, after `steps`, and the call is made when it
    /// is first awaited.
    pub(super) fn defer(&mut self, mut call: Expr, mut steps: Vec<Expr>) -> Expr {
        let (result, span) = (call.ty, call.span);
        let mut captures = Vec::new();
        let mut capture = |this: &mut Self, value: Expr| {
            let (local, stand_in) = this.temporary(value.ty, value.span);
            captures.push(local);
            steps.push(value.bound_to(Pattern::Bind(local)));
            stand_in
        };
        if let ExprKind::Call(_, operands)
        | ExprKind::CallValue(operands)
        | ExprKind::Intrinsic(_, operands) = &mut call.kind
        {
            for operand in operands {
                if matches!(operand.kind, ExprKind::Reference(_)) {
                    let message = "an `async` call with a `ref` argument must be awaited at once";
                    return self.fail(
                        error(codes::BAD_CAPTURE, message, operand.span, "the future could outlive this")
                            .help("add `.await` to the call"),
                    );
                }
                *operand = capture(self, operand.take());
            }
        }
        let is_done = capture(self, Expr::bool(false, span));
        let outcome = capture(self, Expr::zero(result, span));
        let run = vec![
            outcome.clone().assigned(call, span),
            is_done.clone().assigned(Expr::bool(true, span), span),
        ];
        let once = Expr::choice(is_done, Expr::nothing(span), Expr::statements(run, span), span);
        let function = self.lambda(Vec::new(), captures, outcome.returned().after(vec![once]), result, span);
        Expr { ty: self.make(Head::Future, &[result]), ..function }.after(steps)
    }

    /// A named function as a value: a lambda that calls it.
    pub(super) fn function_value(&mut self, callee: Callee, expected: Type, span: Span) -> Expr {
        let (first, name) = (callee.candidates[0], self.member_name(callee.candidates[0], callee.owner));
        let declaration = self.declared.function(first);
        if declaration.has_receiver()
            || self.head(expected) != Head::Function && self.is_ambiguous_value(&callee)
        {
            let diagnostic =
                error(codes::WRONG_KIND_OF_NAME, format!("`{name}` is not called"), span, "a function");
            return self
                .fail(diagnostic.help("add its arguments in parentheses, or wrap the call in a lambda"));
        }
        let mut types = Vec::new();
        if self.head(expected) == Head::Function && self.is_ambiguous_value(&callee) {
            types = self.types().arguments(expected).to_vec();
            types.pop();
        } else {
            for (written, ty) in declaration.parameters.iter().zip(self.known_parameters(&callee, first)) {
                types.push(self.passed(ty, written.by_ref));
            }
        }
        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        for ty in types {
            if self.types().is_open(ty) {
                return self.cannot_infer(expected, span);
            }
            let by_ref = self.head(ty) == Head::Reference;
            let (ty, kind) = if by_ref {
                (self.types().element(ty), LocalKind::Reference)
            } else {
                (ty, LocalKind::Variable)
            };
            parameters.push(self.add_local("", span, ty, kind));
            arguments.push(Argument {
                by_ref,
                ..Argument::checked(self.local(parameters[arguments.len()], span))
            });
        }
        let call = self.finish_call(Call::new(callee, arguments, span), false);
        let result = if call.ty == Type::NEVER { Type::VOID } else { call.ty };
        self.lambda(parameters, Vec::new(), call.returned(), result, span)
    }

    /// Whether only the expected type can tell which function is meant.
    pub(super) fn is_ambiguous_value(&mut self, callee: &Callee) -> bool {
        let parameters = self.known_parameters(callee, callee.candidates[0]);
        callee.candidates.len() > 1 || parameters.iter().any(|&ty| self.types().is_open(ty))
    }
}
