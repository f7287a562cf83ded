//! Follows the commands of a device, and the values that each reads and writes.

use super::activity::Activities;
use super::areas::Touched;
use super::ranges::{Bytes, Ranges, overlap, size};
use super::recipes::{Recipe, Recipes};
use super::saving::Saving;
use super::step::{Area, Piece, Pieces, Step};
use super::store::{Id, Place, Store, Value};
use crate::device::{Buffer, Command, Device, GpuError, Grid, Launch, Work, lock};
use dreamc_ir::LayerShape;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A view that is read again and again in more pieces than this becomes one value.
const MOST_PIECES: usize = 16;
const SCATTERED_READS: usize = 8;

pub(super) struct Recorder {
    pub store: Store,
    pub steps: Vec<Step>,
    /// Why nothing more is recorded.
    pub failure: Option<GpuError>,
    /// The most memory that recording one command took.
    pub least_bytes: u64,
    /// The first step that is one of the user's shaders, and might give other values if it ran again.
    pub unrepeatable: Option<usize>,
    pub(super) saving: Saving,
    activities: Activities,
    recipes: Recipes,
    allocations: FxHashMap<u64, Allocation>,
    /// The most bytes that one step wrote.
    largest_step: u64,
    /// For each buffer of gradients that `watch` was given, the latest such step.
    watches: FxHashMap<(u64, Bytes), usize>,
    /// The steps of `watch` that are for a layer.
    pub layers: FxHashMap<usize, LayerShape>,
}

/// One that the program still has.
struct Allocation {
    stand_in: Buffer,
    /// Each run is all of its value. Bytes that the tape has not yet seen have none.
    contents: Ranges<Id>,
    /// The latest step that detached each byte.
    detached: Ranges<usize>,
    /// How many pieces have been read of it in views that had too many.
    scattered: usize,
    /// Whether it was made while the tape was open.
    is_new: bool,
}

type Ids = SmallVec<[Id; 4]>;

/// `view` with no memory. An allocation that is new to the tape is added to the two maps.
fn stand_in(
    allocations: &mut FxHashMap<u64, Allocation>,
    homes: &mut FxHashMap<u64, Buffer>,
    view: &Buffer,
) -> Buffer {
    let allocation = allocations.entry(view.identity()).or_insert_with(|| {
        let [home, stand_in] = view.for_tape();
        homes.insert(view.identity(), home);
        Allocation {
            stand_in,
            contents: Ranges::default(),
            detached: Ranges::default(),
            scattered: 0,
            is_new: false,
        }
    });
    view.moved(&allocation.stand_in, view.bytes().start)
}

impl Recorder {
    pub fn new(device: &Device, bound: u64) -> Result<Self, GpuError> {
        Ok(Self {
            store: Store::new(device, bound)?,
            steps: Vec::new(),
            failure: None,
            least_bytes: 0,
            unrepeatable: None,
            saving: Saving::default(),
            activities: Activities::default(),
            recipes: Recipes::default(),
            allocations: FxHashMap::default(),
            largest_step: 0,
            watches: FxHashMap::default(),
            layers: FxHashMap::default(),
        })
    }

    /// Does `record`, unless the tape has failed, and gives the commands that must come before any others.
    /// What goes wrong with the tape is kept for `backward`, and what goes wrong with the device is returned too.
    pub fn attempt(
        &mut self,
        record: impl FnOnce(&mut Self) -> Result<(), GpuError>,
    ) -> Result<Vec<Command>, GpuError> {
        let released = std::mem::take(&mut *lock(&self.store.device.tapes().released));
        self.failure = self.failure.take().or_else(|| lock(&self.store.device.tapes().fault).take());
        if self.failure.is_none() {
            self.failure =
                released.into_iter().try_for_each(|it| self.release(it)).and_then(|()| record(self)).err();
        }
        let commands = self.store.take_commands();
        self.store.fault.take().map_or(Ok(commands), Err)
    }

    /// Gives the commands for `work`, which are `validated` if the tape need put nothing between them.
    pub fn admit(&mut self, work: &[Work], validated: Vec<Command>) -> Result<Vec<Command>, GpuError> {
        let mut done = 0;
        let mut commands = self.attempt(|this| {
            let catch_up = |store: &mut Store, done: &mut usize, end: usize| {
                work[*done..end].iter().try_for_each(|part| store.run(part).map(|()| *done += 1))
            };
            for (position, part) in work.iter().enumerate() {
                let (overwritten, is_logged) = this.note(part)?;
                if !overwritten.is_empty() || is_logged {
                    catch_up(&mut this.store, &mut done, position)?;
                    this.save(overwritten)?;
                    done += usize::from(is_logged && this.log(part)?);
                    this.store.end_command()?;
                }
            }
            if done > 0 { catch_up(&mut this.store, &mut done, work.len()) } else { Ok(()) }
        })?;
        if done == 0 && commands.is_empty() {
            return Ok(validated);
        } else if done == 0 {
            commands.extend(validated);
        } else {
            // Only if the tape has failed is any left.
            work[done..].iter().try_for_each(|part| self.store.device.lower(part, &mut commands))?;
        }
        Ok(commands)
    }

    pub fn note_allocation(&mut self, buffer: &Buffer) -> Result<(), GpuError> {
        self.stand_in(buffer);
        self.allocation(buffer.identity()).is_new = true;
        let overwritten = self.overwrite(buffer, Place::Zero);
        self.save(overwritten)
    }

    /// The host is about to write all of `view`.
    pub fn note_write(&mut self, view: &Buffer) -> Result<(), GpuError> {
        let overwritten = self.overwrite(view, Place::Home);
        self.save(overwritten)
    }

    /// For a part of a `layer`'s gradients, `buffer` says only where those lie: its values are all over the packed buffer.
    pub fn watch(&mut self, buffer: &Buffer, gradients: &Buffer, layer: Option<(&Buffer, LayerShape)>) {
        let view = self.stand_in(buffer);
        let (key, time) = ((gradients.identity(), gradients.bytes()), self.steps.len());
        let area = self.read_area(layer.map_or(&view, |layer| layer.0));
        let is_repeated = self.watches.get(&key).is_some_and(|&earlier| {
            let mut detached = self.allocations[&view.identity()].detached.overlapping(&area.bytes);
            self.steps[earlier].areas[0].before == area.before && detached.all(|(_, time)| time < earlier)
        });
        if !is_repeated {
            self.watches.insert(key, time);
            self.layers.extend(layer.map(|layer| (time, layer.1)));
            area.before.iter().for_each(|piece| self.store.values[piece.value].last_read = Some(time));
            let undo = self.activities.watch(&view, gradients.clone());
            self.steps.push(Step { areas: vec![area], undo: undo.into(), ..Step::default() });
        }
    }

    pub fn detach(&mut self, buffer: &Buffer) {
        let view = self.stand_in(buffer);
        let (undo, time) = (self.activities.cut(&view), self.steps.len());
        let area = self.read_area(&view);
        self.allocation(view.identity()).detached.set(view.bytes(), Some(time));
        // Finite differences must hold these values still.
        area.before.iter().for_each(|piece| self.store.values[piece.value].last_read = Some(time));
        self.steps.push(Step { areas: vec![area], undo: undo.into(), ..Step::default() });
    }

    pub fn read_area(&mut self, view: &Buffer) -> Area {
        let (allocation, bytes) = (self.stand_in(view).identity(), view.bytes());
        Area { before: self.pieces(allocation, &bytes), allocation, bytes, after: None, is_saved: false }
    }

    fn stand_in(&mut self, view: &Buffer) -> Buffer {
        stand_in(&mut self.allocations, &mut self.store.homes, view)
    }

    fn allocation(&mut self, identity: u64) -> &mut Allocation {
        self.allocations.get_mut(&identity).expect("it has a stand-in")
    }

    /// The program has let go of it. One that is older than the tape may stay, since those cannot pile up.
    fn release(&mut self, (identity, is_destroyed): (u64, bool)) -> Result<(), GpuError> {
        if self.allocations.get(&identity).is_some_and(|allocation| allocation.is_new || is_destroyed) {
            let mut overwritten = Ids::new();
            self.retire(identity, &(0..u64::MAX), &mut overwritten);
            let budget = self.budget();
            overwritten.into_iter().try_for_each(|id| self.saving.save(&mut self.store, id, budget, true))?;
            self.allocations.remove(&identity);
            self.store.forget_home(identity);
            self.activities.forget(identity);
        }
        Ok(())
    }

    fn save(&mut self, values: Ids) -> Result<(), GpuError> {
        let budget = self.budget();
        values.into_iter().try_for_each(|id| self.saving.save(&mut self.store, id, budget, false))
    }

    /// The sweep will need room for gradients, and for running a step again.
    fn budget(&self) -> u64 {
        self.store.bound - (self.activities.bytes + 2 * self.largest_step).min(self.store.bound / 2)
    }

    /// Takes in `work`. Gives the values to save before it runs, and whether its reverse needs a log.
    fn note(&mut self, work: &Work) -> Result<(Ids, bool), GpuError> {
        match work {
            Work::Clear { buffer, offset, count } => {
                return Ok((self.overwrite(&buffer.slice(*offset, *count)?, Place::Zero), false));
            }
            Work::Launch(Launch { grid: Grid::Groups(groups), .. }) if groups.contains(&0) => {
                return Ok((Ids::new(), false));
            }
            _ => {}
        }
        let Self { recipes, activities, allocations, store: Store { device, homes, .. }, steps, .. } = self;
        let stand_in = &mut |view: &Buffer| stand_in(allocations, homes, view);
        let recipe = recipes.follow(work, steps.len(), (device, activities), stand_in)?;
        let overwritten = self.add_step(&recipe);
        Ok((self.keep_wanted(overwritten), recipe.log.is_some()))
    }

    /// Gives the values that it overwrites.
    fn add_step(&mut self, recipe: &Recipe) -> Ids {
        let (time, mut overwritten, mut needed, mut written) = (self.steps.len(), Ids::new(), 0, 0);
        // Such a log fits only the very values that the shader saw, and sums that are made again may differ.
        let pins = recipe.log.is_some_and(|log| !log.is_repeatable);
        let mut areas = Vec::with_capacity(recipe.areas.len());
        for &Touched { allocation, ref bytes, is_whole, is_saved, .. } in &recipe.areas {
            let before = if is_whole { Pieces::new() } else { self.pieces(allocation, bytes) };
            for piece in &before {
                let value = &mut self.store.values[piece.value];
                value.last_read = Some(time);
                value.is_pinned |= is_saved && pins;
                if is_saved && !std::mem::replace(&mut value.is_needed, true) {
                    needed += size(&value.bytes);
                }
            }
            areas.push(Area { allocation, bytes: bytes.clone(), before, after: None, is_saved });
        }
        let is_cheap = self.saving.note_step(time, areas.iter().map(|area| size(&area.bytes)).sum(), needed);
        for (area, touched) in areas.iter_mut().zip(&recipe.areas) {
            if touched.is_written || self.is_scattered(area) {
                self.retire(area.allocation, &area.bytes, &mut overwritten);
                let id = self.define(area.allocation, area.bytes.clone(), Some(time), Place::Home);
                let value = &mut self.store.values[id];
                (value.is_pinned, value.is_cheap, area.after) = (!recipe.is_repeatable, is_cheap, Some(id));
                written += size(&area.bytes);
            }
        }
        self.largest_step = self.largest_step.max(written);
        if !recipe.is_repeatable
            && let Work::Launch(Launch { module, shader, .. }) = &*recipe.work
            && module.is_users(&module.shaders[*shader])
        {
            self.unrepeatable.get_or_insert(time);
        }
        let site = self.store.device.info().profile.checked.then(crate::host::call_site).flatten();
        self.steps.push(Step {
            work: Some(recipe.work.clone()),
            areas,
            undo: recipe.undo.clone(),
            log: None,
            site,
        });
        overwritten
    }

    /// Whether a step should count as writing what it only reads, so that time stays linear in the steps.
    fn is_scattered(&mut self, area: &Area) -> bool {
        if area.before.len() <= MOST_PIECES {
            return false;
        }
        let scattered = &mut self.allocation(area.allocation).scattered;
        *scattered += area.before.len();
        let is_often = *scattered > SCATTERED_READS * area.before.len();
        *scattered = if is_often { 0 } else { *scattered };
        is_often
    }

    /// `view` gets constants. Gives the values to save first.
    fn overwrite(&mut self, view: &Buffer, place: Place) -> Ids {
        let mut overwritten = Ids::new();
        if !view.is_empty() {
            let view = self.stand_in(view);
            let undo = self.activities.cut(&view);
            self.steps.extend((!undo.cuts.is_empty()).then(|| Step { undo: undo.into(), ..Step::default() }));
            self.retire(view.identity(), &view.bytes(), &mut overwritten);
            self.define(view.identity(), view.bytes(), None, place);
        }
        self.keep_wanted(overwritten)
    }

    /// Those of `overwritten` that may be saved. The others are gone.
    fn keep_wanted(&mut self, mut overwritten: Ids) -> Ids {
        overwritten.retain(|&mut id| {
            let is_wanted = self.saving.wants(&self.store, id);
            if !is_wanted {
                self.store.values[id].place = Place::Gone;
            }
            is_wanted
        });
        overwritten
    }

    fn define(&mut self, allocation: u64, bytes: Bytes, producer: Option<usize>, place: Place) -> Id {
        let id = self.store.add(allocation, bytes.clone(), producer, place);
        self.allocation(allocation).contents.set(bytes, Some(id));
        id
    }

    fn pieces(&mut self, allocation: u64, bytes: &Bytes) -> Pieces {
        for gap in self.allocation(allocation).contents.gaps(bytes, |_| true) {
            self.define(allocation, gap, None, Place::Home);
        }
        let runs = self.allocation(allocation).contents.overlapping(bytes);
        runs.map(|(run, value)| Piece { value, bytes: overlap(&run, bytes) }).collect()
    }

    /// Adds the values that `bytes` overlap to `overwritten`. What is left of each becomes a value of its own.
    fn retire(&mut self, allocation: u64, bytes: &Bytes, overwritten: &mut Ids) {
        let (mut rests, runs) = (Vec::new(), self.allocations[&allocation].contents.overlapping(bytes));
        for (run, id) in runs {
            let sides = [run.start..bytes.start, bytes.end..run.end];
            rests.extend(sides.into_iter().filter(|side| !side.is_empty()).map(|side| (side, id)));
            overwritten.extend(matches!(self.store.values[id].place, Place::Home).then_some(id));
        }
        for (rest, whole) in rests {
            let Value { root, producer, is_pinned, ref place, .. } = self.store.values[whole];
            let place = if matches!(place, Place::Zero) { Place::Zero } else { Place::Home };
            let id = self.define(allocation, rest, producer, place);
            (self.store.values[id].root, self.store.values[id].is_pinned) = (root, is_pinned);
        }
    }
}
