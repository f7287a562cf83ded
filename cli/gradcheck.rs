use super::{FAILURE, Outcome, source};
use dreamc_driver::Options;
use dreamc_gradcheck::Status;
use std::path::PathBuf;

/// Compare both modes of differentiation with central differences taken in float64
#[derive(clap::Args)]
#[command(after_help = "Example: dreamc gradcheck model.dream loss --at weight=0.5,steps=100\n\n\
                        A kink is reported, but only a wrong derivative, or nothing to check, exits with 1.")]
pub struct Gradcheck {
    /// The `.dream` file that holds the functions
    file: PathBuf,

    /// The `@differentiable` function to check [default: all of them]
    function: Option<String>,

    /// Check at this point: every parameter's numbers in order (`0.5,2`), or some by name
    /// (`body.mass=0.5`) with the rest seeded. May be repeated
    #[arg(long, value_name = "POINT", requires = "function", allow_hyphen_values = true)]
    at: Vec<String>,

    /// How many seeded points to check, if none is given
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "at")]
    points: u32,

    /// The seed for those points
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Gradcheck {
    pub fn execute(self) -> Outcome {
        let compilation = source::compile(&self.file, &Options { keep_lowered: true, ..Options::default() })?;
        source::say(&compilation.render_diagnostics(source::wants_colour()));
        let Some(module) = compilation.lowered else { return Ok(FAILURE) };
        let Self { function, at, points, seed, .. } = self;
        let options = dreamc_gradcheck::Options { function, at, points: points as usize, seed };
        let reports = dreamc_gradcheck::check(module, &options)?;
        let [passed, failed, skipped] = [Status::Passed, Status::Failed, Status::Skipped]
            .map(|status| reports.iter().filter(|report| report.status() == status).count());
        let details: String = reports.iter().map(|report| report.render(&compilation.sources)).collect();
        let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
        source::print(format!("{details}{passed} passed, {failed} failed{skipped}\n"))?;
        Ok(if failed == 0 && passed > 0 { 0 } else { FAILURE })
    }
}
