//! What each kind of device implements. The rest of this module has checked every request by then:
//! ranges are inside their buffers, buffers are alive and the device's own, and no grid is empty.

use super::GpuError;
use dreamc_ir::{Module, Scalar, Target};
use dreamc_plan::{Contract, Input, Pass, Plan, Profile, Scratch};
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

/// The numbers are those of `GpuBackend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackendKind {
    Auto = 0,
    Dx12 = 1,
    Dx11 = 2,
    Vulkan = 3,
    Metal = 4,
    Cuda = 5,
    WebGpu = 6,
    Cpu = 7,
}

impl BackendKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 8] =
        [Self::Auto, Self::Dx12, Self::Dx11, Self::Vulkan, Self::Metal, Self::Cuda, Self::WebGpu, Self::Cpu];

    /// As `--device` spells it.
    pub fn name(self) -> &'static str {
        ["auto", "dx12", "dx11", "vulkan", "metal", "cuda", "webgpu", "cpu"][self as usize]
    }

    pub fn target(self) -> Option<Target> {
        match self {
            Self::Dx12 => Some(Target::Dx12),
            Self::Dx11 => Some(Target::Dx11),
            Self::Vulkan => Some(Target::Vulkan),
            Self::Metal => Some(Target::Metal),
            Self::Cuda => Some(Target::Cuda),
            Self::WebGpu => Some(Target::WebGpu),
            Self::Auto | Self::Cpu => None,
        }
    }
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    /// A virtual GPU, or one that its driver does not classify.
    Other,
    BuiltIn,
    /// A driver that runs on the CPU.
    Software,
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    pub backend: BackendKind,
    pub kind: DeviceKind,
    pub driver: String,
    /// Its features and limits.
    pub profile: Profile,
}

impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            DeviceKind::Discrete => "discrete GPU",
            DeviceKind::Integrated => "integrated GPU",
            DeviceKind::Other => "GPU",
            DeviceKind::BuiltIn => "built in",
            DeviceKind::Software => "software driver",
        };
        let features: Vec<String> =
            self.profile.features.iter().map(|feature| format!("{feature:?}")).collect();
        let limits = self.profile.limits;
        writeln!(f, "{}: {} ({kind})", self.backend.name(), self.name)?;
        writeln!(f, "  driver:   {}", self.driver)?;
        writeln!(f, "  features: {}", if features.is_empty() { "none".into() } else { features.join(", ") })?;
        let tiles = self.profile.tile_side.map(|side| format!("{side}x{side}x{side} hardware tiles"));
        let tiles = tiles.as_deref().unwrap_or("ordinary arithmetic");
        let layers = if self.profile.cooperative_vectors { "hardware cooperative vectors" } else { tiles };
        writeln!(f, "  layers:   {layers}\n  matrices: {tiles}")?;
        write!(f, "  limits:   {} threads a workgroup", limits.workgroup_threads)?;
        if self.profile.is_cpu() {
            return Ok(());
        }
        let (shared, binding) = (limits.workgroup_bytes >> 10, limits.binding_bytes >> 20);
        write!(f, ", {shared} KiB of workgroup memory, {} buffers of {binding} MiB", limits.storage_buffers)
    }
}

/// A back end's own type for a run of device memory. It is freed when dropped.
pub type Memory = Arc<dyn Any + Send + Sync>;

/// A back end's own type for a compiled plan.
pub type Compiled = Box<dyn Any + Send + Sync>;

/// A shader that is ready to run on one device.
pub struct Kernel {
    pub contract: Contract,
    pub plan: Plan,
    pub compiled: Compiled,
}

pub struct BoundBuffer {
    /// Has room for at least one element, even if `len` is 0.
    pub memory: Memory,
    /// In elements.
    pub len: u32,
}

pub struct Dispatch {
    pub kernel: Arc<Kernel>,
    /// As the program asked: each pass's `GridRule` says what to launch.
    pub groups: [u32; 3],
    /// One for each of the contract's `buffers`.
    pub buffers: Vec<BoundBuffer>,
    /// The arguments, as the contract's `layout` places them. The fields of buffers mean nothing.
    pub values: Vec<u8>,
}

impl Dispatch {
    /// The buffer passed for a parameter of the shader's function, if that is a buffer.
    pub fn buffer(&self, parameter: usize) -> Option<&BoundBuffer> {
        self.kernel.contract.buffer_at(parameter).map(|position| &self.buffers[position])
    }

    pub fn length(&self, parameter: usize) -> u32 {
        self.buffer(parameter).map_or(0, |buffer| buffer.len)
    }

    /// The workgroups to launch for one of the plan's passes.
    pub fn launched(&self, pass: &Pass) -> [u32; 3] {
        pass.grid.launched(
            pass.per_element_of.map_or(self.groups, |parameter| [self.length(parameter).max(1), 1, 1]),
        )
    }

    /// The bytes of a pass's argument block. `spare` gives each `Input::Spare`.
    pub fn arguments(&self, pass: &Pass, spare: impl Fn(usize) -> u32) -> Vec<u8> {
        let contract = &self.kernel.contract;
        let mut block = vec![0; pass.arguments.size as usize];
        for field in &pass.arguments.fields {
            let room = &mut block[field.offset as usize..];
            let count = match pass.inputs[field.input] {
                Input::Groups(axis) => self.groups[axis as usize],
                Input::Length(parameter) => self.length(parameter),
                Input::Spare(parameter) => spare(parameter),
                Input::Scratch(_) | Input::Arranged(..) => continue,
                Input::Parameter(parameter) => {
                    let source = contract.layout.fields[parameter];
                    let cells = self.values[source.offset as usize..]
                        .chunks_exact(source.place.item.bytes() as usize);
                    for (from, to) in cells
                        .take(source.place.len as usize)
                        .zip(room.chunks_exact_mut(field.stored.bytes() as usize))
                    {
                        match source.place.item == Scalar::F16.into() {
                            true => to.copy_from_slice(
                                &half::f16::from_le_bytes([from[0], from[1]]).to_f32().to_le_bytes(),
                            ),
                            false => to[..from.len()].copy_from_slice(from),
                        }
                    }
                    continue;
                }
            };
            room[..4].copy_from_slice(&count.to_le_bytes());
        }
        block
    }

    pub fn scratch_bytes(&self, scratch: &Scratch) -> u64 {
        match scratch.per_element {
            Some((parameter, bytes)) => bytes * u64::from(self.length(parameter).max(1)),
            None => {
                scratch.bytes_per_group
                    * self.launched(&self.kernel.plan.passes[0]).map(u64::from).iter().product::<u64>()
            }
        }
    }
}

/// Offsets and sizes count bytes, and are even.
pub enum Command {
    Dispatch(Dispatch),
    /// The two memories differ.
    Copy {
        source: Memory,
        source_offset: u64,
        destination: Memory,
        destination_offset: u64,
        size: u64,
    },
    Clear {
        memory: Memory,
        offset: u64,
        size: u64,
    },
}

/// Memory holds elements in their device layout, which `Shape` gives.
pub trait Backend: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Zeroed. `size` is a positive multiple of 4.
    fn allocate(&self, size: u64) -> Result<Memory, GpuError>;

    /// Differs between any two live memories that do not hold the same bytes.
    fn identity(&self, memory: &Memory) -> u64 {
        Arc::as_ptr(memory).addr() as u64
    }

    /// `offset` and the length are even.
    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError>;

    /// `offset` and the length are even.
    fn read(&self, memory: &Memory, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError>;

    /// `plan` was made for this device's profile, from a shader of `module`.
    fn compile(&self, module: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError>;

    /// Runs `commands` in order and waits for them. If `timed`, it returns the device time of each
    /// dispatch, all its passes together.
    fn submit(&self, commands: &[Command], timed: bool) -> Result<Vec<Duration>, GpuError>;

    /// `DeviceLost` once the device is.
    fn check(&self) -> Result<(), GpuError>;
}
