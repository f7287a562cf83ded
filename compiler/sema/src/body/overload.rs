//! Picks among overloads, and instantiates the one chosen.

use super::arguments::{Argument, Call, Callee};
use super::infer::Inference;
use crate::checker::{Checker, error};
use crate::codes;
use crate::items::{Callable, Instance, Miss, has_attribute};
use crate::types::{Head, Type};
use dreamc_syntax::ast;
use std::rc::Rc;

impl<'a> Checker<'a> {
    pub(super) fn total_cost(
        &mut self,
        generics: &[Type],
        patterns: &[Type],
        arguments: &[Argument],
    ) -> Option<u32> {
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
        let (score, types) = self.score_without_bounds(call, callable)?;
        self.missed_bound(&self.declared.generics(callable), &types).is_none().then_some((score, types))
    }

    fn score_without_bounds(
        &mut self,
        call: &mut Call<'a>,
        callable: Callable,
    ) -> Option<([usize; 4], Vec<Type>)> {
        let positions = self.positions_in(call, callable).ok()?;
        let (declaration, pattern) = (self.declared.function(callable), self.pattern_of(callable));
        let patterns: Vec<_> = positions.iter().map(|&position| pattern.parameters[position]).collect();
        // Inference would go on to make an array of whatever the other arguments are, which none may be able to hold.
        let is_other_memory = |(&pattern, argument): (&Type, &Argument)| {
            matches!(
                (self.head(pattern), self.head(argument.value.ty)),
                (Head::Buffer, Head::WorkgroupArray) | (Head::WorkgroupArray, Head::Buffer)
            )
        };
        if patterns.iter().zip(&call.arguments).any(is_other_memory) {
            return None;
        }
        let mut inference = self.start_inference(&call.callee, callable);
        self.infer(&mut inference, &patterns, &mut call.arguments, None);
        self.widen_to_bounds(&mut inference, callable);
        let refs_agree = call
            .arguments
            .iter()
            .zip(&positions)
            .all(|(argument, &at)| argument.by_ref == declaration.parameters[at].by_ref);
        if !refs_agree {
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
        // The forms that only a bound rules out are those that were meant.
        let near = fitting.iter().filter(|_| scored.is_empty());
        let near: Vec<_> =
            near.copied().filter(|&it| self.score_without_bounds(call, it).is_some()).collect();
        let (code, verdict, listed) = match scored[..] {
            [] if let [only] = near[..] => return Some(only),
            [] => (codes::NO_OVERLOAD, "no", if near.is_empty() { declared } else { near }),
            [(best, first), (next, second), ..] if best == next => {
                (codes::AMBIGUOUS_CALL, "more than one", vec![first, second])
            }
            [(_, best), ..] => return Some(best),
        };
        let given = call.arguments.iter().map(|argument| {
            let label = argument.name.map(|name| format!("{}: ", name.text)).unwrap_or_default();
            let ty = argument.written.map_or_else(|| self.name_of(argument.value.ty), |_| "a function");
            format!("{label}{}{ty}", if argument.by_ref { "ref " } else { "" })
        });
        let message = format!(
            "{verdict} form of `{}` takes ({})",
            self.member_name(all[0], call.callee.owner),
            given.collect::<Vec<_>>().join(", ")
        );
        let diagnostic = error(code, message, call.span, "in this call");
        let diagnostic = listed.into_iter().take(8).fold(diagnostic, |diagnostic, callable| {
            let reason = self.reason_against(call, callable).unwrap_or_default();
            diagnostic.note(self.describe(&call.callee, callable) + &reason)
        });
        self.refuse(diagnostic)
    }

    /// The end of a sentence, if a bound is all that keeps `callable` from taking the arguments.
    fn reason_against(&mut self, call: &mut Call<'a>, callable: Callable) -> Option<String> {
        let (_, types) = self.score_without_bounds(call, callable)?;
        let Miss { generic, ty, bound, wanted } =
            self.missed_bound(&self.declared.generics(callable), &types)?;
        let bound = bound.map_or(String::new(), |bound| format!(": {bound}"));
        Some(format!(", but `{generic}{bound}` needs {wanted}, not `{}`", self.name_of(ty)))
    }

    fn describe(&mut self, callee: &Callee, callable: Callable) -> String {
        let generics = self.declared.generics(callable);
        let known = self.start_inference(callee, callable).types;
        let named = generics.iter().zip(known).map(|(generic, ty)| match ty {
            Type::HOLE => self.named_parameter(&generic.name.text),
            ty => ty,
        });
        let named: Vec<_> = named.collect();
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
        self.note_call(call.span, self.declared.function(callable).span);
        let positions = self.positions_in(call, callable).map_err(|diagnostic| self.report(*diagnostic)).ok();
        let Some(positions) = positions else {
            self.abandon(&mut call.arguments);
            return None;
        };
        let (generics, pattern) = (self.declared.generics(callable), self.pattern_of(callable));
        let patterns: Vec<_> = positions
            .iter()
            .map(|&position| pattern.parameters[position])
            .map(|ty| if call.is_dispatch { self.host_form(ty) } else { ty })
            .collect();
        let mut inference = self.start_inference(&call.callee, callable);
        let hints = self.match_pattern(
            pattern.result,
            if call.expected == Type::ERROR { Type::HOLE } else { call.expected },
            generics.len(),
        );
        self.infer(&mut inference, &patterns, &mut call.arguments, Some(&hints));
        let declaration = self.declared.function(callable);
        if self.is_library(declaration.unit) && has_attribute(declaration.attributes, "broadcasts") {
            self.broadcast_numbers(&mut inference, &mut call.arguments);
        }
        self.learn_sizes(&mut inference, callable, &call.arguments, &positions)?;
        self.apply_hints(&mut inference, pattern.result, &hints, &patterns, &call.arguments);
        self.widen_to_bounds(&mut inference, callable);
        let name = self.member_name(callable, call.callee.owner);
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

    /// For a library function that `@broadcasts`, whose parameters are all of its one generic type: beside
    /// a vector, a number stands for each component.
    fn broadcast_numbers(&mut self, inference: &mut Inference, arguments: &mut [Argument]) {
        let mut types = arguments.iter().map(|argument| argument.value.ty);
        let Some(vector) = types.find(|&ty| self.component(ty) != ty) else { return };
        if !inference.is_fixed(0) {
            inference.fix(0, vector);
        }
        for argument in arguments {
            if self.types().number(argument.value.ty).is_some() {
                let component = self.component(vector);
                let number = self.coerce(argument.value.take(), component);
                argument.value = self.convert_scalar(number, vector);
            }
        }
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
}
