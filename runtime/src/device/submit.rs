//! Gives work to a device's queue.

use super::staging::Staging;
use super::{Command, Device, GpuError, List, Profiler, Then, Work};

impl Device {
    /// Starts `work` after all that came before it, without waiting. If any of it is invalid, none of it runs.
    pub fn enqueue(&self, work: &[Work]) -> Result<(), GpuError> {
        self.admit(work, None, |commands| self.push(commands))
    }

    /// [`Self::enqueue`], then [`Self::wait`].
    pub fn submit(&self, work: &[Work]) -> Result<(), GpuError> {
        self.admit(work, None, |commands| self.finish(commands, Then::Wait))
    }

    pub fn enqueue_list(&self, list: &List) -> Result<(), GpuError> {
        self.admit(list.work(), Some(list), |commands| self.push(commands))
    }

    pub fn submit_list(&self, list: &List) -> Result<(), GpuError> {
        self.admit(list.work(), Some(list), |commands| self.finish(commands, Then::Wait))
    }

    /// Waits for all work, and gives the first fault since the last wait. No work after that one has run.
    pub fn wait(&self) -> Result<(), GpuError> {
        self.finish(Vec::new(), Then::Wait)
    }

    /// Whether work has been enqueued since the last wait.
    pub fn is_busy(&self) -> bool {
        self.0.queue.is_busy()
    }

    /// From now on each dispatch runs alone, and is timed.
    pub fn profile(&self, profiler: Profiler) {
        self.0.queue.profile(profiler);
    }

    /// Appends the commands for `work`, if it is valid. Nothing may come between them.
    pub fn lower(&self, work: &Work, commands: &mut Vec<Command>) -> Result<(), GpuError> {
        self.lower_with(work, &self.0.staging, commands)
    }

    pub fn push(&self, commands: Vec<Command>) -> Result<(), GpuError> {
        self.0.queue.push(commands).inspect_err(|fault| self.note_fault(fault))
    }

    pub(super) fn finish(&self, commands: Vec<Command>, then: Then) -> Result<(), GpuError> {
        self.0.queue.finish(commands, then).inspect_err(|fault| self.note_fault(fault))
    }

    /// Hands `run` the commands for the program's `work`, which is all of `list` if there is one.
    fn admit(
        &self,
        work: &[Work],
        list: Option<&List>,
        run: impl FnOnce(Vec<Command>) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let commands = match list {
            Some(list) => list.commands(self),
            None => self.commands(work, &self.0.staging),
        };
        self.tapes().admit(work, commands?, run)
    }

    pub(crate) fn commands(&self, work: &[Work], staging: &Staging) -> Result<Vec<Command>, GpuError> {
        self.check()?;
        let mut commands = Vec::with_capacity(work.len());
        work.iter().try_for_each(|work| self.lower_with(work, staging, &mut commands))?;
        Ok(commands)
    }
}
