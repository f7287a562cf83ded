//! Hands commands to the back end in order, and keeps a fault for the next wait.
//!
//! Commands gather in a list. A thread that waits hands them over itself, so an awaited call involves no other.
//! If none does, the queue's own thread takes them after a moment, as one batch.

use super::pool::Pool;
use super::turns::ClosedInTurn;
use super::{Backend, Block, Command, CompiledPlan, Fault, GpuError, Memory, Then, Transcript, lock};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Past either of these, whoever enqueues hands the commands over, and so keeps pace with the device.
const MOST_PENDING_COMMANDS: usize = 1 << 14;
const MOST_PENDING_BYTES: usize = 256 << 20;
/// Queued work keeps dropped buffers alive, so allocating this much new memory forces a wait.
const MOST_NEW_BYTES: u64 = 512 << 20;
/// New memory of this size costs more than handing the pending commands over, which may release some.
const LARGE_BYTES: u64 = 16 << 20;
/// A write up to this size is always copied into the list.
const SMALL_WRITE_BYTES: usize = 64 << 10;

/// How long commands gather before the queue's thread takes them.
const GATHERING: Duration = Duration::from_micros(100);
/// After so many such pauses with nothing enqueued, that thread sleeps until it is woken.
const IDLE_PAUSES: u32 = 20;
/// Drivers compile on it.
const STACK_BYTES: usize = 16 << 20;
/// The most shaders that a message lists.
const MOST_SUSPECTS: usize = 4;

/// Receives the name and the device time of each dispatch.
pub type Profiler = Box<dyn FnMut(&str, Duration) + Send>;

pub(super) struct Queue {
    pending: Mutex<Pending>,
    /// Held while commands are handed over. It is locked before `pending`.
    runner: Mutex<Runner>,
    /// Whether commands are handed over as they come.
    is_eager: AtomicBool,
    /// Allocated since the last wait.
    new_bytes: AtomicU64,
    pool: Arc<Pool>,
    /// Last, so that it outlives memory and kernels.
    backend: ClosedInTurn,
}

#[derive(Default)]
struct Pending {
    commands: Vec<Command>,
    /// Their number, with all that each repeats.
    count: usize,
    written_bytes: usize,
    /// How many times they have been taken.
    batches: u64,
    /// Whether more than writes and allocations have come since the last wait.
    is_busy: bool,
    thread: Option<JoinHandle<()>>,
    /// Whether the thread will look again without being woken.
    is_watched: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Runner {
    /// The first since the last wait. Until it is reported, only writes and allocations are carried out.
    fault: Option<GpuError>,
    /// The first shaders that were started since the device was last idle.
    suspects: Vec<Arc<CompiledPlan>>,
    profiler: Option<Profiler>,
}

/// Whether it is the host that gives a buffer its contents.
fn is_from_host(command: &Command) -> bool {
    matches!(command, Command::Write { .. } | Command::Clear { is_allocation: true, .. })
}

impl Queue {
    pub fn new(backend: Box<dyn Backend>) -> Arc<Self> {
        // A checked shader runs on the program's own thread.
        let is_eager = backend.info().profile.checked.into();
        let (pending, runner, new_bytes, pool) = Default::default();
        Arc::new(Self { pending, runner, is_eager, new_bytes, pool, backend: ClosedInTurn::new(backend) })
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn profile(&self, profiler: Profiler) {
        lock(&self.runner).profiler = Some(profiler);
    }

    /// For a device that an application gives work of its own, which must find ours ahead of it.
    pub fn make_eager(&self) {
        if !self.is_eager.swap(true, Ordering::Relaxed) {
            self.flush(&mut lock(&self.runner), Vec::new(), &mut Then::Return);
        }
    }

    /// Whether a wait might have a fault to report.
    pub fn is_busy(&self) -> bool {
        lock(&self.pending).is_busy
    }

    pub fn is_eager(&self) -> bool {
        self.is_eager.load(Ordering::Relaxed)
    }

    /// `DeviceLost` once the device is. A wait has nothing to add to that.
    pub fn check(&self) -> Result<(), GpuError> {
        self.backend.check().inspect_err(|_| lock(&self.pending).is_busy = false)
    }

    pub fn push(self: &Arc<Self>, commands: impl IntoIterator<Item = Command>) -> Result<(), GpuError> {
        if self.backend.is_guest() {
            let commands = Vec::from_iter(commands);
            return self.run_at_once(&commands, Then::Return).map(|()| Transcript::add(commands));
        }
        let (mut pending, mut has_work) = (lock(&self.pending), false);
        for command in commands {
            has_work |= !is_from_host(&command);
            pending.count += 1;
            match &command {
                Command::Write { bytes, .. } => pending.written_bytes += bytes.len(),
                Command::Repeat(sequence) => pending.count += sequence.commands.len(),
                _ => {}
            }
            pending.commands.push(command);
        }
        pending.is_busy |= has_work;
        let is_eager = self.is_eager();
        let is_full = pending.count > MOST_PENDING_COMMANDS && pending.commands.len() > 1
            || pending.written_bytes > MOST_PENDING_BYTES;
        if !is_eager && !is_full && (!has_work || self.watch(&mut pending)) {
            return Ok(());
        }
        drop(pending);
        let mut runner = lock(&self.runner);
        self.flush(&mut runner, Vec::new(), &mut Then::Return);
        runner.fault.take_if(|_| is_eager).map_or(Ok(()), Err)
    }

    /// All that a guest's queue does.
    pub fn run_at_once(&self, commands: &[Command], mut then: Then) -> Result<(), GpuError> {
        let parts = commands.iter().flat_map(|command| match command {
            Command::Repeat(sequence) => &sequence.commands[..],
            _ => std::slice::from_ref(command),
        });
        let parts = smallvec::SmallVec::<[_; 8]>::from_iter(parts);
        let blame = |fault: Fault| Runner::default().blame(fault.error, parts.get(fault.position).copied());
        self.backend.run(&parts, &mut then).map_err(blame)
    }

    /// Runs `commands` after all before them, waits, and reports the first fault since the last wait.
    pub fn finish(&self, commands: Vec<Command>, mut then: Then) -> Result<(), GpuError> {
        let mut runner = lock(&self.runner);
        lock(&self.pending).is_busy = false;
        if self.backend.is_guest() {
            Transcript::abandon();
            let kept = runner.fault.take();
            drop(runner);
            return kept.map_or_else(|| self.run_at_once(&commands, then), Err);
        }
        self.flush(&mut runner, commands, &mut then);
        self.pool.trim(0);
        runner.fault.take().map_or(Ok(()), Err)
    }

    /// The device's time for the dispatches among `commands`, which run after all that is pending. A fault of that stays for the
    /// next wait.
    pub fn time(&self, commands: &[Command]) -> Option<Duration> {
        let mut runner = lock(&self.runner);
        self.flush(&mut runner, Vec::new(), &mut Then::Wait);
        let dispatches = commands.iter().filter(|command| command.as_dispatch().is_some());
        runner.fault.is_none().then(|| dispatches.map(|dispatch| self.backend.time(dispatch).ok()).sum())?
    }

    pub fn keep_fault(&self, fault: GpuError) {
        lock(&self.runner).fault = Some(fault);
        lock(&self.pending).is_busy = true;
    }

    pub fn write(self: &Arc<Self>, memory: Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        if self.backend.is_guest() {
            Transcript::abandon();
            return self.backend.write(&memory, offset, bytes);
        }
        let mut pending = lock(&self.pending);
        // A new buffer that is filled at once needs no zeros.
        pending.commands.pop_if(|last| {
            matches!(last, Command::Clear { memory: new, size, is_allocation: true, .. }
                if Arc::ptr_eq(new, &memory) && *size == bytes.len() as u64)
        });
        // A back end may wait for the device before it writes.
        let is_direct = bytes.len() > SMALL_WRITE_BYTES && !pending.is_busy;
        drop(pending);
        if !is_direct && bytes.len() <= MOST_PENDING_BYTES {
            return self.push([Command::Write { memory, offset, bytes: bytes.into() }]);
        }
        let mut runner = lock(&self.runner);
        self.flush(&mut runner, Vec::new(), &mut Then::Return);
        self.backend.write(&memory, offset, bytes)
    }

    /// `size` is a positive multiple of 4. Unless it is to be `zeroed`, the memory may hold anything.
    pub fn allocate(self: &Arc<Self>, size: u64, zeroed: bool) -> Result<Memory, GpuError> {
        self.check()?;
        let allocate =
            || if zeroed { self.backend.allocate(size) } else { self.backend.allocate_dirty(size) };
        if self.backend.is_guest() {
            Transcript::abandon();
            return Ok(Block::foreign(allocate()?, size));
        }
        let drain = || self.flush(&mut lock(&self.runner), Vec::new(), &mut Then::Wait);
        let mut reused = self.pool.take(size);
        let is_due = self.new_bytes.load(Ordering::Relaxed) > MOST_NEW_BYTES;
        if reused.is_none() && (is_due || size >= LARGE_BYTES && self.is_busy()) {
            let mut then = if is_due { Then::Wait } else { Then::Return };
            self.flush(&mut lock(&self.runner), Vec::new(), &mut then);
            reused = self.pool.take(size);
        }
        if let Some(memory) = reused {
            if zeroed {
                self.push([Command::Clear { memory: memory.clone(), offset: 0, size, is_allocation: true }])?;
            }
            return Ok(memory);
        }
        self.pool.trim(size);
        let allocated = allocate().or_else(|error| {
            let GpuError::OutOfMemory(_) = error else { return Err(error) };
            drain();
            self.pool.empty();
            // A driver frees memory once the device has finished with it.
            drain();
            allocate()
        })?;
        self.new_bytes.fetch_add(size, Ordering::Relaxed);
        Ok(self.pool.adopt(allocated, size))
    }

    /// Ends the queue's thread. Commands that are still pending never run, since nothing is left to see them.
    pub fn close(&self) {
        let mut pending = lock(&self.pending);
        pending.is_closed = true;
        let thread = pending.thread.take();
        drop(pending);
        if let Some(thread) = thread {
            thread.thread().unpark();
            _ = thread.join();
        }
    }

    /// Has the queue's thread look at `pending` soon. False if it cannot be started.
    fn watch(self: &Arc<Self>, pending: &mut Pending) -> bool {
        if pending.thread.is_none() {
            let (queue, thread) = (self.clone(), thread::Builder::new().name("dreamc queue".into()));
            pending.thread = thread.stack_size(STACK_BYTES).spawn(move || queue.serve()).ok();
        }
        let Some(thread) = &pending.thread else { return false };
        if !std::mem::replace(&mut pending.is_watched, true) {
            thread.thread().unpark();
        }
        true
    }

    fn serve(&self) {
        // The batch that was waiting at the last look, if any.
        let (mut seen, mut idle_pauses) = (None, 0);
        loop {
            let mut pending = lock(&self.pending);
            if pending.is_closed {
                return;
            }
            let waiting = (pending.is_busy && !pending.commands.is_empty()).then_some(pending.batches);
            idle_pauses = if waiting.is_some() { 0 } else { idle_pauses + 1 };
            pending.is_watched = idle_pauses <= IDLE_PAUSES;
            drop(pending);
            if std::mem::replace(&mut seen, waiting) == waiting && waiting.is_some() {
                self.flush_unattended();
            } else if idle_pauses <= IDLE_PAUSES {
                thread::sleep(GATHERING);
            } else {
                thread::park();
                idle_pauses = 0;
            }
        }
    }

    /// A panic here would otherwise lose commands, and tell no one who waits for them.
    fn flush_unattended(&self) {
        let mut runner = lock(&self.runner);
        if catch_unwind(AssertUnwindSafe(|| self.flush(&mut runner, Vec::new(), &mut Then::Return))).is_err()
        {
            let reason = "internal error while running enqueued work: this is a fault in dreamc";
            runner.fault.get_or_insert(GpuError::Validation(reason.into()));
        }
    }

    /// Hands over the pending commands, and then `more`.
    fn flush(&self, runner: &mut Runner, more: Vec<Command>, then: &mut Then) {
        let mut pending = lock(&self.pending);
        let taken = std::mem::take(&mut pending.commands);
        (pending.count, pending.written_bytes, pending.batches) = (0, 0, pending.batches + 1);
        drop(pending);

        let mut commands = Vec::with_capacity(taken.len() + more.len());
        for command in taken.iter().chain(&more) {
            match command {
                Command::Repeat(sequence) => {
                    runner.suspect(&sequence.commands);
                    match sequence.graph.is_some() && runner.profiler.is_none() {
                        true => commands.push(command),
                        false => commands.extend(&sequence.commands),
                    }
                }
                _ => {
                    runner.suspect(std::slice::from_ref(command));
                    commands.push(command);
                }
            }
        }
        let waits = !matches!(then, Then::Return);
        if runner.fault.is_none() {
            self.run_until_fault(runner, &mut commands, then);
        }
        if runner.fault.is_some() {
            commands.retain(|command| is_from_host(command));
            while !commands.is_empty() && self.backend.check().is_ok() {
                self.run_until_fault(runner, &mut commands, &mut Then::Return);
            }
            if waits {
                _ = self.backend.run(&[], &mut Then::Wait);
            }
        }
        if waits {
            runner.suspects.clear();
            self.new_bytes.store(0, Ordering::Relaxed);
        }
    }

    /// Leaves in `commands` those that follow the one that failed.
    fn run_until_fault(&self, runner: &mut Runner, commands: &mut Vec<&Command>, then: &mut Then) {
        loop {
            let outcome = match &mut runner.profiler {
                Some(profiler) => self.run_timed(profiler, commands, then),
                None => self.backend.run(commands, then),
            };
            let Err(Fault { position, error, can_retry }) = outcome else { return commands.clear() };
            commands.drain(..position);
            if can_retry && matches!(error, GpuError::OutOfMemory(_)) && self.pool.empty() {
                _ = self.backend.run(&[], &mut Then::Wait);
                continue;
            }
            let culprit = (!commands.is_empty()).then(|| commands.remove(0));
            let error = runner.blame(error, culprit);
            runner.fault.get_or_insert(error);
            return;
        }
    }

    fn run_timed(
        &self,
        profiler: &mut Profiler,
        commands: &[&Command],
        then: &mut Then,
    ) -> Result<(), Fault> {
        for (position, &command) in commands.iter().enumerate() {
            match command {
                Command::Dispatch(dispatch) => {
                    let time = self.backend.time(command);
                    let time = time.map_err(|error| Fault { position, error, can_retry: false })?;
                    profiler(&dispatch.kernel.plan.name, time);
                }
                _ => {
                    let outcome = self.backend.run(&[command], &mut Then::Return);
                    outcome.map_err(|fault| Fault { position, ..fault })?
                }
            }
        }
        self.backend.run(&[], then).map_err(|fault| Fault { position: commands.len(), ..fault })
    }
}

impl Runner {
    fn suspect(&mut self, commands: &[Command]) {
        for dispatch in commands.iter().filter_map(Command::as_dispatch) {
            if self.suspects.len() > MOST_SUSPECTS {
                return;
            }
            if !self.suspects.iter().any(|known| known.plan.name == dispatch.kernel.plan.name) {
                self.suspects.push(dispatch.kernel.clone());
            }
        }
    }

    /// Names the dispatch at fault. A lost device shows only later, so then it may be any that was running.
    fn blame(&self, error: GpuError, culprit: Option<&Command>) -> GpuError {
        let dispatch = culprit.and_then(Command::as_dispatch);
        if let Some(dispatch) = dispatch.filter(|_| !matches!(error, GpuError::DeviceLost(_))) {
            return error.reworded(|reason| format!("in `{}`, {reason}", dispatch.kernel.plan.name));
        }
        let mut names: Vec<_> =
            self.suspects.iter().map(|kernel| format!("`{}`", kernel.plan.name)).collect();
        match names.get_mut(MOST_SUSPECTS) {
            Some(last) => *last = "another".into(),
            None if self.suspects.is_empty() => return error,
            None => {}
        }
        error.reworded(|reason| format!("{reason}; it was running {}", names.join(" or ")))
    }
}
