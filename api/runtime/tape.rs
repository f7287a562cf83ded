//! Gradients across dispatches.

use super::{Buffer, Device, GpuError, Layer};
use crate::Element;
use dreamc_runtime::tape as inner;
use std::fmt;

/// Records all that runs on a device, from any thread, to carry gradients back through it. It ends with
/// [`Self::backward`] or [`Self::check`], or when it is dropped.
///
/// The gradients of a buffer have its length and its type, with `f32` for each `f16`.
#[must_use = "a tape ends when it is dropped"]
pub struct Tape(inner::Tape);

impl Device {
    /// Starts a tape that may take half of the device's memory. A device has one at a time.
    pub fn tape(&self) -> Result<Tape, GpuError> {
        self.inner.tape(None).map(Tape).map_err(GpuError::new)
    }

    /// Starts a tape that holds at most `bytes` of the device's memory, and computes again what does not fit.
    pub fn tape_with_memory(&self, bytes: u64) -> Result<Tape, GpuError> {
        self.inner.tape(Some(bytes)).map(Tape).map_err(GpuError::new)
    }
}

impl Tape {
    /// Zeros, to which [`Self::backward`] will add the gradients along the values that `buffer` holds now.
    /// Values that hold an `f16` need [`Self::watch_into`].
    pub fn watch<T: Element>(&self, buffer: &Buffer<T>) -> Result<Buffer<T>, GpuError> {
        let gradients = Buffer::wrap(self.0.device().allocate(buffer.inner.element(), buffer.len()))?;
        self.watch_into(buffer, &gradients).map(|()| gradients)
    }

    /// [`Self::watch`], with a buffer that exists.
    pub fn watch_into<T, G>(&self, buffer: &Buffer<T>, gradients: &Buffer<G>) -> Result<(), GpuError> {
        self.0.watch(&buffer.inner, &gradients.inner).map_err(GpuError::new)
    }

    /// [`Self::watch_into`] for a layer. `weights` has a row for each output.
    pub fn watch_layer<T>(
        &self,
        layer: &Layer<T>,
        weights: &Buffer<f32>,
        biases: &Buffer<f32>,
    ) -> Result<(), GpuError> {
        self.0
            .watch_layer(&layer.packed.inner, layer.shape, [&weights.inner, &biases.inner])
            .map_err(GpuError::new)
    }

    /// Makes constants of the values that `buffer` holds now.
    pub fn detach<T>(&self, buffer: &Buffer<T>) -> Result<(), GpuError> {
        self.0.detach(&buffer.inner).map_err(GpuError::new)
    }

    /// Ends the tape, adds the gradients of the sum of `output` to those of the watched buffers, and waits.
    /// All other buffers hold what they held.
    pub fn backward<T>(&self, output: &Buffer<T>) -> Result<(), GpuError> {
        self.0.backward(&output.inner, None).map_err(GpuError::new)
    }

    /// [`Self::backward`], with each number of `output` weighted by its seed.
    pub fn backward_from<T, G>(&self, output: &Buffer<T>, seeds: &Buffer<G>) -> Result<(), GpuError> {
        self.0.backward(&output.inner, Some(&seeds.inner)).map_err(GpuError::new)
    }

    /// Ends the tape, and fails if the gradients of `output` disagree with finite differences. It changes no buffer.
    pub fn check<T>(&self, output: &Buffer<T>) -> Result<(), GpuError> {
        self.0.check(&output.inner).map_err(GpuError::new)
    }

    /// The most bytes of the device that it has held at one time, beyond the program's own buffers.
    pub fn peak_bytes(&self) -> u64 {
        self.0.peak_bytes()
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("peak_bytes", &self.peak_bytes()).finish()
    }
}
