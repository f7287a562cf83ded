//! From CUDA source to a kernel on the device, its launch, and the time that it takes.
#![allow(unsafe_code)]

use super::context::{Context, Stream};
use super::{CudaDevice, Nvrtc};
use crate::cache::{Cache, Key};
use crate::device::GpuError;
use cudarc::driver::result;
use cudarc::driver::sys::{self, CUevent_flags, CUfunction_attribute};
use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Keeps the GPU busy for about 50 µs.
const PAUSE: &str = "\
    extern \"C\" __global__ void pause_kernel() { for (long long start = clock64(); clock64() - start < 100000;) {} }";

pub(super) struct Compiler {
    pub nvrtc: &'static Nvrtc,
    pub architecture: u32,
    pub cache: Option<Cache>,
}

impl Compiler {
    fn image(&self, source: &str) -> Result<Vec<u8>, String> {
        let (version, options) = (self.nvrtc.to_string(), self.nvrtc.options(self.architecture).join(" "));
        let key = Key::of(&[&*version, &*options, source].map(str::as_bytes));
        if let Some(image) = self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            return Ok(image);
        }
        let image = self.nvrtc.compile(source, self.architecture)?;
        self.cache.iter().for_each(|cache| cache.put(&key, &image));
        Ok(image)
    }
}

pub(super) struct LoadedPass {
    context: Arc<Context>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    shared_bytes: u32,
    /// Whether another library's graph has captured it. That may run at any later time, so it is never unloaded.
    is_captured: AtomicBool,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for LoadedPass {}
// SAFETY: as above.
unsafe impl Sync for LoadedPass {}

impl CudaDevice {
    /// `shared_bytes` is the dynamic shared memory that the kernel called `name` is launched with.
    pub(super) fn load(&self, source: &str, name: &str, shared_bytes: u32) -> Result<LoadedPass, GpuError> {
        let image = self.compiler.image(source).map_err(|log| {
            GpuError::Validation(format!("{} could not compile `{name}`: {log}", self.compiler.nvrtc))
        })?;
        self.context.unload_retired()?;
        // SAFETY: the image is whole, as NVRTC made it.
        let module =
            self.context.call_aside(|| unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        let mut kernel = LoadedPass {
            context: self.context.clone(),
            module,
            function: std::ptr::null_mut(),
            shared_bytes,
            is_captured: AtomicBool::new(false),
        };
        let name = CString::new(name).expect("an identifier has no NUL");
        // SAFETY: the module is loaded until the kernel is dropped.
        kernel.function = self.context.call_aside(|| unsafe {
            let function = result::module::get_function(module, name)?;
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            sys::cuFuncSetAttribute(function, limit, shared_bytes as i32).result().map(|()| function)
        })?;
        Ok(kernel)
    }

    pub(super) fn timer(&self) -> Result<Timer, GpuError> {
        let mut timer = Timer { pause: self.load(PAUSE, "pause_kernel", 0)?, events: Vec::new() };
        for _ in 0..2 {
            timer.events.push(self.context.call(|_| result::event::create(CUevent_flags::CU_EVENT_DEFAULT))?);
        }
        Ok(timer)
    }
}

/// The kernel's parameters are `addresses` and then, unless it is empty, the bytes of `last`.
pub(super) struct Launch<'a> {
    pub kernel: &'a LoadedPass,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub addresses: Vec<sys::CUdeviceptr>,
    pub last: Vec<u8>,
}

impl Launch<'_> {
    fn pointers(&self) -> Vec<*mut c_void> {
        let addresses = self.addresses.iter().map(|address| std::ptr::from_ref(address).cast());
        addresses.chain([self.last.as_ptr()]).map(|bytes| bytes.cast_mut().cast()).collect()
    }

    /// # Safety
    /// The parameters must be the kernel's, and the memory that they name as large as it takes it to be.
    pub unsafe fn start(&self, stream: Stream) -> Result<(), GpuError> {
        let LoadedPass { ref context, function, shared_bytes, ref is_captured, .. } = *self.kernel;
        let (grid, block, mut pointers) = (self.grid.into(), self.block.into(), self.pointers());
        context.call(|_| {
            if context.is_capturing(stream)? {
                is_captured.store(true, Ordering::Relaxed);
            }
            // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
            unsafe { result::launch_kernel(function, grid, block, shared_bytes, stream, &mut pointers) }
        })
    }

    /// Lends it to `set`, as a node of a graph.
    pub fn as_node<T>(&self, set: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut pointers = self.pointers();
        set(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.kernel.function,
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.kernel.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: std::ptr::null_mut(),
            kern: std::ptr::null_mut(),
            ctx: std::ptr::null_mut(),
        })
    }
}

impl Drop for LoadedPass {
    fn drop(&mut self) {
        if !*self.is_captured.get_mut() {
            // SAFETY: this is the module's only owner.
            unsafe { self.context.unload(self.module) };
        }
    }
}

pub(super) struct Timer {
    pause: LoadedPass,
    /// The start and the end.
    events: Vec<sys::CUevent>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Timer {}

impl Timer {
    /// The device time of what `queue` adds to the stream.
    pub fn time(&self, queue: impl FnOnce() -> Result<(), GpuError>) -> Result<Duration, GpuError> {
        let context = &self.pause.context;
        // SAFETY: the events live as long as `self`.
        let record = |event| context.call(|stream| unsafe { result::event::record(event, stream) });
        // An idle GPU would note the start at once, and so count the host's work for the launch.
        let pause =
            Launch { kernel: &self.pause, grid: [1; 3], block: [1; 3], addresses: vec![], last: vec![] };
        // SAFETY: this kernel has no parameters.
        unsafe { pause.start(context.stream()) }?;
        record(self.events[0])?;
        queue()?;
        record(self.events[1])?;
        context.wait()?;
        let mut milliseconds = 0.0;
        context.call(|_| {
            // SAFETY: both events have been reached, and it writes one float.
            unsafe { sys::cuEventElapsedTime(&mut milliseconds, self.events[0], self.events[1]) }.result()
        })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: this is the events' only owner.
        self.pause
            .context
            .release(|| self.events.iter().try_for_each(|&event| unsafe { result::event::destroy(event) }));
    }
}
