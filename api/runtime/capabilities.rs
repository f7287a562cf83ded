//! What a device is, and what it can do.

use super::Device;
use dreamc_runtime::device as inner;
use dreamc_targets::DeviceFeatures;

/// The API that drives a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Through wgpu, with every useful extension.
    Vulkan,
    /// Through wgpu.
    Metal,
    /// Direct3D 12, through wgpu.
    Dx12,
    /// Through wgpu on any API, with only what a browser has.
    WebGpu,
    /// NVIDIA's driver.
    Cuda,
    /// The built-in device, which needs no driver.
    Cpu,
}

/// What runs a device's shaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the processor's memory.
    Integrated,
    /// A virtual GPU, or one that its driver does not classify.
    Other,
    /// The processor, through [`Backend::Cpu`].
    BuiltIn,
    /// The processor, through a graphics driver.
    Software,
}

/// Something that not every device has, or has in hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// `subgroup_add` and its kin.
    Subgroups,
    /// `GpuCoopVec`, and layers.
    CooperativeVectors,
    /// `GpuCoopMat`.
    CooperativeMatrices,
    /// Arithmetic on `float16`.
    Float16,
    /// Arithmetic on `double`.
    Float64,
    /// Arithmetic on `long` and `ulong`.
    Int64,
    /// `GpuAtomic.add_float` as one instruction. Without it, that is a retry loop.
    FloatAtomics,
}

impl Feature {
    fn planned(self) -> dreamc_plan::Feature {
        use dreamc_plan::Feature as Planned;
        match self {
            Self::Subgroups => Planned::Subgroups,
            Self::CooperativeVectors => Planned::CooperativeVectors,
            Self::CooperativeMatrices => Planned::CooperativeMatrices,
            Self::Float16 => Planned::Float16,
            Self::Float64 => Planned::Float64,
            Self::Int64 => Planned::Int64,
            Self::FloatAtomics => Planned::FloatAtomics,
        }
    }
}

/// The most that one shader may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Threads in a workgroup.
    pub workgroup_threads: u32,
    /// Bytes of workgroup arrays.
    pub workgroup_bytes: u64,
    /// Buffers.
    pub buffers: u32,
    /// Bytes in one of them.
    pub buffer_bytes: u64,
}

impl Device {
    /// As its driver gives it.
    pub fn name(&self) -> &str {
        &self.inner.info().name
    }

    /// Its driver's name and version.
    pub fn driver(&self) -> &str {
        &self.inner.info().driver
    }

    /// The API that drives it.
    pub fn backend(&self) -> Backend {
        match self.inner.info().backend {
            inner::BackendKind::Vulkan => Backend::Vulkan,
            inner::BackendKind::Metal => Backend::Metal,
            inner::BackendKind::Dx12 => Backend::Dx12,
            inner::BackendKind::WebGpu => Backend::WebGpu,
            inner::BackendKind::Cuda => Backend::Cuda,
            inner::BackendKind::Cpu => Backend::Cpu,
            inner::BackendKind::Auto => unreachable!("an open device has a back end"),
        }
    }

    /// Whether it is a discrete GPU, an integrated one, or neither.
    pub fn kind(&self) -> DeviceKind {
        match self.inner.info().kind {
            inner::DeviceKind::Discrete => DeviceKind::Discrete,
            inner::DeviceKind::Integrated => DeviceKind::Integrated,
            inner::DeviceKind::Other => DeviceKind::Other,
            inner::DeviceKind::BuiltIn => DeviceKind::BuiltIn,
            inner::DeviceKind::Software => DeviceKind::Software,
        }
    }

    /// Whether shaders that need `feature` run on it.
    pub fn supports(&self, feature: Feature) -> bool {
        self.inner.info().profile.has(feature.planned())
    }

    /// Whether hardware does the work of `feature`, which may otherwise run as ordinary arithmetic.
    pub fn accelerates(&self, feature: Feature) -> bool {
        self.inner.info().profile.accelerates(feature.planned())
    }

    /// All that [a translation](crate::Program::translate) can use of it, for the target of its API.
    pub fn features(&self) -> crate::Features {
        crate::Features(DeviceFeatures::of(&self.inner.info().profile, &self.inner.execution_modes()))
    }

    /// The most that one shader may use.
    pub fn limits(&self) -> Limits {
        let limits = self.inner.info().profile.limits;
        Limits {
            workgroup_threads: limits.workgroup_threads,
            workgroup_bytes: limits.workgroup_bytes,
            buffers: limits.storage_buffers,
            buffer_bytes: limits.binding_bytes,
        }
    }
}
