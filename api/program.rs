//! Compiled programs and their shaders.

use crate::{CompileError, Diagnostic, disk};
use dreamc_diagnostics::{Origin, Sources};
use dreamc_driver::{Input, Loader, Options};
use dreamc_ir::Module;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A checked, differentiated and optimised Dream program. Clones are cheap, and share pipelines.
#[derive(Clone)]
pub struct Program(Arc<Compiled>);

struct Compiled {
    module: Arc<Module>,
    sources: Sources,
    warnings: Vec<Diagnostic>,
    #[cfg(feature = "runtime")]
    signatures: Vec<crate::runtime::Signature>,
}

/// Files by name, which import each other as they would on a disk.
struct InMemory<'a>(&'a [(&'a str, &'a str)]);

fn input(&(name, text): &(&str, &str)) -> Input {
    Input { name: name.into(), identity: name.into(), bytes: text.into() }
}

impl Loader for InMemory<'_> {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        let wanted = Path::new(importer).with_file_name(path);
        Ok(self.0.iter().find(|(name, _)| Path::new(name) == wanted).map(input))
    }
}

impl Program {
    /// Compiles a program that imports only the library. Diagnostics call its file `name`.
    pub fn from_source(name: &str, text: &str) -> Result<Self, CompileError> {
        Self::from_files((name, text), &[])
    }

    /// Compiles files in memory, each given as its path and its text. `root` may import the others.
    ///
    /// ```
    /// let root = ("app/main.dream", "import maths.basics; fun four(): int { return twice(2); }");
    /// let basics = ("app/maths/basics.dream", "public fun twice(n: int): int { return 2 * n; }");
    /// assert!(dreamc::Program::from_files(root, &[basics]).is_ok());
    /// ```
    pub fn from_files(root: (&str, &str), others: &[(&str, &str)]) -> Result<Self, CompileError> {
        Self::compile(input(&root), &InMemory(&[&[root], others].concat()))
    }

    /// Compiles a file, with the files that it imports.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self, CompileError> {
        Self::compile(disk::read_root(path.as_ref()).map_err(CompileError::plain)?, &disk::Disk)
    }

    fn compile(root: Input, loader: &dyn Loader) -> Result<Self, CompileError> {
        let compilation =
            dreamc_driver::compile(root, loader, &Options { exported: true, ..Options::for_shaders() });
        let sources = compilation.sources;
        let warnings = compilation.diagnostics.iter().map(|found| Diagnostic::new(found, &sources)).collect();
        let Some(module) = compilation.module else { return Err(CompileError::invalid(warnings)) };
        Ok(Self(Arc::new(Compiled {
            #[cfg(feature = "runtime")]
            signatures: dreamc_driver::with_large_stack(|| crate::runtime::Signature::all(&module)),
            module: Arc::new(module),
            sources,
            warnings,
        })))
    }

    /// The warnings and notes of its compilation.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }

    /// Its `@compute` functions.
    pub fn shaders(&self) -> impl Iterator<Item = Shader> {
        let module = self.module();
        let positions = (0..module.shaders.len()).filter(|&at| module.is_users(&module.shaders[at]));
        positions.map(|position| Shader { program: self.clone(), position })
    }

    /// The `@compute` function of this name.
    pub fn shader(&self, name: &str) -> Option<Shader> {
        self.shaders().find(|shader| shader.name() == name)
    }

    pub(crate) fn module(&self) -> &Arc<Module> {
        &self.0.module
    }

    pub(crate) fn sources(&self) -> &Sources {
        &self.0.sources
    }

    pub(crate) fn describe(&self, found: &dreamc_diagnostics::Diagnostic) -> Diagnostic {
        Diagnostic::new(found, &self.0.sources)
    }

    /// The name and text of each of the user's files, the root first.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let files = self.0.sources.files().filter(|(_, file)| file.origin == Origin::User);
        files.map(|(_, file)| (file.name.as_str(), file.text.as_str()))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.shaders().collect::<Vec<_>>()).finish()
    }
}

/// One `@compute` function of a [`Program`].
#[derive(Clone)]
pub struct Shader {
    pub(crate) program: Program,
    pub(crate) position: usize,
}

impl Shader {
    pub(crate) fn declaration(&self) -> &dreamc_ir::Shader {
        &self.program.module().shaders[self.position]
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn signature(&self) -> &crate::runtime::Signature {
        &self.program.0.signatures[self.position]
    }

    /// Unique in its program.
    pub fn name(&self) -> &str {
        &self.declaration().name
    }

    /// As its `@compute` gives it.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.declaration().workgroup_size
    }
}

impl fmt::Debug for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shader").field(&self.name()).finish()
    }
}
