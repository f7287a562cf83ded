//! Solves, decompositions and quaternions, against other methods in float64.

use super::{ANY, Domain, Entry, apply, check_with, cross, dot, each, rotated, sum, total, transposed, unit};
use std::array::from_fn;

/// As columns.
type Matrix<const N: usize> = [[f64; N]; N];

/// Where `near` is well conditioned, where it is the identity, and where only rounding keeps its sizes apart.
const SMALL: [Domain; 3] = [(-0.3, 0.3); 3];
const NONE: [Domain; 3] = [(0.0, 0.0); 3];
const TINY: [Domain; 3] = [(-1e-6, 1e-6); 3];

/// Each function here has its twin below.
const HELPERS: &str = "
@differentiable fun near<const N: int>(a: float, b: float, c: float): GpuMatrix<float, N, N> {
    let m = GpuMatrix<float, N, N>.identity();
    let terms: [float; 5] = [a, b, -0.5 * c, a * b - b, 0.5 * a + c];
    for (let j in 0..N) for (let i in 0..N) m[j][i] += terms[(3 * j + i) % 5] * 0.5;
    return m;
}
@differentiable fun swapped<const N: int>(a: float, b: float, c: float): GpuMatrix<float, N, N> {
    let (m, result) = (near<N>(a, b, c), GpuMatrix<float, N, N>());
    for (let j in 0..N) result[j] = m[(j + 1) % N] * (j + 1);
    return result;
}
@differentiable fun rows(m: GpuMat4): [[float; 4]; 4] {
    let all: [[float; 4]; 4] = [[0.0; 4]; 4];
    for (let j in 0..4) for (let i in 0..4) all[i][j] = m[j][i];
    return all;
}
@differentiable fun sum(v: [float; 4]): float { return sum(GpuVec4(v[0], v[1], v[2], v[3])); }
@differentiable fun squared<const N: int>(m: GpuMatrix<float, N, N>): GpuMatrix<float, N, N> { return m.transpose() * m; }
@differentiable fun recomposed(m: GpuMat3): GpuMat3 {
    let (u, sizes, v) = m.svd();
    return u * GpuMat3.from_diagonal(GpuMath.sin(sizes)) * v.transpose();
}
@differentiable fun exponential(m: GpuMat4): GpuMat4 {
    let (values, vectors) = m.symmetric_eigen();
    return vectors * GpuMat4.from_diagonal(GpuMath.exp(values)) * vectors.transpose();
}
@differentiable fun corotated(m: GpuMat3): float { return sum(m.polar().0) + sum(m.polar().1) + m.determinant() + sum(m.inverse()); }
@differentiable fun total_of_sines(m: GpuMat3): float { return GpuMath.sin(m.svd().1).sum(); }
@differentiable fun curvature(m: GpuMat3): float {
    let pair = GpuDiffPair(m);
    GpuDiff.backward(corotated, ref pair, 1);
    return pair.derivative().c1.z;
}
@differentiable fun bending(m: GpuMat3): float {
    return GpuDiff.forward(total_of_sines, GpuDiffPair(m, GpuVec3(0, 0, 1).outer(GpuVec3(0, 1, 0)))).derivative();
}
";

fn near<const N: usize>(a: f64, b: f64, c: f64) -> Matrix<N> {
    let terms = [a, b, -0.5 * c, a * b - b, 0.5 * a + c];
    from_fn(|j| from_fn(|i| f64::from(i == j) + terms[(3 * j + i) % 5] * 0.5))
}

/// It needs pivoting, has distinct sizes, and mirrors if `N` is even.
fn swapped<const N: usize>(a: f64, b: f64, c: f64) -> Matrix<N> {
    from_fn(|j| near::<N>(a, b, c)[(j + 1) % N].map(|x| x * (j + 1) as f64))
}

fn product<const N: usize>(p: Matrix<N>, q: Matrix<N>) -> Matrix<N> {
    q.map(|column| apply(p, column))
}

fn squared<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    product(transposed(m), m)
}

fn mean<const N: usize>(p: Matrix<N>, q: Matrix<N>) -> Matrix<N> {
    from_fn(|j| each(p[j], q[j], |x, y| 0.5 * (x + y)))
}

/// Laplace's expansion, of the first `rows.len()` columns.
fn expansion<const N: usize>(m: Matrix<N>, rows: &[usize]) -> f64 {
    let term = |k: usize| {
        let rest = [&rows[..k], &rows[k + 1..]].concat();
        (-1f64).powi((k + rest.len()) as i32) * m[rest.len()][rows[k]] * expansion(m, &rest)
    };
    if rows.is_empty() { 1.0 } else { (0..rows.len()).map(term).sum() }
}

fn determinant<const N: usize>(m: Matrix<N>) -> f64 {
    expansion(m, &Vec::from_iter(0..N))
}

/// Cramer's rule.
fn solve<const N: usize>(m: Matrix<N>, b: [f64; N]) -> [f64; N] {
    from_fn(|k| determinant::<N>(from_fn(|j| if j == k { b } else { m[j] })) / determinant(m))
}

fn inverse<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    from_fn(|j| solve(m, from_fn(|i| f64::from(i == j))))
}

/// Newton's iteration, for a matrix that does not mirror.
fn rotation<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    (0..12).fold(m, |r, _| mean(r, transposed(inverse(r))))
}

fn stretch<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    product(transposed(rotation(m)), m)
}

/// The sum of `coefficient(k) * m^k / k!`.
fn series<const N: usize>(m: Matrix<N>, coefficient: fn(usize) -> f64) -> Matrix<N> {
    (0..40).rev().fold([[0.0; N]; N], |rest, k| {
        let rest = product(m, rest);
        from_fn(|j| from_fn(|i| rest[j][i] / (k + 1) as f64 + f64::from(i == j) * coefficient(k)))
    })
}

fn sine<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    series(m, |k| [0.0, 1.0, 0.0, -1.0][k % 4])
}

fn exponential<const N: usize>(m: Matrix<N>) -> Matrix<N> {
    series(mean(m, transposed(m)), |_| 1.0)
}

fn trace<const N: usize>(m: Matrix<N>) -> f64 {
    (0..N).map(|k| m[k][k]).sum()
}

fn corotated(m: Matrix<3>) -> f64 {
    total(rotation(m)) + total(stretch(m)) + determinant(m) + total(inverse(m))
}

/// Along the entry in row 2 of column 1.
fn slope(m: Matrix<3>, f: fn(Matrix<3>) -> f64) -> f64 {
    let [behind, ahead] = [-1e-3, 1e-3].map(|step| {
        let mut moved = m;
        moved[1][2] += step;
        f(moved)
    });
    (ahead - behind) / 2e-3
}

/// The turn by the length of `v` about it, of a point.
fn turned(p: [f64; 3], v: [f64; 3]) -> [f64; 3] {
    if v == [0.0; 3] { p } else { rotated(p, unit(v), dot(v, v).sqrt()) }
}

const P: [f64; 3] = [1.0, -2.0, 0.5];

#[rustfmt::skip]
const SOLVES: &[Entry] = &[
    ("swapped<2>(a, b, c).determinant() + swapped<3>(a, b, c).determinant() + swapped<4>(a, b, c).determinant()", [ANY; 3],
        |a, b, c| determinant(swapped::<2>(a, b, c)) + determinant(swapped::<3>(a, b, c)) + determinant(swapped::<4>(a, b, c))),
    // At a singular matrix, whose first pivot is zero.
    ("GpuMat3(GpuVec3(a, 1, 2), GpuVec3(b, 3, 4), GpuVec3(c, 5, 7)).determinant()", NONE, |a, b, c| determinant([[a, 1.0, 2.0], [b, 3.0, 4.0], [c, 5.0, 7.0]])),
    ("sum(swapped<2>(a, b, c).inverse()) + sum(swapped<3>(a, b, c).solve(U3)) + sum(swapped<4>(a, b, c).inverse())", SMALL,
        |a, b, c| total(inverse(swapped::<2>(a, b, c))) + sum(solve(swapped(a, b, c), [a, b, c])) + total(inverse(swapped::<4>(a, b, c)))),
    ("sum(GpuMath.solve(rows(swapped<4>(a, b, c)), [a, 1, b, c]))", SMALL, |a, b, c| sum(solve(swapped(a, b, c), [a, 1.0, b, c]))),
    ("sum(GpuMath.cholesky_solve(GpuMath.cholesky(rows(squared(near<4>(a, b, c)))), [a, 1, b, c]))", SMALL, |a, b, c| sum(solve(squared(near(a, b, c)), [a, 1.0, b, c]))),
    ("sum(squared(near<3>(a, b, c)).cholesky().cholesky_solve(U3)) + sum(GpuMat2(GpuVec2(1 + a, b), GpuVec2(9, 1 + c)).cholesky())", SMALL, |a, b, c| {
        sum(solve(squared(near(a, b, c)), [a, b, c])) + total([[(1.0 + a).sqrt(), b / (1.0 + a).sqrt()], [0.0, (1.0 + c - b * b / (1.0 + a)).sqrt()]])
    }),
    ("(U3.outer(V2) * V2.outer(U3)).trace() + sum(V3 * U3.outer(U2) / 2) + sum(GpuMat2x3.from_rows(U3, V3)[n])", [ANY; 3], |a, b, c| {
        (c * c + 0.25) * (a * a + b * b + c * c) + (a * c + 0.5 * b + a * c) * sum([a, b]) / 2.0 + sum([c, a])
    }),
    ("sum(GpuMath.select(U3 < V3, U3 * GpuMath.PI, 2)) + U4[n] * U4.sum()", [ANY; 3], |a, b, c| {
        sum(each([a, b, c], [c, 0.5, a], |p, q| if p < q { p * std::f64::consts::PI } else { 2.0 })) + c * (a + b + c + a * b)
    }),
];

#[rustfmt::skip]
const DECOMPOSITIONS: &[Entry] = &[
    ("sum(recomposed(swapped<3>(a, b, c)))", SMALL, |a, b, c| total(product(rotation(swapped::<3>(a, b, c)), sine(stretch(swapped(a, b, c)))))),
    ("sum(swapped<2>(a, b, c).svd().1)", SMALL, |a, b, c| {
        let [[p, r], [q, s]] = swapped(a, b, c);
        let (turning, mirroring) = ((p + s).hypot(r - q) / 2.0, (p - s).hypot(r + q) / 2.0);
        sum([turning + mirroring, turning - mirroring])
    }),
    ("sum(exponential(near<4>(a, b, c) + GpuMat4.from_diagonal(GpuVec4(-1, 1, -2, 0))))", SMALL, |a, b, c| {
        total(exponential::<4>(from_fn(|j| from_fn(|i| near::<4>(a, b, c)[j][i] + f64::from(i == j) * [-1.0, 1.0, -2.0, 0.0][i]))))
    }),
    ("bending(swapped<3>(a, b, c))", SMALL, |a, b, c| slope(swapped(a, b, c), |m| trace(sine(stretch(m))))),
];

/// These are smooth where sizes repeat, so each is tried there too.
#[rustfmt::skip]
const SMOOTH: &[Entry] = &[
    ("corotated(near<3>(a, b, c)) + sum(near<2>(a, b, c).polar().0) + sum(near<2>(a, b, c).polar().1)", SMALL,
        |a, b, c| corotated(near(a, b, c)) + total(rotation(near::<2>(a, b, c))) + total(stretch(near::<2>(a, b, c)))),
    ("sum(near<3>(a, b, c).map_sizes((s) => GpuMath.sin(s))) + sum(near<2>(a, b, c).map_eigenvalues((s) => GpuMath.exp(s + c)))", SMALL, |a, b, c| {
        total(product(rotation(near::<3>(a, b, c)), sine(stretch(near(a, b, c))))) + c.exp() * total(exponential(near::<2>(a, b, c)))
    }),
    ("curvature(near<3>(a, b, c))", SMALL, |a, b, c| slope(near(a, b, c), corotated)),
    ("total_of_sines(near<3>(a, b, c)) + GpuMath.exp(near<3>(a, b, c).symmetric_eigen().0).sum()", SMALL,
        |a, b, c| trace(sine(stretch(near::<3>(a, b, c)))) + trace(exponential(near::<3>(a, b, c)))),
    ("sum(GpuQuat.from_rotation_vector(4 * U3).rotate(GpuVec3(1, -2, 0.5)))", SMALL, |a, b, c| sum(turned(P, [4.0 * a, 4.0 * b, 4.0 * c]))),
    ("sum(GpuQuat.identity().slerp(-2 * GpuQuat.from_rotation_vector(U3), 0.75).to_rotation_vector())", SMALL, |a, b, c| 0.75 * sum([a, b, c])),
];

#[rustfmt::skip]
const QUATERNIONS: &[Entry] = &[
    ("sum((GpuQuat.rotation(V3, b) * GpuQuat.from_rotation_vector(U3) * 3).to_matrix() * GpuVec3(1, -2, 0.5))", [ANY; 3],
        |a, b, c| sum(rotated(turned(P, [a, b, c]), unit([c, 0.5, a]), b))),
    ("sum(GpuQuat.from_matrix(GpuQuat(U4).to_matrix()).xyzw)", [ANY; 3], |a, b, c| (a * b).signum() * sum(unit([a, b, c, a * b]))),
    ("sum((GpuQuat(U4).inverse() * (GpuQuat(V3, 2) - GpuQuat(U4)) + GpuQuat.identity()).xyz) * GpuQuat(U4).dot(GpuQuat(U4))", [ANY; 3], |a, b, c| {
        let across = cross([a, b, c], [c, 0.5, a]);
        sum::<3>(from_fn(|k| a * b * [c, 0.5, a][k] - 2.0 * [a, b, c][k] - across[k]))
    }),
];

#[test]
fn solves() {
    check_with(HELPERS, SOLVES, &[], true);
}

#[test]
fn decompositions_and_quaternions() {
    check_with(HELPERS, &[DECOMPOSITIONS, QUATERNIONS].concat(), &[], true);
}

#[test]
fn at_repeated_values() {
    check_with(HELPERS, SMOOTH, &[NONE, TINY], true);
}
