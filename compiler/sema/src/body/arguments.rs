//! The parts of a call, and how its arguments meet the parameters of one function.

use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use crate::items::{Callable, Entry, Instance, Item, generic_count};
use crate::tree::{Expr, ExprKind};
use crate::types::Type;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::ast::{self, Role};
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
    pub(super) fn positions_in(
        &self,
        call: &Call,
        callable: Callable,
    ) -> Result<Vec<usize>, Box<Diagnostic>> {
        let (declaration, name) =
            (self.declared.function(callable), self.member_name(callable, call.callee.owner));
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

    /// Whether it cannot be checked until the types of its parameters are known.
    pub(super) fn waits_for_types(&mut self, written: &ast::Expr) -> bool {
        match &written.kind {
            ast::ExprKind::Lambda(lambda) => lambda.parameters.iter().any(|parameter| parameter.ty.is_none()),
            ast::ExprKind::Name(name) if self.body.binding(&name.text).is_none() => {
                let functions = self.visible_functions(&name.text);
                !functions.is_empty() && self.is_ambiguous_value(&Callee::free(functions))
            }
            ast::ExprKind::Member { base, name }
                if let ast::ExprKind::Name(owner) = &base.kind
                    && self.body.binding(&owner.text).is_none()
                    && let [Entry { item: Item::Type(id), .. }] = self.visible(&owner.text)[..]
                    && let Some(head) = self.declared.ty(id).head =>
            {
                let functions =
                    self.functions_of(head, &name.text, |it| it.role == Role::Method && !it.has_receiver());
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
        for argument in arguments {
            let is_safe =
                !argument.by_ref && argument.written.is_some_and(|written| !self.waits_for_types(written));
            // A survey reports nothing, so it need not fear errors that only follow from the first.
            if is_safe || self.notes.is_some() {
                self.check_argument(argument, Type::ERROR);
            }
        }
    }

    pub(super) fn resolve(&mut self, mut call: Call<'a>) -> Option<Resolved> {
        let (instance, positions) = self.select(&mut call)?;
        let (parameters, errors) = (self.declared.function(instance.callable).parameters, self.errors);
        let (mut steps, mut values) = (Vec::new(), vec![None; parameters.len()]);
        for (argument, &position) in call.arguments.into_iter().zip(&positions) {
            if let Some(name) = argument.name {
                self.note_declaration(&name.text, name.span, parameters[position].name.span);
                self.note_type(&name.text, name.span, instance.signature.parameters[position]);
            }
            let ty = instance.signature.parameters[position];
            let ty = if call.is_dispatch && argument.value.ty != ty { self.host_form(ty) } else { ty };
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
