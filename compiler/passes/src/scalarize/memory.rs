//! Vectors in buffers, and the layers that multiply them, as accesses of single numbers.

use dreamc_ir::{
    AtomicOp, Binary, Builder, Function, Inst, LayerOp, LayerShape, Module, Op, Scalar, Value, Values,
    Vector, rewrite_function,
};

/// Up to this many lanes or terms are written out, which keeps a vector in registers.
const MOST_WRITTEN_LANES: u32 = 64;
/// A longer access is a loop over runs of this many, which a GPU may move at once.
const RUN: u32 = 8;

/// Carries `initial` through `step`, once for each lane.
fn fold_lanes(
    b: &mut Builder,
    len: u32,
    initial: &[Value],
    step: impl Fn(&mut Builder, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let run = |b: &mut Builder, first: Option<Value>, lanes: std::ops::Range<u32>, carried: &[Value]| {
        lanes.fold(carried.to_vec(), |carried, offset| {
            let offset = b.i32(offset as i32);
            let lane = first.map_or(offset, |first| b.binary(Binary::Add, first, offset));
            step(b, lane, &carried)
        })
    };
    if len <= MOST_WRITTEN_LANES {
        return run(b, None, 0..len, initial);
    }
    let runs = b.i32((len / RUN) as i32);
    let carried = b.repeat(runs, initial, |b, number, carried| {
        let first = b.binary_with(Binary::Multiply, number, RUN.into());
        run(b, Some(first), 0..RUN, carried)
    });
    run(b, None, len / RUN * RUN..len, &carried)
}

/// Makes each access of a vector in a buffer one for each lane.
pub fn split_accesses(function: &mut Function) {
    rewrite_function(function, |b, inst| {
        matches!(inst.op, Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Atomic { .. }).then_some(())?;
        let ty = b.ty(*inst.args.get(3).or(inst.results.first())?).as_vector()?;
        let (row, zeros) = (inst.args[2], b.zero(ty));
        let loaded = fold_lanes(b, ty.len, &[zeros][..inst.results.len()], |b, lane, loaded| {
            let cell = if b.integer(row) == Some(0) { lane } else { b.index(row, lane, ty.len) };
            let mut args = vec![inst.args[0], inst.args[1], cell];
            args.extend(inst.args.get(3).map(|&vector| b.extract(vector, lane)));
            let found = b.emit(inst.op.clone(), &args, &[ty.scalar.into()][..inst.results.len()]);
            // Only a derivative adds whole vectors, and it does not look at what was there.
            match inst.op {
                Op::BufferLoad { .. } => vec![b.insert(loaded[0], lane, found[0])],
                _ => loaded.to_vec(),
            }
        });
        Some(loaded.into())
    });
}

/// One of a layer's two buffers, unless it is empty, and what it holds.
type Table = Option<(Value, Scalar)>;

/// A `Layer` as ordinary arithmetic, summed in F32.
pub fn expand_layer(b: &mut Builder, module: &Module, op: LayerOp, shape: LayerShape, inst: &Inst) -> Values {
    let [weights, biases] = [inst.args[0], inst.args[1]].map(|buffer| {
        let element = b.ty(buffer).as_buffer().filter(|_| b.constant(buffer).is_none())?;
        Some((buffer, module.shape(element).leaves()[0].scalar))
    });
    let vector = b.convert(inst.args[2], Scalar::F32);
    if op == LayerOp::Accumulate {
        let inputs = b.convert(inst.args[3], Scalar::F32);
        // Only a plan that runs layers on tiles has threads that do not count.
        accumulate(b, shape, [weights, biases], vector, inputs);
        return Values::new();
    }
    let [terms, len] = op.lengths(shape);
    let sums = b.generate(Vector { scalar: Scalar::F32, len }, |b, result| {
        let column = b.i32(shape.inputs as i32);
        let element = if shape.packed { b.layer_index(shape, result, column) } else { result };
        let bias = read(b, biases, element);
        fold_lanes(b, terms, &[bias], |b, term, sum| {
            let [row, column] = if op == LayerOp::Apply { [result, term] } else { [term, result] };
            let element = b.layer_index(shape, row, column);
            let (weight, value) = (read(b, weights, element), b.extract(vector, term));
            let product = b.binary(Binary::Multiply, weight, value);
            vec![b.binary(Binary::Add, sum[0], product)]
        })[0]
    });
    [b.convert(sums, b.vector_type(inst.results[0]).scalar)][..].into()
}

fn read(b: &mut Builder, table: Table, element: Value) -> Value {
    let Some((buffer, stored)) = table else { return b.zero(Scalar::F32) };
    let cell = b.i32(0);
    let value = b.value(Op::BufferLoad { leaf: 0, in_range: false }, &[buffer, element, cell], stored);
    b.convert(value, Scalar::F32)
}

fn accumulate(
    b: &mut Builder,
    shape: LayerShape,
    [weights, biases]: [Table; 2],
    changes: Value,
    inputs: Value,
) {
    let add = |b: &mut Builder, table: Table, element: Value, amount: Value| {
        if let Some((buffer, stored)) = table {
            let (cell, amount) = (b.i32(0), b.convert(amount, stored));
            b.value(
                Op::Atomic { op: AtomicOp::Add, leaf: 0, in_range: false },
                &[buffer, element, cell, amount],
                stored,
            );
        }
    };
    b.for_each_cell(shape.outputs, |b, row| {
        let change = b.extract(changes, row);
        add(b, biases, row, change);
        b.for_each_cell(shape.inputs, |b, column| {
            let input = b.extract(inputs, column);
            let (element, amount) =
                (b.layer_index(shape, row, column), b.binary(Binary::Multiply, change, input));
            add(b, weights, element, amount);
        });
    });
}
