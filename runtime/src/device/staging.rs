//! Slices that a device cannot bind where they lie.
//!
//! Such a slice is copied to memory of its own before the dispatch, and back afterwards if it was written. So every
//! plan may go on assuming that its buffers are aligned.

use super::{Access, BoundBuffer, Buffer, Command, Device, GpuError, IndirectGrid, Launch, Memory, lock};
use dreamc_plan::Contract;
use std::sync::{Arc, Mutex, Weak};

/// The memory that dispatches use in turn, for as long as any command holds it.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<Weak<super::Block>>>);

/// The copies around one dispatch.
#[derive(Default)]
pub(super) struct Staged {
    pub before: Vec<Command>,
    pub after: Vec<Command>,
    slots: usize,
}

impl Staging {
    /// Points those of `buffers` that need it, and the `grid`, at copies.
    pub(super) fn stage(
        &self,
        device: &Device,
        launch: &Launch,
        contract: &Contract,
        buffers: &mut [BoundBuffer],
        grid: Option<&mut IndirectGrid>,
    ) -> Result<Staged, GpuError> {
        let mut staged = Staged::default();
        let is_misplaced = |view: &Buffer| {
            let alignment =
                || device.backend().binding_rules().alignment.max(view.element().packing().alignment);
            // A plan may touch element 0 even of an empty buffer, which here would be a neighbour's.
            view.bytes().start > 0 && !view.bytes().start.is_multiple_of(alignment())
                || view.is_empty() && view.allocation_bytes() > 0
        };
        let uses = || launch.buffers.iter().zip(&contract.buffers).enumerate();
        for (position, (view, usage)) in uses() {
            if usage.access == Access::Length || !is_misplaced(view) {
                continue;
            }
            let twins = || {
                uses().filter(|(_, (other, usage))| {
                    other.overlaps(view) && other.is_same_view(view) && usage.access != Access::Length
                })
            };
            match twins().next().filter(|&(first, _)| first < position) {
                Some((first, _)) => {
                    buffers[position] = BoundBuffer { len: buffers[position].len, ..buffers[first].clone() }
                }
                None => {
                    let is_written = twins().any(|(_, (_, usage))| usage.access.writes());
                    self.redirect(device, &mut buffers[position], is_written, &mut staged)?
                }
            }
        }
        if let Some((counts, grid)) = launch.grid.buffer().zip(grid)
            // Workgroups read it while others run.
            && (is_misplaced(counts) || uses().any(|(_, (view, usage))| !usage.readonly && view.identity() == counts.identity()))
        {
            self.redirect(device, &mut grid.threads, false, &mut staged)?;
        }
        Ok(staged)
    }

    fn redirect(
        &self,
        device: &Device,
        buffer: &mut BoundBuffer,
        is_written: bool,
        staged: &mut Staged,
    ) -> Result<(), GpuError> {
        let memory = self.slot(device, staged.slots, buffer.size.max(4).next_multiple_of(4))?;
        staged.slots += 1;
        let home = std::mem::replace(buffer, BoundBuffer { memory, offset: 0, ..*buffer });
        let copy = |from: &BoundBuffer, to: &BoundBuffer| Command::Copy {
            source: from.memory.clone(),
            source_offset: from.offset,
            destination: to.memory.clone(),
            destination_offset: to.offset,
            size: home.size,
        };
        if home.len > 0 && home.size > 0 {
            staged.before.push(copy(&home, buffer));
            staged.after.extend(is_written.then(|| copy(buffer, &home)));
        }
        Ok(())
    }

    fn slot(&self, device: &Device, position: usize, size: u64) -> Result<Memory, GpuError> {
        // Another thread may be using those of a guest, on another stream.
        if device.backend().is_guest() {
            return device.0.queue.allocate(size, false);
        }
        let mut slots = lock(&self.0);
        if slots.len() <= position {
            slots.resize(position + 1, Weak::new());
        }
        if let Some(memory) = slots[position].upgrade().filter(|memory| memory.size() >= size) {
            return Ok(memory);
        }
        let memory = device.0.queue.allocate(size, false)?;
        slots[position] = Arc::downgrade(&memory);
        Ok(memory)
    }
}
