//! Typed device memory.

use super::convert::Conversion;
use super::{Device, GpuError, Memory, lock};
use dreamc_ir::{Scalar, Shape};
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Elements that need converting cross in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// Clones and views share their memory, which is freed with the last of them.
#[derive(Clone)]
pub struct Buffer {
    /// `None` once destroyed.
    memory: Arc<Mutex<Option<Memory>>>,
    identity: u64,
    conversion: Arc<Conversion>,
    len: usize,
    /// Last, so that it outlives the memory.
    device: Device,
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
        self.buffer_on(element, len, |size| self.backend().allocate(size))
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
        let identity = self.backend().identity(&memory);
        Ok(Buffer {
            device: self.clone(),
            memory: Arc::new(Mutex::new(Some(memory))),
            identity,
            conversion,
            len,
        })
    }
}

impl Buffer {
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn element(&self) -> &Shape {
        &self.conversion.shape
    }

    /// The bytes that `count` elements take on the device.
    pub(super) fn device_bytes(&self, count: usize) -> u64 {
        count as u64 * self.conversion.device_stride as u64
    }

    /// The same for all views of one buffer, and for no other while any of them is kept.
    pub(crate) fn view_key(&self) -> usize {
        Arc::as_ptr(&self.memory).addr()
    }

    /// For two live buffers of one device.
    pub(super) fn shares_memory_with(&self, other: &Buffer) -> bool {
        self.identity == other.identity
    }

    /// Frees the memory now. Every later use of it, through any view, is an error.
    pub fn destroy(&self) {
        lock(&self.memory).take();
    }

    pub(crate) fn memory(&self) -> Result<Memory, GpuError> {
        lock(&self.memory)
            .clone()
            .ok_or_else(|| GpuError::InvalidResource("the buffer has been destroyed".into()))
    }

    /// The same memory as plain floats, padding included.
    pub fn as_floats(&self) -> Result<Buffer, GpuError> {
        if !self.conversion.is_all_floats() {
            return Err(GpuError::InvalidResource(
                "only a buffer whose elements are all `float` can be viewed as floats".into(),
            ));
        }
        self.as_words()
    }

    /// Each four bytes as a float, whatever they hold.
    pub(crate) fn as_words(&self) -> Result<Buffer, GpuError> {
        let len = i32::try_from(self.device_bytes(self.len) / 4)
            .map_err(|_| GpuError::InvalidResource("the buffer holds too many floats to index".into()))?;
        let conversion = self.device.conversion(&Shape::Scalar(Scalar::F32));
        Ok(Buffer { conversion, len: len as usize, ..self.clone() })
    }

    /// The same memory as elements that are each a run of its scalars. The caller refuses an incomplete last run.
    pub fn regrouped(&self, element: &Shape) -> Buffer {
        let conversion = Arc::new(Conversion::new(element));
        let len = self.device_bytes(self.len) as usize / conversion.device_stride;
        Buffer { conversion, len, ..self.clone() }
    }

    /// Where elements `first` to `first + count` start on the device, if they are all in the buffer.
    pub fn locate(&self, first: i64, count: i64) -> Result<u64, GpuError> {
        if first < 0 || count < 0 || first.saturating_add(count) > self.len as i64 {
            let len = self.len;
            return Err(GpuError::InvalidResource(format!(
                "{count} elements at offset {first} do not fit a buffer of {len}"
            )));
        }
        Ok(self.device_bytes(first as usize))
    }

    /// `host` holds `count` elements, as a host array lays them out.
    pub fn write(&self, first: i64, count: usize, host: &[u8]) -> Result<(), GpuError> {
        let (conversion, stride) = (&self.conversion, self.conversion.host_stride);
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
        let (conversion, stride) = (&self.conversion, self.conversion.host_stride);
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
        if bytes.is_empty() {
            self.device.check()
        } else {
            self.device.backend().write(&memory, offset, bytes)
        }
    }

    /// `bytes` has room for `count` elements in the device's layout.
    pub fn read_raw(&self, first: i64, count: usize, bytes: &mut [u8]) -> Result<(), GpuError> {
        let (memory, offset) = self.range(first, count, bytes.len())?;
        if bytes.is_empty() {
            self.device.check()
        } else {
            self.device.backend().read(&memory, offset, bytes)
        }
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
        let (stride, mut piece) = (self.conversion.device_stride, Vec::new());
        let step = (PIECE_BYTES / stride.max(1)).max(1);
        for start in (0..count).step_by(step) {
            let part = start..count.min(start + step);
            piece.resize(part.len() * stride, 0);
            transfer(part, &mut piece)?;
        }
        self.device.check()
    }
}
