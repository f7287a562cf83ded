//! The signatures of differentiation: `GpuDiff` calls, `@differentiable` and custom derivatives.

use super::meaning::Meaning;
use super::overload::{Argument, Call, Callee};
use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::{Callable, Cooperative, FunctionDeclaration, Instance, attribute, has_attribute};
use crate::tree::{Differentiability, Expr, ExprKind, FunctionId};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::Mode;
use dreamc_syntax::ast;

impl<'a> Checker<'a> {
    /// Gradients are summed in `float`, so a buffer of `float16` has one of `float` as its derivative.
    pub fn tangent_type(&mut self, ty: Type) -> Type {
        match self.head(ty) {
            head @ (Head::Buffer | Head::WorkgroupArray) => {
                let element = self.widened_halves(self.types().element(ty));
                self.make(head, &[element])
            }
            _ if self.cooperative(ty) == Some(Cooperative::Layer) => {
                self.library_type("GpuLayerGradients", &self.types().arguments(ty)[1..])
            }
            _ => ty,
        }
    }

    fn widened_halves(&mut self, ty: Type) -> Type {
        match self.head(ty) {
            _ if ty == Type::HALF => Type::FLOAT,
            head @ (Head::FixedArray | Head::Tuple) => {
                let parts: Vec<_> =
                    self.types().arguments(ty).iter().map(|&part| self.widened_halves(part)).collect();
                self.make(head, &parts)
            }
            _ => ty,
        }
    }

    fn pair_of(&mut self, ty: Type) -> Type {
        let pair = self.library_type("GpuDiffPair", &[ty]);
        self.definition(pair);
        pair
    }

    fn carries_derivative(&mut self, ty: Type) -> bool {
        self.layout(ty).leaves.iter().any(|&leaf| self.types().holds_floats(leaf))
    }

    /// Whether it holds floats behind a reference, where no derivative can follow them.
    fn hides_floats(&mut self, ty: Type) -> bool {
        let all_parts = |this: &mut Self, ty| match this.head(ty) {
            Head::Declared(Kind::Class, id) if this.is_library(this.declared.ty(id).unit) => {
                this.types().arguments(ty).to_vec()
            }
            Head::Declared(Kind::Class, _) => {
                this.definition(ty).fields.iter().map(|field| field.ty).collect()
            }
            Head::Array => vec![this.types().element(ty)],
            _ => this.inline_parts(ty),
        };
        let is_float = |this: &mut Self, ty| this.types().number(ty).is_some_and(|scalar| scalar.is_float());
        self.reaches(ty, Self::inline_parts, |this, part| {
            matches!(this.head(part), Head::Array | Head::Declared(Kind::Class, _))
                && this.reaches(part, all_parts, is_float)
        })
    }

    /// Whether each parameter, the receiver first, is passed as a pair.
    fn paired_parameters(&mut self, function: FunctionId) -> Vec<bool> {
        let parameters = self.program.functions[function].parameters.clone();
        parameters
            .into_iter()
            .map(|id| {
                !self.program.locals[id].is_no_diff && self.carries_derivative(self.program.locals[id].ty)
            })
            .collect()
    }

    pub(super) fn check_differentiable(&mut self, instance: &Instance, function: FunctionId) {
        let declaration = self.declared.function(instance.callable);
        for (parameter, &ty) in declaration.parameters.iter().zip(&instance.signature.parameters) {
            if !has_attribute(&parameter.attributes, "no_diff") && self.hides_floats(ty) {
                let message = format!("a derivative cannot pass through `{}`", self.name_of(ty));
                let diagnostic = error(
                    codes::NOT_DIFFERENTIABLE,
                    message,
                    parameter.ty.span,
                    "an array or class is not differentiable",
                );
                self.report(diagnostic.help("use a fixed array such as `[float; 8]`, a struct or a `GpuBuffer`; or mark the parameter `@no_diff`"));
            }
        }
        if declaration.modifiers.is_async {
            self.report(error(
                codes::NOT_DIFFERENTIABLE,
                "an `async` function cannot be `@differentiable`",
                declaration.span,
                "this function",
            ));
        }
        let [forward, backward] = [("custom_forward", Mode::Forward), ("custom_derivative", Mode::Backward)]
            .map(|(name, mode)| {
                let written = attribute(declaration.attributes, name)?.arguments.first()?;
                self.custom_derivative(written, function, mode)
            });
        self.program.functions[function].differentiability = Differentiability::Marked { forward, backward };
    }

    fn named_function(&mut self, written: &'a ast::Expr) -> Option<Callee> {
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

    fn custom_derivative(
        &mut self,
        written: &'a ast::Expr,
        of: FunctionId,
        mode: Mode,
    ) -> Option<FunctionId> {
        let span = written.span;
        let mut root = written;
        while let ast::ExprKind::Member { base, .. } = &root.kind {
            root = base;
        }
        // A path through a module, whose public names are all in scope by themselves.
        let callee = match (&root.kind, &written.kind) {
            (ast::ExprKind::Name(first), ast::ExprKind::Member { name, .. })
                if self.visible(&first.text).is_empty() && !self.visible_functions(&name.text).is_empty() =>
            {
                Callee::free(self.visible_functions(&name.text))
            }
            _ => self.named_function(written)?,
        };
        let callee = self.without_receiver(callee, written.span)?;
        let (parameters, result) =
            (self.program.functions[of].parameters.clone(), self.program.functions[of].result);
        if parameters.iter().any(|&parameter| self.program.locals[parameter].is_by_ref()) {
            let diagnostic = error(
                codes::CUSTOM_SIGNATURE,
                "a function with a `ref` parameter cannot have a custom derivative",
                span,
                "named here",
            );
            return self
                .refuse(diagnostic.help("return the new value instead, in a tuple if there are several"));
        }
        let mut wanted = Vec::new();
        for (parameter, is_pair) in parameters.into_iter().zip(self.paired_parameters(of)) {
            let ty = self.program.locals[parameter].ty;
            wanted.push((is_pair && mode == Mode::Backward, if is_pair { self.pair_of(ty) } else { ty }));
        }
        wanted.extend((mode == Mode::Backward).then_some((false, result)));
        let gives = if mode == Mode::Forward { self.pair_of(result) } else { Type::VOID };
        if gives == Type::ERROR || wanted.iter().any(|&(_, ty)| ty == Type::ERROR) {
            return None;
        }
        let arguments =
            wanted.iter().map(|&(by_ref, ty)| Argument { by_ref, ..Argument::checked(Expr::zero(ty, span)) });
        let mut call = Call::new(callee, arguments.collect(), span);
        for callable in call.callee.candidates.clone() {
            let Some((_, generics)) = self
                .score(&mut call, callable)
                .filter(|(_, generics)| generics.iter().all(|&ty| !self.types().is_open(ty)))
            else {
                continue;
            };
            let (instance, declaration) =
                (self.instance(callable, generics, span), self.declared.function(callable));
            let is_exact = instance.signature.result == gives
                && instance.signature.parameters.iter().eq(wanted.iter().map(|(_, ty)| ty));
            if let Some(custom) = instance
                .function
                .filter(|_| is_exact && !declaration.modifiers.is_async && !declaration.is_shader())
            {
                // Higher orders differentiate it, whether or not it is marked.
                if self.program.functions[custom].differentiability == Differentiability::Unmarked {
                    self.program.functions[custom].differentiability = Differentiability::Inferred;
                }
                return Some(custom);
            }
        }
        let first = self.declared.function(call.callee.candidates[0]);
        let types: Vec<_> = wanted.into_iter().map(|(by_ref, ty)| self.passed(ty, by_ref)).collect();
        let message = format!(
            "`{}` must have the type `fun({}): {}`",
            first.name,
            self.types().names(&types),
            self.name_of(gives)
        );
        let help = match mode {
            Mode::Backward => {
                "it takes each parameter as a `ref GpuDiffPair<T>`, then the result's derivative, and assigns each pair"
            }
            Mode::Forward => "it takes each parameter as a `GpuDiffPair<T>`, and returns the result as one",
        };
        let diagnostic = error(codes::CUSTOM_SIGNATURE, message, span, "named as a custom derivative here")
            .label(first.span, "declared with another type");
        self.refuse(diagnostic.note("`@no_diff` and integer parameters are passed as they are").help(help))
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
                || self.layout(result).leaves.iter().any(|leaf| leaf.as_buffer().is_some()) =>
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
            arguments.push(self.pass(seed, result, false));
        }
        let ty = if mode == Mode::Forward { self.pair_of(result) } else { result };
        Some(Expr::new(ExprKind::Differentiate { function, mode, is_pair, arguments }, ty, span))
    }

    fn pass_operand(&mut self, argument: Argument, name: &str, ty: Type, is_pair: bool, mode: Mode) -> Expr {
        let by_ref = is_pair && mode == Mode::Backward;
        let (message, help) = match (is_pair, self.is_library_type(argument.value.ty, "GpuDiffPair")) {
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
