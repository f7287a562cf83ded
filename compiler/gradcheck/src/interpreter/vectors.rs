//! Cooperative vectors, and the layers that multiply them.

use super::{Outcome, Run};
use crate::memory::Datum;
use dreamc_ir::{LaneOp, LayerOp, LayerShape, Scalar, Type};

pub(super) fn move_lanes(op: LaneOp, args: &[Datum], result: Type) -> Datum {
    let len = result.as_vector().map_or(0, |vector| vector.len as usize);
    let lane = || usize::try_from(args[1].as_index()).ok();
    let replaced = |start: Option<usize>, part: &[Datum]| {
        let mut lanes = args[0].lanes().to_vec();
        if let Some(old) = start.and_then(|start| lanes.get_mut(start..start + part.len())) {
            old.clone_from_slice(part);
        }
        Datum::Vector(lanes.into())
    };
    match op {
        LaneOp::Splat => Datum::Vector(vec![args[0].clone(); len].into()),
        LaneOp::Iota => {
            Datum::Vector((0..len as i128).map(|lane| Datum::integer(Scalar::I32, lane)).collect())
        }
        LaneOp::Extract => {
            lane().and_then(|lane| args[0].lanes().get(lane).cloned()).unwrap_or(Datum::zero(result.item()))
        }
        LaneOp::Insert => replaced(lane(), &args[2..]),
        LaneOp::ExtractSlice { start } => Datum::Vector(args[0].lanes()[start as usize..][..len].into()),
        LaneOp::InsertSlice { start } => replaced(Some(start as usize), args[1].lanes()),
        LaneOp::Sum => Datum::float(args[0].numbers().into_iter().sum()),
    }
}

impl Run<'_, '_> {
    /// A layer that is made up for a check is not packed, so that each of its numbers lies where its gradient does.
    pub(super) fn layer(&mut self, op: LayerOp, shape: LayerShape, args: &[Datum]) -> Outcome<Datum> {
        if op == LayerOp::Accumulate && args[4].as_index() == 0 {
            return Ok(Datum::Unset);
        }
        let (inputs, outputs) = (shape.inputs as usize, shape.outputs as usize);
        self.spend((inputs * outputs) as u64)?;
        let [weights, biases] = [0, 1].map(|k| match &args[k] {
            Datum::Table(table) => table.leaf(0, 0),
            _ => None,
        });
        let is_packed = shape.packed
            && matches!(&args[0], Datum::Table(table) if table.len == shape.packed_len() as usize);
        let vectors: Vec<f64> = args[2..].iter().flat_map(Datum::numbers).collect();
        let mut results = vec![0.0; op.lengths(shape)[1] as usize];
        for row in 0..outputs {
            // The bias is the weight of one more input, which is 1.
            for column in 0..=inputs {
                let (buffer, cell) =
                    if column < inputs { (&weights, row * inputs + column) } else { (&biases, row) };
                let cell = if is_packed { shape.index(row as u32, column as u32) as usize } else { cell };
                let Some(held) = self.load(buffer.as_ref(), cell as i64) else { continue };
                let weight = held.constant().as_float().unwrap_or(f64::NAN);
                let input = |start: usize| if column < inputs { vectors[start + column] } else { 1.0 };
                match op {
                    LayerOp::Apply => results[row] += weight * input(0),
                    LayerOp::Transposed => results[column] += weight * vectors[row],
                    LayerOp::Accumulate => {
                        let sum = Datum::float(weight + vectors[row] * input(outputs));
                        self.store(buffer.as_ref(), cell as i64, sum);
                    }
                }
            }
        }
        Ok(Datum::Vector(results.into_iter().map(Datum::float).collect()))
    }
}
