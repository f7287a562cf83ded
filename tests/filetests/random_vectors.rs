//! Random functions of vectors must give the same after each pass, and have the slopes that differences show.

use super::expectations::gradient;
use super::transforms::apply;
use crate::support::{Random, setting};
use dreamc_diagnostics::{Origin, Span};
use dreamc_gradcheck::evaluate;
use dreamc_ir::{
    Binary, Builder, Compare, Function, FunctionId, LaneOp, Mode, Module, Op, Scalar, Type, Unary, Value,
    Vector, verify_function,
};

const LANES: u32 = 6;
const VECTOR: Vector = Vector { scalar: Scalar::F64, len: LANES };
/// Of a central difference. It is short, so that no selection changes within it.
const STEP: f64 = 1e-8;
const PIPELINES: [&[&str]; 6] = [
    &["simplify"],
    &["vectorize"],
    &["optimize"],
    &["scalarize"],
    &["scalarize_written_out", "optimize"],
    &["optimize", "scalarize"],
];

/// The values that are visible at some point.
#[derive(Clone)]
struct Visible {
    vectors: Vec<Value>,
    scalars: Vec<Value>,
    /// Cell indices of a vector.
    lanes: Vec<Value>,
    /// A place of two vectors.
    rows: Value,
    depth: usize,
}

struct Generator {
    random: Random,
    /// It takes and gives what the function does.
    helper: Option<FunctionId>,
}

impl Generator {
    /// Mostly a late one, so that earlier values die and their arrays are free.
    fn pick(&mut self, values: &[Value]) -> Value {
        let among = if self.random.one_in(3) { values.len() } else { values.len().min(2) };
        self.random.pick(&values[values.len() - among..])
    }

    fn picks(&mut self, values: &[Value], count: usize) -> Vec<Value> {
        (0..count).map(|_| self.pick(values)).collect()
    }

    fn arithmetic(&mut self, b: &mut Builder, values: &[Value]) -> Value {
        let (x, y) = (self.pick(values), self.pick(values));
        let bounded = b.unary(Unary::Sin, y);
        match self.random.below(4) {
            0 => b.binary(Binary::Subtract, x, bounded),
            1 => b.binary(Binary::Multiply, x, bounded),
            2 => b.binary(Binary::Add, x, y),
            _ => {
                let is_large = b.compare_with(Compare::Greater, bounded, 0.4321);
                b.select(is_large, x, y)
            }
        }
    }

    fn condition(&mut self, b: &mut Builder, seen: &Visible) -> Value {
        match self.random.one_in(2) {
            true => b.compare_with(Compare::Less, self.pick(&seen.lanes), 2.0),
            false => b.compare_with(Compare::Greater, self.pick(&seen.scalars), 0.4321),
        }
    }

    /// Appends a few statements, and gives `count` vectors that are visible after them.
    fn block(&mut self, b: &mut Builder, mut seen: Visible, count: usize) -> Vec<Value> {
        seen.depth += 1;
        (0..self.random.below(12 / seen.depth)).for_each(|_| self.statement(b, &mut seen));
        self.picks(&seen.vectors, count)
    }

    fn statement(&mut self, b: &mut Builder, seen: &mut Visible) {
        let (vector, scalar, lane) =
            (self.pick(&seen.vectors), self.pick(&seen.scalars), self.pick(&seen.lanes));
        let (row, count) = (b.i32(self.random.below(2) as i32), 1 + self.random.below(3));
        match self.random.below(if seen.depth < 3 { 17 } else { 11 }) {
            0 | 1 => seen.vectors.push(self.arithmetic(b, &seen.vectors)),
            2 => seen.scalars.push(b.extract(vector, lane)),
            3 | 4 => seen.vectors.push(b.insert(vector, lane, scalar)),
            5 => seen.vectors.push(b.splat_like(scalar, VECTOR.into())),
            6 => seen.scalars.push(b.sum_lanes(vector)),
            7 => {
                let len = 1 + self.random.below(LANES as usize - 1) as u32;
                let [from, to] = [0; 2].map(|_| self.random.below((LANES - len + 1) as usize) as u32);
                let part = b.extract_slice(self.pick(&seen.vectors), from, len);
                let part = self.arithmetic(b, &[part]);
                seen.vectors.push(b.insert_slice(vector, to, part));
            }
            8 => b.store(seen.rows, row, vector),
            9 => {
                let loaded = b.load(seen.rows, row);
                match count {
                    1 => seen.vectors.push(loaded),
                    2 => seen.scalars.push(b.extract(loaded, lane)),
                    _ => {
                        let changed = b.insert(loaded, lane, scalar);
                        b.store(seen.rows, row, changed);
                    }
                }
            }
            10 => {
                let Some(helper) = self.helper else { return seen.vectors.push(b.zero(VECTOR)) };
                let args = [vector, self.pick(&seen.vectors), scalar, b.i32(count as i32)];
                seen.vectors.extend(b.emit(Op::Call(helper), &args, &[VECTOR.into(); 2]));
            }
            11 | 12 => {
                let condition = self.condition(b, seen);
                let [yes, no] = [0; 2].map(|_| b.region(|b| self.block(b, seen.clone(), count)));
                seen.vectors.extend(b.emit_if(condition, yes, no));
            }
            13 => {
                let initial = self.picks(&seen.vectors, count);
                let results = b.repeat(lane, &initial, |b, step, carried| {
                    let mut inner = seen.clone();
                    inner.vectors.extend(carried);
                    inner.lanes.push(step);
                    self.block(b, inner, count)
                });
                seen.vectors.extend(results);
            }
            14 => {
                let initial = [&[b.i32(0)][..], &self.picks(&seen.vectors, count)].concat();
                let results = b.do_while(&initial, |b, carried| {
                    let mut inner = seen.clone();
                    inner.vectors.extend(&carried[1..]);
                    let (next, step) =
                        (self.block(b, inner, count), b.binary_with(Binary::Add, carried[0], 1.0));
                    (b.compare(Compare::Less, step, lane), [&[step][..], &next].concat())
                });
                seen.vectors.extend(&results[1..]);
            }
            _ => self.sweep(b, seen, count),
        }
    }

    /// A loop that gives lane `step + offset` of each carried vector a value, made of lanes near that one.
    fn sweep(&mut self, b: &mut Builder, seen: &mut Visible, count: usize) {
        let (initial, spare) = (self.picks(&seen.vectors, count), self.random.below(3));
        let steps = b.i32(LANES as i32 - spare as i32);
        let results = b.repeat(steps, &initial, |b, step, carried| {
            let lanes: Vec<Value> = (0..=spare)
                .map(|k| if k == 0 { step } else { b.binary_with(Binary::Add, step, k as f64) })
                .collect();
            let (mut inner, mut states) = (seen.clone(), carried.to_vec());
            inner.scalars = vec![self.pick(&seen.scalars), b.convert(step, Scalar::F64)];
            inner.lanes = vec![step];
            for _ in 0..count + 1 {
                let (which, own) = (self.random.below(count), self.pick(&lanes));
                let sources = [states[which], self.pick(carried), self.pick(&seen.vectors)];
                let lane = if self.random.one_in(4) { self.pick(&lanes) } else { own };
                inner.scalars.push(b.extract(self.random.pick(&sources), lane));
                let (value, state) = (self.arithmetic(b, &inner.scalars), states[which]);
                states[which] = match self.random.below(5) {
                    0 => {
                        let condition = self.condition(b, &inner);
                        b.if_else(condition, |b| vec![b.insert(state, own, value)], |_| vec![state])[0]
                    }
                    1 => {
                        let again = |b: &mut Builder, _, carried: &[Value]| {
                            vec![self.arithmetic(b, &[value, carried[0]])]
                        };
                        let repeated = b.repeat(seen.lanes[0], &[value], again)[0];
                        b.insert(state, own, repeated)
                    }
                    2 => state,
                    _ => b.insert(state, own, value),
                };
            }
            states
        });
        seen.vectors.extend(results);
    }

    /// From two vectors, a scalar and a lane, to two vectors.
    fn function(&mut self) -> Builder {
        let mut b = Builder::new(Function::new("f", Span::default(), Origin::User));
        let (vectors, scalars) = (vec![b.param(VECTOR), b.param(VECTOR)], vec![b.param(Scalar::F64)]);
        let (lanes, rows) = (vec![b.param(Type::I32), b.i32(-1), b.i32(0), b.i32(3)], b.local(VECTOR, 2));
        b.fill(rows, vectors[0]);
        let depth = usize::from(self.helper.is_none());
        b.body.yields = self.block(&mut b, Visible { vectors, scalars, lanes, rows, depth }, 2);
        b
    }
}

/// Its last function gives one scalar, in which each lane of two vectors has its own weight.
fn random_module(seed: u64) -> (Module, FunctionId) {
    let (mut module, mut generator) =
        (Module::default(), Generator { random: Random::new(seed), helper: None });
    let helper = generator.function();
    let results = helper.body.yields.clone();
    generator.helper = Some(module.functions.alloc(helper.finish(results)));

    let mut b = generator.function();
    let numbers = b.value(Op::Lanes(LaneOp::Iota), &[], Vector { scalar: Scalar::I32, ..VECTOR });
    let numbers = b.convert(numbers, Scalar::F64);
    let [first, second] = [(0, Unary::Cos), (1, Unary::Sqrt)].map(|(position, op)| {
        let (result, weights) = (b.body.yields[position], b.unary(op, numbers));
        b.binary(Binary::Multiply, result, weights)
    });
    let terms = b.binary(Binary::Add, first, second);
    let total = b.sum_lanes(terms);
    let id = module.functions.alloc(b.finish(vec![total]));
    (module, id)
}

/// Gives whether a difference could be taken.
fn check(seed: u64) -> bool {
    let ((module, id), mut random) = (random_module(seed), Random::new(!seed));
    let mut args =
        [LANES, LANES, 1].map(|len| (0..len).map(|_| random.between(-1.0, 1.0)).collect::<Vec<_>>()).to_vec();
    args.push(vec![random.below(LANES as usize) as f64]);
    let wanted = evaluate(&module, id, &args).unwrap()[0][0];
    let assert_close = |wanted: f64, found: f64, tolerance: f64, what: &str| {
        let is_close = (wanted - found).abs() <= tolerance * wanted.abs().max(1.0);
        assert!(
            is_close,
            "seed {seed}, {what}: wanted {wanted}, found {found}, at {args:?}\n{}",
            module.print([id])
        );
    };
    for pipeline in PIPELINES {
        let mut changed = module.clone();
        for pass in pipeline {
            module.functions.iter().for_each(|(id, _)| apply(pass, &mut changed, id).unwrap());
            changed.functions.values().for_each(|function| verify_function(&changed, function).unwrap());
        }
        let found = evaluate(&changed, id, &args).unwrap();
        assert_close(wanted, found[0][0], 1e-9, &pipeline.join(", "));
        assert!(found.len() == 1 || found[1..] == args[..2], "seed {seed}: {pipeline:?} changes an argument");
    }
    let slopes = [Mode::Forward, Mode::Backward].map(|mode| gradient(&module, id, mode, &args).unwrap());
    for (forward, backward) in slopes[0].concat().into_iter().zip(slopes[1].concat()) {
        assert_close(forward, backward, 1e-9, "the two modes");
    }
    // One difference along a random direction sees every slope.
    let direction: Vec<f64> = slopes[0].concat().iter().map(|_| random.between(0.5, 1.0)).collect();
    let [above, below] = [STEP, -STEP].map(|step| {
        let mut moved = args.clone();
        moved.iter_mut().flatten().zip(&direction).for_each(|(number, along)| *number += step * along);
        evaluate(&module, id, &moved).unwrap()[0][0]
    });
    let slope = slopes[0].concat().iter().zip(&direction).map(|(slope, along)| slope * along).sum();
    let rounding = 8.0 * f64::EPSILON * wanted.abs() / STEP;
    // Some functions are so steep that they bend within the step.
    let is_straight = (above + below - 2.0 * wanted).abs() <= 1e-4 * (above - below).abs() + rounding * STEP;
    if is_straight {
        assert_close((above - below) / (2.0 * STEP), slope, 1e-4 + rounding, "differences");
    }
    is_straight
}

#[test]
fn passes_keep_results_and_rules_give_slopes() {
    let (first, count) = (setting("DREAM_SEED", 0), setting("DREAM_PROGRAMS", 200));
    let too_steep = (first..first + count).filter(|&seed| !check(seed)).count();
    assert!(too_steep as u64 <= 1 + count / 20, "{too_steep} functions were too steep for differences");
}
