//! The CPU device's memory, which kernels on many threads read and write at once.
#![allow(unsafe_code)]

use super::Queue;
use crate::device::{BoundBuffer, GpuError, Memory};
use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// Any more, and the system allocator would write the zeros instead of mapping them.
const ALIGNMENT: usize = 16;

pub(super) struct Block {
    start: NonNull<u8>,
    size: usize,
    /// `None` if the memory is another's.
    layout: Option<Layout>,
}

// SAFETY: a block gives access to its memory only to the holder of the device's queue. On a guest, whoever lends
// the memory or allocates it keeps it to one call.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn zeroed(size: u64) -> Result<Self, GpuError> {
        let layout =
            usize::try_from(size).ok().and_then(|size| Layout::from_size_align(size.max(1), ALIGNMENT).ok());
        // SAFETY: the size is not zero.
        let start = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        let block = start.zip(layout).map(|(start, layout)| Self {
            start,
            size: layout.size(),
            layout: Some(layout),
        });
        block.ok_or_else(|| GpuError::OutOfMemory(format!("the CPU device has no room for {size} bytes")))
    }

    pub fn borrowed(address: u64, size: u64) -> Self {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address as usize));
        Self { start: start.unwrap_or(NonNull::dangling()), size: size as usize, layout: None }
    }

    pub fn of(memory: &Memory) -> &Self {
        memory.downcast_ref().expect("the device's own memory")
    }

    /// Where the first element of `buffer` lies.
    pub fn start_of(buffer: &BoundBuffer) -> *mut u8 {
        Self::of(&buffer.memory).start().wrapping_add(buffer.offset as usize)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    fn range(&self, offset: u64, size: usize) -> *mut u8 {
        assert!(offset.saturating_add(size as u64) <= self.size() as u64, "the range is inside the buffer");
        self.start().wrapping_add(offset as usize)
    }

    pub fn write(&self, _: &mut Queue, offset: u64, bytes: &[u8]) {
        // SAFETY: the range is inside this block, to which the queue gives sole access.
        unsafe { self.range(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub fn read(&self, _: &Queue, offset: u64, bytes: &mut [u8]) {
        // SAFETY: the range is inside this block, which nothing writes while the queue is borrowed.
        unsafe { self.range(offset, bytes.len()).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    }

    pub fn clear(&self, _: &mut Queue, offset: u64, size: u64) {
        // SAFETY: the range is inside this block, to which the queue gives sole access.
        unsafe { self.range(offset, size as usize).write_bytes(0, size as usize) };
    }

    pub fn copy_from(&self, _: &mut Queue, offset: u64, (source, source_offset): (&Block, u64), size: u64) {
        let size = size as usize;
        // SAFETY: each range is inside its block, and the queue gives sole access to both.
        unsafe { self.range(offset, size).copy_from(source.range(source_offset, size), size) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start(), layout) };
        }
    }
}
