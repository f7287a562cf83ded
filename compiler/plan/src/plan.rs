//! What a shader compiles to.

use crate::{Choice, Features, Limits};
use dreamc_ir::{Axis, Function, Inst, LayerShape, Module, Scalar, ShapeId, Target};
use serde::Serialize;
use std::collections::BTreeSet;

/// The name of every pass's entry point.
pub const ENTRY_POINT: &str = "main";

/// All that one dispatch of a shader causes on one kind of device.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The shader's name.
    pub name: String,
    /// That of its profile.
    pub target: Option<Target>,
    /// Whether every run must give the same bits. The CPU device sees to that itself.
    pub exact: bool,
    /// Whether the shader is, so that a race between its threads is a fault under `--checked`.
    pub is_differentiable: bool,
    /// The program's shapes under the same ids, then those that the plan adds. It has no functions.
    pub shapes: Module,
    pub features: Features,
    pub limits: Limits,
    pub scratch: Vec<Scratch>,
    /// Parameters of the shader's function, and how their layers lie in one buffer. A driver runs a
    /// network a tenth slower from several.
    pub arranged: Vec<(usize, Arrangement)>,
    /// How each layer operation and tile product runs.
    pub choices: Vec<Choice>,
    /// They run in order, and each sees the writes of those before it.
    pub passes: Vec<Pass>,
}

impl Plan {
    /// Whether the next compiler should leave its loops as they are. It would write out those over a wide vector,
    /// to get that into registers, and take minutes over it.
    pub fn keeps_loops(&self) -> bool {
        crate::cooperative::has_layers(&self.choices)
    }
}

/// A buffer that the host supplies and never reads.
#[derive(Clone, Debug, Default)]
pub struct Scratch {
    pub name: String,
    /// For all workgroups together.
    pub bytes: u64,
    /// For each workgroup that the [main pass](Pass::is_main) launches.
    pub bytes_per_group: u64,
    /// Or else it has these rooms, one after another: each for a parameter of the shader's function, with the
    /// bytes for each element of its buffer. An empty buffer counts as one element.
    pub per_element: Vec<(usize, u64)>,
    /// Each room is rounded up to a multiple of this many bytes.
    pub alignment: u64,
    /// Whether it must be zero at the start, and is left so. Other scratch may hold anything.
    pub zeroed: bool,
}

#[derive(Clone, Debug)]
pub struct Pass {
    pub name: String,
    /// Has one parameter for each of `inputs`. Its builtins describe the workgroups that are really
    /// launched, which need not be the program's.
    pub function: Function,
    pub inputs: Vec<Input>,
    pub workgroup_size: [u32; 3],
    pub grid: GridRule,
    /// If set, `grid` applies to the length of the buffer passed for this parameter of the shader's
    /// function, in place of the workgroups that the program asked for.
    pub per_element_of: Option<usize>,
    /// The buffers among `inputs`. A binding's number is its position here.
    pub bindings: Vec<Binding>,
    /// The rest of `inputs`.
    pub arguments: ArgumentBlock,
    pub images: Vec<Image>,
}

impl Pass {
    /// Whether it is launched for the program's workgroups. All such passes have one `grid`.
    pub fn follows_groups(&self) -> bool {
        self.per_element_of.is_none()
    }

    /// With the numbers of their bindings, which follow those of the buffers and the arguments.
    pub fn numbered_images(&self) -> impl Iterator<Item = (usize, &Image)> {
        (self.bound_buffers()..).zip(&self.images)
    }

    /// Those of all its images, whose bindings theirs follow.
    pub fn numbered_samplers(&self) -> impl Iterator<Item = (usize, Sampler)> {
        let samplers: BTreeSet<Sampler> = self.sampled_images().map(|(_, sampler)| sampler).collect();
        (self.bound_buffers() + self.images.len()..).zip(samplers)
    }

    /// Each image with each of its samplers. CUDA takes such a pair as one object.
    pub fn sampled_images(&self) -> impl Iterator<Item = (&Image, Sampler)> {
        self.images.iter().flat_map(|image| image.samplers.iter().map(move |&sampler| (image, sampler)))
    }

    fn bound_buffers(&self) -> usize {
        self.bindings.len() + usize::from(self.arguments.space != ArgumentSpace::Immediate)
    }
}

/// A texture as the device's texture hardware holds it.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    /// That of the texture's buffer, among the parameters of the shader's function.
    pub parameter: usize,
    /// Whether it is an array of layers. Otherwise it is the first layer alone.
    pub is_layered: bool,
    pub samplers: BTreeSet<Sampler>,
}

impl Image {
    /// The `parameter` of the image that an instruction of a pass reads.
    pub fn parameter_of(function: &Function, inst: &Inst) -> usize {
        function.integer(inst.args[0]).expect("a plan names each image by a constant") as usize
    }
}

/// The hardware's linear filter. A program's own samplers are plain data, by which its code chooses one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sampler {
    /// Or else it clamps to the edge.
    pub wraps: bool,
}

impl Sampler {
    pub fn name(self) -> &'static str {
        if self.wraps { "linear_repeat" } else { "linear_clamp" }
    }
}

/// What the host passes for a parameter of a [`Pass`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The argument for this parameter of the shader's own function: a buffer, a scalar or a place.
    Parameter(usize),
    /// I32: the number of elements of the buffer passed for this parameter of the shader's function.
    Length(usize),
    /// I32: how many workgroups the program asked for.
    Groups(Axis),
    /// A buffer of I32s: how many threads the program asks for, if the grid is [indirect](crate::GridKind::Indirect).
    Grid,
    /// One of [`Plan::scratch`].
    Scratch(usize),
    /// Copies of all of [`Plan::arranged`], for cooperative vectors.
    Arranged,
    /// A buffer of this scalar that holds constant tables, as its [`Binding::contents`].
    Tables(Scalar),
}

/// A packed F16 layer, or its transpose, as cooperative vectors read it: the biases at `offset`,
/// then at `matrix_offset()` the weights in the device's inferencing-optimal layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arrangement {
    pub shape: LayerShape,
    pub transposed: bool,
    /// In bytes, as are the others.
    pub offset: u32,
}

impl Arrangement {
    pub fn inputs(self) -> u32 {
        if self.transposed { self.shape.outputs } else { self.shape.inputs }
    }

    pub fn outputs(self) -> u32 {
        if self.transposed { self.shape.inputs } else { self.shape.outputs }
    }

    pub fn matrix_offset(self) -> u32 {
        self.offset + (2 * self.outputs()).next_multiple_of(256)
    }

    /// Where its room ends. Only the driver knows how it pads a matrix, so this is generous.
    pub fn end(self) -> u32 {
        self.matrix_offset() + 4 * self.outputs().next_multiple_of(64) * self.inputs().next_multiple_of(64)
    }

    /// Where the packed layer holds a weight, in scalars.
    pub fn weight_index(self, output: u32, input: u32) -> u32 {
        let (row, column) = if self.transposed { (input, output) } else { (output, input) };
        self.shape.index(row, column)
    }

    /// A transpose has no biases.
    pub fn bias_index(self, output: u32) -> Option<u32> {
        (!self.transposed).then(|| self.weight_index(output, self.shape.inputs))
    }
}

/// From the workgroups that the program asked for to those that are launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct GridRule {
    /// How many of the program's workgroups along x one launched workgroup takes at a time.
    pub merged_along_x: u32,
    pub most_per_axis: u32,
    pub most_in_all: u64,
    /// Whether every workgroup is launched, with those that do not fit along x stacked along z. Only
    /// for a [`Variant`](crate::Variant) that is flat.
    #[serde(skip)]
    pub wraps_x_into_z: bool,
}

impl GridRule {
    /// Launches the program's own grid.
    pub const UNCHANGED: Self =
        Self { merged_along_x: 1, most_per_axis: u32::MAX, most_in_all: u64::MAX, wraps_x_into_z: false };

    /// No count in `groups` may be 0: such a dispatch launches nothing.
    pub fn launched(self, groups: [u32; 3]) -> [u32; 3] {
        let along_x = groups[0].div_ceil(self.merged_along_x);
        if self.wraps_x_into_z {
            let layers = along_x.div_ceil(self.most_per_axis);
            return [along_x.div_ceil(layers), groups[1], layers];
        }
        let mut room = self.most_in_all;
        [along_x, groups[1], groups[2]].map(|wanted| {
            let count = u64::from(wanted.min(self.most_per_axis)).min(room).max(1);
            room /= count;
            count as u32
        })
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub name: String,
    /// A position in [`Pass::inputs`].
    pub input: usize,
    pub element: ShapeId,
    pub readonly: bool,
    /// The words of an [`Input::Tables`]. Empty for any other.
    pub contents: Vec<u32>,
}

/// The bytes that carry a pass's scalars and fixed arrays.
#[derive(Clone, Debug)]
pub struct ArgumentBlock {
    pub space: ArgumentSpace,
    pub size: u64,
    pub fields: Vec<ArgumentField>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ArgumentSpace {
    /// Push constants, with no binding. An empty block counts as this.
    Immediate,
    /// Bound after the last of [`Pass::bindings`], as is the next.
    Uniform,
    Storage,
}

#[derive(Clone, Debug)]
pub struct ArgumentField {
    pub name: String,
    /// A position in [`Pass::inputs`].
    pub input: usize,
    /// As stored: a `Bool` travels as a U32, and an F16 as an F32.
    pub stored: Scalar,
    /// For a fixed array, the number of its cells, which lie side by side.
    pub cells: Option<u32>,
    pub offset: u64,
}
