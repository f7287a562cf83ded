//! Infers generic arguments, by matching the types of a signature against those of values.

use super::arguments::{Argument, Callee};
use crate::checker::Checker;
use crate::items::Callable;
use crate::tree::{Expr, ExprKind};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;
use dreamc_syntax::ast::GenericKind;

/// The generic arguments found so far; a hole where there is none yet.
#[derive(Clone)]
pub(super) struct Inference {
    pub types: Vec<Type>,
    /// Whether each must stay as it is. One that came from a plain value may still widen.
    is_fixed: Vec<bool>,
}

impl Inference {
    pub fn new(count: usize) -> Self {
        Self { types: vec![Type::HOLE; count], is_fixed: vec![false; count] }
    }

    pub fn is_fixed(&self, index: usize) -> bool {
        self.is_fixed[index]
    }

    pub fn fix(&mut self, index: usize, ty: Type) {
        (self.types[index], self.is_fixed[index]) = (ty, ty != Type::HOLE);
    }
}

impl Checker<'_> {
    /// One type with the holes of each filled from the other, if they agree elsewhere.
    pub(super) fn merge(&mut self, first: Type, second: Type) -> Option<Type> {
        if first == second || second == Type::HOLE {
            return Some(first);
        }
        if first == Type::HOLE {
            return Some(second);
        }
        let (head, firsts, seconds) =
            (self.head(first), self.types().arguments(first), self.types().arguments(second));
        if head != self.head(second) {
            let (first_as_class, second_as_class) = (self.as_host_class(first), self.as_host_class(second));
            first_as_class.or(second_as_class)?;
            return self.merge(first_as_class.unwrap_or(first), second_as_class.unwrap_or(second));
        }
        if firsts.len() != seconds.len() {
            return None;
        }
        let merged: Option<Vec<_>> =
            firsts.iter().zip(seconds.iter()).map(|(&a, &b)| self.merge(a, b)).collect();
        Some(self.make(head, &merged?))
    }

    fn replace_open(&mut self, ty: Type, replace: &impl Fn(Head) -> Option<Type>) -> Type {
        if !self.types().is_open(ty) {
            return ty;
        }
        replace(self.head(ty)).unwrap_or_else(|| {
            let arguments: Vec<_> =
                self.types().arguments(ty).iter().map(|&part| self.replace_open(part, replace)).collect();
            match self.head(ty) {
                Head::Tangent | Head::Component if self.types().is_open(arguments[0]) => Type::HOLE,
                head => self.make(head, &arguments),
            }
        })
    }

    pub(super) fn substitute(&mut self, pattern: Type, arguments: &[Type]) -> Type {
        self.replace_open(pattern, &|head| match head {
            Head::Parameter(index) => arguments.get(index as usize).copied(),
            _ => None,
        })
    }

    pub(super) fn fill_holes(&mut self, ty: Type) -> Type {
        if !self.types().is_open(ty) {
            return ty;
        }
        let unit = self.library_type("Unit", &[]);
        self.replace_open(ty, &|head| (head == Head::Hole).then_some(unit))
    }

    /// The `count` generic arguments that make `pattern` into `actual`.
    pub fn match_pattern(&mut self, pattern: Type, actual: Type, count: usize) -> Vec<Type> {
        let mut inference = Inference::new(count);
        self.learn(&mut inference, pattern, actual);
        inference.types
    }

    /// Never reports: what does not match is found when the value is converted.
    pub(super) fn learn(&mut self, inference: &mut Inference, pattern: Type, actual: Type) {
        if !self.types().is_open(pattern) || matches!(actual, Type::HOLE | Type::NEVER) {
            return;
        }
        if let Head::Parameter(index) = self.head(pattern) {
            let index = index as usize;
            match self.merge(inference.types[index], actual) {
                Some(merged) => inference.fix(index, merged),
                None if !inference.is_fixed[index] => inference.fix(index, actual),
                None => {}
            }
        } else if self.head(pattern) == self.head(actual) {
            for (&pattern, &actual) in
                self.types().arguments(pattern).iter().zip(self.types().arguments(actual).iter())
            {
                self.learn(inference, pattern, actual);
            }
        } else if let Some(class) = self.as_host_class(pattern) {
            self.learn(inference, class, actual);
        }
    }

    /// `ty`, with the sizes that it leaves out taken from `value`.
    pub(super) fn sized_by(&mut self, ty: Type, value: &Expr, span: Span) -> Type {
        if self.unsized_part(ty).is_none() || value.is_error() {
            return if self.types().is_open(ty) { Type::ERROR } else { ty };
        }
        let ty = match (self.merge(ty, value.ty), self.with_host_layers(ty)) {
            (Some(merged), _) => merged,
            (None, host) if self.types().is_open(host) => return self.fail_type(self.mismatch(value, ty)),
            (None, host) => host,
        };
        self.require_sizes(ty, span)
    }

    /// Learns from a value that will be converted to `pattern`.
    pub(super) fn learn_from_value(&mut self, inference: &mut Inference, pattern: Type, value: &Expr) {
        if !self.types().is_open(pattern) || value.ty == Type::NEVER {
            return;
        }
        let length = match &value.kind {
            _ if self.head(value.ty) != Head::Array => None,
            ExprKind::Aggregate(elements) => Some(elements.len() as i128),
            ExprKind::Repeat(_, count) => count.as_constant().and_then(|count| count.as_integer()),
            _ => None,
        };
        match (self.head(pattern), length) {
            (Head::Parameter(index), _) => {
                let (index, known) = (index as usize, inference.types[index as usize]);
                if let Some(merged) = self.merge(known, value.ty) {
                    inference.types[index] = merged;
                } else if !inference.is_fixed[index]
                    && self.conversion_cost(value, known).is_none()
                    && self.widening(known, value.ty).is_some()
                {
                    inference.types[index] = value.ty;
                }
            }
            (head, Some(length)) if head == Head::FixedArray || self.is_library_type(pattern, "List") => {
                let actual = [self.types().element(value.ty), self.size(length.max(1) as i32)];
                let actual = self.make(head, &actual[..self.types().arguments(pattern).len()]);
                self.learn(inference, pattern, actual);
            }
            _ => self.learn(inference, pattern, value.ty),
        }
    }
}

/// The generic arguments of a call.
impl<'a> Checker<'a> {
    /// What the callee itself says of the generic arguments.
    pub(super) fn start_inference(&mut self, callee: &Callee, callable: Callable) -> Inference {
        let mut inference = Inference::new(self.declared.generics(callable).len());
        let inherited = inference.types.len() - self.declared.function(callable).generics.len();
        for (index, &ty) in (inherited..inference.types.len()).zip(&callee.explicit) {
            inference.fix(index, ty);
        }
        if let (Some(pattern), Some(owner)) = (self.pattern_of(callable).owner, callee.owner) {
            self.learn(&mut inference, pattern, owner);
        }
        inference
    }

    /// The types of the parameters, with holes for what only arguments can decide.
    pub(super) fn known_parameters(&mut self, callee: &Callee, callable: Callable) -> Vec<Type> {
        let inference = self.start_inference(callee, callable);
        self.pattern_of(callable)
            .parameters
            .iter()
            .map(|&pattern| self.substitute(pattern, &inference.types))
            .collect()
    }

    /// Whether a member, which may be of `extend string[]`, belongs to `ty`.
    pub fn applies_to(&mut self, callable: Callable, ty: Type) -> bool {
        let Some(pattern) = self.pattern_of(callable).owner else { return true };
        let arguments = self.match_pattern(pattern, ty, self.declared.generics(callable).len());
        let owner = self.substitute(pattern, &arguments);
        owner == Type::ERROR || self.merge(owner, ty).is_some()
    }

    /// Learns generic arguments from `arguments`, which meet `patterns`. If `hints` are given, it also
    /// checks the arguments that are not yet; the hints come from the type expected of the result.
    pub(super) fn infer(
        &mut self,
        inference: &mut Inference,
        patterns: &[Type],
        arguments: &mut [Argument<'a>],
        hints: Option<&[Type]>,
    ) {
        let check = |this: &mut Self, inference: &Inference, pattern: Type, argument: &mut Argument<'a>| {
            let Some(hints) = hints.filter(|_| argument.written.is_some()) else { return };
            let mut known = inference.types.clone();
            for (known, &hint) in known
                .iter_mut()
                .zip(hints)
                .filter(|(_, hint)| this.program.types.number(**hint).is_none())
                .collect::<Vec<_>>()
            {
                *known = this.merge(*known, hint).unwrap_or(*known);
            }
            // A number that may still widen says nothing of a later argument.
            let is_loose = matches!(this.head(pattern), Head::Parameter(index) if this.types().number(known[index as usize]).is_some());
            let expected = if is_loose { Type::HOLE } else { this.substitute(pattern, &known) };
            this.check_argument(argument, expected);
        };
        for (argument, &pattern) in arguments.iter_mut().zip(patterns) {
            if !argument.written.is_some_and(|written| self.waits_for_types(written)) {
                check(self, inference, pattern, argument);
                match argument.value.as_number() {
                    _ if argument.by_ref => self.learn(inference, pattern, argument.value.ty),
                    None => self.learn_from_value(inference, pattern, &argument.value),
                    Some(_) => {}
                }
            }
        }
        for (argument, &pattern) in
            arguments.iter().zip(patterns).filter(|(argument, _)| argument.value.as_number().is_some())
        {
            if let (Head::Parameter(index), Some(hints)) = (self.head(pattern), hints) {
                let (hint, known) = (hints[index as usize], &mut inference.types[index as usize]);
                // The hint keeps a float literal exact; it must not turn an integer division into another.
                if *known == Type::HOLE
                    && argument.value.ty == Type::FLOAT
                    && matches!(hint, Type::DOUBLE | Type::HALF)
                {
                    *known = hint;
                }
            }
            self.learn_from_value(inference, pattern, &argument.value);
        }
        for (argument, &pattern) in
            arguments.iter_mut().zip(patterns).filter(|(argument, _)| argument.written.is_some())
        {
            check(self, inference, pattern, argument);
            self.learn_from_value(inference, pattern, &argument.value);
        }
    }

    /// Lets the expected result decide what the arguments have left open, or widen what they chose.
    pub(super) fn apply_hints(
        &mut self,
        inference: &mut Inference,
        result: Type,
        hints: &[Type],
        patterns: &[Type],
        arguments: &[Argument],
    ) {
        let is_nested = !matches!(self.head(result), Head::Parameter(_));
        for (index, &hint) in hints.iter().enumerate() {
            if let Some(merged) = self.merge(inference.types[index], hint) {
                inference.types[index] = merged;
            } else if is_nested && !inference.is_fixed(index) {
                let mut trial = inference.types.clone();
                trial[index] = hint;
                if self.total_cost(&trial, patterns, arguments).is_some() {
                    inference.types = trial;
                }
            }
        }
    }

    /// A float function of whole numbers, as in `GpuMath.sqrt(2)`, works on `float`.
    pub(super) fn widen_to_bounds(&mut self, inference: &mut Inference, callable: Callable) {
        for (index, generic) in self.declared.generics(callable).iter().enumerate() {
            let is_floating = matches!(generic.kind, Some(GenericKind::Type { bounds }) if bounds.iter().any(|bound| bound.text == "Floating"));
            if is_floating
                && !inference.is_fixed(index)
                && self.types().number(inference.types[index]).is_some_and(|scalar| scalar.is_integer())
            {
                inference.types[index] = Type::FLOAT;
            }
        }
    }
}
