use super::{Outcome, source};

/// List the devices that programs can run on, best first, with their features and limits
#[derive(clap::Args)]
pub struct Devices {}

impl Devices {
    pub fn execute(self) -> Outcome {
        let entries = dreamc_runtime::devices()
            .into_iter()
            .map(|device| device.to_string().trim_end().to_owned() + "\n");
        source::print(entries.collect::<Vec<_>>().join("\n"))?;
        Ok(0)
    }
}
