//! Times several ways to do one job, and remembers the quickest: for this process, and on disk for this kind of device.
//!
//! The ways must give the same bits, so the choice changes only the time.

use super::{Device, DeviceKind, Work, lock};
use crate::cache::{Cache, Key};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// Each way runs so many times, in turn with the others, and its best counts.
const TRIALS: usize = 4;
const NO_WAY: u8 = u8::MAX;

/// By the job. `None` stands for one that has been looked for on disk.
pub(super) type Winners = FxHashMap<String, Option<u8>>;

impl Device {
    /// A guest's work may be captured, and a processor's times say little.
    pub(crate) fn may_tune(&self) -> bool {
        let is_gpu = !matches!(self.info().kind, DeviceKind::BuiltIn | DeviceKind::Software);
        is_gpu && !self.is_exact() && !self.backend().is_guest()
    }

    fn entry(&self, job: &str) -> Option<(Cache, Key)> {
        let info = self.info();
        let parts = [env!("CARGO_PKG_VERSION"), info.backend.name(), &info.name, &info.driver, job];
        Some((Cache::of_user("tuning")?, Key::of(&parts.map(str::as_bytes))))
    }

    pub(crate) fn winner(&self, job: &str) -> Option<u8> {
        let stored = || self.entry(job).and_then(|(cache, key)| cache.get(&key)?.first().copied());
        (!self.is_exact()).then(|| *lock(&self.0.winners).entry(job.into()).or_insert_with(stored))?
    }

    /// No tape hears of these runs. Unless every way runs, the winner is [`NO_WAY`] until the process ends.
    pub(crate) fn tune(&self, job: &str, ways: &[Option<Vec<Work>>]) -> u8 {
        let winner = self.quickest(ways);
        winner.zip(self.entry(job)).inspect(|(winner, (cache, key))| cache.put(key, &[*winner]));
        let winner = winner.unwrap_or(NO_WAY);
        lock(&self.0.winners).insert(job.into(), Some(winner));
        winner
    }

    fn quickest(&self, ways: &[Option<Vec<Work>>]) -> Option<u8> {
        let ways = ways.iter().map(|work| self.commands(work.as_ref()?, &self.0.staging).ok());
        let ways = ways.collect::<Option<Vec<_>>>()?;
        let mut best = vec![Duration::MAX; ways.len()];
        for _ in 0..TRIALS {
            for (commands, best) in ways.iter().zip(&mut best) {
                *best = self.0.queue.time(commands)?.min(*best);
            }
        }
        (0..).zip(best).min_by_key(|it| it.1).map(|it| it.0)
    }
}
