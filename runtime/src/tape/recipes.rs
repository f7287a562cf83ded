//! What a tape works out about a command before it looks at any value. A simulation runs the same few launches again
//! and again, so it keeps the answers for those.

use super::activity::{Activities, Activity};
use super::areas::{Touched, touched};
use super::step::{Rule, Undo, moved};
use crate::device::{Buffer, Device, GpuError, Grid, Launch, Work};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Past this many, all are forgotten.
const MOST_RECIPES: usize = 4096;

pub(super) struct Recipe {
    /// On stand-ins.
    pub work: Arc<Work>,
    pub undo: Arc<Undo>,
    pub areas: Vec<Touched>,
    pub is_repeatable: bool,
    pub log: Option<dreamc_autodiff::Log>,
    /// What it does to the activities.
    changes: Vec<(Buffer, Activity)>,
}

#[derive(Default)]
pub(super) struct Recipes {
    /// By all the numbers of a launch, and the activities of its buffers.
    known: FxHashMap<Box<[u64]>, Arc<Recipe>>,
    key: Vec<u64>,
}

impl Recipes {
    /// Follows `work`, which is step number `step`, in `activities`.
    pub fn follow(
        &mut self,
        work: &Work,
        step: usize,
        (device, activities): (&Device, &mut Activities),
        stand_in: &mut dyn FnMut(&Buffer) -> Buffer,
    ) -> Result<Arc<Recipe>, GpuError> {
        let Work::Launch(launch) = work else {
            return Recipe::new(device, moved(work, stand_in)?, step, activities);
        };
        self.describe(launch, activities);
        if let Some(recipe) = self.known.get(&self.key[..]) {
            recipe.changes.iter().for_each(|(view, activity)| activities.set(view, *activity));
            return Ok(recipe.clone());
        }
        // The report of its assertions is not on the tape.
        let report = launch.buffers.get(device.facts(launch)?.flows.buffers.len());
        let is_report = |view: &Buffer| report.is_some_and(|report| report.is_same_view(view));
        let work = moved(work, &mut |view| if is_report(view) { view.clone() } else { stand_in(view) })?;
        let recipe = Recipe::new(device, work, step, activities)?;
        if self.known.len() >= MOST_RECIPES {
            self.known.clear();
        }
        self.known.insert(self.key[..].into(), recipe.clone());
        Ok(recipe)
    }

    fn describe(&mut self, launch: &Launch, activities: &Activities) {
        let key = &mut self.key;
        key.clear();
        key.extend([Arc::as_ptr(&launch.module).addr(), launch.shader].map(|number| number as u64));
        key.extend(if let Grid::Groups(groups) = launch.grid { groups.map(u64::from) } else { [0; 3] });
        for view in launch.buffers.iter().chain(launch.grid.buffer()) {
            key.extend([
                view.identity(),
                view.bytes().start,
                view.bytes().end,
                activities.of(view).to_bits(),
            ]);
        }
        key.extend(
            launch.values.chunks(8).map(|word| word.iter().fold(0, |all, &byte| all << 8 | u64::from(byte))),
        );
    }
}

impl Recipe {
    fn new(
        device: &Device,
        work: Work,
        step: usize,
        activities: &mut Activities,
    ) -> Result<Arc<Self>, GpuError> {
        let (undo, changes) = activities.follow(device, &work, step)?;
        let (saved, log) = match (&undo.rule, &work) {
            (Rule::Shader(reversed), Work::Launch(launch)) => {
                let facts = device.facts(launch)?;
                let all = launch.buffers.iter().zip(&facts.flows.buffers).zip(&reversed.saved);
                // A log that is made later is made by running the shader again.
                let saved =
                    all.filter(|&((_, flow), &is_saved)| is_saved || reversed.logs_later() && flow.reads);
                (
                    saved.map(|((view, _), _)| view).chain(launch.grid.buffer()).cloned().collect(),
                    reversed.log,
                )
            }
            (Rule::Operation(wanted), Work::Operation(operation)) => {
                (operation.reverse(wanted).saved(), None)
            }
            _ => (Vec::new(), None),
        };
        let (areas, is_repeatable) = touched(device, &work, &saved)?;
        Ok(Arc::new(Self { work: work.into(), undo: undo.into(), areas, is_repeatable, log, changes }))
    }
}
