//! Typed device memory.

use super::convert::Conversion;
use super::{Device, GpuError, Memory, lock};
use dreamc_ir::{Scalar, Shape};
use std::sync::{Arc, Mutex};

/// Elements that need converting cross in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// Clones and views share their memory, which is freed with the last of them.
#[derive(Clone)]
pub struct Buffer {
    device: Device,
    /// `None` once destroyed.
    memory: Arc<Mutex<Option<Memory>>>,
    conversion: Arc<Conversion>,
    len: usize,
}

impl Device {
    /// `len` zeroed elements.
    pub fn allocate(&self, element: &Shape, len: usize) -> Result<Buffer, GpuError> {
        let conversion = Arc::new(Conversion::new(element));
        let size = conversion.device_stride.checked_mul(len.max(1)).filter(|_| i32::try_from(len).is_ok());
        let size =
            size.ok_or_else(|| GpuError::OutOfMemory(format!("{len} elements are too many for one buffer")))?;
        let memory = self.backend().allocate((size.max(4) as u64).next_multiple_of(4))?;
        Ok(Buffer { device: self.clone(), memory: Arc::new(Mutex::new(Some(memory))), conversion, len })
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

    pub fn shares_memory_with(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }

    /// Frees the memory now. Every later use of it, through any view, is an error.
    pub fn destroy(&self) {
        lock(&self.memory).take();
    }

    pub(super) fn memory(&self) -> Result<Memory, GpuError> {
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
        let len = i32::try_from(self.device_bytes(self.len) / 4)
            .map_err(|_| GpuError::InvalidResource("the buffer holds too many floats to index".into()))?;
        let conversion = Arc::new(Conversion::new(&Shape::Scalar(Scalar::F32)));
        Ok(Buffer { conversion, len: len as usize, ..self.clone() })
    }

    /// The same memory as elements that are each a run of its scalars. An incomplete last run is left out.
    pub fn regrouped(&self, element: &Shape) -> Buffer {
        let conversion = Arc::new(Conversion::new(element));
        let len = self.device_bytes(self.len) as usize / conversion.device_stride;
        Buffer { conversion, len, ..self.clone() }
    }

    /// Where elements `first` to `first + count` start on the device, if they are all in the buffer.
    pub fn locate(&self, first: i64, count: i64) -> Result<u64, GpuError> {
        if first < 0 || count < 0 || first + count > self.len as i64 {
            let len = self.len;
            return Err(GpuError::InvalidResource(format!(
                "{count} elements at offset {first} do not fit a buffer of {len}"
            )));
        }
        Ok(self.device_bytes(first as usize))
    }

    /// `host` holds `count` elements, as a host array lays them out.
    pub fn write(&self, first: i64, count: usize, host: &[u8]) -> Result<(), GpuError> {
        let (memory, mut offset) = (self.memory()?, self.locate(first, count as i64)?);
        let (backend, conversion) = (self.device.backend(), &self.conversion);
        assert_eq!(host.len(), count * conversion.host_stride, "the bytes are those of `count` elements");
        if host.is_empty() {
            return backend.check();
        }
        if conversion.is_trivial() {
            return backend.write(&memory, offset, host);
        }
        let mut piece = Vec::new();
        for host in host.chunks(self.piece_len() * conversion.host_stride) {
            piece.resize(host.len() / conversion.host_stride * conversion.device_stride, 0);
            conversion.encode(host, &mut piece);
            backend.write(&memory, offset, &piece)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// `host` has room for `count` elements, as a host array lays them out.
    pub fn read(&self, first: i64, count: usize, host: &mut [u8]) -> Result<(), GpuError> {
        let (memory, mut offset) = (self.memory()?, self.locate(first, count as i64)?);
        let (backend, conversion) = (self.device.backend(), &self.conversion);
        assert_eq!(host.len(), count * conversion.host_stride, "the bytes are those of `count` elements");
        if host.is_empty() {
            return backend.check();
        }
        if conversion.is_trivial() {
            return backend.read(&memory, offset, host);
        }
        let mut piece = Vec::new();
        for host in host.chunks_mut(self.piece_len() * conversion.host_stride) {
            piece.resize(host.len() / conversion.host_stride * conversion.device_stride, 0);
            backend.read(&memory, offset, &mut piece)?;
            conversion.decode(&piece, host);
            offset += piece.len() as u64;
        }
        Ok(())
    }

    fn piece_len(&self) -> usize {
        (PIECE_BYTES / self.conversion.device_stride).max(1)
    }
}
