//! The points at which a function is checked.

use crate::subject::Subject;
use dreamc_ir::{Role, Scalar};

/// Points take their floats from each in turn, to reach both sides of branches and narrow domains.
const RANGES: [(f64, f64); 6] =
    [(-2.0, 2.0), (0.05, 0.95), (-1.0, 1.0), (1.0, 4.0), (-2.0, 2.0), (-8.0, 8.0)];
/// Integers are mostly counts and indices, so they are small and not negative.
const INTEGERS: u64 = 9;

pub(crate) struct Sampler {
    state: u64,
    points: usize,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self { state: seed, points: 0 }
    }

    /// SplitMix64, so that a seed means the same in every release.
    fn below(&mut self, bound: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    /// With four decimals, so that a report can show it exactly.
    fn between(&mut self, (low, high): (f64, f64)) -> f64 {
        ((low * 1e4).round() + self.below(((high - low) * 1e4) as u64) as f64) / 1e4
    }

    pub fn point(&mut self, subject: &Subject) -> Vec<f64> {
        let range = RANGES[self.points % RANGES.len()];
        self.points += 1;
        let value = |cell: &crate::subject::Cell| match cell.scalar {
            _ if cell.role == Role::Output => 0.0,
            _ if let Some(fixed) = cell.fixed => fixed,
            scalar if scalar.is_float() => self.between((range.0 * cell.scale, range.1 * cell.scale)),
            Scalar::Bool => self.below(2) as f64,
            _ => self.below(INTEGERS) as f64,
        };
        subject.cells.iter().map(value).collect()
    }

    /// A derivative to feed in. It is never 1, which would hide a custom derivative that ignores it.
    pub fn seed(&mut self) -> f64 {
        self.between((0.4, 0.9)) * if self.below(2) == 0 { 1.0 } else { -1.0 }
    }

    /// At most `count` of the items of `groups`, with a like share for each group, however small.
    pub fn some_of_each(&mut self, groups: Vec<Vec<usize>>, count: usize) -> Vec<usize> {
        let all_fit = groups.iter().map(Vec::len).sum::<usize>() <= count;
        let share = if all_fit { count } else { count.div_ceil(groups.len()) };
        let items = groups.into_iter().flat_map(|group| self.some_of(group, share)).collect();
        self.some_of(items, count)
    }

    /// At most `count` of `items`, in their order.
    pub fn some_of(&mut self, mut items: Vec<usize>, count: usize) -> Vec<usize> {
        while items.len() > count {
            items.swap_remove(self.below(items.len() as u64) as usize);
        }
        items.sort_unstable();
        items
    }
}

/// Puts the user's values in `point`. An error is the end of a sentence about `given`.
pub(crate) fn overwrite(subject: &Subject, point: &mut [f64], given: &str) -> Result<(), String> {
    let cells: Vec<usize> = (0..point.len()).filter(|&k| subject.cells[k].role != Role::Output).collect();
    let entries: Vec<&str> = given.split(',').map(str::trim).collect();
    let example = || format!("a point looks like `{}`", subject.show_point(point));
    if !given.contains('=') && entries.len() != cells.len() {
        return Err(format!("has {} values where {} are needed; {}", entries.len(), cells.len(), example()));
    }
    let mut changes = Vec::new();
    for (position, entry) in entries.into_iter().enumerate() {
        let (cell, text) = match entry.split_once('=') {
            Some((name, text)) => {
                (cells.iter().find(|&&k| subject.cells[k].name == name.trim()), text.trim())
            }
            None => (cells.get(position), entry),
        };
        let &cell = cell.ok_or_else(|| format!("has no place for `{entry}`; {}", example()))?;
        let scalar = subject.cells[cell].scalar;
        let value = match scalar {
            Scalar::Bool => text.parse::<bool>().map(u8::from).ok().or(text.parse().ok()).map(f64::from),
            _ => text
                .parse::<f64>()
                .ok()
                .filter(|it| it.is_finite() && (scalar.is_float() || it.fract() == 0.0)),
        };
        changes.push((
            cell,
            value.ok_or_else(|| format!("has `{text}`, which `{}` cannot hold", subject.cells[cell].name))?,
        ));
    }
    changes.into_iter().for_each(|(cell, value)| point[cell] = value);
    Ok(())
}
