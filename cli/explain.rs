use super::{FAILURE, Outcome, source};
use dreamc_driver::Options;
use dreamc_runtime::device::DeviceInfo;
use std::path::PathBuf;

/// Say what each backward pass stores and recomputes, and which path each cooperative operation takes
#[derive(clap::Args)]
pub struct Explain {
    /// The `.dream` file to explain
    file: PathBuf,
}

impl Explain {
    pub fn execute(self) -> Outcome {
        let compilation = source::compile(&self.file, &Options::default())?;
        source::say(&compilation.render_diagnostics(source::wants_colour()));
        if compilation.module.is_none() {
            return Ok(FAILURE);
        }
        let devices = || {
            let named =
                |device: DeviceInfo| (format!("{} ({})", device.name, device.backend.name()), device.profile);
            dreamc_runtime::devices().into_iter().map(named).collect()
        };
        source::print(compilation.explain(devices))?;
        Ok(0)
    }
}
