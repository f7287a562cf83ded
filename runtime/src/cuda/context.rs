//! A GPU's context, the one stream that all work goes through, and device memory.
#![allow(unsafe_code)]

use super::images::KeptImage;
use crate::device::{Allocated, GpuError, Loan, lock};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUresult};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// Up to this size, a write does not wait for the device.
const MOST_QUEUED_BYTES: usize = 64 << 10;

thread_local! {
    /// The context that [`Context::hold`] has made current.
    static HELD: Cell<sys::CUcontext> = const { Cell::new(std::ptr::null_mut()) };
}

pub(super) type Stream = sys::CUstream;

pub(super) struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
    /// A guest has none, and uses its caller's.
    own_stream: Option<Stream>,
    /// Whether memory can be allocated and freed in the stream's order, without waiting for it.
    orders_memory: bool,
    /// Why the device is lost, once it is.
    lost: OnceLock<String>,
    /// A guest's modules that are no longer used.
    retired: Mutex<Vec<sys::CUmodule>>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

pub(super) fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => text.to_string_lossy().into(),
        Err(_) => format!("error {}", error.0 as u32),
    }
}

impl Context {
    /// The GPU's primary context, which other libraries in the process share.
    pub fn open(device: sys::CUdevice, is_guest: bool) -> Result<Arc<Self>, String> {
        // SAFETY: `device` comes from the driver, and `drop` releases the context.
        let handle = unsafe { result::primary_ctx::retain(device) }.map_err(describe)?;
        let has_pools = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        // SAFETY: as above.
        let orders_memory =
            unsafe { result::device::get_attribute(device, has_pools) }.is_ok_and(|has| has != 0);
        let (lost, retired) = Default::default();
        let mut context = Self { device, handle, own_stream: None, orders_memory, lost, retired };
        if !is_guest {
            let stream = context.current(|_| result::stream::create(result::stream::StreamKind::NonBlocking));
            context.own_stream = Some(stream.map_err(describe)?);
        }
        Ok(Arc::new(context))
    }

    pub fn is_guest(&self) -> bool {
        self.own_stream.is_none()
    }

    pub fn stream(&self) -> Stream {
        self.own_stream
            .unwrap_or_else(|| Loan::with(|loan| std::ptr::with_exposed_provenance_mut(loan.stream)))
    }

    /// [`Self::call`], for work that is no part of any graph that the process may be capturing.
    pub fn call_aside<T>(&self, work: impl FnOnce() -> Result<T, DriverError>) -> Result<T, GpuError> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps this thread's mode with the one given.
        let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
        self.call(|_| {
            swap()?;
            let outcome = work();
            swap().and(outcome)
        })
    }

    /// Whether a guest's caller is capturing `stream` into a graph. The context must be current.
    pub fn is_capturing(&self, stream: Stream) -> Result<bool, DriverError> {
        let none = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        if self.is_guest() {
            // SAFETY: the caller vouches for its stream, and this writes one status.
            unsafe { sys::cuStreamIsCapturing(stream, &mut status) }.result()?;
        }
        Ok(status != none)
    }

    /// A graph cannot wait, and would use the host's memory long after this call.
    fn refuse_capture(&self) -> Result<(), GpuError> {
        let is_capturing = self.is_guest() && self.call(|stream| self.is_capturing(stream))?;
        let reason = "a CUDA graph cannot capture a call that waits for the device or copies from the host, \
                      as one with an assertion does";
        if is_capturing { Err(GpuError::Validation(reason.into())) } else { Ok(()) }
    }

    /// 0 if the driver does not say.
    pub fn memory_bytes(&self) -> u64 {
        // SAFETY: `device` comes from the driver.
        unsafe { result::device::total_mem(self.device) }.map_or(0, |bytes| bytes as u64)
    }

    /// Runs `work` with this context current, and leaves the thread's own as it was.
    pub fn current<T>(
        &self,
        work: impl FnOnce(sys::CUstream) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        if HELD.get() == self.handle {
            return work(self.stream());
        }
        // SAFETY: the context is retained while `self` lives.
        unsafe { sys::cuCtxPushCurrent_v2(self.handle) }.result()?;
        let outcome = work(self.stream());
        // SAFETY: it pops what was pushed above, and writes one handle.
        unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
        outcome
    }

    /// Makes this context current once for all the calls of `work`, which uses no other.
    pub fn hold<T>(&self, work: impl Fn() -> T) -> T {
        struct Restore(sys::CUcontext);
        impl Drop for Restore {
            fn drop(&mut self) {
                HELD.set(self.0);
            }
        }
        let held = self.current(|_| {
            let _restore = Restore(HELD.replace(self.handle));
            Ok(work())
        });
        // The first of its calls will say what is wrong.
        held.unwrap_or_else(|_| work())
    }

    /// Runs calls of the driver, and reports what it has to say about them.
    pub fn call<T>(&self, work: impl FnOnce(sys::CUstream) -> Result<T, DriverError>) -> Result<T, GpuError> {
        self.check()?;
        self.current(work).or_else(|error| {
            // A fault in a kernel spoils the context, and every later call repeats it. A guest may not wait to ask.
            if !self.is_guest()
                && let Err(lasting) = self.current(wait)
            {
                self.lost.get_or_init(|| match lasting.0 {
                    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => {
                        "the driver's watchdog stopped a long dispatch".into()
                    }
                    _ => describe(lasting),
                });
            }
            self.check()?;
            Err(match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    GpuError::OutOfMemory("the device is out of memory".into())
                }
                _ => GpuError::Validation(format!("the driver refused the request: {}", describe(error))),
            })
        })
    }

    /// Frees something once the stream has finished with it. Nothing can be done about a failure.
    pub fn release(&self, free: impl FnOnce() -> Result<(), DriverError>) {
        _ = self.current(|stream| {
            _ = wait(stream);
            free()
        });
    }

    /// Unloading may wait for the GPU. A guest's kernels are dropped at any moment, so it leaves that to [`Self::unload_retired`].
    ///
    /// # Safety
    /// Nothing may launch the module's kernels again, not even a graph.
    pub unsafe fn unload(&self, module: sys::CUmodule) {
        match self.is_guest() {
            true => lock(&self.retired).push(module),
            // SAFETY: the caller vouches for the module.
            false => self.release(|| unsafe { result::module::unload(module) }),
        }
    }

    pub fn unload_retired(&self) -> Result<(), GpuError> {
        self.call_aside(|| {
            if self.is_capturing(self.stream())? {
                return Ok(());
            }
            let retired = std::mem::take(&mut *lock(&self.retired));
            // SAFETY: `unload` was told that nothing launches them, and the driver lets the launches that it has finish.
            retired.into_iter().try_for_each(|module| unsafe { result::module::unload(module) })
        })
    }

    pub fn wait(&self) -> Result<(), GpuError> {
        self.refuse_capture()?;
        self.call(wait)
    }

    pub fn check(&self) -> Result<(), GpuError> {
        self.lost
            .get()
            .map_or(Ok(()), |reason| Err(GpuError::DeviceLost(format!("the device was lost: {reason}"))))
    }

    /// Zeroed.
    pub fn allocate(self: &Arc<Self>, size: u64) -> Result<Allocation, GpuError> {
        let allocation = self.allocate_dirty(size)?;
        allocation.clear(self.stream(), 0, size).map(|()| allocation)
    }

    pub fn allocate_dirty(self: &Arc<Self>, size: u64) -> Result<Allocation, GpuError> {
        if self.is_guest()
            && let Some(lent) = Loan::allocate(size)
        {
            return lent.map(|(owner, address)| self.borrow(owner, address, size));
        }
        // SAFETY: any bits are numbers.
        let allocated = self.call(|stream| unsafe {
            match self.orders_memory {
                true => result::malloc_async(stream, size as usize),
                false => result::malloc_sync(size as usize),
            }
        });
        let address = allocated.map_err(|error| match error {
            GpuError::OutOfMemory(_) => {
                GpuError::OutOfMemory(format!("the device has no room for {size} bytes"))
            }
            other => other,
        })?;
        Ok(Allocation::new(self, address, size, None))
    }

    pub fn borrow(self: &Arc<Self>, owner: Allocated, address: u64, size: u64) -> Allocation {
        Allocation::new(self, address, size, Some(owner))
    }
}

fn wait(stream: sys::CUstream) -> Result<(), DriverError> {
    // SAFETY: every stream here is that of a live context.
    unsafe { result::stream::synchronize(stream) }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(stream) = self.own_stream {
            // SAFETY: nothing is left that could use the stream.
            self.release(|| unsafe { result::stream::destroy(stream) });
        }
        // SAFETY: it was retained once, in `open`.
        _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

pub(super) struct Allocation {
    context: Arc<Context>,
    pub address: sys::CUdeviceptr,
    pub size: u64,
    /// What frees it, if that is not for us to do.
    owner: Option<Allocated>,
    /// Rises with every write.
    pub version: AtomicU64,
    pub images: Mutex<Vec<KeptImage>>,
}

impl Allocation {
    fn new(context: &Arc<Context>, address: sys::CUdeviceptr, size: u64, owner: Option<Allocated>) -> Self {
        let (version, images) = Default::default();
        Self { context: context.clone(), address, size, owner, version, images }
    }

    pub fn touch(&self) {
        self.version.fetch_add(1, Ordering::Relaxed);
    }

    pub fn range(&self, offset: u64, size: u64) -> sys::CUdeviceptr {
        assert!(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            "the range is inside the buffer"
        );
        self.address + offset
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.context.refuse_capture()?;
        let to = self.range(offset, bytes.len() as u64);
        // The caller's memory might be page-locked, and the driver would then read it later.
        let pageable = (bytes.len() <= MOST_QUEUED_BYTES).then(|| bytes.to_vec());
        self.context.call(|stream| {
            // SAFETY: the range is checked. The driver has taken pageable memory by the time that it
            // returns, and any other outlives the wait.
            unsafe { result::memcpy_htod_async(to, pageable.as_deref().unwrap_or(bytes), stream) }?;
            if pageable.is_some() { Ok(()) } else { wait(stream) }
        })
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        self.context.refuse_capture()?;
        let from = self.range(offset, bytes.len() as u64);
        self.context.call(|stream| {
            // SAFETY: the range is checked, and `bytes` outlives the wait.
            unsafe { result::memcpy_dtoh_async(bytes, from, stream) }.and_then(|()| wait(stream))
        })
    }

    pub fn clear(&self, stream: Stream, offset: u64, size: u64) -> Result<(), GpuError> {
        let at = self.range(offset, size);
        // SAFETY: the range is checked, and is not freed while the stream has work.
        self.context.call(|_| unsafe { result::memset_d8_async(at, 0, size as usize, stream) })
    }

    pub fn copy_from(
        &self,
        stream: Stream,
        offset: u64,
        (source, source_offset): (&Self, u64),
        size: u64,
    ) -> Result<(), GpuError> {
        let (to, from) = (self.range(offset, size), source.range(source_offset, size));
        // SAFETY: both ranges are checked, and neither is freed while the stream has work.
        self.context.call(|_| unsafe { result::memcpy_dtod_async(to, from, size as usize, stream) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.owner.is_some() {
            return;
        }
        if self.context.orders_memory {
            // SAFETY: this is the memory's only owner, and all work that uses it is on the stream already.
            _ = self.context.current(|stream| unsafe { result::free_async(self.address, stream) });
        } else {
            // SAFETY: this is the memory's only owner.
            self.context.release(|| unsafe { result::free_sync(self.address) });
        }
    }
}
