//! The shapes of the tiles that a product is cut into, and the choice among them.

use crate::Element;
use crate::size::Size;

/// About how many workgroups a large GPU runs side by side, one on each of its processors.
const PROCESSORS: i64 = 132;
/// What a symbol may be.
const SAMPLES: [i64; 4] = [1, 48, 512, 1 << 14];

/// The arguments of the library's `ProductTile`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: i64,
    pub columns: i64,
    pub terms: i64,
    /// Along each side, for each thread.
    pub quads: i64,
    pub threads: i64,
}

/// A tile, with how long it takes. These figures are from an H200.
#[derive(Clone, Copy)]
struct Candidate {
    tile: Tile,
    /// That of its multiplications, over those of the largest.
    speed: f64,
    /// How many terms take as long as starting and finishing.
    overhead: f64,
}

const fn candidate([rows, columns, terms, quads]: [i64; 4], speed: f64, overhead: f64) -> Candidate {
    Candidate { tile: Tile { rows, columns, terms, quads, threads: 256 }, speed, overhead }
}

const CANDIDATES: [Candidate; 4] = [
    candidate([4, 16, 256, 1], 0.11, 300.0),
    candidate([32, 32, 64, 1], 0.58, 50.0),
    candidate([64, 64, 16, 1], 0.75, 20.0),
    candidate([128, 128, 8, 2], 1.0, 60.0),
];

impl Candidate {
    fn time(&self, sizes: [i64; 4]) -> f64 {
        let turns = (self.tile.count(sizes) as f64 / PROCESSORS as f64).ceil();
        // A workgroup that has a processor to itself cannot hide its waits.
        (self.tile.rows * self.tile.columns) as f64 / self.speed * (sizes[3] as f64 + self.overhead) * turns.hypot(0.6)
    }
}

impl Tile {
    pub fn count(self, [batches, rows, columns, _]: [i64; 4]) -> i64 {
        batches.saturating_mul((rows + self.rows - 1) / self.rows).saturating_mul((columns + self.columns - 1) / self.columns)
    }

    fn slices(self) -> i64 {
        16 * self.threads * self.quads * self.quads / (self.rows * self.columns)
    }

    fn bytes(self, element: Element) -> u64 {
        let staged = self.terms * (self.rows + self.columns + 8);
        let sliced = if self.slices() > 1 { self.slices() * self.rows * self.columns } else { 0 };
        (staged.max(sliced) * element.bytes() as i64) as u64
    }

    /// With half the terms at a time, and with half the threads if they share a cell's terms.
    fn halved(self) -> Option<Self> {
        let half = Self { terms: self.terms / 2, threads: self.threads / self.slices().min(2), ..self };
        (half.terms * half.rows.min(half.columns) >= 4 * half.threads).then_some(half)
    }
}

/// The best tile for so many batches, rows, columns and terms. Then come all that other values of their symbols may take.
pub fn choose(sizes: [Size; 4], element: Element, workgroup_bytes: u64) -> (Tile, Vec<Tile>) {
    // Wide numbers would not fit a thread's registers.
    let fitting = CANDIDATES[..if element.bytes() > 4 { 2 } else { CANDIDATES.len() }].iter().filter_map(|&candidate| {
        let mut smaller = std::iter::successors(Some(candidate.tile), |tile| tile.halved());
        Some(Candidate { tile: smaller.find(|tile| tile.bytes(element) <= workgroup_bytes)?, ..candidate })
    });
    let mut fitting = Vec::from_iter(fitting);
    let best = |sizes: [i64; 4], among: &[Candidate]| {
        let times = among.iter().map(|it| (it.time(sizes), it.tile));
        times.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the smallest tile fits any device").1
    };
    let mut samples = vec![sizes.map(Size::value)];
    for axis in (0..4).filter(|&axis| !sizes[axis].is_fixed()) {
        let with = |sample: [i64; 4]| SAMPLES.map(|value| std::array::from_fn(|k| if k == axis { value } else { sample[k] }));
        samples = samples.into_iter().flat_map(with).collect();
    }
    let chosen = Vec::from_iter(samples.into_iter().map(|sample| best(sample, &fitting)));
    fitting.retain(|it| chosen.contains(&it.tile));
    (best(sizes.map(Size::value), &fitting), fitting.iter().map(|it| it.tile).collect())
}
