//! The text of a value and the equality of two, which are generated for types that declare none.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Arm, Expr, ExprKind, FunctionId, Pattern};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Binary, Compare, Constant, Op, Scalar};
use dreamc_syntax::ast::{BinaryOp, Role};
use dreamc_syntax::format::Format;

/// Literals are joined while compiling only up to this size, since constants can double it.
const FOLDED_BYTES: usize = 4096;

fn arm(pattern: Pattern, body: Expr) -> Arm {
    Arm { pattern, guard: None, body }
}

impl Checker<'_> {
    /// Joins halves, so that each code unit is copied only a logarithmic number of times.
    pub(super) fn concatenate(&mut self, mut texts: Vec<Expr>, span: Span) -> Expr {
        if texts.len() < 2 {
            return texts.pop().unwrap_or_else(|| Expr::text("", span));
        }
        let second = texts.split_off(texts.len() / 2);
        match (self.concatenate(texts, span), self.concatenate(second, span)) {
            (Expr { kind: ExprKind::Text(first), .. }, Expr { kind: ExprKind::Text(second), .. })
                if first.len() + second.len() < FOLDED_BYTES =>
            {
                Expr::text(first + &second, span)
            }
            (first, second) => self.call_library("string_concat", vec![first, second], span),
        }
    }

    pub fn text_of(&mut self, value: Expr) -> Expr {
        let value = self.settle(value);
        let value = self.require_value(value);
        let (ty, span) = (value.ty, value.span);
        if ty == Type::STRING || value.is_error() {
            return value;
        }
        if self.head(ty) == Head::Future {
            let label = format!("this needs the text of a `{}`", self.name_of(ty));
            let diagnostic =
                error(codes::NEVER_AWAITED, "a future has no text, since it has not run", span, label);
            return self.fail(diagnostic.help("add `.await` to get its value"));
        }
        if self.declares_text(ty) {
            let text = self.call_method(value, "to_string", Vec::new(), span);
            return self.coerce(text, Type::STRING);
        }
        self.derived_text(value, None)
    }

    pub(super) fn declares_text(&mut self, ty: Type) -> bool {
        let declared = self.functions_of(self.head(ty), "to_string", |f| {
            f.role == Role::Method && f.has_receiver() && f.parameters.is_empty()
        });
        declared.into_iter().any(|callable| self.applies_to(callable, ty))
    }

    /// `format` is for each of its parts.
    pub(super) fn derived_text(&mut self, value: Expr, format: Option<Format>) -> Expr {
        let (ty, span) = (value.ty, value.span);
        let function = self.caches.texts.get(&(ty, format)).copied().unwrap_or_else(|| {
            let (parameter, value) = self.temporary(ty, span);
            let function = self.add_generated(
                format!("{}.to_string", self.name_of(ty)),
                span,
                vec![parameter],
                Type::STRING,
            );
            self.caches.texts.insert((ty, format), function);
            self.program.functions[function].body =
                self.within(self.body.context.clone(), |this| this.generate_text(value, format)).returned();
            function
        });
        Expr::new(ExprKind::Call(function, vec![value]), Type::STRING, span)
    }

    /// `open`, the values with their names and with commas between them, and `close`.
    fn listed(&mut self, open: String, values: Vec<(String, Expr)>, close: &str, span: Span) -> Expr {
        let mut texts = vec![Expr::text(open, span)];
        for (index, (name, value)) in values.into_iter().enumerate() {
            let (comma, colon) =
                (if index == 0 { "" } else { ", " }, if name.is_empty() { "" } else { ": " });
            texts.extend([Expr::text(format!("{comma}{name}{colon}"), span), self.text_of(value)]);
        }
        texts.push(Expr::text(close, span));
        self.concatenate(texts, span)
    }

    fn parts_of(&mut self, value: &Expr) -> Vec<(String, Expr)> {
        let parts: Vec<_> = match self.head(value.ty) {
            Head::Tuple => self.types().arguments(value.ty).iter().map(|&ty| (String::new(), ty)).collect(),
            _ => {
                self.definition(value.ty).fields.iter().map(|field| (field.name.clone(), field.ty)).collect()
            }
        };
        parts
            .into_iter()
            .enumerate()
            .map(|(index, (name, ty))| (name, value.clone().field(index, ty, value.span)))
            .collect()
    }

    fn part_texts(&mut self, value: &Expr, format: Option<Format>) -> Vec<(String, Expr)> {
        self.parts_of(value).into_iter().map(|(name, part)| (name, self.text_with(part, format))).collect()
    }

    /// A loop that runs `body` with each index of `sequence`.
    pub(super) fn for_each_index(
        &mut self,
        sequence: &Expr,
        body: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> Expr {
        let span = sequence.span;
        let (variable, index) = self.temporary(Type::INT, span);
        let bounds = Box::new([Expr::int(0, span), self.length(sequence.clone(), span)]);
        let body = Box::new(body(self, index));
        Expr::new(ExprKind::Range { id: self.new_loop_id(), variable, bounds, body }, Type::VOID, span)
    }

    fn generate_text(&mut self, value: Expr, format: Option<Format>) -> Expr {
        let (ty, span) = (value.ty, value.span);
        let (head, definition) = (self.head(ty), self.definition(ty));
        let mut arms = Vec::new();
        match head {
            _ if self.halted => return Expr::error(span),
            Head::Array | Head::FixedArray if let Some(format) = format => {
                let texts = self.element_texts(value, format);
                return self.call_library("array_text", vec![texts], span);
            }
            Head::Array => return self.call_library("array_text", vec![value], span),
            Head::FixedArray => {
                let mut steps = Vec::new();
                let text = self.remember(Expr::text("[", span), &mut steps);
                steps.push(self.for_each_index(&value, |this, index| {
                    let is_first = this.equal(index.clone(), Expr::int(0, span), span);
                    let comma = Expr::choice(is_first, Expr::text("", span), Expr::text(", ", span), span);
                    let element = this.element_at(value.clone(), index, span);
                    let texts = vec![text.clone(), comma, this.text_of(element)];
                    text.clone().assigned(this.concatenate(texts, span), span)
                }));
                return self.concatenate(vec![text, Expr::text("]", span)], span).after(steps);
            }
            Head::Declared(Kind::Enum, _) => {
                for variant in &definition.variants {
                    arms.push(arm(
                        Pattern::Constant(Constant::integer(Scalar::I32, variant.value.into())),
                        Expr::text(&variant.name, span),
                    ));
                }
                let number = self.coerce(value.clone(), Type::INT);
                arms.push(arm(Pattern::Any, self.text_of(number)));
            }
            Head::Declared(Kind::Union, _) => {
                for (index, variant) in definition.variants.iter().enumerate() {
                    let (pattern, payload) = self.unpack_variant(ty, index, span);
                    let (open, close) = if payload.is_empty() { ("", "") } else { ("(", ")") };
                    let named = variant.fields.iter().map(|field| field.name.clone()).zip(payload).collect();
                    arms.push(arm(
                        pattern,
                        self.listed(format!("{}{open}", variant.name), named, close, span),
                    ));
                }
            }
            Head::Tuple => {
                let parts = self.part_texts(&value, format);
                return self.listed("(".into(), parts, ")", span);
            }
            Head::Declared(kind, id)
                if !definition.fields.is_empty()
                    && (kind != Kind::Class || !self.is_library(self.declared.ty(id).unit)) =>
            {
                let parts = self.part_texts(&value, format);
                let is_short = self.types().indexed_length(ty).is_some();
                let name = if is_short { self.name_of(ty) } else { self.declared.ty(id).name.text.as_str() };
                return self.listed(format!("{name} {{ "), parts, " }", span);
            }
            _ => return Expr::text(self.name_of(ty), span),
        }
        Expr::new(ExprKind::Match(Box::new(value), arms), Type::STRING, span)
    }

    /// For two values of one type, which has no `==` of its own.
    pub(super) fn equal(&mut self, left: Expr, right: Expr, span: Span) -> Expr {
        let ty = left.ty;
        match self.head(ty) {
            Head::String => self.call_library("string_equals", vec![left, right], span),
            Head::Function | Head::Future | Head::Tile => self.fail(error(
                codes::BAD_OPERANDS,
                format!("`{}` cannot be compared", self.name_of(ty)),
                span,
                "compared here",
            )),
            Head::Tuple | Head::FixedArray | Head::Declared(Kind::Struct | Kind::Vector | Kind::Union, _) => {
                Expr::new(
                    ExprKind::Call(self.equality_function(ty, span), vec![left, right]),
                    Type::BOOL,
                    span,
                )
            }
            _ => self.primitive(Op::Compare(Compare::Equal), vec![left, right], Type::BOOL, span),
        }
    }

    pub(super) fn equality_function(&mut self, ty: Type, span: Span) -> FunctionId {
        self.caches.equalities.get(&ty).copied().unwrap_or_else(|| {
            let ((first, left), (second, right)) = (self.temporary(ty, span), self.temporary(ty, span));
            let function = self.add_generated(
                format!("{}.operator ==", self.name_of(ty)),
                span,
                vec![first, second],
                Type::BOOL,
            );
            self.caches.equalities.insert(ty, function);
            self.program.functions[function].body =
                self.within(self.body.context.clone(), |this| this.generate_equality(left, right)).returned();
            function
        })
    }

    fn all_equal(&mut self, pairs: impl Iterator<Item = (Expr, Expr)>, span: Span) -> Expr {
        let mut all = Expr::bool(true, span);
        for (left, right) in pairs {
            let equal = self.binary(BinaryOp::Equal, left, right, span, span);
            let equal = self.coerce(equal, Type::BOOL);
            all = if all.as_constant().is_some() {
                equal
            } else {
                self.primitive(Op::Binary(Binary::And), vec![all, equal], Type::BOOL, span)
            };
        }
        all
    }

    fn generate_equality(&mut self, left: Expr, right: Expr) -> Expr {
        let (ty, span) = (left.ty, left.span);
        match self.head(ty) {
            _ if self.halted => Expr::error(span),
            Head::String => self.equal(left, right, span),
            Head::FixedArray => {
                let compare = self.for_each_index(&left, |this, index| {
                    let pair = (
                        this.element_at(left.clone(), index.clone(), span),
                        this.element_at(right, index, span),
                    );
                    Expr::choice(
                        this.all_equal([pair].into_iter(), span),
                        Expr::nothing(span),
                        Expr::bool(false, span).returned(),
                        span,
                    )
                });
                Expr::bool(true, span).after(vec![compare])
            }
            Head::Declared(Kind::Union, _) => {
                let mut arms = Vec::new();
                for index in 0..self.definition(ty).variants.len() {
                    let ((first, lefts), (second, rights)) =
                        (self.unpack_variant(ty, index, span), self.unpack_variant(ty, index, span));
                    let inner = vec![
                        arm(second, self.all_equal(lefts.into_iter().zip(rights), span)),
                        arm(Pattern::Any, Expr::bool(false, span)),
                    ];
                    arms.push(arm(
                        first,
                        Expr::new(ExprKind::Match(Box::new(right.clone()), inner), Type::BOOL, span),
                    ));
                }
                Expr::new(ExprKind::Match(Box::new(left), arms), Type::BOOL, span)
            }
            _ => {
                let (lefts, rights) = (self.parts_of(&left), self.parts_of(&right));
                self.all_equal(lefts.into_iter().zip(rights).map(|(left, right)| (left.1, right.1)), span)
            }
        }
    }
}
