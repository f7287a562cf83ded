//! Loads the weights that are off chip one tile of results before a product needs them.
//!
//! Each warp loads all of them into its registers. Where training leaves too few, each loads a share, and they
//! pass through a *window* of workgroup memory. That has two halves, so that one barrier a step is enough.

use super::Warps;
use super::array::set_all;
use super::memory::Words;
use super::weights::Home;
use crate::cooperative::warp::{self, THREADS};
use crate::emit::Emit;
use dreamc_ir::{Builder, Value};

pub(super) struct Prefetch {
    home: Home,
    window: Option<Words>,
    /// This warp's tiles of terms, with the variables that hold their weights.
    weights: Vec<(Value, [Value; 4])>,
    biases: Option<[Value; 4]>,
    sinks_loads: bool,
}

impl Prefetch {
    pub fn start(b: &mut Builder, warps: &Warps, home: Home, has_bias: bool) -> Self {
        let window = warps.weights.window.filter(|_| home.matrix.window() > 0);
        let ([terms, _], zero) = (home.matrix.tiles(), b.i32(0));
        let (first, sharers) = window.map_or((zero, 1), |_| (warps.member.owner, warps.member.team.owners()));
        let weights = (0..terms).step_by(sharers as usize).map(|offset| {
            let term = b.add(first, offset);
            (term, fetch(b, home, [term, zero]).map(|word| b.variable(word)))
        });
        let weights = weights.collect();
        let biases = has_bias.then(|| home.biases(b, zero).map(|bias| b.variable(bias)));
        // The last product has to finish with the window.
        window.iter().for_each(|_| b.barrier());
        Self { home, window, weights, biases, sinks_loads: warps.sinks_loads }
    }

    /// Those of the next tile of results.
    pub fn biases(&self, b: &mut Builder) -> [Value; 4] {
        self.biases.expect("the product has them").map(|variable| b.get(variable))
    }

    /// Gives `multiply` this thread's words of each tile of terms for `result`, which must be the next.
    pub fn step(
        &self,
        b: &mut Builder,
        result: Value,
        mut multiply: impl FnMut(&mut Builder, usize, [Value; 4]),
    ) {
        let ([terms, results], after) = (self.home.matrix.tiles(), b.add(result, 1));
        let next = b.least(after, results - 1);
        let Some(window) = self.window else {
            for (term, tile) in self.weights.iter().enumerate() {
                let words = tile.1.map(|variable| b.get(variable));
                multiply(b, term, words);
                if !self.sinks_loads {
                    self.load(b, next, std::slice::from_ref(tile));
                }
            }
            if self.sinks_loads {
                // A load stays in its branch.
                let is_needed = b.less(after, results);
                b.when(is_needed, |b| self.load(b, next, &self.weights));
            }
            return;
        };
        let (half, lane) = (b.and(result, 1), warp::lane(b));
        let start = b.mul(half, terms * THREADS);
        let start = b.add(start, lane);
        for &(term, variables) in &self.weights {
            let (exists, offset) = (b.less(term, terms), b.mul(term, THREADS));
            let (element, words) = (b.add(start, offset), variables.map(|variable| b.get(variable)));
            b.when(exists, |b| window.write(b, element, words));
        }
        self.load(b, next, &self.weights);
        b.barrier();
        for term in 0..terms {
            let element = b.add(start, term * THREADS);
            let words = window.read(b, element);
            multiply(b, term as usize, words);
        }
    }

    /// The biases come with the first tile.
    fn load(&self, b: &mut Builder, result: Value, tiles: &[(Value, [Value; 4])]) {
        for (term, variables) in tiles {
            let words = fetch(b, self.home, [*term, result]);
            set_all(b, variables, words);
        }
        if let Some(variables) = self.biases.as_ref().filter(|_| tiles[0] == self.weights[0]) {
            let biases = self.home.biases(b, result);
            set_all(b, variables, biases);
        }
    }
}

/// A warp whose share has run out reads the last tile.
fn fetch(b: &mut Builder, home: Home, [term, result]: [Value; 2]) -> [Value; 4] {
    let term = b.least(term, home.matrix.tiles()[0] - 1);
    home.words(b, [term, result])
}
