//! Layers on NVIDIA's tensor cores, with the vectors of a warp [spread](super::warp) over its threads.
//!
//! A product leaves its results spread, and the next one wants its operands so. Where all values of
//! a vector were computed in one way from spread vectors, the same is done to the cells of those, and
//! nothing moves between threads from one layer to the next. Unused code is pruned later.

use super::gradient_tiles::{Factors, Gradients};
use super::octets::{halves, pack_pairs};
use super::staging::Stage;
use super::warp::{self, BANDS, SIDE, row_of};
use super::weights::Weights;
use crate::emit::{Emit, aside, substitute};
use dreamc_ir::{
    Binary, Builder, Compare, Function, Inst, LayerOp, LayerShape, Op, PairOp, Scalar, Substitution,
    TileRole, Value, Values, WarpOp,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Of the operations between two layers that are done on spread vectors.
const MOST_DEPTH: u32 = 48;
/// A layer with more tiles of weights is a loop over its results.
const MOST_WRITTEN_TILES: usize = 64;
/// Of the results that four warps sum at a time.
const MOST_GROUP_TILES: usize = 4;

pub(super) fn lower(
    b: &mut Builder,
    stage: &Stage,
    weights: &Weights,
    gradients: &mut Gradients,
    takes: &dyn Fn(&Function, &Inst) -> bool,
) {
    let insts = std::mem::take(b.insts());
    Layers { stage, weights, takes, gradients, spreads: Spreads::default(), map: Substitution::default() }
        .insts(b, insts);
}

struct Layers<'a> {
    stage: &'a Stage<'a>,
    weights: &'a Weights,
    takes: &'a dyn Fn(&Function, &Inst) -> bool,
    gradients: &'a mut Gradients,
    spreads: Spreads,
    map: Substitution,
}

impl Layers<'_> {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        let depth = self.spreads.scope.len();
        for mut inst in insts {
            substitute(&mut inst.args, &self.map);
            for region in &mut inst.regions {
                (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts)));
                substitute(&mut region.yields, &self.map);
            }
            b.span = inst.span;
            match inst.op {
                Op::Layer(LayerOp::Accumulate, shape) if (self.takes)(b, &inst) => {
                    let factors = self.factors(b, shape, &inst);
                    self.gradients.accumulate(b, self.stage, shape, &inst, factors);
                }
                Op::Layer(op, shape) if (self.takes)(b, &inst) => {
                    let cells = self.product(b, op, shape, &inst);
                    let mut own = warp::exchange(b, &cells).expect("F16s or F32s");
                    own.truncate(inst.results.len());
                    self.map.extend(inst.results.iter().copied().zip(own.iter().copied()));
                    self.spreads.remember(Key::Values(own), cells);
                }
                _ => {
                    if inst.op.is_arithmetic() {
                        self.spreads
                            .definitions
                            .insert(inst.results[0], (inst.op.clone(), inst.args.clone()));
                    }
                    b.push(inst);
                }
            }
        }
        self.spreads.scope.drain(depth..).for_each(|key| _ = self.spreads.known.remove(&key));
    }

    /// The spread of `values`, padded to whole tiles.
    fn operand(&mut self, b: &mut Builder, values: &[Value], next: Option<f64>) -> Vec<Value> {
        let cells = self.spreads.spread(b, values, MOST_DEPTH).expect("F16s or F32s");
        warp::padded(b, cells, values.len() as u32, next)
    }

    /// `Apply` or `Transposed`, on packed F16 weights. The sums are F32.
    fn product(&mut self, b: &mut Builder, op: LayerOp, shape: LayerShape, inst: &Inst) -> Vec<Value> {
        let mut cells = self.operand(b, inst.layer_vectors(), None);
        // Only derivatives are F32, and those take no bias. Rows are independent, so each has its own scale.
        let scalings = (b.scalar_of(cells[0]) == Scalar::F32).then(|| warp::row_scalings(b, &cells));
        if let Some(scalings) = scalings {
            let scaled = times_rows(b, &cells, scalings.map(|scaling| scaling.factor));
            cells = warp::narrow(b, &scaled);
        }
        let words = pack_pairs(b, &cells);
        let left: Vec<_> = words.chunks(SIDE as usize / 2).map(|words| warp::left_tiles(b, words)).collect();

        let left: Vec<Value> =
            (0..BANDS).flat_map(|band| left.iter().map(move |tiles| tiles[band])).collect();

        let (layer, ty) = ((inst.args[0], shape), warp::tile(Scalar::F32, TileRole::Sum));
        let cells_from = |b: &mut Builder, result: Value, tiles: usize| {
            let starts = (0..tiles as u32).map(|tile| match b.constant(inst.args[1]) {
                Some(_) => b.zero(ty),
                None => {
                    let result = b.add(result, tile * SIDE);
                    let biases = self.weights.biases(b, layer, result);
                    b.value(Op::Warp(WarpOp::Pack), &[0, 1, 0, 1, 2, 3, 2, 3].map(|k| biases[k]), ty)
                }
            });
            let starts = starts.collect::<Vec<_>>().repeat(BANDS);
            let sums = self.weights.add_products(b, (op, layer), result, [&left, &starts]);
            (0..tiles).flat_map(|tile| warp::cells_of(b, [sums[tile], sums[tiles + tile]])).collect()
        };
        let tiles = inst.results.len().div_ceil(SIDE as usize);
        let mut results = match self.weights.is_folded(layer) {
            true => written_out(b, tiles, MOST_GROUP_TILES, cells_from),
            false if tiles * left.len() / BANDS <= MOST_WRITTEN_TILES => written_out(b, tiles, 1, cells_from),
            false => in_a_loop(b, tiles, cells_from),
        };
        results.truncate(inst.results.len().next_multiple_of(8));
        match scalings {
            Some(scalings) => times_rows(b, &results, scalings.map(|scaling| scaling.inverse)),
            None => warp::narrow(b, &results),
        }
    }

    fn factors(&mut self, b: &mut Builder, shape: LayerShape, inst: &Inst) -> Factors {
        let (changes, rest) = inst.layer_vectors().split_at(shape.outputs as usize);
        let (inputs, mask) = rest.split_at(shape.inputs as usize);
        let (changes, inputs) = (self.operand(b, changes, None), self.operand(b, inputs, Some(1.0)));
        let changes = changes.into_iter().map(|change| b.convert(change, Scalar::F32)).collect();
        let mut factors = Factors { changes, inputs: pack_pairs(b, &inputs) };
        if let Some(masks) = mask.first().and_then(|&mask| self.spreads.of_rows(b, mask)) {
            factors.mask(b, |cell| masks[row_of(cell)]);
        }
        factors
    }
}

fn times_rows(b: &mut Builder, cells: &[Value], factors: [Value; 4]) -> Vec<Value> {
    cells.iter().enumerate().map(|(cell, &value)| b.mul(value, factors[row_of(cell)])).collect()
}

/// The F32 cells of `count` tiles. `cells_from` gives those of up to `most` tiles from a column on.
fn written_out(
    b: &mut Builder,
    count: usize,
    most: usize,
    cells_from: impl Fn(&mut Builder, Value, usize) -> Vec<Value>,
) -> Vec<Value> {
    let runs = (0..count).step_by(most).flat_map(|first| {
        let start = b.i32(first as i32 * SIDE as i32);
        cells_from(b, start, most.min(count - first))
    });
    runs.collect()
}

/// The same, a tile at a time.
fn in_a_loop(
    b: &mut Builder,
    count: usize,
    cells_from: impl Fn(&mut Builder, Value, usize) -> Vec<Value>,
) -> Vec<Value> {
    let len = count as u32 * SIDE;
    let (results, count) = (b.local(Scalar::F32, len), b.i32(count as i32));
    b.repeat(count, &[], |b, tile, _| {
        let start = b.mul(tile, SIDE);
        for (offset, value) in (0..).zip(cells_from(b, start, 1)) {
            let cell = b.add(start, offset);
            b.store(results, cell, value);
        }
        Vec::new()
    });
    let cells: Vec<Value> = (0..len).map(|cell| b.i32(cell as i32)).collect();
    cells.into_iter().map(|cell| b.load(results, cell)).collect()
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// A vector that a product gave, or that was computed from one.
    Values(Vec<Value>),
    /// Any other.
    Exchanged(Vec<Value>),
    /// The larger of each of these values and zero.
    Rectified(Vec<Value>),
    /// A scalar, for each row.
    Rows(Value),
}

/// The spread form of the threads' own vectors.
#[derive(Default)]
struct Spreads {
    definitions: FxHashMap<Value, (Op, Values)>,
    known: FxHashMap<Key, Vec<Value>>,
    /// The keys of `known`, in order, so that a region can take its own back.
    scope: Vec<Key>,
    /// Vectors that [`Self::derive`] has given up on.
    underived: FxHashSet<Vec<Value>>,
}

impl Spreads {
    fn remember(&mut self, key: Key, cells: Vec<Value>) {
        if self.known.insert(key.clone(), cells).is_none() {
            self.scope.push(key);
        }
    }

    fn recall(&mut self, key: Key, make: impl FnOnce() -> Option<Vec<Value>>) -> Option<Vec<Value>> {
        let cells = self.known.get(&key).cloned().or_else(make)?;
        self.remember(key, cells.clone());
        Some(cells)
    }

    fn of_rows(&mut self, b: &mut Builder, value: Value) -> Option<Vec<Value>> {
        if b.constant(value).is_some() || b.body.params.contains(&value) {
            return Some(vec![value; 4]);
        }
        self.recall(Key::Rows(value), || warp::of_rows(b, value).map(Vec::from))
    }

    /// `None` if it would take moving values that cannot be moved.
    fn spread(&mut self, b: &mut Builder, values: &[Value], depth: u32) -> Option<Vec<Value>> {
        self.derive(b, values, depth).or_else(|| self.moved(b, values))
    }

    fn moved(&mut self, b: &mut Builder, values: &[Value]) -> Option<Vec<Value>> {
        if values.iter().any(|&value| value != values[0]) {
            return self.recall(Key::Exchanged(values.to_vec()), || warp::exchange(b, values));
        }
        let rows = self.of_rows(b, values[0])?;
        Some((0..values.len().next_multiple_of(8)).map(|cell| rows[row_of(cell)]).collect())
    }

    /// The spread of `values`, if they all came about in one way from the results of a product.
    fn derive(&mut self, b: &mut Builder, values: &[Value], depth: u32) -> Option<Vec<Value>> {
        let key = Key::Values(values.to_vec());
        if !self.known.contains_key(&key) && depth > 0 && !self.underived.contains(values) {
            match self.compute(b, values, depth - 1) {
                Some(cells) => self.remember(key.clone(), cells),
                None => _ = self.underived.insert(values.to_vec()),
            }
        }
        self.known.get(&key).cloned()
    }

    /// The one operation that gave all `values`, and each of its operands as a vector.
    fn operation(&self, b: &Builder, values: &[Value]) -> Option<(Op, Vec<Vec<Value>>)> {
        let found: Vec<_> = values.iter().map(|value| self.definitions.get(value)).collect::<Option<_>>()?;
        let (op, first) = found[0];
        let operands = (0..first.len()).map(|k| found.iter().map(|(_, args)| args[k]).collect());
        let is_alike = |(other, args): &&(Op, Values)| other == op && b.ty(args[0]) == b.ty(first[0]);
        found.iter().all(is_alike).then(|| (op.clone(), operands.collect()))
    }

    fn compute(&mut self, b: &mut Builder, values: &[Value], depth: u32) -> Option<Vec<Value>> {
        let (mut op, mut operands) = self.operation(b, values)?;
        let are_zeros =
            |values: &[Value]| values.iter().all(|&it| b.constant(it).is_some_and(|it| it.bits == 0));
        let is_rectifier = op == Op::Select
            && are_zeros(&operands[2])
            && self.operation(b, &operands[0])
                == Some((Op::Compare(Compare::Greater), operands[1..].to_vec()));
        if is_rectifier {
            (op, operands) = (Op::Binary(Binary::Max), operands.split_off(1));
        }
        // Backward mode keeps activations anyway, and registers would run out if it also kept their sums.
        let rectified = (op == Op::Compare(Compare::Greater) && are_zeros(&operands[1]))
            .then(|| self.known.get(&Key::Rectified(operands[0].clone())).cloned());
        let mut derived: Vec<_> = operands.iter().map(|operand| self.derive(b, operand, depth)).collect();
        derived[0] = rectified.flatten().or(derived[0].take());
        derived.iter().flatten().next()?;
        let spreads = derived
            .into_iter()
            .zip(&operands)
            .map(|(cells, operand)| cells.or_else(|| self.moved(b, operand)));
        let spreads: Vec<Vec<Value>> = spreads.collect::<Option<_>>()?;
        let result = b.scalar_of(values[0]);
        let cells = cell_by_cell(b, &op, &spreads, result);
        if is_rectifier {
            self.remember(Key::Rectified(operands.swap_remove(0)), cells.clone());
        }
        Some(cells)
    }
}

/// F16s go two at a time where the hardware allows.
fn cell_by_cell(b: &mut Builder, op: &Op, operands: &[Vec<Value>], result: Scalar) -> Vec<Value> {
    use Binary::{Add, Max, Min, Multiply, Subtract};
    match (op, b.scalar_of(operands[0][0])) {
        (Op::Convert(Scalar::F16), Scalar::F32) => warp::narrow(b, &operands[0]),
        (&Op::Binary(op @ (Add | Subtract | Multiply | Min | Max)), Scalar::F16) => {
            let [x, y] = [0, 1].map(|k| pack_pairs(b, &operands[k]));
            let words =
                x.into_iter().zip(y).map(|(x, y)| b.value(Op::Pair(PairOp::Each(op)), &[x, y], Scalar::U32));
            let words: Vec<Value> = words.collect();
            halves(b, &words)
        }
        _ => {
            let args = |cell: usize| -> Vec<Value> { operands.iter().map(|operand| operand[cell]).collect() };
            (0..operands[0].len()).map(|cell| b.value(op.clone(), &args(cell), result)).collect()
        }
    }
}
