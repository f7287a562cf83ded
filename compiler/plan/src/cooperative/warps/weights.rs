//! The weights of layers, rearranged so that a thread gets its part of a tile with one load.
//!
//! A workgroup copies those that fit to its own memory as it starts. A pass before the shader writes the others to scratch.

use super::memory::{Layout, Words};
use super::product::MOST_HELD_TILES;
use crate::Input;
use crate::cooperative::pairs::pack_pairs;
use crate::cooperative::team::{Member, declare_array};
use crate::cooperative::warp::{self, BANDS, SIDE, THREADS};
use crate::cooperative::warpgroups::Interleaving;
use crate::emit::{Address, Emit};
use crate::pass_builder::{Context, PassBuilder, launched_group};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{Axis, Builder, Builtin, Function, LayerOp, LayerShape, Order, Scalar, Shape, Value};
use rustc_hash::FxHashMap;

/// With more tiles of terms, training has no registers for both an operand and the next weights.
const MOST_PREFETCHED_TILES: u32 = 12;

/// A packed layer, as the right operand of `Apply` or `Transposed`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Matrix {
    pub buffer: Value,
    pub op: LayerOp,
    pub shape: LayerShape,
}

impl Matrix {
    /// The terms and the results.
    pub fn lengths(self) -> [u32; 2] {
        self.op.lengths(self.shape)
    }

    pub fn tiles(self) -> [u32; 2] {
        self.lengths().map(|len| len.div_ceil(SIDE))
    }

    /// The elements that its weights take, and then its biases.
    pub fn elements(self) -> [u32; 2] {
        let [terms, results] = self.tiles();
        [terms * results * THREADS, if self.op == LayerOp::Apply { 4 * results } else { 0 }]
    }

    /// The elements of the [window](super::prefetch) that it passes through, if it is off chip and trained. Most need none.
    pub fn window(self) -> u32 {
        let [terms, results] = self.tiles();
        if (MOST_PREFETCHED_TILES + 1..=MOST_HELD_TILES).contains(&terms) && results > 2 {
            2 * terms * THREADS
        } else {
            0
        }
    }

    fn read(self, b: &mut Builder, term: Value, result: Value) -> Value {
        let [row, column] = if self.op == LayerOp::Apply { [result, term] } else { [term, result] };
        let element = b.layer_index(self.shape, row, column);
        let at = b.word(self.buffer, element);
        b.read(Address { in_range: true, ..at }, Scalar::F16)
    }

    /// This thread's words of a tile.
    fn gather(self, b: &mut Builder, tile: [Value; 2]) -> [Value; 4] {
        let ([term, result], [quad, column]) =
            (tile.map(|number| b.mul(number, SIDE)), warp::quad_and_column(b));
        let (term, result) = (b.add(term, column), b.add(result, quad));
        [0u32, 1, 2, 3].map(|pair| {
            let result = b.add(result, 8 * (pair / 2));
            let halves = [0, 1].map(|second| {
                let term = b.add(term, 8 * (pair % 2) + second);
                self.read(b, term, result)
            });
            pack_pairs(b, &halves)[0]
        })
    }
}

/// Where one matrix lies.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub matrix: Matrix,
    pub is_on_chip: bool,
    memory: Words,
    /// The element of its first tile of weights, and of its first biases.
    firsts: [u32; 2],
    /// An array of single words that holds the weights instead, as four warps read them together.
    shared: Option<(Value, Interleaving)>,
}

impl Home {
    pub fn is_for_warpgroups(self) -> bool {
        self.shared.is_some()
    }

    fn element(self, b: &mut Builder, [term, result]: [Value; 2]) -> Value {
        let (line, lane) = (b.mul(result, self.matrix.tiles()[0] * THREADS), warp::lane(b));
        let (start, offset) = (b.add(lane, line), b.mul(term, THREADS));
        let offset = b.add(offset, self.firsts[0]);
        b.add(start, offset)
    }

    /// This thread's words of the tile with these numbers along the terms and the results.
    pub fn words(self, b: &mut Builder, tile: [Value; 2]) -> [Value; 4] {
        let element = self.element(b, tile);
        self.memory.read(b, element)
    }

    fn bias_element(self, b: &mut Builder, result: Value) -> Value {
        let lane = warp::lane(b);
        let (place, start) = (b.and(lane, 3), b.mul(result, 4));
        let start = b.add(start, self.firsts[1]);
        b.add(place, start)
    }

    /// The biases of this thread's four columns in a tile of results.
    pub fn biases(self, b: &mut Builder, result: Value) -> [Value; 4] {
        let element = self.bias_element(b, result);
        self.memory.read(b, element).map(|word| b.bitcast(word, Scalar::F32))
    }

    /// `left * weights + sums`, for the tiles of results from `result` on.
    pub fn group_product(self, b: &mut Builder, result: Value, left: &[Value], sums: &[Value]) -> Vec<Value> {
        let (array, interleaving) = self.shared.expect("the weights are laid out for four warps");
        let (line, first) = (b.mul(result, SIDE), b.i32(0));
        let position = interleaving.position(b, line, first);
        let word = b.mul(position, 4);
        interleaving.product(b, Order::ColumnMajor, [array, word], BANDS, [left, sums]).into_vec()
    }

    /// `count` warps, of which this is number `warp`, share the tiles.
    fn fill(self, b: &mut Builder, warp: Value, count: Value) {
        let [terms, results] = self.matrix.tiles();
        let each = |b: &mut Builder, end: u32, body: &dyn Fn(&mut Builder, Value)| {
            let (ahead, last) = (b.add(count, end - 1), b.i32(end as i32 - 1));
            let ahead = b.sub(ahead, warp);
            let (turns, _) = b.split(ahead, count);
            b.repeat(turns, &[], |b, turn, _| {
                let first = b.mul(turn, count);
                let number = b.add(first, warp);
                let number = b.least(number, last);
                body(b, number);
                Vec::new()
            });
        };
        each(b, terms * results, &|b, number| {
            let (result, term) = b.split(number, terms);
            let words = self.matrix.gather(b, [term, result]);
            self.put(b, [term, result], words);
        });
        if self.matrix.op == LayerOp::Apply {
            each(b, results, &|b, result| self.put_biases(b, result));
        }
    }

    fn put(self, b: &mut Builder, [term, result]: [Value; 2], words: [Value; 4]) {
        let Some((array, interleaving)) = self.shared else {
            let element = self.element(b, [term, result]);
            return self.memory.write(b, element, words);
        };
        let (line, along) = (b.mul(result, SIDE), b.mul(term, 2));
        for (pair, word) in (0u32..).zip(words) {
            let (line, along) = (b.add(line, 8 * (pair / 2)), b.add(along, pair % 2));
            // The eight lines of a block lie side by side, and the lanes hold their words in order.
            let (position, lane) = (interleaving.position(b, line, along), warp::lane(b));
            let first = b.mul(position, 4);
            let element = b.add(first, lane);
            let at = b.word(array, element);
            b.write(at, word);
        }
    }

    fn put_biases(self, b: &mut Builder, result: Value) {
        let ([quad, column], first) = (warp::quad_and_column(b), b.mul(result, SIDE));
        let (first, after_last, is_first_quad) =
            (b.add(first, column), b.i32(self.matrix.shape.inputs as i32), b.equal(quad, 0));
        b.when(is_first_quad, |b| {
            let words = [0, 1, 8, 9].map(|offset| {
                let row = b.add(first, offset);
                let bias = self.matrix.read(b, after_last, row);
                let bias = b.convert(bias, Scalar::F32);
                b.bitcast(bias, Scalar::U32)
            });
            let element = self.bias_element(b, result);
            self.memory.write(b, element, words);
        });
    }
}

pub(super) struct Weights {
    homes: FxHashMap<Matrix, Home>,
    pub window: Option<Words>,
}

impl Weights {
    /// Makes the copies on chip. Nothing may read them before the next barrier.
    /// Also gives the pass that arranges the others, if there are any.
    pub fn declare(
        kernel: &mut PassBuilder,
        context: &mut Context,
        member: Member,
        layout: &Layout,
    ) -> (Self, Option<PassBuilder>) {
        let mut homes = FxHashMap::default();
        if !layout.on_chip.is_empty() {
            let (places, len) = places(&layout.on_chip, |matrix| layout.is_for_warpgroups(matrix));
            let memory = Words::on_chip(kernel, context, "layers_on_chip", len);
            let owners = kernel.b.i32(member.team.owners() as i32);
            for (&matrix, firsts) in layout.on_chip.iter().zip(places) {
                let shared = layout.is_for_warpgroups(matrix).then(|| {
                    let [terms, results] = matrix.tiles();
                    let interleaving = Interleaving::new(results * SIDE, 2 * terms);
                    let array = declare_array(
                        &mut kernel.b,
                        context,
                        "shared_layer",
                        Shape::Scalar(Scalar::U32),
                        4 * interleaving.chunks(),
                    );
                    kernel.trusted.insert(array);
                    (array, interleaving)
                });
                let home = Home { matrix, is_on_chip: true, memory, firsts, shared };
                home.fill(&mut kernel.b, member.owner, owners);
                homes.insert(matrix, home);
            }
        }
        let arranging = (!layout.off_chip.is_empty()).then(|| {
            let (places, len) = places(&layout.off_chip, |_| false);
            let (scratch, memory) = Words::in_scratch(kernel, context, "arranged_layers", [len, 0]);
            let off_chip = layout.off_chip.iter().zip(places);
            let off_chip: Vec<Home> = off_chip
                .map(|(&matrix, firsts)| Home { matrix, is_on_chip: false, memory, firsts, shared: None })
                .collect();
            homes.extend(off_chip.iter().map(|&home| (home.matrix, home)));
            arranging(kernel, context, member.team.owners(), scratch, &off_chip)
        });
        let window =
            (layout.window > 0).then(|| Words::on_chip(kernel, context, "passing_weights", layout.window));
        (Self { homes, window }, arranging)
    }

    pub fn home(&self, matrix: Matrix) -> Home {
        self.homes[&matrix]
    }
}

/// The first elements of each matrix, and the length of them all.
fn places(matrices: &[Matrix], is_elsewhere: impl Fn(Matrix) -> bool) -> (Vec<[u32; 2]>, u32) {
    let mut end = 0;
    let place = |&matrix: &Matrix| {
        let [weights, biases] = matrix.elements();
        let firsts = [end, end + if is_elsewhere(matrix) { 0 } else { weights }];
        // A tile that starts on a line of the cache takes the fewest of them.
        end = firsts[1] + biases.next_multiple_of(8);
        firsts
    };
    (matrices.iter().map(place).collect(), end.max(1))
}

/// The pass that writes weights to scratch. Its workgroups are as large as the shader's, and may be any number.
fn arranging(
    shader: &PassBuilder,
    context: &mut Context,
    warps: u32,
    scratch: usize,
    homes: &[Home],
) -> PassBuilder {
    let mut kernel =
        PassBuilder::with(Builder::new(Function::new("", Span::default(), Origin::Library)), Vec::new());
    let memory = Words::of_scratch(&mut kernel, context, scratch);
    let b = &mut kernel.b;
    let (group, own) = (launched_group(b), b.signed_builtin(Builtin::SubgroupId));
    let first = b.mul(group, warps);
    let warp = b.add(first, own);
    let count = Axis::ALL.into_iter().fold(b.i32(warps as i32), |count, axis| {
        let groups = b.builtin(Builtin::WorkgroupCount(axis));
        b.mul(count, groups)
    });
    for &home in homes {
        let position = shader.b.body.params.iter().position(|&param| param == home.matrix.buffer);
        let input: Input = shader.inputs[position.expect("a layer is a parameter")];
        let buffer = kernel.input(input, shader.b.ty(home.matrix.buffer));
        Home { matrix: Matrix { buffer, ..home.matrix }, memory, ..home }.fill(&mut kernel.b, warp, count);
    }
    kernel
}
