use super::{Outcome, source};
use crate::{Device, DeviceOptions};

/// List the devices that programs can run on, best first, with their features and limits
#[derive(clap::Args)]
pub struct Devices {
    /// Open one device, named as for `dreamc run --device`, and print only the list that `dreamc build
    /// --features` takes for devices like it
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, default_missing_value = "auto")]
    features: Option<String>,
}

impl Devices {
    pub fn execute(self) -> Outcome {
        let text = match self.features {
            Some(name) => features_of(&name)?,
            None => {
                let entries = dreamc_runtime::devices().into_iter();
                let entries = entries.map(|device| device.to_string().trim_end().to_owned() + "\n");
                entries.collect::<Vec<_>>().join("\n")
            }
        };
        source::print(text)?;
        Ok(0)
    }
}

fn features_of(name: &str) -> Result<String, String> {
    let device = Device::open(&DeviceOptions::default().device(name)).map_err(|error| error.to_string())?;
    if device.backend() == crate::Backend::Cpu {
        return Err("no build is for the CPU device; name another, as in `--features vulkan`".into());
    }
    Ok(format!("{}\n", device.features()))
}
