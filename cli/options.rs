//! The options of every subcommand that runs a program.

use dreamc_driver::Options;
use dreamc_runtime::RunOptions;

#[derive(clap::Args)]
pub struct DeviceOptions {
    /// What `GpuBackend.Auto` means: auto, vulkan, webgpu, metal, dx12, cuda, cpu, discrete,
    /// integrated, or part of a name that `dreamc devices` lists
    #[arg(long, env = "DREAM_DEVICE")]
    device: Option<String>,

    /// Make falling back to a CPU an error
    #[arg(long, conflicts_with = "checked")]
    require_gpu: bool,

    /// Run shaders on the CPU device with their printing, and stop at the first access out of
    /// range, new NaN or stored overflow
    #[arg(long)]
    checked: bool,

    /// Give the same bits on every run, float sums and gradients included, and refuse shaders that
    /// cannot
    #[arg(long)]
    exact: bool,
}

impl DeviceOptions {
    pub fn for_compiler(&self) -> Options {
        Options { checked: self.checked, exact: self.exact, ..Options::default() }
    }

    pub fn for_runtime(&self) -> RunOptions {
        RunOptions {
            device: self.device.clone().filter(|device| !device.is_empty()),
            require_gpu: self.require_gpu,
            checked: self.checked,
            exact: self.exact,
            extension: Some(dreamc_onnx::register),
            ..RunOptions::default()
        }
    }
}
