//! Typed device memory, and the layers of neural networks.

use super::{Commands, Device, GpuError};
use crate::Element;
use dreamc_ir::LayerShape;
use dreamc_runtime::device as inner;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

/// A `GpuBuffer<T>`. Clones and slices share their memory, which is freed with the last of them.
pub struct Buffer<T> {
    pub(super) inner: inner::Buffer,
    element: PhantomData<fn(T) -> T>,
}

/// A position past `i64` is outside every buffer, as the largest is.
pub(super) fn signed(position: usize) -> i64 {
    position.try_into().unwrap_or(i64::MAX)
}

impl Device {
    /// A buffer of `len` zeros.
    pub fn buffer_zeroed<T: Element>(&self, len: usize) -> Result<Buffer<T>, GpuError> {
        Buffer::wrap(self.inner.allocate(&T::shape().0, len))
    }

    /// A buffer that holds a copy of `values`.
    pub fn buffer_from<T: Element>(&self, values: &[T]) -> Result<Buffer<T>, GpuError> {
        let buffer = self.buffer_zeroed(values.len())?;
        buffer.write(values).map(|()| buffer)
    }

    /// The first `len` elements of a buffer of the same wgpu device, without a copy. They lie
    /// [`Element::STRIDE`] bytes apart. It needs the `STORAGE` usage, and `COPY_SRC` or `COPY_DST` to be
    /// read, written, copied or cleared through this crate.
    pub fn import<T: Element>(&self, buffer: &wgpu::Buffer, len: usize) -> Result<Buffer<T>, GpuError> {
        Buffer::wrap(self.inner.import(buffer, &T::shape().0, len))
    }

    /// A layer with an output for each of `biases`, and a row of `weights` for each output.
    pub fn layer<T: LayerElement>(&self, weights: &[f32], biases: &[f32]) -> Result<Layer<T>, GpuError> {
        let (inputs, outputs) = (weights.len().checked_div(biases.len()).unwrap_or(0), biases.len());
        if [inputs, outputs].iter().any(|side| !(1..=LARGEST_LAYER_SIDE).contains(side)) {
            return Err(GpuError::invalid(format!(
                "there cannot be an MLP layer from {inputs} to {outputs} values: each size runs from 1 to {LARGEST_LAYER_SIDE}"
            )));
        }
        let shape = LayerShape { inputs: inputs as u32, outputs: outputs as u32, packed: true };
        let layer = Layer { packed: self.buffer_zeroed(shape.packed_len() as usize)?, shape };
        self.submit(Commands::new().update_layer(
            &layer,
            &self.buffer_from(weights)?,
            &self.buffer_from(biases)?,
        ))?;
        Ok(layer)
    }
}

impl<T: Element> Buffer<T> {
    pub(super) fn wrap(inner: Result<inner::Buffer, inner::GpuError>) -> Result<Self, GpuError> {
        Ok(Self { inner: inner.map_err(GpuError::new)?, element: PhantomData })
    }

    /// In elements.
    pub fn len(&self) -> usize {
        self.inner.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// Replaces every element. `values` must be as long as the buffer.
    pub fn write(&self, values: &[T]) -> Result<(), GpuError> {
        if values.len() != self.len() {
            let (given, len) = (values.len(), self.len());
            return Err(GpuError::invalid(format!("cannot write {given} elements over a buffer of {len}")));
        }
        self.write_at(0, values)
    }

    /// Replaces the elements from `offset` on. As with `wgpu::Queue::write_buffer`, this takes effect
    /// before any encoder that is submitted later, whenever that was recorded.
    pub fn write_at(&self, offset: usize, values: &[T]) -> Result<(), GpuError> {
        let (first, count) = (signed(offset), values.len());
        let written = match T::as_bytes(values) {
            Some(bytes) => self.inner.write_raw(first, count, bytes),
            None => self.inner.write_with(first, count, |part, bytes| {
                values[part]
                    .iter()
                    .enumerate()
                    .for_each(|(k, value)| value.store(&mut bytes[k * T::STRIDE..]));
            }),
        };
        written.map_err(GpuError::new)
    }

    /// A copy of every element, once all submitted work has finished.
    pub fn read(&self) -> Result<Vec<T>, GpuError> {
        self.read_range(0..self.len())
    }

    /// A copy of some elements, once all submitted work has finished.
    pub fn read_range(&self, range: Range<usize>) -> Result<Vec<T>, GpuError> {
        let (first, count) = (signed(range.start), range.len());
        self.inner.locate(first, signed(range.end) - first).map_err(GpuError::new)?;
        let mut outcome = Ok(());
        let values = T::from_bytes(count, |bytes| outcome = self.inner.read_raw(first, count, bytes));
        let values = values.unwrap_or_else(|| {
            let mut values = Vec::with_capacity(count);
            outcome = self.inner.read_with(first, count, |part, bytes| {
                values.extend((0..part.len()).map(|k| T::load(&bytes[k * T::STRIDE..])));
            });
            values
        });
        outcome.map(|()| values).map_err(GpuError::new)
    }

    /// `count` elements from `offset` on, as a buffer on the same memory.
    pub fn slice(&self, offset: usize, count: usize) -> Result<Self, GpuError> {
        Self::wrap(self.inner.slice(signed(offset), signed(count)))
    }

    /// The same memory as plain floats, with any padding. Every field of `T` must be an `f32`.
    pub fn as_floats(&self) -> Result<Buffer<f32>, GpuError> {
        Buffer::wrap(self.inner.as_floats())
    }

    /// The wgpu buffer beneath it, for the application's own passes. It has the `STORAGE` and both
    /// `COPY` usages. There is none on CUDA or the CPU device, once it is destroyed, or for a slice
    /// that does not start where that buffer does.
    pub fn to_wgpu(&self) -> Option<wgpu::Buffer> {
        self.inner.to_wgpu()
    }

    /// Lets go of the memory now, for all clones and slices. Any later use of it is an error.
    pub fn destroy(&self) {
        self.inner.destroy();
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.inner.len()).finish()
    }
}

const LARGEST_LAYER_SIDE: usize = 4096;

/// What a [`Layer`] may hold its weights as.
pub trait LayerElement: Element + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for half::f16 {}
}

impl<T: Element + sealed::Sealed> LayerElement for T {}

/// A `GpuMlpWeights<T>`, from [`Device::layer`]. Its gradients are two plain buffers of `f32`.
#[derive(Clone, Debug)]
pub struct Layer<T> {
    pub(super) packed: Buffer<T>,
    pub(super) shape: LayerShape,
}

impl<T> Layer<T> {
    /// How many values it takes.
    pub fn inputs(&self) -> usize {
        self.shape.inputs as usize
    }

    /// How many values it gives.
    pub fn outputs(&self) -> usize {
        self.shape.outputs as usize
    }
}
