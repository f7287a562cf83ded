//! A compiled program, and its public functions.

use crate::{Entry, Error, PublicFunction, routine};
use dreamc_diagnostics::{Diagnostic, Severity, Sources};
use dreamc_driver::public::Signature;
use dreamc_driver::{Input, Loader, Options};
use dreamc_ir::Module;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub struct Library {
    pub sources: Sources,
    /// As a terminal shows them.
    pub warnings: String,
    /// A routine has the parameters that its caller gives: not the device, but a bound on its tape's memory.
    pub public: Vec<PublicFunction>,
    /// For each public function that is a routine, its own signature.
    routines: Vec<Option<Signature>>,
    /// The module as it was lowered, which each operation adds its own shader to.
    pub lowered: Module,
    /// The same, compiled. It shows what each shader writes.
    pub(crate) finished: Module,
}

/// The warnings were shown when the library was compiled.
pub(crate) fn finish(module: &mut Module, options: &Options) -> Result<(), Vec<Diagnostic>> {
    let mut errors = dreamc_driver::pipeline::finish(module, options).diagnostics;
    errors.retain(|diagnostic| diagnostic.severity == Severity::Error);
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

impl Library {
    pub fn compile(root: Input, loader: &dyn Loader) -> Result<Arc<Self>, Error> {
        let mut compilation = dreamc_driver::compile(
            root,
            loader,
            &Options { keep_lowered: true, routines: true, ..Options::for_shaders() },
        );
        let warnings = compilation.render_diagnostics(false);
        let Some((finished, lowered)) = compilation.module.zip(compilation.lowered) else {
            return Err(Error::Compile(warnings));
        };
        Ok(Arc::new(Self {
            sources: compilation.sources,
            warnings,
            routines: compilation.public.iter_mut().map(routine::present).collect(),
            public: compilation.public,
            lowered,
            finished,
        }))
    }

    /// The function, shader or routine at this position among the public ones.
    pub fn entry(self: &Arc<Self>, position: usize) -> Result<Entry, Error> {
        let PublicFunction { name, signature, .. } = &self.public[position];
        match (&self.routines[position], signature) {
            (Some(signature), _) => routine::entry(self, name, signature),
            (None, Ok(signature)) => Entry::new(self, name, signature),
            (None, Err(reason)) => Err(Error::uncallable(name, reason)),
        }
    }

    /// A function without parameters, which gives the default value of this parameter of a public one. There is none if it has no
    /// default, or if it is one that the library adds, whose default is written as a plain integer.
    pub fn default_value(
        self: &Arc<Self>,
        position: usize,
        parameter: usize,
    ) -> Result<Option<Entry>, Error> {
        let parameter = self.public[position].signature.as_ref().ok().map(|it| &it.parameters[parameter]);
        let Some((parameter, function)) = parameter.and_then(|it| Some((it, it.default_function?))) else {
            return Ok(None);
        };
        let result = Some(parameter.form.clone());
        let signature = Signature { function, parameters: Vec::new(), result, changes_buffers: false };
        Entry::new(self, &parameter.name, &signature).map(Some)
    }

    /// Runs `work` on a large stack. A panic becomes an internal error.
    pub(crate) fn compiling<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T, Vec<Diagnostic>> + Send,
    ) -> Result<T, Error> {
        let internal = |panic: Box<_>| {
            vec![Diagnostic::internal(Default::default(), dreamc_driver::panic_message(&*panic))]
        };
        let outcome =
            dreamc_driver::with_large_stack(|| catch_unwind(AssertUnwindSafe(work)).map_err(internal));
        outcome.flatten().map_err(|diagnostics| self.refusal(&diagnostics))
    }

    pub(crate) fn refusal(&self, diagnostics: &[Diagnostic]) -> Error {
        Error::Compile(diagnostics.iter().map(|diagnostic| diagnostic.render(&self.sources, false)).collect())
    }
}
