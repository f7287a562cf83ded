//! Matches arguments to parameters, picks among overloads, and instantiates the one chosen.

use super::infer::Inference;
use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::{Callable, Instance, generic_count};
use crate::tree::{Expr, ExprKind};
use crate::types::{Head, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast::{self, GenericKind};
use std::rc::Rc;

/// What stands before the parentheses of a call.
#[derive(Clone, Default)]
pub(super) struct Callee {
    /// Never empty.
    pub candidates: Vec<Callable>,
    /// The type whose members they are; it may have holes.
    pub owner: Option<Type>,
    pub receiver: Option<Expr>,
    /// The generic arguments written after the name.
    pub explicit: Vec<Type>,
}

impl Callee {
    pub fn free(candidates: Vec<Callable>) -> Self {
        Self { candidates, ..Self::default() }
    }

    pub fn of_type(candidates: Vec<Callable>, owner: Type) -> Self {
        Self { owner: Some(owner), ..Self::free(candidates) }
    }

    pub fn method(candidates: Vec<Callable>, receiver: Expr) -> Self {
        Self { owner: Some(receiver.ty), receiver: Some(receiver), ..Self::free(candidates) }
    }
}

#[derive(Clone)]
pub(super) struct Argument<'a> {
    pub name: Option<&'a ast::Name>,
    pub by_ref: bool,
    pub span: Span,
    /// Until it has been checked.
    pub written: Option<&'a ast::Expr>,
    pub value: Expr,
}

impl<'a> Argument<'a> {
    pub fn checked(value: Expr) -> Self {
        Self { name: None, by_ref: false, span: value.span, written: None, value }
    }

    pub fn unchecked(written: &'a ast::Expr) -> Self {
        Self { written: Some(written), ..Self::checked(Expr::zero(Type::NEVER, written.span)) }
    }

    pub fn list(written: &'a [ast::Argument]) -> Vec<Self> {
        let argument = |a: &'a ast::Argument| Self {
            name: a.name.as_ref(),
            by_ref: a.by_ref,
            span: a.span,
            ..Self::unchecked(&a.value)
        };
        written.iter().map(argument).collect()
    }
}

pub(super) struct Call<'a> {
    pub callee: Callee,
    pub arguments: Vec<Argument<'a>>,
    pub expected: Type,
    /// Whether the arguments are the host's, for a shader.
    pub is_dispatch: bool,
    pub span: Span,
}

impl<'a> Call<'a> {
    pub fn new(callee: Callee, arguments: Vec<Argument<'a>>, span: Span) -> Self {
        Self { callee, arguments, expected: Type::HOLE, is_dispatch: false, span }
    }

    pub fn checked(callee: Callee, arguments: Vec<Expr>, span: Span) -> Self {
        Self::new(callee, arguments.into_iter().map(Argument::checked).collect(), span)
    }
}

pub(super) struct Resolved {
    pub instance: Rc<Instance>,
    /// Evaluates named arguments that were written out of order.
    pub steps: Vec<Expr>,
    /// The receiver, then one for each parameter.
    pub arguments: Vec<Expr>,
}

/// For each argument, the position of its parameter among `names`, of which `required` lack defaults.
pub(super) fn positions(
    of: &str,
    names: &[&str],
    required: usize,
    arguments: &[Argument],
    span: Span,
) -> Result<Vec<usize>, Box<Diagnostic>> {
    let miscounted = || {
        let range = if required == names.len() { String::new() } else { format!("{required} to ") };
        let message = format!("`{of}` takes {range}{}", counted(names.len(), "argument"));
        error(codes::ARGUMENT_COUNT, message, span, format!("{} given", arguments.len()))
    };
    let (mut positions, mut is_given) = (Vec::new(), vec![false; names.len()]);
    for (index, argument) in arguments.iter().enumerate() {
        let misnamed =
            |message: String, label| Box::new(error(codes::ARGUMENT_NAME, message, argument.span, label));
        let position = match argument.name {
            Some(name) => names.iter().position(|other| *other == name.text).ok_or_else(|| {
                let diagnostic = misnamed(format!("`{of}` has no parameter `{}`", name.text), "unknown name");
                suggesting(*diagnostic, &name.text, names.iter().copied())
            })?,
            None if index > 0 && arguments[index - 1].name.is_some() => {
                return Err(misnamed(
                    "a positional argument follows a named one".into(),
                    "name this one too",
                ));
            }
            None if index >= names.len() => return Err(miscounted().into()),
            None => index,
        };
        if std::mem::replace(&mut is_given[position], true) {
            return Err(misnamed(format!("`{}` is given twice", names[position]), "given again here"));
        }
        positions.push(position);
    }
    match is_given[..required].iter().position(|is_given| !is_given) {
        Some(missing) if names[missing].is_empty() => Err(miscounted().into()),
        Some(missing) => Err(miscounted().help(format!("`{}` is missing", names[missing])).into()),
        None => Ok(positions),
    }
}

impl<'a> Checker<'a> {
    fn positions_in(&self, call: &Call, callable: Callable) -> Result<Vec<usize>, Box<Diagnostic>> {
        let (declaration, name) = (self.declared.function(callable), self.callable_name(callable));
        if call.callee.explicit.len() > declaration.generics.len() {
            return Err(generic_count(
                &name,
                declaration.generics.len(),
                call.callee.explicit.len(),
                call.span,
            )
            .into());
        }
        let names: Vec<_> =
            declaration.parameters.iter().map(|parameter| parameter.name.text.as_str()).collect();
        let required = declaration
            .parameters
            .iter()
            .rposition(|parameter| parameter.default.is_none())
            .map_or(0, |last| last + 1);
        positions(&name, &names, required, &call.arguments, call.span)
    }

    /// What the callee itself says of the generic arguments.
    fn start_inference(&mut self, callee: &Callee, callable: Callable) -> Inference {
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
    pub(super) fn applies_to(&mut self, callable: Callable, ty: Type) -> bool {
        let Some(pattern) = self.pattern_of(callable).owner else { return true };
        let arguments = self.match_pattern(pattern, ty, self.declared.generics(callable).len());
        let owner = self.substitute(pattern, &arguments);
        owner == Type::ERROR || self.merge(owner, ty).is_some()
    }

    /// Whether it cannot be checked until the types of its parameters are known.
    fn waits_for_types(&mut self, written: &ast::Expr) -> bool {
        match &written.kind {
            ast::ExprKind::Lambda(lambda) => lambda.parameters.iter().any(|parameter| parameter.ty.is_none()),
            ast::ExprKind::Name(name) if self.body.binding(&name.text).is_none() => {
                let functions = self.visible_functions(&name.text);
                !functions.is_empty() && self.is_ambiguous_value(&Callee::free(functions))
            }
            _ => false,
        }
    }

    pub(super) fn check_argument(&mut self, argument: &mut Argument<'a>, expected: Type) {
        if let Some(written) = argument.written.take() {
            argument.value =
                if argument.by_ref { self.check_target(written) } else { self.check(written, expected) };
        }
    }

    /// Checks what is left of the arguments of a call that has failed, for their own mistakes.
    pub(super) fn abandon(&mut self, arguments: &mut [Argument<'a>]) {
        for argument in arguments.iter_mut().filter(|argument| !argument.by_ref) {
            if argument.written.is_some_and(|written| !self.waits_for_types(written)) {
                self.check_argument(argument, Type::ERROR);
            }
        }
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
    fn widen_to_bounds(&mut self, inference: &mut Inference, callable: Callable) {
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

    fn total_cost(&mut self, generics: &[Type], patterns: &[Type], arguments: &[Argument]) -> Option<u32> {
        let mut total = 0;
        for (argument, &pattern) in arguments.iter().zip(patterns) {
            let ty = self.substitute(pattern, generics);
            total += match argument.written.map(|written| &written.kind) {
                Some(_) if !matches!(self.head(ty), Head::Function | Head::Hole) => return None,
                Some(ast::ExprKind::Lambda(lambda)) if ty != Type::HOLE => {
                    (self.types().arguments(ty).len() == lambda.parameters.len() + 1).then_some(0)?
                }
                Some(_) => 0,
                None if argument.by_ref => self.merge(argument.value.ty, ty).map(|_| 0)?,
                None => self.conversion_cost(&argument.value, ty)?,
            };
        }
        Some(total)
    }

    /// How well a candidate suits checked arguments, least being best, and its generic arguments.
    pub(super) fn score(
        &mut self,
        call: &mut Call<'a>,
        callable: Callable,
    ) -> Option<([usize; 4], Vec<Type>)> {
        let positions = self.positions_in(call, callable).ok()?;
        let (declaration, pattern) = (self.declared.function(callable), self.pattern_of(callable));
        let patterns: Vec<_> = positions.iter().map(|&position| pattern.parameters[position]).collect();
        let mut inference = self.start_inference(&call.callee, callable);
        self.infer(&mut inference, &patterns, &mut call.arguments, None);
        self.widen_to_bounds(&mut inference, callable);
        let refs_agree = call
            .arguments
            .iter()
            .zip(&positions)
            .all(|(argument, &at)| argument.by_ref == declaration.parameters[at].by_ref);
        if !refs_agree
            || self.unmet_bound("", &self.declared.generics(callable), &inference.types, call.span).is_some()
        {
            return None;
        }
        let cost = self.total_cost(&inference.types, &patterns, &call.arguments)?;
        let is_foreign = self.is_library(declaration.unit) != self.in_library();
        let catch_alls = patterns.iter().filter(|&&ty| matches!(self.head(ty), Head::Parameter(_))).count();
        let vagueness = catch_alls + inference.types.len();
        for position in self.unsized_parameters(callable) {
            let ty = self.substitute(pattern.parameters[position], &inference.types);
            let given =
                positions.iter().position(|&at| at == position).map(|index| call.arguments[index].value.ty);
            inference.types.push(given.and_then(|given| self.merge(ty, given)).unwrap_or(ty));
        }
        Some((
            [cost as usize, is_foreign.into(), vagueness, declaration.parameters.len() - positions.len()],
            inference.types,
        ))
    }

    pub(super) fn accepts(&mut self, call: &mut Call<'a>) -> bool {
        call.callee.candidates.clone().into_iter().any(|callable| self.score(call, callable).is_some())
    }

    fn choose(&mut self, call: &mut Call<'a>) -> Option<Callable> {
        let all = call.callee.candidates.clone();
        if let [only] = all[..] {
            return Some(only);
        }
        let fitting: Vec<_> =
            all.iter().copied().filter(|&callable| self.positions_in(call, callable).is_ok()).collect();
        // The constructor that the compiler adds to a struct is not the one that a faulty call meant.
        let declared: Vec<_> = all
            .iter()
            .copied()
            .filter(|&callable| !self.declared.function(callable).is_implicit_default())
            .collect();
        if let ([only], _) | ([], [only]) = (&fitting[..], &declared[..]) {
            return Some(*only);
        }
        for argument in &mut call.arguments {
            if !argument.written.is_some_and(|written| self.waits_for_types(written)) {
                self.check_argument(argument, Type::HOLE);
            }
        }
        if call.arguments.iter().any(|argument| argument.value.is_error()) {
            return None;
        }
        let mut scored: Vec<_> =
            fitting.iter().filter_map(|&callable| Some((self.score(call, callable)?.0, callable))).collect();
        scored.sort_by_key(|&(score, _)| score);
        let (code, verdict, listed) = match scored[..] {
            [] => (codes::NO_OVERLOAD, "no", declared),
            [(best, first), (next, second), ..] if best == next => {
                (codes::AMBIGUOUS_CALL, "more than one", vec![first, second])
            }
            [(_, best), ..] => return Some(best),
        };
        let given = call.arguments.iter().map(|argument| match argument.written {
            Some(_) => "a function".into(),
            None => {
                format!("{}{}", if argument.by_ref { "ref " } else { "" }, self.name_of(argument.value.ty))
            }
        });
        let message = format!(
            "{verdict} form of `{}` takes ({})",
            self.callable_name(all[0]),
            given.collect::<Vec<_>>().join(", ")
        );
        let diagnostic = error(code, message, call.span, "in this call");
        let diagnostic = listed
            .into_iter()
            .take(8)
            .fold(diagnostic, |diagnostic, callable| diagnostic.note(self.describe(callable)));
        self.refuse(diagnostic)
    }

    fn describe(&mut self, callable: Callable) -> String {
        let generics = self.declared.generics(callable);
        let named: Vec<_> = generics.iter().map(|generic| self.named_parameter(&generic.name.text)).collect();
        let (declaration, pattern) = (self.declared.function(callable), self.pattern_of(callable));
        let mut parameters = Vec::new();
        for (written, &ty) in declaration.parameters.iter().zip(&pattern.parameters) {
            let ty = self.substitute(ty, &named);
            parameters.push(format!(
                "{}{}: {}",
                if written.by_ref { "ref " } else { "" },
                written.name.text,
                self.name_of(ty)
            ));
        }
        format!("one takes ({})", parameters.join(", "))
    }

    /// A type that shows as `name`, for messages only.
    fn named_parameter(&mut self, name: &str) -> Type {
        let names = &mut self.program.types.head_names;
        let head = Head::Parameter(u32::MAX - names.len() as u32);
        names.insert(head, name.into());
        self.make(head, &[])
    }

    /// Picks the function and its generic arguments, and checks the arguments, without converting them.
    pub(super) fn select(&mut self, call: &mut Call<'a>) -> Option<(Rc<Instance>, Vec<usize>)> {
        let callable = self.choose(call)?;
        let positions = self.positions_in(call, callable).map_err(|diagnostic| self.report(*diagnostic)).ok();
        let Some(positions) = positions else {
            self.abandon(&mut call.arguments);
            return None;
        };
        let (generics, pattern) = (self.declared.generics(callable), self.pattern_of(callable));
        let patterns: Vec<_> = positions
            .iter()
            .map(|&position| self.passed_as(pattern.parameters[position], call.is_dispatch))
            .collect();
        let mut inference = self.start_inference(&call.callee, callable);
        let hints = self.match_pattern(
            pattern.result,
            if call.expected == Type::ERROR { Type::HOLE } else { call.expected },
            generics.len(),
        );
        self.infer(&mut inference, &patterns, &mut call.arguments, Some(&hints));
        self.learn_sizes(&mut inference, callable, &call.arguments, &positions)?;
        self.apply_hints(&mut inference, pattern.result, &hints, &patterns, &call.arguments);
        self.widen_to_bounds(&mut inference, callable);
        let name = self.callable_name(callable);
        if let Some(index) = inference.types.iter().position(|&ty| {
            matches!(ty, Type::HOLE | Type::ERROR | Type::VOID)
                && !(ty == Type::VOID && self.may_be_void(&patterns))
        }) {
            self.report_uninferred(call, &name, &generics[index].name.text, &patterns, &inference);
            return None;
        }
        let mut arguments: Vec<_> = inference.types.iter().map(|&ty| self.fill_holes(ty)).collect();
        if let Some(diagnostic) = self.unmet_bound(&name, &generics, &arguments, call.span) {
            return self.refuse(diagnostic);
        }
        self.here = call.span;
        for position in self.unsized_parameters(callable) {
            let ty = self.substitute(pattern.parameters[position], &arguments);
            let sized = match positions.iter().position(|&at| at == position) {
                Some(index) => self.sized_by(ty, &call.arguments[index].value, call.arguments[index].span),
                None => self.require_sizes(ty, call.span),
            };
            arguments.push(Some(sized).filter(|&ty| ty != Type::ERROR)?);
        }
        Some((self.instance(callable, arguments, call.span), positions))
    }

    /// A generic argument may be `void` where it is only the result of a function or future.
    fn may_be_void(&self, patterns: &[Type]) -> bool {
        patterns.iter().all(|&pattern| !matches!(self.head(pattern), Head::Parameter(_)))
    }

    fn report_uninferred(
        &mut self,
        call: &Call,
        of: &str,
        generic: &str,
        patterns: &[Type],
        inference: &Inference,
    ) {
        let is_faulty = |ty: &Type| *ty == Type::ERROR;
        if call.expected == Type::ERROR
            || inference.types.iter().chain(patterns).any(is_faulty)
            || call.arguments.iter().any(|argument| argument.value.is_error())
        {
            return;
        }
        for (argument, &pattern) in call.arguments.iter().zip(patterns) {
            let ty = self.substitute(pattern, &inference.types);
            if argument.value.ty == Type::VOID {
                self.require_value(argument.value.clone());
                return;
            } else if self.conversion_cost(&argument.value, ty).is_none() {
                return self.report(self.mismatch(&argument.value, ty));
            }
        }
        let diagnostic = error(
            codes::CANNOT_INFER,
            format!("cannot infer `{generic}` for `{of}`"),
            call.span,
            "the arguments do not decide it",
        );
        self.report(diagnostic.help(format!("write it after the name that declares it: `<{generic}>`")));
    }

    pub(super) fn resolve(&mut self, mut call: Call<'a>) -> Option<Resolved> {
        let (instance, positions) = self.select(&mut call)?;
        let (parameters, errors) = (self.declared.function(instance.callable).parameters, self.errors);
        let (mut steps, mut values) = (Vec::new(), vec![None; parameters.len()]);
        for (argument, &position) in call.arguments.into_iter().zip(&positions) {
            let ty = instance.signature.parameters[position];
            let ty = self.passed_as(ty, call.is_dispatch && argument.value.ty != ty);
            let value = self.pass(argument, ty, parameters[position].by_ref);
            let can_wait = positions.is_sorted()
                || matches!(value.kind, ExprKind::Reference(_) | ExprKind::Constant(..));
            values[position] = Some(if can_wait { value } else { self.remember(value, &mut steps) });
        }
        let mut arguments = Vec::from_iter(call.callee.receiver);
        for (position, value) in values.into_iter().enumerate() {
            arguments.push(value.unwrap_or_else(|| self.default_argument(&instance, position, call.span)));
        }
        (errors == self.errors || instance.arguments.is_empty()).then_some(Resolved {
            instance,
            steps,
            arguments,
        })
    }

    /// Converts a checked argument for a parameter of type `ty`.
    pub(super) fn pass(&mut self, argument: Argument, ty: Type, by_ref: bool) -> Expr {
        let Argument { value, span, .. } = argument;
        match (argument.by_ref, by_ref) {
            _ if value.is_error() || ty == Type::ERROR => Expr::error(span),
            (false, false) => self.coerce(value, ty),
            (true, true) if value.ty == ty => Expr::new(ExprKind::Reference(Box::new(value)), ty, span),
            (true, true) => {
                let diagnostic = self.mismatch(&value, ty);
                self.fail(diagnostic.help("a `ref` argument must have exactly its parameter's type"))
            }
            (false, true) => self.fail(
                error(
                    codes::REF_MISMATCH,
                    "this argument must be passed by `ref`",
                    span,
                    "the function changes it",
                )
                .help("pass a variable, with `ref` before it"),
            ),
            (true, false) => self.fail(
                error(codes::REF_MISMATCH, "this parameter is not `ref`", span, "the function takes a copy")
                    .help("remove `ref`"),
            ),
        }
    }

    fn default_argument(&mut self, instance: &Instance, position: usize, span: Span) -> Expr {
        let parameter = &self.declared.function(instance.callable).parameters[position];
        let Some(written) = &parameter.default else { return Expr::error(span) };
        if self.caches.defaults.contains(&parameter.span) {
            let message = format!("the default value of `{}` needs itself", parameter.name.text);
            return self.fail(error(codes::CIRCULAR_DEFINITION, message, span, "this call leaves it out"));
        }
        self.caches.defaults.push(parameter.span);
        let context = self.context_of(instance.callable, &instance.arguments);
        let value =
            self.within(context, |this| this.check_as(written, instance.signature.parameters[position]));
        self.caches.defaults.pop();
        value
    }
}
