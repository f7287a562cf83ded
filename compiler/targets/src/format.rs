//! The kinds of code that a build writes, and the device that each assumes.

use dreamc_ir::Target;
use dreamc_plan::{Feature, Limits, Profile, with_emulated};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    SpirV,
    Wgsl,
    Msl,
    Hlsl,
    Cuda,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::SpirV, Self::Wgsl, Self::Msl, Self::Hlsl, Self::Cuda];

    /// As `--target` and reflection spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SpirV => "spirv",
            Self::Wgsl => "wgsl",
            Self::Msl => "msl",
            Self::Hlsl => "hlsl",
            Self::Cuda => "cuda",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::SpirV => "spv",
            Self::Wgsl => "wgsl",
            Self::Msl => "metal",
            Self::Hlsl => "hlsl",
            Self::Cuda => "cu",
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::SpirV => Target::Vulkan,
            Self::Wgsl => Target::WebGpu,
            Self::Msl => Target::Metal,
            Self::Hlsl => Target::Dx12,
            Self::Cuda => Target::Cuda,
        }
    }

    /// What a build assumes unless it is told of more.
    pub fn profile(self) -> Profile {
        use Feature::{Float16, FloatAtomics, Int64, Subgroups};
        let portable = Profile::portable_webgpu();
        // The most that either API allows on any device.
        let limits = Limits { workgroup_threads: 1024, workgroup_bytes: 32 << 10, ..portable.limits };
        match self {
            Self::SpirV => Profile::portable_vulkan(),
            Self::Wgsl => portable,
            Self::Cuda => dreamc_cuda::portable_profile(),
            Self::Msl => Profile {
                name: "apple-metal".into(),
                target: Some(Target::Metal),
                features: with_emulated([Subgroups, Float16, Int64, FloatAtomics]),
                subgroup_sums: true,
                subgroup_sizes: (32, 32),
                tile_side: Some(8),
                // Of 31 slots, one is for the arguments and one for the buffers' sizes.
                limits: Limits { storage_buffers: 29, ..limits },
                ..portable
            },
            // HLSL has `double`, but computes its square root and roundings in `float`.
            Self::Hlsl => Profile {
                name: "portable-dx12".into(),
                target: Some(Target::Dx12),
                features: with_emulated([Subgroups, Float16, Int64]),
                subgroup_sums: true,
                limits: Limits { storage_buffers: u32::MAX, ..limits },
                ..portable
            },
        }
    }
}
