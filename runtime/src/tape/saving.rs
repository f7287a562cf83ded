//! Which values a tape saves as they are about to be overwritten.
//!
//! At first it saves all that a reverse reads. Once its memory is full, it saves checkpoints instead. A checkpoint is
//! only a time: a value is saved for it if it was written before that time, and read at it or later.

use super::binomial::Online;
use super::store::{Id, Place, Store};
use crate::device::GpuError;
use std::collections::{BTreeMap, VecDeque};

/// The time of a step that touches no more than this is that of launching it, and a copy would double that.
const SMALL_BYTES: u64 = 32 << 10;
/// So in a long run of such steps, only a checkpoint is saved for each stretch of this many.
const SMALL_STRETCH: usize = 256;

#[derive(Default)]
pub(super) struct Saving {
    is_full: bool,
    /// Those whose reverses read old values, since the last step that was not small.
    small_steps: usize,
    schedule: Online,
    checkpoints: BTreeMap<usize, Checkpoint>,
    /// What reverses read of the steps since the latest checkpoint, in bytes.
    needed_since: u64,
    /// The pinned values that are on the device, oldest first.
    pinned: VecDeque<Id>,
    pinned_bytes: u64,
}

#[derive(Default)]
struct Checkpoint {
    values: Vec<Id>,
    bytes: u64,
}

impl Saving {
    /// Step number `time` is next. It touches so many bytes, of which its reverse is the first to read `needed`.
    /// Gives whether what it writes is cheaper to compute again than to save.
    pub fn note_step(&mut self, time: usize, touched: u64, needed: u64) -> bool {
        self.small_steps =
            if touched <= SMALL_BYTES { self.small_steps + usize::from(needed > 0) } else { 0 };
        if needed > 0 {
            // The latest are not complete, since not all of their values have been overwritten yet.
            let unit = || self.checkpoints.values().rev().take(3).map(|it| it.bytes).max().unwrap_or(0);
            if self.is_full && self.needed_since >= unit()
                || self.small_steps > 0 && self.small_steps.is_multiple_of(SMALL_STRETCH)
            {
                self.checkpoints.insert(time, Checkpoint::default());
                self.schedule.add(time);
                self.needed_since = 0;
            }
            self.needed_since += needed;
        }
        self.small_steps >= SMALL_STRETCH
    }

    fn checkpoint_of(&mut self, store: &Store, id: Id) -> Option<&mut Checkpoint> {
        let (written, read) = store.values[id].producer.zip(store.values[id].last_read)?;
        self.checkpoints.range_mut(written + 1..read + 1).next_back().map(|(_, checkpoint)| checkpoint)
    }

    pub fn wants(&mut self, store: &Store, id: Id) -> bool {
        let value = &store.values[id];
        value.last_read.is_some()
            && (value.is_pinned
                || value.is_needed && !value.is_cheap && !self.is_full
                || self.checkpoint_of(store, id).is_some())
    }

    /// Takes a value from its home, if it is wanted and there is room for it within `budget`.
    pub fn save(&mut self, store: &mut Store, id: Id, budget: u64, is_dropped: bool) -> Result<(), GpuError> {
        let (bytes, is_pinned) = (store.bytes_of(id), store.values[id].is_pinned);
        let mut fits = true;
        while store.used_bytes() + bytes > budget && self.wants(store, id) {
            self.is_full = true;
            if bytes > budget || self.wants(store, id) && !self.make_room(store, budget)? {
                fits = false;
                break;
            }
        }
        if !fits && is_pinned {
            return store.spill(id);
        }
        if !fits || !self.wants(store, id) {
            store.values[id].place = Place::Gone;
            return Ok(());
        }
        store.save(id, is_dropped)?;
        if is_pinned {
            self.note_pinned(store, id)
        } else {
            self.assign(store, id)
        }
        Ok(())
    }

    pub fn note_pinned(&mut self, store: &Store, id: Id) {
        self.pinned.push_back(id);
        self.pinned_bytes += store.bytes_of(id);
    }

    /// Gives a held value to a checkpoint, or else keeps it only while there is room.
    fn assign(&mut self, store: &mut Store, id: Id) {
        if let Some(checkpoint) = self.checkpoint_of(store, id) {
            checkpoint.values.push(id);
            checkpoint.bytes += store.bytes_of(id);
        } else if store.values[id].is_needed {
            store.set_firm(id, false);
        } else {
            store.release(id);
        }
    }

    /// False if there is nothing more to give up.
    fn make_room(&mut self, store: &mut Store, budget: u64) -> Result<bool, GpuError> {
        if store.drop_oldest() {
            return Ok(true);
        }
        // Pinned values may be as many as the steps, and must not crowd the checkpoints out.
        if self.pinned_bytes <= budget / 4
            && let Some(checkpoint) = self.schedule.thin().and_then(|time| self.checkpoints.remove(&time))
        {
            checkpoint.values.into_iter().for_each(|id| self.assign(store, id));
            return Ok(true);
        }
        let Some(id) = self.pinned.pop_front() else { return Ok(false) };
        self.pinned_bytes -= store.bytes_of(id);
        store.spill(id).map(|()| true)
    }
}
