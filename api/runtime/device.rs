//! Opening a device, or adopting an application's, and giving it work.

use super::{BackendKind, Call, Commands, DeviceKind, Feature, GpuError, Limits};
use dreamc_runtime::device::{self as inner, Request};
use std::fmt;
use std::sync::Arc;

/// Which device [`Device::open`] gives.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// As `--device` spells it: `vulkan`, `webgpu`, `metal`, `dx12`, `cpu`, `discrete`, `integrated`, or
    /// part of an adapter's name. Without it: a discrete GPU, an integrated one, or else the CPU device.
    pub device: Option<String>,
    /// Makes falling back to a CPU an error.
    pub require_gpu: bool,
    /// Gives the same bits on every run, and refuses shaders that cannot.
    pub exact: bool,
}

/// A GPU, or the built-in CPU device. Clones are the same device, and any thread may use it.
#[derive(Clone)]
pub struct Device {
    pub(super) inner: inner::Device,
    notices: Arc<[String]>,
}

impl Device {
    /// Opens a new device. If the best one fails to open, the next is tried.
    pub fn open(options: &DeviceOptions) -> Result<Self, GpuError> {
        let DeviceOptions { ref device, require_gpu, exact } = *options;
        let request = Request { device: device.as_deref(), require_gpu, exact, ..Request::default() };
        let mut notices = Vec::new();
        let inner = inner::Device::open(BackendKind::Auto, &request, &mut |notice| notices.push(notice));
        Ok(Self { inner: inner.map_err(GpuError::new)?, notices: notices.into() })
    }

    /// Runs shaders on an application's device, within the features and limits that it was opened with.
    /// Its handlers for errors stay in place. [`Self::USEFUL_FEATURES`] are worth asking for.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self { inner: inner::Device::from_wgpu(device, queue, false), notices: Arc::default() }
    }

    /// [`Self::from_wgpu`], in exact mode.
    pub fn from_wgpu_exact(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self { inner: inner::Device::from_wgpu(device, queue, true), notices: Arc::default() }
    }

    /// Those that make shaders faster, or let more of them run. None is required.
    pub const USEFUL_FEATURES: wgpu::Features = inner::USEFUL_FEATURES;

    /// The wgpu device and queue beneath it. The CPU device has none.
    pub fn as_wgpu(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        self.inner.as_wgpu()
    }

    /// What a user should know of how it was chosen, such as why a better device did not open.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// As its driver gives it.
    pub fn name(&self) -> &str {
        &self.inner.info().name
    }

    /// The API that drives it. Never `Auto`.
    pub fn backend(&self) -> BackendKind {
        self.inner.info().backend
    }

    /// Whether it is a discrete GPU, an integrated one, or neither.
    pub fn kind(&self) -> DeviceKind {
        self.inner.info().kind
    }

    /// Its driver's name and version.
    pub fn driver(&self) -> &str {
        &self.inner.info().driver
    }

    /// Whether shaders that need `feature` run on it.
    pub fn supports(&self, feature: Feature) -> bool {
        self.inner.info().profile.has(feature)
    }

    /// Whether hardware does the work of `feature`, which may otherwise run as ordinary arithmetic.
    pub fn accelerates(&self, feature: Feature) -> bool {
        self.inner.info().profile.accelerates(feature)
    }

    /// The most that one shader may use.
    pub fn limits(&self) -> Limits {
        self.inner.info().profile.limits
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
        commands.carry_out(|work| self.inner.submit(work, false).map(drop))
    }

    /// Adds `commands` to an application's encoder, which must be of the same wgpu device. Nothing is
    /// submitted, and nothing waits. If any is invalid, the encoder is left as it was.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, commands: &Commands) -> Result<(), GpuError> {
        commands.carry_out(|work| self.inner.record(encoder, work))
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
