//! What a host function sees of the run that called it, and how it ends that run.

use super::routine::Caller;
use crate::RunOptions;
use dreamc_diagnostics::{Code, Diagnostic, Sources, Span};
use dreamc_ir::Module;
use rustc_hash::FxHashMap;
use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// The code with which a panic is shown.
pub const PANIC: Code = Code(900);

/// Why a program ends before it returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// With no span, the panic is reported at the user's line that led to it.
    Panic {
        message: String,
        span: Option<Span>,
        notes: Vec<String>,
    },
    /// The code could not be compiled.
    Refused(Box<Diagnostic>),
    Exit(i32),
    /// A test ran past its `@timeout`.
    Interrupted,
}

impl Stop {
    pub fn panic(message: impl Into<String>) -> Self {
        Self::Panic { message: message.into(), span: None, notes: Vec::new() }
    }

    pub fn out_of_memory() -> Self {
        Self::panic("out of memory")
    }

    /// Adds a note to a panic.
    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        if let Self::Panic { notes, .. } = &mut self {
            notes.push(note.into());
        }
        self
    }

    /// Gives a panic its span, unless it has one.
    #[must_use]
    pub(crate) fn placed_at(mut self, place: Span) -> Self {
        if let Self::Panic { span, .. } = &mut self {
            span.get_or_insert(place);
        }
        self
    }

    /// Says which thread of a shader a panic comes from.
    #[must_use]
    pub(crate) fn in_thread(mut self, [x, y, z]: [i32; 3], shader: &str) -> Self {
        if let Self::Panic { message, .. } = &mut self {
            *message = format!("{message}, in thread ({x}, {y}, {z}) of shader `{shader}`");
        }
        self
    }

    /// What to tell the user, if anything.
    pub fn diagnostic(&self) -> Option<Diagnostic> {
        match self {
            Self::Panic { message, span, notes } => {
                let panic = Diagnostic {
                    notes: notes.clone(),
                    ..Diagnostic::error(PANIC, format!("panic: {message}"))
                };
                Some(span.iter().fold(panic, |panic, &span| panic.label(span, "")))
            }
            Self::Refused(diagnostic) => Some((**diagnostic).clone()),
            Self::Exit(_) | Self::Interrupted => None,
        }
    }
}

impl From<Diagnostic> for Stop {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}

type ExitHook = Box<dyn FnOnce(&Host) -> Result<(), String>>;

/// One run of a program. It stays on one thread.
pub struct Host {
    pub module: Arc<Module>,
    pub sources: Arc<Sources>,
    pub options: RunOptions,
    pub(super) caller: RefCell<Caller>,
    states: RefCell<FxHashMap<TypeId, Rc<dyn Any>>>,
    exit_hooks: RefCell<Vec<ExitHook>>,
}

impl Host {
    pub fn new(module: Arc<Module>, sources: Arc<Sources>, options: RunOptions) -> Self {
        let (caller, states, exit_hooks) = Default::default();
        Self { module, sources, options, caller, states, exit_hooks }
    }

    /// This run's one `T`, made on first use.
    pub fn state<T: Default + 'static>(&self) -> Rc<T> {
        let mut states = self.states.borrow_mut();
        let state = states.entry(TypeId::of::<T>()).or_insert_with(|| Rc::new(T::default()));
        state.clone().downcast().expect("states are keyed by their type")
    }

    /// Runs `hook` when the program ends, however it does. An error is shown, and fails the run.
    pub fn at_exit(&self, hook: impl FnOnce(&Host) -> Result<(), String> + 'static) {
        self.exit_hooks.borrow_mut().push(Box::new(hook));
    }

    /// Forgets every [`Self::state`], so that another run can follow.
    pub(super) fn reset(&self) {
        self.states.take();
    }

    /// Runs the exit hooks, and returns their errors.
    pub(crate) fn finish(&self) -> Vec<String> {
        self.exit_hooks.take().into_iter().filter_map(|hook| hook(self).err()).collect()
    }
}
