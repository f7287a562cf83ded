//! A map from the bytes of one allocation.

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) type Bytes = Range<u64>;

pub(super) fn size(bytes: &Bytes) -> u64 {
    bytes.end - bytes.start
}

pub(super) fn overlap(a: &Bytes, b: &Bytes) -> Bytes {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(super) fn hull(a: &Bytes, b: &Bytes) -> Bytes {
    a.start.min(b.start)..a.end.max(b.end)
}

/// Disjoint runs, each by its end, with its start and its value. Neighbours with equal values are one run.
#[derive(Clone, Debug)]
pub(super) struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy + PartialEq> Ranges<T> {
    /// The runs that overlap `bytes`, uncut and in rising order.
    pub fn overlapping(&self, bytes: &Bytes) -> impl Iterator<Item = (Bytes, T)> {
        let limit = if bytes.is_empty() { 0 } else { bytes.end };
        let runs = self.0.range(bytes.start + 1..).map(|(&end, &(start, value))| (start..end, value));
        runs.take_while(move |(run, _)| run.start < limit)
    }

    /// The value of the first of `bytes` that has one.
    pub fn first(&self, bytes: &Bytes) -> Option<T> {
        self.overlapping(bytes).next().map(|(_, value)| value)
    }

    /// The parts of `bytes` that have no value that passes `test`.
    pub fn gaps(&self, bytes: &Bytes, test: impl Fn(T) -> bool) -> Vec<Bytes> {
        let (mut gaps, mut at) = (Vec::new(), bytes.start);
        for (run, _) in self.overlapping(bytes).filter(|(_, value)| test(*value)) {
            gaps.extend((at < run.start).then_some(at..run.start));
            at = run.end;
        }
        gaps.extend((at < bytes.end).then_some(at..bytes.end));
        gaps
    }

    pub fn set(&mut self, bytes: Bytes, value: Option<T>) {
        if bytes.is_empty() || self.0.is_empty() && value.is_none() {
            return;
        }
        let (mut merged, mut next) = (bytes.clone(), bytes.start);
        // A loop mostly gives the same bytes a value again.
        if let Some(value) = value
            && self.0.len() == 1
            && let Some((_, old)) = self.0.get_mut(&bytes.end).filter(|run| run.0 == bytes.start)
        {
            return *old = value;
        }
        while let Some((&end, &(start, old))) = self.0.range(next..).next().filter(|run| run.1.0 <= bytes.end)
        {
            self.0.remove(&end);
            if Some(old) == value {
                merged = hull(&merged, &(start..end));
            } else {
                let sides = [start..bytes.start, bytes.end..end].into_iter().filter(|side| !side.is_empty());
                self.0.extend(sides.map(|side| (side.end, (side.start, old))));
            }
            next = end + 1;
        }
        self.0.extend(value.map(|value| (merged.end, (merged.start, value))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_value_for_each_byte() {
        let (mut ranges, mut plain, mut state) = (Ranges::default(), [None; 24], 1u64);
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) % bound
        };
        for _ in 0..2000 {
            let start = below(24);
            let (end, value) = (start + below(25 - start), below(4).checked_sub(1));
            ranges.set(start..end, value);
            plain[start as usize..end as usize].fill(value);
            for at in 0..24 {
                assert_eq!(ranges.first(&(at..at + 1)), plain[at as usize]);
            }
            assert_eq!(ranges.0.len(), plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            let empty: u64 = ranges.gaps(&(3..20), |_| true).iter().map(size).sum();
            assert_eq!(empty, plain[3..20].iter().filter(|value| value.is_none()).count() as u64);
        }
    }
}
