//! Devices that work for another library, such as PyTorch: on its memory, on its stream, and with its allocator.
//!
//! A guest has no queue and no pool. Each command reaches the back end at once, on the thread that gives it, so threads
//! do not wait for each other. What the library lends for the length of a call is kept by that thread.
#![allow(unsafe_code)]

use super::{Allocated, Block, Buffer, Command, Device, GpuError};
use crate::cpu::CpuDevice;
use crate::host::Session;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Gives so many bytes of device memory for use on the caller's stream, as their owner and their address.
pub type Allocate<'a> = &'a dyn Fn(u64) -> Result<(Allocated, u64), GpuError>;

/// What the library lends to its guests.
#[derive(Clone, Copy, Default)]
pub struct Loan<'a> {
    /// CUDA's handle.
    pub stream: usize,
    /// Without one, memory comes from the driver, in the stream's order.
    pub allocate: Option<Allocate<'a>>,
    /// Ends a routine, or a kernel on the CPU, once it is set.
    pub interrupt: Option<&'a Arc<AtomicBool>>,
}

thread_local! {
    static LOAN: Cell<Loan<'static>> = Cell::default();
    static RECORDED: RefCell<Option<Vec<Command>>> = const { RefCell::new(None) };
}

impl Loan<'_> {
    /// Has guests use it while this thread runs `work`.
    ///
    /// # Safety
    /// The stream and the memory must be those of the guest's device, in its primary context. No buffer that `work`
    /// allocates on a CUDA guest may outlive it.
    pub unsafe fn lend<T>(self, work: impl FnOnce() -> T) -> T {
        struct Outer(Loan<'static>);
        impl Drop for Outer {
            fn drop(&mut self) {
                LOAN.set(self.0);
            }
        }
        // SAFETY: it is taken back before this returns, and `with` lets no reference escape.
        let _outer = Outer(LOAN.replace(unsafe { std::mem::transmute::<Self, Loan<'static>>(self) }));
        work()
    }

    pub(crate) fn with<T>(work: impl FnOnce(Loan<'_>) -> T) -> T {
        work(LOAN.get())
    }

    /// From the library's allocator, if it has lent one.
    pub(crate) fn allocate(size: u64) -> Option<Result<(Allocated, u64), GpuError>> {
        Self::with(|loan| loan.allocate.map(|allocate| Session::on_threads_stack(|| allocate(size))))
    }
}

/// All that a guest did for one call, which touched only borrowed memory.
pub struct Transcript(Vec<Command>);

impl Transcript {
    /// Gives one unless `work` fails, or has a guest allocate, wait, or copy from the host.
    pub fn of<E>(work: impl FnOnce() -> Result<(), E>) -> Result<Option<Self>, E> {
        RECORDED.set(Some(Vec::new()));
        let outcome = work();
        let commands = RECORDED.take();
        outcome.map(|()| commands.map(Self))
    }

    pub(super) fn add(commands: Vec<Command>) {
        RECORDED.with_borrow_mut(|recorded| recorded.as_mut().map(|recorded| recorded.extend(commands)));
    }

    pub(super) fn abandon() {
        RECORDED.take();
    }
}

impl Device {
    pub fn guest_on_cpu() -> Self {
        Self::new(Box::new(CpuDevice::guest()), false)
    }

    /// The GPU that CUDA gives this number.
    pub fn guest_on_cuda(ordinal: u32) -> Result<Self, GpuError> {
        Ok(Self::new(Box::new(crate::cuda::open_guest(ordinal)?), false))
    }

    /// A guest's buffer of `len` elements that lie at `address`.
    ///
    /// # Safety
    /// The memory must be the device's, and valid for all work that uses the buffer. Nothing may write to it through one
    /// buffer while another is used on it.
    pub unsafe fn borrow(
        &self,
        address: u64,
        element: &dreamc_ir::Shape,
        len: usize,
    ) -> Result<Buffer, GpuError> {
        // A back end takes its memory to start aligned.
        let offset = address % self.backend().binding_rules().alignment;
        let size = offset + element.packing().stride() * len as u64;
        let refusal = || GpuError::WrongDevice("only a guest can borrow memory".into());
        let allocated = self.backend().borrow(address - offset, size).ok_or_else(refusal)?;
        Ok(self.buffer_in(Block::foreign(allocated, size), element, offset, len))
    }

    /// # Safety
    /// This guest must have made `transcript`, and the memory that it borrowed then must be valid now.
    pub unsafe fn replay(&self, transcript: &Transcript) -> Result<(), GpuError> {
        self.0.queue.run_at_once(&transcript.0, super::Then::Return)
    }
}
