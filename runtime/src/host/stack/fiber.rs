//! What `coroutine.rs` does, with Windows' own fibers. corosensei does not build for Windows on Arm.
#![allow(unsafe_code)]

use super::Stop;
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use windows_sys::Win32::System::Threading::{
    ConvertFiberToThread, ConvertThreadToFiber, CreateFiberEx, DeleteFiber, GetCurrentThreadStackLimits,
    SwitchToFiber,
};

/// What a stack starts with. Windows commits the rest as it is touched.
const COMMITTED_BYTES: usize = 64 << 10;

thread_local! {
    /// The fiber that this thread is running. Null outside `run`.
    static CURRENT: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

pub(super) struct WayOut {
    caller: *mut c_void,
    stop: Cell<Option<Stop>>,
}

impl WayOut {
    /// # Safety
    /// It is called on its own stack, where no frame holds anything that must be dropped.
    pub unsafe fn leave(&self, stop: Stop) -> ! {
        self.stop.set(Some(stop));
        self.switch()
    }

    /// Only the allocators of CUDA's libraries need another stack, and this platform has none of them.
    ///
    /// # Safety
    /// As in `coroutine.rs`.
    pub unsafe fn visit<R>(&self, work: impl FnOnce() -> R) -> R {
        work()
    }

    fn switch(&self) -> ! {
        // SAFETY: the caller is a fiber of this thread, and waits in `run`.
        unsafe { SwitchToFiber(self.caller) };
        unreachable!("a fiber that was left is never resumed")
    }
}

struct Task<F, R> {
    code: F,
    result: Cell<Option<R>>,
    way_out: WayOut,
}

/// It must not return, which would end the thread.
unsafe extern "system" fn start<F: FnOnce(usize, &WayOut) -> R + Copy, R>(task: *mut c_void) {
    let (mut end, mut base) = (0, 0);
    // SAFETY: `run` passes a task of this type, and keeps it until the fiber is deleted.
    let task = unsafe { &*task.cast::<Task<F, R>>() };
    // SAFETY: it writes two addresses, which are those of the running fiber's stack.
    unsafe { GetCurrentThreadStackLimits(&mut end, &mut base) };
    task.result.set(Some((task.code)(end, &task.way_out)));
    task.way_out.switch()
}

/// Runs `code` on a new stack of `bytes`, and gives it the address at which that stack ends.
pub(super) fn run<R: 'static, F: FnOnce(usize, &WayOut) -> R + Copy + 'static>(
    bytes: usize,
    code: F,
) -> Result<R, Stop> {
    let outer = CURRENT.get();
    // SAFETY: only a fiber can switch to another, so the outermost call makes its thread one.
    let caller = if outer.is_null() { unsafe { ConvertThreadToFiber(ptr::null()) } } else { outer };
    if caller.is_null() {
        return Err(Stop::out_of_memory());
    }
    let task = Task { code, result: Cell::new(None::<R>), way_out: WayOut { caller, stop: Cell::new(None) } };
    // SAFETY: the task outlives the fiber, which is deleted only once it has switched back for good. Then
    // nothing on its stack needs dropping.
    unsafe {
        let fiber =
            CreateFiberEx(COMMITTED_BYTES, bytes, 0, Some(start::<F, R>), ptr::from_ref(&task).cast());
        if !fiber.is_null() {
            CURRENT.set(fiber);
            SwitchToFiber(fiber);
            CURRENT.set(outer);
            DeleteFiber(fiber);
        }
        if outer.is_null() {
            ConvertFiberToThread();
        }
    }
    task.result.take().ok_or_else(|| task.way_out.stop.take().unwrap_or_else(Stop::out_of_memory))
}
