//! Short jobs on a few threads, which end with the call.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Besides the caller's.
const MOST_THREADS: usize = 5;

/// What `work` gives for each of `items`, in order.
pub(crate) fn map_on_threads<T: Sync, R: Send + Sync>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    let take_turns = || {
        while let position = next.fetch_add(1, Ordering::Relaxed)
            && let Some(item) = items.get(position)
        {
            results[position].get_or_init(|| work(item));
        }
    };
    thread::scope(|scope| {
        for _ in 0..MOST_THREADS.min(items.len() / 2) {
            // A thread that fails to start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
