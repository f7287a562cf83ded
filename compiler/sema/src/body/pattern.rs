//! Patterns, and the `switch` that has them.

use super::statement::outcome;
use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::Item;
use crate::tree::{Arm, Expr, ExprKind, LocalKind, Pattern};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Compare, Constant, Op, Scalar};
use dreamc_syntax::ast::{self, PatternKind};

impl<'a> Checker<'a> {
    /// The pattern of a `let` or `for`, whose names are all bindings.
    pub fn binding_pattern(&mut self, written: &'a ast::Pattern, ty: Type, is_const: bool) -> Pattern {
        match &written.kind {
            PatternKind::Name(name) => Pattern::Bind(self.declare(
                name,
                ty,
                if is_const { LocalKind::Constant } else { LocalKind::Variable },
            )),
            PatternKind::Tuple(parts) => {
                let types = self.tuple_parts(ty, parts.len(), written.span);
                Pattern::Tuple(
                    parts
                        .iter()
                        .zip(types)
                        .map(|(part, ty)| self.binding_pattern(part, ty, is_const))
                        .collect(),
                )
            }
            _ => Pattern::Any,
        }
    }

    fn tuple_parts(&mut self, ty: Type, count: usize, span: Span) -> Vec<Type> {
        let parts = self.types().arguments(ty);
        if self.head(ty) == Head::Tuple && parts.len() == count {
            return parts.to_vec();
        }
        self.misfit(ty, span, format!("this is a tuple of {count}"));
        vec![Type::ERROR; count]
    }

    fn misfit(&mut self, ty: Type, span: Span, label: impl Into<String>) -> Pattern {
        if ty != Type::ERROR {
            self.report(error(
                codes::BAD_PATTERN,
                format!("this pattern cannot match `{}`", self.name_of(ty)),
                span,
                label,
            ));
        }
        Pattern::Any
    }

    fn check_pattern(&mut self, written: &'a ast::Pattern, ty: Type) -> Pattern {
        let span = written.span;
        self.offer_names(span, |this| this.variant_offers(ty));
        match &written.kind {
            PatternKind::Wildcard | PatternKind::Error => Pattern::Any,
            PatternKind::Name(name) if self.variant_index(ty, &name.text).is_some() => {
                self.variant_pattern(name, None, ty, span)
            }
            PatternKind::Name(name) => Pattern::Bind(self.declare(name, ty, LocalKind::Variable)),
            PatternKind::Literal(literal) => {
                let value = self.check_as(literal, ty);
                self.constant_pattern(value)
            }
            PatternKind::Range { low, high } => {
                let ends =
                    [low, high].map(|end| self.check_as(end, ty).as_constant().filter(|_| ty != Type::BOOL));
                match ends {
                    [Some(low), Some(high)]
                        if Op::Compare(Compare::LessEqual).evaluate(&[low, high])
                            == Some(Constant::bool(true)) =>
                    {
                        Pattern::Range(low, high)
                    }
                    [Some(_), Some(_)] => {
                        self.misfit(ty, span, "the range is empty: put its lower end first")
                    }
                    _ if self.types().number(ty).is_some() || ty == Type::CHAR => Pattern::Any,
                    _ => self.misfit(ty, span, "a range needs numbers or characters"),
                }
            }
            PatternKind::Or(choices) => {
                let declared = self.body.scopes.last().map_or(0, Vec::len);
                let choices =
                    choices.iter().map(|choice| self.check_alternative(choice, ty, declared)).collect();
                Pattern::Or(choices)
            }
            PatternKind::Tuple(parts) => {
                let types = self.tuple_parts(ty, parts.len(), span);
                Pattern::Tuple(
                    parts.iter().zip(types).map(|(part, ty)| self.check_pattern(part, ty)).collect(),
                )
            }
            PatternKind::Variant { path, fields } => {
                let Some((name, qualifiers)) = path.segments.split_last() else { return Pattern::Any };
                let ty = if qualifiers.last().is_none_or(|qualifier| self.qualifies(qualifier, ty)) {
                    ty
                } else {
                    Type::ERROR
                };
                self.variant_pattern(name, fields.as_deref(), ty, span)
            }
        }
    }

    fn check_alternative(&mut self, written: &'a ast::Pattern, ty: Type, declared: usize) -> Pattern {
        if self.body.scopes.last().map_or(0, Vec::len) > declared {
            return Pattern::Any;
        }
        let pattern = self.check_pattern(written, ty);
        if let Some(name) =
            self.body.scopes.last().and_then(|names| names.get(declared)).filter(|_| ty != Type::ERROR)
        {
            let diagnostic = error(
                codes::BAD_PATTERN,
                "a pattern with `|` cannot bind a name",
                written.span,
                format!("this binds `{name}`"),
            );
            self.report(diagnostic.help("use `_`, or give each choice an arm of its own"));
        }
        pattern
    }

    fn qualifies(&mut self, qualifier: &ast::Name, ty: Type) -> bool {
        let named = match self.find(qualifier).first() {
            Some(&Item::Type(id)) => self.apply_holes(id),
            _ => self.generic_named(&qualifier.text).unwrap_or_else(|| {
                self.fail_type(self.unknown_name(codes::UNKNOWN_TYPE, "type", qualifier, &[]))
            }),
        };
        if named != Type::ERROR && self.head(named) != self.head(ty) {
            self.misfit(ty, qualifier.span, format!("this is `{}`", qualifier.text));
        }
        self.head(named) == self.head(ty)
    }

    fn variant_pattern(
        &mut self,
        name: &ast::Name,
        fields: Option<&'a [ast::Pattern]>,
        ty: Type,
        span: Span,
    ) -> Pattern {
        self.note_variant(name, ty);
        self.offer_members(name.span, |this| this.variant_offers(ty));
        let definition = self.definition(ty);
        let found = self
            .variant_index(ty, &name.text)
            .and_then(|index| Some((index, definition.variants.get(index)?)));
        let written = fields.unwrap_or_default();
        match found {
            Some((_, variant)) if self.types().kind(ty) == Some(Kind::Enum) && written.is_empty() => {
                return Pattern::Constant(Constant::integer(Scalar::I32, variant.value.into()));
            }
            Some((index, variant)) if fields.is_none() => {
                return Pattern::Variant(index, vec![Pattern::Any; variant.fields.len()]);
            }
            Some((index, variant)) if written.len() == variant.fields.len() => {
                return Pattern::Variant(
                    index,
                    written
                        .iter()
                        .zip(&variant.fields)
                        .map(|(part, field)| self.check_pattern(part, field.ty))
                        .collect(),
                );
            }
            Some((_, variant)) => {
                let message = format!("`{}` has {}", name.text, counted(variant.fields.len(), "field"));
                self.report(error(
                    codes::BAD_PATTERN,
                    message,
                    span,
                    format!("this pattern has {}", written.len()),
                ));
            }
            None if definition.variants.is_empty() => {
                self.misfit(ty, span, "this names a variant of an enum");
            }
            None => {
                let diagnostic = error(
                    codes::UNKNOWN_MEMBER,
                    format!("`{}` has no variant `{}`", self.name_of(ty), name.text),
                    name.span,
                    "unknown variant",
                );
                self.report(suggesting(
                    diagnostic,
                    &name.text,
                    definition.variants.iter().map(|variant| variant.name.as_str()),
                ));
            }
        }
        for part in written {
            self.check_pattern(part, Type::ERROR);
        }
        Pattern::Any
    }

    pub(super) fn constant_pattern(&mut self, value: Expr) -> Pattern {
        match &value.kind {
            ExprKind::Constant(constant, _) => Pattern::Constant(*constant),
            ExprKind::Text(text) => {
                Pattern::Text(text.clone(), self.equality_function(Type::STRING, value.span))
            }
            _ => {
                self.constant_int(&value);
                Pattern::Any
            }
        }
    }

    /// `expected` is absent for a statement.
    pub(super) fn check_switch(
        &mut self,
        subject: &'a ast::Expr,
        written: &'a [ast::Arm],
        expected: Option<Type>,
        span: Span,
    ) -> Expr {
        let subject = self.check_value(subject);
        let (mut arms, mut patterns_are_sound) = (Vec::new(), !subject.is_error());
        for arm in written {
            arms.push(self.scoped(|this| {
                let errors = this.errors;
                let pattern = this.check_pattern(&arm.pattern, subject.ty);
                patterns_are_sound &= errors == this.errors;
                let guard = arm.guard.as_ref().map(|guard| this.check_as(guard, Type::BOOL));
                let body = match (&arm.body, expected) {
                    (ast::Body::Block(block), _) => this.check_block(block),
                    (ast::Body::Expr(value), Some(expected)) => this.check(value, expected),
                    (ast::Body::Expr(value), None) => this.check_effect(value),
                };
                Arm { pattern, guard, body }
            }));
        }
        if patterns_are_sound {
            self.check_coverage(&subject, written, &mut arms, span);
        }
        let (mut ty, errors) = (outcome(arms.iter().map(|arm| &arm.body)), self.errors);
        if let Some(expected) = expected {
            if arms.iter().any(|arm| !matches!(arm.body.ty, Type::VOID | Type::NEVER)) {
                for arm in arms.iter_mut().filter(|arm| arm.body.ty == Type::VOID) {
                    let diagnostic = error(
                        codes::NO_VALUE,
                        "this arm gives no value, but others do",
                        arm.body.span,
                        "no value",
                    );
                    arm.body = self.fail(
                        diagnostic.help("write an expression after `=>`, or end the block with `return`"),
                    );
                }
            }
            ty = self.common_type(&arms.iter().map(|arm| &arm.body).collect::<Vec<_>>(), expected);
            for arm in &mut arms {
                arm.body = self.coerce_partly(arm.body.take(), ty);
            }
        }
        Expr::new(
            ExprKind::Match(Box::new(subject), arms),
            if errors == self.errors { ty } else { Type::ERROR },
            span,
        )
    }

    /// Leaves a last arm that takes whatever reaches it.
    fn check_coverage(&mut self, subject: &Expr, written: &[ast::Arm], arms: &mut Vec<Arm>, span: Span) {
        let takes_all = |arm: &Arm| arm.guard.is_none() && arm.pattern.is_irrefutable();
        if let Some(last) = arms.iter().position(takes_all) {
            if let Some(next) = written.get(last + 1) {
                let warning = Diagnostic::warning(codes::UNREACHABLE_ARM, "this arm is never reached")
                    .label(next.pattern.span, "never reached");
                self.report(warning.label(written[last].pattern.span, "this takes every value"));
            }
            return arms.truncate(last + 1);
        }
        let heading = Span { end: subject.span.end, ..span };
        if let Some(missing) = self.missing_case(subject.ty, arms, heading) {
            let diagnostic = error(
                codes::NOT_EXHAUSTIVE,
                format!("this switch does not cover `{missing}`"),
                subject.span,
                format!("this is `{}`", self.name_of(subject.ty)),
            );
            self.report(diagnostic.help(format!("add an arm `{missing} => ..`")));
        }
        // A cast or a `|` can give a simple enum a value that none of its variants has.
        let is_enum = |this: &mut Self, ty| this.types().kind(ty) == Some(Kind::Enum);
        if arms.last().is_none_or(|arm| arm.guard.is_some())
            || self.reaches(subject.ty, Self::inline_parts, is_enum)
                && arms.iter().any(|arm| tests_constant(&arm.pattern))
        {
            arms.push(Arm { pattern: Pattern::Any, guard: None, body: self.no_arm_matched(heading) });
        }
    }
}

fn tests_constant(pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Constant(_) => true,
        Pattern::Or(parts) | Pattern::Tuple(parts) | Pattern::Variant(_, parts) => {
            parts.iter().any(tests_constant)
        }
        _ => false,
    }
}
