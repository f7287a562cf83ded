//! What the sweep from the outputs has to do, and the memory that it takes. Nothing here touches the device.

use super::Output;
use super::gradients::{Gradients, Key};
use super::ranges::{Ranges, size};
use super::step::{Area, Log, Piece, Rule, Step, Undo};
use super::store::{Id, Place, Store, room};
use crate::device::{Buffer, GpuError, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) struct Route {
    pub gradients: Gradients,
    /// Values, and then the extents of gradients, each with the first step that uses it, in rising order.
    pub values: Vec<(usize, Id)>,
    pub extents: Vec<(usize, Key)>,
    /// The most that gradients take at one time, and the most that one reverse takes besides its old values.
    pub gradient_bytes: u64,
    pub scratch_bytes: u64,
    /// The smallest bound that will do, and the step that sets it. It does not depend on what was saved.
    pub least: (u64, Option<usize>),
}

/// What the sweep takes for noting the gradients that it loses.
pub(super) const FLAG_BYTES: u64 = 4;

impl Route {
    /// Strips `steps` of what the gradients of `outputs` do not reach, and `store` of the values that only that needs.
    /// If the sweep `delivers`, it may add to the buffers that `watch` was given as it goes.
    pub fn new(
        steps: &mut [Step],
        store: &mut Store,
        outputs: &[Output],
        delivers: bool,
    ) -> Result<Self, GpuError> {
        let mut gradients = prune(steps, outputs)?;
        let has_dead_ends = steps.iter().any(|step| !step.undo.dead_ends.is_empty());
        if delivers && !has_dead_ends {
            connect_watches(steps, store, &mut gradients);
        }
        let (first_uses, is_replayed) = uses(steps, store);
        let mut values = Vec::new();
        for (id, first_use) in first_uses.into_iter().enumerate() {
            match (first_use, &store.values[id].place) {
                (_, Place::Home | Place::Zero) => {}
                (Some(step), _) => values.push((step, id)),
                (None, _) => store.release(id),
            }
        }
        let mut extents: Vec<_> = gradients.extents().map(|(it, extent)| (extent.first, it)).collect();
        values.sort_unstable();
        extents.sort_unstable();

        let mut changes = vec![0i64; steps.len() + 2];
        for (_, extent) in gradients.extents() {
            changes[extent.first] += extent.held_bytes() as i64;
            changes[extent.last + 1] -= extent.held_bytes() as i64;
        }
        let mut route =
            Self { gradients, values, extents, gradient_bytes: 0, scratch_bytes: 0, least: (0, None) };
        let (mut held, mut replaying) = (if has_dead_ends { FLAG_BYTES } else { 0 }, 0);
        for (time, change) in changes.into_iter().enumerate() {
            held = held.saturating_add_signed(change);
            route.gradient_bytes = route.gradient_bytes.max(held);
            let mut working = 0;
            if let Some(step) = steps.get(time) {
                let scratch = scratch_bytes(step, store, &route.gradients);
                route.scratch_bytes = route.scratch_bytes.max(scratch);
                working = scratch + step.saved().map(|area| loaded_bytes(store, area)).sum::<u64>();
                if step.saved().flat_map(|area| &area.before).any(|piece| may_be_replayed(store, piece)) {
                    working = working.max(replaying);
                }
                if is_replayed[time] {
                    replaying = replaying.max(replay_bytes(step, store));
                }
            }
            let command = steps.get(time).and_then(|step| step.work.as_ref()).map(|_| time);
            route.least = route.least.max((held + working, command));
        }
        Ok(route)
    }
}

/// Follows the bytes whose gradients may be other than zero from `outputs` back to the start.
fn prune(steps: &mut [Step], outputs: &[Output]) -> Result<Gradients, GpuError> {
    let (mut gradients, mut reached) = (Gradients::default(), FxHashMap::<u64, Ranges<()>>::default());
    for (output, _) in outputs {
        gradients.note_use(output, steps.len(), false)?;
        reached.entry(output.identity()).or_default().set(output.bytes(), Some(()));
    }
    for (time, step) in steps.iter_mut().enumerate().rev() {
        let is_reached = |view: &Buffer| {
            reached.get(&view.identity()).is_some_and(|runs| runs.first(&view.bytes()).is_some())
        };
        let Undo { results, cuts, dead_ends, .. } = &*step.undo;
        let is_idle = !results.is_empty() && !results.iter().any(is_reached);
        if is_idle
            || !cuts.iter().map(|it| &it.view).chain(dead_ends.iter().map(|it| &it.view)).all(is_reached)
        {
            let undo = Arc::make_mut(&mut step.undo);
            undo.dead_ends.retain(|dead_end| is_reached(&dead_end.view));
            undo.cuts.retain(|cut| is_reached(&cut.view));
            if is_idle {
                (undo.rule, undo.results, undo.sources, step.log) = Default::default();
                step.areas.iter_mut().for_each(|area| area.is_saved = false);
            }
        }
        let Undo { results, sources, cuts, dead_ends, .. } = &*step.undo;
        for view in
            results.iter().chain(cuts.iter().map(|it| &it.view)).chain(dead_ends.iter().map(|it| &it.view))
        {
            gradients.note_use(view, time, true)?;
        }
        for cut in cuts {
            reached.entry(cut.view.identity()).or_default().set(cut.view.bytes(), None);
        }
        for view in sources {
            gradients.note_use(view, time, false)?;
            reached.entry(view.identity()).or_default().set(view.bytes(), Some(()));
        }
    }
    Ok(gradients)
}

/// Where gradients are only ever added to, as a parameter's are, the program's own buffer for them can take the sums.
fn connect_watches(steps: &[Step], store: &Store, gradients: &mut Gradients) {
    let watches = steps.iter().enumerate().filter_map(|(time, step)| match &step.undo.rule {
        Rule::Watch(destination) => Some((time, &step.undo.results[0], destination)),
        _ => None,
    });
    let mut free: FxHashSet<u64> = watches.clone().map(|(.., destination)| destination.identity()).collect();
    for value in store.values.iter().filter(|value| value.last_read.is_some()) {
        free.remove(&value.allocation);
    }
    for (time, view, destination) in watches {
        let extent = gradients.extent(view);
        if extent.takers == 1
            && extent.first == time
            && extent.bytes == view.bytes()
            && free.remove(&destination.identity())
        {
            extent.add_directly_to(destination);
        }
    }
}

fn may_be_replayed(store: &Store, piece: &Piece) -> bool {
    let value = &store.values[piece.value];
    !value.is_pinned && !matches!(value.place, Place::Home | Place::Zero)
}

/// For each value, the first step whose reverse or replay may read it. For each step, whether it may be replayed.
fn uses(steps: &[Step], store: &Store) -> (Vec<Option<usize>>, Vec<bool>) {
    let (mut first_uses, mut is_replayed) = (vec![None; store.values.len()], vec![false; steps.len()]);
    for (time, step) in steps.iter().enumerate().rev() {
        let is_run = is_replayed[time];
        for piece in step.areas.iter().filter(|area| area.is_saved || is_run).flat_map(|area| &area.before) {
            first_uses[piece.value] = Some(time);
            if may_be_replayed(store, piece) {
                let root = store.values[piece.value].root;
                first_uses[root] = Some(time);
                if let Some(producer) = store.values[root].producer.filter(|_| !store.values[root].is_pinned)
                {
                    is_replayed[producer] = true;
                }
            }
        }
        if let Some(Log::Kept(log)) = step.log {
            first_uses[log] = Some(time);
        }
    }
    (first_uses, is_replayed)
}

/// The memory of the values that `area` held, and of those that they may have to be cut from.
fn loaded_bytes(store: &Store, area: &Area) -> u64 {
    let mut values = SmallVec::<[Id; 2]>::new();
    for piece in &area.before {
        let value = &store.values[piece.value];
        values.extend((!matches!(value.place, Place::Home | Place::Zero)).then_some(piece.value));
        values.extend(may_be_replayed(store, piece).then_some(value.root));
    }
    values.sort_unstable();
    values.dedup();
    values.into_iter().map(|id| store.bytes_of(id)).sum()
}

/// The memory in which the values of `area` are put together, if they must be.
fn joined_bytes(store: &Store, area: &Area) -> u64 {
    if store.is_in_one_place(area) { 0 } else { room(size(&area.bytes)) }
}

pub(super) fn written_bytes(step: &Step) -> u64 {
    step.areas.iter().filter(|area| area.after.is_some()).map(|area| room(size(&area.bytes))).sum()
}

fn replay_bytes(step: &Step, store: &Store) -> u64 {
    let read = step.areas.iter().filter(|area| area.after.is_none()).map(|area| joined_bytes(store, area));
    written_bytes(step) + read.chain(step.areas.iter().map(|area| loaded_bytes(store, area))).sum::<u64>()
}

fn scratch_bytes(step: &Step, store: &Store, gradients: &Gradients) -> u64 {
    let undo = &step.undo;
    let own = match (&undo.rule, step.work.as_deref(), step.log) {
        (.., Some(Log::Kept(log))) => store.bytes_of(log),
        (.., Some(Log::Later(bytes))) => bytes + written_bytes(step),
        (Rule::Operation(wanted), Some(Work::Operation(operation)), _) => {
            operation.reverse(wanted).temporary_bytes()
        }
        (Rule::Watch(_), ..) if !gradients.is_direct(&undo.results[0]) => {
            gradients.bytes_of(&undo.results[0])
        }
        _ => 0,
    };
    let compared = undo
        .dead_ends
        .iter()
        .filter(|dead_end| dead_end.is_exact)
        .map(|dead_end| gradients.bytes_of(&dead_end.view));
    own + compared.chain(step.saved().map(|area| joined_bytes(store, area))).sum::<u64>()
}
