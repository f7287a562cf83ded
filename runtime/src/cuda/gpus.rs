//! Loads the driver, and lists the GPUs that it has.
#![allow(unsafe_code)]

use super::context::{Context, describe};
use super::kernel::Compiler;
use super::{CudaDevice, Nvrtc};
use crate::cache::Cache;
use crate::device::{BackendKind, DeviceInfo, DeviceKind, GpuError, in_turn};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use dreamc_cuda::OLDEST_ARCHITECTURE;
use std::sync::{LazyLock, Mutex};

const DRIVER_FILE: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OLDEST_DRIVER: i32 = 12;

/// All that this back end calls. cudarc panics on a function that the library lacks.
const FUNCTIONS: &str = "\
    cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName \
    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuDriverGetVersion cuEventCreate cuEventDestroy_v2 \
    cuEventElapsedTime cuEventRecord cuFuncSetAttribute cuGetErrorString cuGraphAddKernelNode_v2 cuGraphCreate \
    cuGraphDestroy cuGraphExecDestroy cuGraphExecKernelNodeSetParams_v2 cuGraphInstantiateWithFlags \
    cuGraphLaunch cuInit cuLaunchKernel cuMemAllocAsync cuMemAlloc_v2 cuMemFreeAsync cuMemFree_v2 \
    cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyHtoDAsync_v2 cuMemsetD8Async cuModuleGetFunction \
    cuModuleLoadData cuModuleUnload cuStreamBeginCapture_v2 cuStreamCreate cuStreamDestroy_v2 \
    cuStreamEndCapture cuStreamIsCapturing cuStreamSynchronize cuThreadExchangeStreamCaptureMode \
    cuMemcpy3DAsync_v2 cuMipmappedArrayCreate cuMipmappedArrayDestroy cuMipmappedArrayGetLevel cuTexObjectCreate \
    cuTexObjectDestroy";

/// Starting the driver can take half a second.
static GPUS: LazyLock<Result<Vec<Candidate>, String>> = LazyLock::new(|| {
    let version = in_turn(start_driver)?;
    let count = result::device::get_count().map_err(describe)?;
    let all: Vec<_> = (0..count).map(|ordinal| Candidate::new(ordinal, version).map_err(describe)).collect();
    // A GPU that does not answer must not hide those that do.
    let any_answers = all.iter().any(Result::is_ok);
    all.into_iter().filter(|found| found.is_ok() || !any_answers).collect()
});

/// A GPU. It opens only if there is an NVRTC for it.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub info: DeviceInfo,
    ordinal: u32,
    device: sys::CUdevice,
    architecture: u32,
    nvrtc: Result<&'static Nvrtc, String>,
}

/// Never empty.
pub(crate) fn candidates() -> Result<Vec<Candidate>, GpuError> {
    match &*GPUS {
        Ok(found) if found.is_empty() => Err(unavailable("the NVIDIA driver has no GPU")),
        Ok(found) => Ok(found.clone()),
        Err(reason) => Err(unavailable(reason)),
    }
}

pub(crate) fn open_guest(ordinal: u32) -> Result<CudaDevice, GpuError> {
    let found = candidates()?.into_iter().find(|candidate| candidate.ordinal == ordinal);
    found.ok_or_else(|| GpuError::NoDevice(format!("CUDA has no GPU numbered {ordinal}")))?.open_as(true)
}

fn unavailable(reason: &str) -> GpuError {
    GpuError::BackendUnavailable(format!("CUDA is unavailable: {reason}"))
}

/// Returns the version of CUDA that it supports, as major and minor.
fn start_driver() -> Result<(i32, i32), String> {
    // SAFETY: this loads the system's driver, whose initialisers are sound to run.
    if !unsafe { sys::is_culib_present() } {
        let nor = Nvrtc::any().err().map_or(String::new(), |missing| format!(", and {missing}"));
        return Err(format!("the NVIDIA driver ({DRIVER_FILE}) was not found{nor}"));
    }
    // SAFETY: the library is there, and its symbols are only looked up.
    let lacks = |name: &&str| unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_err();
    if let Some(name) = FUNCTIONS.split(' ').find(lacks) {
        return Err(format!("the NVIDIA driver ({DRIVER_FILE}) lacks `{name}`; it may be too old"));
    }
    let mut version = 0;
    result::init()
        // SAFETY: it writes one `int`.
        .and_then(|()| unsafe { sys::cuDriverGetVersion(&mut version) }.result())
        .map_err(|error| format!("the NVIDIA driver did not start: {}", describe(error)))?;
    match (version / 1000, version % 1000 / 10) {
        (major, minor) if major < OLDEST_DRIVER => Err(format!(
            "the NVIDIA driver is for CUDA {major}.{minor}, and {OLDEST_DRIVER}.0 or later is needed"
        )),
        version => Ok(version),
    }
}

impl Candidate {
    fn new(ordinal: i32, (major, minor): (i32, i32)) -> Result<Self, DriverError> {
        let device = result::device::get(ordinal)?;
        // SAFETY: the driver has just given this device.
        let ask = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(|n| n as u32);
        let architecture = 10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let shared_bytes = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let nvrtc = match architecture {
            OLDEST_ARCHITECTURE.. => Nvrtc::suiting(major, architecture),
            _ => {
                Err(format!("the GPU is sm_{architecture}, and sm_{OLDEST_ARCHITECTURE} or later is needed"))
            }
        };
        let compiler = nvrtc.as_ref().map_or_else(|missing| format!("but {missing}"), ToString::to_string);
        let info = DeviceInfo {
            name: result::device::get_name(device)?,
            backend: BackendKind::Cuda,
            kind: match ask(CU_DEVICE_ATTRIBUTE_INTEGRATED)? {
                0 => DeviceKind::Discrete,
                _ => DeviceKind::Integrated,
            },
            driver: format!("CUDA {major}.{minor}, {compiler}"),
            profile: dreamc_cuda::device_profile(architecture, shared_bytes.into()),
        };
        Ok(Self { info, ordinal: ordinal as u32, device, architecture, nvrtc })
    }

    pub fn open(&self) -> Result<CudaDevice, GpuError> {
        self.open_as(false)
    }

    fn open_as(&self, is_guest: bool) -> Result<CudaDevice, GpuError> {
        let nvrtc = self.nvrtc.clone().map_err(|reason| unavailable(&reason))?;
        let mut info = self.info.clone();
        crate::gpu::force_cooperative_path(&mut info)?;
        // A guest cannot tell when its caller writes to memory, so it keeps no copies.
        info.profile.filters_textures &= !is_guest;
        let context = in_turn(|| Context::open(self.device, is_guest))
            .map_err(|error| GpuError::NoDevice(format!("{} did not open: {error}", info.name)))?;
        let compiler = Compiler { nvrtc, architecture: self.architecture, cache: Cache::of_user("cuda") };
        Ok(CudaDevice { info, compiler, state: Mutex::default(), context })
    }
}
