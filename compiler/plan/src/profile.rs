//! What a plan may assume about the device that runs it.

use crate::CellOrder;
use dreamc_ir::Target;
use serde::Serialize;
use std::collections::BTreeSet;

/// Something that not every device can do. The numbers are those of `GpuFeature`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Subgroups = 3,
    CooperativeVectors = 4,
    CooperativeMatrices = 5,
    Float16 = 6,
    Atomics64 = 7,
    Float64 = 8,
    Int64 = 9,
    /// Native atomic addition of floats. `add_float` works without it, by a retry loop.
    FloatAtomics = 10,
}

impl Feature {
    pub const ALL: [Feature; 8] = [
        Self::Subgroups,
        Self::CooperativeVectors,
        Self::CooperativeMatrices,
        Self::Float16,
        Self::Atomics64,
        Self::Float64,
        Self::Int64,
        Self::FloatAtomics,
    ];
}

pub type Features = BTreeSet<Feature>;

/// `native`, and what plans provide on every device.
pub fn with_emulated(native: impl IntoIterator<Item = Feature>) -> Features {
    native.into_iter().chain([Feature::CooperativeVectors, Feature::CooperativeMatrices]).collect()
}

/// Either what a device allows or what a plan needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    pub workgroup_threads: u32,
    pub workgroup_bytes: u64,
    pub groups_per_axis: u32,
    pub storage_buffers: u32,
    pub binding_bytes: u64,
    pub uniform_bytes: u64,
    pub immediate_bytes: u64,
}

/// How far the compiler that comes after ours strays from what its input says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimizer {
    Faithful,
    /// A graphics driver's, which is told to keep the order of float arithmetic.
    Restrained,
    /// A graphics driver's, with no way to tell it so.
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// As reflection shows it.
    pub name: String,
    /// `None` for the built-in CPU device, whose code generator gives every operation its defined
    /// result by itself.
    pub target: Option<Target>,
    /// What a shader may ask for.
    pub features: Features,
    /// Whether the compiler may bring in subgroup operations where the shader has none.
    pub subgroup_sums: bool,
    /// The least and the most threads that a subgroup may have.
    pub subgroup_sizes: (u32, u32),
    /// Whether a subgroup's threads are the lanes of one processor thread, as in a software driver.
    /// They need not wait for each other, and lavapipe would take that for a wait of the workgroup.
    pub lockstep_subgroups: bool,
    pub optimizer: Optimizer,
    /// The side of the square F16 tiles that the hardware multiplies, with F16 and with F32 sums.
    pub tile_side: Option<u32>,
    /// How its threads hold a tile, if that is known and suits [`dreamc_ir::WarpOp`].
    pub cell_order: Option<CellOrder>,
    /// Whether it has `VK_NV_cooperative_vector`.
    pub cooperative_vectors: bool,
    /// Whether those may take layers whose sums they round along the way.
    pub allows_half_sums: bool,
    /// Whether four subgroups can multiply tiles together, as by `wgmma` on CUDA.
    pub warpgroups: bool,
    /// Whether it has hardware that filters textures of every format.
    pub filters_textures: bool,
    pub limits: Limits,
    /// Leaves the shader as it was written, so that a fault can name its thread.
    pub checked: bool,
}

/// What every WebGPU device allows.
const PORTABLE_LIMITS: Limits = Limits {
    workgroup_threads: 256,
    workgroup_bytes: 16 << 10,
    groups_per_axis: 65535,
    storage_buffers: 8,
    binding_bytes: 128 << 20,
    uniform_bytes: 16 << 10,
    immediate_bytes: 0,
};

impl Profile {
    /// For `dreamc build --target spirv`: any Vulkan 1.1 device with subgroup arithmetic. Its optimiser counts as
    /// free, since the caller may take the naga module in place of the SPIR-V.
    pub fn portable_vulkan() -> Self {
        Self {
            name: "portable-vulkan".into(),
            target: Some(Target::Vulkan),
            features: with_emulated([
                Feature::Subgroups,
                Feature::Float16,
                Feature::Float64,
                Feature::Int64,
                Feature::Atomics64,
            ]),
            subgroup_sums: true,
            limits: Limits { immediate_bytes: 128, ..PORTABLE_LIMITS },
            ..Self::portable_webgpu()
        }
    }

    /// For `dreamc build --target wgsl`: any browser. An optional feature is needed only by a shader
    /// that uses it itself.
    pub fn portable_webgpu() -> Self {
        Self {
            name: "portable-webgpu".into(),
            target: Some(Target::WebGpu),
            features: with_emulated([Feature::Subgroups, Feature::Float16]),
            subgroup_sums: false,
            subgroup_sizes: (4, 128),
            lockstep_subgroups: false,
            optimizer: Optimizer::Free,
            tile_side: None,
            cell_order: None,
            cooperative_vectors: false,
            allows_half_sums: false,
            warpgroups: false,
            filters_textures: true,
            limits: PORTABLE_LIMITS,
            checked: false,
        }
    }

    /// The built-in device.
    pub fn cpu(checked: bool) -> Self {
        use Feature::*;
        Self {
            name: "cpu".into(),
            target: None,
            features: with_emulated([Subgroups, Float16, Float64, Int64, Atomics64, FloatAtomics]),
            limits: Limits {
                workgroup_threads: 1024,
                workgroup_bytes: u64::MAX,
                groups_per_axis: i32::MAX as u32,
                storage_buffers: u32::MAX,
                binding_bytes: u64::MAX,
                uniform_bytes: u64::MAX,
                immediate_bytes: 0,
            },
            filters_textures: false,
            checked,
            ..Self::portable_webgpu()
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether hardware does the work of `feature`.
    pub fn accelerates(&self, feature: Feature) -> bool {
        match feature {
            Feature::CooperativeVectors => self.cooperative_vectors || self.tile_side.is_some(),
            Feature::CooperativeMatrices => self.tile_side.is_some(),
            _ => self.has(feature) && !self.is_cpu(),
        }
    }

    pub fn is_cpu(&self) -> bool {
        self.target.is_none()
    }
}
