//! What wgpu does not reach: feature bits, execution modes, and `VK_NV_cooperative_vector`, which ash lacks too.
#![allow(unsafe_code)]

use super::adapters::TileShape;
use ash::vk;
use dreamc_naga::ExecutionModes;
use std::ffi::{CStr, c_void};
use std::ptr;
use wgpu::Features;
use wgpu::hal::api::Vulkan;

const RECONVERGENCE: &CStr = ash::khr::shader_maximal_reconvergence::NAME;
const RAW_ACCESS: &CStr = ash::nv::raw_access_chains::NAME;
const VECTORS: &CStr = c"VK_NV_cooperative_vector";
const FLOAT16: i32 = 0;
const ROW_MAJOR: i32 = 0;
const INFERENCING_OPTIMAL: i32 = 2;

/// `VkPhysicalDeviceCooperativeVectorFeaturesNV`.
#[repr(C)]
struct VectorFeatures {
    kind: vk::StructureType,
    next: *mut c_void,
    vectors: vk::Bool32,
    training: vk::Bool32,
}

// SAFETY: it has the layout of the Vulkan structure, which extends this one.
unsafe impl vk::ExtendsDeviceCreateInfo for VectorFeatures {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for VectorFeatures {}

impl VectorFeatures {
    fn new(vectors: vk::Bool32) -> Self {
        Self {
            kind: vk::StructureType::from_raw(1_000_491_000),
            next: ptr::null_mut(),
            vectors,
            training: vk::FALSE,
        }
    }
}

/// `VkConvertCooperativeVectorMatrixInfoNV`. Its addresses are unions of 64 bits.
#[repr(C)]
struct Conversion {
    kind: vk::StructureType,
    next: *const c_void,
    source_size: usize,
    source: u64,
    destination_size: *mut usize,
    destination: u64,
    source_type: i32,
    destination_type: i32,
    rows: u32,
    columns: u32,
    source_layout: i32,
    source_stride: usize,
    destination_layout: i32,
    destination_stride: usize,
}

type Reconvergence = vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR<'static>;
type Convert = unsafe extern "system" fn(vk::Device, *const Conversion) -> vk::Result;

pub(super) fn cooperative_matrices_allowed() -> wgpu::ExperimentalFeatures {
    // SAFETY: they are the only experimental feature asked for, and plans use only shapes that the
    // device lists, inside their buffers.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}

/// What a device was opened with, beyond wgpu's features.
#[derive(Default)]
pub(super) struct Extensions {
    /// With cooperative vectors.
    pub converter: Option<Converter>,
    reconverges: bool,
    has_raw_access: bool,
}

impl Extensions {
    pub fn execution_modes(&self, device: &wgpu::Device) -> ExecutionModes {
        let controls = float_controls(device);
        let widths = [
            (16, controls.shader_signed_zero_inf_nan_preserve_float16),
            (32, controls.shader_signed_zero_inf_nan_preserve_float32),
            (64, controls.shader_signed_zero_inf_nan_preserve_float64),
        ];
        // Only halves are asked for more: under a rounding mode for floats, NVIDIA ran some shaders at half speed.
        let for_halves = |is_offered: vk::Bool32, independence| {
            is_offered == vk::TRUE && independence == vk::ShaderFloatControlsIndependence::ALL
        };
        ExecutionModes {
            keeps_nan: widths.into_iter().filter(|width| width.1 == vk::TRUE).map(|width| width.0).collect(),
            rounds_halves: for_halves(
                controls.shader_rounding_mode_rte_float16,
                controls.rounding_mode_independence,
            ),
            keeps_subnormal_halves: for_halves(
                controls.shader_denorm_preserve_float16,
                controls.denorm_behavior_independence,
            ),
            reconverges: self.reconverges,
            has_raw_access: self.has_raw_access,
        }
    }
}

/// The size of the largest heap of the device's own.
pub(super) fn memory_bytes(device: &wgpu::Device) -> Option<u64> {
    // SAFETY: the device is only queried.
    let native = unsafe { device.as_hal::<Vulkan>() }?;
    let (instance, physical) = (native.shared_instance().raw_instance(), native.raw_physical_device());
    // SAFETY: the physical device is the instance's own.
    let properties = unsafe { instance.get_physical_device_memory_properties(physical) };
    let heaps = properties.memory_heaps_as_slice().iter();
    heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)).map(|heap| heap.size).max()
}

/// None is offered before Vulkan 1.2.
fn float_controls(device: &wgpu::Device) -> vk::PhysicalDeviceFloatControlsProperties<'static> {
    let mut controls = vk::PhysicalDeviceFloatControlsProperties::default();
    // SAFETY: the device is only queried.
    let Some(native) = (unsafe { device.as_hal::<Vulkan>() }) else { return controls };
    let (instance, physical) = (native.shared_instance(), native.raw_physical_device());
    // SAFETY: the physical device is the instance's own, and Vulkan 1.2 defines the call and the structure.
    unsafe {
        let version = instance.raw_instance().get_physical_device_properties(physical).api_version;
        if version.min(instance.instance_api_version()) >= vk::API_VERSION_1_2 {
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut controls);
            instance.raw_instance().get_physical_device_properties2(physical, &mut all);
        }
    }
    controls
}

/// For a device that was opened with cooperative matrices. None unless it is a Vulkan device.
pub(super) fn tile_shapes(device: &wgpu::Device) -> Vec<TileShape> {
    use vk::ComponentTypeKHR as Component;
    // SAFETY: the device is only queried.
    let Some(native) = (unsafe { device.as_hal::<Vulkan>() }) else { return Vec::new() };
    let instance = native.shared_instance();
    let extension = ash::khr::cooperative_matrix::Instance::new(instance.entry(), instance.raw_instance());
    // SAFETY: the physical device is the instance's own, and has the extension.
    let listed =
        unsafe { extension.get_physical_device_cooperative_matrix_properties(native.raw_physical_device()) };
    let suits = |it: &vk::CooperativeMatrixPropertiesKHR| {
        [it.a_type, it.b_type] == [Component::FLOAT16; 2]
            && matches!(it.c_type, Component::FLOAT16 | Component::FLOAT32)
            && (it.result_type, it.scope, it.saturating_accumulation)
                == (it.c_type, vk::ScopeKHR::SUBGROUP, vk::FALSE)
    };
    let shapes = listed.unwrap_or_default().into_iter().filter(suits).map(|it| TileShape {
        sides: [it.m_size, it.n_size, it.k_size],
        sums_floats: it.c_type == Component::FLOAT32,
    });
    shapes.collect()
}

/// `features` as the driver fills it in, if it lists the extension that defines that structure.
fn query<T: vk::ExtendsPhysicalDeviceFeatures2>(
    adapter: &wgpu::Adapter,
    extension: &CStr,
    mut features: T,
) -> Option<T> {
    // SAFETY: the adapter is only queried.
    let native = unsafe { adapter.as_hal::<Vulkan>() }?;
    native.physical_device_capabilities().supports_extension(extension).then_some(())?;
    let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
    // SAFETY: the physical device is the instance's own, and has the extension that defines the structure.
    unsafe {
        native
            .shared_instance()
            .raw_instance()
            .get_physical_device_features2(native.raw_physical_device(), &mut all)
    };
    Some(features)
}

/// What wgpu offers on the strength of a listed extension, though the driver has its feature bit off.
/// It reads the bits of our other features itself.
pub(super) fn switched_off(adapter: &wgpu::Adapter) -> Features {
    let tiles = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let tiles = query(adapter, ash::khr::cooperative_matrix::NAME, tiles);
    let sizes = vk::PhysicalDeviceSubgroupSizeControlFeatures::default();
    let sizes = query(adapter, ash::ext::subgroup_size_control::NAME, sizes);
    let bits = [
        (tiles.map(|found| found.cooperative_matrix), Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
        (sizes.map(|found| found.subgroup_size_control), Features::SUBGROUP | Features::SUBGROUP_BARRIER),
    ];
    let off = bits.into_iter().filter(|&(bit, _)| bit == Some(vk::FALSE));
    off.fold(Features::empty(), |all, (_, features)| all | features)
}

pub(super) fn has_vectors(adapter: &wgpu::Adapter) -> bool {
    query(adapter, VECTORS, VectorFeatures::new(vk::FALSE)).is_some_and(|found| found.vectors == vk::TRUE)
}

/// Opens a Vulkan adapter with all of the extensions that it has. `with_vectors` needs [`has_vectors`].
pub(super) fn open(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    with_vectors: bool,
) -> Result<((wgpu::Device, wgpu::Queue), Extensions), String> {
    let mut vectors = VectorFeatures::new(vk::TRUE);
    let mut reconvergence = query(adapter, RECONVERGENCE, Reconvergence::default())
        .filter(|found| found.shader_maximal_reconvergence == vk::TRUE);
    let mut raw = query(adapter, RAW_ACCESS, vk::PhysicalDeviceRawAccessChainsFeaturesNV::default())
        .filter(|found| found.shader_raw_access_chains == vk::TRUE);
    let (reconverges, has_raw_access) = (reconvergence.is_some(), raw.is_some());
    let wanted = (with_vectors.then_some(&mut vectors), reconvergence.as_mut(), raw.as_mut());
    // SAFETY: the extensions and their features are supported, and nothing that wgpu asks for is taken away.
    // The device is handed to the adapter that opened it, with the same features and limits.
    unsafe {
        let native = adapter.as_hal::<Vulkan>().ok_or("it is not a Vulkan adapter")?;
        let opened = native.open_with_callback(
            descriptor.required_features,
            &descriptor.required_limits,
            &descriptor.memory_hints,
            Some(Box::new(move |request| {
                if let Some(vectors) = wanted.0 {
                    request.extensions.push(VECTORS);
                    *request.create_info = request.create_info.push_next(vectors);
                }
                if let Some(raw) = wanted.2 {
                    request.extensions.push(RAW_ACCESS);
                    *request.create_info = request.create_info.push_next(raw);
                }
                if let Some(reconvergence) = wanted.1 {
                    request.extensions.push(RECONVERGENCE);
                    *request.create_info = request.create_info.push_next(reconvergence);
                }
            })),
        );
        let opened = opened.map_err(|error| error.to_string())?;
        let converter = with_vectors.then(|| {
            let (instance, device) = (native.shared_instance().raw_instance(), opened.device.raw_device());
            let convert = instance
                .get_device_proc_addr(device.handle(), c"vkConvertCooperativeVectorMatrixNV".as_ptr());
            let convert = convert.ok_or("its driver cannot convert layers")?;
            Ok::<_, &str>(Converter(std::mem::transmute::<unsafe extern "system" fn(), Convert>(convert)))
        });
        let extensions = Extensions { converter: converter.transpose()?, reconverges, has_raw_access };
        Ok((
            adapter.create_device_from_hal(opened, descriptor).map_err(|error| error.to_string())?,
            extensions,
        ))
    }
}

/// Rearranges matrices on the host, for the device that it was opened with.
pub(super) struct Converter(Convert);

impl Converter {
    /// `matrix`, which is row-major float16, in the layout that the device reads fastest.
    pub fn optimal(&self, device: &wgpu::Device, matrix: &[u16], columns: u32) -> Option<Vec<u16>> {
        // SAFETY: the device is only passed to a function that leaves it as it is.
        let native = unsafe { device.as_hal::<Vulkan>() }?;
        let convert = |size: &mut usize, destination: *mut u16| {
            let conversion = Conversion {
                kind: vk::StructureType::from_raw(1_000_491_004),
                next: ptr::null(),
                source_size: size_of_val(matrix),
                source: matrix.as_ptr().expose_provenance() as u64,
                destination_size: size,
                destination: destination.expose_provenance() as u64,
                source_type: FLOAT16,
                destination_type: FLOAT16,
                rows: matrix.len() as u32 / columns,
                columns,
                source_layout: ROW_MAJOR,
                source_stride: columns as usize * size_of::<u16>(),
                destination_layout: INFERENCING_OPTIMAL,
                destination_stride: 0,
            };
            // SAFETY: the source has the size given. The destination is null, which asks for its size,
            // or has that size.
            unsafe { (self.0)(native.raw_device().handle(), &conversion) == vk::Result::SUCCESS }
        };
        let mut size = 0;
        convert(&mut size, ptr::null_mut()).then_some(())?;
        let mut arranged = vec![0; size.div_ceil(size_of::<u16>())];
        convert(&mut size, arranged.as_mut_ptr()).then_some(arranged)
    }
}
