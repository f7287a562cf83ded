//! Opening a device, or adopting an application's, and giving it work.

use super::{Call, Commands, GpuError};
use dreamc_runtime::device::{self as inner, BackendKind, Closing, Request};
use std::fmt;
use std::sync::Arc;

/// Which device [`Device::open`] gives. By default: a discrete GPU, an integrated one, or else the CPU device.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    device: Option<String>,
    require_gpu: bool,
    exact: bool,
}

impl DeviceOptions {
    /// As `--device` spells it: `auto`, `vulkan`, `webgpu`, `metal`, `dx12`, `cuda`, `cpu`, `discrete`,
    /// `integrated`, or part of an adapter's name.
    pub fn device(self, name: &str) -> Self {
        Self { device: Some(name.into()), ..self }
    }

    /// Makes falling back to a CPU an error.
    pub fn require_gpu(self, require_gpu: bool) -> Self {
        Self { require_gpu, ..self }
    }

    /// Gives the same bits on every run, and refuses shaders that cannot.
    pub fn exact(self, exact: bool) -> Self {
        Self { exact, ..self }
    }
}

/// A GPU, or the built-in CPU device. Clones are the same device, and any thread may use it.
///
/// The last clone waits for enqueued work when it is dropped, and panics if that has a fault which no wait has reported.
#[derive(Clone)]
pub struct Device {
    pub(super) inner: inner::Device,
    notices: Arc<[String]>,
    _closing: Arc<Closing>,
}

impl Device {
    fn new(inner: inner::Device, notices: Vec<String>) -> Self {
        Self { _closing: Arc::new(Closing(inner.clone())), inner, notices: notices.into() }
    }

    /// Opens a new device. If the best one fails to open, the next is tried.
    pub fn open(options: &DeviceOptions) -> Result<Self, GpuError> {
        let DeviceOptions { ref device, require_gpu, exact } = *options;
        let request = Request { device: device.as_deref(), require_gpu, exact, ..Request::default() };
        let mut notices = Vec::new();
        let inner = inner::Device::open(BackendKind::Auto, &request, &mut |notice| notices.push(notice));
        Ok(Self::new(inner.map_err(GpuError::new)?, notices))
    }

    /// Runs shaders on an application's device, within the features and limits that it was opened with.
    /// Its handlers for errors stay in place. [`Self::USEFUL_FEATURES`] are worth asking for.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self::new(inner::Device::from_wgpu(device, queue, false), Vec::new())
    }

    /// [`Self::from_wgpu`], in exact mode.
    pub fn from_wgpu_exact(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self::new(inner::Device::from_wgpu(device, queue, true), Vec::new())
    }

    /// Those that make shaders faster, or let more of them run. None is required.
    pub const USEFUL_FEATURES: wgpu::Features = inner::USEFUL_FEATURES;

    /// With these as well, `float16` layers and tiles run on tensor hardware. wgpu counts them as experimental,
    /// and so grants them only with [`wgpu::ExperimentalFeatures::enabled`].
    pub const TENSOR_FEATURES: wgpu::Features = inner::TENSOR_FEATURES;

    /// The wgpu device and queue beneath it. CUDA and the CPU device have none.
    pub fn as_wgpu(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        self.inner.as_wgpu()
    }

    /// What a user should know of how it was chosen, such as why a better device did not open.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Whether it gives the same bits on every run.
    pub fn is_exact(&self) -> bool {
        self.inner.is_exact()
    }

    /// Fails once the device is lost.
    pub fn check(&self) -> Result<(), GpuError> {
        self.inner.check().map_err(GpuError::new)
    }

    /// Runs one shader, and waits for it. Its pipelines are built on its first use on this device.
    pub fn run(&self, call: Call) -> Result<(), GpuError> {
        self.submit(Commands::new().dispatch(call))
    }

    /// Runs `commands` in order, and waits for them. If any is invalid, none runs.
    pub fn submit(&self, commands: &Commands) -> Result<(), GpuError> {
        commands.carry_out(|list| self.inner.submit_list(list))
    }

    /// [`Self::run`], without waiting.
    pub fn start(&self, call: Call) -> Result<(), GpuError> {
        self.enqueue(Commands::new().dispatch(call))
    }

    /// Starts `commands` after all earlier work, without waiting. If any is invalid, none runs. A fault in running
    /// them shows at the next wait.
    pub fn enqueue(&self, commands: &Commands) -> Result<(), GpuError> {
        commands.carry_out(|list| self.inner.enqueue_list(list))
    }

    /// Waits for all work that has been enqueued, and gives its first fault. So do a read, `run` and `submit`.
    pub fn wait(&self) -> Result<(), GpuError> {
        self.inner.wait().map_err(GpuError::new)
    }

    /// Adds `commands` to an application's encoder, which must be of the same wgpu device. Nothing is
    /// submitted, and nothing waits. If any is invalid, the encoder is left as it was.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, commands: &Commands) -> Result<(), GpuError> {
        commands.carry_out(|list| self.inner.record(encoder, list.work()))
    }
}

/// Its name, API, driver, features and limits, as `dreamc devices` shows them.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.info().fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.backend()).field(&self.name()).finish()
    }
}
