//! The threads that help with a kernel. Those of a process do not come along when it forks, as Python's workers do.

use crate::device::lock;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};
use std::sync::{Mutex, OnceLock};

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

    /// Runs `work` on one of them.
    pub fn install<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        match self {
            Self::Global => rayon::scope(|_| work()),
            Self::Forked(Some(pool)) => pool.install(work),
            Self::Forked(None) => work(),
        }
    }

    pub fn scope<'s>(self, work: impl FnOnce(&Scope<'s>)) {
        match self {
            Self::Forked(Some(pool)) => pool.in_place_scope(work),
            _ => rayon::in_place_scope(work),
        }
    }
}
