//! Allocates device memory, and moves bytes to and from it.

use super::arrange::Copies;
use super::pipeline::BindGroups;
use super::{State, WgpuDevice};
use crate::device::{GpuError, lock};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use wgpu::BufferUsages;

pub(super) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);
const READBACK: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

/// wgpu copies whole words only.
pub(super) const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;
/// A transfer goes through staging memory in pieces of this size.
const PIECE_BYTES: usize = 32 << 20;
/// wgpu frees staging memory and dead buffers only at a wait, so one is forced after this much.
const MOST_BACKLOG: u64 = 64 << 20;
/// What even the smallest write or buffer counts as.
const LEAST_BACKLOG: u64 = 64 << 10;

pub(super) struct Allocation {
    pub buffer: wgpu::Buffer,
    /// Never used again, unlike an address.
    pub id: u64,
    /// Of a shader's first layer: the copies for cooperative vectors that begin with it.
    pub arranged: Mutex<Copies>,
    /// Rises with every write. Copies hold it weakly, to learn when their layer is gone.
    pub version: Arc<AtomicU64>,
    /// Whether an application may write to it unseen.
    pub is_shared: AtomicBool,
    /// The caches that may hold a bind group of it, which would keep its memory alive.
    bound_in: Mutex<Vec<Weak<BindGroups>>>,
}

impl Allocation {
    pub fn new(buffer: wgpu::Buffer) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (arranged, version, is_shared, bound_in) = Default::default();
        Self { buffer, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), arranged, version, is_shared, bound_in }
    }

    pub fn note_binding(&self, cache: &Arc<BindGroups>) {
        let mut caches = lock(&self.bound_in);
        if !caches.iter().any(|known| known.as_ptr() == Arc::as_ptr(cache)) {
            caches.push(Arc::downgrade(cache));
        }
    }

    /// To be called for everything that may write to it, in the order of the writes.
    pub fn touch(&self) {
        self.version.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // The buffer is not destroyed, since an application's encoder may still refer to it.
        for cache in lock(&self.bound_in).iter().filter_map(Weak::upgrade) {
            lock(&cache).retain(|ids, _| !ids.contains(&self.id));
        }
    }
}

impl WgpuDevice {
    pub(super) fn new_allocation(&self, size: u64, usage: BufferUsages) -> Result<Allocation, GpuError> {
        let limit = self.limits.max_buffer_size;
        if size > limit {
            return Err(GpuError::OutOfMemory(format!(
                "a buffer of {size} bytes is past this device's limit of {limit}"
            )));
        }
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let buffer = self.guarded(|| Ok(self.device.create_buffer(&descriptor)))?;
        Ok(Allocation::new(buffer))
    }

    /// Makes `slot` hold at least `size` bytes, without keeping its contents.
    pub(super) fn reserve<'a>(
        &self,
        slot: &'a mut Option<Allocation>,
        size: u64,
        usage: BufferUsages,
    ) -> Result<&'a Allocation, GpuError> {
        let kept = slot.take().filter(|allocation| allocation.buffer.size() >= size);
        Ok(slot.insert(kept.map_or_else(|| self.new_allocation(size, usage), Ok)?))
    }

    pub(super) fn add_to_backlog(&self, state: &mut State, bytes: u64) -> Result<(), GpuError> {
        if state.backlog >= MOST_BACKLOG {
            self.finish(state, self.begin())?;
        }
        state.backlog += bytes.max(LEAST_BACKLOG);
        Ok(())
    }

    pub(super) fn upload(
        &self,
        state: &mut State,
        buffer: &wgpu::Buffer,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), GpuError> {
        let (head, rest) =
            bytes.split_at(((offset.next_multiple_of(WORD) - offset) as usize).min(bytes.len()));
        let (words, tail) = rest.split_at(rest.len() - rest.len() % WORD as usize);
        let mut at = offset;
        for piece in [head]
            .into_iter()
            .chain(words.chunks(PIECE_BYTES))
            .chain([tail])
            .filter(|piece| !piece.is_empty())
        {
            self.add_to_backlog(state, piece.len() as u64)?;
            if piece.len() >= WORD as usize {
                self.queue.write_buffer(buffer, at, piece);
            } else {
                // Half a word: its other half has to be fetched.
                let (start, mut word) = (at - at % WORD, [0; WORD as usize]);
                self.download(state, buffer, start, &mut word)?;
                word[(at - start) as usize..][..piece.len()].copy_from_slice(piece);
                self.queue.write_buffer(buffer, start, &word);
            }
            at += piece.len() as u64;
        }
        Ok(())
    }

    pub(super) fn download(
        &self,
        state: &mut State,
        buffer: &wgpu::Buffer,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), GpuError> {
        for (piece, at) in bytes.chunks_mut(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES)) {
            let start = at - at % WORD;
            let size = (at + piece.len() as u64).next_multiple_of(WORD) - start;
            let staging = self.reserve(&mut state.readback, size, READBACK)?.buffer.clone();
            let mut submission = self.begin();
            submission.encoder.copy_buffer_to_buffer(buffer, start, &staging, 0, size);
            // A failure shows when the range is asked for.
            submission.encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, ..size, drop);
            self.finish(state, submission)?;
            let mapped = staging.get_mapped_range(..size).map_err(|error| self.lose(error))?;
            piece.copy_from_slice(&mapped[(at - start) as usize..][..piece.len()]);
            drop(mapped);
            staging.unmap();
        }
        Ok(())
    }
}
