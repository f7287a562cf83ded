//! A layer times the vectors of a warp, a few tiles of results at a time. The sums are F32.

use super::Warps;
use super::array::Part;
use super::operands::Operand;
use super::prefetch::Prefetch;
use super::weights::{Home, Matrix};
use crate::cooperative::pairs::{halves, pack_pairs};
use crate::cooperative::rows::multiply_add;
use crate::cooperative::warp::{self, BANDS, Fragment};
use dreamc_ir::{Builder, Op, Scalar, TileRole, Value, WarpOp};

/// The operand stays in registers if it has no more tiles than this. Otherwise a loop reads it for each result.
pub(super) const MOST_HELD_TILES: u32 = 16;
/// The tiles of results that are summed at a time by four warps together, or from an operand in memory.
const GROUP: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Product {
    pub matrix: Matrix,
    pub has_bias: bool,
    pub operand: Operand,
}

pub(super) struct Running {
    product: Product,
    home: Home,
    held: Option<Vec<[Value; BANDS]>>,
    prefetch: Option<Prefetch>,
}

impl Product {
    pub fn start(self, b: &mut Builder, warps: &Warps, is_looped: bool) -> Running {
        let home = warps.weights.home(self.matrix);
        let mut running = Running { product: self, home, held: None, prefetch: None };
        let [terms, _] = self.matrix.tiles();
        if terms <= MOST_HELD_TILES {
            let terms: Vec<Value> = (0..terms as i32).map(|term| b.i32(term)).collect();
            running.held = Some(terms.iter().map(|&term| running.left(b, term)).collect());
            running.prefetch =
                (is_looped && !home.is_on_chip).then(|| Prefetch::start(b, warps, home, self.has_bias));
        }
        running
    }
}

impl Running {
    /// The most fragments that it gives at a time.
    pub fn group(&self) -> u32 {
        if self.home.is_for_warpgroups() || self.held.is_none() { GROUP } else { 1 }
    }

    fn left(&self, b: &mut Builder, term: Value) -> [Value; BANDS] {
        let cells = self.product.operand.array.load(b, term);
        let words = pack_pairs(b, &cells);
        warp::left_tiles(b, &words)
    }

    /// These fragments of the result. Each must be asked for once, in order.
    pub fn fragments(&self, b: &mut Builder, parts: &[Part]) -> Vec<Fragment> {
        let (count, results) = (parts.len(), Vec::from_iter(parts.iter().map(|part| part.number)));
        let starts: Vec<Value> = results.iter().map(|&result| self.start_of_sum(b, result)).collect();
        // Band after band.
        let starts = starts.repeat(BANDS);
        let sums = match (&self.held, &self.prefetch) {
            (Some(held), Some(prefetch)) => {
                let mut sums = starts;
                prefetch
                    .step(b, results[0], |b, term, words| add_tile(b, held[term], words, sums.iter_mut()));
                sums
            }
            (Some(held), None) if self.home.is_for_warpgroups() => {
                let left: Vec<Value> =
                    (0..BANDS).flat_map(|band| held.iter().map(move |tiles| tiles[band])).collect();
                self.home.group_product(b, results[0], &left, &starts)
            }
            (Some(held), None) => (0..).zip(held).fold(starts, |sums, (term, &left)| {
                let term = b.i32(term);
                self.add_term(b, term, left, &results, &sums)
            }),
            (None, _) => {
                let terms = b.i32(self.product.matrix.tiles()[0] as i32);
                let step = |b: &mut Builder, term: Value, sums: &[Value]| {
                    let left = self.left(b, term);
                    self.add_term(b, term, left, &results, sums)
                };
                b.repeat(terms, &starts, step).into_vec()
            }
        };
        let fragment = |k: usize| {
            let cells = warp::fragment_of(b, [sums[k], sums[count + k]]);
            match self.product.operand.scaled {
                Some(scaled) => warp::times_rows(b, &cells, scaled.scalings.map(|scaling| scaling.inverse)),
                None => {
                    let words = warp::narrow(b, &cells);
                    halves(b, &words)
                }
            }
        };
        (0..count).map(fragment).collect()
    }

    fn start_of_sum(&self, b: &mut Builder, result: Value) -> Value {
        let ty = warp::tile(Scalar::F32, TileRole::Sum);
        if !self.product.has_bias {
            return b.zero(ty);
        }
        let biases = match &self.prefetch {
            Some(prefetch) => prefetch.biases(b),
            None => self.home.biases(b, result),
        };
        b.value(Op::Warp(WarpOp::Pack), &[0, 1, 0, 1, 2, 3, 2, 3].map(|k| biases[k]), ty)
    }

    fn add_term(
        &self,
        b: &mut Builder,
        term: Value,
        left: [Value; BANDS],
        results: &[Value],
        sums: &[Value],
    ) -> Vec<Value> {
        let mut sums = sums.to_vec();
        for (k, &result) in results.iter().enumerate() {
            let words = self.home.words(b, [term, result]);
            add_tile(b, left, words, sums[k..].iter_mut().step_by(results.len()));
        }
        sums
    }
}

/// Adds to the sum of each band its operand times the tile of weights of which this thread has `words`.
fn add_tile<'a>(
    b: &mut Builder,
    left: [Value; BANDS],
    words: [Value; 4],
    sums: impl Iterator<Item = &'a mut Value>,
) {
    let right = warp::pack(b, &words, TileRole::Right);
    sums.zip(left).for_each(|(sum, left)| *sum = multiply_add(b, left, right, *sum));
}
