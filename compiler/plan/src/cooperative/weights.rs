//! Where tiles of a layer's weights come from: its buffer, or a copy that a workgroup keeps on chip.

use super::staging::{Rows, Stage, declare_array};
use super::warp::{self, BANDS, SIDE};
use super::warpgroups::Fold;
use crate::emit::{Address, Emit};
use crate::kernel::{Context, Kernel};
use dreamc_ir::{
    Builder, Function, Inst, LayerOp, LayerShape, Op, Order, Scalar, Shape, Tile, TileOp, TileRole, Value,
    Values, WarpOp,
};
use rustc_hash::FxHashMap;

/// A packed layer's buffer and its shape.
pub(super) type Layer = (Value, LayerShape);

/// The copy of one layer.
#[derive(Clone, Copy)]
struct Copied {
    weights: Form,
    /// For each tile of outputs, what [`own_biases`] gives for each thread of a quad.
    biases: Value,
}

#[derive(Clone, Copy)]
enum Form {
    Rows(Rows),
    /// An array of single words.
    Folded(Value, Fold),
}

#[derive(Default)]
pub(super) struct Weights {
    copies: FxHashMap<Value, Copied>,
}

/// The rows and the columns of a copy.
fn sides(shape: LayerShape) -> [u32; 2] {
    [shape.outputs, shape.inputs].map(|len| len.next_multiple_of(SIDE))
}

/// Whether a layer is large enough to repay keeping four warps in step, and small enough for their registers.
pub(super) fn suits_warpgroups(shape: LayerShape) -> bool {
    let [rows, columns] = sides(shape);
    rows * columns >= 4 * SIDE * SIDE && rows.max(columns) <= 256
}

/// In either form.
pub(super) fn copy_bytes(shape: LayerShape) -> u64 {
    let [rows, columns] = sides(shape);
    u64::from(rows) * u64::from(Rows::bytes(columns, Scalar::F16) + Scalar::F32.bytes())
}

/// The layers of `operations` whose copies fit in `room` bytes.
pub(super) fn to_copy(function: &Function, operations: &[&Inst], mut room: u64) -> Vec<Layer> {
    let mut layers = Vec::new();
    for inst in operations.iter().filter(|inst| function.body.params.contains(&inst.args[0])) {
        if let Op::Layer(LayerOp::Apply | LayerOp::Transposed, shape) = inst.op
            && !layers.contains(&(inst.args[0], shape))
            && let Some(left) = room.checked_sub(copy_bytes(shape))
        {
            room = left;
            layers.push((inst.args[0], shape));
        }
    }
    layers
}

impl Weights {
    /// Makes the copies, at the start of the shader but after `stage` was declared.
    pub fn copy(kernel: &mut Kernel, context: &mut Context, stage: &Stage) -> Self {
        let mut copies = FxHashMap::default();
        for &layer in &stage.staging.copied {
            let ([rows, columns], b) = (sides(layer.1), &mut kernel.b);
            let name = b.value_name(layer.0).map_or("layer".into(), |name| name.to_string());
            let (name, fold) = (format!("{name}.on_chip"), Fold::new(rows, columns / 8));
            let weights = match stage.staging.in_groups && suits_warpgroups(layer.1) {
                true => Form::Folded(
                    declare_array(b, context, &name, Shape::Scalar(Scalar::U32), 4 * fold.octets()),
                    fold,
                ),
                false => Form::Rows(Rows::declare(b, context, &name, Scalar::F16, [rows, columns])),
            };
            let (Form::Rows(Rows { array, .. }) | Form::Folded(array, _)) = weights;
            let copy = Copied {
                weights,
                biases: declare_array(
                    b,
                    context,
                    &format!("{name}.biases"),
                    Shape::Vector(Scalar::F32, 4),
                    rows / 4,
                ),
            };
            copy.fill(b, stage, layer);
            kernel.trusted.extend([array, copy.biases]);
            copies.insert(layer.0, copy);
        }
        Self { copies }
    }

    /// The tile that takes the terms from `term` on to the results from `result` on.
    pub fn tile(
        &self,
        b: &mut Builder,
        (op, layer): (LayerOp, Layer),
        [term, result]: [Value; 2],
        ty: Tile,
    ) -> Value {
        let (corner, order) = oriented(op, [term, result]);
        match self.copies.get(&layer.0) {
            Some(Copied { weights: Form::Rows(rows), .. }) => rows.load_tile(b, corner, order, ty),
            _ => from_buffer(b, layer, corner, order, ty),
        }
    }

    pub fn is_folded(&self, layer: Layer) -> bool {
        matches!(self.copies.get(&layer.0), Some(Copied { weights: Form::Folded(..), .. }))
    }

    /// Adds to `sums`, which are the results from `result` on, what the grid of all terms `left` gives.
    /// They are one tile wide, unless the layer is folded.
    pub fn add_products(
        &self,
        b: &mut Builder,
        (op, layer): (LayerOp, Layer),
        result: Value,
        [left, sums]: [&[Value]; 2],
    ) -> Values {
        if let Some(&Copied { weights: Form::Folded(array, fold), .. }) = self.copies.get(&layer.0) {
            let ((row, column), order) = oriented(op, [b.i32(0), result]);
            let first = first_word(b, fold, row, column);
            return fold.product(b, order, [array, first], BANDS, [left, sums]);
        }
        let (mut sums, terms) = (Values::from_slice(sums), left.len() / BANDS);
        for term in 0..terms {
            let corner = [b.i32(term as i32 * SIDE as i32), result];
            let right = self.tile(b, (op, layer), corner, warp::tile(Scalar::F16, TileRole::Right));
            for (sum, left) in sums.iter_mut().zip(left.chunks(terms)) {
                *sum = b.value(Op::Tile(TileOp::MultiplyAdd), &[left[term], right, *sum], b.ty(*sum));
            }
        }
        sums
    }

    /// The biases of this thread's four columns among the results from `result` on.
    pub fn biases(&self, b: &mut Builder, layer: Layer, result: Value) -> [Value; 4] {
        let column = warp::first_column(b);
        let Some(copy) = self.copies.get(&layer.0) else { return own_biases(b, layer, result, column) };
        let (start, place) = (b.shr(result, 2), b.shr(column, 1));
        let element = b.add(place, start);
        let at = b.word(copy.biases, element);
        [0, 1, 2, 3].map(|leaf| b.read(Address { leaf, ..at }, Scalar::F32))
    }
}

impl Copied {
    fn fill(self, b: &mut Builder, stage: &Stage, layer: Layer) {
        let ([rows, columns], owners) = (sides(layer.1), stage.staging.owners());
        let tiles = rows / SIDE * (columns / SIDE);
        let turns = b.i32(tiles.div_ceil(owners) as i32);
        b.repeat(turns, &[], |b, turn, _| {
            let first = b.mul(turn, owners);
            let tile = b.add(first, stage.owner);
            // With no branch, the loads of all turns can be under way at once.
            let tile = b.least(tile, tiles - 1);
            let (column, row) = b.split(tile, rows / SIDE);
            let corner = (b.mul(row, SIDE), b.mul(column, SIDE));
            let tile =
                from_buffer(b, layer, corner, Order::RowMajor, warp::tile(Scalar::F16, TileRole::Left));
            match self.weights {
                Form::Rows(rows) => rows.store_tile(b, corner, tile),
                Form::Folded(array, fold) => store_folded(b, (array, fold), corner, tile),
            }
            Vec::new()
        });
        let elements = b.i32(rows as i32 / 4);
        b.share(stage.row, stage.staging.threads, elements, |b, element| {
            let (tile, place) = b.split(element, 4);
            let (result, column) = (b.mul(tile, SIDE), b.mul(place, 2));
            let (biases, at) = (own_biases(b, layer, result, column), b.word(self.biases, element));
            (0..).zip(biases).for_each(|(leaf, bias)| b.write(Address { leaf, ..at }, bias));
        });
    }
}

/// The row and column of a term and a result, and how the right operand of a product runs from there.
fn oriented(op: LayerOp, [term, result]: [Value; 2]) -> ((Value, Value), Order) {
    match op {
        LayerOp::Apply => ((result, term), Order::ColumnMajor),
        _ => ((term, result), Order::RowMajor),
    }
}

/// Of the octet that holds a weight of a folded copy.
fn first_word(b: &mut Builder, fold: Fold, row: Value, column: Value) -> Value {
    let octet = b.shr(column, 3);
    let position = fold.position(b, row, octet);
    b.mul(position, 4)
}

fn store_folded(b: &mut Builder, (array, fold): (Value, Fold), (row, column): (Value, Value), tile: Value) {
    let pairs = b.emit(Op::Warp(WarpOp::Unpack), &[tile], &[Scalar::U32.into(); 4]);
    for (block, pair) in (0..).zip(pairs) {
        let (row, column) = (b.add(row, block % 2 * 8), b.add(column, block / 2 * 8));
        // The eight octets of a block lie side by side, and the lanes hold their words in order.
        let (first, lane) = (first_word(b, fold, row, column), warp::lane(b));
        let element = b.add(first, lane);
        let at = b.word(array, element);
        b.write(at, pair);
    }
}

fn from_buffer(
    b: &mut Builder,
    (buffer, shape): Layer,
    (row, column): (Value, Value),
    order: Order,
    ty: Tile,
) -> Value {
    let (offset, stride) = (b.layer_index(shape, row, column), b.i32(shape.stride() as i32));
    b.value(Op::Tile(TileOp::Load(order)), &[buffer, offset, stride], ty)
}

/// The biases of the thread whose first column, in the tile of results from `result` on, is `column`.
fn own_biases(b: &mut Builder, (buffer, shape): Layer, result: Value, column: Value) -> [Value; 4] {
    let (first, last_column) = (b.add(result, column), b.i32(shape.inputs as i32));
    [0, 1, 8, 9].map(|offset| {
        let row = b.add(first, offset);
        let element = b.layer_index(shape, row, last_column);
        let at = b.word(buffer, element);
        let bias = b.read(at, Scalar::F16);
        b.convert(bias, Scalar::F32)
    })
}
