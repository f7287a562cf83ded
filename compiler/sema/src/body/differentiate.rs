//! Calls to `GpuDiff`.

use super::arguments::{Argument, Call, Callee};
use super::meaning::Meaning;
use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::{Callable, FunctionDeclaration, has_attribute};
use crate::tree::{Expr, ExprKind, FunctionId};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Constant, Mode, Scalar};
use dreamc_syntax::ast;

/// What `GpuDiff` is asked to differentiate.
struct Target {
    /// `None` for a function value.
    function: Option<FunctionId>,
    name: String,
    parameters: Vec<Parameter>,
    result: Type,
    has_reference: bool,
    /// The function value, or the receiver of `value.method`. It stands for the first parameter, and is held constant.
    first: Option<Expr>,
}

struct Parameter {
    name: String,
    ty: Type,
    is_pair: bool,
}

impl<'a> Checker<'a> {
    pub(super) fn named_function(&mut self, written: &'a ast::Expr) -> Option<Callee> {
        match self.meaning(written, Type::ERROR, true) {
            Meaning::Functions(callee) => Some(callee),
            Meaning::Value(value) if value.is_error() => None,
            _ => self.refuse(error(
                codes::BAD_DERIVATIVE_CALL,
                "expected the name of a function",
                written.span,
                "not a declared function",
            )),
        }
    }

    pub(super) fn check_differentiation(
        &mut self,
        name: &ast::Name,
        written: &'a [ast::Argument],
        expected: Type,
        span: Span,
    ) -> Expr {
        let stem = name.text.trim_end_matches(|c: char| c.is_ascii_digit());
        let mut arguments = Argument::list(written);
        let mode = match (stem, written) {
            ("forward", _) => Mode::Forward,
            ("backward", _) => Mode::Backward,
            (_, [ast::Argument { name: None, by_ref: false, value, .. }]) if name.text == "detach" => {
                let value = self.check(value, expected);
                let value = self.settle(value);
                let ty = value.ty;
                return Expr::new(ExprKind::Detach(Box::new(value)), ty, span);
            }
            _ if name.text == "detach" => {
                return self.fail(error(
                    codes::ARGUMENT_COUNT,
                    "`GpuDiff.detach` takes one plain argument",
                    span,
                    "in this call",
                ));
            }
            _ => {
                self.abandon(&mut arguments);
                let diagnostic = error(
                    codes::UNKNOWN_MEMBER,
                    format!("`GpuDiff` has no member `{}`", name.text),
                    name.span,
                    "unknown member",
                );
                return self.fail(suggesting(diagnostic, stem, ["forward", "backward", "detach"]));
            }
        };
        if let Some(named) = arguments.iter().find(|argument| argument.name.is_some()) {
            return self.fail(error(
                codes::ARGUMENT_NAME,
                "`GpuDiff` takes no named arguments",
                named.span,
                "remove the name",
            ));
        }
        let Some(target) = written.first() else {
            return self.fail(error(
                codes::ARGUMENT_COUNT,
                format!("`GpuDiff.{}` needs a function to differentiate", name.text),
                span,
                "none given",
            ));
        };
        arguments.remove(0);
        let meaning = match target.value.kind {
            ast::ExprKind::Lambda(_) => {
                Meaning::Value(self.differentiated_lambda(&target.value, mode, &mut arguments))
            }
            _ => self.meaning(&target.value, Type::ERROR, true),
        };
        let derivative = match meaning {
            Meaning::Functions(callee) => self
                .differentiable_candidates(callee, name, mode, arguments.len(), target.span)
                .and_then(|callee| self.derivative_of_declared(callee, mode, &mut arguments, span)),
            other => {
                let function = self.value_of(other, Type::HOLE, target.span);
                let function = self.readable(function);
                self.derivative_of_value(function, name, mode, &mut arguments, span)
            }
        };
        derivative.unwrap_or_else(|| {
            self.abandon(&mut arguments);
            Expr::error(span)
        })
    }

    /// The number of values that `GpuDiff` passes: `Type.method` takes its receiver as the first.
    fn operand_count(&self, callee: &Callee, callable: Callable) -> usize {
        let declaration = self.declared.function(callable);
        declaration.parameters.len() + usize::from(declaration.has_receiver() && callee.receiver.is_none())
    }

    fn differentiable_candidates(
        &mut self,
        mut callee: Callee,
        called: &ast::Name,
        mode: Mode,
        given: usize,
        span: Span,
    ) -> Option<Callee> {
        let first = callee.candidates[0];
        let (name, declared_at) = (self.callable_name(first), self.declared.function(first).span);
        callee.candidates.retain(|&callable| {
            let FunctionDeclaration { attributes, unit, modifiers, .. } = self.declared.function(callable);
            has_attribute(attributes, "differentiable")
                || self.is_library(unit)
                    && !modifiers.is_extern
                    && !modifiers.is_async
                    && !has_attribute(attributes, "no_derivative")
        });
        let Some(&first) = callee.candidates.first() else {
            let diagnostic = error(
                codes::NOT_MARKED_DIFFERENTIABLE,
                format!("`{name}` is not `@differentiable`"),
                span,
                "differentiated here",
            );
            let is_users = !self.is_library(self.declared.function(first).unit);
            return self.refuse(if is_users {
                diagnostic
                    .label(declared_at, "declared here")
                    .help("add `@differentiable` before its declaration")
            } else {
                diagnostic
            });
        };
        let (count, seeds) = (self.operand_count(&callee, first), usize::from(mode == Mode::Backward));
        let all = std::mem::take(&mut callee.candidates);
        callee.candidates = all
            .into_iter()
            .filter(|&callable| self.operand_count(&callee, callable) + seeds == given)
            .collect();
        let count = if callee.candidates.is_empty() { count } else { given - seeds };
        self.check_operand_count((&name, count), called, mode, given, span).map(|()| callee)
    }

    /// The function, which is written at `span`, has `count` parameters.
    fn check_operand_count(
        &mut self,
        (name, count): (&str, usize),
        called: &ast::Name,
        mode: Mode,
        given: usize,
        span: Span,
    ) -> Option<()> {
        let (stem, seeds) = if mode == Mode::Forward { ("forward", 0) } else { ("backward", 1) };
        let (suffix, has) =
            (&called.text[stem.len()..], format!("`{name}` has {}", counted(count, "parameter")));
        if count + seeds != given {
            let seed = if seeds == 1 { ", then the derivative of the result" } else { "" };
            let message = format!(
                "`GpuDiff.{}` needs {} after the function",
                called.text,
                counted(count + seeds, "argument")
            );
            let diagnostic =
                error(codes::ARGUMENT_COUNT, message, called.span, format!("{given} given")).label(span, has);
            return self.refuse(
                diagnostic.help(format!("pass one for each parameter, `@no_diff` ones included{seed}")),
            );
        }
        if !suffix.is_empty() && suffix.parse() != Ok(count) {
            let message = format!("`GpuDiff.{}` is for a function of {suffix} parameters", called.text);
            let diagnostic =
                error(codes::BAD_DERIVATIVE_CALL, message, called.span, "wrong count").label(span, has);
            return self.refuse(diagnostic.help(format!("write `{stem}{count}`, or just `{stem}`")));
        }
        Some(())
    }

    /// Checks an operand for a parameter of type `hint`, and gives the type within it if it is a pair.
    fn check_operand(&mut self, operand: &mut Argument<'a>, hint: Type) -> Option<Type> {
        let is_call = matches!(operand.written, Some(ast::Expr { kind: ast::ExprKind::Call { .. }, .. }));
        let expected = if is_call { self.library_type("GpuDiffPair", &[hint]) } else { hint };
        self.check_argument(operand, expected);
        self.is_library_type(operand.value.ty, "GpuDiffPair").then(|| self.types().element(operand.value.ty))
    }

    /// Parameters whose types are left out take those of the operands.
    fn differentiated_lambda(
        &mut self,
        written: &'a ast::Expr,
        mode: Mode,
        given: &mut [Argument<'a>],
    ) -> Expr {
        let mut expected = Type::HOLE;
        if self.waits_for_types(written) {
            let count = given.len().saturating_sub(usize::from(mode == Mode::Backward));
            let types =
                given[..count].iter_mut().map(|it| self.check_operand(it, Type::HOLE).unwrap_or(it.value.ty));
            let types: Vec<_> = types.chain([Type::HOLE]).collect();
            expected = self.make(Head::Function, &types);
        }
        self.check(written, expected)
    }

    /// A function's type says nothing of `@no_diff`, so the operands that are pairs are those that vary.
    fn derivative_of_value(
        &mut self,
        function: Expr,
        called: &ast::Name,
        mode: Mode,
        given: &mut Vec<Argument<'a>>,
        span: Span,
    ) -> Option<Expr> {
        let name = self.name_of(function.ty).to_owned();
        if function.is_error() {
            return None;
        } else if self.head(function.ty) != Head::Function {
            let label = format!("this is `{name}`");
            return self.refuse(error(
                codes::BAD_DERIVATIVE_CALL,
                "expected a function",
                function.span,
                label,
            ));
        }
        let types = self.types().arguments(function.ty);
        let (&result, types) = types.split_last()?;
        self.check_operand_count((&name, types.len()), called, mode, given.len(), function.span)?;
        let mut parameters = vec![Parameter { name: String::new(), ty: function.ty, is_pair: false }];
        for (operand, &ty) in given.iter_mut().zip(types) {
            let is_pair = self.check_operand(operand, ty).is_some() && self.carries_derivative(ty);
            parameters.push(Parameter { name: self.name_of(ty).into(), ty, is_pair });
        }
        let has_reference = types.iter().any(|&ty| self.head(ty) == Head::Reference);
        let target =
            Target { function: None, name, parameters, result, has_reference, first: Some(function) };
        self.derivative_call(target, mode, given, span)
    }

    /// Finds the function's instance from the types within the pairs.
    fn differentiated_instance(
        &mut self,
        callee: &Callee,
        operands: &mut [Argument<'a>],
        span: Span,
    ) -> Option<FunctionId> {
        let first = callee.candidates[0];
        let skipped = operands.len() - self.declared.function(first).parameters.len().min(operands.len());
        let mut hints = vec![Type::HOLE; skipped];
        hints.extend(if callee.candidates.len() == 1 {
            self.known_parameters(callee, first)
        } else {
            vec![Type::HOLE; operands.len()]
        });
        let mut values = Vec::new();
        for (operand, hint) in operands.iter_mut().zip(hints) {
            values.push(match self.check_operand(operand, hint) {
                Some(ty) => Expr::zero(ty, operand.span),
                None => operand.value.clone(),
            });
        }
        if values.iter().any(Expr::is_error) {
            return None;
        }
        let receiver = values.drain(..skipped).next().map(|receiver| receiver.ty);
        let owner = callee
            .owner
            .map(|owner| receiver.and_then(|receiver| self.merge(owner, receiver)).unwrap_or(owner));
        let mut call = Call::checked(
            Callee {
                candidates: callee.candidates.clone(),
                owner,
                receiver: None,
                explicit: callee.explicit.clone(),
            },
            values,
            span,
        );
        self.select(&mut call)?.0.function
    }

    fn derivative_of_declared(
        &mut self,
        callee: Callee,
        mode: Mode,
        given: &mut Vec<Argument<'a>>,
        span: Span,
    ) -> Option<Expr> {
        let count = given.len() - usize::from(mode == Mode::Backward);
        let id = self.differentiated_instance(&callee, &mut given[..count], span)?;
        let is_pair = self.paired_parameters(id);
        let function = &self.program.functions[id];
        let locals = || function.parameters.iter().map(|&it| &self.program.locals[it]);
        let parameters = locals().zip(is_pair).map(|(it, is_pair)| Parameter {
            name: it.name.clone(),
            ty: it.ty,
            is_pair,
        });
        let target = Target {
            function: Some(id),
            name: function.name.clone(),
            parameters: parameters.collect(),
            result: function.result,
            has_reference: locals().any(|it| it.is_by_ref()),
            first: callee.receiver,
        };
        self.derivative_call(target, mode, given, span)
    }

    fn derivative_call(
        &mut self,
        target: Target,
        mode: Mode,
        given: &mut Vec<Argument<'a>>,
        span: Span,
    ) -> Option<Expr> {
        let Target { function, name, parameters, result, has_reference, first } = target;
        let varied = parameters.iter().filter(|it| it.is_pair).map(|it| it.ty);
        let with_union = varied.chain([result]).find(|&ty| self.has_floats_in_union(ty));
        let fault = match with_union {
            _ if result == Type::ERROR => return None,
            _ if has_reference => Some((
                format!("`{name}` has a `ref` parameter"),
                "call it from a `@differentiable` function that returns the outcome, and differentiate that",
            )),
            Some(ty) => Some((
                format!("`{}` is not differentiable", self.name_of(ty)),
                "an enum with payloads has no derivative; use a struct or a tuple, or mark the parameter `@no_diff`",
            )),
            None if !self.carries_derivative(result)
                || self.hides_floats(result)
                || self.holds_buffers(result) =>
            {
                Some((
                    format!("`{name}` returns `{}`, which is not differentiable", self.name_of(result)),
                    "return floats, or vectors, structs, tuples or fixed arrays of them",
                ))
            }
            None => None,
        };
        if let Some((message, help)) = fault {
            return self
                .refuse(error(codes::NOT_DIFFERENTIABLE, message, span, "differentiated here").help(help));
        }
        let mut arguments = Vec::from_iter(first);
        let mut is_pair: Vec<_> = parameters.iter().map(|it| it.is_pair).collect();
        is_pair[..arguments.len()].fill(false);
        let mut given = std::mem::take(given).into_iter();
        for Parameter { name, ty, is_pair } in &parameters[arguments.len()..] {
            arguments.push(self.pass_operand(given.next()?, name, *ty, *is_pair, mode));
        }
        for mut seed in given {
            self.check_argument(&mut seed, result);
            // A seed such as `1.0f` serves a `float16` result too, as long as nothing is lost.
            if let (Type::HALF, Some(value)) = (result, seed.value.as_constant().and_then(Constant::as_float))
            {
                let half = Constant::float(Scalar::F16, value);
                if half.as_float() == Some(value) {
                    seed.value = Expr::constant(half, result, seed.span);
                }
            }
            arguments.push(self.pass(seed, result, false));
        }
        let ty = if mode == Mode::Forward { self.pair_of(result) } else { result };
        Some(Expr::new(ExprKind::Differentiate { function, mode, is_pair, arguments }, ty, span))
    }

    fn pass_operand(&mut self, argument: Argument, name: &str, ty: Type, is_pair: bool, mode: Mode) -> Expr {
        let by_ref = is_pair && mode == Mode::Backward;
        let (message, help) = match (is_pair, self.is_library_type(argument.value.ty, "GpuDiffPair")) {
            _ if ty == Type::ERROR => return Expr::error(argument.span),
            (true, true) => {
                let pair = self.pair_of(ty);
                return self.pass(argument, pair, by_ref);
            }
            (false, _) if argument.value.ty == ty => return self.pass(argument, ty, false),
            (false, false) => return self.pass(argument, ty, false),
            (false, true) => (
                format!("`{name}` has no derivative, so it takes a plain value"),
                "pass the value itself, without `GpuDiffPair` or `ref`",
            ),
            // `@no_diff` would also cut these off from an outer derivative, and so stop their training.
            (true, false) if self.holds_buffers(ty) => (
                format!("`{name}` takes a `GpuDiffPair`{}", if by_ref { ", by `ref`" } else { "" }),
                "pair it with its derivative, as in `GpuDiffPair(value, gradients)`; `GpuDiffPair(value)` alone holds it fixed in this call only",
            ),
            (true, false) if by_ref => (
                format!("`{name}` takes a `GpuDiffPair`, by `ref`"),
                "make one with `let pair = GpuDiffPair(value);` and pass `ref pair`, or mark the parameter `@no_diff`",
            ),
            (true, false) => (
                format!("`{name}` takes a `GpuDiffPair`"),
                "pass `GpuDiffPair(value, derivative)`, or mark the parameter `@no_diff`",
            ),
        };
        let label = format!("this is `{}`", self.name_of(argument.value.ty));
        self.fail(error(codes::BAD_DERIVATIVE_CALL, message, argument.span, label).help(help))
    }
}
