//! The vectors that a warp holds as fragments.
//!
//! Arithmetic waits until something needs its result, and is then done a fragment at a time. A product waits
//! too, so that the activation after it joins its loop. What comes from a single stored vector is computed
//! again for each use: the backward pass then keeps each layer's sums, and not their activations as well.

use super::Warps;
use super::array::{Array, Part, Reader, each_group, set_all};
use super::operands::Operand;
use super::outer::Staging;
use super::product::Product;
use crate::cooperative::pairs::{halves, pack_pairs};
use crate::cooperative::warp::{self, Fragment, Reduction, SIDE, row_of};
use crate::emit::Emit;
use dreamc_ir::{Binary, Builder, Constant, Inst, Op, PairOp, Scalar, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// A loop takes several fragments a step, to wait for memory once for all of them. These bound the
/// instructions for one cell of each, and the registers that it loads.
const MOST_GROUP_WORK: u32 = 16;
const MOST_GROUP_WORDS: u32 = 64;
/// A loop that takes one loads it a step ahead, if that needs no more registers than this.
const MOST_PREFETCHED_WORDS: u32 = 48;
/// A longer chain of arithmetic is stored on its way.
const MOST_DEPTH: u32 = 200;

#[derive(Clone)]
enum Form {
    Stored(Array),
    /// One number for each row.
    Rows([Value; 4]),
    Lanewise {
        op: Op,
        args: Values,
        depth: u32,
    },
}

#[derive(Clone)]
pub(super) struct Fragments<'a> {
    pub warps: &'a Warps,
    forms: FxHashMap<Value, Form>,
    /// The vectors that were made as fragments, each with its thread's own copy once something has needed that.
    own: FxHashMap<Value, Option<Value>>,
    splats: FxHashMap<Value, Value>,
    /// Those that are worth keeping.
    pub operands: FxHashMap<Value, Operand>,
    /// The result of the product that has yet to run. Its form is the array that will hold it.
    waiting: Option<(Value, Product)>,
    /// The next loop that reads all of its sources stages it too.
    pub unstaged: Option<Staging>,
}

impl<'a> Fragments<'a> {
    pub fn new(warps: &'a Warps) -> Self {
        let (forms, own, splats, operands) = Default::default();
        Self { warps, forms, own, splats, operands, waiting: None, unstaged: None }
    }

    pub fn is_only_distributed(&self, vector: Value) -> bool {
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
            self.each_part(b, vector, 0, |_, _, _| {});
        }
    }

    pub fn define_lanewise(&mut self, b: &mut Builder, inst: Inst) {
        let depth = |arg: &Value| match self.forms.get(arg) {
            Some(Form::Lanewise { depth, .. }) => depth + 1,
            _ => 0,
        };
        let (vector, depth) = (inst.results[0], inst.args.iter().map(depth).max().unwrap_or(0));
        inst.args.iter().for_each(|&arg| self.distribute(b, arg));
        self.define(vector, Form::Lanewise { op: inst.op, args: inst.args, depth });
        if depth > MOST_DEPTH {
            let array = Array::new(b, b.vector_type(vector));
            self.write(b, array, vector);
            self.define_stored(vector, array);
        }
    }

    /// Gives a form to a vector that only its own thread has so far.
    pub fn distribute(&mut self, b: &mut Builder, vector: Value) {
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
                each_group(b, ty.len, 1, self.warps.is_looped(ty), |b, parts| {
                    let number = parts[0].number;
                    let lanes: Vec<Value> =
                        lanes(b, number, ty.len).into_iter().map(|lane| b.extract(vector, lane)).collect();
                    let cells = warp::exchange(b, &lanes);
                    array.store(b, number, &cells);
                });
                if ty.scalar == Scalar::F16 {
                    self.operands.insert(vector, Operand { array, scaled: None });
                }
                Form::Stored(array)
            }
        };
        self.forms.insert(vector, form);
    }

    /// The thread's own copy of a vector that was made as fragments.
    pub fn own(&mut self, b: &mut Builder, vector: Value) -> Option<Value> {
        if self.own.get(&vector)?.is_none() {
            let zeros = b.zero(b.vector_type(vector));
            let (variable, len) = (b.variable(zeros), b.vector_type(vector).len);
            self.each_part(b, vector, MOST_GROUP_WORK, |b, part, cells| {
                let (so_far, scalars) = (b.get(variable), warp::exchange(b, &cells));
                let pairs = lanes(b, part.number, len).into_iter().zip(scalars);
                let filled = pairs.fold(so_far, |own, (lane, scalar)| b.insert(own, lane, scalar));
                b.set(variable, filled);
            });
            self.own.insert(vector, Some(b.get(variable)));
        }
        self.own[&vector]
    }

    /// The stored vectors that `vector` is computed from, and roughly the instructions for one cell.
    pub fn sources(&self, vector: Value) -> (Vec<(Value, Array)>, u32) {
        let (mut seen, mut stack, mut found, mut work) = (FxHashSet::default(), vec![vector], Vec::new(), 0);
        while let Some(value) = stack.pop() {
            match &self.forms[&value] {
                _ if !seen.insert(value) => {}
                Form::Stored(array) => found.push((value, *array)),
                Form::Lanewise { op, args, .. } => {
                    work += super::memory::work_of(op);
                    stack.extend(args);
                }
                Form::Rows(_) => {}
            }
        }
        (found, work)
    }

    /// From here on, `vector` is read from `array` and not computed again.
    pub fn keep(&mut self, vector: Value, array: Array) {
        self.forms.insert(vector, Form::Stored(array));
    }

    /// Runs `body` on each fragment of `vector`. It adds about `own_work` instructions for each cell.
    pub fn each_part(
        &mut self,
        b: &mut Builder,
        vector: Value,
        own_work: u32,
        mut body: impl FnMut(&mut Builder, Part, Fragment),
    ) {
        self.distribute(b, vector);
        let ((sources, work), ty) = (self.sources(vector), b.vector_type(vector));
        let is_read = |wanted: Value| sources.iter().any(|&(source, _)| source == wanted);
        let staging_work = self.unstaged.as_ref().and_then(|staging| {
            let (wanted, work) = self.sources(staging.vector);
            let is_as_long = b.vector_type(staging.vector).len == ty.len;
            (is_as_long && wanted.iter().all(|&(source, _)| is_read(source))).then_some(work)
        });
        let staging = self.unstaged.take_if(|_| staging_work.is_some());
        let product = self.waiting.take_if(|(result, _)| is_read(*result));
        let is_looped = self.warps.is_looped(ty);
        let running = product.map(|(result, product)| (result, product.start(b, self.warps, is_looped)));
        let words: u32 = sources.iter().map(|(_, array)| array.vector.scalar.bytes() * SIDE / 4).sum();
        let group = match &running {
            Some((_, running)) => running.group(),
            None if is_looped => {
                let work = work + own_work + staging_work.unwrap_or(0);
                (MOST_GROUP_WORK / (work + 1)).min(MOST_GROUP_WORDS / words.max(1))
            }
            None => 1,
        };
        let prefetches = is_looped && group <= 1 && words <= MOST_PREFETCHED_WORDS;
        let stored =
            sources.iter().filter(|(source, _)| running.as_ref().is_none_or(|(result, _)| result != source));
        let readers: Vec<_> =
            stored.map(|&(source, array)| (source, Reader::new(b, array, prefetches))).collect();
        each_group(b, ty.len, 1 << group.max(1).ilog2(), is_looped, |b, parts| {
            let load = |part: &Part| {
                readers.iter().map(|(source, reader)| (*source, reader.load(b, part.number))).collect()
            };
            let mut known: Vec<FxHashMap<Value, Fragment>> = parts.iter().map(load).collect();
            if let Some((result, running)) = &running {
                let (_, array) =
                    sources.iter().find(|(source, _)| source == result).expect("it was found there");
                for ((part, known), cells) in parts.iter().zip(&mut known).zip(running.fragments(b, parts)) {
                    array.store(b, part.number, &cells);
                    known.insert(*result, cells);
                }
            }
            for (&part, mut known) in parts.iter().zip(known) {
                for &(source, array) in sources.iter().filter(|&&(source, _)| !is_looped && source != vector)
                {
                    self.disguise(b, array, part.number, &known[&source]);
                }
                if let Some(staging) = &staging {
                    let cells = self.fragment(b, staging.vector, &mut known);
                    self.warps.factors.stage(b, staging, part, cells);
                }
                let cells = self.fragment(b, vector, &mut known);
                body(b, part, cells);
            }
        });
    }

    /// Stores F16s again so that no compiler sees them to be the same. It would otherwise keep all that was
    /// computed from them in registers until their next use.
    fn disguise(&self, b: &mut Builder, array: Array, number: Value, cells: &[Value]) {
        if array.vector.scalar == Scalar::F16 {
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
            Form::Stored(_) => unreachable!("the sources are known"),
        };
        known.insert(vector, cells.clone());
        cells
    }

    pub fn write(&mut self, b: &mut Builder, array: Array, vector: Value) {
        self.each_part(b, vector, 0, |b, part, cells| array.store(b, part.number, &cells));
    }

    /// A vector that is only read from `array`.
    pub fn view(&mut self, b: &mut Builder, array: Array) -> Value {
        let vector = b.new_value(array.vector);
        self.keep(vector, array);
        vector
    }

    /// For each row, reduces with `step` this thread's cells. `then` sees each padded fragment.
    pub fn reduce_rows(
        &mut self,
        b: &mut Builder,
        vector: Value,
        step: Reduction,
        mut then: impl FnMut(&mut Builder, Part, &[Value]),
    ) -> [Value; 4] {
        let zero = b.zero(b.vector_type(vector).scalar);
        let variables = [(); 4].map(|()| b.variable(zero));
        self.each_part(b, vector, 1, |b, part, cells| {
            let (cells, rows) = (part.padded(b, cells), variables.map(|variable| b.get(variable)));
            let rows = warp::reduced(b, rows, &cells, step);
            set_all(b, &variables, rows);
            then(b, part, &cells);
        });
        variables.map(|variable| b.get(variable))
    }

    pub fn sum(&mut self, b: &mut Builder, vector: Value) -> Value {
        let rows = self.reduce_rows(b, vector, |b, sum, term| b.add(sum, term), |_, _, _| {});
        let [first, rest @ ..] = warp::transposed(b, rows);
        rest.into_iter().fold(first, |sum, part| b.add(sum, part))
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
