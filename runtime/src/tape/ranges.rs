//! A map from the bytes of one allocation.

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

/// Disjoint runs in rising order. Neighbours with equal values are one run.
#[derive(Clone, Debug)]
pub(super) struct Ranges<T>(Vec<(Bytes, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq> Ranges<T> {
    fn positions(&self, bytes: &Bytes) -> Range<usize> {
        let first = self.0.partition_point(|(run, _)| run.end <= bytes.start);
        let count = self.0[first..].partition_point(|(run, _)| run.start < bytes.end);
        first..first + if bytes.is_empty() { 0 } else { count }
    }

    /// The runs that overlap `bytes`, uncut.
    pub fn overlapping(&self, bytes: &Bytes) -> &[(Bytes, T)] {
        &self.0[self.positions(bytes)]
    }

    /// The parts of `bytes` that have no value that passes `test`.
    pub fn gaps(&self, bytes: &Bytes, test: impl Fn(T) -> bool) -> Vec<Bytes> {
        let (mut gaps, mut at) = (Vec::new(), bytes.start);
        for (run, _) in self.overlapping(bytes).iter().filter(|(_, value)| test(*value)) {
            gaps.extend((at < run.start).then_some(at..run.start));
            at = run.end;
        }
        gaps.extend((at < bytes.end).then_some(at..bytes.end));
        gaps
    }

    pub fn set(&mut self, bytes: Bytes, value: Option<T>) {
        if bytes.is_empty() {
            return;
        }
        let touching = self.positions(&(bytes.start.saturating_sub(1)..bytes.end.saturating_add(1)));
        let (mut middle, mut left, mut right) = (bytes.clone(), None, None);
        match &mut self.0[touching.clone()] {
            [(run, old)] if *run == bytes && value.is_some() => return *old = value.unwrap_or(*old),
            [] => {}
            runs => {
                let ((first, before), (last, after)) = (&runs[0], &runs[runs.len() - 1]);
                match first.start < bytes.start {
                    true if Some(*before) == value => middle.start = first.start,
                    true => left = Some((first.start..bytes.start, *before)),
                    false => {}
                }
                match last.end > bytes.end {
                    true if Some(*after) == value => middle.end = last.end,
                    true => right = Some((bytes.end..last.end, *after)),
                    false => {}
                }
            }
        }
        self.0.splice(touching, [left, value.map(|value| (middle, value)), right].into_iter().flatten());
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
                let found = ranges.overlapping(&(at..at + 1)).first().map(|run| run.1);
                assert_eq!(found, plain[at as usize]);
            }
            assert_eq!(ranges.0.len(), plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            let empty: u64 = ranges.gaps(&(3..20), |_| true).iter().map(size).sum();
            assert_eq!(empty, plain[3..20].iter().filter(|value| value.is_none()).count() as u64);
        }
    }
}
