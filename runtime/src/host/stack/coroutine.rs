//! A stack that code can leave for good. `fiber.rs` stands in where corosensei does not build.
#![allow(unsafe_code)]

use super::Stop;
use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

pub(super) struct WayOut(*const Yielder<(), Stop>);

impl WayOut {
    /// # Safety
    /// It is called on its own stack, where no frame holds anything that must be dropped.
    pub unsafe fn leave(&self, stop: Stop) -> ! {
        // SAFETY: the yielder lives on the stack that is running.
        unsafe { &*self.0 }.suspend(stop);
        unreachable!("stopped code is never resumed")
    }

    /// Runs `work` on the stack that this one was entered from.
    ///
    /// # Safety
    /// It is called on its own stack or on one that was entered from there, and `work` takes no way out.
    pub unsafe fn visit<R>(&self, work: impl FnOnce() -> R) -> R {
        struct OnThisThread<F>(F);
        // SAFETY: the bound is there only to keep a yielder from `work`, which the caller rules out.
        unsafe impl<F> Send for OnThisThread<F> {}
        let work = OnThisThread(work);
        // SAFETY: the yielder lives on a stack that has not ended.
        unsafe { &*self.0 }.on_parent_stack(move || ({ work }.0)())
    }
}

/// Runs `code` on a new stack of `bytes`, and gives it the address at which that stack ends.
pub(super) fn run<R: 'static>(
    bytes: usize,
    code: impl FnOnce(usize, &WayOut) -> R + Copy + 'static,
) -> Result<R, Stop> {
    let stack = DefaultStack::new(bytes).map_err(|_| Stop::out_of_memory())?;
    let end = stack.limit().get();
    let mut coroutine = Coroutine::with_stack(stack, move |yielder, ()| code(end, &WayOut(yielder)));
    match coroutine.resume(()) {
        CoroutineResult::Return(result) => Ok(result),
        CoroutineResult::Yield(stop) => {
            // SAFETY: `leave` demands that nothing on that stack needs dropping.
            unsafe { coroutine.force_reset() };
            Err(stop)
        }
    }
}
