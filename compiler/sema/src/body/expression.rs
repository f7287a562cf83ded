//! The forms of expression, and those that need no file of their own.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Arm, Expr, ExprKind, Pattern};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{self as ir, HeapLayout, Place};
use dreamc_syntax::ast::{self, ExprKind as Written};

impl<'a> Checker<'a> {
    /// The result's type may have holes, as that of `None` does, and need not be `expected`.
    pub(super) fn check(&mut self, written: &'a ast::Expr, expected: Type) -> Expr {
        let span = written.span;
        self.here = span;
        match &written.kind {
            _ if self.halted => Expr::error(span),
            Written::Literal(literal) => self.check_literal(literal, false, span),
            Written::Interpolation(pieces) => self.check_interpolation(pieces, span),
            Written::This => self.use_variable("this", span).unwrap_or_else(|| {
                self.fail(error(
                    codes::UNKNOWN_NAME,
                    "there is no `this` here",
                    span,
                    "only in a constructor, or a member that is not `static`",
                ))
            }),
            Written::Name(_) | Written::Member { .. } | Written::Instantiate { .. } => {
                let meaning = self.meaning(written, expected, false);
                let value = self.value_of(meaning, expected, span);
                self.readable(value)
            }
            Written::TupleField { base, index } => self.check_tuple_field(base, *index as usize, span),
            Written::Index { base, indices } => {
                let value = self.check_index(base, indices, span);
                self.readable(value)
            }
            Written::Tuple(parts) => self.check_tuple(parts, expected, span),
            Written::Array(elements) => self.check_array(elements, expected, span),
            Written::Repeat { value, count } => self.check_repeat(value, count, expected, span),
            Written::Call { callee, arguments } => self.check_call(callee, arguments, expected, false, span),
            Written::Await(operand) => self.check_await(operand, expected, span),
            Written::Try(operand) => self.check_try(operand, span),
            Written::Unary { op, operand } => self.check_unary(*op, operand, span),
            Written::Cast { ty, operand } => self.check_cast(ty, operand, span),
            Written::Binary { .. } => self.check_binary(written),
            Written::Coalesce { option, fallback } => self.check_coalesce(option, fallback, span),
            Written::Range { .. } => self.fail(
                error(codes::MISPLACED_RANGE, "a range is not a value", span, "only `for` can take this")
                    .help("write `for (let i in start..end)`"),
            ),
            Written::Conditional { .. } => self.check_conditional(written, expected),
            Written::Assign { op, target, value } => self.check_assignment(*op, target, value, span),
            Written::Step { op, is_prefix, target } => self.check_step(*op, *is_prefix, target, span),
            Written::Lambda(lambda) => self.check_lambda(lambda, expected, span),
            Written::Switch { subject, arms } => self.check_switch(subject, arms, Some(expected), span),
            Written::SizeOf(ty) => self.check_measure(ty, |layout| layout.stride, span),
            Written::AlignOf(ty) => self.check_measure(
                ty,
                |layout| layout.fields.iter().map(|field| field.place.item.bytes().into()).max().unwrap_or(1),
                span,
            ),
            Written::NameOf(operand) => self.check_name_of(operand, span),
            Written::TypeOf(operand) => {
                let ty = self.check_settled(operand).ty;
                Expr::text(self.name_of(ty), span)
            }
            Written::Error => Expr::error(span),
        }
    }

    pub fn check_as(&mut self, written: &'a ast::Expr, ty: Type) -> Expr {
        let value = self.check(written, ty);
        self.coerce(value, ty)
    }

    /// Its type has no holes, but may be `void`.
    pub(super) fn check_settled(&mut self, written: &'a ast::Expr) -> Expr {
        let value = self.check(written, Type::HOLE);
        self.settle(value)
    }

    pub fn check_value(&mut self, written: &'a ast::Expr) -> Expr {
        let value = self.check_settled(written);
        self.require_value(value)
    }

    pub(super) fn require_value(&mut self, value: Expr) -> Expr {
        match value.ty {
            Type::VOID | Type::NEVER => {
                self.fail(error(codes::NO_VALUE, "a value is needed here", value.span, "this gives none"))
            }
            _ => value,
        }
    }

    fn check_tuple(&mut self, written: &'a [ast::Expr], expected: Type, span: Span) -> Expr {
        let hints =
            if self.head(expected) == Head::Tuple { self.types().arguments(expected) } else { [].into() };
        let mut parts = Vec::new();
        for (index, part) in written.iter().enumerate() {
            let part = self.check(part, hints.get(index).copied().unwrap_or(Type::HOLE));
            parts.push(self.require_value(part));
        }
        let ty = self.make(Head::Tuple, &parts.iter().map(|part| part.ty).collect::<Vec<_>>());
        Expr::new(ExprKind::Aggregate(parts), ty, span)
    }

    fn check_elements(&mut self, written: &'a [ast::Expr], expected: Type) -> (Vec<Expr>, Type) {
        let is_sequence = matches!(self.head(expected), Head::Array | Head::FixedArray)
            || self.is_library_type(expected, "List");
        let hint = if is_sequence { self.types().element(expected) } else { Type::HOLE };
        let mut elements = Vec::new();
        for element in written {
            let element = self.check(element, hint);
            elements.push(self.require_value(element));
        }
        let ty = match elements.is_empty() {
            true => hint,
            false if is_sequence && !self.types().is_open(hint) => hint,
            false => self.common_type(&elements.iter().collect::<Vec<_>>(), hint),
        };
        let errors = self.errors;
        let elements = elements.into_iter().map(|element| self.coerce_partly(element, ty)).collect();
        (elements, if errors == self.errors { ty } else { Type::ERROR })
    }

    fn check_array(&mut self, written: &'a [ast::Expr], expected: Type, span: Span) -> Expr {
        let (elements, element) = self.check_elements(written, expected);
        let ty = if self.head(expected) == Head::FixedArray {
            let length = self.size(elements.len() as i32);
            self.fixed_array(element, length, span)
        } else {
            self.make(Head::Array, &[element])
        };
        Expr::new(ExprKind::Aggregate(elements), ty, span)
    }

    fn check_repeat(
        &mut self,
        value: &'a ast::Expr,
        count: &'a ast::Expr,
        expected: Type,
        span: Span,
    ) -> Expr {
        let (mut values, element) = self.check_elements(std::slice::from_ref(value), expected);
        let count = self.check_as(count, Type::INT);
        let ty = if self.head(expected) == Head::FixedArray {
            let length = self.size_of_value(&count);
            self.fixed_array(element, length, count.span)
        } else {
            self.make(Head::Array, &[element])
        };
        Expr::new(ExprKind::Repeat(Box::new(values.remove(0)), Box::new(count)), ty, span)
    }

    /// A chain `a ? b : c ? d : e` becomes one node.
    fn check_conditional(&mut self, written: &'a ast::Expr, expected: Type) -> Expr {
        let (mut branches, mut rest) = (Vec::new(), written);
        while let Written::Conditional { condition, then, otherwise } = &rest.kind {
            branches.push((self.check_as(condition, Type::BOOL), self.check(then, expected)));
            rest = otherwise;
        }
        let rest = self.check(rest, expected);
        let ty = self.common_type(
            &branches.iter().map(|branch| &branch.1).chain([&rest]).collect::<Vec<_>>(),
            expected,
        );
        let errors = self.errors;
        let branches =
            branches.into_iter().map(|(condition, then)| (condition, self.coerce_partly(then, ty))).collect();
        let rest = self.coerce_partly(rest, ty);
        if errors == self.errors {
            choose(branches, rest, ty, written.span)
        } else {
            Expr::error(written.span)
        }
    }

    fn check_await(&mut self, operand: &'a ast::Expr, expected: Type, span: Span) -> Expr {
        if !self.body.frame().is_async {
            let diagnostic =
                error(codes::BAD_AWAIT, "`.await` outside of an `async` function", span, "awaited here");
            self.report(diagnostic.help("declare the function `async fun`"));
        }
        if let Written::Call { callee, arguments } = &operand.kind {
            return self.check_call(callee, arguments, expected, true, operand.span);
        }
        let future = self.check_value(operand);
        self.awaited(future)
    }

    pub(super) fn awaited(&mut self, future: Expr) -> Expr {
        let (ty, span) = (future.ty, future.span);
        match self.head(ty) {
            Head::Future => Expr::new(ExprKind::CallValue(vec![future]), self.types().element(ty), span),
            Head::Error => future,
            _ => {
                let diagnostic = error(
                    codes::BAD_AWAIT,
                    format!("cannot await `{}`", self.name_of(ty)),
                    span,
                    "not a future",
                );
                self.fail(diagnostic.help("remove `.await`"))
            }
        }
    }

    /// For an `Option` or `Result`, the names of its good and bad variants.
    fn outcomes(&self, ty: Type) -> Option<(&'static str, &'static str)> {
        let wrappers = [("Option", ("Some", "None")), ("Result", ("Ok", "Err"))];
        wrappers.into_iter().find(|(name, _)| self.is_library_type(ty, name)).map(|(_, variants)| variants)
    }

    /// A pattern that takes the payload of the variant `name`, and uses of what it takes.
    fn unpack(&mut self, ty: Type, name: &str, span: Span) -> (Pattern, Vec<Expr>) {
        let index = self.variant_index(ty, name).unwrap_or_default();
        self.unpack_variant(ty, index, span)
    }

    fn check_try(&mut self, operand: &'a ast::Expr, span: Span) -> Expr {
        let value = self.check_value(operand);
        let ty = value.ty;
        let Some((good, bad)) = self.outcomes(ty) else {
            let diagnostic = error(
                codes::BAD_TRY,
                "`?` needs an `Option` or a `Result`",
                value.span,
                format!("this is `{}`", self.name_of(ty)),
            );
            return match self.head(ty) {
                Head::Error => value,
                Head::Future => self.fail(diagnostic.help("write `.await?`")),
                _ => self.fail(diagnostic.help("remove the `?`")),
            };
        };
        let mut arguments = self.types().arguments(ty).to_vec();
        arguments[0] = Type::HOLE;
        let result = self.body.frame().result.unwrap_or(Type::VOID);
        let (failure, mut cause) = self.unpack(ty, bad, span);
        // Every error has a text, so one function can pass on errors of several types.
        if self.head(result) == self.head(ty) && self.types().arguments(result).get(1) == Some(&Type::STRING)
        {
            arguments[1] = Type::STRING;
            cause = cause.into_iter().map(|error| self.text_of(error)).collect();
        }
        let needed = self.make(self.head(ty), &arguments);
        let returned = self.variant_named(needed, bad, cause, span);
        let leave = if self.types().is_open(result) {
            returned.returned()
        } else if self.conversion_cost(&returned, result).is_some() {
            self.coerce(returned, result).returned()
        } else {
            let label = format!("this may return `{}`", self.name_of(needed));
            let message = format!("`?` cannot be used in a function that returns `{}`", self.name_of(result));
            let help = match self.head(result) == self.head(ty) {
                true => "convert the error with `map_err`, or return `Result<_, string>`, which takes any",
                false => "change the function's result, or handle the failure with `switch` or `unwrap()`",
            };
            self.fail(error(codes::BAD_TRY, message, span, label).help(help))
        };
        let mut steps = Vec::new();
        let value = self.remember(value, &mut steps);
        let arms = vec![
            Arm { pattern: failure, guard: None, body: leave },
            Arm { pattern: Pattern::Any, guard: None, body: Expr::nothing(span) },
        ];
        steps.push(Expr::new(ExprKind::Match(Box::new(value.clone()), arms), Type::VOID, span));
        let (success, mut payload) = self.unpack(ty, good, span);
        steps.push(value.bound_to(success));
        payload.pop().unwrap_or(Expr::error(span)).after(steps)
    }

    fn check_coalesce(&mut self, option: &'a ast::Expr, fallback: &'a ast::Expr, span: Span) -> Expr {
        let option = self.check_value(option);
        let Some((good, _)) = self.outcomes(option.ty) else {
            let label = format!("this is `{}`", self.name_of(option.ty));
            let diagnostic =
                error(codes::BAD_OPERANDS, "`??` needs an `Option` on its left", option.span, label);
            return if option.is_error() { option } else { self.fail(diagnostic) };
        };
        let inner = self.types().element(option.ty);
        let (pattern, mut payload) = self.unpack(option.ty, good, span);
        let fallback = self.check(fallback, inner);
        // `a ?? b ?? c` groups to the left, so a fallback may be an `Option` too.
        let is_chained = self.conversion_cost(&fallback, inner).is_none()
            && self.conversion_cost(&fallback, option.ty).is_some();
        let (ty, body) = match is_chained {
            true => (option.ty, self.variant_named(option.ty, good, payload, span)),
            false => (inner, payload.pop().unwrap_or(Expr::error(span))),
        };
        let arms = vec![
            Arm { pattern, guard: None, body },
            Arm { pattern: Pattern::Any, guard: None, body: self.coerce(fallback, ty) },
        ];
        Expr::new(ExprKind::Match(Box::new(option), arms), ty, span)
    }

    fn check_interpolation(&mut self, pieces: &'a [ast::Piece], span: Span) -> Expr {
        let mut texts = Vec::new();
        for piece in pieces {
            texts.push(match piece {
                ast::Piece::Text(text) => Expr::text(text, span),
                ast::Piece::Hole { value, format: None } => {
                    let value = self.check_value(value);
                    self.text_of(value)
                }
                ast::Piece::Hole { value, format: Some(format) } => {
                    // With decimals, a literal is read as a `double`.
                    let value =
                        self.check(value, if format.decimals.is_some() { Type::DOUBLE } else { Type::HOLE });
                    let value = self.settle(value);
                    self.formatted(value, *format)
                }
            });
        }
        self.concatenate(texts, span)
    }

    /// `sizeof` and `alignof`, as in an array on the host.
    fn check_measure(&mut self, written: &'a ast::Type, measure: fn(&HeapLayout) -> u64, span: Span) -> Expr {
        let ty = self.resolve_type(written);
        let place = |leaf: &ir::Type| leaf.as_place().unwrap_or(Place { item: leaf.item(), len: 1 });
        Expr::int(measure(&HeapLayout::new(self.layout(ty).leaves.iter().map(place))) as i32, span)
    }

    fn check_name_of(&mut self, operand: &'a ast::Expr, span: Span) -> Expr {
        match &operand.kind {
            Written::Name(name) => {
                self.meaning(operand, Type::HOLE, false);
                Expr::text(&name.text, span)
            }
            Written::Member { name, .. } => Expr::text(&name.text, span),
            _ => self.fail(error(
                codes::WRONG_KIND_OF_NAME,
                "`nameof` needs a name",
                operand.span,
                "not a name",
            )),
        }
    }
}

/// A conditional value, which is a constant if all of its parts are.
pub(super) fn choose(branches: Vec<(Expr, Expr)>, rest: Expr, ty: Type, span: Span) -> Expr {
    let parts = branches.iter().flat_map(|(condition, then)| [condition, then]);
    if !parts.chain([&rest]).all(|part| part.as_constant().is_some()) {
        return Expr::new(ExprKind::If(branches, Box::new(rest)), ty, span);
    }
    let taken = branches
        .into_iter()
        .find(|(condition, _)| condition.as_constant().is_some_and(|holds| holds.bits != 0));
    Expr { span, ..taken.map_or(rest, |(_, then)| then) }
}
