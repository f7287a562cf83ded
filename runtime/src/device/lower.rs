//! Checks work, and turns it into commands.

use super::aliasing::{Overlap, check_buffers};
use super::staging::Staging;
use super::{Access, BoundBuffer, Buffer, Command, Device, Dispatch, GpuError, Grid, Launch, Work};
use super::{DeviceKind, IndirectGrid, TextureLayout};
use dreamc_ir::{Shader, Shape};
use dreamc_plan::Contract;
use std::fmt::Display;

/// What stands for a grid that only the device will know. A plan launches no more than fills a GPU.
const UNKNOWN_GROUPS: [u32; 3] = [i32::MAX as u32, 1, 1];
/// The same for a software driver, which has few cores to fill.
const FEW_UNKNOWN_GROUPS: [u32; 3] = [256, 1, 1];

impl Device {
    pub(super) fn lower_with(
        &self,
        work: &Work,
        staging: &Staging,
        commands: &mut Vec<Command>,
    ) -> Result<(), GpuError> {
        match work {
            Work::Launch(launch) => self.lower_launch(launch, staging, commands)?,
            Work::Operation(operation) => {
                operation.work.iter().try_for_each(|part| self.lower_with(part, staging, commands))?;
            }
            Work::Clear { buffer, offset, count } => {
                let memory = self.bind(buffer, "the buffer to clear")?.memory;
                let (offset, size) = (buffer.locate(*offset, *count)?, buffer.device_bytes(*count as usize));
                if size > 0 {
                    self.backend().permit(&memory, true)?;
                    commands.push(Command::Clear { memory, offset, size, is_allocation: false });
                }
            }
            Work::Copy { source: from, source_offset, destination: to, destination_offset, count } => {
                let source = self.bind(from, "the source of a copy")?.memory;
                let destination = self.bind(to, "the destination of a copy")?.memory;
                let source_offset = from.locate(*source_offset, *count)?;
                let destination_offset = to.locate(*destination_offset, *count)?;
                let size = from.device_bytes(*count as usize);
                if from.identity() == to.identity() && source_offset.abs_diff(destination_offset) < size {
                    let reason = "a buffer cannot be copied into itself where the two ranges overlap";
                    return Err(GpuError::InvalidResource(reason.into()));
                }
                if from.element() != to.element() {
                    return Err(GpuError::InvalidResource(
                        "the buffers of a copy hold different types".into(),
                    ));
                }
                if size > 0 {
                    self.backend().permit(&source, false).and(self.backend().permit(&destination, true))?;
                    commands.push(Command::Copy {
                        source,
                        source_offset,
                        destination,
                        destination_offset,
                        size,
                    });
                }
            }
        }
        Ok(())
    }

    fn bind(&self, buffer: &Buffer, role: impl Display) -> Result<BoundBuffer, GpuError> {
        if buffer.device() != self {
            return Err(GpuError::WrongDevice(format!("{role} belongs to another device")));
        }
        let memory =
            buffer.memory().map_err(|_| GpuError::InvalidResource(format!("{role} has been destroyed")))?;
        let (offset, size) = (buffer.bytes().start, buffer.device_bytes(buffer.len().max(1)));
        Ok(BoundBuffer { memory, offset, size, len: buffer.len() as u32 })
    }

    fn bind_parameters(&self, launch: &Launch, contract: &Contract) -> Result<Vec<BoundBuffer>, GpuError> {
        let shader = &launch.module.shaders[launch.shader];
        assert_eq!(launch.buffers.len(), contract.buffers.len(), "each buffer parameter has a buffer");
        let mut buffers = Vec::with_capacity(launch.buffers.len());
        for (buffer, usage) in launch.buffers.iter().zip(&contract.buffers) {
            let is_texture = contract.textures.contains(&usage.parameter);
            let role = format_args!(
                "the {} passed as `{}` to `{}`",
                if is_texture { "texture" } else { "buffer" },
                contract.names[usage.parameter],
                shader.name
            );
            let bound = self.bind(buffer, role)?;
            assert!(
                usage.access == Access::Length || buffer.bytes().end <= bound.memory.size(),
                "a view whose elements are used lies inside its memory"
            );
            let (bytes, limit) =
                (buffer.device_bytes(buffer.len()), self.info().profile.limits.binding_bytes);
            if is_texture {
                let layout = TextureLayout::passed(contract, &launch.values, usage.parameter)?;
                if layout.start(layout.levels) != buffer.len() as u64 {
                    return Err(GpuError::InvalidResource(format!(
                        "{role} does not have the texels of its size"
                    )));
                }
            }
            // The shader can read such a texture from its image alone.
            if bytes > limit && !(is_texture && self.info().profile.loads_images()) {
                return Err(GpuError::InvalidResource(format!(
                    "{role} holds {bytes} bytes, past this device's binding limit of {limit}"
                )));
            }
            if !holds(buffer.element(), launch.module.shape(usage.element)) {
                return Err(GpuError::InvalidResource(format!("{role} holds elements of another type")));
            }
            buffers.push(bound);
        }
        Ok(buffers)
    }

    fn lower_launch(
        &self,
        launch: &Launch,
        staging: &Staging,
        commands: &mut Vec<Command>,
    ) -> Result<(), GpuError> {
        let shader = &launch.module.shaders[launch.shader];
        let kernels = self.kernels(&launch.module, launch.shader)?;
        let contract = &kernels.contract;
        assert_eq!(
            launch.values.len() as u64,
            contract.layout.stride,
            "the values have the contract's layout"
        );
        let mut buffers = self.bind_parameters(launch, contract)?;
        let aliases = match check_buffers(contract, &launch.buffers) {
            Ok(aliases) => aliases,
            Err(Overlap::OfSums(position)) => {
                let work = self.with_own_sums(launch, position)?;
                return work.iter().try_for_each(|work| self.lower_with(work, staging, commands));
            }
            Err(Overlap::Refused(fault)) => {
                return Err(GpuError::InvalidResource(format!("in `{}`, {fault}", shader.name)));
            }
        };
        let (groups, mut grid) = match &launch.grid {
            Grid::Groups(groups) => (*groups, None),
            Grid::Threads(counts) => {
                let bound = self.bind(counts, format_args!("the grid of `{}`", shader.name))?;
                launch.axes_in(counts)?;
                let is_software = self.info().kind == DeviceKind::Software;
                let grid = IndirectGrid { threads: bound, workgroup_size: shader.workgroup_size };
                (if is_software { FEW_UNKNOWN_GROUPS } else { UNKNOWN_GROUPS }, Some(Box::new(grid)))
            }
        };
        let staged = staging.stage(self, launch, contract, &mut buffers, grid.as_deref_mut())?;
        let kernel = kernels.get(self, launch, aliases, self.in_mixed_use(contract, &buffers))?;
        if groups.contains(&0) {
            return Ok(());
        }
        if grid.is_none() {
            check_thread_ids(groups, shader)?;
        }
        let dispatch = Dispatch { kernel, groups, grid, buffers, values: launch.values.clone() };
        self.check_scratch(&dispatch)?;
        commands.extend(staged.before);
        commands.push(Command::Dispatch(dispatch));
        commands.extend(staged.after);
        Ok(())
    }

    /// The read-only parameters that must be bound as writable, since another part of their memory is.
    fn in_mixed_use(&self, contract: &Contract, buffers: &[BoundBuffer]) -> Vec<usize> {
        let bound = |readonly| {
            let all = contract.buffers.iter().zip(buffers);
            all.filter(move |(usage, _)| usage.readonly == readonly && usage.access != Access::Length)
        };
        let is_mixed = |buffer: &BoundBuffer| {
            bound(false).any(|(_, other)| other.memory.identity() == buffer.memory.identity())
                && !self.backend().binding_rules().mixes_uses
        };
        bound(true).filter(|(_, buffer)| is_mixed(buffer)).map(|(usage, _)| usage.parameter).collect()
    }

    fn check_scratch(&self, dispatch: &Dispatch) -> Result<(), GpuError> {
        let (kernel, limit) = (&dispatch.kernel, self.info().profile.limits.binding_bytes);
        for scratch in &kernel.plan.scratch {
            if let (Some(&(first, _)), bytes) = (scratch.per_element.first(), dispatch.scratch_bytes(scratch))
                && bytes > limit
            {
                let what = if scratch.zeroed { "exact sums for " } else { "" };
                let others = if scratch.per_element.len() > 1 {
                    " and the buffers that share its binding"
                } else {
                    ""
                };
                return Err(GpuError::InvalidResource(format!(
                    "in `{}`, {what}`{}`{others} take {bytes} bytes, past this device's binding limit of {limit}",
                    kernel.plan.name, kernel.contract.names[first]
                )));
            }
        }
        Ok(())
    }
}

/// Whether data of shape `found` will do for `wanted`. The names of structs do not matter, and nor do
/// underscores around those of fields, which another language may need.
pub fn holds(found: &Shape, wanted: &Shape) -> bool {
    match (found, wanted) {
        (Shape::Array(found, len), Shape::Array(wanted, wanted_len)) => {
            len == wanted_len && holds(found, wanted)
        }
        (Shape::Struct { fields, .. }, Shape::Struct { fields: wanted, .. }) => {
            let agree = |(found, wanted): (&(String, Shape), &(String, Shape))| {
                found.0.trim_matches('_') == wanted.0.trim_matches('_') && holds(&found.1, &wanted.1)
            };
            fields.len() == wanted.len() && fields.iter().zip(wanted).all(agree)
        }
        _ => found == wanted,
    }
}

fn check_thread_ids(groups: [u32; 3], shader: &Shader) -> Result<(), GpuError> {
    for ((groups, size), axis) in groups.into_iter().zip(shader.workgroup_size).zip(["x", "y", "z"]) {
        // The last workgroup of `threads_1d` may reach past the largest `int`; its ids wrap.
        if u64::from(groups - 1) * u64::from(size) > i32::MAX as u64 {
            return Err(GpuError::Validation(format!(
                "{groups} workgroups of {size} along {axis} are more threads than an `int` can number"
            )));
        }
    }
    Ok(())
}
