//! Every function of `GpuMath` and every member of the vectors and matrices, against its definition.

mod linear_algebra;

use super::generator::Random;
use super::harness::{Case, Sample, differences, faults};
use crate::support::devices;
use std::array::from_fn;
use std::f64::consts::PI;

const POINTS: usize = 24;

/// Where an argument is drawn from. Wide positive ranges are covered evenly in their logarithm.
type Domain = (f64, f64);
const ANY: Domain = (-3.0, 3.0);
const WIDE: Domain = (-40.0, 40.0);
const UNIT: Domain = (-0.98, 0.98);
const POSITIVE: Domain = (1e-3, 1e3);

type Entry = (&'static str, [Domain; 3], fn(f64, f64, f64) -> f64);

/// Turn vectors and matrices into one number in which every component counts.
const SHARED: &str = "
@differentiable fun sum(v: GpuVec2): float { return v.x + 2.0f * v.y; }
@differentiable fun sum(v: GpuVec3): float { return sum(v.xy) + 3.0f * v.z; }
@differentiable fun sum(v: GpuVec4): float { return sum(v.xyz) + 4.0f * v.w; }
@differentiable fun sum(m: GpuMat2): float { return sum(m.c0) - 0.5f * sum(m.c1); }
@differentiable fun sum(m: GpuMat3): float { return sum(m.c0) - 0.5f * sum(m.c1) + 0.25f * sum(m.c2); }
@differentiable fun sum(m: GpuMat4): float { return sum(m.c0) - 0.5f * sum(m.c1) + 0.25f * sum(m.c2) - 0.125f * sum(m.c3); }
";

/// The operands that the entries may use; `u`, `v` and `m` below are the same.
const OPERANDS: &[(&str, &str)] = &[
    ("U2", "GpuVec2(a, b)"),
    ("U3", "GpuVec3(a, b, c)"),
    ("U4", "GpuVec4(a, b, c, a * b)"),
    ("V2", "GpuVec2(c, 0.5f)"),
    ("V3", "GpuVec3(c, 0.5f, a)"),
    ("V4", "GpuVec4(c, 0.5f, a, 2.0f)"),
    ("M2", "GpuMat2(GpuVec2(a, b), GpuVec2(b, c))"),
    ("M3", "GpuMat3(GpuVec3(a, b, c), GpuVec3(b, c, a * b), GpuVec3(c, a * b, 1.0f))"),
    (
        "M4",
        "GpuMat4(GpuVec4(a, b, c, a * b), GpuVec4(b, c, a * b, 1.0f), GpuVec4(c, a * b, 1.0f, a), GpuVec4(a * b, 1.0f, a, b))",
    ),
];

fn u<const N: usize>(a: f64, b: f64, c: f64) -> [f64; N] {
    from_fn(|k| [a, b, c, a * b][k])
}

fn v<const N: usize>(a: f64, c: f64) -> [f64; N] {
    from_fn(|k| [c, 0.5, a, 2.0][k])
}

/// As columns. It is symmetric, so entries use `skew` to tell rows from columns.
fn m<const N: usize>(a: f64, b: f64, c: f64) -> [[f64; N]; N] {
    from_fn(|column| from_fn(|row| [a, b, c, a * b, 1.0][(column + row) % 5]))
}

fn sum<const N: usize>(v: [f64; N]) -> f64 {
    dot(v, from_fn(|k| (k + 1) as f64))
}

fn total<const N: usize>(m: [[f64; N]; N]) -> f64 {
    dot(m.map(sum), from_fn(|k| (-0.5f64).powi(k as i32)))
}

fn dot<const N: usize>(p: [f64; N], q: [f64; N]) -> f64 {
    (0..N).map(|k| p[k] * q[k]).sum()
}

fn each<const N: usize>(p: [f64; N], q: [f64; N], f: impl Fn(f64, f64) -> f64) -> [f64; N] {
    from_fn(|k| f(p[k], q[k]))
}

fn unit<const N: usize>(p: [f64; N]) -> [f64; N] {
    p.map(|x| x / dot(p, p).sqrt())
}

fn cross(p: [f64; 3], q: [f64; 3]) -> [f64; 3] {
    from_fn(|k| p[(k + 1) % 3] * q[(k + 2) % 3] - p[(k + 2) % 3] * q[(k + 1) % 3])
}

fn apply<const N: usize>(m: [[f64; N]; N], p: [f64; N]) -> [f64; N] {
    from_fn(|row| dot(m.map(|column| column[row]), p))
}

/// `m` with its first column replaced by `v`.
fn skew<const N: usize>(a: f64, b: f64, c: f64) -> [[f64; N]; N] {
    from_fn(|column| if column == 0 { v(a, c) } else { m(a, b, c)[column] })
}

fn transposed<const N: usize>(m: [[f64; N]; N]) -> [[f64; N]; N] {
    from_fn(|row| m.map(|column| column[row]))
}

pub(super) fn erf(x: f64) -> f64 {
    let terms =
        (0..200).scan(x, |term, k| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * k + 3))));
    2.0 / PI.sqrt() * (-x * x).exp() * terms.sum::<f64>()
}

fn refract(incident: [f64; 3], normal: [f64; 3], eta: f64) -> [f64; 3] {
    let along = dot(incident, normal);
    let across = each(incident, normal, |i, n| eta * (i - along * n));
    let rest = 1.0 - dot(across, across);
    each(across, normal, |t, n| if rest < 0.0 { 0.0 } else { t - rest.sqrt() * n })
}

fn rotated(p: [f64; 3], axis: [f64; 3], angle: f64) -> [f64; 3] {
    let along = axis.map(|x| x * dot(axis, p));
    from_fn(|k| along[k] + (p[k] - along[k]) * angle.cos() + cross(axis, p)[k] * angle.sin())
}

#[rustfmt::skip]
const SCALARS: &[Entry] = &[
    ("a + b - c", [ANY; 3], |a, b, c| a + b - c),
    ("-a * b / c", [ANY, ANY, POSITIVE], |a, b, c| -a * b / c),
    ("a % b", [WIDE, (1.0, 5.0), ANY], |a, b, _| a % b),
    ("a < b ? a * c : b", [ANY; 3], |a, b, c| if a < b { a * c } else { b }),
    ("GpuMath.sin(a)", [(-7.0, 7.0); 3], |a, _, _| a.sin()),
    ("GpuMath.cos(a)", [(-7.0, 7.0); 3], |a, _, _| a.cos()),
    ("GpuMath.tan(a)", [(-1.5, 1.5); 3], |a, _, _| a.tan()),
    ("GpuMath.asin(a)", [UNIT; 3], |a, _, _| a.asin()),
    ("GpuMath.acos(a)", [UNIT; 3], |a, _, _| a.acos()),
    ("GpuMath.atan(a) + GpuMath.atan(b)", [ANY, WIDE, ANY], |a, b, _| a.atan() + b.atan()),
    ("GpuMath.atan2(a, b)", [ANY; 3], |a, b, _| a.atan2(b)),
    ("GpuMath.sinh(a)", [(-9.0, 9.0); 3], |a, _, _| a.sinh()),
    ("GpuMath.cosh(a)", [(-9.0, 9.0); 3], |a, _, _| a.cosh()),
    ("GpuMath.tanh(a) + GpuMath.tanh(b)", [ANY, (-200.0, 200.0), ANY], |a, b, _| a.tanh() + b.tanh()),
    ("GpuMath.exp(a)", [WIDE; 3], |a, _, _| a.exp()),
    ("GpuMath.exp2(a)", [WIDE; 3], |a, _, _| a.exp2()),
    ("GpuMath.log(a)", [POSITIVE; 3], |a, _, _| a.ln()),
    ("GpuMath.log2(a)", [POSITIVE; 3], |a, _, _| a.log2()),
    ("GpuMath.sqrt(a)", [POSITIVE; 3], |a, _, _| a.sqrt()),
    ("GpuMath.rsqrt(a)", [POSITIVE; 3], |a, _, _| 1.0 / a.sqrt()),
    ("GpuMath.erf(a)", [(-4.5, 4.5); 3], |a, _, _| erf(a)),
    ("GpuMath.pow(a, b)", [POSITIVE, ANY, ANY], |a, b, _| a.powf(b)),
    ("GpuMath.pow(a, 3.0f) + GpuMath.pow(b, (float)n)", [ANY; 3], |a, b, _| a.powi(3) + b.powi(2)),
    ("GpuMath.fma(a, b, c)", [ANY; 3], |a, b, c| a * b + c),
    ("GpuMath.abs(a)", [ANY; 3], |a, _, _| a.abs()),
    ("GpuMath.min(a, b)", [ANY; 3], |a, b, _| a.min(b)),
    ("GpuMath.max(a, b)", [ANY; 3], |a, b, _| a.max(b)),
    ("GpuMath.clamp(a, b, c)", [ANY, (-2.0, 0.0), (0.1, 2.0)], |a, b, c| a.clamp(b, c)),
    ("GpuMath.saturate(a)", [(-1.0, 2.0); 3], |a, _, _| a.clamp(0.0, 1.0)),
    ("GpuMath.relu(a)", [ANY; 3], |a, _, _| a.max(0.0)),
    ("GpuMath.silu(a) + GpuMath.silu(b)", [ANY, WIDE, ANY], |a, b, _| a / (1.0 + (-a).exp()) + b / (1.0 + (-b).exp())),
    ("GpuMath.gelu(a)", [(-6.0, 6.0); 3], |a, _, _| 0.5 * a * (1.0 + erf(a / 2f64.sqrt()))),
    ("GpuMath.sigmoid(a) + GpuMath.sigmoid(b)", [ANY, (-200.0, 200.0), ANY], |a, b, _| 1.0 / (1.0 + (-a).exp()) + 1.0 / (1.0 + (-b).exp())),
    ("GpuMath.softplus(a)", [(-6.0, 6.0); 3], |a, _, _| a.exp().ln_1p()),
    ("GpuMath.log(GpuMath.softplus(a))", [WIDE; 3], |a, _, _| a.exp().ln_1p().ln()),
    ("GpuMath.mix(a, b, c)", [ANY; 3], |a, b, c| a + (b - a) * c),
    ("GpuMath.smoothstep(a, b, c)", [(-2.0, 0.0), (0.1, 2.0), ANY], |a, b, c| {
        let t = ((c - a) / (b - a)).clamp(0.0, 1.0);
        3.0 * t * t - 2.0 * t * t * t
    }),
];

#[rustfmt::skip]
const STEPPED: &[Entry] = &[
    ("GpuMath.sign(a)", [ANY; 3], |a, _, _| a.signum()),
    ("GpuMath.floor(a)", [WIDE; 3], |a, _, _| a.floor()),
    ("GpuMath.ceil(a)", [WIDE; 3], |a, _, _| a.ceil()),
    ("GpuMath.round(a)", [WIDE; 3], |a, _, _| a.round()),
    ("GpuMath.fract(a)", [ANY; 3], |a, _, _| a.rem_euclid(1.0)),
    ("GpuMath.step(a, b)", [ANY; 3], |a, b, _| f64::from(b >= a)),
    ("sum(GpuMath.step(U3, V3) + GpuMath.floor(U3) * GpuMath.sign(V3))", [ANY; 3], |a, b, c| {
        sum(each(u::<3>(a, b, c), v(a, c), |p, q| f64::from(q >= p) + p.floor() * q.signum()))
    }),
];

#[rustfmt::skip]
const VECTORS: &[Entry] = &[
    ("sum(U4 * V4 - U4 / (V4 * V4 + GpuVec4(1.0f)))", [ANY; 3], |a, b, c| sum(each(u::<4>(a, b, c), v(a, c), |p, q| p * q - p / (q * q + 1.0)))),
    ("sum(-U3 * b + c * V3 / 4.0f)", [ANY; 3], |a, b, c| sum(each(u::<3>(a, b, c), v(a, c), |p, q| -p * b + c * q / 4.0))),
    ("sum(U4.wzyx) + sum(U3.zx) + sum(U2.yyx)", [ANY; 3], |a, b, c| sum([a * b, c, b, a]) + sum([c, a]) + sum([b, b, a])),
    ("sum(GpuVec4(GpuVec3(GpuVec2.of(a, b), c), b) + GpuVec4.splat(c))", [ANY; 3], |a, b, c| sum([a + c, b + c, c + c, b + c])),
    ("U2.dot(V2) + U3.dot(V3) + U4.dot(V4)", [ANY; 3], |a, b, c| dot(u::<2>(a, b, c), v(a, c)) + dot(u::<3>(a, b, c), v(a, c)) + dot(u::<4>(a, b, c), v(a, c))),
    ("U2.length() + U3.length() + U4.length()", [ANY; 3], |a, b, c| a.hypot(b) + a.hypot(b).hypot(c) + a.hypot(b).hypot(c).hypot(a * b)),
    ("sum(U2.normalize()) + sum(U3.normalize()) + sum(U4.normalize())", [ANY; 3], |a, b, c| sum(unit(u::<2>(a, b, c))) + sum(unit(u::<3>(a, b, c))) + sum(unit(u::<4>(a, b, c)))),
    ("sum(U3.cross(V3))", [ANY; 3], |a, b, c| sum(cross(u(a, b, c), v(a, c)))),
    ("sum(GpuMath.sigmoid(U4) * GpuMath.softplus(V4))", [ANY; 3], |a, b, c| sum(each(u::<4>(a, b, c), v(a, c), |p, q| q.exp().ln_1p() / (1.0 + (-p).exp())))),
    ("sum(GpuMath.max(GpuMath.sin(U2), GpuMath.saturate(V2)))", [ANY; 3], |a, b, c| sum([a.sin().max(c.clamp(0.0, 1.0)), b.sin().max(0.5)])),
    ("sum(GpuMath.mix(U3, V3, b)) + sum(GpuMath.mix(U2, V2, U2))", [ANY; 3], |a, b, c| sum(each(u::<3>(a, b, c), v(a, c), |p, q| p + (q - p) * b)) + sum(each([a, b], v(a, c), |p, q| p + (q - p) * p))),
    ("sum(GpuMath.reflect(U3, V3)) + GpuMath.reflect(a, b)", [ANY; 3], |a, b, c| sum(each(u::<3>(a, b, c), v(a, c), |p, q| p - 2.0 * dot(u::<3>(a, b, c), v(a, c)) * q)) + a - 2.0 * a * b * b),
    ("sum(GpuMath.refract(U3.normalize(), V3.normalize(), b))", [ANY, (0.4, 1.6), ANY], |a, b, c| sum(refract(unit(u(a, b, c)), unit(v(a, c)), b))),
];

macro_rules! matrices {
    ($($n:literal)*) => { &[$(
        (concat!("sum(skew(M", $n, ", V", $n, ") * U", $n, ")"), [ANY; 3], |a, b, c| sum(apply(skew::<$n>(a, b, c), u(a, b, c)))),
        (concat!("sum(skew(M", $n, ", V", $n, ") * M", $n, ")"), [UNIT; 3], |a, b, c| total(m::<$n>(a, b, c).map(|column| apply(skew(a, b, c), column)))),
        (concat!("sum(skew(M", $n, ", V", $n, ").transpose())"), [ANY; 3], |a, b, c| total(transposed(skew::<$n>(a, b, c)))),
        (concat!("sum(skew(M", $n, ", V", $n, ").row(n - 1)) + sum(M", $n, ".column(n - 2))"), [ANY; 3], |a, b, c| sum(transposed(skew::<$n>(a, b, c))[1]) + sum(m::<$n>(a, b, c)[0])),
        (concat!("sum(c * -M", $n, " + GpuMat", $n, ".identity() * b - M", $n, ")"), [ANY; 3], |a, b, c| (-c - 1.0) * total(m::<$n>(a, b, c)) + b * total::<$n>(from_fn(|k| from_fn(|j| f64::from(j == k))))),
    )*] };
}

const MATRICES: &[Entry] = matrices!(2 3 4);

#[rustfmt::skip]
const TRANSFORMS: &[Entry] = &[
    ("sum(GpuMat4.translation(U3) * GpuMat4.scaling(V3) * GpuVec4(1.0f, 2.0f, 3.0f, 1.0f))", [ANY; 3], |a, b, c| sum([c + a, 1.0 + b, 3.0 * a + c, 1.0])),
    ("sum(GpuMat4.rotation(V3, b) * GpuVec4(U3, 1.0f))", [ANY; 3], |a, b, c| sum(rotated(u(a, b, c), unit(v(a, c)), b)) + 4.0),
    // A corner of the near plane goes to (1, 1, 0), and the middle of the far plane to (0, 0, 1).
    ("projected(GpuMat4.perspective(a, b, c, 9.0f), GpuVec3(b * c * GpuMath.tan(0.5f * a), c * GpuMath.tan(0.5f * a), -c))", [(0.5, 2.0); 3], |_, _, _| 3.0),
    ("projected(GpuMat4.perspective(a, b, c, 9.0f), GpuVec3(0.0f, 0.0f, -9.0f))", [(0.5, 2.0); 3], |_, _, _| 3.0),
    // An eye at `a` along x that looks at the origin has -z on its right.
    ("projected(GpuMat4.look_at(GpuVec3(a, 0.0f, 0.0f), GpuVec3(), GpuVec3(b, 1.0f, 0.0f)), GpuVec3(1.0f, b, c))", [(0.5, 2.0); 3], |a, b, c| sum([-c, b, 1.0 - a])),
];

const MATRIX_HELPERS: &str = "
@differentiable fun skew(m: GpuMat2, v: GpuVec2): GpuMat2 { return GpuMat2.of(v, m.c1); }
@differentiable fun skew(m: GpuMat3, v: GpuVec3): GpuMat3 { return GpuMat3.of(v, m.c1, m.c2); }
@differentiable fun skew(m: GpuMat4, v: GpuVec4): GpuMat4 { return GpuMat4.of(v, m.c1, m.c2, m.c3); }
@differentiable fun projected(m: GpuMat4, p: GpuVec3): float { let q = m * GpuVec4(p, 1.0f); return sum(q.xyz / q.w); }
";

/// Its points are drawn in turn from the entry's own domains and from `others`.
fn case(
    position: usize,
    &(expression, own, definition): &Entry,
    others: &[[Domain; 3]],
    is_differentiable: bool,
) -> Case {
    let mut random = Random::new(position as u64);
    let sample = |number: usize| {
        let domains = *others.get(number % (others.len() + 1)).unwrap_or(&own);
        let at = domains.map(|(low, high)| match (low, high) == POSITIVE {
            true => random.between(low.ln(), high.ln()).exp(),
            false => random.between(low, high),
        });
        let at = at.map(|x| f64::from(x as f32));
        let f = |[a, b, c]: [f64; 3]| definition(a, b, c);
        let sizes = from_fn(|k| if domains[k] == POSITIVE { at[k] } else { 1.0 });
        let gradient = if is_differentiable { differences(at, sizes, 1e-6, f) } else { [0.0; 3] };
        Sample { point: (at, 2), value: f(at), gradient }
    };
    let name = format!("f{position}");
    let body = OPERANDS.iter().fold(expression.to_owned(), |text, (short, long)| text.replace(short, long));
    let mark = if is_differentiable { "@differentiable" } else { "" };
    let source =
        format!("{mark} fun {name}(a: float, b: float, c: float, n: int): float {{ return {body}; }}");
    Case { name, source, is_differentiable, samples: (0..POINTS).map(sample).collect() }
}

fn check(entries: &[Entry], is_differentiable: bool) {
    check_with(MATRIX_HELPERS, entries, &[], is_differentiable);
}

fn check_with(helpers: &str, entries: &[Entry], others: &[[Domain; 3]], is_differentiable: bool) {
    let cases: Vec<_> =
        entries.iter().enumerate().map(|(k, entry)| case(k, entry, others, is_differentiable)).collect();
    let everywhere = [&["host"], devices()].concat();
    let found = faults(&[SHARED, helpers].concat(), &Vec::from_iter(&cases), &everywhere, 1e-4, 1.0);
    let expression = |name: &str| entries[name[1..].parse::<usize>().unwrap()].0;
    let shown: Vec<_> = found.iter().map(|(name, fault)| format!("{}: {fault}", expression(name))).collect();
    assert!(shown.is_empty(), "{}", shown.join("\n"));
}

#[test]
fn scalars() {
    check(SCALARS, true);
}

#[test]
fn functions_without_derivatives() {
    check(STEPPED, false);
}

#[test]
fn vectors() {
    check(VECTORS, true);
}

#[test]
fn matrices() {
    check(&[MATRICES, TRANSFORMS].concat(), true);
}
