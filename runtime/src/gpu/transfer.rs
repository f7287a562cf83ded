//! Allocates device memory, and moves bytes to and from it.

use super::arrange::Copies;
use super::images::KeptImages;
use super::moves::{Move, Source};
use super::pipeline::{BindGroups, Key};
use super::record::Step;
use super::{State, Submission, WgpuDevice};
use crate::device::{GpuError, lock};
use std::ops::Range;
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
/// Staging memory is held until the device has finished with it, so a wait is forced after this much.
const MOST_BACKLOG: u64 = 64 << 20;
/// What even the smallest write counts as.
const LEAST_BACKLOG: u64 = 16 << 10;

pub(super) struct Allocation {
    pub buffer: wgpu::Buffer,
    /// Never used again, unlike an address.
    pub id: u64,
    /// Of a shader's first layer: the copies for cooperative vectors that begin with it.
    pub arranged: Mutex<Copies>,
    pub images: Mutex<KeptImages>,
    /// Rises with every write. Copies hold it weakly, to learn when their layer is gone.
    pub version: Arc<AtomicU64>,
    /// Whether an application may write to it unseen.
    pub is_shared: AtomicBool,
    /// The bind groups that may be kept of it, which would keep its memory alive.
    bound_in: Mutex<Vec<(Weak<BindGroups>, Weak<Key>)>>,
}

impl Allocation {
    pub fn new(buffer: wgpu::Buffer) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (arranged, images, version, is_shared, bound_in) = Default::default();
        Self {
            buffer,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            arranged,
            images,
            version,
            is_shared,
            bound_in,
        }
    }

    pub fn note_binding(&self, cache: &Arc<BindGroups>, key: &Arc<Key>) {
        let mut known = lock(&self.bound_in);
        if known.len() == known.capacity() {
            known.retain(|(_, key)| key.strong_count() > 0);
            let left = known.len();
            known.reserve(left);
        }
        known.push((Arc::downgrade(cache), Arc::downgrade(key)));
    }

    /// To be called for everything that may write to it, in the order of the writes.
    pub fn touch(&self) {
        self.version.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // The buffer is not destroyed, since an application's encoder may still refer to it.
        for (cache, key) in lock(&self.bound_in).iter() {
            if let Some((cache, key)) = cache.upgrade().zip(key.upgrade()) {
                lock(&cache).remove(&key);
            }
        }
    }
}

/// The whole words around `len` bytes at `offset`, or around their first piece.
fn covering(offset: u64, len: usize) -> Range<u64> {
    offset - offset % WORD..(offset + len.min(PIECE_BYTES) as u64).next_multiple_of(WORD)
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

    pub(super) fn upload(
        &self,
        state: &mut State,
        destination: &Allocation,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), GpuError> {
        let (head, rest) =
            bytes.split_at(((offset.next_multiple_of(WORD) - offset) as usize).min(bytes.len()));
        let (words, tail) = rest.split_at(rest.len() - rest.len() % WORD as usize);
        destination.touch();
        let (mut at, mut halves) = (offset, Vec::new());
        for piece in [head].into_iter().chain(words.chunks(PIECE_BYTES)).chain([tail]) {
            match *piece {
                [] => {}
                [low, high] => {
                    let source = Source::Repeated(u16::from_le_bytes([low, high]));
                    halves.push(Step::Move(Move { source, destination: (destination, at), size: 2 }));
                }
                _ => {
                    if state.backlog >= MOST_BACKLOG {
                        self.wait(state)?;
                    }
                    state.backlog += LEAST_BACKLOG.max(piece.len() as u64);
                    state.has_writes = true;
                    self.guarded(|| {
                        self.queue.write_buffer(&destination.buffer, at, piece);
                        Ok(())
                    })?;
                }
            }
            at += piece.len() as u64;
        }
        if halves.is_empty() {
            return Ok(());
        }
        self.submit(state, |state, it| {
            self.record_into(state, &mut it.encoder, it.proof.as_mut(), &halves, None)
        })
    }

    /// Records a copy to the host of the first piece of `len` bytes.
    pub(super) fn fetch(
        &self,
        state: &mut State,
        submission: &mut Submission,
        source: &Allocation,
        offset: u64,
        len: usize,
    ) -> Result<(), GpuError> {
        let Range { start, end } = covering(offset, len);
        let staging = &self.reserve(&mut state.readback, end - start, READBACK)?.buffer;
        submission.encoder.copy_buffer_to_buffer(&source.buffer, start, staging, 0, end - start);
        // A failure shows when the range is asked for.
        submission.encoder.map_buffer_on_submit(staging, wgpu::MapMode::Read, ..end - start, drop);
        Ok(())
    }

    /// `is_fetched` says that the first piece is on its way.
    pub(super) fn download(
        &self,
        state: &mut State,
        source: &Allocation,
        offset: u64,
        bytes: &mut [u8],
        mut is_fetched: bool,
    ) -> Result<(), GpuError> {
        for (piece, at) in bytes.chunks_mut(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES)) {
            if !std::mem::take(&mut is_fetched) {
                self.submit(state, |state, submission| {
                    self.fetch(state, submission, source, at, piece.len())
                })?;
            }
            self.wait(state)?;
            let Range { start, end } = covering(at, piece.len());
            let staging = &state.readback.as_ref().expect("it was fetched").buffer;
            self.guarded(|| {
                let mapped = staging.get_mapped_range(..end - start).map_err(|error| self.lose(error))?;
                piece.copy_from_slice(&mapped[(at - start) as usize..][..piece.len()]);
                drop(mapped);
                staging.unmap();
                Ok(())
            })?;
        }
        Ok(())
    }
}
