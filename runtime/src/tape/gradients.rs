//! The gradients of the program's allocations, while the sweep is among the steps that use them.
//!
//! Views that overlap share an extent, in which gradients lie as the elements do. Other views of the same allocation
//! have their own, so the slices of a long history take memory only in their turn.

use super::ranges::{Bytes, hull, size};
use super::step::Placed;
use super::store::{Store, room};
use crate::device::{Buffer, GpuError};
use dreamc_autodiff::gradient_shape;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// An allocation, and where one of its extents ends.
pub(super) type Key = (u64, u64);

#[derive(Default)]
pub(super) struct Gradients(BTreeMap<Key, Extent>);

/// A part of an allocation that has gradients.
pub(super) struct Extent {
    pub bytes: Bytes,
    /// The size of an element, and of its gradients.
    strides: (u64, u64),
    /// The first step that uses them, and the last.
    pub first: usize,
    pub last: usize,
    /// How many times they are read or cleared, rather than added to.
    pub takers: usize,
    memory: Option<Buffer>,
    /// The view that was asked for last, and its gradients.
    latest: Option<[Buffer; 2]>,
    /// Whether `memory` is the very buffer that `watch` was given.
    is_direct: bool,
}

fn strides(view: &Buffer) -> (u64, u64) {
    (view.device_bytes(1), gradient_shape(view.element()).packing().stride())
}

/// Those of the extents that `view` overlaps, and of any later ones in its allocation.
fn keys_from(view: &Buffer) -> RangeInclusive<Key> {
    (view.identity(), view.bytes().start + 1)..=(view.identity(), u64::MAX)
}

impl Extent {
    fn scaled(&self, bytes: u64) -> u64 {
        bytes * self.strides.1 / self.strides.0
    }

    /// Fails unless the gradients of `view` would lie as its own do.
    fn admit(&self, view: &Buffer) -> Result<(), GpuError> {
        let (own, theirs) = (self.strides, view.device_bytes(1));
        if theirs != own.0 && own.1 * theirs != strides(view).1 * own.0 {
            return Err(GpuError::Validation(
                "one buffer on the tape is used both as `float16` and as wider numbers".into(),
            ));
        }
        Ok(())
    }

    /// What the tape holds for them.
    pub fn held_bytes(&self) -> u64 {
        if self.is_direct { 0 } else { room(self.scaled(size(&self.bytes))) }
    }

    pub fn add_directly_to(&mut self, destination: &Buffer) {
        (self.memory, self.is_direct) = (Some(destination.clone()), true);
    }
}

impl Gradients {
    /// Steps are noted from the last to the first. `view` is not empty.
    pub fn note_use(&mut self, view: &Buffer, step: usize, takes: bool) -> Result<(), GpuError> {
        let (bytes, takers) = (view.bytes(), usize::from(takes));
        if let Some((_, extent)) = self.0.range_mut(keys_from(view)).next()
            && extent.bytes.start <= bytes.start
            && bytes.end <= extent.bytes.end
        {
            (extent.first, extent.takers) = (step, extent.takers + takers);
            return extent.admit(view);
        }
        let (strides, memory, latest) = (strides(view), None, None);
        let mut new =
            Extent { bytes, strides, first: step, last: step, takers, memory, latest, is_direct: false };
        while let Some((&key, old)) =
            self.0.range(keys_from(view)).next().filter(|(_, old)| old.bytes.start < view.bytes().end)
        {
            old.admit(view)?;
            (new.bytes, new.last) = (hull(&new.bytes, &old.bytes), new.last.max(old.last));
            new.takers += old.takers;
            self.0.remove(&key);
        }
        self.0.insert((view.identity(), new.bytes.end), new);
        Ok(())
    }

    pub fn extent(&mut self, view: &Buffer) -> &mut Extent {
        self.0.range_mut(keys_from(view)).next().expect("its use was noted").1
    }

    fn find(&self, view: &Buffer) -> &Extent {
        self.0.range(keys_from(view)).next().expect("its use was noted").1
    }

    pub fn extents(&self) -> impl Iterator<Item = (Key, &Extent)> {
        self.0.iter().map(|(&key, extent)| (key, extent))
    }

    pub fn bytes_of(&self, view: &Buffer) -> u64 {
        room(self.find(view).scaled(size(&view.bytes())))
    }

    pub fn is_direct(&self, view: &Buffer) -> bool {
        self.find(view).is_direct
    }

    /// They start as zeros.
    pub fn of(&mut self, store: &mut Store, view: &Buffer) -> Result<Buffer, GpuError> {
        let extent = self.extent(view);
        if let Some([known, gradients]) = &extent.latest
            && known.bytes() == view.bytes()
            && std::ptr::eq(known.element(), view.element())
        {
            return Ok(gradients.clone());
        }
        let memory = match &extent.memory {
            Some(memory) => memory.clone(),
            None => {
                let memory = store.take(extent.held_bytes())?;
                store.clear(&Placed::of(&memory), extent.held_bytes())?;
                extent.memory.insert(memory).clone()
            }
        };
        let offset = memory.bytes().start + extent.scaled(view.bytes().start - extent.bytes.start);
        let gradients = memory.view(&gradient_shape(view.element()), offset, view.len());
        extent.latest = Some([view.clone(), gradients.clone()]);
        Ok(gradients)
    }

    /// The sweep has passed the first step that uses them.
    pub fn free(&mut self, store: &mut Store, key: Key) {
        let memory = self.0.remove(&key).filter(|extent| !extent.is_direct).and_then(|it| it.memory);
        memory.into_iter().for_each(|memory| store.give_back(memory));
    }
}
