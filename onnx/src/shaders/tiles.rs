//! The shapes of the tiles that a product is cut into, and the choice among them.

use crate::Element;
use crate::size::Size;

/// About how many workgroups a large GPU runs side by side, one on each of its processors.
const PROCESSORS: i64 = 132;

/// The arguments of the library's `ProductTile`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: i64,
    pub columns: i64,
    pub terms: i64,
    pub down: i64,
    pub across: i64,
    pub threads: i64,
}

/// Each with its speed on a busy GPU, and the workgroups that a processor needs for that.
const TILES: [(Tile, f64, f64); 4] = [
    (Tile { rows: 4, columns: 16, terms: 256, down: 1, across: 1, threads: 256 }, 0.12, 3.0),
    (Tile { rows: 32, columns: 32, terms: 64, down: 1, across: 1, threads: 256 }, 0.5, 2.5),
    (Tile { rows: 64, columns: 64, terms: 16, down: 2, across: 1, threads: 128 }, 0.8, 3.0),
    (Tile { rows: 128, columns: 128, terms: 16, down: 2, across: 2, threads: 256 }, 1.0, 1.3),
];

impl Tile {
    pub fn count(self, [batches, rows, columns]: [i64; 3]) -> i64 {
        batches.saturating_mul((rows + self.rows - 1) / self.rows).saturating_mul((columns + self.columns - 1) / self.columns)
    }

    fn slices(self) -> i64 {
        16 * self.threads * self.down * self.across / (self.rows * self.columns)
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

/// The best tile for so many batches, rows and columns. Then come all that other values of their symbols may take.
pub fn choose(sizes: [Size; 3], element: Element, workgroup_bytes: u64) -> (Tile, Vec<Tile>) {
    let mut tiles = TILES.to_vec();
    if let Ok(text) = std::env::var("DREAM_TILE") {
        let n = Vec::from_iter(text.split(',').map(|it| it.parse().unwrap()));
        tiles = vec![(Tile { rows: n[0], columns: n[1], terms: n[2], down: n[3], across: n[4], threads: n[5] }, 1.0, 1.0)];
    }
    let fitting = tiles.into_iter().filter_map(|(tile, speed, wanted)| {
        let mut smaller = std::iter::successors(Some(tile), |tile| tile.halved());
        Some((smaller.find(|tile| tile.bytes(element) <= workgroup_bytes)?, speed, wanted))
    });
    let mut fitting = Vec::from_iter(fitting);
    // Wide numbers would not fit a thread's registers.
    fitting.truncate(if element.bytes() > 4 { 2 } else { TILES.len() });
    let best = |sizes: [i64; 3], among: &[(Tile, f64, f64)]| {
        let time = |&(tile, speed, wanted): &(Tile, f64, f64)| {
            let turns = (tile.count(sizes) as f64 / PROCESSORS as f64).ceil();
            (tile.rows * tile.columns) as f64 / speed * turns.hypot(wanted)
        };
        among.iter().min_by(|a, b| time(a).total_cmp(&time(b))).expect("the smallest tile fits any device").0
    };
    let samples = |size: Size| if size.is_fixed() { vec![size.value()] } else { vec![1, 16, 128, 1024, 1 << 16] };
    let [batches, rows, columns] = sizes.map(samples);
    let mut chosen = Vec::new();
    for (&batches, &rows) in batches.iter().flat_map(|batches| rows.iter().map(move |rows| (batches, rows))) {
        chosen.extend(columns.iter().map(|&columns| best([batches, rows, columns], &fitting)));
    }
    fitting.retain(|it| chosen.contains(&it.0));
    (best(sizes.map(Size::value), &fitting), fitting.iter().map(|it| it.0).collect())
}
