//! Gives a plan's steps their memory, and hands them to a device.

use crate::element::OnnxElement;
use crate::plan::{Action, Dispatch, Plan, Slot, Source, Step};
use crate::size::Values;
use crate::{Element, Error, Result};
use dreamc_ir::Shape;
use dreamc_runtime::device::{Buffer, Device, Grid, Launch, Operands, Work};

/// Is told of each step as soon as it has been enqueued, with the buffer that it writes if it is the last to do so.
pub type Observer<'a> = &'a mut dyn FnMut(&Step, Option<&Buffer>) -> Result<()>;

/// Memory between the steps of one run.
struct Workspace<'a> {
    device: &'a Device,
    /// Whole allocations of words.
    free: Vec<Buffer>,
}

impl Workspace<'_> {
    fn take(&mut self, element: Element, len: usize) -> Result<Buffer> {
        let shape = Shape::Scalar(element.scalar());
        let bytes = shape.packing().stride() * len as u64;
        let fitting = self.free.iter().enumerate().filter(|(_, block)| block.allocation_bytes() >= bytes);
        match fitting.min_by_key(|(_, block)| block.allocation_bytes()) {
            Some((position, _)) => Ok(self.free.swap_remove(position).view(&shape, 0, len)),
            None => allocate(self.device, element, len),
        }
    }
}

/// On a tape it starts as zeros, so that the tape need not save what it held.
pub fn allocate(device: &Device, element: Element, len: usize) -> Result<Buffer> {
    let element = Shape::Scalar(element.scalar());
    if device.is_recording() {
        return Ok(device.allocate(&element, len)?);
    }
    // The device keeps blocks by their exact size, so sizes that are near share one.
    let rounded =
        len.next_multiple_of((len.next_power_of_two() / 8).clamp(64, 1 << 20)).min(i32::MAX as usize);
    Ok(device.allocate_dirty(&element, rounded)?.view(&element, 0, len))
}

impl Dispatch {
    fn launch(&self, buffers: Vec<Buffer>, sizes: &Values) -> Launch {
        let (module, shader) = (self.kernel.module.clone(), self.kernel.shader);
        let grid = Grid::Groups([sizes.of(self.groups) as u32, 1, 1]);
        Launch { module, shader, grid, buffers, values: self.kernel.values(&self.arguments, sizes) }
    }
}

impl Step {
    /// That of its shader, if it runs one.
    pub fn name(&self) -> Option<&str> {
        match &self.action {
            Action::Dispatch(it) | Action::Product(it, _) => it.groups.is_above(0).then_some(&it.kernel.name),
            Action::Contraction(_) => Some(dreamc_runtime::device::Contraction::NAME),
            Action::Clear => None,
        }
    }

    fn work(&self, buffers: &[Option<Buffer>], sizes: &Values) -> Result<Work> {
        let buffer = |slot: usize| buffers[slot].as_ref().expect("a step follows those that it reads from");
        let result = buffer(self.result);
        let own = || self.reads.iter().map(|&slot| buffer(slot)).chain([result]).cloned().collect();
        Ok(match &self.action {
            Action::Clear => Work::Clear { buffer: result.clone(), offset: 0, count: result.len() as i64 },
            Action::Dispatch(dispatch) => Work::Launch(dispatch.launch(own(), sizes)),
            Action::Contraction(product) => {
                product.in_run(sizes).work([buffer(self.reads[0]), buffer(self.reads[1]), result])?
            }
            Action::Product(forward, reverses) => {
                let mut operands = Operands::default();
                let seeds = operands.output(result);
                let reverses = reverses.iter().map(|(factor, dispatch, reads)| {
                    let reads =
                        reads.iter().map(|&slot| if slot == self.result { &seeds } else { buffer(slot) });
                    dispatch.launch(reads.cloned().chain([operands.input(buffer(*factor))]).collect(), sizes)
                });
                let reverses = Ok(reverses.collect());
                operands.operation(
                    &forward.kernel.name,
                    vec![Work::Launch(forward.launch(own(), sizes))],
                    reverses,
                )
            }
        })
    }
}

impl Plan {
    /// `buffers` has one for each slot that the caller wants written in a certain place, and gets those of all that are
    /// kept. It waits only if the plan has checks.
    pub fn execute(
        &self,
        device: &Device,
        inputs: &[Buffer],
        sizes: &Values,
        buffers: &mut [Option<Buffer>],
        mut observer: Option<Observer>,
    ) -> Result<()> {
        let len = |slot: &Slot| sizes.of(slot.len) as usize;
        for (slot, buffer) in self.slots.iter().zip(&mut *buffers).filter(|it| it.1.is_none()) {
            *buffer = match &slot.source {
                &Source::Input(position) => Some(inputs[position].clone()),
                Source::Resident(buffer) => Some(buffer.clone()),
                &Source::Computed { is_kept } => {
                    is_kept.then(|| allocate(device, slot.element, len(slot))).transpose()?
                }
            };
        }
        let (mut workspace, mut work) = (Workspace { device, free: Vec::new() }, Vec::new());
        for (position, step) in self.steps.iter().enumerate() {
            let slot = &self.slots[step.result];
            if buffers[step.result].is_none() {
                buffers[step.result] = Some(workspace.take(slot.element, len(slot))?);
            }
            work.push(step.work(buffers, sizes)?);
            // Short batches let a GPU start while the host goes on.
            if self.is_taped || observer.is_some() || work.len() == 32 {
                device.enqueue(&std::mem::take(&mut work))?;
            }
            if let Some(observer) = &mut observer {
                let is_whole = self.steps.get(position + 1).is_none_or(|next| next.result != step.result);
                observer(step, buffers[step.result].as_ref().filter(|_| is_whole))?;
            }
            for &slot in step.reads.iter().chain([&step.result]) {
                if let Slot { source: Source::Computed { is_kept: false }, last_use, .. } = self.slots[slot]
                    && last_use == position
                {
                    // A tape takes over a buffer that is dropped, but must copy one that is overwritten.
                    workspace.free.extend(buffers[slot].take().filter(|_| !self.is_taped));
                }
            }
        }
        device.enqueue(&work)?;
        let Some((Some(flags), messages)) = self.checks.as_ref().map(|(slot, all)| (&buffers[*slot], all))
        else {
            return Ok(());
        };
        let mut flag = 0u32;
        flags.read_raw(0, 1, bytemuck::bytes_of_mut(&mut flag))?;
        flag.checked_sub(1).map_or(Ok(()), |failed| Err(Error::Input(messages[failed as usize].clone())))
    }
}
