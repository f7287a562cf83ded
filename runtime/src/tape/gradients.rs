//! The gradients of the program's allocations, while the sweep is among the steps that use them.
//!
//! Those of one allocation lie as its elements do, so views that overlap have gradients that overlap.

use super::ranges::{Bytes, hull, size};
use super::step::Placed;
use super::store::{Store, room};
use crate::device::{Buffer, GpuError};
use dreamc_autodiff::gradient_shape;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Gradients(FxHashMap<u64, Extent>);

/// The part of an allocation that has gradients.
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

impl Extent {
    fn scaled(&self, bytes: u64) -> u64 {
        bytes * self.strides.1 / self.strides.0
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
    /// Steps are noted from the last to the first.
    pub fn note_use(&mut self, view: &Buffer, step: usize, takes: bool) -> Result<(), GpuError> {
        let extent = self.0.entry(view.identity()).or_insert_with(|| {
            let (bytes, strides) = (view.bytes(), strides(view));
            Extent {
                bytes,
                strides,
                first: step,
                last: step,
                takers: 0,
                memory: None,
                latest: None,
                is_direct: false,
            }
        });
        let (own, theirs) = (extent.strides, view.device_bytes(1));
        if theirs != own.0 && own.1 * theirs != strides(view).1 * own.0 {
            return Err(GpuError::Validation(
                "one buffer on the tape is used both as `float16` and as wider numbers".into(),
            ));
        }
        (extent.bytes, extent.first) = (hull(&extent.bytes, &view.bytes()), step);
        extent.takers += usize::from(takes);
        Ok(())
    }

    pub fn extent(&mut self, view: &Buffer) -> &mut Extent {
        self.0.get_mut(&view.identity()).expect("its use was noted")
    }

    pub fn extents(&self) -> impl Iterator<Item = (u64, &Extent)> {
        self.0.iter().map(|(&allocation, extent)| (allocation, extent))
    }

    pub fn bytes_of(&self, view: &Buffer) -> u64 {
        room(self.0[&view.identity()].scaled(size(&view.bytes())))
    }

    pub fn is_direct(&self, view: &Buffer) -> bool {
        self.0[&view.identity()].is_direct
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
    pub fn free(&mut self, store: &mut Store, allocation: u64) {
        let memory = self.0.remove(&allocation).filter(|extent| !extent.is_direct).and_then(|it| it.memory);
        memory.into_iter().for_each(|memory| store.give_back(memory));
    }
}
