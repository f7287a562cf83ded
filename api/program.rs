//! Compiled programs, their shaders, and the code for a graphics API.

use crate::{CompileError, Diagnostic, disk};
use dreamc_diagnostics::{Origin, Sources};
use dreamc_driver::{Input, Loader, Options, with_large_stack};
use dreamc_ir::Module;
use dreamc_naga::Format;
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
        Self::compile(disk::read_root(path.as_ref()).map_err(CompileError::Unreadable)?, &disk::Disk)
    }

    fn compile(root: Input, loader: &dyn Loader) -> Result<Self, CompileError> {
        let compilation = dreamc_driver::compile(root, loader, &Options::default());
        let sources = compilation.sources;
        let warnings = compilation.diagnostics.iter().map(|found| Diagnostic::new(found, &sources)).collect();
        let Some(module) = compilation.module else { return Err(CompileError::Invalid(warnings)) };
        Ok(Self(Arc::new(Compiled {
            #[cfg(feature = "runtime")]
            signatures: with_large_stack(|| crate::runtime::Signature::all(&module)),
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

/// A form of shader code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// For any Vulkan 1.1 device with subgroup arithmetic.
    SpirV,
    /// For any WebGPU device.
    Wgsl,
}

/// What a host of your own needs in order to run a shader.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Translation {
    /// They run in order.
    pub passes: Vec<Pass>,
    /// Bindings, layouts, the features and limits needed, and how to size each pass's grid: the JSON
    /// that `dreamc build` writes.
    pub reflection: serde_json::Value,
}

/// One compute pipeline of a [`Translation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pass {
    /// As the reflection names it.
    pub file: String,
    /// Valid, with one entry point, `main`.
    pub module: naga::Module,
    /// WGSL as UTF-8, or SPIR-V as little-endian words.
    pub code: Vec<u8>,
    target: Target,
}

impl Pass {
    /// The code, if it is text.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.code).ok().filter(|_| self.target != Target::SpirV)
    }

    /// The code, if it is SPIR-V.
    pub fn words(&self) -> Option<Vec<u32>> {
        let words = self.code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        (self.target == Target::SpirV).then(|| words.collect())
    }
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

    /// Its code for devices that are not at hand. It fails if the target lacks something that it uses.
    pub fn translate(&self, target: Target) -> Result<Translation, CompileError> {
        let format = match target {
            Target::SpirV => Format::SpirV,
            Target::Wgsl => Format::Wgsl,
        };
        let built =
            with_large_stack(|| dreamc_naga::build(self.program.module(), self.declaration(), format));
        let artifacts = built.map_err(|error| CompileError::Invalid(vec![self.program.describe(&error)]))?;
        let mut translation = Translation { passes: Vec::new(), reflection: serde_json::Value::Null };
        for artifact in artifacts {
            match artifact.module {
                Some(module) => translation.passes.push(Pass {
                    file: artifact.name,
                    module,
                    code: artifact.bytes,
                    target,
                }),
                None => translation.reflection = serde_json::from_slice(&artifact.bytes).expect("it is JSON"),
            }
        }
        Ok(translation)
    }
}

impl fmt::Debug for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shader").field(&self.name()).finish()
    }
}
