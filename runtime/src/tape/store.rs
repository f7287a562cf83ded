//! The values that a tape knows of, and the memory in which it holds some of them.
//!
//! Whatever is asked of it, the store keeps within its bound: it drops what can be computed again, and then moves
//! values to host memory. So a poor schedule costs only time.
//!
//! A value is *pinned* if it cannot be computed again, so it is never dropped while a step may read it. One that the
//! store holds on the device is either *firm* or *loose*. When memory is short a loose one is dropped, since a replay
//! can bring it back. A firm one is only ever moved to the host: it is pinned, in a checkpoint, or about to be read.

use super::ranges::{Bytes, size};
use super::repeats::{Repeats, may_go_on};
use super::step::{Area, Piece, Placed};
use crate::device::{Buffer, Command, Device, GpuError, Work};
use dreamc_ir::{Scalar, Shape};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Commands are handed to the queue in batches of this many, or up to the second number within a loop.
const BATCH: usize = 64;
const LONGEST_BATCH: usize = 1024;
/// Spare buffers may always take this much, within the bound.
const SPARE_BYTES: u64 = 64 << 20;

/// Later values have larger ones.
pub(super) type Id = usize;

/// What some bytes of an allocation hold from one write to the next.
pub(super) struct Value {
    pub allocation: u64,
    pub bytes: Bytes,
    /// Itself, or the value of which it is what a write to some of the bytes left.
    pub root: Id,
    /// The step that wrote it, if it came from neither the host nor the time before the tape.
    pub producer: Option<usize>,
    pub last_read: Option<usize>,
    /// Whether a reverse reads it.
    pub is_needed: bool,
    /// Whether it is saved only for a checkpoint, even while there is room.
    pub is_cheap: bool,
    pub is_pinned: bool,
    pub place: Place,
}

pub(super) enum Place {
    /// In the program's own buffer, still.
    Home,
    Zero,
    Held(Buffer),
    Host(Vec<u8>),
    Gone,
}

pub(super) struct Store {
    pub device: Device,
    pub values: Vec<Value>,
    /// The program's allocations, for as long as it has them.
    pub homes: FxHashMap<u64, Buffer>,
    /// What a view lies on when only its length matters.
    pub nothing: Buffer,
    pub bound: u64,
    pub peak: u64,
    /// What the queue has reported since this was last taken.
    pub fault: Option<GpuError>,
    /// The bytes in use, and those of `spare`.
    used: u64,
    spare_bytes: u64,
    /// By size and identity.
    spare: BTreeMap<(u64, u64), Buffer>,
    loose: BTreeSet<Id>,
    firm: BTreeSet<Id>,
    firm_bytes: u64,
    /// The values and the memory of the command that is being made.
    busy: Vec<Id>,
    lent: Vec<Buffer>,
    commands: Vec<Command>,
    repeats: Repeats,
}

/// The memory that so many bytes take.
pub(super) fn room(bytes: u64) -> u64 {
    bytes.next_multiple_of(4)
}

impl Store {
    pub fn new(device: &Device, bound: u64) -> Result<Self, GpuError> {
        Ok(Self {
            nothing: device.allocate_dirty(&Shape::Scalar(Scalar::U32), 1)?,
            device: device.clone(),
            values: Vec::new(),
            homes: FxHashMap::default(),
            bound,
            peak: 0,
            fault: None,
            used: 0,
            spare_bytes: 0,
            spare: BTreeMap::new(),
            loose: BTreeSet::new(),
            firm: BTreeSet::new(),
            firm_bytes: 0,
            busy: Vec::new(),
            lent: Vec::new(),
            commands: Vec::new(),
            repeats: Repeats::default(),
        })
    }

    pub fn add(&mut self, allocation: u64, bytes: Bytes, producer: Option<usize>, place: Place) -> Id {
        let (root, is_pinned) = (self.values.len(), producer.is_none());
        self.values.push(Value {
            allocation,
            bytes,
            root,
            producer,
            last_read: None,
            is_needed: false,
            is_cheap: false,
            is_pinned,
            place,
        });
        root
    }

    /// A value that is in none of the program's buffers, on memory from [`Self::take`].
    pub fn adopt(&mut self, memory: Buffer) -> Id {
        let id = self.add(0, memory.bytes(), None, Place::Gone);
        self.hold(id, memory);
        id
    }

    pub fn bytes_of(&self, id: Id) -> u64 {
        room(size(&self.values[id].bytes))
    }

    pub fn used_bytes(&self) -> u64 {
        self.used
    }

    pub fn firm_bytes(&self) -> u64 {
        self.firm_bytes
    }

    /// The value that has the bytes of `piece`, or that would have to be computed for them.
    pub fn source(&self, piece: &Piece) -> Id {
        if self.is_gone(piece.value) { self.values[piece.value].root } else { piece.value }
    }

    pub fn is_gone(&self, id: Id) -> bool {
        matches!(self.values[id].place, Place::Gone)
    }

    /// Memory that may hold anything. It counts until it is given back.
    pub fn take(&mut self, bytes: u64) -> Result<Buffer, GpuError> {
        self.take_for(bytes, false)
    }

    /// A value that `is_passing` gets the oldest spare, so that the commands of a replay repeat.
    pub fn take_for(&mut self, bytes: u64, is_passing: bool) -> Result<Buffer, GpuError> {
        let bytes = room(bytes);
        loop {
            let mut spares = self.spare.range((bytes, 0)..=(bytes, u64::MAX)).map(|(&key, _)| key);
            let key = if is_passing { spares.next() } else { spares.next_back() };
            if let Some(memory) = key.and_then(|key| self.spare.remove(&key)) {
                self.spare_bytes -= bytes;
                self.used += bytes;
                return Ok(memory);
            }
            // Spares of other sizes may never be wanted again.
            let has_surplus = self.spare_bytes > self.used.max(SPARE_BYTES);
            if (has_surplus || self.used + self.spare_bytes + bytes > self.bound) && self.shrink()? {
                continue;
            }
            match self.device.allocate_dirty(&Shape::Scalar(Scalar::U32), (bytes / 4) as usize) {
                Ok(memory) => {
                    self.count(bytes);
                    return Ok(memory);
                }
                // The device has less room than the bound allows.
                Err(GpuError::OutOfMemory(_)) if self.shrink()? => {
                    self.bound = self.bound.min(self.used + self.spare_bytes + bytes);
                    self.flush()?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes room for what `work` allocates by itself, and counts that while it runs.
    pub fn with_room<T>(
        &mut self,
        bytes: u64,
        work: impl FnOnce(&mut Self) -> Result<T, GpuError>,
    ) -> Result<T, GpuError> {
        self.claim(bytes)?;
        let outcome = work(self);
        self.used -= bytes;
        outcome
    }

    /// Makes room for memory that comes from elsewhere.
    fn claim(&mut self, bytes: u64) -> Result<(), GpuError> {
        while self.used + self.spare_bytes + bytes > self.bound && self.shrink()? {}
        self.count(bytes);
        Ok(())
    }

    fn count(&mut self, bytes: u64) {
        self.used += bytes;
        self.peak = self.peak.max(self.used + self.spare_bytes);
    }

    /// [`Self::take`], until [`Self::end_command`].
    pub fn lend(&mut self, bytes: u64) -> Result<Buffer, GpuError> {
        let memory = self.take(bytes)?;
        self.lent.push(memory.clone());
        Ok(memory)
    }

    pub fn give_back(&mut self, memory: Buffer) {
        let bytes = memory.allocation_bytes();
        self.used -= bytes;
        self.spare_bytes += bytes;
        self.spare.insert((bytes, memory.identity()), memory);
    }

    pub fn forget_home(&mut self, allocation: u64) {
        self.homes.remove(&allocation);
        self.repeats.forget(allocation);
    }

    /// Lets go of whatever is missed least. False if there is nothing.
    fn shrink(&mut self) -> Result<bool, GpuError> {
        if let Some(((bytes, identity), _)) = self.spare.pop_last() {
            self.spare_bytes -= bytes;
            self.repeats.forget(identity);
            return Ok(true);
        }
        if self.drop_oldest() {
            return Ok(true);
        }
        let oldest = self.firm.iter().copied().find(|id| !self.busy.contains(id));
        oldest.map_or(Ok(false), |id| self.spill(id).map(|()| true))
    }

    /// Drops the loose value that the sweep will reach last. False if there is none.
    pub fn drop_oldest(&mut self) -> bool {
        self.loose.first().copied().map(|id| self.release(id)).is_some()
    }

    /// Holds a value that is at home. If its allocation `is_dropped` and holds nothing else, that needs no copy.
    pub fn save(&mut self, id: Id, is_dropped: bool) -> Result<(), GpuError> {
        let (value, bytes) = (&self.values[id], self.bytes_of(id));
        let (home, len) = (
            Placed { memory: self.homes[&value.allocation].clone(), offset: value.bytes.start },
            size(&value.bytes),
        );
        let memory = if is_dropped && len == bytes && len == home.memory.allocation_bytes() {
            self.claim(bytes)?;
            home.memory.view(&Shape::Scalar(Scalar::U32), 0, (bytes / 4) as usize)
        } else {
            let memory = self.take(bytes)?;
            self.copy(&home, &Placed::of(&memory), len).map(|()| memory)?
        };
        self.hold(id, memory);
        Ok(())
    }

    /// `memory` is from [`Self::take`]. The value is firm.
    pub fn hold(&mut self, id: Id, memory: Buffer) {
        self.values[id].place = Place::Held(memory);
        self.firm.insert(id);
        self.firm_bytes += self.bytes_of(id);
    }

    pub fn set_firm(&mut self, id: Id, is_firm: bool) {
        if is_firm && self.loose.remove(&id) {
            self.firm.insert(id);
            self.firm_bytes += self.bytes_of(id);
        } else if !is_firm && self.firm.remove(&id) {
            self.loose.insert(id);
            self.firm_bytes -= self.bytes_of(id);
        }
    }

    /// Leaves the value gone, and gives the memory that held it, if any.
    pub fn vacate(&mut self, id: Id) -> Option<Buffer> {
        if self.firm.remove(&id) {
            self.firm_bytes -= self.bytes_of(id);
        }
        self.loose.remove(&id);
        match std::mem::replace(&mut self.values[id].place, Place::Gone) {
            Place::Held(memory) => Some(memory),
            _ => None,
        }
    }

    pub fn release(&mut self, id: Id) {
        self.vacate(id).into_iter().for_each(|memory| self.give_back(memory));
    }

    /// Moves a value that is at home or held to host memory. It waits.
    pub fn spill(&mut self, id: Id) -> Result<(), GpuError> {
        if !matches!(self.values[id].place, Place::Host(_)) {
            let bytes = self.download(id)?;
            self.release(id);
            self.values[id].place = Place::Host(bytes);
        }
        Ok(())
    }

    /// The bytes of a value that is not gone. It waits.
    pub fn download(&mut self, id: Id) -> Result<Vec<u8>, GpuError> {
        let value = &self.values[id];
        let len = size(&value.bytes);
        match &value.place {
            Place::Host(bytes) => Ok(bytes.clone()),
            Place::Zero => Ok(vec![0; len as usize]),
            _ => {
                let place = self.locate(&Piece { value: id, bytes: value.bytes.clone() })?;
                self.read(&place.expect("it is not zero"), len)
            }
        }
    }

    /// Where a piece is on the device, unless it is all zeros. It stays there until [`Self::end_command`].
    pub fn locate(&mut self, piece: &Piece) -> Result<Option<Placed>, GpuError> {
        let id = self.source(piece);
        let offset = piece.bytes.start - self.values[id].bytes.start;
        if let Place::Host(bytes) = &mut self.values[id].place {
            let bytes = std::mem::take(bytes);
            let memory = self.take(bytes.len() as u64)?;
            self.write(&Placed { memory: memory.clone(), offset: 0 }, bytes)?;
            self.hold(id, memory);
        }
        let value = &self.values[id];
        Ok(match &value.place {
            Place::Home => {
                Some(Placed { memory: self.homes[&value.allocation].clone(), offset: piece.bytes.start })
            }
            Place::Held(memory) => Some(Placed { memory: memory.clone(), offset }),
            Place::Zero => None,
            Place::Host(_) | Place::Gone => return Err(lost_value()),
        })
    }

    /// Keeps the old values of these areas on the device until [`Self::end_command`].
    pub fn begin_command<'a>(&mut self, pieces: impl Iterator<Item = &'a Piece>) {
        for piece in pieces {
            let id = self.source(piece);
            self.set_firm(id, true);
            self.busy.push(id);
        }
    }

    pub fn end_command(&mut self) -> Result<(), GpuError> {
        self.busy.clear();
        while let Some(memory) = self.lent.pop() {
            self.give_back(memory);
        }
        let count = self.commands.len();
        if count < BATCH || count < LONGEST_BATCH && may_go_on(&self.commands) {
            Ok(())
        } else {
            self.flush()
        }
    }

    /// Whether the old values of `area` can be read where they are, and need not be put together.
    pub fn is_in_one_place(&self, area: &Area) -> bool {
        let place = |piece: &Piece| &self.values[piece.value].place;
        match &area.before[..] {
            [only] => !matches!(place(only), Place::Zero),
            pieces => pieces.iter().all(|piece| matches!(place(piece), Place::Home)),
        }
    }

    /// The old values of `area`, to be read.
    pub fn old(&mut self, area: &Area) -> Result<Placed, GpuError> {
        if self.is_in_one_place(area) {
            return self.locate(&area.before[0])?.ok_or_else(lost_value);
        }
        let memory = self.lend(size(&area.bytes))?;
        self.fill(area, &memory)?;
        Ok(Placed { memory, offset: 0 })
    }

    /// Copies the old values of `area`.
    pub fn fill(&mut self, area: &Area, memory: &Buffer) -> Result<(), GpuError> {
        area.before.iter().try_for_each(|piece| {
            let to = Placed { memory: memory.clone(), offset: piece.bytes.start - area.bytes.start };
            match self.locate(piece)? {
                Some(from) => self.copy(&from, &to, size(&piece.bytes)),
                None => self.clear(&to, size(&piece.bytes)),
            }
        })
    }

    pub fn copy(&mut self, from: &Placed, to: &Placed, size: u64) -> Result<(), GpuError> {
        let (source, destination) = (from.memory.memory()?, to.memory.memory()?);
        self.device.backend().permit(&source, false).and(self.device.backend().permit(&destination, true))?;
        let (source_offset, destination_offset) = (from.offset, to.offset);
        self.commands.push(Command::Copy { source, source_offset, destination, destination_offset, size });
        Ok(())
    }

    pub fn clear(&mut self, to: &Placed, size: u64) -> Result<(), GpuError> {
        let memory = to.memory.memory()?;
        self.commands.push(Command::Clear { memory, offset: to.offset, size, is_allocation: false });
        Ok(())
    }

    pub fn write(&mut self, to: &Placed, bytes: Vec<u8>) -> Result<(), GpuError> {
        self.commands.push(Command::Write { memory: to.memory.memory()?, offset: to.offset, bytes });
        Ok(())
    }

    /// It waits.
    pub fn read(&mut self, from: &Placed, size: u64) -> Result<Vec<u8>, GpuError> {
        let (mut bytes, halves) = (vec![0; size as usize], size as usize / 2);
        let view = from.memory.view(&Shape::Scalar(Scalar::F16), from.offset, halves);
        self.device.backend().permit(&view.memory()?, false)?;
        self.flush()?;
        view.read_raw(0, halves, &mut bytes).inspect_err(|error| self.fault = Some(error.clone()))?;
        Ok(bytes)
    }

    pub fn run(&mut self, work: &Work) -> Result<(), GpuError> {
        self.device.lower(work, &mut self.commands)
    }

    pub fn flush(&mut self) -> Result<(), GpuError> {
        let commands = self.take_commands();
        self.device.push(commands).inspect_err(|error| self.fault = Some(error.clone()))
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        self.repeats.fold(&self.device, std::mem::take(&mut self.commands))
    }
}

impl Placed {
    pub fn of(view: &Buffer) -> Self {
        Self { memory: view.clone(), offset: view.bytes().start }
    }
}

pub(super) fn lost_value() -> GpuError {
    GpuError::Validation(
        "internal error: the tape has lost a value that it needs; this is a fault in dreamc".into(),
    )
}
