//! The logs in which a shader notes what its reverse cannot compute again.

use super::ranges::size;
use super::record::Recorder;
use super::shaders::Reversed;
use super::step::{Log, Placed, Rule, moved};
use super::store::{Store, room};
use crate::device::{Buffer, GpuError, Launch, Work};
use dreamc_autodiff::codes::IRREVERSIBLE;
use dreamc_diagnostics::Diagnostic;
use std::sync::Arc;
use std::sync::atomic::Ordering;

impl Recorder {
    /// Sees to the log of the latest step, which is `work` and has not yet run. Gives whether it now has.
    pub fn log(&mut self, work: &Work) -> Result<bool, GpuError> {
        let (Work::Launch(launch), Some(Rule::Shader(reversed))) =
            (work, self.steps.last().map(|step| &step.undo.rule))
        else {
            return Ok(false);
        };
        let reversed = reversed.clone();
        if launch.grid.buffer().is_some() {
            self.store.flush()?;
        }
        let groups = launch.groups().inspect_err(|error| self.store.fault = Some(error.clone()))?;
        let shader = &launch.module.shaders[launch.shader];
        let threads = groups
            .into_iter()
            .chain(shader.workgroup_size)
            .fold(1, |all, count| u64::saturating_mul(all, count.into()));
        if reversed.logs_later() {
            let (words, most) = (reversed.log_words.load(Ordering::Relaxed), self.most_log_words(threads));
            if words <= most {
                self.set_log(Log::Later(log_bytes(threads, words)));
            } else {
                let error = self.too_long(launch, &reversed, threads, words);
                Arc::make_mut(&mut self.steps.last_mut().expect("the launch is a step").undo).refuse(&error);
            }
            return Ok(false);
        }
        let memory = self.run_logged(launch, &reversed, threads)?;
        let id = self.store.adopt(memory);
        self.saving.note_pinned(&self.store, id);
        self.set_log(Log::Kept(id));
        Ok(true)
    }

    fn set_log(&mut self, log: Log) {
        self.steps.last_mut().expect("the launch is a step").log = Some(log);
    }

    /// Runs the shader that logs in place of `launch`, and gives the log.
    fn run_logged(&mut self, launch: &Launch, reversed: &Reversed, threads: u64) -> Result<Buffer, GpuError> {
        let most = self.most_log_words(threads);
        let least = reversed.log.and_then(|log| log.words).unwrap_or(1);
        if least > most {
            return Err(self.too_long(launch, reversed, threads, least));
        }
        let (store, step) = (&mut self.store, self.steps.last().expect("the launch is a step"));
        let shader = &launch.module.shaders[launch.shader];
        let has_checks = store.device.info().profile.checked || launch.module.has_report(shader);
        let may_overflow = reversed.log.is_some_and(|log| log.words.is_none());

        // For each area that is written: its home, a copy, and its size.
        let (mut copies, mut places) = (Vec::new(), Vec::new());
        for area in &step.areas {
            let home = Placed { memory: store.homes[&area.allocation].clone(), offset: area.bytes.start };
            if area.after.is_some() && (has_checks || may_overflow) {
                let copy = Placed::of(&store.lend(size(&area.bytes))?);
                copies.push((home, copy.clone(), size(&area.bytes)));
                places.push(Some(copy));
            } else {
                places.push(Some(home));
            }
        }
        let copy_out = |store: &mut Store| {
            copies.iter().try_for_each(|(home, copy, size)| store.copy(home, copy, *size))
        };
        if has_checks {
            // Only the original has the assertions and the printing.
            copy_out(store)?;
            let nothing = store.nothing.clone();
            store.run(&moved(&Work::Launch(launch.clone()), &mut |view| {
                step.relocate(view, &places, &nothing)
            })?)?;
        }
        if may_overflow {
            copy_out(store)?;
        }
        loop {
            let bytes = log_bytes(threads, reversed.log_words.load(Ordering::Relaxed).min(most));
            self.least_bytes = self.least_bytes.max(bytes + copies.iter().map(|it| room(it.2)).sum::<u64>());
            let log = store.take(bytes)?;
            store.clear(&Placed::of(&log), bytes)?;
            store.run(&Work::Launch(reversed.logging(launch.clone(), log.clone())))?;
            let wanted = if may_overflow {
                bytemuck::pod_read_unaligned(&store.read(&Placed::of(&log), 4)?)
            } else {
                0u32
            };
            if wanted == 0 {
                return Ok(log);
            }
            reversed.log_words.fetch_max(wanted.saturating_add(wanted / 4), Ordering::Relaxed);
            store.give_back(log);
            copies.iter().try_for_each(|(home, copy, size)| store.copy(copy, home, *size))?;
            if wanted > most {
                return Err(self.too_long(launch, reversed, threads, wanted));
            }
        }
    }

    /// A log is one binding, and is indexed by an I32.
    fn most_log_bytes(&self) -> u64 {
        self.store.device.info().profile.limits.binding_bytes.min(4 * i32::MAX as u64)
    }

    /// For each of `threads`.
    fn most_log_words(&self, threads: u64) -> u32 {
        ((self.most_log_bytes() / 4 - 1) / threads.max(1)) as u32
    }

    fn too_long(&self, launch: &Launch, reversed: &Reversed, threads: u64, words: u32) -> GpuError {
        let message = format!(
            "the reverse of `{}` needs a log of {} bytes, but this device allows {}",
            launch.module.shaders[launch.shader].name,
            log_bytes(threads, words),
            self.most_log_bytes()
        );
        let label = |error: Diagnostic, &span| error.label(span, "this is logged each time that it runs");
        (reversed.logged.iter().fold(Diagnostic::error(IRREVERSIBLE, message), label))
            .note(format!("each of the {threads} threads gets room for the most that any logs, which is {} bytes", 4 * u64::from(words)))
            .help("keep a running value in a variable and store it once, or split the work over several dispatches")
            .into()
    }
}

fn log_bytes(threads: u64, words: u32) -> u64 {
    threads.saturating_mul(4 * u64::from(words)).saturating_add(4)
}
