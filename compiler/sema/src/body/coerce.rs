//! Implicit conversions and casts.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind, Intrinsic, Number};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Op, Scalar};
use dreamc_syntax::ast;

/// The cost of giving a literal a type to which its own does not widen: more than any widening.
const RETYPING: u32 = 10;

impl<'a> Checker<'a> {
    /// The cost of widening; overloads prefer the nearest type.
    pub(super) fn widening(&self, from: Type, to: Type) -> Option<u32> {
        let wider: &[Type] = match from {
            _ if from == to => return Some(0),
            Type::BYTE => &[Type::INT, Type::UINT, Type::LONG, Type::ULONG, Type::FLOAT, Type::DOUBLE],
            Type::SBYTE => &[Type::INT, Type::LONG, Type::FLOAT, Type::DOUBLE],
            Type::INT => &[Type::LONG, Type::FLOAT, Type::DOUBLE],
            Type::UINT => &[Type::LONG, Type::ULONG, Type::FLOAT, Type::DOUBLE],
            Type::LONG | Type::ULONG | Type::HALF => &[Type::FLOAT, Type::DOUBLE],
            Type::FLOAT => &[Type::DOUBLE],
            _ if self.types().kind(from) == Some(Kind::Enum) => &[Type::INT, Type::LONG],
            _ => &[],
        };
        wider.iter().position(|&ty| ty == to).map(|position| position as u32 + 1)
    }

    /// The types that the parts of a literal, or the branches of a choice, take if it becomes `target`.
    fn part_types(&mut self, value: &Expr, target: Type) -> Option<Vec<Type>> {
        let (from, to) = (self.head(value.ty), self.head(target));
        let is_sequence = |this: &Self, length: Option<i128>| match (from, to) {
            (Head::Array | Head::FixedArray, Head::FixedArray) => {
                length.is_some() && this.types().fixed_length(target).map(i128::from) == length
            }
            (Head::Array, _) => to == Head::Array || this.is_library_type(target, "List"),
            _ => false,
        };
        match &value.kind {
            ExprKind::Aggregate(parts) if from == Head::Tuple && to == Head::Tuple => {
                Some(self.types().arguments(target).to_vec()).filter(|types| types.len() == parts.len())
            }
            ExprKind::Aggregate(parts) if is_sequence(self, Some(parts.len() as i128)) => {
                Some(vec![self.types().element(target); parts.len()])
            }
            ExprKind::Repeat(_, count)
                if is_sequence(self, count.as_constant().and_then(|count| count.as_integer())) =>
            {
                Some(vec![self.types().element(target)])
            }
            ExprKind::Variant(index, _) if from == to => Some(
                self.definition(target).variants.get(*index)?.fields.iter().map(|field| field.ty).collect(),
            ),
            ExprKind::Zero if self.types().is_open(value.ty) => {
                self.merge(value.ty, target).map(|_| Vec::new())
            }
            ExprKind::If(branches, _) => Some(vec![target; branches.len() + 1]),
            ExprKind::Match(_, arms) => Some(vec![target; arms.len()]),
            ExprKind::Block(_) if value.ty != Type::VOID => Some(vec![target]),
            _ => None,
        }
    }

    /// `None` if `value` does not convert to `target`, whose holes take anything.
    pub(super) fn conversion_cost(&mut self, value: &Expr, target: Type) -> Option<u32> {
        if value.ty == target
            || matches!(value.ty, Type::ERROR | Type::NEVER)
            || matches!(target, Type::ERROR | Type::HOLE)
        {
            return Some(0);
        }
        if let Some(cost) = self.widening(value.ty, target) {
            return Some(cost);
        }
        if let Some(number) = value.as_number() {
            return self.number_as(number, target, value.span).map(|_| RETYPING);
        }
        if !self.types().is_open(value.ty) && self.merge(value.ty, target).is_some() {
            return Some(0);
        }
        if self.differ_in_form(value.ty, target) || self.holds_texel_gradients(value.ty, target) {
            return Some(1);
        }
        let types = self.part_types(value, target)?;
        let mut costs = parts(value).into_iter().zip(types).map(|(part, ty)| self.conversion_cost(part, ty));
        let worst = costs.try_fold(0, |worst, cost| Some(worst.max(cost?)))?;
        Some(worst + u32::from(self.head(value.ty) != self.head(target)))
    }

    /// A plain buffer serves as the derivative of a texture.
    fn holds_texel_gradients(&self, from: Type, to: Type) -> bool {
        self.head(from) == Head::Buffer
            && self.types().element(from) == Type::FLOAT
            && self.is_library_type(to, "GpuTextureGradients")
    }

    pub fn coerce(&mut self, value: Expr, target: Type) -> Expr {
        match self.conversion_cost(&value, target) {
            Some(_) => self.convert(value, target),
            None if matches!(value.as_number(), Some(Number::Integer(_)))
                && self.types().number(target).is_some() =>
            {
                self.out_of_range(target, value.span)
            }
            None => self.fail(self.mismatch(&value, target)),
        }
    }

    /// Like [`Self::coerce`], but leaves literals free to take another type later.
    pub(super) fn coerce_partly(&mut self, value: Expr, target: Type) -> Expr {
        let number = value.as_number();
        let mut value = self.coerce(value, target);
        if let (ExprKind::Constant(_, slot), Some(number)) = (&mut value.kind, number) {
            *slot = Some(match number {
                Number::Integer(whole) if target == Type::FLOAT => {
                    Number::Float { single: whole as f32, double: whole as f64 }
                }
                _ => number,
            });
            slot.take_if(|number| number.expr(value.span).is_none_or(|usual| usual.ty != target));
        }
        value
    }

    /// Only for a conversion that has a cost.
    fn convert(&mut self, mut value: Expr, target: Type) -> Expr {
        let span = value.span;
        match (value.ty, target) {
            (_, Type::ERROR) => return Expr::error(span),
            (Type::ERROR, _) | (_, Type::HOLE) => return value,
            (from, to) if from == to => return value,
            (Type::NEVER, _) => return Expr::zero(target, span).after(vec![value]),
            _ => {}
        }
        if let Some(literal) = value.as_number().and_then(|number| self.number_as(number, target, span)) {
            return literal;
        }
        if self.widening(value.ty, target).is_some() && !has_literal_parts(&value) {
            return self.convert_scalar(value, target);
        }
        if self.differ_in_form(value.ty, target) {
            return self.change_form(value, target);
        }
        if self.holds_texel_gradients(value.ty, target) {
            return self.call_constructor(target, vec![value], span);
        }
        let types = self.part_types(&value, target);
        let is_retyped = |this: &mut Self, types: &[Type]| {
            parts(&value).iter().zip(types).all(|(part, &ty)| this.conversion_cost(part, ty).is_some())
        };
        let Some(types) = types.filter(|types| is_retyped(self, types)) else {
            return if self.types().scalar(target).is_some() {
                self.convert_scalar(value, target)
            } else {
                value
            };
        };
        for (part, ty) in parts_mut(&mut value).into_iter().zip(types) {
            *part = self.convert(part.take(), ty);
        }
        if self.head(value.ty) == Head::Array
            && self.is_library_type(target, "List")
            && matches!(value.kind, ExprKind::Aggregate(_) | ExprKind::Repeat(..))
        {
            value.ty = self.make(Head::Array, &[self.types().element(target)]);
            return self.call_constructor(target, vec![value], span);
        }
        Expr { ty: target, ..value }
    }

    /// Converts each leaf, or broadcasts one number over a vector.
    pub(super) fn convert_scalar(&mut self, value: Expr, target: Type) -> Expr {
        let (component, span) = (self.entry_type(target), value.span);
        let scalar = self.types().scalar(component).unwrap_or(Scalar::I32);
        match value.kind {
            ExprKind::Constant(constant, _) if self.types().scalar(target) == constant.scalar() => {
                Expr::constant(constant, target, span)
            }
            _ if self.types().scalar(value.ty) == Some(scalar) && component == target => {
                Expr::new(ExprKind::Intrinsic(Intrinsic::Same, vec![value]), target, span)
            }
            _ => self.primitive(Op::Convert(scalar), vec![value], target, span),
        }
    }

    /// The type of the numbers in a vector or matrix; any other type is its own.
    fn entry_type(&mut self, ty: Type) -> Type {
        if self.types().is_matrix(ty) { self.types().element(ty) } else { self.component(ty) }
    }

    pub(super) fn mismatch(&self, value: &Expr, target: Type) -> Diagnostic {
        let (found, wanted) = (self.name_of(value.ty), self.name_of(target));
        let message = format!("expected `{wanted}`, found `{found}`");
        let diagnostic = error(codes::TYPE_MISMATCH, message, value.span, format!("this is `{found}`"));
        let is_scalar = |ty| self.types().scalar(ty).is_some();
        let wraps = |outer: Type, name, inner| {
            self.is_library_type(outer, name) && self.types().element(outer) == inner
        };
        let help = match self.head(value.ty) {
            _ if target == Type::BOOL && is_scalar(value.ty) => "compare it, as in `x != 0`".into(),
            Head::Declared(Kind::Vector, _)
                if target == Type::BOOL && self.types().element(value.ty) == target =>
            {
                "add `.all()` or `.any()`, or choose for each component with `GpuMath.select`".into()
            }
            _ if is_scalar(value.ty) && is_scalar(target)
                || self.have_same_sides(value.ty, target) && self.types().element(target) != Type::BOOL =>
            {
                format!("convert it with a cast: `({wanted})..`")
            }
            Head::Future => "add `.await`".into(),
            Head::Void => return diagnostic,
            _ if target == Type::VOID => {
                "this function declares no result; add one, or drop the value".into()
            }
            _ if wraps(value.ty, "Option", target) || wraps(value.ty, "Result", target) => {
                "take the value out with `?`, `unwrap()` or a `switch`".into()
            }
            _ if wraps(target, "Option", value.ty) => "wrap it: `Option.Some(..)`".into(),
            _ if wraps(target, "Result", value.ty) => "wrap it: `Result.Ok(..)`".into(),
            _ if wraps(value.ty, "GpuDiffPair", target) => "use its `value()` or `derivative()`".into(),
            Head::Declared(Kind::Struct, _) if let Some(&of) = self.caches.lacking_twins.get(&target) => {
                if let Some((span, difference)) = self.differing_field(value.ty, target) {
                    let message = format!("`{found}` is not the derivative of `{}`", self.name_of(of));
                    return error(codes::TYPE_MISMATCH, message, value.span, format!("this is `{found}`"))
                        .label(span, difference)
                        .help("a struct's derivative has the same names for its fields, in order, and the derivative of each");
                }
                format!(
                    "the derivative of `{}` is a struct with the same names for its fields, and these types in order",
                    self.name_of(of)
                )
            }
            _ if self.is_library_type(target, "GpuTextureGradients") => {
                "the derivative of a texture is a `GpuBuffer<float>`, with `texture.float_count` elements"
                    .into()
            }
            _ if target == Type::STRING => "make text of it with `to_string()`".into(),
            Head::Array if self.head(target) == Head::FixedArray => {
                format!("give the variable that type: `let cells: {wanted} = [..];`")
            }
            _ => return diagnostic,
        };
        diagnostic.help(help)
    }

    /// Whether they are two vectors, or two matrices, that differ at most in the type of their numbers.
    fn have_same_sides(&self, first: Type, second: Type) -> bool {
        let types = self.types();
        types.indexed_length(first).and(types.indexed_length(second)).is_some()
            && types.arguments(first)[1..] == types.arguments(second)[1..]
    }

    /// The type that all of `values` should take: `hint` if they can, else the widest of theirs.
    pub(super) fn common_type(&mut self, values: &[&Expr], hint: Type) -> Type {
        if values.iter().any(|value| value.is_error()) {
            return Type::ERROR;
        }
        if !self.types().is_open(hint)
            && values.iter().all(|value| self.conversion_cost(value, hint).is_some())
        {
            return hint;
        }
        let (literals, others): (Vec<&Expr>, Vec<&Expr>) =
            values.iter().partition(|value| value.as_number().is_some());
        let mut ordered = others.into_iter().chain(literals).filter(|value| value.ty != Type::NEVER);
        let Some(first) = ordered.next() else { return Type::NEVER };
        let mut common = first.ty;
        for value in ordered {
            if let Some(merged) = self.merge(common, value.ty) {
                common = merged;
            } else if self.conversion_cost(value, common).is_none()
                && self.conversion_cost(first, value.ty).is_some()
            {
                common = value.ty;
            }
        }
        self.merge(common, hint).unwrap_or(common)
    }

    /// What nothing has decided does not matter, and becomes `Unit`.
    pub(super) fn settle(&mut self, value: Expr) -> Expr {
        let ty = self.fill_holes(value.ty);
        self.coerce(value, ty)
    }

    pub fn cannot_infer(&mut self, ty: Type, span: Span) -> Expr {
        let message = format!("cannot infer all of the type `{}`", self.name_of(ty));
        let example = self
            .name_of(ty)
            .replace("<_", "<int")
            .replace(" _", " int")
            .replace("_[", "int[")
            .replace("(_", "(int");
        self.fail(
            error(codes::CANNOT_INFER, message, span, "nothing here decides it")
                .help(format!("write the type out, as in `{example}`")),
        )
    }

    pub(super) fn check_cast(&mut self, written: &'a ast::Type, operand: &'a ast::Expr, span: Span) -> Expr {
        let target = self.resolve_type(written);
        let value =
            self.check(operand, if self.types().scalar(target).is_some() { Type::HOLE } else { target });
        let (from, to) = (self.component(value.ty), self.component(target));
        let is_float = |ty| self.types().number(ty).is_some_and(Scalar::is_float);
        let is_number = |ty| self.types().number(ty).is_some();
        let suits = self.types().scalar(from).is_some()
            && self.types().scalar(to).is_some()
            && to != Type::BOOL
            && (from != Type::CHAR || !is_float(to))
            && (is_number(to) || !is_float(from));
        let [given, wanted] = [value.ty, target]
            .map(|ty| (self.layout(ty).leaves.len(), self.vector_leaf(ty).map(|vector| vector.len)));
        let fits = from == value.ty || given == wanted;
        if suits && fits || self.types().is_matrix(target) && self.have_same_sides(value.ty, target) {
            let literal = value.as_number().and_then(|number| self.number_as(number, to, span));
            return self.convert_scalar(Expr { span, ..literal.unwrap_or(value) }, target);
        }
        if self.conversion_cost(&value, target).is_some() {
            return Expr { span, ..self.coerce(value, target) };
        }
        let message = format!("cannot cast `{}` to `{}`", self.name_of(value.ty), self.name_of(target));
        let diagnostic = error(codes::BAD_CAST, message, span, "no such conversion");
        self.fail(match (value.ty, target) {
            (_, Type::BOOL) => diagnostic.help("compare it, as in `x != 0`"),
            (_, Type::STRING) => diagnostic.help("use `to_string()`"),
            (Type::STRING, _) if self.types().number(target).is_some() => {
                diagnostic.help(format!("use `{}.parse(..)`", self.name_of(target)))
            }
            _ => diagnostic,
        })
    }
}

/// The parts for which [`Checker::part_types`] gives types.
fn parts(value: &Expr) -> Vec<&Expr> {
    match &value.kind {
        ExprKind::Aggregate(parts) | ExprKind::Variant(_, parts) => parts.iter().collect(),
        ExprKind::Repeat(element, _) => vec![element],
        ExprKind::If(branches, rest) => branches.iter().map(|branch| &branch.1).chain([&**rest]).collect(),
        ExprKind::Match(_, arms) => arms.iter().map(|arm| &arm.body).collect(),
        ExprKind::Block(steps) => steps.last().into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Whether it is a choice between literals, which are retyped one by one so as to stay exact.
fn has_literal_parts(value: &Expr) -> bool {
    let parts = parts(value);
    !parts.is_empty() && parts.iter().all(|part| part.as_number().is_some())
}

fn parts_mut(value: &mut Expr) -> Vec<&mut Expr> {
    match &mut value.kind {
        ExprKind::Aggregate(parts) | ExprKind::Variant(_, parts) => parts.iter_mut().collect(),
        ExprKind::Repeat(element, _) => vec![element],
        ExprKind::If(branches, rest) => {
            branches.iter_mut().map(|branch| &mut branch.1).chain([&mut **rest]).collect()
        }
        ExprKind::Match(_, arms) => arms.iter_mut().map(|arm| &mut arm.body).collect(),
        ExprKind::Block(steps) => steps.last_mut().into_iter().collect(),
        _ => Vec::new(),
    }
}
