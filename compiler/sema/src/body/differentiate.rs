//! Calls to `GpuDiff`.

use super::arguments::{Argument, Call, Callee};
use super::meaning::Meaning;
use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::{Callable, FunctionDeclaration, has_attribute};
use crate::tree::{Expr, ExprKind, FunctionId};
use crate::types::{Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Constant, Mode, Scalar};
use dreamc_syntax::ast;

impl<'a> Checker<'a> {
    pub(super) fn named_function(&mut self, written: &'a ast::Expr) -> Option<Callee> {
        match self.meaning(written, Type::ERROR, true) {
            Meaning::Functions(callee) => Some(callee),
            Meaning::Value(value) if value.is_error() => None,
            _ => self.refuse(
                error(
                    codes::BAD_DERIVATIVE_CALL,
                    "expected the name of a function",
                    written.span,
                    "not a declared function",
                )
                .help("derivatives are made while compiling, so a lambda or a variable will not do"),
            ),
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
        let derivative = self.named_function(&target.value).and_then(|callee| {
            let callee = self.differentiable_candidates(callee, name, mode, arguments.len(), target.span)?;
            self.derivative_call(callee, mode, &mut arguments, span)
        });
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
        let (first, stem) =
            (callee.candidates[0], if mode == Mode::Forward { "forward" } else { "backward" });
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
        let suffix = &called.text[stem.len()..];
        let all = std::mem::take(&mut callee.candidates);
        callee.candidates = all
            .into_iter()
            .filter(|&callable| self.operand_count(&callee, callable) + seeds == given)
            .collect();
        let has = format!("`{name}` has {}", counted(count, "parameter"));
        if callee.candidates.is_empty() {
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
        if !suffix.is_empty() && suffix.parse() != Ok(given - seeds) {
            let message = format!("`GpuDiff.{}` is for a function of {suffix} parameters", called.text);
            let diagnostic =
                error(codes::BAD_DERIVATIVE_CALL, message, called.span, "wrong count").label(span, has);
            return self
                .refuse(diagnostic.help(format!("write `{stem}{}`, or just `{stem}`", given - seeds)));
        }
        Some(callee)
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
            let is_call = matches!(operand.written, Some(ast::Expr { kind: ast::ExprKind::Call { .. }, .. }));
            let expected = if is_call { self.library_type("GpuDiffPair", &[hint]) } else { hint };
            self.check_argument(operand, expected);
            let (ty, at) = (operand.value.ty, operand.span);
            values.push(if self.is_library_type(ty, "GpuDiffPair") {
                Expr::zero(self.types().element(ty), at)
            } else {
                operand.value.clone()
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

    fn derivative_call(
        &mut self,
        callee: Callee,
        mode: Mode,
        given: &mut Vec<Argument<'a>>,
        span: Span,
    ) -> Option<Expr> {
        let count = given.len() - usize::from(mode == Mode::Backward);
        let function = self.differentiated_instance(&callee, &mut given[..count], span)?;
        let (name, result) =
            (self.program.functions[function].name.clone(), self.program.functions[function].result);
        let parameters = self.program.functions[function].parameters.clone();
        let is_union =
            |this: &mut Self, ty| this.types().kind(ty) == Some(Kind::Union) && this.carries_derivative(ty);
        let mut is_pair = self.paired_parameters(function);
        let varied = parameters
            .iter()
            .zip(&is_pair)
            .filter(|(_, is_pair)| **is_pair)
            .map(|(&parameter, _)| self.program.locals[parameter].ty);
        let with_union = varied
            .chain([result])
            .collect::<Vec<_>>()
            .into_iter()
            .find(|&ty| self.reaches(ty, Self::inline_parts, is_union));
        let fault = match with_union {
            _ if result == Type::ERROR => return None,
            _ if parameters.iter().any(|&parameter| self.program.locals[parameter].is_by_ref()) => Some((
                format!("`{name}` has a `ref` parameter"),
                "call it from a `@differentiable` function that returns the outcome, and differentiate that",
            )),
            Some(ty) => Some((
                format!("`{}` is not differentiable", self.name_of(ty)),
                "an enum with payloads has no derivative; use a struct or a tuple",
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
        // The receiver of `value.method` is held constant.
        let mut arguments = Vec::from_iter(callee.receiver);
        is_pair[..arguments.len()].fill(false);
        let mut given = std::mem::take(given).into_iter();
        for index in arguments.len()..parameters.len() {
            let parameter = &self.program.locals[parameters[index]];
            let (name, ty) = (parameter.name.clone(), parameter.ty);
            arguments.push(self.pass_operand(given.next()?, &name, ty, is_pair[index], mode));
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
