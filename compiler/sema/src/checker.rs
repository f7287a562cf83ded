//! The state of one check, the order of its steps, and how it reports.

use crate::body::{Body, WrittenRange};
use crate::items::{Caches, Declarations};
use crate::survey::Notes;
use crate::tree::{Expr, LocalId, Program};
use crate::types::{Head, Type, Types};
use crate::{Checked, Unit, codes, flow, limits, mutation, order, shader_characters};
use dreamc_diagnostics::{Code, Diagnostic, FileId, Label, Origin, Severity, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

pub(crate) struct Checker<'a> {
    pub units: &'a [Unit<'a>],
    pub declared: Declarations<'a>,
    pub caches: Caches<'a>,
    pub program: Program,
    pub body: Body<'a>,
    /// The code being checked, to blame for a type that it makes.
    pub here: Span,
    /// The number of errors met, repeats included.
    pub errors: usize,
    /// Set once a limit is passed: nothing more is checked or reported.
    pub halted: bool,
    pub wraps_routines: bool,
    /// Only in a survey.
    pub notes: Option<Notes>,
    /// By their counters.
    pub ranges: FxHashMap<LocalId, WrittenRange<'a>>,
    nesting: u32,
    library_files: FxHashSet<FileId>,
    pub diagnostics: Vec<Diagnostic>,
    reported: FxHashSet<(Code, Span)>,
    /// See [`Checked::lacking_types`].
    pub lacking_types: FxHashMap<Span, String>,
}

/// What the names in a piece of code refer to.
#[derive(Clone, Default)]
pub(crate) struct Context<'a> {
    pub unit: usize,
    pub generics: Vec<(&'a str, Type)>,
    /// The type whose member this is.
    pub owner: Option<Type>,
    pub site: Option<Site>,
}

/// The user's code that caused an instance to be checked.
#[derive(Clone)]
pub(crate) struct Site {
    pub span: Span,
    pub instance: Rc<str>,
    /// The number of generic instances that led here.
    pub depth: u32,
}

pub(crate) fn error(
    code: Code,
    message: impl Into<String>,
    span: Span,
    label: impl Into<String>,
) -> Diagnostic {
    Diagnostic::error(code, message).label(span, label)
}

/// `1 argument`, `2 arguments`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Adds help that offers the candidate closest to `name`, if that looks like a slip of the fingers. A word with other
/// digits seldom is, nor is a short one with another first letter, or one of three with any other.
pub(crate) fn suggesting<'n>(
    diagnostic: Diagnostic,
    name: &str,
    candidates: impl IntoIterator<Item = &'n str>,
) -> Diagnostic {
    const LONGEST: usize = 64;
    let (reach, lowered) = ((name.len() / 3).min(3), name.to_lowercase());
    let digits = |word: &str| word.replace(|it: char| !it.is_ascii_digit(), "");
    let near = |other: &&str| {
        name.len() <= LONGEST
            && *other != name
            && other.len().abs_diff(name.len()) <= reach
            && digits(other) == digits(name)
            && (name.len() > 3 || other.len() != name.len() || other.eq_ignore_ascii_case(name))
            && (name.len() > 4 || other.to_lowercase().chars().next() == lowered.chars().next())
    };
    let distance = |other: &str| strsim::osa_distance(&lowered, &other.to_lowercase());
    match candidates.into_iter().filter(near).map(|other| (distance(other), other)).min() {
        Some((distance, other)) if distance <= reach => diagnostic.help(format!("did you mean `{other}`?")),
        _ => diagnostic,
    }
}

/// Beyond this, more errors help nobody, and looking for near names would take quadratic time.
const MOST_ERRORS: usize = 100;
const MOST_ERRORS_IN_A_SURVEY: usize = 2000;

impl<'a> Checker<'a> {
    pub fn new(units: &'a [Unit<'a>]) -> Self {
        let library = units.iter().filter(|unit| unit.origin == Origin::Library);
        Self {
            units,
            declared: Declarations::default(),
            caches: Caches::default(),
            program: Program::default(),
            body: Body::new(Context::default()),
            here: Span::default(),
            errors: 0,
            halted: false,
            wraps_routines: false,
            notes: None,
            ranges: FxHashMap::default(),
            nesting: 0,
            library_files: library.map(|unit| unit.file).collect(),
            diagnostics: Vec::new(),
            reported: FxHashSet::default(),
            lacking_types: FxHashMap::default(),
        }
    }

    pub fn run(mut self, root: FileId) -> Checked {
        self.declare_all();
        self.check_user_items(root);
        self.check_pending_bodies();
        self.lay_out_all_types();
        self.check_cooperative_targets();
        self.check_names_in_unused_generics();
        if self.errors == 0 {
            let mutations = mutation::analyse(&mut self.program);
            for diagnostic in
                [mutations, flow::check(&self), shader_characters::check(&mut self.program)].concat()
            {
                self.report(diagnostic);
            }
            self.check_ranges();
            order::order_globals(&mut self.program);
        }
        self.diagnostics.sort_by_key(Diagnostic::span);
        let program = (self.errors == 0).then_some(self.program);
        Checked { program, diagnostics: self.diagnostics, lacking_types: self.lacking_types }
    }

    /// Runs `check` on code that stands elsewhere, and so sees none of the current variables.
    pub fn within<T>(&mut self, context: Context<'a>, check: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, here) = (std::mem::replace(&mut self.body, Body::new(context)), self.here);
        self.nesting += 1;
        if self.nesting > limits::DEFINITION_DEPTH {
            let message = format!("more than {} declarations wait for one another", limits::DEFINITION_DEPTH);
            let diagnostic = error(codes::TOO_DEEP, message, here, "the chain continues here");
            self.halt(diagnostic.help("declare each constant or alias before those that use it"));
        }
        let result = check(self);
        self.nesting -= 1;
        (self.body, self.here) = (outer, here);
        result
    }

    pub fn is_library(&self, unit: usize) -> bool {
        self.units[unit].origin == Origin::Library
    }

    pub fn in_library(&self) -> bool {
        self.is_library(self.body.context.unit)
    }

    /// `span`, or the user's code that led to it if it lies in the library.
    pub fn user_span(&self, span: Span) -> Span {
        match &self.body.context.site {
            Some(site) if self.library_files.contains(&span.file) => site.span,
            _ => span,
        }
    }

    pub fn report(&mut self, mut diagnostic: Diagnostic) {
        if self.halted {
            return;
        }
        let span = diagnostic.span().unwrap_or_default();
        let blamed = self.user_span(span);
        if diagnostic.severity == Severity::Error {
            self.errors += 1;
            if let Some(site) = self.body.context.site.as_ref().filter(|_| self.notes.is_none()) {
                let label = Label { span: site.span, message: format!("in this use of `{}`", site.instance) };
                if blamed != span {
                    diagnostic.labels.insert(0, label);
                } else if site.depth > 0 && site.span != span {
                    diagnostic.labels.push(label);
                }
            }
        } else if self.library_files.contains(&span.file) {
            return;
        }
        if self.reported.insert((diagnostic.code, blamed)) {
            self.diagnostics.push(diagnostic);
        }
        self.halted = self.errors >= if self.notes.is_some() { MOST_ERRORS_IN_A_SURVEY } else { MOST_ERRORS };
    }

    /// Reports, and gives an expression to carry on with.
    pub fn fail(&mut self, diagnostic: Diagnostic) -> Expr {
        let span = diagnostic.span().unwrap_or_default();
        self.report(diagnostic);
        Expr::error(span)
    }

    pub fn fail_type(&mut self, diagnostic: Diagnostic) -> Type {
        self.report(diagnostic);
        Type::ERROR
    }

    pub fn refuse<T>(&mut self, diagnostic: Diagnostic) -> Option<T> {
        self.report(diagnostic);
        None
    }

    pub fn halt(&mut self, diagnostic: Diagnostic) {
        self.report(diagnostic);
        self.halted = true;
    }

    pub fn types(&self) -> &Types {
        &self.program.types
    }

    pub fn head(&self, ty: Type) -> Head {
        self.types().head(ty)
    }

    pub fn name_of(&self, ty: Type) -> &str {
        self.types().name(ty)
    }

    pub fn make(&mut self, head: Head, arguments: &[Type]) -> Type {
        if head == Head::Tangent && !self.types().is_open(arguments[0]) {
            return self.tangent_type(arguments[0]);
        }
        if head == Head::Component && !self.types().is_open(arguments[0]) {
            return self.component(arguments[0]);
        }
        let span = self.user_span(self.here);
        let ty = self.program.types.intern(head, arguments, span);
        if self.types().depth(ty) > limits::INSTANTIATION_DEPTH {
            let message = format!("a type is nested more than {} deep", limits::INSTANTIATION_DEPTH);
            let diagnostic = error(codes::TOO_DEEP, message, self.here, "the type grows here");
            self.halt(
                diagnostic.help("a generic declaration may be using itself with ever larger arguments"),
            );
        } else if self.types().count() > limits::INSTANCES {
            let message = format!("the program has more than {} types", limits::INSTANCES);
            self.halt(error(codes::TOO_MANY_INSTANCES, message, self.here, "this one is too many"));
        }
        if self.halted { Type::ERROR } else { ty }
    }

    pub fn size(&mut self, value: i32) -> Type {
        self.make(Head::Constant(value), &[])
    }
}
