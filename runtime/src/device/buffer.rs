//! Typed device memory.

use super::convert::Conversion;
use super::{Device, GpuError, Memory, Then, lock};
use dreamc_ir::{Scalar, Shape};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// Elements that need converting cross in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// A run of elements in an allocation. Clones, slices and other views share that, and it goes with the last of them.
#[derive(Clone)]
pub struct Buffer(Arc<View>);

struct View {
    allocation: Arc<Allocation>,
    conversion: Arc<Conversion>,
    /// In bytes.
    offset: u64,
    len: usize,
}

struct Allocation {
    /// `None` once destroyed.
    memory: Mutex<Option<Memory>>,
    identity: u64,
    /// Those of its elements. The memory may have a few more.
    bytes: u64,
    /// Whether a tape wants to hear when the program lets go of it.
    is_taped: AtomicBool,
    /// Last, so that it outlives the memory.
    device: Device,
}

impl Allocation {
    fn new(device: &Device, memory: Option<Memory>, identity: u64, bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            memory: Mutex::new(memory),
            identity,
            bytes,
            is_taped: false.into(),
            device: device.clone(),
        })
    }

    fn release(&self, is_destroyed: bool) -> Option<Memory> {
        let memory = lock(&self.memory).take();
        // An application that shares the memory may bring it back.
        if self.is_taped.load(Ordering::Relaxed)
            && memory.as_ref().is_some_and(|memory| !memory.is_withheld())
        {
            self.device.tapes().note_release(self.identity, is_destroyed);
        }
        memory
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.release(false);
    }
}

impl Device {
    fn conversion(&self, element: &Shape) -> Arc<Conversion> {
        let mut known = lock(&self.0.conversions);
        known.get(element).cloned().unwrap_or_else(|| {
            known.entry(element.clone()).or_insert(Arc::new(Conversion::new(element))).clone()
        })
    }

    /// `len` zeroed elements.
    pub fn allocate(&self, element: &Shape, len: usize) -> Result<Buffer, GpuError> {
        let buffer = self.buffer_on(element, len, |size| self.0.queue.allocate(size, true))?;
        self.tapes().note_allocation(&buffer).map(|()| buffer)
    }

    /// `len` elements that may hold anything.
    pub fn allocate_dirty(&self, element: &Shape, len: usize) -> Result<Buffer, GpuError> {
        self.buffer_on(element, len, |size| self.0.queue.allocate(size, false))
    }

    /// A buffer with an identity and no memory, for work that will be given another in its place.
    pub(super) fn stand_in(&self, element: &Shape, len: usize) -> Buffer {
        let conversion = self.conversion(element);
        let allocation =
            Allocation::new(self, None, super::pool::new_identity(), (conversion.device_stride * len) as u64);
        Buffer(Arc::new(View { allocation, conversion, offset: 0, len }))
    }

    /// A buffer that starts `offset` bytes into `memory`.
    pub(super) fn buffer_in(&self, memory: Memory, element: &Shape, offset: u64, len: usize) -> Buffer {
        let (identity, bytes) = (memory.identity(), memory.size());
        let allocation = Allocation::new(self, Some(memory), identity, bytes);
        Buffer(Arc::new(View { allocation, conversion: self.conversion(element), offset, len }))
    }

    /// A buffer on the memory that `provide` gives, which is told how many bytes it must hold.
    pub(crate) fn buffer_on(
        &self,
        element: &Shape,
        len: usize,
        provide: impl FnOnce(u64) -> Result<Memory, GpuError>,
    ) -> Result<Buffer, GpuError> {
        let too_many = || GpuError::OutOfMemory(format!("{len} elements are too many for one buffer"));
        let conversion = self.conversion(element);
        let size = conversion.device_stride.checked_mul(len.max(1)).filter(|_| i32::try_from(len).is_ok());
        let memory = provide((size.ok_or_else(too_many)?.max(4) as u64).next_multiple_of(4))?;
        let (identity, bytes) = (memory.identity(), (conversion.device_stride * len) as u64);
        let allocation = Allocation::new(self, Some(memory), identity, bytes);
        Ok(Buffer(Arc::new(View { allocation, conversion, offset: 0, len })))
    }
}

impl Buffer {
    pub fn device(&self) -> &Device {
        &self.0.allocation.device
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    pub fn element(&self) -> &Shape {
        &self.0.conversion.shape
    }

    /// The bytes that `count` elements take on the device.
    pub(crate) fn device_bytes(&self, count: usize) -> u64 {
        count as u64 * self.0.conversion.device_stride as u64
    }

    /// The same for all views of one allocation, and never for another.
    pub fn identity(&self) -> u64 {
        self.0.allocation.identity
    }

    /// Where its elements lie in the allocation.
    pub fn bytes(&self) -> Range<u64> {
        self.0.offset..self.0.offset + self.device_bytes(self.0.len)
    }

    pub fn allocation_bytes(&self) -> u64 {
        self.0.allocation.bytes
    }

    /// Whether the two have a byte in common.
    pub fn overlaps(&self, other: &Buffer) -> bool {
        self.identity() == other.identity()
            && self.0.offset.max(other.0.offset) < self.bytes().end.min(other.bytes().end)
    }

    /// Whether the two cover the same bytes, as whatever elements.
    pub fn is_same_view(&self, other: &Buffer) -> bool {
        self.identity() == other.identity() && self.bytes() == other.bytes()
    }

    /// Frees the memory, after the work that has been enqueued. Every later use of it, through any view, is an error.
    pub fn destroy(&self) {
        if let Some(memory) = self.0.allocation.release(true) {
            memory.withhold();
            self.device().0.lists.forget(self.identity());
        }
    }

    pub fn is_destroyed(&self) -> bool {
        lock(&self.0.allocation.memory).is_none()
    }

    pub(crate) fn memory(&self) -> Result<Memory, GpuError> {
        lock(&self.0.allocation.memory)
            .clone()
            .ok_or_else(|| GpuError::InvalidResource("the buffer has been destroyed".into()))
    }

    /// Elements `first` to `first + count`, as a buffer on the same memory.
    pub fn slice(&self, first: i64, count: i64) -> Result<Buffer, GpuError> {
        Ok(self.view_as(self.0.conversion.clone(), self.locate(first, count)?, count as usize))
    }

    /// Any part of the allocation, from a byte `offset` on.
    pub fn view(&self, element: &Shape, offset: u64, len: usize) -> Buffer {
        self.view_as(self.device().conversion(element), offset, len)
    }

    /// Its elements in the allocation of `other`, from a byte `offset` on.
    pub(crate) fn moved(&self, other: &Buffer, offset: u64) -> Buffer {
        other.view_as(self.0.conversion.clone(), offset, self.0.len)
    }

    /// Two buffers with its identity that do not keep it alive: one on its memory, and one with none. From now on,
    /// the open tape hears when the program drops or destroys it.
    pub(crate) fn for_tape(&self) -> [Buffer; 2] {
        self.0.allocation.is_taped.store(true, Ordering::Relaxed);
        [self.memory().ok(), None].map(|memory| {
            let allocation = Allocation::new(self.device(), memory, self.identity(), self.allocation_bytes());
            Buffer(Arc::new(View { allocation, conversion: self.0.conversion.clone(), ..*self.0 }))
        })
    }

    fn view_as(&self, conversion: Arc<Conversion>, offset: u64, len: usize) -> Buffer {
        Buffer(Arc::new(View { allocation: self.0.allocation.clone(), conversion, offset, len }))
    }

    /// The same memory as plain floats, padding included.
    pub fn as_floats(&self) -> Result<Buffer, GpuError> {
        if !self.0.conversion.is_all_floats() {
            return Err(GpuError::InvalidResource(
                "only a buffer whose elements are all `float` can be viewed as floats".into(),
            ));
        }
        self.as_words()
    }

    /// Each four bytes as a float, whatever they hold.
    pub(crate) fn as_words(&self) -> Result<Buffer, GpuError> {
        let len = i32::try_from(self.device_bytes(self.0.len) / 4)
            .map_err(|_| GpuError::InvalidResource("the buffer holds too many floats to index".into()))?;
        Ok(self.view(&Shape::Scalar(Scalar::F32), self.0.offset, len as usize))
    }

    /// The same memory as elements that are each a run of its scalars. The caller refuses an incomplete last run.
    pub fn regrouped(&self, element: &Shape) -> Buffer {
        let conversion = self.device().conversion(element);
        let len = self.device_bytes(self.0.len) as usize / conversion.device_stride;
        self.view_as(conversion, self.0.offset, len)
    }

    /// Where elements `first` to `first + count` start in the allocation, if they are all in the buffer.
    pub fn locate(&self, first: i64, count: i64) -> Result<u64, GpuError> {
        if first < 0 || count < 0 || first.saturating_add(count) > self.0.len as i64 {
            let len = self.0.len;
            return Err(GpuError::InvalidResource(format!(
                "{count} elements at offset {first} do not fit a buffer of {len}"
            )));
        }
        Ok(self.0.offset + self.device_bytes(first as usize))
    }

    /// `host` holds `count` elements, as a host array lays them out.
    pub fn write(&self, first: i64, count: usize, host: &[u8]) -> Result<(), GpuError> {
        let (conversion, stride) = (&self.0.conversion, self.0.conversion.host_stride);
        assert_eq!(host.len(), count * stride, "the bytes are those of `count` elements");
        if conversion.is_trivial() {
            return self.write_raw(first, count, host);
        }
        self.write_with(first, count, |part, piece| {
            conversion.encode(&host[part.start * stride..part.end * stride], piece)
        })
    }

    /// `host` has room for `count` elements, as a host array lays them out.
    pub fn read(&self, first: i64, count: usize, host: &mut [u8]) -> Result<(), GpuError> {
        let (conversion, stride) = (&self.0.conversion, self.0.conversion.host_stride);
        assert_eq!(host.len(), count * stride, "the bytes are those of `count` elements");
        if conversion.is_trivial() {
            return self.read_raw(first, count, host);
        }
        self.read_with(first, count, |part, piece| {
            conversion.decode(piece, &mut host[part.start * stride..part.end * stride])
        })
    }

    /// `bytes` holds `count` elements in the device's layout.
    pub fn write_raw(&self, first: i64, count: usize, bytes: &[u8]) -> Result<(), GpuError> {
        let (memory, offset) = self.range(first, count, bytes.len())?;
        self.device().check().and(self.device().backend().permit(&memory, true))?;
        let write = || self.device().0.queue.write(memory, offset, bytes);
        if bytes.is_empty() { Ok(()) } else { self.device().tapes().note_write(self, (first, count), write) }
    }

    /// `bytes` has room for `count` elements in the device's layout. It waits, as [`Device::wait`] does.
    pub fn read_raw(&self, first: i64, count: usize, bytes: &mut [u8]) -> Result<(), GpuError> {
        let (memory, offset) = self.range(first, count, bytes.len())?;
        self.device().backend().permit(&memory, false)?;
        let then = if bytes.is_empty() { Then::Wait } else { Then::Read { memory: &memory, offset, bytes } };
        self.device().finish(Vec::new(), then)
    }

    fn range(&self, first: i64, count: usize, bytes: usize) -> Result<(Memory, u64), GpuError> {
        let range = (self.memory()?, self.locate(first, count as i64)?);
        assert_eq!(bytes as u64, self.device_bytes(count), "the bytes are those of `count` elements");
        Ok(range)
    }

    /// `encode` is handed each part of the `count` elements, and memory for it whose padding is zero.
    pub fn write_with(
        &self,
        first: i64,
        count: usize,
        mut encode: impl FnMut(Range<usize>, &mut [u8]),
    ) -> Result<(), GpuError> {
        self.in_pieces(first, count, |part, piece| {
            encode(part.clone(), piece);
            self.write_raw(first + part.start as i64, part.len(), piece)
        })
    }

    /// `decode` is handed each part of the `count` elements, in order, and its bytes.
    pub fn read_with(
        &self,
        first: i64,
        count: usize,
        mut decode: impl FnMut(Range<usize>, &[u8]),
    ) -> Result<(), GpuError> {
        self.in_pieces(first, count, |part, piece| {
            self.read_raw(first + part.start as i64, part.len(), piece).map(|()| decode(part, piece))
        })
    }

    fn in_pieces(
        &self,
        first: i64,
        count: usize,
        mut transfer: impl FnMut(Range<usize>, &mut [u8]) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        self.memory().and(self.locate(first, count as i64))?;
        let (stride, mut piece) = (self.0.conversion.device_stride, Vec::new());
        let step = (PIECE_BYTES / stride.max(1)).max(1);
        for start in (0..count.max(1)).step_by(step) {
            let part = start..count.min(start + step);
            piece.resize(part.len() * stride, 0);
            transfer(part, &mut piece)?;
        }
        Ok(())
    }
}
