//! The pipeline from source to IR. Internal to dreamc, with no stable API.
//!
//! The caller supplies the bytes of each file, through a [`Loader`], and gets a module and
//! diagnostics back. A stage runs only if those before it found no error.

mod assertions;
mod closeness;
mod decode;
mod explain;
mod homes;
mod imports;
mod parallel;
pub mod pipeline;
pub mod public;
mod stack;
mod survey;

pub use decode::{MAX_FILE_BYTES, add_source, encode_like};
pub use imports::{Input, Loader, NoImports};
pub use pipeline::Options;
pub use stack::{panic_message, with_large_stack};
pub use survey::{Surveyed, library_original, survey};

use dreamc_diagnostics::{Diagnostic, FileId, Origin, Severity, Sources, Span, has_errors};
use dreamc_ir::Module;
use dreamc_sema::Checked;
use dreamc_syntax::codes;
use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How many diagnostics of one severity a compilation gives.
pub const MAX_DIAGNOSTICS: usize = 50;

/// A program that is ready to run.
pub struct Program {
    pub sources: Sources,
    pub module: Module,
}

#[derive(Default)]
pub struct Compilation {
    pub sources: Sources,
    /// In the order of the text that they point at.
    pub diagnostics: Vec<Diagnostic>,
    /// For each of the user's other files, the path in the first file's import that leads to it.
    pub imported_by: HashMap<FileId, Span>,
    /// Present unless a diagnostic is an error.
    pub module: Option<Module>,
    /// If the options ask for it, and there is a module: the same before any pass.
    pub lowered: Option<Module>,
    /// Beside `lowered`: its public functions.
    pub public: Vec<public::PublicFunction>,
    /// What each backward pass stores and recomputes.
    pub reports: Vec<dreamc_autodiff::Report>,
}

impl Compilation {
    pub fn render_diagnostics(&self, colour: bool) -> String {
        self.diagnostics.iter().map(|diagnostic| diagnostic.render(&self.sources, colour)).collect()
    }

    pub fn into_program(self) -> Option<Program> {
        Some(Program { sources: self.sources, module: self.module? })
    }
}

/// Compiles the program whose first file is `root`. A panic in any stage becomes a diagnostic.
pub fn compile(root: Input, loader: &dyn Loader, options: &Options) -> Compilation {
    with_large_stack(|| {
        let mut compilation = Compilation::default();
        // Once a mistake is known, it is the likely cause of a panic, and all that the user need hear.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| stages(root, loader, options, &mut compilation)))
            && !has_errors(&compilation.diagnostics)
        {
            let span = dreamc_diagnostics::current_work();
            compilation.diagnostics.push(Diagnostic::internal(span, panic_message(&*panic)));
        }
        compilation.diagnostics = arrange(compilation.diagnostics, &compilation.sources);
        compilation
    })
}

/// Compiles a program that imports only the library.
pub fn compile_text(name: &str, text: &str, options: &Options) -> Compilation {
    let root = Input { name: name.to_owned(), identity: name.to_owned(), bytes: text.into() };
    compile(root, &NoImports, options)
}

fn stages(root: Input, loader: &dyn Loader, options: &Options, compilation: &mut Compilation) {
    let Compilation { sources, diagnostics, .. } = compilation;
    dreamc_diagnostics::working_on(Span::default());
    let origin = if options.is_generated { Origin::Library } else { Origin::User };
    let files = imports::load(root, origin, loader, dreamc_parser::parse, sources, diagnostics);
    compilation.imported_by = files.iter().filter_map(imports::Parsed::imported_by).collect();
    if has_errors(diagnostics) {
        return;
    }
    let units: Vec<_> = files.iter().map(imports::Parsed::unit).collect();
    let check = if options.routines { dreamc_sema::check_with_routines } else { dreamc_sema::check };
    let Checked { program, diagnostics: mut found, lacking_types } = check(&units, FileId(0));
    found.iter_mut().for_each(|error| homes::suggest_import(error, &lacking_types, sources));
    diagnostics.extend(found);
    let Some(program) = program else { return };
    let mut module = match dreamc_lower::lower(&program) {
        Ok(module) => module,
        Err(error) => return diagnostics.push(error),
    };
    let lowered = options.keep_lowered.then(|| module.clone());
    compilation.public = lowered
        .as_ref()
        .map(|module| public::functions(&files, sources, &program, module))
        .unwrap_or_default();
    let outcome = pipeline::finish(&mut module, options);
    diagnostics.extend(outcome.diagnostics);
    if has_errors(diagnostics) {
        return;
    }
    let contracts = module.shaders.iter().map(|shader| dreamc_plan::Contract::of(&module, shader));
    diagnostics.extend(contracts.filter_map(Result::err));
    if options.exact {
        diagnostics
            .extend(module.shaders.iter().filter_map(|shader| dreamc_plan::unrepeatable(&module, shader)));
    }
    if !has_errors(diagnostics) {
        (compilation.module, compilation.lowered, compilation.reports) =
            (Some(module), lowered, outcome.reports);
    }
}

/// Orders diagnostics, and drops repeats (a generic function is checked once for each instance),
/// warnings about the library, and those past the limit.
fn arrange(mut diagnostics: Vec<Diagnostic>, sources: &Sources) -> Vec<Diagnostic> {
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| {
        let in_library =
            diagnostic.span().is_some_and(|span| sources.file(span.file).origin == Origin::Library);
        (diagnostic.severity == Severity::Error || !in_library)
            && seen.insert((diagnostic.code, diagnostic.span(), diagnostic.message.clone()))
    });
    diagnostics.sort_by_key(|diagnostic| diagnostic.span().map(|span| (span.file, span.start)));
    let total = diagnostics.len();
    let mut counts = [0; 3];
    diagnostics.retain(|diagnostic| {
        counts[diagnostic.severity as usize] += 1;
        counts[diagnostic.severity as usize] <= MAX_DIAGNOSTICS
    });
    if diagnostics.len() < total {
        let message = "there are more messages, which are not shown";
        diagnostics.push(Diagnostic::new(Severity::Note, codes::TOO_MANY, message));
    }
    diagnostics
}
