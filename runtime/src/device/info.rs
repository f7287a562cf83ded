//! What kind of device one is, and how `dreamc devices` describes it.

use dreamc_ir::Target;
use dreamc_plan::Profile;

/// The numbers are those of `GpuBackend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackendKind {
    Auto = 0,
    Dx12 = 1,
    Vulkan = 3,
    Metal = 4,
    Cuda = 5,
    WebGpu = 6,
    Cpu = 7,
}

impl BackendKind {
    pub const ALL: [Self; 7] =
        [Self::Auto, Self::Dx12, Self::Vulkan, Self::Metal, Self::Cuda, Self::WebGpu, Self::Cpu];

    /// As `--device` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Dx12 => "dx12",
            Self::Vulkan => "vulkan",
            Self::Metal => "metal",
            Self::Cuda => "cuda",
            Self::WebGpu => "webgpu",
            Self::Cpu => "cpu",
        }
    }

    pub fn target(self) -> Option<Target> {
        match self {
            Self::Dx12 => Some(Target::Dx12),
            Self::Vulkan => Some(Target::Vulkan),
            Self::Metal => Some(Target::Metal),
            Self::Cuda => Some(Target::Cuda),
            Self::WebGpu => Some(Target::WebGpu),
            Self::Auto | Self::Cpu => None,
        }
    }
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    /// A virtual GPU, or one that its driver does not classify.
    Other,
    BuiltIn,
    /// A driver that runs on the CPU.
    Software,
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    pub backend: BackendKind,
    pub kind: DeviceKind,
    pub driver: String,
    /// Its features and limits.
    pub profile: Profile,
}

impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            DeviceKind::Discrete => "discrete GPU",
            DeviceKind::Integrated => "integrated GPU",
            DeviceKind::Other => "GPU",
            DeviceKind::BuiltIn => "built in",
            DeviceKind::Software => "software driver",
        };
        let features: Vec<String> =
            self.profile.features.iter().map(|feature| format!("{feature:?}")).collect();
        let limits = self.profile.limits;
        writeln!(f, "{}: {} ({kind})", self.backend.name(), self.name)?;
        writeln!(f, "  driver:   {}", self.driver)?;
        writeln!(f, "  features: {}", if features.is_empty() { "none".into() } else { features.join(", ") })?;
        let tiles = self.profile.tile_side.map(|side| format!("{side}x{side}x{side} hardware tiles"));
        let tiles = tiles.as_deref().unwrap_or("ordinary arithmetic");
        let short =
            if self.profile.cooperative_vectors { ", or cooperative vectors for the narrowest" } else { "" };
        writeln!(f, "  layers:   {tiles}{short}\n  matrices: {tiles}")?;
        write!(f, "  limits:   {} threads a workgroup", limits.workgroup_threads)?;
        if self.profile.is_cpu() {
            return Ok(());
        }
        let (shared, binding) = (limits.workgroup_bytes >> 10, limits.binding_bytes >> 20);
        write!(f, ", {shared} KiB of workgroup memory, {} buffers of {binding} MiB", limits.storage_buffers)
    }
}
