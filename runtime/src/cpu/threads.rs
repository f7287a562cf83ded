//! The threads that help with a kernel. Those of a process do not come along when it forks, as Python's workers do.

use crate::device::lock;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// Helpers end at about the same time. If the caller slept for them, they would be asleep too by its next kernel.
const WORTH_SPINNING: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub(super) enum Threads {
    Global,
    /// With none, a forked process works alone.
    Forked(Option<&'static ThreadPool>),
}

impl Threads {
    pub fn of_process() -> Self {
        static FIRST: OnceLock<u32> = OnceLock::new();
        static FORKED: Mutex<(u32, Threads)> = Mutex::new((0, Threads::Global));
        let process = std::process::id();
        if *FIRST.get_or_init(|| process) == process {
            return Self::Global;
        }
        let mut forked = lock(&FORKED);
        if forked.0 != process {
            let pool = ThreadPoolBuilder::new().build().ok();
            *forked = (process, Self::Forked(pool.map(|pool| &*Box::leak(Box::new(pool)))));
        }
        forked.1
    }

    pub fn count(self) -> usize {
        match self {
            Self::Global => rayon::current_num_threads(),
            Self::Forked(pool) => pool.map_or(1, ThreadPool::current_num_threads),
        }
    }

    /// Runs `own` on this thread, and `help` on so many others.
    pub fn share(self, helpers: usize, help: impl Fn() + Sync, own: impl FnOnce()) {
        let left = AtomicUsize::new(helpers);
        let help = |_: &Scope| {
            help();
            left.fetch_sub(1, Ordering::Relaxed);
        };
        let finish = || {
            own();
            let start = Instant::now();
            while left.load(Ordering::Relaxed) > 0 && start.elapsed() < WORTH_SPINNING {
                std::thread::yield_now();
            }
        };
        self.scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(help));
            finish();
        });
    }

    fn scope<'s>(self, work: impl FnOnce(&Scope<'s>)) {
        match self {
            Self::Forked(Some(pool)) => pool.in_place_scope(work),
            _ => rayon::in_place_scope(work),
        }
    }
}
