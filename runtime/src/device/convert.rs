//! Moves elements between the layout of a host array and that of a device.

use dreamc_ir::{Scalar, Shape};

/// Bytes that lie side by side in both layouts.
#[derive(Debug)]
struct Run {
    host: usize,
    device: usize,
    len: usize,
}

#[derive(Debug)]
pub(super) struct Conversion {
    pub shape: Shape,
    pub host_stride: usize,
    pub device_stride: usize,
    /// A `bool` is a run of one byte: the lowest of its word on the device, and the only one ever set.
    runs: Vec<Run>,
}

impl Conversion {
    pub fn new(shape: &Shape) -> Self {
        let layout = shape.heap_layout();
        let mut runs: Vec<Run> = Vec::new();
        for (leaf, field) in shape.leaves().iter().zip(&layout.fields) {
            let len = leaf.scalar.bytes() as usize;
            for cell in 0..leaf.cells() {
                let (host, device) =
                    (field.offset as usize + cell as usize * len, leaf.cell_offset(cell) as usize);
                match runs.last_mut() {
                    Some(last) if (last.host + last.len, last.device + last.len) == (host, device) => {
                        last.len += len
                    }
                    _ => runs.push(Run { host, device, len }),
                }
            }
        }
        let (host_stride, device_stride) = (layout.stride as usize, shape.packing().stride() as usize);
        Self { shape: shape.clone(), host_stride, device_stride, runs }
    }

    /// Whether the bytes can cross as they are.
    pub fn is_trivial(&self) -> bool {
        self.host_stride == self.device_stride && self.runs.iter().all(|run| run.len == self.host_stride)
    }

    pub fn is_all_floats(&self) -> bool {
        self.shape.leaves().iter().all(|leaf| leaf.scalar == Scalar::F32)
    }

    /// `device` starts as zero.
    pub fn encode(&self, host: &[u8], device: &mut [u8]) {
        for (from, to) in host.chunks_exact(self.host_stride).zip(device.chunks_exact_mut(self.device_stride))
        {
            self.runs
                .iter()
                .for_each(|run| to[run.device..][..run.len].copy_from_slice(&from[run.host..][..run.len]));
        }
    }

    pub fn decode(&self, device: &[u8], host: &mut [u8]) {
        for (from, to) in device.chunks_exact(self.device_stride).zip(host.chunks_exact_mut(self.host_stride))
        {
            self.runs
                .iter()
                .for_each(|run| to[run.host..][..run.len].copy_from_slice(&from[run.device..][..run.len]));
        }
    }
}
