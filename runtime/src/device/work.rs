//! What a program asks of a device, as data that says which memory it touches and how.

use super::{Access, Buffer, Device, GpuError, Operation};
use dreamc_ir::{Module, Scalar, Shape};
use std::sync::Arc;

/// How many threads a shader runs.
#[derive(Clone)]
pub enum Grid {
    /// Workgroups along each axis. If any is 0, nothing runs.
    Groups([u32; 3]),
    /// One to three `int`s, which count threads along the first axes when the dispatch starts.
    Threads(Buffer),
}

/// One dispatch of a shader.
#[derive(Clone)]
pub struct Launch {
    pub module: Arc<Module>,
    /// A position among the module's shaders.
    pub shader: usize,
    pub grid: Grid,
    /// One for each buffer parameter.
    pub buffers: Vec<Buffer>,
    /// The other arguments, where the shader's contract places them.
    pub values: Vec<u8>,
}

#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    /// Offsets and `count` are in elements.
    Copy {
        source: Buffer,
        source_offset: i64,
        destination: Buffer,
        destination_offset: i64,
        count: i64,
    },
    /// Zeroes `count` elements from `offset` on.
    Clear {
        buffer: Buffer,
        offset: i64,
        count: i64,
    },
    /// Other work, which a tape takes as one step.
    Operation(Arc<Operation>),
}

impl Grid {
    pub fn buffer(&self) -> Option<&Buffer> {
        if let Self::Threads(counts) = self { Some(counts) } else { None }
    }
}

/// The workgroups of this `size` that hold these threads.
pub(crate) fn groups_for(threads: [i32; 3], size: [u32; 3]) -> [u32; 3] {
    [0, 1, 2].map(|axis| (threads[axis].max(0) as u32).div_ceil(size[axis]))
}

impl Launch {
    /// Its workgroups, if it started now. For a grid in a buffer, this waits.
    pub fn groups(&self) -> Result<[u32; 3], GpuError> {
        let counts = match &self.grid {
            Grid::Groups(groups) => return Ok(*groups),
            Grid::Threads(counts) => counts,
        };
        let (mut threads, axes) = ([1; 3], self.axes_in(counts)?);
        counts.read_raw(0, axes, bytemuck::cast_slice_mut(&mut threads[..axes]))?;
        Ok(groups_for(threads, self.module.shaders[self.shader].workgroup_size))
    }

    pub(super) fn axes_in(&self, counts: &Buffer) -> Result<usize, GpuError> {
        if *counts.element() == Shape::Scalar(Scalar::I32) && (1..=3).contains(&counts.len()) {
            return Ok(counts.len());
        }
        let (name, len) = (&self.module.shaders[self.shader].name, counts.len());
        Err(GpuError::InvalidResource(format!(
            "the grid of `{name}` must be a buffer of 1 to 3 `int`s, but has {len} elements; pass a slice"
        )))
    }
}

impl Work {
    /// The launches, copies and clears that it is made of.
    pub fn parts(&self) -> &[Work] {
        if let Self::Operation(operation) = self { &operation.work } else { std::slice::from_ref(self) }
    }

    /// Every buffer that it names, in the order of [`Device::accesses`].
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.parts().iter().flat_map(|part| {
            let (first, last) = match part {
                Self::Launch(launch) => (&launch.buffers[..], launch.grid.buffer()),
                Self::Copy { source, destination, .. } => (std::slice::from_ref(source), Some(destination)),
                Self::Clear { buffer, .. } => (&[][..], Some(buffer)),
                Self::Operation(_) => unreachable!("operations do not nest"),
            };
            first.iter().chain(last)
        })
    }

    /// The same work on other buffers.
    pub fn map_buffers(&self, change: &mut dyn FnMut(&Buffer) -> Buffer) -> Self {
        let mut work = self.clone();
        let (first, last) = match &mut work {
            Self::Launch(Launch { buffers, grid: Grid::Threads(counts), .. }) => {
                (&mut buffers[..], Some(counts))
            }
            Self::Launch(launch) => (&mut launch.buffers[..], None),
            Self::Copy { source, destination, .. } => (std::slice::from_mut(source), Some(destination)),
            Self::Clear { buffer, .. } => (&mut [][..], Some(buffer)),
            Self::Operation(operation) => return Self::Operation(operation.map_buffers(change).into()),
        };
        first.iter_mut().chain(last).for_each(|buffer| *buffer = change(buffer));
        work
    }
}

impl Device {
    /// The very elements that `work` touches. A launch has one for each of its buffers, and then its grid's.
    pub fn accesses(&self, work: &Work) -> Result<Vec<(Buffer, Access)>, GpuError> {
        Ok(match work {
            Work::Launch(launch) => {
                let contract = self.contract(&launch.module, launch.shader)?;
                let accesses = contract.buffers.iter().map(|usage| usage.access).chain([Access::Read]);
                work.buffers().cloned().zip(accesses).collect()
            }
            Work::Operation(operation) => {
                operation.work.iter().map(|part| self.accesses(part)).collect::<Result<Vec<_>, _>>()?.concat()
            }
            Work::Copy { source, source_offset, destination, destination_offset, count } => vec![
                (source.slice(*source_offset, *count)?, Access::Read),
                (destination.slice(*destination_offset, *count)?, Access::Overwrite),
            ],
            Work::Clear { buffer, offset, count } => {
                vec![(buffer.slice(*offset, *count)?, Access::Overwrite)]
            }
        })
    }
}
