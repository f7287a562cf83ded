use crate::{FAILURE, Outcome, source};
use dreamc_diagnostics::{Diagnostic, has_errors};
use dreamc_driver::{Options, Program};
use dreamc_naga::{Artifact, Format};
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

    /// The folder for `<shader>.spv` or `<shader>.wgsl`, and `<shader>.json`; it is made if need be
    #[arg(short, long, value_name = "DIR", required_unless_present = "emit", requires = "target")]
    output: Option<PathBuf>,

    /// Print a stage of the compilation
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// SPIR-V, for Vulkan
    Spirv,
    /// WGSL, for WebGPU
    Wgsl,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The IR of the shaders and the host code, differentiated and optimised
    Ir,
}

impl Build {
    pub fn execute(self) -> Outcome {
        let Some(program) = source::program(&self.file, &Options::default())? else { return Ok(FAILURE) };
        let module = &program.module;
        if let Some(Stage::Ir) = self.emit {
            let shaders = module.shaders.iter().map(|shader| shader.function);
            source::print(&module.print(shaders.chain(module.host_roots())))?;
        }
        let (Some(target), Some(folder)) = (self.target, &self.output) else { return Ok(0) };
        if module.user_shaders().next().is_none() {
            return Err(format!("`{}` has no `@compute` function to build", self.file.display()));
        }
        let format = match target {
            Target::Spirv => Format::SpirV,
            Target::Wgsl => Format::Wgsl,
        };
        let (artifacts, diagnostics) = translate(&program, format);
        diagnostics
            .iter()
            .for_each(|found| source::say(&found.render(&program.sources, source::wants_colour())));
        if has_errors(&diagnostics) {
            return Ok(FAILURE);
        }
        write(folder, &artifacts)?;
        Ok(0)
    }
}

fn translate(Program { module, .. }: &Program, format: Format) -> (Vec<Artifact>, Vec<Diagnostic>) {
    let (mut artifacts, mut diagnostics) = (Vec::new(), Vec::new());
    for shader in module.user_shaders() {
        let target = format.target();
        if shader.targets.is_empty() || shader.targets.contains(&target) {
            match dreamc_naga::build(module, shader, format) {
                Ok(files) => artifacts.extend(files),
                Err(error) => diagnostics.push(error),
            }
        } else {
            let warning = Diagnostic::warning(
                dreamc_plan::codes::TARGET_NOT_LISTED,
                format!("`{}` is left out", shader.name),
            )
            .label(
                module.functions[shader.function].span,
                format!("its `@gpu_targets` lacks `GpuTarget.{target:?}`"),
            );
            diagnostics.push(warning);
        }
    }
    (artifacts, diagnostics)
}

fn write(folder: &Path, artifacts: &[Artifact]) -> Result<(), String> {
    let failure =
        |path: &Path, error| format!("cannot write `{}`: {}", path.display(), source::reason(&error));
    std::fs::create_dir_all(folder).map_err(|error| failure(folder, error))?;
    artifacts.iter().try_for_each(|artifact| {
        let path = folder.join(&artifact.name);
        std::fs::write(&path, &artifact.bytes).map_err(|error| failure(&path, error))
    })
}
