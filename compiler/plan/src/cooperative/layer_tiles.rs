//! A layer's product on cooperative matrices, with the threads of a subgroup as the rows of tiles.

use super::staging::{Scaling, Stage, pack_row};
use super::weights::Weights;
use crate::emit::Emit;
use dreamc_ir::{Builder, Inst, LayerOp, LayerShape, Op, Order, Scalar, TileOp, TileRole, Value, Values};

/// `Apply` or `Transposed`, on packed F16 weights. The sums are F32.
pub(super) fn product(
    b: &mut Builder,
    stage: &Stage,
    weights: &Weights,
    op: LayerOp,
    shape: LayerShape,
    inst: &Inst,
) -> Values {
    let side = stage.staging.side;
    let given = b.scalar_of(inst.layer_vectors()[0]);
    // Only derivatives are F32, and those take no bias. Rows are independent, so each has its own scale.
    let scaling = (given == Scalar::F32).then(|| {
        let peak = Scaling::peak(b, inst.layer_vectors());
        Scaling::of(b, peak)
    });
    let vector = scaling
        .map_or_else(|| inst.layer_vectors().to_vec(), |scaling| scaling.narrow(b, inst.layer_vectors()));
    let one = b.constant(inst.args[1]).is_none().then(|| b.number_like(vector[0], 1.0));
    let vector = pack_row(b, vector, one, side);

    let first_row = b.mul(stage.owner, stage.staging.subgroup);
    let bands: Vec<Value> =
        (0..stage.staging.subgroup).step_by(side as usize).map(|row| b.add(first_row, row)).collect();
    let left = as_tiles(b, stage, &bands, &vector);

    let len = inst.results.len() as u32;
    let mut results = Values::new();
    for first in (0..len).step_by(stage.results.width as usize) {
        let columns = stage.results.width.min(len - first);
        let tiles = b.i32(columns.div_ceil(side) as i32);
        b.repeat(tiles, &[], |b, tile, _| {
            let column = b.mul(tile, side);
            let result = b.add(column, first);
            let mut sums = vec![b.zero(stage.tile(Scalar::F32, TileRole::Sum)); bands.len()];
            for (term, left) in (0..).step_by(side as usize).zip(&left) {
                let (corner, ty) = ([b.i32(term), result], stage.tile(Scalar::F16, TileRole::Right));
                let right = weights.tile(b, (op, (inst.args[0], shape)), corner, ty);
                for (sum, &left) in sums.iter_mut().zip(left) {
                    *sum = b.value(Op::Tile(TileOp::MultiplyAdd), &[left, right, *sum], b.ty(*sum));
                }
            }
            bands.iter().zip(sums).for_each(|(&row, sum)| stage.results.store_tile(b, (row, column), sum));
            Vec::new()
        });
        stage.sync_rows(b);
        results.extend((0..columns).map(|column| stage.results.read(b, stage.row, column)));
        stage.sync_rows(b);
    }
    let restored = |result: Value| match scaling {
        Some(scaling) => b.mul(result, scaling.inverse),
        None => b.convert(result, given),
    };
    results.into_iter().map(restored).collect()
}

/// The subgroup's vectors as tiles: for each run of terms, one for each band of rows.
fn as_tiles(b: &mut Builder, stage: &Stage, bands: &[Value], words: &[Value]) -> Vec<Vec<Value>> {
    let ty = stage.tile(Scalar::F16, TileRole::Left);
    let mut tiles = Vec::new();
    for chunk in words.chunks(stage.vectors.words()) {
        stage.vectors.write(b, stage.row, chunk);
        stage.sync_rows(b);
        for column in (0..2 * chunk.len()).step_by(stage.staging.side as usize) {
            let column = b.i32(column as i32);
            tiles.push(
                bands
                    .iter()
                    .map(|&row| stage.vectors.load_tile(b, (row, column), Order::RowMajor, ty))
                    .collect(),
            );
        }
        stage.sync_rows(b);
    }
    tiles
}
