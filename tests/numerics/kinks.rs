//! Second derivatives of random compositions of lengths and `abs`, where those are zero, in all four
//! mixes of modes, against float64 differences. `DREAM_KINKS` says how many, and `DREAM_SEED` the first.

use super::harness::{Case, Sample, faults_by};
use crate::support::{Random, setting};
use std::rc::Rc;

const BATCH: usize = 4;
const TOLERANCE: f64 = 2e-3;

/// `n` is below 8, so each loop takes three steps, which the compiler cannot know.
const SHARED: &str = "
@differentiable
fun total(x: float, y: float, n: int): float {
    let sum = 0.0f;
    for (let i in 0..3 + n / 8) { sum += GpuMath.abs(x - (float)i * y); }
    return sum;
}

@differentiable
fun chain(x: float, y: float, n: int): float {
    let i = 0;
    while i * i < 5 + n / 8 { x = GpuVec2(x, y).length() - 0.5f * y; i++; }
    return x;
}

@differentiable
fun cells(x: float, y: float, n: int): float {
    let lengths: [float; 40] = [0.0f; 40];
    for (let i in 0..3 + n / 8) { lengths[i] = GpuVec2(x, (float)i * y).length(); }
    return lengths[n / 8] * lengths[2 + n / 8];
}

@differentiable
@custom_derivative(bend_back)
fun bend(x: float): float { return x + x * x; }

fun bend_back(ref x: GpuDiffPair<float>, seed: float): void {
    x = GpuDiffPair(x.value(), seed * (1.0f + 2.0f * x.value()));
}

@differentiable
@custom_forward(bow_ahead)
fun bow(x: float): float { return GpuDiff.detach(x * x); }

fun bow_ahead(x: GpuDiffPair<float>): GpuDiffPair<float> {
    return GpuDiffPair(bow(x.value()), 2.0f * x.value() * x.derivative());
}
";

/// The slope along axis `n`, in each mode. The harness differentiates it in both again.
const SLOPES: [&str; 2] = [
    "let along = GpuMat3.identity().row(n);
    return GpuDiff.forward(INNER, GpuDiffPair(a, along.x), GpuDiffPair(b, along.y), GpuDiffPair(c, along.z), n).derivative();",
    "let (p, q, r) = (GpuDiffPair(a), GpuDiffPair(b), GpuDiffPair(c));
    GpuDiff.backward(INNER, ref p, ref q, ref r, n, 1.0f);
    return n == 0 ? p.derivative() : n == 1 ? q.derivative() : r.derivative();",
];

type Form = (&'static str, fn(f64, f64) -> f64);

/// Each is zero where `X` and `Y` are. Those with a length come first.
const FORMS: [Form; 17] = [
    ("GpuMath.abs(X)", |x, _| x.abs()),
    ("GpuVec2(X, Y).length()", f64::hypot),
    ("total(X, Y, n)", |x, y| x.abs() + (x - y).abs() + (x - 2.0 * y).abs()),
    ("chain(X, Y, n)", |x, y| (0..3).fold(x, |x, _| x.hypot(y) - 0.5 * y)),
    ("cells(X, Y, n)", |x, y| x.abs() * x.hypot(2.0 * y)),
    ("(GpuVec2(X, Y).length() * GpuVec3(Y, 0.0f, -X).length())", |x, y| x * x + y * y),
    ("(GpuMath.abs(X) * GpuMath.abs(Y))", |x, y| (x * y).abs()),
    ("(X + 0.5f * Y)", |x, y| x + 0.5 * y),
    ("(X - Y)", |x, y| x - y),
    ("(X * Y)", |x, y| x * y),
    ("GpuMath.pow(X, 2.0f)", |x, _| x * x),
    ("(GpuMath.cos(X) - 1.0f)", |x, _| -2.0 * (0.5 * x).sin().powi(2)),
    ("(GpuMath.exp(X) - 1.0f)", |x, _| x.exp_m1()),
    ("(X / (2.0f + Y * Y))", |x, y| x / (2.0 + y * y)),
    ("(n < 8 ? X : Y)", |x, _| x),
    ("bend(X)", |x, _| x + x * x),
    ("bow(X)", |x, _| x * x),
];
const WITH_A_LENGTH: usize = 7;

type Formula = Rc<dyn Fn([f64; 3]) -> f64>;

/// A body whose statements each apply a form to two earlier values, and what it computes.
fn composition(random: &mut Random) -> (String, Formula) {
    let parameter =
        |(axis, name): (usize, &str)| (name.to_owned(), Rc::new(move |at: [f64; 3]| at[axis]) as Formula);
    let mut values: Vec<(String, Formula)> = ["a", "b", "c"].into_iter().enumerate().map(parameter).collect();
    let mut body = String::new();
    for step in 0..2 + random.below(4) {
        let choices = if step == 0 { WITH_A_LENGTH } else { FORMS.len() };
        let (form, apply) = FORMS[random.below(choices)];
        let mut operands = [values[values.len() - 1].clone(), random.pick(&values)];
        if form.contains('Y') && random.one_in(2) {
            operands.reverse();
        }
        let [(first, x), (second, y)] = operands;
        body += &format!("    let v{step} = {};\n", form.replace('X', &first).replace('Y', &second));
        values.push((format!("v{step}"), Rc::new(move |at| apply(x(at), y(at)))));
    }
    let (last, formula) = values.swap_remove(values.len() - 1);
    (body + &format!("    return {last};\n"), formula)
}

/// The second derivative on leaving `at` along `direction`, or NaN if two sizes of step disagree on it.
fn curvature(f: &Formula, at: [f64; 3], direction: [f64; 3]) -> f64 {
    let [fine, coarse] = [2e-5, 4e-5].map(|step: f64| {
        let after = |steps: f64| f([0, 1, 2].map(|k| at[k] + steps * step * direction[k]));
        (2.0 * after(0.0) - 5.0 * after(1.0) + 4.0 * after(2.0) - after(3.0)) / (step * step)
    });
    if (fine - coarse).abs() < 0.25 * TOLERANCE * fine.abs().max(1.0) { fine } else { f64::NAN }
}

/// The Hessian. If none fits the function, just its diagonal, as the mean of both sides, with NaN beside it.
fn hessian(f: &Formula, at: [f64; 3], random: &mut Random) -> [[f64; 3]; 3] {
    let unit = |axis: usize, size: f64| [0, 1, 2].map(|k| if k == axis { size } else { 0.0 });
    let diagonal =
        [0, 1, 2].map(|k| 0.5 * (curvature(f, at, unit(k, 1.0)) + curvature(f, at, unit(k, -1.0))));
    let entry = |i: usize, j: usize| {
        let between = [0, 1, 2].map(|k| f64::from(k == i || k == j));
        if i == j { diagonal[i] } else { 0.5 * (curvature(f, at, between) - diagonal[i] - diagonal[j]) }
    };
    let whole = [0, 1, 2].map(|i| [0, 1, 2].map(|j| entry(i, j)));
    let fits = (0..20).all(|_| {
        let d = [(); 3].map(|()| random.between(-1.0, 1.0));
        let form: f64 = (0..9).map(|k| d[k / 3] * whole[k / 3][k % 3] * d[k % 3]).sum();
        let [behind, ahead] = [-1e-8, 1e-8].map(|step| f([0, 1, 2].map(|k| at[k] + step * d[k])));
        (curvature(f, at, d) - form).abs() < 1e-3 && (behind + ahead - 2.0 * f(at)).abs() < 1e-12
    });
    [0, 1, 2].map(|i| [0, 1, 2].map(|j| if fits || i == j { whole[i][j] } else { f64::NAN }))
}

fn cases(number: u64) -> [Case; 2] {
    let mut random = Random::new(number);
    let (body, formula) = composition(&mut random);
    // The differences of a large value are mostly rounding.
    let points =
        [[0.0; 3], [0.0, 0.0, 0.5], [0.25, 0.0, 0.0]].into_iter().filter(|&at| formula(at).abs() < 5.0);
    let hessians: Vec<_> = points.map(|at| (at, hessian(&formula, at, &mut random))).collect();
    [0, 1].map(|mode| {
        let (name, inner) = (format!("slope{number}_{mode}"), format!("f{number}_{mode}"));
        let head =
            |name: &str| format!("@differentiable\nfun {name}(a: float, b: float, c: float, n: int): float");
        let slope = SLOPES[mode].replace("INNER", &inner);
        let source = format!("{} {{\n{body}}}\n{} {{\n    {slope}\n}}", head(&inner), head(&name));
        let rows = hessians.iter().flat_map(|&(at, hessian)| {
            (0..3).map(move |row| Sample { point: (at, row as i32), value: f64::NAN, gradient: hessian[row] })
        });
        Case { name, source, is_differentiable: true, samples: rows.collect() }
    })
}

/// The first derivative must not depend on how it is differentiated.
fn is_right(_: &Case, sample: &Sample, axis: usize, got: &[f64]) -> bool {
    let is_near =
        |wanted: f64, got: f64| wanted.is_nan() || (wanted - got).abs() <= TOLERANCE * wanted.abs().max(1.0);
    got.iter().all(|number| number.is_finite())
        && is_near(got[0], got[2])
        && is_near(sample.gradient[axis], got[1])
        && sample.gradient.iter().zip(&got[3..]).all(|(&wanted, &got)| is_near(wanted, got))
}

#[test]
fn curvature_at_random_kinks() {
    let first = setting("DREAM_SEED", 0);
    let all: Vec<Case> = (first..first + setting("DREAM_KINKS", 16)).flat_map(cases).collect();
    let mut report = String::new();
    for (index, batch) in all.chunks(2 * BATCH).enumerate() {
        let devices: &[&str] = if index == 0 { &["cpu", "host"] } else { &["cpu"] };
        for (name, fault) in faults_by(SHARED, &Vec::from_iter(batch), devices, &is_right) {
            let case = batch.iter().find(|case| case.name == name).expect("a case");
            report += &format!("{}\n{fault}\n\n", case.source);
        }
    }
    assert!(report.is_empty(), "{report}");
}
