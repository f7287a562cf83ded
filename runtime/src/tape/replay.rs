//! Computes again the values that a reverse reads and the tape did not keep, in the tape's own memory.

use super::binomial::{first_stretch, least_slots};
use super::ranges::size;
use super::route::written_bytes;
use super::step::{Piece, Placed, Step, moved};
use super::store::{Id, Store, lost_value};
use crate::device::GpuError;
use smallvec::SmallVec;

/// A value that is gone, and that the steps up to the target read.
struct Want {
    written: usize,
    last_read: usize,
    /// The last step whose reverse reads it.
    last_need: Option<usize>,
    /// Whether it is held after the replay. If not, it is dropped after so many more uses.
    is_kept: bool,
    uses: usize,
}

/// By how far each value's id is below `end`. The values of a stretch have nearly consecutive ones.
struct Wants {
    end: Id,
    slots: Vec<Option<Want>>,
}

impl Wants {
    fn get(&self, id: Id) -> Option<&Want> {
        self.slots.get(self.end.checked_sub(id + 1)?)?.as_ref()
    }

    fn get_mut(&mut self, id: Id) -> Option<&mut Want> {
        self.slots.get_mut(self.end.checked_sub(id + 1)?)?.as_mut()
    }

    fn slot(&mut self, id: Id) -> &mut Option<Want> {
        self.slots.resize_with(self.slots.len().max(self.end - id), || None);
        &mut self.slots[self.end - id - 1]
    }

    fn iter(&self) -> impl Iterator<Item = (Id, &Want)> {
        (0..self.end).rev().zip(&self.slots).filter_map(|(id, want)| Some((id, want.as_ref()?)))
    }

    /// Whether it is kept, or a step that is yet to be replayed reads it.
    fn is_used(&self, id: Id) -> bool {
        self.get(id).is_some_and(|want| want.is_kept || want.uses > 0)
    }
}

/// The steps from the latest checkpoint to the one whose reverse is next.
struct Stretch {
    start: usize,
    target: usize,
    wants: Wants,
}

/// Brings back what the reverse of step `target` reads, and with it what best serves the reverses before that.
/// `gradient_bytes` and `scratch_bytes` of the store's bound are not free for that.
pub(super) fn restore(
    steps: &[Step],
    store: &mut Store,
    target: usize,
    (gradient_bytes, scratch_bytes): (u64, u64),
) -> Result<(), GpuError> {
    if !steps[target].saved().flat_map(|area| &area.before).any(|piece| store.is_gone(store.source(piece))) {
        return Ok(());
    }
    let mut stretch = Stretch::find(steps, store, target)?;
    stretch.choose(steps, store, gradient_bytes, scratch_bytes);

    // Only what leads to the kept values is run. The others are counted, to be dropped after their last use.
    let (Stretch { start, mut wants, .. }, mut replayed) = (stretch, Vec::new());
    for step in steps[start..target].iter().rev() {
        if outputs(step).any(|id| wants.is_used(id)) {
            for piece in step.inputs() {
                wants
                    .get_mut(store.source(piece))
                    .into_iter()
                    .for_each(|want| want.uses += usize::from(!want.is_kept));
            }
            replayed.push(step);
        }
    }
    replayed.into_iter().rev().try_for_each(|step| replay(step, store, &mut wants))
}

fn outputs(step: &Step) -> impl Iterator<Item = Id> {
    step.areas.iter().filter_map(|area| area.after)
}

impl Stretch {
    /// What it starts from is made firm.
    fn find(steps: &[Step], store: &mut Store, target: usize) -> Result<Self, GpuError> {
        let end = steps[..target].iter().rev().find_map(|step| outputs(step).max()).map_or(0, |id| id + 1);
        let (mut this, mut open) =
            (Self { start: target, target, wants: Wants { end, slots: Vec::new() } }, 0);
        loop {
            let step = &steps[this.start];
            let made = outputs(step).filter(|&id| this.wants.get(id).is_some()).count();
            open -= made;
            for area in step.areas.iter().filter(|area| area.is_saved || made > 0) {
                for piece in &area.before {
                    open += usize::from(this.want(store, piece, area.is_saved, made > 0)?);
                }
            }
            if open == 0 {
                return Ok(this);
            }
            this.start = this.start.checked_sub(1).ok_or_else(lost_value)?;
        }
    }

    /// The step at `start` reads `piece`. Gives whether that is one more value to compute.
    fn want(
        &mut self,
        store: &mut Store,
        piece: &Piece,
        is_need: bool,
        is_run: bool,
    ) -> Result<bool, GpuError> {
        let (id, time) = (store.source(piece), self.start);
        if !store.is_gone(id) {
            if is_run || time == self.target {
                store.set_firm(id, true);
            }
            return Ok(false);
        }
        let value = &store.values[id];
        let written = value.producer.filter(|_| !value.is_pinned).ok_or_else(lost_value)?;
        let slot = self.wants.slot(id);
        let is_new = slot.is_none();
        let want =
            slot.get_or_insert(Want { written, last_read: time, last_need: None, is_kept: false, uses: 0 });
        want.last_need = want.last_need.or(is_need.then_some(time));
        Ok(is_new)
    }

    /// Marks the values to keep: some checkpoints, and what the last reverses read.
    fn choose(&mut self, steps: &[Step], store: &Store, gradient_bytes: u64, scratch_bytes: u64) {
        // From `start` on: the bytes of a checkpoint before each step, and what the reverses from there on read.
        let end = self.target - self.start;
        let (mut cuts, mut tails) = (vec![0u64; end + 2], vec![0u64; end + 2]);
        for (id, want) in self.wants.iter() {
            let (bytes, first, past) =
                (store.bytes_of(id), want.written + 1 - self.start, want.last_read + 1 - self.start);
            (cuts[first], cuts[past]) = (cuts[first].wrapping_add(bytes), cuts[past].wrapping_sub(bytes));
            want.last_need.into_iter().for_each(|time| tails[time - self.start] += bytes);
        }
        for at in 0..=end {
            cuts[at + 1] = cuts[at + 1].wrapping_add(cuts[at]);
        }
        let mut typical: Vec<u64> = (0..=end).filter(|&at| tails[at] > 0).map(|at| cuts[at]).collect();
        let middle = typical.len() / 2;
        let unit = (*typical.select_nth_unstable(middle).1).max(1);
        for at in (0..=end).rev() {
            tails[at] += tails[at + 1];
        }

        let running = (0..end).map(|at| cuts[at] + written_bytes(&steps[self.start + at])).max().unwrap_or(0);
        let taken = store.firm_bytes() + gradient_bytes + running.max(scratch_bytes);
        let units = |bytes: u64| bytes as f64 / unit as f64;
        let mut free = store.bound.saturating_sub(taken).max(least_slots(units(tails[0])) * unit);
        let first_with_at_most = |bytes: u64| tails.partition_point(|&tail| tail > bytes);
        let (mut checkpoints, mut last) = (Vec::new(), 0);
        while tails[last] > free {
            let stretch = first_stretch(units(tails[last]), free / unit) * unit as f64;
            let rest = tails[last].saturating_sub(stretch as u64);
            // Nearby, a checkpoint may be much smaller: between two steps of a simulation, rather than within one.
            let best = first_with_at_most(rest);
            let nearby = first_with_at_most(rest + unit).max(last + 1)
                ..=first_with_at_most(rest.saturating_sub(unit)).min(end);
            let Some(at) = nearby.min_by_key(|&at| ((8 * cuts[at] + unit / 2) / unit, at.abs_diff(best)))
            else {
                break;
            };
            if tails[at] <= free || cuts[at] > free {
                break;
            }
            checkpoints.push(self.start + at);
            (free, last) = (free - cuts[at], at);
        }
        let tail = self.start + first_with_at_most(free).clamp(last, end);
        let is_kept = |want: &Want| {
            let next = checkpoints.get(checkpoints.partition_point(|&time| time <= want.written));
            want.last_need.is_some_and(|time| time >= tail)
                || next.is_some_and(|&time| time <= want.last_read)
        };
        self.wants.slots.iter_mut().flatten().for_each(|want| want.is_kept = is_kept(want));
    }
}

fn replay(step: &Step, store: &mut Store, wants: &mut Wants) -> Result<(), GpuError> {
    store.begin_command(step.inputs());
    let sources: SmallVec<[Id; 8]> = step.inputs().map(|piece| store.source(piece)).collect();
    let (mut places, mut made) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 4]>::new());
    for area in &step.areas {
        let Some(after) = area.after else {
            places.push(Some(store.old(area)?));
            continue;
        };
        // A value that nothing else will read is changed where it lies.
        let spent = match &area.before[..] {
            [only] => Some(store.source(only)).filter(|&id| {
                wants.get(id).is_some_and(|want| want.uses == 1) && store.values[id].bytes == area.bytes
            }),
            _ => None,
        };
        let memory = match spent {
            Some(id) => store.locate(&area.before[0]).map(|_| store.vacate(id))?.ok_or_else(lost_value)?,
            None => {
                let memory =
                    store.take_for(size(&area.bytes), !wants.get(after).is_some_and(|want| want.is_kept))?;
                store.fill(area, &memory).map(|()| memory)?
            }
        };
        places.push(Some(Placed::of(&memory)));
        made.push((after, memory));
    }
    let nothing = store.nothing.clone();
    for part in step.work.iter().flat_map(|work| work.parts()) {
        store.run(&moved(part, &mut |view| step.relocate(view, &places, &nothing))?)?;
    }
    for id in sources {
        if let Some(want) = wants.get_mut(id).filter(|want| want.uses > 0) {
            want.uses -= 1;
            if want.uses == 0 {
                store.release(id);
            }
        }
    }
    for (id, memory) in made {
        match store.is_gone(id) && wants.is_used(id) {
            true => store.hold(id, memory),
            false => store.give_back(memory),
        }
    }
    store.end_command()
}
