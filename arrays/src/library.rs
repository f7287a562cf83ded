//! A compiled program, and its public functions.

use crate::{Entry, Error, Export};
use dreamc_diagnostics::{Diagnostic, Sources};
use dreamc_driver::{Input, Loader, Options};
use dreamc_ir::Module;
use std::sync::Arc;

pub struct Library {
    pub sources: Sources,
    /// As a terminal shows them.
    pub warnings: String,
    pub exports: Vec<Export>,
    /// The module as it was lowered, which each operation adds its own shader to.
    pub lowered: Module,
    /// The same, compiled. It shows what each shader writes.
    pub(crate) finished: Module,
}

impl Library {
    pub fn compile(root: Input, loader: &dyn Loader) -> Result<Arc<Self>, Error> {
        let compilation =
            dreamc_driver::compile(root, loader, &Options { keep_lowered: true, ..Options::for_shaders() });
        let warnings = compilation.render_diagnostics(false);
        let Some((finished, lowered)) = compilation.module.zip(compilation.lowered) else {
            return Err(Error::Compile(warnings));
        };
        Ok(Arc::new(Self {
            sources: compilation.sources,
            warnings,
            exports: compilation.exports,
            lowered,
            finished,
        }))
    }

    /// The function or shader at this position among the exports. It must not be `async`.
    pub fn entry(self: &Arc<Self>, export: usize) -> Result<Entry, Error> {
        Entry::new(self, export)
    }

    pub(crate) fn refusal(&self, diagnostics: &[Diagnostic]) -> Error {
        Error::Compile(diagnostics.iter().map(|diagnostic| diagnostic.render(&self.sources, false)).collect())
    }
}
