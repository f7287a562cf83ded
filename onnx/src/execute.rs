//! Gives a plan's steps their memory, and hands them to a device.

use crate::element::OnnxElement;
use crate::plan::{Action, Dispatch, Plan, Slot, Source, Step};
use crate::{Element, Error, Result};
use dreamc_ir::Shape;
use dreamc_runtime::device::{Buffer, Device, Grid, Launch, Operands, Work};

/// Is told of each step as soon as it has been enqueued, with the buffer that it writes.
pub type Observer<'a> = &'a mut dyn FnMut(&Step, &Buffer) -> Result<()>;

/// Memory between the steps of one run.
struct Workspace<'a> {
    device: &'a Device,
    /// Whole allocations of words.
    free: Vec<Buffer>,
}

impl Workspace<'_> {
    fn take(&mut self, slot: &Slot) -> Result<Buffer> {
        let element = Shape::Scalar(slot.element.scalar());
        let bytes = element.packing().stride() * slot.len as u64;
        let fitting = self.free.iter().enumerate().filter(|(_, block)| block.allocation_bytes() >= bytes);
        if let Some((position, _)) = fitting.min_by_key(|(_, block)| block.allocation_bytes()) {
            return Ok(self.free.swap_remove(position).view(&element, 0, slot.len));
        }
        // The device keeps blocks by their exact size, so sizes that are near share one.
        let len = slot.len.next_multiple_of((slot.len.next_power_of_two() / 16).max(64)).min(i32::MAX as usize);
        Ok(self.device.allocate_dirty(&element, len)?.view(&element, 0, slot.len))
    }
}

/// On a tape it starts as zeros, so that the tape need not save what it held.
pub fn allocate(device: &Device, element: Element, len: usize) -> Result<Buffer> {
    let allocate = if device.is_recording() { Device::allocate } else { Device::allocate_dirty };
    Ok(allocate(device, &Shape::Scalar(element.scalar()), len)?)
}

impl Dispatch {
    fn launch(&self, buffers: Vec<Buffer>) -> Launch {
        let (module, shader) = (self.kernel.module.clone(), self.kernel.shader);
        Launch { module, shader, grid: Grid::Groups([self.groups, 1, 1]), buffers, values: self.values.clone() }
    }
}

impl Step {
    /// That of its shader, if it runs one.
    pub fn name(&self) -> Option<&str> {
        match &self.action {
            Action::Dispatch(it) | Action::Product(it, _) => (it.groups > 0).then_some(&it.kernel.name),
            Action::Contraction(_) => Some(dreamc_runtime::device::Contraction::NAME),
            Action::Clear => None,
        }
    }

    fn work(&self, buffers: &[Option<Buffer>]) -> Result<Work> {
        let buffer = |slot: usize| buffers[slot].as_ref().expect("a step follows those that it reads from");
        let result = buffer(self.result);
        let own = || self.reads.iter().map(|&slot| buffer(slot)).chain([result]).cloned().collect();
        Ok(match &self.action {
            Action::Clear => Work::Clear { buffer: result.clone(), offset: 0, count: result.len() as i64 },
            Action::Dispatch(dispatch) => Work::Launch(dispatch.launch(own())),
            Action::Contraction(product) => product.work([buffer(self.reads[0]), buffer(self.reads[1]), result])?,
            Action::Product(forward, reverses) => {
                let mut operands = Operands::default();
                let seeds = operands.output(result);
                let reverses = reverses.iter().map(|(factor, dispatch, reads)| {
                    let reads = reads.iter().map(|&slot| if slot == self.result { &seeds } else { buffer(slot) });
                    dispatch.launch(reads.cloned().chain([operands.input(buffer(*factor))]).collect())
                });
                let reverses = Ok(reverses.collect());
                operands.operation(&forward.kernel.name, vec![Work::Launch(forward.launch(own()))], reverses)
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
        buffers: &mut [Option<Buffer>],
        mut observer: Option<Observer>,
    ) -> Result<()> {
        for (slot, buffer) in self.slots.iter().zip(&mut *buffers).filter(|it| it.1.is_none()) {
            *buffer = match &slot.source {
                &Source::Input(position) => Some(inputs[position].clone()),
                Source::Resident(buffer) => Some(buffer.clone()),
                &Source::Computed { is_kept } => is_kept.then(|| allocate(device, slot.element, slot.len)).transpose()?,
            };
        }
        let (mut workspace, mut work) = (Workspace { device, free: Vec::new() }, Vec::new());
        for (position, step) in self.steps.iter().enumerate() {
            let slot = &self.slots[step.result];
            if buffers[step.result].is_none() {
                // A tape takes over a buffer that is dropped, but must copy one that is overwritten.
                let is_fresh = self.is_taped || slot.len == 0;
                buffers[step.result] = Some(if is_fresh { allocate(device, slot.element, slot.len) } else { workspace.take(slot) }?);
            }
            work.push(step.work(buffers)?);
            // Short batches let a GPU start while the host goes on.
            if self.is_taped || observer.is_some() || work.len() == 32 {
                device.enqueue(&std::mem::take(&mut work))?;
            }
            if let Some((observer, result)) = observer.as_mut().zip(buffers[step.result].as_ref()) {
                observer(step, result)?;
            }
            for &slot in step.reads.iter().chain([&step.result]) {
                if let Slot { source: Source::Computed { is_kept: false }, last_use, len, .. } = self.slots[slot]
                    && last_use == position
                {
                    workspace.free.extend(buffers[slot].take().filter(|_| !self.is_taped && len > 0));
                }
            }
        }
        device.enqueue(&work)?;
        let Some((Some(flags), messages)) = self.checks.as_ref().map(|(slot, all)| (&buffers[*slot], all)) else { return Ok(()) };
        let mut flag = 0u32;
        flags.read_raw(0, 1, bytemuck::bytes_of_mut(&mut flag))?;
        flag.checked_sub(1).map_or(Ok(()), |failed| Err(Error::Input(messages[failed as usize].clone())))
    }
}
