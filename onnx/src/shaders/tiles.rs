//! The shapes of the tiles that a product is cut into, and the choice among them.

use crate::Element;
use crate::size::{self, Size};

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
        let across = |len: i64, side: i64| (len as f64 / side as f64).ceil();
        let tiles = sizes[0] as f64 * across(sizes[1], self.tile.rows) * across(sizes[2], self.tile.columns);
        let turns = (tiles / PROCESSORS as f64).ceil();
        // A workgroup that has a processor to itself cannot hide its waits.
        (self.tile.rows * self.tile.columns) as f64 / self.speed
            * (sizes[3] as f64 + self.overhead)
            * turns.hypot(0.6)
    }
}

impl Tile {
    pub fn count(self, [batches, rows, columns, _]: [Size; 4]) -> Size {
        size::count(&[batches, rows.ceil_div(self.rows), columns.ceil_div(self.columns)])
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

/// The position of the quickest of the candidates whose bits are set in `among`.
fn quickest([batches, rows, columns, terms, among]: [i64; 5]) -> i64 {
    let time = |k: &usize| CANDIDATES[*k].time([batches, rows, columns, terms]);
    (0..CANDIDATES.len())
        .filter(|k| among >> k & 1 != 0)
        .min_by(|a, b| time(a).total_cmp(&time(b)))
        .unwrap_or(0) as i64
}

/// The best tile for so many batches, rows, columns and terms. Then come all that other values of their symbols may take.
pub fn choose(sizes: [Size; 4], element: Element, workgroup_bytes: u64) -> (Tile, Vec<Tile>) {
    let fitted = |k: usize| {
        let mut smaller = std::iter::successors(Some(CANDIDATES[k].tile), |tile| tile.halved());
        // Wide numbers would not fit a thread's registers.
        smaller.find(|tile| tile.bytes(element) <= workgroup_bytes).filter(|_| element.bytes() <= 4 || k < 2)
    };
    let fitting = (0..CANDIDATES.len()).filter(|&k| fitted(k).is_some()).fold(0, |bits, k| bits | 1 << k);
    let mut samples = vec![[0, 0, 0, 0, fitting]];
    for (axis, size) in sizes.into_iter().enumerate() {
        let values = size.fixed().map_or(SAMPLES.to_vec(), |value| vec![value]);
        let with =
            |sample: [i64; 5], value| std::array::from_fn(|k| if k == axis { value } else { sample[k] });
        samples =
            samples.iter().flat_map(|&sample| values.iter().map(move |&value| with(sample, value))).collect();
    }
    let among = samples.into_iter().fold(0, |bits, sample| bits | 1 << quickest(sample));
    let best = Size::derived([sizes[0], sizes[1], sizes[2], sizes[3], Size::of(among)], quickest).value();
    let tiles = (0..CANDIDATES.len()).filter(|k| among >> k & 1 != 0).filter_map(fitted).collect();
    (fitted(best as usize).expect("the smallest tile fits any device"), tiles)
}
