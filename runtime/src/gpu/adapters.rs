//! The adapters that wgpu finds, and what each offers.

use super::{WgpuDevice, vulkan};
use crate::device::{BackendKind, DeviceInfo, DeviceKind, GpuError};
use dreamc_ir::Target;
use dreamc_plan::{Feature, Limits, Optimizer, Profile, with_emulated};
use std::sync::LazyLock;
use wgpu::{Backends, DeviceType, Features};

/// Looking for adapters loads every driver, which can take half a second.
static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let backends = Backends::VULKAN | Backends::METAL | Backends::DX12;
    let flags = wgpu::InstanceFlags::empty().with_env();
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    adapters.sort_by_cached_key(|adapter| {
        let about = adapter.get_info();
        precedence(about.backend, &about.driver)
    });
    adapters
});

/// Lowest for the best way to one GPU. Vulkan is last where it is only a layer over the system's own
/// API: always beside Metal, and as Mesa's Dozen beside Direct3D.
fn precedence(api: wgpu::Backend, driver: &str) -> u8 {
    match api {
        wgpu::Backend::Metal => 0,
        wgpu::Backend::Vulkan if driver == "Dozen" => 3,
        wgpu::Backend::Vulkan => 1,
        _ => 2,
    }
}

/// What a browser can offer too.
const STANDARD: Features = Features::SHADER_F16
    .union(Features::SUBGROUP)
    .union(Features::FLOAT32_FILTERABLE)
    .union(Features::TIMESTAMP_QUERY);
/// What serves on a device that an application opened.
pub const USEFUL_FEATURES: Features = STANDARD
    .difference(Features::TIMESTAMP_QUERY)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(Features::IMMEDIATES)
    .union(Features::PASSTHROUGH_SHADERS);
/// What tensor hardware needs besides.
pub const TENSOR_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SUBGROUP_BARRIER);
const NATIVE: Features = STANDARD.union(USEFUL_FEATURES).union(TENSOR_FEATURES);

/// An adapter, to be driven through its native API or as WebGPU.
pub(crate) struct Candidate {
    pub info: DeviceInfo,
    adapter: &'static wgpu::Adapter,
    features: Features,
}

pub(crate) fn candidates() -> Vec<Candidate> {
    let both = |adapter: &'static wgpu::Adapter| {
        let native = native_api(&adapter.get_info());
        [Candidate::new(adapter, native, NATIVE), Candidate::new(adapter, BackendKind::WebGpu, STANDARD)]
    };
    ADAPTERS.iter().flat_map(both).collect()
}

fn native_api(about: &wgpu::AdapterInfo) -> BackendKind {
    match about.backend {
        wgpu::Backend::Metal => BackendKind::Metal,
        wgpu::Backend::Dx12 => BackendKind::Dx12,
        wgpu::Backend::Vulkan => BackendKind::Vulkan,
        _ => BackendKind::WebGpu,
    }
}

fn describe(
    about: wgpu::AdapterInfo,
    backend: BackendKind,
    features: Features,
    limits: &wgpu::Limits,
    tile_shapes: impl FnOnce() -> Vec<TileShape>,
) -> DeviceInfo {
    let kind = match about.device_type {
        DeviceType::DiscreteGpu => DeviceKind::Discrete,
        DeviceType::IntegratedGpu => DeviceKind::Integrated,
        DeviceType::Cpu => DeviceKind::Software,
        DeviceType::VirtualGpu | DeviceType::Other => DeviceKind::Other,
    };
    let driver = format!("{} {}", about.driver, about.driver_info).trim().into();
    let mut profile = profile(&about, backend, features, limits);
    let is_sound = match backend {
        // wgpu offers Metal's tiles on Intel and AMD too, but not the size of their subgroups.
        BackendKind::Metal => is_apple_silicon(&about),
        // In the SPIR-V that wgpu writes for tiles, a barrier orders no memory.
        _ if !features.contains(Features::PASSTHROUGH_SHADERS) => false,
        // lavapipe lists its tiles with wider subgroups too, and then crashes on them.
        _ => kind != DeviceKind::Software || profile.subgroup_sizes == (8, 8),
    };
    if is_sound && features.contains(TENSOR_FEATURES | Features::SHADER_F16 | Features::SUBGROUP) {
        profile.tile_side = tile_side(&tile_shapes());
    }
    DeviceInfo { name: about.name, backend, kind, driver, profile }
}

/// A device that an application opened, with the features and limits that it asked for.
pub(super) fn describe_open(device: &wgpu::Device) -> DeviceInfo {
    let about = device.adapter_info();
    let backend = native_api(&about);
    let usable = if backend == BackendKind::WebGpu { STANDARD } else { NATIVE };
    // wgpu lists tile shapes only for an adapter. Metal has the same ones on every device.
    let tile_shapes = || match backend {
        BackendKind::Metal => {
            [false, true].map(|sums_floats| TileShape { sides: [8; 3], sums_floats }).into()
        }
        _ => vulkan::tile_shapes(device),
    };
    describe(about, backend, device.features() & usable, &device.limits(), tile_shapes)
}

impl Candidate {
    fn new(adapter: &'static wgpu::Adapter, backend: BackendKind, wanted: Features) -> Self {
        let features = (adapter.features() & wanted).difference(vulkan::switched_off(adapter));
        let mut info =
            describe(adapter.get_info(), backend, features, &adapter.limits(), || tile_shapes(adapter));
        // wgpu turns on the memory model that they need together with cooperative matrices.
        info.profile.cooperative_vectors = info.profile.tile_side.is_some() && vulkan::has_vectors(adapter);
        if backend == BackendKind::Vulkan {
            plan_for_another_api(&mut info.profile, &std::env::var("DREAM_PLAN_FOR").unwrap_or_default());
        }
        Self { info, adapter, features }
    }

    pub fn open(&self) -> Result<WgpuDevice, GpuError> {
        let mut info = self.info.clone();
        force_cooperative_path(&mut info)?;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: self.features,
            required_limits: self.adapter.limits(),
            experimental_features: vulkan::cooperative_matrices_allowed(),
            ..wgpu::DeviceDescriptor::default()
        };
        let opened = crate::device::in_turn(|| match info.backend {
            BackendKind::Vulkan => vulkan::open(self.adapter, &descriptor, info.profile.cooperative_vectors),
            _ => pollster::block_on(self.adapter.request_device(&descriptor))
                .map(|device| (device, vulkan::Extensions::default()))
                .map_err(|error| error.to_string()),
        });
        let ((device, queue), extensions) =
            opened.map_err(|error| GpuError::NoDevice(format!("{} did not open: {error}", info.name)))?;
        let mut opened = WgpuDevice::new(device, queue, info, extensions).with_handlers();
        opened.info.profile.cell_order = opened.cell_order()?;
        Ok(opened)
    }

    /// A way in which this driver gives wrong results without saying so.
    pub fn known_defect(&self) -> Option<String> {
        (self.info.kind == DeviceKind::Software && stops_long_loops(&self.info.driver)).then(|| {
            format!(
                "this software driver ({}) may silently stop a shader's loops after 65535 iterations in all; `--device cpu` has no such limit",
                self.info.driver
            )
        })
    }
}

/// Mesa 22.3 is known to, and 26.2 known not to.
fn stops_long_loops(driver: &str) -> bool {
    let major =
        driver.split_once("Mesa ").and_then(|(_, version)| version.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major < 26)
}

/// `DREAM_COOPERATIVE` picks how layers run, so that the ways can be compared.
pub(crate) fn force_cooperative_path(info: &mut DeviceInfo) -> Result<(), GpuError> {
    let Some(path) = std::env::var("DREAM_COOPERATIVE").ok().filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let profile = &mut info.profile;
    let possible = match path.as_str() {
        "vectors" => profile.cooperative_vectors,
        "matrices" => profile.tile_side.is_some(),
        "ordinary" => true,
        _ => {
            return Err(GpuError::NoDevice(format!(
                "DREAM_COOPERATIVE is `{path}`, not `vectors`, `matrices` or `ordinary`"
            )));
        }
    };
    if !possible {
        return Err(GpuError::NoDevice(format!(
            "DREAM_COOPERATIVE asks for cooperative {path}, which {} lacks",
            info.name
        )));
    }
    profile.allows_half_sums = path == "vectors";
    profile.cooperative_vectors &= profile.allows_half_sums;
    profile.tile_side = profile.tile_side.filter(|_| path != "ordinary");
    Ok(())
}

/// `DREAM_PLAN_FOR` has Vulkan run what is planned for `metal` or `dx12`, so that it can be tested without them.
fn plan_for_another_api(profile: &mut Profile, api: &str) {
    match api {
        "metal" => profile.target = Some(Target::Metal),
        "dx12" => {
            (profile.target, profile.tile_side) = (Some(Target::Dx12), None);
            profile.features.remove(&Feature::FloatAtomics);
        }
        _ => return,
    }
    (profile.cooperative_vectors, profile.optimizer) = (false, Optimizer::Free);
}

fn is_apple_silicon(about: &wgpu::AdapterInfo) -> bool {
    about.backend == wgpu::Backend::Metal && about.name.starts_with("Apple")
}

/// A product of `float16` tiles that a subgroup can take.
#[derive(PartialEq)]
pub(super) struct TileShape {
    /// Its rows, columns and terms.
    pub sides: [u32; 3],
    /// Or else `float16`s.
    pub sums_floats: bool,
}

fn tile_shapes(adapter: &wgpu::Adapter) -> Vec<TileShape> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let listed = adapter.cooperative_matrix_properties().into_iter();
    listed
        .filter(|it| it.ab_type == F16 && matches!(it.cr_type, F16 | F32) && !it.saturating_accumulation)
        .map(|it| TileShape { sides: [it.m_size, it.n_size, it.k_size], sums_floats: it.cr_type == F32 })
        .collect()
}

/// Only a shape that the device lists will do: others can give wrong numbers with no error.
fn tile_side(listed: &[TileShape]) -> Option<u32> {
    let has = |side, sums_floats| listed.contains(&TileShape { sides: [side; 3], sums_floats });
    [16, 8].into_iter().find(|&side| has(side, false) && has(side, true))
}

fn profile(
    about: &wgpu::AdapterInfo,
    backend: BackendKind,
    features: Features,
    limits: &wgpu::Limits,
) -> Profile {
    let offered = [
        (Features::SUBGROUP, Feature::Subgroups),
        (Features::SHADER_F16, Feature::Float16),
        (Features::SHADER_F64, Feature::Float64),
        (Features::SHADER_INT64, Feature::Int64),
        (Features::SHADER_INT64_ATOMIC_ALL_OPS, Feature::Atomics64),
        (Features::SHADER_FLOAT32_ATOMIC, Feature::FloatAtomics),
    ];
    let immediate_bytes =
        if features.contains(Features::IMMEDIATES) { limits.max_immediate_size.min(256) } else { 0 };
    Profile {
        name: backend.name().into(),
        target: backend.target(),
        features: with_emulated(
            offered.into_iter().filter(|&(bit, _)| features.contains(bit)).map(|(_, feature)| feature),
        ),
        // wgpu gives one wide range for every Metal device.
        subgroup_sizes: match is_apple_silicon(about) {
            true => (32, 32),
            false => (about.subgroup_min_size, about.subgroup_max_size),
        },
        lockstep_subgroups: about.device_type == DeviceType::Cpu,
        // Only our own SPIR-V says how to treat floats.
        optimizer: match backend == BackendKind::Vulkan && features.contains(Features::PASSTHROUGH_SHADERS) {
            true => Optimizer::Restrained,
            false => Optimizer::Free,
        },
        tile_side: None,
        cell_order: None,
        cooperative_vectors: false,
        allows_half_sums: false,
        warpgroups: false,
        // A software driver has no such hardware, and lavapipe rounds even the result to the format's 8 bits.
        filters_textures: features.contains(Features::FLOAT32_FILTERABLE)
            && (about.device_type != DeviceType::Cpu || std::env::var_os("DREAM_DRIVER_FILTERS").is_some()),
        subgroup_sums: backend != BackendKind::WebGpu && features.contains(Features::SUBGROUP),
        limits: Limits {
            workgroup_threads: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x),
            workgroup_bytes: limits.max_compute_workgroup_storage_size.into(),
            groups_per_axis: limits.max_compute_workgroups_per_dimension,
            storage_buffers: limits.max_storage_buffers_per_shader_stage,
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size) & !3,
            uniform_bytes: limits.max_uniform_buffer_binding_size,
            immediate_bytes: immediate_bytes.into(),
        },
        checked: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_over_the_systems_api_comes_after_that_api() {
        use wgpu::Backend::{Dx12, Metal, Vulkan};
        for layer in ["MoltenVK", "KosmicKrisp"] {
            assert!(precedence(Metal, "") < precedence(Vulkan, layer));
        }
        assert!(precedence(Dx12, "32.0.15") < precedence(Vulkan, "Dozen"));
        assert!(precedence(Vulkan, "NVIDIA") < precedence(Dx12, "32.0.15"));
    }

    #[test]
    fn only_old_mesa_draws_the_warning() {
        assert!(stops_long_loops("llvmpipe Mesa 22.3.6 (LLVM 15.0.6)"));
        assert!(!stops_long_loops("llvmpipe Mesa 26.2.0 (LLVM 21.1.0)"));
        assert!(!stops_long_loops("SwiftShader driver 5.0.0"));
    }
}
