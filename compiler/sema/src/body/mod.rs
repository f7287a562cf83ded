//! Function bodies: the variables in scope, and the checking of statements and expressions.
//!
//! Checking is bidirectional. An *expected* type is only a hint, and may have holes; whoever needs a
//! certain type converts to it afterwards, which can still retype literals.

mod access;
mod arguments;
mod call;
mod coerce;
mod cooperative;
mod derived;
mod differentiable;
mod differentiate;
mod dispatch;
mod dropped;
mod exhaustive;
mod expression;
mod foreign;
mod format;
mod function;
mod host_forms;
mod infer;
mod intrinsic;
mod literal;
mod loops;
mod meaning;
mod operator;
mod overload;
mod pattern;
mod precedence;
mod range;
mod statement;
mod survey;
mod variant;

pub(crate) use dropped::Duty;
pub(crate) use range::WrittenRange;

use crate::checker::{Checker, Context};
use crate::tree::{Expr, ExprKind, Local, LocalId, LocalKind, LoopId, Pattern};
use crate::types::Type;
use dreamc_diagnostics::Span;
use dreamc_syntax::ast;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

pub(crate) struct Body<'a> {
    pub context: Context<'a>,
    /// Whether an expression named a constant parameter whose value is not known yet.
    pub met_unknown_size: bool,
    /// The argument of the last call that only prints or asserts it.
    shown: Option<Span>,
    /// The variables of each name, innermost last.
    variables: FxHashMap<&'a str, Vec<Binding>>,
    /// The names that each open scope has declared.
    scopes: Vec<Vec<&'a str>>,
    /// The function, then the lambdas open within it.
    frames: Vec<Frame<'a>>,
}

struct Binding {
    local: LocalId,
    scope: usize,
    frame: usize,
    /// The value of a `const` that is known while compiling.
    value: Option<Expr>,
    /// Whether to report it when its scope ends.
    is_unused: bool,
}

#[derive(Default)]
struct Frame<'a> {
    /// Absent outside of functions. It has holes while a lambda's result is being inferred.
    result: Option<Type>,
    /// What a constructor returns.
    constructed: Option<LocalId>,
    is_async: bool,
    captures: IndexSet<LocalId>,
    loops: Vec<OpenLoop<'a>>,
}

struct OpenLoop<'a> {
    id: LoopId,
    label: Option<&'a str>,
    /// A `switch` outside of any loop, which `break` leaves.
    is_switch: bool,
    is_left: bool,
    is_continued: bool,
}

impl<'a> Body<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let (scopes, frames) = (vec![Vec::new()], vec![Frame::default()]);
        Self {
            context,
            met_unknown_size: false,
            shown: None,
            variables: FxHashMap::default(),
            scopes,
            frames,
        }
    }

    fn frame(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("a body has a frame")
    }

    fn binding(&self, name: &str) -> Option<&Binding> {
        self.variables.get(name)?.last()
    }

    fn names(&self) -> Vec<&'a str> {
        self.scopes.iter().flatten().copied().collect()
    }
}

impl<'a> Checker<'a> {
    pub fn add_local(&mut self, name: &str, span: Span, ty: Type, kind: LocalKind) -> LocalId {
        let name = name.into();
        self.program.locals.alloc(Local {
            name,
            span,
            ty,
            kind,
            is_no_diff: false,
            is_readonly: false,
            is_written: false,
            is_captured: false,
        })
    }

    fn local(&self, local: LocalId, span: Span) -> Expr {
        Expr::new(ExprKind::Local(local), self.program.locals[local].ty, span)
    }

    /// A variable without a name, and a use of it.
    pub fn temporary(&mut self, ty: Type, span: Span) -> (LocalId, Expr) {
        let local = self.add_local("", span, ty, LocalKind::Variable);
        (local, self.local(local, span))
    }

    /// Adds a step that evaluates `value` once, and gives an expression that stands for it.
    fn remember(&mut self, value: Expr, steps: &mut Vec<Expr>) -> Expr {
        let (local, stand_in) = self.temporary(value.ty, value.span);
        steps.push(value.bound_to(Pattern::Bind(local)));
        stand_in
    }

    fn bind(&mut self, name: &'a str, local: LocalId) {
        self.note_local(name, self.program.locals[local].span, local);
        let (scope, frame) = (self.body.scopes.len(), self.body.frames.len());
        if let Some(first) = self.body.binding(name).filter(|first| first.scope == scope && name != "_") {
            self.report_duplicate(
                name,
                self.program.locals[local].span,
                self.program.locals[first.local].span,
            );
        }
        self.body.variables.entry(name).or_default().push(Binding {
            local,
            scope,
            frame,
            value: None,
            is_unused: false,
        });
        self.body.scopes[scope - 1].push(name);
    }

    fn declare(&mut self, name: &'a ast::Name, ty: Type, kind: LocalKind) -> LocalId {
        let local = self.add_local(&name.text, name.span, ty, kind);
        self.bind(&name.text, local);
        local
    }

    fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let errors = self.errors;
        self.body.scopes.push(Vec::new());
        let result = check(self);
        for name in self.body.scopes.pop().unwrap_or_default() {
            let binding = self.body.variables.get_mut(name).and_then(Vec::pop);
            // After an error, a use may have gone unseen.
            if let Some(binding) = binding.filter(|binding| binding.is_unused && errors == self.errors) {
                self.report_unused(binding.local);
            }
        }
        result
    }

    pub fn has_local_constant(&self, name: &str) -> bool {
        self.body.binding(name).is_some_and(|binding| binding.value.is_some())
    }

    /// A use of the variable `name`, which lambdas between it and here capture.
    fn use_variable(&mut self, name: &str, span: Span) -> Option<Expr> {
        self.note_local(name, span, self.body.binding(name)?.local);
        let binding = self.body.variables.get_mut(name)?.last_mut()?;
        binding.is_unused = false;
        if let Some(value) = &binding.value {
            return Some(Expr { span, ..value.clone() });
        }
        let (local, frame) = (binding.local, binding.frame);
        if frame < self.body.frames.len() {
            self.program.locals[local].is_captured = true;
            for lambda in &mut self.body.frames[frame..] {
                lambda.captures.insert(local);
            }
        }
        Some(self.local(local, span))
    }
}
