//! The values of enums.

use super::arguments::{Argument, positions};
use super::infer::Inference;
use crate::checker::Checker;
use crate::tree::{Expr, ExprKind, Pattern};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Constant, Scalar};

impl<'a> Checker<'a> {
    /// `ty` and the result keep holes for the generic arguments that nothing decides.
    pub(super) fn check_variant(
        &mut self,
        ty: Type,
        index: usize,
        mut arguments: Vec<Argument<'a>>,
        expected: Type,
        span: Span,
    ) -> Expr {
        let Head::Declared(kind, id) = self.head(ty) else { return Expr::error(span) };
        let (head, declaration) = (self.head(ty), self.declared.ty(id));
        let known = self.merge(ty, expected).unwrap_or(ty);
        let parameters: Vec<_> = (0..declaration.generics.len() as u32)
            .map(|index| self.make(Head::Parameter(index), &[]))
            .collect();
        let general = self.make(head, &parameters);
        let definition = self.definition(general);
        let Some(variant) = definition.variants.get(index) else { return self.not_yet_defined(ty, span) };
        let names: Vec<_> = variant.fields.iter().map(|field| field.name.as_str()).collect();
        let of = format!("{}.{}", declaration.name.text, variant.name);
        let positions = match positions(&of, &names, names.len(), &arguments, span) {
            Ok(positions) => positions,
            Err(diagnostic) => return self.fail(*diagnostic),
        };
        if kind == Kind::Enum {
            return Expr::constant(
                Constant::integer(Scalar::I32, variant.value.into()),
                self.fill_holes(known),
                span,
            );
        }
        let patterns: Vec<_> = positions.iter().map(|&position| variant.fields[position].ty).collect();
        let mut inference = Inference::new(parameters.len());
        self.learn(&mut inference, general, known);
        self.infer(&mut inference, &patterns, &mut arguments, Some(&vec![Type::HOLE; parameters.len()]));
        let ty = self.make(head, &inference.types);
        let (mut steps, mut payload) = (Vec::new(), vec![Expr::error(span); positions.len()]);
        let fields = self.definition(ty);
        for (mut argument, &position) in arguments.into_iter().zip(&positions) {
            let field = fields.variants.get(index).map_or(Type::ERROR, |variant| variant.fields[position].ty);
            argument.value = self.require_value(argument.value);
            let value = if argument.by_ref {
                self.pass(argument, field, false)
            } else {
                self.coerce_partly(argument.value, field)
            };
            if value.is_error() {
                return value;
            }
            payload[position] = if positions.is_sorted() || self.types().is_open(value.ty) {
                value
            } else {
                self.remember(value, &mut steps)
            };
        }
        Expr::new(ExprKind::Variant(index, payload), ty, span).after(steps)
    }

    /// A variant of `Option` or `Result`, from a payload that has the right types.
    pub(super) fn variant_named(&mut self, ty: Type, name: &str, payload: Vec<Expr>, span: Span) -> Expr {
        self.variant_index(ty, name)
            .map_or(Expr::error(span), |index| Expr::new(ExprKind::Variant(index, payload), ty, span))
    }

    /// A pattern that takes the payload of a variant, and a use of each part that it takes.
    pub(super) fn unpack_variant(&mut self, ty: Type, index: usize, span: Span) -> (Pattern, Vec<Expr>) {
        let definition = self.definition(ty);
        let fields = definition.variants.get(index).map_or(&[][..], |variant| &variant.fields);
        let (locals, uses): (Vec<_>, _) = fields.iter().map(|field| self.temporary(field.ty, span)).unzip();
        (Pattern::Variant(index, locals.into_iter().map(Pattern::Bind).collect()), uses)
    }
}
