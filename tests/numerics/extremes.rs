//! Each derivative rule and loss at tiny, huge and infinite arguments, against closed forms in float64.
//!
//! Every number must be right relative to its own size. A closed form that gives NaN asks for nothing.

use super::builtins::erf;
use super::harness::{Case, Sample, faults_by};
use crate::support::devices;
use std::array::from_fn;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, SQRT_2, TAU};

const INFINITY: f64 = f64::INFINITY;
const ANYTHING: f64 = f64::NAN;
const TOLERANCE: f64 = 1e-4;
/// The seeds take a result past these out of a float's normal range.
const LEAST: f64 = 1e-36;
const GREATEST: f64 = 1e37;

/// Each is used with both signs.
#[rustfmt::skip]
const SIZES: &[f64] = &[
    0.0, 1e-37, 1e-30, 1e-20, 1e-12, 1e-5, 0.01, 0.2, 0.3, 0.6, 0.999_999, 1.0, 1.7, 4.0, 7.0, 9.5, 17.0, 35.0, 80.0,
    120.0, 1e5, 1e12, 1e20, 1e30, 2e38, INFINITY,
];
const FEW_SIZES: &[f64] = &[0.0, 1e-30, 1e-20, 0.7, 3.0, 1e20, 1e30, INFINITY];

fn signed(sizes: &[f64]) -> impl Iterator<Item = f64> + Clone {
    sizes.iter().flat_map(|&size| [size, -size].into_iter().take(if size == 0.0 { 1 } else { 2 }))
}

fn rounded(x: f64) -> f64 {
    f64::from(x as f32)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// A product in which zero outweighs infinity, as it does in each limit here.
fn times(x: f64, y: f64) -> f64 {
    if x == 0.0 || y == 0.0 { 0.0 } else { x * y }
}

fn only_if(holds: bool, x: f64) -> f64 {
    if holds { x } else { ANYTHING }
}

fn sech_squared(x: f64) -> f64 {
    x.cosh().powi(-2)
}

/// An expression in `a`; the size below which its error is absolute; and its value and first two derivatives.
type Curve = (&'static str, f64, fn(f64) -> [f64; 3]);

/// A GPU's sines and logarithms have an absolute error, and its sines a limited range.
const ABSOLUTE: f64 = 0.01;

#[rustfmt::skip]
const CURVES: &[Curve] = &[
    ("GpuMath.sqrt(a)", 0.0, |x| [x.sqrt(), 0.5 / x.sqrt(), only_if(x > 0.0, -0.25 * x.powf(-1.5))].map(|y| only_if(x >= 0.0, y))),
    ("GpuMath.rsqrt(a)", 0.0, |x| [x.powf(-0.5), -0.5 * x.powf(-1.5), only_if(x > 0.0, 0.75 * x.powf(-2.5))].map(|y| only_if(x >= 0.0, y))),
    ("1.0f / a", 0.0, |x| [1.0 / x, -x.powi(-2), only_if(x != 0.0, 2.0 * x.powi(-3))]),
    ("GpuMath.exp(a)", 0.0, |x| [x.exp(); 3]),
    ("GpuMath.exp2(a)", 0.0, |x| [1.0, LN_2, LN_2 * LN_2].map(|factor| factor * x.exp2())),
    ("GpuMath.log(a)", 0.0, |x| [only_if((x - 1.0).abs() > 0.1, x.ln()), 1.0 / x, -x.powi(-2)].map(|y| only_if(x >= 0.0, y))),
    ("GpuMath.log2(a)", 0.0, |x| [only_if((x - 1.0).abs() > 0.1, x.ln()), 1.0 / x, -x.powi(-2)].map(|y| only_if(x >= 0.0, y / LN_2))),
    ("GpuMath.sin(a)", ABSOLUTE, |x| [x.sin(), x.cos(), -x.sin()].map(|y| only_if(x.abs() < 10.0, y))),
    ("GpuMath.cos(a)", ABSOLUTE, |x| [x.cos(), -x.sin(), -x.cos()].map(|y| only_if(x.abs() < 10.0, y))),
    ("GpuMath.tan(a)", ABSOLUTE, |x| [x.tan(), x.cos().powi(-2), 2.0 * x.tan() * x.cos().powi(-2)].map(|y| only_if(x.abs() < 10.0, y))),
    ("GpuMath.asin(a)", 0.0, |x| [x.asin(), (1.0 - x * x).powf(-0.5), only_if(x.abs() < 1.0, x * (1.0 - x * x).powf(-1.5))].map(|y| only_if(x.abs() <= 1.0, y))),
    ("GpuMath.acos(a)", 0.0, |x| [x.acos(), -(1.0 - x * x).powf(-0.5), only_if(x.abs() < 1.0, -x * (1.0 - x * x).powf(-1.5))].map(|y| only_if(x.abs() <= 1.0, y))),
    ("GpuMath.atan(a)", 0.0, |x| [x.atan(), 1.0 / (1.0 + x * x), times(-2.0 * x, (1.0 + x * x).powi(-2))]),
    ("GpuMath.sinh(a)", 0.0, |x| [x.sinh(), x.cosh(), x.sinh()]),
    ("GpuMath.cosh(a)", 0.0, |x| [x.cosh(), x.sinh(), x.cosh()]),
    ("GpuMath.tanh(a)", 0.0, |x| [x.tanh(), sech_squared(x), -2.0 * x.tanh() * sech_squared(x)]),
    ("GpuMath.erf(a)", 0.0, |x| {
        let bell = FRAC_2_SQRT_PI * (-x * x).exp();
        [erf(x.clamp(-6.0, 6.0)), bell, times(-2.0 * x, bell)]
    }),
    ("GpuMath.abs(a)", 0.0, |x| [x.abs(), times(x.signum(), f64::from(x != 0.0)), 0.0]),
    ("GpuMath.relu(a)", 0.0, |x| [x.max(0.0), f64::from(x > 0.0), 0.0]),
    ("GpuMath.saturate(a)", 0.0, |x| [x.clamp(0.0, 1.0), f64::from((0.0..=1.0).contains(&x)), 0.0]),
    // Its curvature crosses zero, where it is a difference.
    ("GpuMath.sigmoid(a)", 0.0, |x| [sigmoid(x), sigmoid(x) * sigmoid(-x), only_if(x == 0.0 || x.abs() > 0.1, -sigmoid(x) * sigmoid(-x) * (0.5 * x).tanh())]),
    ("GpuMath.softplus(a)", 0.0, |x| [softplus(x), sigmoid(x), sigmoid(x) * sigmoid(-x)]),
    ("GpuMath.silu(a)", 0.0, |x| {
        let (gate, slope) = (sigmoid(x), sigmoid(x) * sigmoid(-x));
        [times(x, gate), gate + times(x, slope), times(slope, 2.0 - x * (0.5 * x).tanh())]
    }),
    // Far below 0 its gate is a difference, as it is in PyTorch.
    ("GpuMath.gelu(a)", ABSOLUTE, |x| {
        let (gate, bell) = (if x < -6.0 { 0.0 } else { 0.5 + 0.5 * erf(x.min(8.0) / SQRT_2) }, (-0.5 * x * x).exp() / TAU.sqrt());
        [times(x, gate), gate + times(x, bell), times(bell, 2.0 - x * x)]
    }),
    ("GpuMath.smoothstep(0.0f, 1.0f, a)", 0.0, |x| {
        let t = x.clamp(0.0, 1.0);
        [t * t * (3.0 - 2.0 * t), 6.0 * t * (1.0 - t), f64::from(t == x) * (6.0 - 12.0 * t)]
    }),
    ("GpuVec2(a, 2.0f).length()", 0.0, |x| {
        let length = x.hypot(2.0);
        [length, if x.is_finite() { x / length } else { x.signum() }, only_if(x.abs() < 10.0, 4.0 * length.powi(-3))]
    }),
    ("GpuLoss.squared_error(a, 0.0f)", 0.0, |x| [x * x, 2.0 * x, 2.0]),
    ("GpuLoss.huber(a, 0.0f, 2.0f)", 0.0, |x| if x.abs() <= 2.0 { [0.5 * x * x, x, 1.0] } else { [2.0 * x.abs() - 2.0, 2.0 * x.signum(), 0.0] }),
    ("GpuLoss.binary_cross_entropy(a, 1.0f)", 0.0, |x| [softplus(-x), -sigmoid(-x), sigmoid(x) * sigmoid(-x)]),
    ("GpuLoss.cross_entropy(GpuVec2(a, 0.0f), 0)", 0.0, |x| [softplus(-x), -sigmoid(-x), sigmoid(x) * sigmoid(-x)]),
];

/// These need more than WebGPU has.
#[rustfmt::skip]
const WIDE_CURVES: &[Curve] = &[
    ("(float)GpuMath.tanh((double)a)", 0.0, |x| [x.tanh(), sech_squared(x), -2.0 * x.tanh() * sech_squared(x)]),
    ("(float)GpuMath.softplus((double)a)", 0.0, |x| [softplus(x), sigmoid(x), sigmoid(x) * sigmoid(-x)]),
    ("(float)Math.log10((double)a)", 0.0, |x| [x.ln(), 1.0 / x, -x.powi(-2)].map(|y| only_if(x >= 0.0, y / LN_10))),
    ("(float)(Math.hypot(3e250d * a, 4e250d * a) * 1e-250d)", 0.0, |x| [5.0 * x.abs(), times(5.0 * x.signum(), f64::from(x != 0.0)), ANYTHING].map(|y| only_if(x.is_finite(), y))),
    ("(float)Math.atan2(1e-200d * a, 1e-200d)", 0.0, |x| [x.atan(), 1.0 / (1.0 + x * x), ANYTHING]),
];

/// `n` picks the function itself, or its slope by either mode.
const THREE_WAYS: &str = "
@differentiable fun NAME_itself(a: float): float { return BODY; }
@differentiable fun NAME(a: float, b: float, c: float, n: int): float {
    if n == 0 { return NAME_itself(a); }
    if n == 1 { return GpuDiff.forward(NAME_itself, GpuDiffPair(a, 1.0f)).derivative(); }
    let pair = GpuDiffPair(a);
    GpuDiff.backward(NAME_itself, ref pair, 1.0f);
    return pair.derivative();
}";

fn curve_case(position: usize, &(expression, _, definition): &Curve) -> Case {
    let name = format!("f{position}");
    let samples = signed(SIZES).map(rounded).flat_map(|x| {
        let orders = definition(x);
        [(0, 0), (1, 1), (2, 1)].map(|(n, order)| Sample {
            point: ([x, 0.0, 0.0], n),
            value: orders[order],
            gradient: [orders[order + 1], ANYTHING, ANYTHING],
        })
    });
    let source = THREE_WAYS.replace("NAME", &name).replace("BODY", expression);
    Case { name, source, is_differentiable: true, samples: samples.collect() }
}

/// An expression in `a`, `b` and `c`; the values of each; and its value and gradient.
type Surface = (&'static str, [&'static [f64]; 3], fn([f64; 3]) -> (f64, [f64; 3]));

/// Stands for [`FEW_SIZES`] with both signs.
const ALL: &[f64] = &[];
const UNUSED: &[f64] = &[0.0];
const LOGITS: &[f64] = &[-INFINITY, -2e38, -60.0, -1.0, 0.0, 1e-6, 20.0, 1e30, INFINITY];

/// The gradient of a length. It is not asked for with two infinite components.
fn direction(v: [f64; 3]) -> [f64; 3] {
    let length = v[0].hypot(v[1]).hypot(v[2]);
    let infinite = v.iter().filter(|x| x.is_infinite()).count();
    v.map(|x| only_if(infinite < 2, if x.is_infinite() { x.signum() } else { times(x, 1.0 / length) }))
}

fn cross_entropy(logits: [f64; 3]) -> (f64, [f64; 3]) {
    let best = logits.into_iter().fold(-INFINITY, f64::max);
    if best.is_infinite() && logits.iter().filter(|&&logit| logit == best).count() > 1 {
        return (ANYTHING, [ANYTHING; 3]);
    }
    let deficits = logits.map(|logit| if logit == best { 0.0 } else { best - logit });
    let [own, second, third] = deficits.map(|deficit| (-deficit).exp());
    let sum = own + second + third;
    let loss = if deficits[0] == 0.0 { (second + third).ln_1p() } else { sum.ln() + deficits[0] };
    (loss, [-(second + third) / sum, second / sum, third / sum])
}

#[rustfmt::skip]
const SURFACES: &[Surface] = &[
    ("a / b", [ALL, ALL, UNUSED], |[a, b, _]| (a / b, [1.0 / b, -a / b / b, 0.0])),
    ("a % b", [&[-7.5, 1e-30, 7.5], &[-2.0, 1e30, INFINITY], UNUSED], |[a, b, _]| (a % b, [1.0, -(a / b).trunc(), 0.0])),
    ("GpuMath.max(a, b)", [ALL, ALL, UNUSED], |[a, b, _]| {
        let share = if a == b { 0.5 } else { f64::from(a > b) };
        (a.max(b), [share, 1.0 - share, 0.0])
    }),
    ("GpuMath.atan2(a, b)", [ALL, ALL, UNUSED], |[a, b, _]| {
        let [sine, cosine, _] = direction([a, b, 0.0]);
        (a.atan2(b), [cosine / a.hypot(b), -sine / a.hypot(b), 0.0])
    }),
    ("GpuMath.pow(a, b)", [&[0.0, 1e-30, 0.4, 3.0, 1e30, INFINITY], &[-INFINITY, -1e30, -2.0, -0.5, 0.0, 1e-20, 0.5, 1.0, 2.0, 1e30, INFINITY], UNUSED], |[a, b, _]| {
        (a.powf(b), [times(b, a.powf(b - 1.0)), if a == 0.0 { 0.0 } else { times(a.powf(b), a.ln()) }, 0.0])
    }),
    ("GpuMath.pow(a, GpuDiff.detach(b))", [&[-1.0, -0.5, -1e10], &[-3.0, 2.0, 3.0, 1e8], UNUSED], |[a, b, _]| (a.powf(b), [b * a.powf(b - 1.0), 0.0, 0.0])),
    ("GpuVec3(a, b, c).length()", [ALL, ALL, &[0.0, 2e-30, 2e38]], |v| (v[0].hypot(v[1]).hypot(v[2]), direction(v))),
    ("GpuVec4(a, b, c, b).normalize().x", [ALL, ALL, &[0.0, 2e-30, 2e38]], |[a, b, c]| {
        let length = only_if(a.is_finite() && b.is_finite(), (a * a + 2.0 * b * b + c * c).sqrt());
        let [x, y, z] = [a, b, c].map(|component| component / length);
        // Along a vector's own direction, the slope is a difference of nearly equal terms.
        (x, [only_if(x.abs() < 0.99, 1.0 - x * x), -2.0 * x * y, -x * z].map(|slope| only_if(slope.abs() > LEAST, slope / length)))
    }),
    ("GpuMath.smoothstep(a, b, c)", [&[-1e30, 0.0], &[10.0], &[-INFINITY, 1e-10, 9.999_99, 1e30, INFINITY]], |[a, b, c]| {
        let (t, rest) = (((c - a) / (b - a)).clamp(0.0, 1.0), ((b - c) / (b - a)).clamp(0.0, 1.0));
        let slope = 6.0 * t * rest / (b - a);
        (t * t * (3.0 - 2.0 * t), [-slope * rest, -slope * t, slope])
    }),
    ("GpuMath.refract(GpuVec2(1.0f, a), GpuVec2(0.0f, 1.0f), 1.0f).y", [&[-1e-15, -1e-5, -0.8], UNUSED, UNUSED], |[a, ..]| (a, [1.0, 0.0, 0.0])),
    ("GpuMat4.rotation(GpuVec3(b, b, 0.0f), a).c0.y", [&[0.01, 2.0], &[1e-30, 1.0, 1e30], UNUSED], |[a, ..]| ((0.5 * a).sin().powi(2), [0.5 * a.sin(), ANYTHING, 0.0])),
    ("GpuMat4.perspective(1.0f, 1.0f, a, b).c2.z", [&[1e-3, 1.0], &[1.001, 1e6, 1e15, INFINITY], UNUSED], |[near, far, _]| {
        (1.0 / (near / far - 1.0), [-1.0 / (far * (near / far - 1.0).powi(2)), near / (near - far).powi(2), 0.0])
    }),
    ("GpuLoss.absolute_error(a, b)", [ALL, ALL, UNUSED], |[a, b, _]| {
        let slope = if a - b == 0.0 { 0.0 } else { (a - b).signum() };
        ((a - b).abs(), [slope, -slope, 0.0 * slope])
    }),
    ("GpuLoss.binary_cross_entropy(a, b)", [ALL, &[0.0, 1e-20, 0.5, 0.75, 1.0], UNUSED], |[x, t, _]| {
        let slope = if t == 0.5 { 0.5 * (0.5 * x).tanh() } else { (1.0 - t) * sigmoid(x) - t * sigmoid(-x) };
        (times(1.0 - t, softplus(x)) + times(t, softplus(-x)), [slope, -x, 0.0])
    }),
    ("GpuLoss.cross_entropy(GpuVec3(a, b, c), 0)", [LOGITS, LOGITS, &[-INFINITY, -30.0, 0.0]], cross_entropy),
];

fn surface_case(position: usize, &(expression, axes, definition): &Surface) -> Case {
    let name = format!("f{position}");
    let values: [Vec<f64>; 3] =
        axes.map(|axis| if axis.is_empty() { signed(FEW_SIZES).collect() } else { axis.to_vec() });
    let sample = |number: usize| {
        let at = from_fn(|k| {
            rounded(values[k][number / values[..k].iter().map(Vec::len).product::<usize>() % values[k].len()])
        });
        let (value, gradient) = definition(at);
        Sample { point: (at, 0), value, gradient }
    };
    let source = format!(
        "@differentiable fun {name}(a: float, b: float, c: float, n: int): float {{ return {expression}; }}"
    );
    Case {
        name,
        source,
        is_differentiable: true,
        samples: (0..values.iter().map(Vec::len).product()).map(sample).collect(),
    }
}

fn is_near(wanted: f64, got: f64, floor: f64) -> bool {
    wanted.is_nan()
        || wanted.abs() >= GREATEST && got * wanted.signum() >= GREATEST * (1.0 - TOLERANCE)
        || wanted.is_finite() && (wanted - got).abs() <= (TOLERANCE * wanted.abs().max(floor)).max(LEAST)
}

/// `entry` gives the expression and the floor of a case, by its position.
fn check(cases: &[Case], devices: &[&str], entry: impl Fn(usize) -> (&'static str, f64)) {
    let entry = |name: &str| entry(name[1..].parse().unwrap());
    let is_right = |case: &Case, &Sample { value, gradient, .. }: &Sample, axis: usize, got: &[f64]| {
        let expected = [value, gradient[axis], value].into_iter().chain(gradient);
        expected.zip(got).all(|(wanted, &got)| is_near(wanted, got, entry(&case.name).1))
    };
    let found =
        faults_by("import system.gpu.nn;", &Vec::from_iter(cases), &[&["host"], devices].concat(), &is_right);
    let shown: Vec<_> = found.iter().map(|(name, fault)| format!("{}: {fault}", entry(name).0)).collect();
    assert!(shown.is_empty(), "{}", shown.join("\n"));
}

fn check_curves(curves: &[Curve], devices: &[&str]) {
    let cases: Vec<_> = curves.iter().enumerate().map(|(k, curve)| curve_case(k, curve)).collect();
    check(&cases, devices, |k| (curves[k].0, curves[k].1));
}

#[test]
fn functions_of_one_argument_to_the_second_order() {
    check_curves(CURVES, devices());
}

#[test]
fn doubles() {
    check_curves(
        WIDE_CURVES,
        &Vec::from_iter(devices().iter().copied().filter(|&device| device != "webgpu")),
    );
}

#[test]
fn functions_of_several_arguments() {
    let cases: Vec<_> = SURFACES.iter().enumerate().map(|(k, surface)| surface_case(k, surface)).collect();
    check(&cases, devices(), |k| (SURFACES[k].0, 0.0));
}
