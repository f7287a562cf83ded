//! Calls of shaders, and lists of work for a device.

use super::buffer::signed;
use super::{Buffer, GpuError, Layer};
use crate::{Element, Shader};
use dreamc_ir::{HeapLayout, LayerShape, Module, ShaderParam, ShaderParamKind, TextureKind};
use dreamc_plan::Contract;
use dreamc_runtime::device::{self as inner, Launch, List, Work, holds};
use std::fmt;
use std::ops::Range;

/// How many threads a shader runs. If any count is 0, it runs none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grid {
    /// At least this many along each axis, in whole workgroups.
    Threads([usize; 3]),
    /// Exactly this many workgroups along each axis.
    Groups([usize; 3]),
}

impl Grid {
    /// At least `count` threads along x.
    pub fn threads(count: usize) -> Self {
        Self::Threads([count, 1, 1])
    }

    /// A count that saturates is one that the device refuses.
    fn groups(self, workgroup: [u32; 3]) -> [u32; 3] {
        let groups = match self {
            Self::Threads(counts) => [0, 1, 2].map(|axis| counts[axis].div_ceil(workgroup[axis] as usize)),
            Self::Groups(counts) => counts,
        };
        groups.map(|count| count.try_into().unwrap_or(u32::MAX))
    }
}

/// What checking and packing a shader's arguments needs, worked out once.
pub(crate) struct Signature {
    layout: HeapLayout,
    /// For each parameter of the shader's function: its length, if it holds a layer's gradients.
    lengths: Vec<Option<usize>>,
}

impl Signature {
    pub fn all(module: &Module) -> Vec<Self> {
        let signature = |shader| Self {
            layout: Contract::of(module, shader).expect("the compilation checked it").layout,
            lengths: dreamc_targets::gradient_lengths(module, shader),
        };
        module.shaders.iter().map(signature).collect()
    }
}

/// A shader with its grid and arguments. Give the arguments in the order of the shader's parameters.
/// A struct or fixed array that holds buffers takes one for each of its parts, in order.
/// Values are copied now, and a mistake is reported when the call is run.
#[derive(Clone)]
#[must_use = "a call does nothing until a device runs it"]
pub struct Call {
    shader: Shader,
    launch: Result<Launch, GpuError>,
    /// How many of the shader's parameters have been given, and of its function's.
    given: usize,
    leaves: usize,
}

impl Shader {
    /// Starts a call, to which the arguments are then added.
    pub fn call(&self, grid: Grid) -> Call {
        let grid = inner::Grid::Groups(grid.groups(self.workgroup_size()));
        let launch = Launch {
            module: self.program.module().clone(),
            shader: self.position,
            grid,
            buffers: Vec::new(),
            values: vec![0; self.signature().layout.stride as usize],
        };
        Call { shader: self.clone(), launch: Ok(launch), given: 0, leaves: 0 }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.shader.name()).finish()
    }
}

impl Call {
    /// `add` fills in the next parameter and returns its number of leaves, or says what it takes.
    fn argument(
        mut self,
        add: impl FnOnce(&ShaderParam, &Signature, usize, &mut Launch) -> Result<usize, String>,
    ) -> Self {
        let (Ok(launch), shader) = (&mut self.launch, &self.shader) else { return self };
        let params = &shader.declaration().params;
        let added = match params.get(self.given) {
            Some(param) => add(param, shader.signature(), self.leaves, launch)
                .map_err(|wanted| format!("`{}` of `{}` takes {wanted}", param.name, shader.name())),
            None => Err(format!("`{}` takes only {} arguments", shader.name(), params.len())),
        };
        match added {
            Ok(leaves) => (self.given, self.leaves) = (self.given + 1, self.leaves + leaves),
            Err(message) => self.launch = Err(GpuError::invalid(message)),
        }
        self
    }

    /// Requires the next parameter to be a texture of this kind, or to be none.
    pub(super) fn of_kind(self, kind: Option<TextureKind>) -> Self {
        let textures = self.shader.declaration().textures();
        let wanted = textures.into_iter().find(|&(_, position)| position == self.given).map(|(kind, _)| kind);
        let wanted = match wanted {
            _ if wanted == kind => return self,
            Some(TextureKind::Sampled) => "a texture",
            Some(TextureKind::Storage) => "a storage texture",
            None => "no texture",
        };
        self.argument(|_, _, _, _| Err(wanted.into()))
    }

    pub(super) fn memory(self, buffer: &inner::Buffer, layer: Option<LayerShape>) -> Self {
        self.argument(|param, signature, leaf, launch| {
            match (param.kind, param.layer, signature.lengths.get(leaf)) {
                (ShaderParamKind::Value(_), ..) => Err("a value".into()),
                (_, Some(wanted), _) if param.layer != layer => {
                    Err(format!("an MLP layer from {} to {} values", wanted.inputs, wanted.outputs))
                }
                (_, None, _) if layer.is_some() => Err("a buffer".into()),
                (.., Some(&Some(length))) if length != buffer.len() => {
                    Err(format!("{length} elements, not {}", buffer.len()))
                }
                _ => {
                    launch.buffers.push(buffer.clone());
                    Ok(1)
                }
            }
        })
    }

    /// In place of its grid, runs at least as many threads as `counts` holds when the dispatch starts. It has one to
    /// three elements: for x, y and z. The host never reads them.
    pub fn threads_from(mut self, counts: &Buffer<i32>) -> Self {
        if let Ok(launch) = &mut self.launch {
            launch.grid = inner::Grid::Threads(counts.inner.clone());
        }
        self
    }

    /// For a `GpuBuffer<T>`. A `GpuMlpGradients` takes two: the weights', then the biases'.
    pub fn buffer<T>(self, buffer: &Buffer<T>) -> Self {
        self.of_kind(None).memory(&buffer.inner, None)
    }

    /// For a `GpuMlpWeights<T>`.
    pub fn layer<T>(self, layer: &Layer<T>) -> Self {
        self.memory(&layer.packed.inner, Some(layer.shape))
    }

    /// For any other parameter.
    pub fn value<T: Element>(self, value: &T) -> Self {
        self.argument(|param, signature, first, launch| {
            let ShaderParamKind::Value(shape) = param.kind else { return Err("a buffer".into()) };
            let shape = launch.module.shape(shape);
            if !holds(&T::shape().0, shape) {
                return Err(format!("another type than `{}`", std::any::type_name::<T>()));
            }
            let (mut bytes, leaves) = (vec![0; T::STRIDE], shape.leaves());
            value.store(&mut bytes);
            for (leaf, field) in leaves.iter().zip(&signature.layout.fields[first..]) {
                let size = leaf.scalar.bytes() as usize;
                let cells = launch.values[field.offset as usize..].chunks_exact_mut(size);
                for (cell, room) in (0..leaf.cells()).zip(cells) {
                    room.copy_from_slice(&bytes[leaf.cell_offset(cell) as usize..][..size]);
                }
            }
            Ok(leaves.len())
        })
    }

    fn finish(self) -> Result<Work, GpuError> {
        let launch = self.launch?;
        match self.shader.declaration().params.get(self.given) {
            Some(param) => Err(GpuError::invalid(format!(
                "`{}` of `{}` has no argument",
                param.name,
                self.shader.name()
            ))),
            None => Ok(Work::Launch(launch)),
        }
    }
}

/// Work for a device to do in order, each step seeing the writes of all before it. It may be submitted
/// or recorded any number of times, and a mistake in it is reported then.
#[derive(Clone, Default)]
pub struct Commands {
    list: List,
    /// The shader of each dispatch.
    shaders: Vec<Shader>,
    mistake: Option<GpuError>,
}

impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commands").field("steps", &self.list.work().len()).finish()
    }
}

impl Commands {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    fn push(&mut self, work: Result<Work, GpuError>) -> &mut Self {
        match work {
            Ok(work) => self.list.work_mut().push(work),
            Err(error) => _ = self.mistake.get_or_insert(error),
        }
        self
    }

    /// Runs a shader.
    pub fn dispatch(&mut self, call: Call) -> &mut Self {
        self.shaders.push(call.shader.clone());
        self.push(call.finish())
    }

    /// Copies some elements of `source` to `destination`, from `offset` on. The two ranges may not overlap.
    pub fn copy<T>(
        &mut self,
        source: &Buffer<T>,
        range: Range<usize>,
        destination: &Buffer<T>,
        offset: usize,
    ) -> &mut Self {
        self.push(Ok(Work::Copy {
            source: source.inner.clone(),
            source_offset: signed(range.start),
            destination: destination.inner.clone(),
            destination_offset: signed(offset),
            count: signed(range.end) - signed(range.start),
        }))
    }

    /// Zeroes a buffer.
    pub fn clear<T>(&mut self, buffer: &Buffer<T>) -> &mut Self {
        self.push(Ok(Work::Clear {
            buffer: buffer.inner.clone(),
            offset: 0,
            count: signed(buffer.inner.len()),
        }))
    }

    /// Refreshes a layer from a row of weights for each output, and a bias for each.
    pub fn update_layer<T>(
        &mut self,
        layer: &Layer<T>,
        weights: &Buffer<f32>,
        biases: &Buffer<f32>,
    ) -> &mut Self {
        let packed = &layer.packed.inner;
        self.push(
            packed
                .device()
                .update_layer(packed, layer.shape, &weights.inner, &biases.inner)
                .map_err(GpuError::new),
        )
    }

    pub(super) fn carry_out(
        &self,
        run: impl FnOnce(&List) -> Result<(), inner::GpuError>,
    ) -> Result<(), GpuError> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        run(&self.list).map_err(|cause| {
            // A diagnostic can show its source lines only if it is certain whose they are.
            let program = self.shaders.first().map(|shader| &shader.program).filter(|program| {
                self.shaders
                    .iter()
                    .all(|shader| std::sync::Arc::ptr_eq(shader.program.module(), program.module()))
            });
            match (&cause, program) {
                (inner::GpuError::Refused(diagnostic), Some(program)) => {
                    let message = program.describe(diagnostic).to_string();
                    GpuError::new(cause).with_message(message)
                }
                _ => GpuError::new(cause),
            }
        })
    }
}
