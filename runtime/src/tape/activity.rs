//! Which bytes depend on watched values, and so what the reverse of each command has to do.

use super::flows::{Flow, Sources};
use super::ranges::Ranges;
use super::shaders::Facts;
use super::step::{Cause, Cut, DeadEnd, Rule, Undo};
use crate::device::{Access, Buffer, Device, GpuError, Grid, Launch, Operation, Work};
use dreamc_autodiff::{Gradients, Wanted};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Activity {
    /// Whether its floats have gradients.
    floats: bool,
    /// The step that put watched values in its integers, which have none.
    integers: Option<usize>,
    /// Whether its integers were cast from watched values. They are constants until they are added to each other.
    casts: bool,
}

impl Activity {
    const NONE: Self = Self { floats: false, integers: None, casts: false };

    pub fn to_bits(self) -> u64 {
        self.integers.map_or(0, |step| step as u64 + 1) << 2
            | u64::from(self.casts) << 1
            | u64::from(self.floats)
    }

    fn or(self, other: Self) -> Self {
        Self {
            floats: self.floats || other.floats,
            integers: self.integers.or(other.integers),
            casts: self.casts || other.casts,
        }
    }
}

#[derive(Default)]
pub(super) struct Activities {
    /// For each allocation that has had any.
    known: FxHashMap<u64, Known>,
    /// The sum of their sizes: about what their gradients will take.
    pub bytes: u64,
    /// What has been set, while a command is followed.
    changes: Option<Vec<(Buffer, Activity)>>,
}

/// The parts of the activities of an allocation are apart, so that the first run within a view answers for each.
#[derive(Default)]
struct Known {
    floats: Ranges<()>,
    integers: Ranges<usize>,
    casts: Ranges<()>,
    bytes: u64,
}

/// What one launch does to one of its buffers.
#[derive(Clone, Copy, Default)]
struct Change {
    before: Activity,
    /// `before`, and what is written to it through other parameters.
    seen: Activity,
    /// Whether the floats that it writes are made from floats with gradients.
    follows_floats: bool,
    /// The step whose integers they are made from.
    follows_integers: Option<usize>,
    written: Activity,
    is_whole: bool,
}

impl Activities {
    pub fn of(&self, view: &Buffer) -> Activity {
        self.known.get(&view.identity()).map_or(Activity::NONE, |known| Activity {
            floats: known.floats.first(&view.bytes()).is_some(),
            integers: known.integers.first(&view.bytes()),
            casts: known.casts.first(&view.bytes()).is_some(),
        })
    }

    pub fn has_gradients(&self, view: &Buffer) -> bool {
        self.of(view).floats
    }

    pub fn set(&mut self, view: &Buffer, activity: Activity) {
        self.changes.iter_mut().for_each(|changes| changes.push((view.clone(), activity)));
        if activity != Activity::NONE {
            self.known.entry(view.identity()).or_insert_with(|| {
                self.bytes += view.allocation_bytes();
                Known { bytes: view.allocation_bytes(), ..Known::default() }
            });
        }
        if let Some(known) = self.known.get_mut(&view.identity()) {
            known.floats.set(view.bytes(), activity.floats.then_some(()));
            known.integers.set(view.bytes(), activity.integers);
            known.casts.set(view.bytes(), activity.casts.then_some(()));
        }
    }

    pub fn forget(&mut self, allocation: u64) {
        self.bytes -= self.known.remove(&allocation).map_or(0, |known| known.bytes);
    }

    pub fn watch(&mut self, view: &Buffer, gradients: Buffer) -> Undo {
        self.set(view, Activity { floats: true, ..self.of(view) });
        Undo { rule: Rule::Watch(gradients), results: vec![view.clone()], ..Undo::default() }
    }

    /// From now on `view` holds constants.
    pub fn cut(&mut self, view: &Buffer) -> Undo {
        let cuts = self.has_gradients(view).then(|| Cut { view: view.clone(), clears: true });
        self.set(view, Activity::NONE);
        Undo { cuts: cuts.into_iter().collect(), ..Undo::default() }
    }

    /// Follows `work`, which is step number `step`. Also gives what that has `set`.
    pub fn follow(
        &mut self,
        device: &Device,
        work: &Work,
        step: usize,
    ) -> Result<(Undo, Vec<(Buffer, Activity)>), GpuError> {
        self.changes = Some(Vec::new());
        let (undo, changes) = (self.command(device, work, step), self.changes.take());
        Ok((undo?, changes.unwrap_or_default()))
    }

    fn command(&mut self, device: &Device, work: &Work, step: usize) -> Result<Undo, GpuError> {
        if self.known.is_empty() {
            return Ok(Undo::default());
        }
        match work {
            Work::Launch(launch) => self.launch(device, launch, step, true),
            Work::Operation(operation) if operation.is_permutation => Ok(self.permutation(operation)),
            Work::Operation(operation) => self.operation(device, operation, step),
            Work::Clear { buffer, offset, count } => Ok(self.cut(&buffer.slice(*offset, *count)?)),
            Work::Copy { source, source_offset, destination, destination_offset, count } => {
                let (source, destination) =
                    (source.slice(*source_offset, *count)?, destination.slice(*destination_offset, *count)?);
                let (activity, undo) = (self.of(&source), self.cut(&destination));
                self.set(&destination, activity);
                if !activity.floats {
                    return Ok(undo);
                }
                let cuts = vec![Cut { view: destination.clone(), clears: true }];
                Ok(Undo { rule: Rule::Copy, results: vec![destination], sources: vec![source], cuts, ..undo })
            }
        }
    }

    fn changes(&mut self, launch: &Launch, facts: &Facts, step: usize) -> Vec<Change> {
        let (views, flows) = (&launch.buffers, &facts.flows.buffers);
        let unchanged = |view| Change { before: self.of(view), seen: self.of(view), ..Change::default() };
        let mut changes: Vec<Change> = views[..flows.len()].iter().map(unchanged).collect();
        if changes.iter().all(|change| change.before == Activity::NONE) {
            return Vec::new();
        }
        let written = || (0..flows.len()).filter(|&k| flows[k].writes && !views[k].is_empty());
        let twins = |k: usize| (0..flows.len()).filter(move |&j| j != k && views[j].overlaps(&views[k]));
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for k in written() {
                let from = |sources: &Sources| {
                    let has_floats = sources.floats.iter().any(|&j| changes[j].seen.floats);
                    (has_floats, sources.integers.iter().find_map(|&j| changes[j].seen.integers))
                };
                let ((follows_floats, follows_integers), integers) =
                    (from(&flows[k].floats), from(&flows[k].integers));
                let is_cast = |sources: &Sources| {
                    from(sources).0 || sources.integers.iter().any(|&j| changes[j].seen.casts)
                };
                let sum = |sums: &[[Sources; 2]]| {
                    sums.iter().any(|terms| terms.iter().all(is_cast)).then_some(step)
                };
                let follows_integers = follows_integers.or(sum(&flows[k].float_sums));
                let written = Activity {
                    floats: follows_floats || follows_integers.is_some(),
                    integers: integers.1.or(integers.0.then_some(step)).or(sum(&flows[k].integer_sums)),
                    casts: is_cast(&flows[k].casts),
                };
                changes[k] = Change { follows_floats, follows_integers, written, ..changes[k] };
                for j in twins(k) {
                    let seen = changes[j].seen.or(written);
                    has_grown |= std::mem::replace(&mut changes[j].seen, seen) != seen;
                }
            }
        }
        let overwritten = facts.overwritten(launch);
        for k in written() {
            let change = &mut changes[k];
            change.is_whole = overwritten[k] && twins(k).next().is_none();
            if change.is_whole {
                self.set(&views[k], change.written);
            } else if change.written != Activity::NONE {
                self.set(&views[k], change.seen.or(change.written));
            }
        }
        changes
    }

    /// A launch within an operation has no reverse of its own.
    fn launch(
        &mut self,
        device: &Device,
        launch: &Launch,
        step: usize,
        stands_alone: bool,
    ) -> Result<Undo, GpuError> {
        let facts = device.facts(launch)?;
        let (changes, mut undo) = (self.changes(launch, &facts, step), Undo::default());
        let is_differentiable = stands_alone && launch.module.shaders[launch.shader].is_differentiable;
        let mut has_gradients = vec![false; launch.buffers.len()];
        let all = changes.iter().zip(&facts.flows.buffers).zip(&launch.buffers).enumerate();
        for (k, ((change, flow), view)) in
            all.filter(|(_, ((_, flow), view))| flow.writes && !view.is_empty())
        {
            let is_derived = is_differentiable && change.follows_floats;
            let matters = change.before.floats || change.written.floats;
            // Only a reverse can find the cells that were stored, whose earlier values then had no effect.
            let is_reversed = is_derived || matters && flow.stores_floats && !change.is_whole;
            let cause = match change.follows_integers {
                _ if change.follows_floats && !is_differentiable => Some(Cause::NotDifferentiable),
                Some(culprit) => Some(Cause::Integers(culprit)),
                None => (is_reversed && !stands_alone).then_some(Cause::NotDifferentiable),
            };
            let is_exact = is_reversed && stands_alone && !is_differentiable && !flow.is_atomic;
            undo.dead_ends.extend(cause.map(|cause| DeadEnd { view: view.clone(), cause, is_exact }));
            if matters && change.is_whole {
                undo.cuts.push(Cut { view: view.clone(), clears: !is_reversed });
            }
            if is_reversed && stands_alone {
                undo.results.push(view.clone());
                has_gradients[k] = true;
            }
            for &j in flow.floats.floats.iter().filter(|&&j| is_derived && changes[j].seen.floats) {
                has_gradients[j] = true;
            }
        }
        if undo.results.is_empty() {
            return Ok(undo);
        }
        // The reverse adds to the gradients of all that it reads, even where the old values were constants.
        let is_source = |&k: &usize| is_differentiable && has_gradients[k] && facts.flows.buffers[k].reads;
        undo.sources = (0..changes.len()).filter(is_source).map(|k| launch.buffers[k].clone()).collect();
        match facts.reverse(device, launch, wanted(launch, &facts, has_gradients)) {
            Ok(reversed) => undo.rule = Rule::Shader(reversed),
            Err(error) => undo.refuse(&error),
        }
        Ok(undo)
    }

    /// What some elements of a buffer had, any of them may have afterwards.
    fn permutation(&mut self, operation: &Operation) -> Undo {
        let views = || operation.inputs.iter().filter(|view| !view.is_empty());
        views().for_each(|view| self.set(view, self.of(view)));
        let active: Vec<Buffer> = views().filter(|view| self.has_gradients(view)).cloned().collect();
        if active.is_empty() {
            return Undo::default();
        }
        let rule = Rule::Operation(operation.inputs.iter().map(|view| self.has_gradients(view)).collect());
        let cuts = active.iter().map(|view| Cut { view: view.clone(), clears: false }).collect();
        Undo { rule, results: active.clone(), sources: active, cuts, ..Undo::default() }
    }

    fn operation(&mut self, device: &Device, operation: &Operation, step: usize) -> Result<Undo, GpuError> {
        let Operation { inputs, outputs, work, .. } = operation;
        let wanted: Vec<bool> = inputs.iter().map(|input| self.has_gradients(input)).collect();
        let had_gradients: Vec<bool> = outputs.iter().map(|output| self.has_gradients(output)).collect();
        let is_among = |list: &[Buffer], view: &Buffer| list.iter().any(|other| other.overlaps(view));

        let accesses = work.iter().map(|part| device.accesses(part)).collect::<Result<Vec<_>, _>>()?.concat();
        let written: Vec<Buffer> =
            accesses.iter().filter(|it| it.1.writes()).map(|it| it.0.clone()).collect();
        let has_stray = accesses.iter().any(|(view, access)| {
            *access == Access::Read
                && self.has_gradients(view)
                && !is_among(inputs, view)
                && !is_among(&written, view)
        });

        let mut undo = Undo::default();
        for part in work {
            let Undo { results, cuts, dead_ends, .. } = match part {
                Work::Launch(launch) => self.launch(device, launch, step, false)?,
                _ => self.command(device, part, step)?,
            };
            let copied = results.into_iter().map(|view| DeadEnd {
                view,
                cause: Cause::NotDifferentiable,
                is_exact: false,
            });
            undo.dead_ends.extend(
                dead_ends.into_iter().chain(copied).filter(|dead_end| !is_among(outputs, &dead_end.view)),
            );
            let others = cuts.into_iter().filter(|cut| !is_among(outputs, &cut.view));
            undo.cuts.extend(others.map(|cut| Cut { clears: true, ..cut }));
        }
        let is_reversed = wanted.contains(&true) && !outputs.is_empty();
        for (output, had_gradients) in
            outputs.iter().zip(had_gradients).filter(|(output, _)| !output.is_empty())
        {
            self.set(output, Activity { floats: is_reversed || has_stray, ..Activity::NONE });
            let dead_end =
                || DeadEnd { view: output.clone(), cause: Cause::NotDifferentiable, is_exact: false };
            undo.dead_ends.extend(has_stray.then(dead_end));
            undo.results.extend(is_reversed.then(|| output.clone()));
            if is_reversed || had_gradients {
                undo.cuts.push(Cut { view: output.clone(), clears: !is_reversed });
            }
        }
        if is_reversed {
            undo.sources = inputs.iter().zip(&wanted).filter(|it| *it.1).map(|it| it.0.clone()).collect();
            undo.rule = Rule::Operation(wanted);
        }
        Ok(undo)
    }
}

impl Undo {
    /// The step has no reverse, which is `error` if a gradient reaches it.
    pub fn refuse(&mut self, error: &GpuError) {
        self.dead_ends.iter_mut().for_each(|dead_end| dead_end.is_exact = false);
        let dead_end = |view| DeadEnd { view, cause: Cause::Irreversible(error.clone()), is_exact: false };
        self.dead_ends.extend(self.results.drain(..).map(dead_end));
        (self.rule, self.sources) = Default::default();
    }
}

fn wanted(launch: &Launch, facts: &Facts, mut has_gradients: Vec<bool>) -> Wanted {
    let (views, usages) = (&launch.buffers, &facts.contract.buffers);
    let is_used = |k: usize| facts.flows.buffers.get(k).is_some_and(|it: &Flow| it.reads || it.writes);
    let mut aliases = Vec::new();
    for again in (0..views.len()).filter(|&k| !usages[k].readonly && is_used(k) && !views[k].is_empty()) {
        let is_twin = |&k: &usize| !usages[k].readonly && is_used(k) && views[k].is_same_view(&views[again]);
        if let Some(first) = (0..again).find(is_twin) {
            has_gradients[first] |= std::mem::take(&mut has_gradients[again]);
            aliases.push((first, again));
        }
    }
    let gradients = (0..views.len()).map(|k| {
        let meets = |j: usize| j != k && has_gradients[j] && views[j].overlaps(&views[k]);
        match has_gradients[k] {
            false => Gradients::None,
            true if !facts.flows.buffers[k].writes && (0..views.len()).any(meets) => Gradients::Shared,
            true => Gradients::Own,
        }
    });
    let size = launch.module.shaders[launch.shader].workgroup_size;
    let axes = [0, 1, 2].map(|axis| match &launch.grid {
        Grid::Groups(groups) => size[axis] > 1 || groups[axis] > 1,
        Grid::Threads(counts) => size[axis] > 1 || axis < counts.len(),
    });
    Wanted { gradients: gradients.collect(), aliases, axes }
}
