//! Work that may be submitted many times. From the second time on, it is not checked or lowered again.

use super::{Buffer, Command, Device, GpuError, Sequence, Work, lock};
use rustc_hash::FxHashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

#[derive(Default)]
pub struct List {
    work: Vec<Work>,
    has_run: AtomicBool,
    kept: Arc<Mutex<Option<Kept>>>,
}

struct Kept {
    sequence: Arc<Sequence>,
    /// Of the allocations that it uses.
    identities: FxHashSet<u64>,
    /// Last, so that it outlives the commands.
    device: Device,
}

/// The lists that have commands for one device.
#[derive(Default)]
pub(super) struct Lists(Mutex<Vec<Weak<Mutex<Option<Kept>>>>>);

impl Lists {
    /// Drops the commands that would keep a destroyed buffer's memory, and go on using it.
    pub fn forget(&self, identity: u64) {
        let lists: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        for kept in lists {
            lock(&kept).take_if(|kept| kept.identities.contains(&identity));
        }
    }
}

impl Clone for List {
    fn clone(&self) -> Self {
        Self { work: self.work.clone(), ..Self::default() }
    }
}

impl List {
    pub fn work(&self) -> &[Work] {
        &self.work
    }

    pub fn work_mut(&mut self) -> &mut Vec<Work> {
        if std::mem::take(self.has_run.get_mut()) {
            self.kept = Arc::default();
        }
        &mut self.work
    }

    pub(super) fn commands(&self, device: &Device) -> Result<Vec<Command>, GpuError> {
        if !self.has_run.swap(true, Ordering::Relaxed) {
            return device.commands(&self.work, &device.0.staging);
        }
        device.check()?;
        if let Some(kept) = lock(&self.kept).as_ref().filter(|kept| kept.device == *device) {
            return Ok(vec![Command::Repeat(kept.sequence.clone())]);
        }
        let commands = device.commands(&self.work, &device.0.staging)?;
        let sequence = Arc::new(Sequence { graph: device.backend().capture(&commands), commands });

        let mut lists = lock(&device.0.lists.0);
        lists.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(&self.kept));
        lists.push(Arc::downgrade(&self.kept));
        drop(lists);
        let (buffers, mut kept) = (|| self.work.iter().flat_map(Work::buffers), lock(&self.kept));
        // Another thread may have destroyed one meanwhile.
        if !buffers().any(Buffer::is_destroyed) {
            let identities = buffers().map(Buffer::identity).collect();
            *kept = Some(Kept { sequence: sequence.clone(), identities, device: device.clone() });
        }
        Ok(vec![Command::Repeat(sequence)])
    }
}
