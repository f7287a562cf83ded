//! Checks dispatches and copies, and hands them to the back end.

use super::{BoundBuffer, Buffer, Command, Device, Dispatch, GpuError};
use dreamc_ir::{Module, Shape};
use dreamc_plan::Contract;
use std::sync::Arc;
use std::time::Duration;

/// One dispatch of a shader.
#[derive(Clone)]
pub struct Launch {
    pub module: Arc<Module>,
    /// A position among the module's shaders.
    pub shader: usize,
    /// If any is 0, nothing runs.
    pub groups: [u32; 3],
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
}

impl Device {
    /// Runs `work` in order and waits for it. If any of it is invalid, none of it runs. If `timed`, it
    /// returns the shader and the device time of each launch that was not empty.
    pub fn submit(&self, work: &[Work], timed: bool) -> Result<Vec<(String, Duration)>, GpuError> {
        let commands = self.commands(work)?;
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let times = self.backend().submit(&commands, timed)?;
        let names = commands.iter().filter_map(|command| match command {
            Command::Dispatch(dispatch) => Some(&dispatch.kernel.plan.name),
            _ => None,
        });
        Ok(names.zip(times).map(|(name, time)| (name.clone(), time)).collect())
    }

    /// Checks all of `work`, and compiles its shaders.
    pub(crate) fn commands(&self, work: &[Work]) -> Result<Vec<Command>, GpuError> {
        self.check()?;
        work.iter().filter_map(|work| self.command(work).transpose()).collect()
    }

    /// `None` if there is nothing to do.
    fn command(&self, work: &Work) -> Result<Option<Command>, GpuError> {
        match work {
            Work::Launch(launch) => Ok(self.dispatch(launch)?.map(Command::Dispatch)),
            Work::Clear { buffer, offset, count } => {
                let memory = self.bind(buffer, "the buffer to clear")?.memory;
                let (offset, size) = (buffer.locate(*offset, *count)?, buffer.device_bytes(*count as usize));
                Ok((size > 0).then_some(Command::Clear { memory, offset, size }))
            }
            Work::Copy { source, source_offset, destination, destination_offset, count } => {
                let copy = Command::Copy {
                    source: self.bind(source, "the source of a copy")?.memory,
                    destination: self.bind(destination, "the destination of a copy")?.memory,
                    source_offset: source.locate(*source_offset, *count)?,
                    destination_offset: destination.locate(*destination_offset, *count)?,
                    size: source.device_bytes(*count as usize),
                };
                if source.shares_memory_with(destination) {
                    return Err(GpuError::InvalidResource("a buffer cannot be copied into itself".into()));
                }
                if source.element() != destination.element() {
                    return Err(GpuError::InvalidResource(
                        "the buffers of a copy hold different types".into(),
                    ));
                }
                Ok((source.device_bytes(*count as usize) > 0).then_some(copy))
            }
        }
    }

    fn bind(&self, buffer: &Buffer, role: impl std::fmt::Display) -> Result<BoundBuffer, GpuError> {
        if buffer.device() != self {
            return Err(GpuError::WrongDevice(format!("{role} belongs to another device")));
        }
        let memory =
            buffer.memory().map_err(|_| GpuError::InvalidResource(format!("{role} has been destroyed")))?;
        Ok(BoundBuffer { memory, len: buffer.len() as u32 })
    }

    fn dispatch(&self, launch: &Launch) -> Result<Option<Dispatch>, GpuError> {
        let shader = &launch.module.shaders[launch.shader];
        let contract = self.contract(&launch.module, launch.shader)?;
        assert_eq!(launch.buffers.len(), contract.buffers.len(), "each buffer parameter has a buffer");
        assert_eq!(
            launch.values.len() as u64,
            contract.layout.stride,
            "the values have the contract's layout"
        );

        let mut buffers = Vec::new();
        for (buffer, usage) in launch.buffers.iter().zip(&contract.buffers) {
            let role = format_args!(
                "the buffer passed as `{}` to `{}`",
                contract.names[usage.parameter], shader.name
            );
            buffers.push(self.bind(buffer, role)?);
            let (bytes, limit) =
                (buffer.device_bytes(buffer.len()), self.info().profile.limits.binding_bytes);
            if bytes > limit {
                return Err(GpuError::InvalidResource(format!(
                    "{role} holds {bytes} bytes, past this device's binding limit of {limit}"
                )));
            }
            if !holds(buffer.element(), launch.module.shape(usage.element)) {
                return Err(GpuError::InvalidResource(format!("{role} holds elements of another type")));
            }
        }
        let aliases = check_buffers(&contract, &launch.buffers)
            .map_err(|fault| GpuError::InvalidResource(format!("in `{}`, {fault}", shader.name)))?;
        let kernel = self.kernel(launch, aliases)?;
        if launch.groups.contains(&0) {
            return Ok(None);
        }
        for ((groups, size), axis) in
            launch.groups.into_iter().zip(shader.workgroup_size).zip(["x", "y", "z"])
        {
            // The last workgroup of `threads_1d` may reach past the largest `int`; its ids wrap.
            if u64::from(groups - 1) * u64::from(size) > i32::MAX as u64 {
                return Err(GpuError::Validation(format!(
                    "{groups} workgroups of {size} along {axis} are more threads than an `int` can number"
                )));
            }
        }
        let dispatch = Dispatch { kernel, groups: launch.groups, buffers, values: launch.values.clone() };
        self.check_scratch(&dispatch).map(|()| Some(dispatch))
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

/// Checks the buffers against each other, and returns the parameters that may stand for one another.
fn check_buffers(contract: &Contract, buffers: &[Buffer]) -> Result<Vec<(usize, usize)>, String> {
    let name = |buffer: usize| &contract.names[contract.buffers[buffer].parameter];
    for &(values, gradients) in &contract.pairs {
        let (wanted, found) = (buffers[values].len(), buffers[gradients].len());
        if wanted != found {
            let (values, gradients) = (name(values), name(gradients));
            return Err(format!(
                "`{values}` has {wanted} elements, but its derivatives `{gradients}` have {found}"
            ));
        }
    }
    let mut aliases = Vec::new();
    for (again, buffer) in buffers.iter().enumerate() {
        let earlier = || (0..again).filter(|&first| buffers[first].shares_memory_with(buffer));
        let later = &contract.buffers[again];
        for first in earlier() {
            let fault = match &contract.buffers[first] {
                usage if usage.readonly != later.readonly => "only one of them is read-only",
                // Sums meet in any order, so those of two parameters simply add up.
                usage if (usage.atomic || later.atomic) && !(usage.only_summed && later.only_summed) => {
                    "one of them receives atomics or gradients"
                }
                // Only parameters of one type can stand for one another.
                usage if !usage.readonly && usage.element != later.element => {
                    "they write to it as different types"
                }
                _ => continue,
            };
            return Err(format!(
                "one buffer is passed as both `{}` and `{}`, and {fault}",
                name(first),
                name(again)
            ));
        }
        let twin =
            earlier().map(|first| &contract.buffers[first]).find(|usage| usage.element == later.element);
        aliases.extend(twin.filter(|_| !later.readonly).map(|usage| (usage.parameter, later.parameter)));
    }
    Ok(aliases)
}
