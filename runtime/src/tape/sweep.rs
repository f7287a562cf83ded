//! Runs the reverses of a tape's steps, from the last to the first.

use super::kernels;
use super::ranges::size;
use super::replay::restore;
use super::route::{FLAG_BYTES, Route};
use super::shaders::Reversed;
use super::step::{Cause, DeadEnd, Log, Piece, Placed, Rule, Step};
use super::store::{Id, Store, lost_value};
use super::{Output, floats};
use crate::device::{Buffer, GpuError, Grid, Launch, Work, layer_gradients, lock};
use crate::host::Stop;
use dreamc_ir::{Scalar, ShaderParamKind, Shape};

pub(super) struct Sweep<'a> {
    steps: &'a [Step],
    store: &'a mut Store,
    route: Route,
    /// The gradients of each `watch` that the sweep has not added directly, by its step.
    results: Vec<(usize, Id)>,
    /// The dead ends so far with their steps, and one more than the position of the earliest that took a gradient.
    dead_ends: Vec<(usize, &'a DeadEnd)>,
    found: Option<Buffer>,
    /// Under `--checked`, unless the seeds have one.
    seeks_nan: bool,
}

/// Gives the gradients of each `watch` that the route does not add directly, as values of `store`.
pub(super) fn sweep(
    steps: &[Step],
    store: &mut Store,
    route: Route,
    outputs: &[Output],
) -> Result<Vec<(usize, Id)>, GpuError> {
    let seeks_nan = store.device.info().profile.checked;
    let mut sweep =
        Sweep { steps, store, route, results: Vec::new(), dead_ends: Vec::new(), found: None, seeks_nan };
    for &(output, seeds) in outputs {
        let sums = sweep.gradients(output)?;
        match seeds {
            Some(seeds) => sweep.run(sums.device().addition(&sums, seeds)?)?,
            None => sweep.run(kernels::seed(&sums)?)?,
        }
        sweep.seeks_nan = sweep.seeks_nan && !sweep.has_nan(std::slice::from_ref(output))?;
    }
    (0..steps.len()).rev().try_for_each(|time| sweep.pass(time))?;
    sweep.report_dead_end()?;
    Ok(sweep.results)
}

impl<'a> Sweep<'a> {
    fn gradients(&mut self, view: &Buffer) -> Result<Buffer, GpuError> {
        self.route.gradients.of(self.store, view)
    }

    fn run(&mut self, launch: Launch) -> Result<(), GpuError> {
        self.store.run(&Work::Launch(launch))
    }

    fn pass(&mut self, time: usize) -> Result<(), GpuError> {
        let step = &self.steps[time];
        restore(self.steps, self.store, time, (self.route.gradient_bytes, self.route.scratch_bytes))?;
        if self.store.device.info().profile.checked {
            self.store.flush()?;
            self.undo_checked(time, step).map_err(|error| match error {
                GpuError::Stopped(stop) => GpuError::Stopped(stop.note(self.describe(time))),
                other => other,
            })?;
        } else {
            self.undo(time, step)?;
        }
        while let Some((_, id)) = self.route.values.pop_if(|(first, _)| *first >= time) {
            self.store.release(id);
        }
        while let Some((_, key)) = self.route.extents.pop_if(|(first, _)| *first >= time) {
            self.route.gradients.free(self.store, key);
        }
        Ok(())
    }

    fn undo(&mut self, time: usize, step: &'a Step) -> Result<(), GpuError> {
        let undo = &step.undo;
        let log = match step.log {
            Some(Log::Kept(value)) => Some(Piece { value, bytes: self.store.values[value].bytes.clone() }),
            _ => None,
        };
        self.store.begin_command(step.saved().flat_map(|area| &area.before).chain(&log));
        let mut compared = Vec::new();
        for dead_end in &undo.dead_ends {
            let gradients = self.gradients(&dead_end.view)?;
            if dead_end.is_exact {
                let copy = self.store.lend(size(&gradients.bytes()))?;
                self.store.copy(&Placed::of(&gradients), &Placed::of(&copy), size(&gradients.bytes()))?;
                compared.push((dead_end, gradients.moved(&copy, 0), gradients));
            } else {
                self.find_taken(time, dead_end, gradients.clone(), gradients.slice(0, 0)?)?;
            }
        }
        let old = step.areas.iter().map(|area| area.is_saved.then(|| self.store.old(area)).transpose());
        let old = old.collect::<Result<Vec<_>, _>>()?;
        match (&undo.rule, step.work.as_deref()) {
            (Rule::Shader(reversed), Some(Work::Launch(launch))) => {
                self.shader(step, launch, reversed, &old, log)?
            }
            (Rule::Operation(wanted), Some(Work::Operation(operation))) => {
                for view in undo.results.iter().chain(&undo.sources) {
                    self.gradients(view)?;
                }
                let (reversal, gradients) = (operation.reverse(wanted), &mut self.route.gradients);
                self.store.with_room(reversal.temporary_bytes(), |store| {
                    let nothing = store.nothing.clone();
                    let old = &mut |view: &Buffer| Ok(step.relocate(view, &old, &nothing));
                    let has_gradients =
                        |view: &Buffer| undo.results.iter().chain(&undo.sources).any(|it| it.overlaps(view));
                    let work = reversal.work(old, &mut |view| {
                        has_gradients(view).then(|| gradients.of(store, view)).transpose()
                    })?;
                    work.iter().try_for_each(|work| store.run(work))
                })?;
            }
            (Rule::Copy, _) => {
                let (sums, terms) = (self.gradients(&undo.sources[0])?, self.gradients(&undo.results[0])?);
                self.run(sums.device().addition(&sums, &terms)?)?;
            }
            (Rule::Watch(_), _) if !self.route.gradients.is_direct(&undo.results[0]) => {
                let gradients = self.gradients(&undo.results[0])?;
                let copy = self.store.take(size(&gradients.bytes()))?;
                self.store.copy(&Placed::of(&gradients), &Placed::of(&copy), size(&gradients.bytes()))?;
                self.results.push((time, self.store.adopt(copy)));
            }
            _ => {}
        }
        for (dead_end, before, after) in compared {
            self.find_taken(time, dead_end, before, after)?;
        }
        for cut in undo.cuts.iter().filter(|cut| cut.clears) {
            let gradients = self.gradients(&cut.view)?;
            self.store.clear(&Placed::of(&gradients), size(&gradients.bytes()))?;
        }
        self.store.end_command()
    }

    fn shader(
        &mut self,
        step: &Step,
        launch: &Launch,
        reversed: &Reversed,
        old: &[Option<Placed>],
        kept_log: Option<Piece>,
    ) -> Result<(), GpuError> {
        let nothing = self.store.nothing.clone();
        let on = |places: &[Option<Placed>]| {
            let relocate = |view| step.relocate(view, places, &nothing);
            let grid = launch.grid.buffer().map(relocate).map_or_else(|| launch.grid.clone(), Grid::Threads);
            let (module, values) = (launch.module.clone(), launch.values.clone());
            Launch {
                module,
                shader: launch.shader,
                grid,
                buffers: launch.buffers.iter().map(relocate).collect(),
                values,
            }
        };
        let mut added = Vec::with_capacity(reversed.gradients.len() + 1);
        let layers = launch.module.shaders[launch.shader]
            .params
            .iter()
            .filter_map(|param| matches!(param.kind, ShaderParamKind::Buffer { .. }).then_some(param.layer));
        for parts in reversed.gradients.chunk_by(|a, b| a == b) {
            let gradients = self.gradients(&launch.buffers[parts[0]])?;
            match layers.clone().nth(parts[0]).flatten() {
                Some(layer) => added.extend(layer_gradients(&gradients, layer)?),
                None => added.push(gradients),
            }
        }
        if let Some(log) = kept_log {
            added.push(self.store.locate(&log)?.ok_or_else(lost_value)?.memory);
        } else if let Some(Log::Later(bytes)) = step.log {
            let (log, mut places) = (self.store.lend(bytes)?, old.to_vec());
            self.store.clear(&Placed::of(&log), bytes)?;
            for (area, place) in step.areas.iter().zip(&mut places).filter(|(area, _)| area.after.is_some()) {
                let copy = Placed::of(&self.store.lend(size(&area.bytes))?);
                if let Some(old) = place.replace(copy.clone()) {
                    self.store.copy(&old, &copy, size(&area.bytes))?;
                }
            }
            self.store.run(&Work::Launch(reversed.logging(on(&places), log.clone())))?;
            added.push(log);
        }
        self.store.run(&Work::Launch(reversed.launch(on(old), added)))
    }

    fn find_taken(
        &mut self,
        time: usize,
        dead_end: &'a DeadEnd,
        before: Buffer,
        after: Buffer,
    ) -> Result<(), GpuError> {
        if self.found.is_none() {
            let memory = self.store.take(FLAG_BYTES)?;
            self.store.clear(&Placed::of(&memory), FLAG_BYTES)?;
            self.found = Some(memory.view(&Shape::Scalar(Scalar::I32), 0, 1));
        }
        self.dead_ends.push((time, dead_end));
        let found = self.found.as_ref().expect("it was just made");
        self.run(kernels::find_taken(&before, &after, found, self.dead_ends.len() as i32)?)
    }

    fn report_dead_end(&mut self) -> Result<(), GpuError> {
        let Some(found) = &self.found else { return Ok(()) };
        let number: u32 = bytemuck::pod_read_unaligned(&self.store.read(&Placed::of(found), FLAG_BYTES)?);
        let Some(&(time, dead_end)) = self.dead_ends[..number as usize].last() else { return Ok(()) };
        let (step, name) = (&self.steps[time], self.steps[time].name());
        // The tape around a routine is not the program's to call.
        let detach = match *lock(&self.store.device.tapes().owner) {
            Some(_) => "give it values that a differentiable shader wrote with `GpuDiff.detach`",
            None => "call `tape.detach` on that buffer if it is meant as a constant",
        };
        Err(GpuError::Validation(match (&dead_end.cause, step.work.as_deref()) {
            (Cause::Irreversible(error), _) => return Err(error.clone()),
            (Cause::Integers(culprit), _) => format!(
                "the output depends on floats that `{name}` made of integers, in which `{}` had put watched values; \
                 no gradient passes through integers, so keep those values as floats, or {detach}",
                self.steps[*culprit].name()
            ),
            (_, Some(Work::Launch(launch)))
                if launch.module.is_users(&launch.module.shaders[launch.shader]) =>
            {
                format!(
                    "the output depends on floats that `{name}` wrote from watched values, but that shader is not \
                 differentiable; mark it `@differentiable`, or {detach}"
                )
            }
            _ => format!(
                "the output depends on floats that `{name}` wrote from watched values, which have no gradient; {detach}"
            ),
        }))
    }

    /// A checked shader stops by itself at the NaN that it makes. The library's, and sums, show it only afterwards.
    fn undo_checked(&mut self, time: usize, step: &'a Step) -> Result<(), GpuError> {
        self.undo(time, step)?;
        self.store.flush()?;
        if self.seeks_nan && self.has_nan(&step.undo.sources)? {
            let message = format!("the reverse of `{}` made a gradient NaN", step.name());
            return Err(GpuError::Stopped(Stop::Panic { message, span: step.site, notes: Vec::new() }));
        }
        Ok(())
    }

    fn has_nan(&mut self, views: &[Buffer]) -> Result<bool, GpuError> {
        for view in views {
            let gradients = self.gradients(view)?;
            let bytes = self.store.read(&Placed::of(&gradients), size(&gradients.bytes()))?;
            if floats::decode(gradients.element(), &bytes).iter().any(|number| number.is_nan()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn describe(&self, time: usize) -> String {
        let step = &self.steps[time];
        let runs =
            |steps: &[Step]| steps.iter().filter(|it| it.work.is_some() && it.name() == step.name()).count();
        let place = step.site.and_then(crate::host::describe_site).map(|place| format!(", at {place}"));
        let (number, count) = (runs(&self.steps[..=time]), runs(self.steps));
        format!(
            "in the reverse of dispatch {number} of {count} of `{}` on the tape{}",
            step.name(),
            place.unwrap_or_default()
        )
    }
}

/// Adds `results` to the buffers that `watch` was given.
pub(super) fn deliver(steps: &[Step], store: &mut Store, results: Vec<(usize, Id)>) -> Result<(), GpuError> {
    for (time, value) in results {
        let Rule::Watch(sums) = &steps[time].undo.rule else { return Err(lost_value()) };
        let piece = Piece { value, bytes: store.values[value].bytes.clone() };
        let terms = sums.moved(&store.locate(&piece)?.ok_or_else(lost_value)?.memory, 0);
        store.run(&Work::Launch(store.device.addition(sums, &terms)?))?;
        store.release(value);
    }
    store.flush()
}
