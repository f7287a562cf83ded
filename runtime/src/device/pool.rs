//! Keeps the memory of dropped buffers for new ones of the same size.
//!
//! Commands hold their memory until the back end has them, and a device has one queue. So whatever uses a block
//! next is ordered after all that used it before, and nothing has to wait.

use super::{Allocated, lock};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// The pool and the buffers together may take this much more than the buffers alone ever did.
const SLACK_BYTES: u64 = 64 << 20;
/// A block that no one has wanted for this long is given back.
const LIFETIME: Duration = Duration::from_secs(10);

/// A run of device memory. It goes back to its pool with the last clone.
pub type Memory = Arc<Block>;

pub struct Block {
    allocated: Allocated,
    size: u64,
    identity: u64,
    pool: Weak<Pool>,
    is_reusable: AtomicBool,
}

pub(super) fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Block {
    /// Memory that belongs to no pool.
    pub fn foreign(allocated: Allocated, size: u64) -> Memory {
        Self::in_pool(allocated, size, Weak::new())
    }

    fn in_pool(allocated: Allocated, size: u64, pool: Weak<Pool>) -> Memory {
        Arc::new(Self { allocated, size, identity: new_identity(), pool, is_reusable: AtomicBool::new(true) })
    }

    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.allocated.downcast_ref()
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Never used again, though the memory may be.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    pub(super) fn is_withheld(&self) -> bool {
        !self.is_reusable.load(Ordering::Relaxed)
    }

    /// Has it freed, and not kept, when it is dropped.
    pub(crate) fn withhold(&self) {
        self.is_reusable.store(false, Ordering::Relaxed);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let mut state = lock(&pool.0);
        state.used_bytes -= self.size;
        if *self.is_reusable.get_mut() {
            state.free_bytes += self.size;
            state.by_age.insert(self.identity, (self.size, Instant::now()));
            let allocated = std::mem::replace(&mut self.allocated, Box::new(()));
            state.by_size.insert((self.size, self.identity), allocated);
        }
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

/// A free block goes by the identity that it had last, which rises with the time of that use.
#[derive(Default)]
struct State {
    by_size: BTreeMap<(u64, u64), Allocated>,
    by_age: BTreeMap<u64, (u64, Instant)>,
    free_bytes: u64,
    used_bytes: u64,
    most_used_bytes: u64,
}

impl State {
    fn remove(&mut self, size: u64, identity: u64) -> Option<Allocated> {
        self.by_age.remove(&identity);
        self.free_bytes -= size;
        self.by_size.remove(&(size, identity))
    }
}

impl Pool {
    /// A block of this size that holds what it held before, if there is one.
    pub fn take(self: &Arc<Self>, size: u64) -> Option<Memory> {
        let mut state = lock(&self.0);
        let (&(_, identity), _) = state.by_size.range((size, 0)..=(size, u64::MAX)).next()?;
        let allocated = state.remove(size, identity)?;
        drop(state);
        Some(self.adopt(allocated, size))
    }

    pub fn adopt(self: &Arc<Self>, allocated: Allocated, size: u64) -> Memory {
        let mut state = lock(&self.0);
        state.used_bytes += size;
        state.most_used_bytes = state.most_used_bytes.max(state.used_bytes);
        Block::in_pool(allocated, size, Arc::downgrade(self))
    }

    /// Frees the blocks that are stale, or in the way of `wanted` new bytes.
    pub fn trim(&self, wanted: u64) {
        self.free_while(|state, freed| {
            let used = state.used_bytes.saturating_add(wanted);
            state.free_bytes > state.most_used_bytes.saturating_sub(used) + SLACK_BYTES
                || freed.elapsed() > LIFETIME
        });
    }

    /// Frees every block, and says whether there was one.
    pub fn empty(&self) -> bool {
        self.free_while(|_, _| true)
    }

    fn free_while(&self, should_free: impl Fn(&State, Instant) -> bool) -> bool {
        // The driver is called once the lock is released.
        let mut freed = Vec::new();
        let mut state = lock(&self.0);
        while let Some((&identity, &(size, since))) = state.by_age.first_key_value()
            && should_free(&state, since)
        {
            freed.push(state.remove(size, identity));
        }
        !freed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_comes_back_under_a_new_identity_unless_it_is_withheld() {
        let pool = Arc::new(Pool::default());
        let first = pool.adopt(Box::new("first"), 8).identity();
        assert!(pool.take(4).is_none());
        let again = pool.take(8).unwrap();
        assert_eq!(again.downcast_ref(), Some(&"first"));
        assert_ne!(again.identity(), first);
        again.withhold();
        drop(again);
        assert!(pool.take(8).is_none() && !pool.empty());
    }

    #[test]
    fn buffers_of_ever_new_sizes_do_not_pile_up() {
        let (pool, alive) = (Arc::new(Pool::default()), Arc::new(()));
        for size in (0..100).map(|k| SLACK_BYTES / 2 - 4 * k) {
            pool.trim(size);
            pool.adopt(Box::new(alive.clone()), size);
        }
        assert_eq!(Arc::strong_count(&alive) - 1, 3);
        assert!(pool.empty());
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
