use super::export::Exporting;
use super::{FAILURE, Outcome, source};
use dreamc_diagnostics::has_errors;
use dreamc_driver::Options;
use dreamc_export::Language;
use dreamc_targets::{Built, DeviceFeatures, Devices, Format};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Write each shader as code for a graphics API, with a JSON file that says how to dispatch it
#[derive(clap::Args)]
#[command(after_help = "Example: dreamc build model.dream --target wgsl -o shaders")]
pub struct Build {
    /// The `.dream` file that holds the shaders
    file: PathBuf,

    /// The kind of code to write
    #[arg(long, required_unless_present = "emit")]
    target: Option<Target>,

    /// The folder for each shader's code and `<shader>.json`; it is made if need be
    #[arg(short, long, value_name = "DIR", required_unless_present = "emit", requires = "target")]
    output: Option<PathBuf>,

    /// Write code that gives the same bits on every run, and refuse shaders that cannot
    #[arg(long)]
    exact: bool,

    /// What all the devices that will run it have, such as `float_atomics,subgroups=32`; `dreamc devices
    /// --features` lists those of one at hand
    #[arg(long, value_name = "LIST", requires = "target")]
    features: Option<DeviceFeatures>,

    /// Print a stage of the compilation
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,

    #[command(flatten)]
    exports: Exporting,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// SPIR-V, for Vulkan
    Spirv,
    /// WGSL, for WebGPU, with an ES module and its TypeScript declarations
    Wgsl,
    /// GLSL, for Vulkan and OpenGL: only the `@export` functions
    Glsl,
    /// The Metal Shading Language, for Apple silicon
    Msl,
    /// HLSL, for Direct3D 12
    Hlsl,
    /// CUDA C++, for nvcc or NVRTC
    Cuda,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The IR of the shaders and the host code, differentiated and optimised
    Ir,
}

impl Build {
    pub fn execute(self) -> Outcome {
        let options = Options { shaders_only: self.emit.is_none(), exported: true, ..Options::default() };
        let Some(program) = source::program(&self.file, &options)? else { return Ok(FAILURE) };
        let module = &program.module;
        if let Some(Stage::Ir) = self.emit {
            let shaders = module.shaders.iter().map(|shader| shader.function);
            source::print(module.print(shaders.chain(module.host_roots())))?;
        }
        let (Some(target), Some(folder)) = (self.target, &self.output) else { return Ok(0) };
        let (format, language) = match target {
            Target::Spirv => (Some(Format::SpirV), None),
            Target::Wgsl => (Some(Format::Wgsl), Some(Language::Wgsl)),
            Target::Glsl => (None, Some(Language::Glsl)),
            Target::Msl => (Some(Format::Msl), Some(Language::Msl)),
            Target::Hlsl => (Some(Format::Hlsl), Some(Language::Hlsl)),
            Target::Cuda => (Some(Format::Cuda), Some(Language::Cuda)),
        };
        let Some(mut files) = self.exports.files(&self.file, &program, language)? else { return Ok(FAILURE) };
        let format = format.filter(|_| !self.exports.only_exports);
        let Some(format) = format.filter(|_| !module.shaders.is_empty()) else {
            if files.is_empty() {
                let wanted = if format.is_some() { "`@compute`" } else { "`@export`" };
                return Err(format!("`{}` has no {wanted} function to build", self.file.display()));
            } else if self.features.is_some() {
                return Err("`--features` is for compute shaders, and this build has none".into());
            }
            return write(folder, &files).map(|()| 0);
        };
        let devices = Devices::having(format, &self.features.unwrap_or_default())?;
        let (mut shaders, diagnostics) = dreamc_targets::build_program(module, &devices, self.exact);
        diagnostics
            .iter()
            .for_each(|found| source::say(&found.render(&program.sources, source::wants_colour())));
        if has_errors(&diagnostics) {
            return Ok(FAILURE);
        }
        if let Some((exported, _)) = files.first() {
            shaders.iter_mut().for_each(|shader| shader.avoid(exported));
        } else if shaders.is_empty() {
            return Err(format!("`{}` has no shader for {:?}", self.file.display(), format.target()));
        }
        if format == Format::Wgsl && !shaders.is_empty() {
            let stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
            let web = dreamc_targets::es_module(&shaders);
            files.push((format!("{stem}.js"), web.script.into_bytes()));
            files.push((format!("{stem}.d.ts"), web.declarations.into_bytes()));
        }
        files.extend(shaders.into_iter().flat_map(Built::into_files));
        refuse_clashes(&files)?;
        write(folder, &files)?;
        Ok(0)
    }
}

/// macOS and Windows ignore letter case, and what is built on one system is often used on another.
fn refuse_clashes(files: &[(String, Vec<u8>)]) -> Result<(), String> {
    let mut names = HashMap::new();
    files.iter().try_for_each(|(name, _)| match names.insert(name.to_lowercase(), name) {
        Some(other) => Err(format!(
            "`{other}` and `{name}` would be one file on macOS and Windows; rename one of the two shaders"
        )),
        None => Ok(()),
    })
}

fn write(folder: &Path, files: &[(String, Vec<u8>)]) -> Result<(), String> {
    let failure =
        |path: &Path, error| format!("cannot write `{}`: {}", path.display(), source::reason(&error));
    std::fs::create_dir_all(folder).map_err(|error| failure(folder, error))?;
    // All are open at once, and macOS allows only 256 unless asked. If it refuses, the write says so.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let paths: Vec<_> = files.iter().map(|(name, _)| folder.join(name)).collect();
    let files: Vec<_> =
        paths.iter().zip(files).map(|(path, (_, bytes))| (path.as_path(), &bytes[..])).collect();
    dreamc_writes::replace_all(&files).map_err(|(path, error)| failure(path, error))
}
