//! Mistakes in what is passed to `GpuDiff`, and in what it is asked to differentiate.

use super::refused;
use insta::assert_snapshot;

#[test]
fn calls() {
    assert_snapshot!(refused(
        "
import system.gpu;
fun plain(x: float): float { return x; }
@differentiable
fun f(x: float, n: int): float { return x * n; }
fun g(x: float): void {
    let pair = GpuDiffPair(x);
    GpuDiff.forward(plain, pair); // error: @differentiable
    GpuDiff.forward(x, pair); // error: expected a function
    GpuDiff.forward3(f, pair, 1); // error: forward2
    GpuDiff.backward2(f, ref pair, 1); // error: derivative of the result
    GpuDiff.backward2(f, pair, 1, 1.0f); // error: ref
    GpuDiff.forward2(f, x, 1); // error: GpuDiffPair
    GpuDiff.forward2(f, pair, GpuDiffPair(1)); // error: plain value
    GpuDiff.forward2(f, GpuDiffPair(1.0d), 1); // error: GpuDiffPair<float>
    GpuDiff.backwards(f); // error: backward
    GpuMath.sin(true); // error: float
}
"
    ));
}

#[test]
fn types() {
    assert_snapshot!(refused(
        "
import system.gpu;
class Model(weight: float);
@differentiable
fun a(xs: float[]): float { return 0.0f; } // error: fixed array
@differentiable
fun b(model: Model, @no_diff fine: float[], counts: int[]): float { return 0.0f; } // error: Model
@differentiable
fun whole(x: float): int { return (int)x; }
@differentiable
fun maybe(x: float): Option<float> { return Some(x); }
@differentiable
fun scale(ref x: float): float { x *= 2.0f; return x; }
fun g(pair: GpuDiffPair<float>): void {
    GpuDiff.forward(whole, pair); // error: `int`
    GpuDiff.forward(maybe, pair); // error: Option<float>
    GpuDiff.forward(scale, pair); // error: `ref` parameter
}
"
    ));
}

#[test]
fn a_derivative_into_a_class_is_refused_at_the_call() {
    crate::support::assert_refused(
        "import system.gpu;
        class Cell(value: float);
        @differentiable
        fun f(x: float): float { return Cell(x).value; } // error: class",
    );
}

#[test]
fn changing_methods() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Mass(kilograms: float) {
    @differentiable
    public fun grow(): float { this.kilograms *= 2.0f; return this.kilograms; }
}
fun g(): void {
    GpuDiff.forward(Mass.grow, GpuDiffPair(Mass(1.0f))); // error: changes `this`
}
"
    ));
}

#[test]
fn custom_derivatives() {
    assert_snapshot!(refused(
        "
import system.gpu;
fun wrong(x: GpuDiffPair<float>, seed: float): void {}
@differentiable
@custom_derivative(wrong) // error: fun(ref GpuDiffPair<float>, int, float): void
fun a(x: float, n: int): float { return x; }
@differentiable
@custom_forward(wrong) // error: fun(GpuDiffPair<float>): GpuDiffPair<float>
fun b(x: float): float { return x; }
@differentiable
@custom_derivative(wrong) // error: `ref` parameter
fun c(ref x: float): float { return x; }
@custom_derivative(wrong) // error: @differentiable
fun d(x: float): float { return x; }
"
    ));
}
