//! The vectors that a warp holds as fragments.
//!
//! Arithmetic waits until something needs its result, and is then done a fragment at a time. A product waits
//! too, so that the activation after it joins its loop. What comes from a single stored vector is computed
//! again for each use: the backward pass then keeps each layer's sums, and not their activations as well.

use super::Warps;
use super::product::Product;
use crate::cooperative::octets::{halves, pack_pairs};
use crate::cooperative::scaling::Scaling;
use crate::cooperative::warp::{self, Fragment, SIDE, row_of};
use crate::emit::Emit;
use dreamc_ir::{Binary, Builder, Constant, Inst, Op, PairOp, Scalar, Value, Values, Vector};
use rustc_hash::{FxHashMap, FxHashSet};

/// A longer chain of arithmetic is stored on its way.
const MOST_DEPTH: u32 = 200;

/// A local that holds the fragments of a vector. F16s are two to a word.
#[derive(Clone, Copy)]
pub(super) struct Array {
    place: Value,
    pub vector: Vector,
}

impl Array {
    pub fn new(b: &mut Builder, vector: Vector) -> Self {
        let (item, cells) = Self::cells(vector);
        Self { place: b.local(item, vector.len.div_ceil(SIDE) * cells), vector }
    }

    fn cells(vector: Vector) -> (Scalar, u32) {
        if vector.scalar == Scalar::F16 { (Scalar::U32, SIDE / 2) } else { (vector.scalar, SIDE) }
    }

    fn indices(self, b: &mut Builder, tile: Value) -> Vec<Value> {
        let (_, cells) = Self::cells(self.vector);
        // The words of each band's tile lie together, since a product wants them in neighbouring registers.
        let order =
            (0..cells).map(|cell| if cells == SIDE { cell } else { [0, 1, 4, 5, 2, 3, 6, 7][cell as usize] });
        match b.integer(tile) {
            Some(tile) => order.map(|cell| b.i32((tile as u32 * cells + cell) as i32)).collect(),
            None => {
                let first = b.mul(tile, cells);
                order.map(|cell| b.add(first, cell)).collect()
            }
        }
    }

    pub fn load(self, b: &mut Builder, tile: Value) -> Fragment {
        let cells: Vec<Value> =
            self.indices(b, tile).into_iter().map(|cell| b.load(self.place, cell)).collect();
        if self.vector.scalar == Scalar::F16 { halves(b, &cells) } else { cells }
    }

    fn store(self, b: &mut Builder, tile: Value, cells: &[Value]) {
        let cells = if self.vector.scalar == Scalar::F16 { pack_pairs(b, cells) } else { cells.to_vec() };
        self.indices(b, tile)
            .into_iter()
            .zip(cells)
            .for_each(|(cell, value)| b.store(self.place, cell, value));
    }
}

/// A vector that is ready for tensor cores: zero past its end.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub array: Array,
    /// For F32s, the [peak](Scaling::peak) of each row.
    pub peaks: Option<[Value; 4]>,
}

#[derive(Clone)]
enum Form {
    Stored(Array),
    Ready(Operand),
    /// One number for each row.
    Rows([Value; 4]),
    Lanewise {
        op: Op,
        args: Values,
        depth: u32,
    },
}

/// One of a vector's fragments.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub number: Value,
    /// How many of its columns the vector has.
    pub columns: u32,
}

#[derive(Clone)]
pub(super) struct Fragments<'a> {
    warps: &'a Warps,
    forms: FxHashMap<Value, Form>,
    /// The vectors that were made as fragments, each with its thread's own copy once something has needed that.
    own: FxHashMap<Value, Option<Value>>,
    splats: FxHashMap<Value, Value>,
    /// The result of the product that has yet to run. Its form is the array that will hold it.
    waiting: Option<(Value, Product)>,
}

impl<'a> Fragments<'a> {
    pub fn new(warps: &'a Warps) -> Self {
        let (forms, own, splats) = Default::default();
        Self { warps, forms, own, splats, waiting: None }
    }

    pub fn is_only_spread(&self, vector: Value) -> bool {
        self.own.contains_key(&vector)
    }

    fn define(&mut self, vector: Value, form: Form) {
        self.forms.insert(vector, form);
        self.own.insert(vector, None);
    }

    pub fn define_stored(&mut self, vector: Value, array: Array) {
        self.define(vector, Form::Stored(array));
    }

    pub fn define_splat(&mut self, vector: Value, scalar: Value) {
        self.splats.insert(vector, scalar);
    }

    pub fn define_product(&mut self, b: &mut Builder, vector: Value, product: Product) {
        self.finish_product(b);
        self.define_stored(vector, Array::new(b, b.vector_type(vector)));
        self.waiting = Some((vector, product));
    }

    pub fn finish_product(&mut self, b: &mut Builder) {
        if let Some((vector, _)) = self.waiting {
            self.each_part(b, vector, |_, _, _| {});
        }
    }

    pub fn define_lanewise(&mut self, b: &mut Builder, inst: Inst) {
        let depth = |arg: &Value| match self.forms.get(arg) {
            Some(Form::Lanewise { depth, .. }) => depth + 1,
            _ => 0,
        };
        let (vector, depth) = (inst.results[0], inst.args.iter().map(depth).max().unwrap_or(0));
        inst.args.iter().for_each(|&arg| self.spread(b, arg));
        self.define(vector, Form::Lanewise { op: inst.op, args: inst.args, depth });
        if depth > MOST_DEPTH {
            let array = Array::new(b, b.vector_type(vector));
            self.write(b, array, vector);
            self.define_stored(vector, array);
        }
    }

    /// Runs `body` with the first of each `group` of fragments, and the columns of those.
    fn each_group(
        &self,
        b: &mut Builder,
        len: u32,
        group: u32,
        mut body: impl FnMut(&mut Builder, Value, &[u32]),
    ) {
        let whole = len / SIDE / group;
        let looped = if len.div_ceil(SIDE) > self.warps.written_tiles && whole > 1 { whole } else { 0 };
        if looped > 0 {
            b.for_each_cell(looped, |b, step| {
                let first = b.mul(step, group);
                body(b, first, &vec![SIDE; group as usize]);
            });
        }
        let rest: Vec<u32> =
            (looped * group * SIDE..len).step_by(SIDE as usize).map(|start| SIDE.min(len - start)).collect();
        for (step, columns) in (looped..).zip(rest.chunks(group as usize)) {
            let first = b.i32((step * group) as i32);
            body(b, first, columns);
        }
    }

    /// Gives a form to a vector that only its own thread has so far.
    fn spread(&mut self, b: &mut Builder, vector: Value) {
        if self.forms.contains_key(&vector) {
            return;
        }
        let ty = b.vector_type(vector);
        let constant =
            b.constant(vector).map(|constant| b.intern(Constant { item: ty.scalar.into(), ..constant }));
        let form = match constant.or(self.splats.get(&vector).copied()) {
            Some(scalar) => Form::Rows(warp::of_rows(b, scalar)),
            None => {
                let array = Array::new(b, ty);
                self.each_group(b, ty.len, 1, |b, number, _| {
                    let lanes: Vec<Value> =
                        lanes(b, number, ty.len).into_iter().map(|lane| b.extract(vector, lane)).collect();
                    let cells = warp::exchange(b, &lanes);
                    array.store(b, number, &cells);
                });
                if ty.scalar == Scalar::F16 {
                    Form::Ready(Operand { array, peaks: None })
                } else {
                    Form::Stored(array)
                }
            }
        };
        self.forms.insert(vector, form);
    }

    /// The thread's own copy of a vector that was made as fragments.
    pub fn own(&mut self, b: &mut Builder, vector: Value) -> Option<Value> {
        if self.own.get(&vector)?.is_none() {
            let zeros = b.zero(b.vector_type(vector));
            let (variable, len) = (b.variable(zeros), b.vector_type(vector).len);
            self.each_part(b, vector, |b, part, cells| {
                let (so_far, scalars) = (b.get(variable), warp::exchange(b, &cells));
                let pairs = lanes(b, part.number, len).into_iter().zip(scalars);
                let filled = pairs.fold(so_far, |own, (lane, scalar)| b.insert(own, lane, scalar));
                b.set(variable, filled);
            });
            self.own.insert(vector, Some(b.get(variable)));
        }
        self.own[&vector]
    }

    /// The stored vectors that `vector` is computed from.
    fn sources(&self, vector: Value) -> Vec<(Value, Array)> {
        let (mut seen, mut stack, mut found) = (FxHashSet::default(), vec![vector], Vec::new());
        while let Some(value) = stack.pop() {
            match &self.forms[&value] {
                _ if !seen.insert(value) => {}
                Form::Stored(array) | Form::Ready(Operand { array, .. }) => found.push((value, *array)),
                Form::Lanewise { args, .. } => stack.extend(args),
                Form::Rows(_) => {}
            }
        }
        found
    }

    /// Runs `body` on each fragment of `vector`.
    pub fn each_part(
        &mut self,
        b: &mut Builder,
        vector: Value,
        mut body: impl FnMut(&mut Builder, Part, Fragment),
    ) {
        self.spread(b, vector);
        let (sources, len) = (self.sources(vector), b.vector_type(vector).len);
        let product = self.waiting.take_if(|(result, _)| sources.iter().any(|(source, _)| source == result));
        let is_looped = len.div_ceil(SIDE) > self.warps.written_tiles;
        let running = product.map(|(result, product)| {
            let (halves, scalings) = self.narrowed(b, product.operand);
            (result, product.start(b, self.warps, halves, scalings, is_looped))
        });
        let group = running.as_ref().map_or(1, |(_, running)| running.group());
        self.each_group(b, len, group, |b, first, columns| {
            let produced = running
                .as_ref()
                .map(|(result, running)| (*result, running.fragments(b, first, columns.len())));
            for (k, &columns) in columns.iter().enumerate() {
                let number = b
                    .integer(first)
                    .map(|first| b.i32(first as i32 + k as i32))
                    .unwrap_or_else(|| b.add(first, k as u32));
                let mut known = FxHashMap::default();
                for &(source, array) in &sources {
                    let fresh = produced
                        .as_ref()
                        .filter(|(result, _)| *result == source)
                        .map(|(_, all)| all[k].clone());
                    fresh.iter().for_each(|cells| array.store(b, number, cells));
                    let cells = fresh.unwrap_or_else(|| array.load(b, number));
                    if !is_looped && source != vector {
                        self.disguise(b, array, number, &cells);
                    }
                    known.insert(source, cells);
                }
                let cells = self.fragment(b, vector, &mut known);
                body(b, Part { number, columns }, cells);
            }
        });
    }

    /// `operand` as F16s. Only derivatives are F32s. Rows are independent, so each has its own scale.
    fn narrowed(&self, b: &mut Builder, operand: Operand) -> (Array, Option<[Scaling; 4]>) {
        let Some(peaks) = operand.peaks else { return (operand.array, None) };
        let scalings = peaks.map(|peak| Scaling::of(b, peak));
        let narrow = Array::new(b, Vector { scalar: Scalar::F16, ..operand.array.vector });
        self.each_group(b, narrow.vector.len, 1, |b, number, _| {
            let cells = operand.array.load(b, number);
            let scaled = warp::times_rows(b, &cells, scalings.map(|scaling| scaling.factor));
            let cells = cell_by_cell(b, &Op::Convert(Scalar::F16), &[scaled], Scalar::F16);
            narrow.store(b, number, &cells);
        });
        (narrow, Some(scalings))
    }

    /// Stores F16s again so that no compiler sees them to be the same. It would otherwise keep all that was
    /// computed from them in registers until their next use.
    fn disguise(&self, b: &mut Builder, array: Array, number: Value, cells: &[Value]) {
        if array.vector.scalar == Scalar::F16 && crate::cooperative::tuned("DISGUISE", 1) == 1 {
            let words: Vec<Value> =
                pack_pairs(b, cells).into_iter().map(|word| b.add(word, self.warps.unknown_zero)).collect();
            let cells = halves(b, &words);
            array.store(b, number, &cells);
        }
    }

    fn fragment(&self, b: &mut Builder, vector: Value, known: &mut FxHashMap<Value, Fragment>) -> Fragment {
        if let Some(cells) = known.get(&vector) {
            return cells.clone();
        }
        let cells = match &self.forms[&vector] {
            Form::Rows(rows) => (0..SIDE as usize).map(|cell| rows[row_of(cell)]).collect(),
            Form::Lanewise { op, args, .. } => {
                let operands: Vec<Fragment> = args.iter().map(|&arg| self.fragment(b, arg, known)).collect();
                cell_by_cell(b, op, &operands, b.vector_type(vector).scalar)
            }
            Form::Stored(_) | Form::Ready(_) => unreachable!("the sources are known"),
        };
        known.insert(vector, cells.clone());
        cells
    }

    pub fn write(&mut self, b: &mut Builder, array: Array, vector: Value) {
        self.each_part(b, vector, |b, part, cells| array.store(b, part.number, &cells));
    }

    pub fn copy(&self, b: &mut Builder, to: Array, from: Array) {
        self.each_group(b, to.vector.len, 1, |b, number, _| {
            let cells = from.load(b, number);
            to.store(b, number, &cells);
        });
    }

    /// For each row, folds `step` over this thread's cells. `keep` sees each padded fragment.
    fn fold_rows(
        &mut self,
        b: &mut Builder,
        vector: Value,
        step: fn(&mut Builder, Value, Value) -> Value,
        keep: impl Fn(&mut Builder, Part, &[Value]),
    ) -> [Value; 4] {
        let zero = b.zero(b.vector_type(vector).scalar);
        let variables = [(); 4].map(|()| b.variable(zero));
        self.each_part(b, vector, |b, part, cells| {
            let cells = warp::padded(b, cells, part.columns);
            keep(b, part, &cells);
            let mut rows = variables.map(|variable| b.get(variable));
            cells
                .iter()
                .enumerate()
                .for_each(|(cell, &value)| rows[row_of(cell)] = step(b, rows[row_of(cell)], value));
            variables.into_iter().zip(rows).for_each(|(variable, value)| b.set(variable, value));
        });
        variables.map(|variable| b.get(variable))
    }

    pub fn sum(&mut self, b: &mut Builder, vector: Value) -> Value {
        let rows = self.fold_rows(b, vector, |b, sum, term| b.add(sum, term), |_, _, _| {});
        let [first, rest @ ..] = warp::transposed(b, rows);
        rest.into_iter().fold(first, |sum, part| b.add(sum, part))
    }

    pub fn operand(&mut self, b: &mut Builder, vector: Value) -> Operand {
        self.spread(b, vector);
        if let Form::Ready(operand) = self.forms[&vector] {
            return operand;
        }
        let array = Array::new(b, b.vector_type(vector));
        if array.vector.scalar == Scalar::F32 {
            let rows = self
                .fold_rows(b, vector, Scaling::widest, |b, part, cells| array.store(b, part.number, cells));
            let peaks = rows.map(|widest| {
                let own = Scaling::peak(b, widest);
                self.warps.member.greatest_among(b, own, 4)
            });
            let operand = Operand { array, peaks: Some(peaks) };
            self.forms.insert(vector, Form::Ready(operand));
            return operand;
        }
        self.each_part(b, vector, |b, part, cells| {
            let cells = warp::padded(b, cells, part.columns);
            array.store(b, part.number, &cells);
        });
        let operand = Operand { array, peaks: None };
        if self.sources(vector).len() > 1 {
            self.forms.insert(vector, Form::Ready(operand));
        }
        operand
    }
}

/// The cell indices of the lanes that a fragment covers.
fn lanes(b: &mut Builder, number: Value, len: u32) -> Vec<Value> {
    let (zero, first) = (b.i32(0), b.mul(number, SIDE));
    let lane = |column: u32| match b.integer(number).map(|number| number as u32 * SIDE + column) {
        Some(lane) => b.i32(if lane < len { lane as i32 } else { -1 }),
        None => {
            let lane = b.add(first, column);
            b.index(zero, lane, len)
        }
    };
    (0..SIDE).map(lane).collect()
}

/// F16s go two at a time where the hardware allows.
fn cell_by_cell(b: &mut Builder, op: &Op, operands: &[Fragment], result: Scalar) -> Fragment {
    use Binary::{Add, Max, Min, Multiply, Subtract};
    let words: Vec<Value> = match (op, b.scalar_of(operands[0][0])) {
        (Op::Convert(Scalar::F16), Scalar::F32) => warp::narrow(b, &operands[0]),
        (&Op::Binary(op @ (Add | Subtract | Multiply | Min | Max)), Scalar::F16) => {
            let [x, y] = [0, 1].map(|k| pack_pairs(b, &operands[k]));
            x.into_iter()
                .zip(y)
                .map(|(x, y)| b.value(Op::Pair(PairOp::Each(op)), &[x, y], Scalar::U32))
                .collect()
        }
        _ => {
            let args = |cell: usize| -> Vec<Value> { operands.iter().map(|operand| operand[cell]).collect() };
            return (0..SIDE as usize).map(|cell| b.value(op.clone(), &args(cell), result)).collect();
        }
    };
    halves(b, &words)
}
