//! What plans may assume of NVIDIA's GPUs.

use crate::workgroup::MOST_STATIC_BYTES;
use dreamc_ir::Target;
use dreamc_plan::{CellOrder, Feature, Limits, Optimizer, Profile, with_emulated};

/// The lowest compute capability that the source is written for, as in `sm_70`.
pub const OLDEST_ARCHITECTURE: u32 = 70;
/// The lowest whose tensor cores it uses.
const OLDEST_WITH_TILES: u32 = 75;
/// The only one with `wgmma`. Its source must be compiled for `sm_90a`.
pub const WARPGROUP_ARCHITECTURE: u32 = 90;

/// How the name of a device's profile starts.
const DEVICE_NAME: &str = "cuda-sm_";

/// All that a kernel's parameters may take.
const PARAMETER_BYTES: u64 = 4096;
const MOST_BUFFERS: u32 = 128;

const LIMITS: Limits = Limits {
    workgroup_threads: 1024,
    workgroup_bytes: MOST_STATIC_BYTES,
    groups_per_axis: 65535,
    storage_buffers: MOST_BUFFERS,
    // Plans number the scalars of a buffer with an `int`, and the smallest takes two bytes.
    binding_bytes: 4 << 30,
    uniform_bytes: 0,
    immediate_bytes: PARAMETER_BYTES - 8 * MOST_BUFFERS as u64,
};

/// For `dreamc build --target cuda`. Only a shader with cooperative types needs more than the oldest GPU.
pub fn portable_profile() -> Profile {
    Profile { name: "portable-cuda".into(), ..device_profile(OLDEST_WITH_TILES, MOST_STATIC_BYTES) }
}

/// The compute capability that [`device_profile`] was given, if `profile` is from there.
pub fn architecture_of(profile: &Profile) -> Option<u32> {
    profile.name.strip_prefix(DEVICE_NAME)?.parse().ok()
}

/// For a GPU of this compute capability, such as 90, that lets a block ask for this much shared memory.
pub fn device_profile(architecture: u32, workgroup_bytes: u64) -> Profile {
    use Feature::*;
    Profile {
        name: format!("{DEVICE_NAME}{architecture}"),
        target: Some(Target::Cuda),
        features: with_emulated([Subgroups, Float16, Float64, Int64, Atomics64, FloatAtomics]),
        subgroup_sums: true,
        subgroup_sizes: (32, 32),
        optimizer: Optimizer::Faithful,
        tile_side: (architecture >= OLDEST_WITH_TILES).then_some(crate::tile::SIDE),
        cell_order: Some(CellOrder::AS_DESCRIBED),
        warpgroups: architecture == WARPGROUP_ARCHITECTURE,
        limits: Limits { workgroup_bytes, ..LIMITS },
        ..Profile::portable_webgpu()
    }
}
