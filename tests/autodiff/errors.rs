//! Each way in which a gradient would be lost.

use crate::support::{assert_refused, diagnostics};

fn refusal(source: &str) -> String {
    diagnostics(&format!("import system;\nimport system.gpu;\n{source}"))
}

#[test]
fn no_derivative() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun f(x: float): float {
    return GpuMath.fract(x) + (float)Math.floor(x);
}"
    ));
}

#[test]
fn unmarked_callee() {
    insta::assert_snapshot!(refusal(
        "fun plain(x: float): float {
    return x;
}

@differentiable
fun f(x: float, n: int): float {
    let y = plain((float)n) + plain(GpuDiff.detach(x));
    for (let i in 0..n) {
        y = plain(y) + x;
    }
    return y;
}"
    ));
}

#[test]
fn side_effects() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun f(x: float, @no_diff log: GpuBuffer<float>): float {
    log[0] = x;
    GpuAtomic.add_float(log, 1, x);
    workgroup_barrier();
    return subgroup_add(x) + GpuDiff.detach(GpuAtomic.add_float(log, 2, x));
}"
    ));
}

#[test]
fn heap_and_function_values() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun f(x: float, @no_diff g: (fun(float): float, int)): float {
    let values = [x];
    return values[0] + g.0(x);
}"
    ));
}

#[test]
fn recursion_through_memory() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun halve(ref x: float, n: int): void {
    if n > 0 {
        x *= 0.5f;
        halve(ref x, n - 1);
    }
}

@differentiable
fun f(x: float): float {
    halve(ref x, 3);
    return x;
}

fun main(): void {
    System.println(GpuDiff.forward(f, GpuDiffPair(1.0f, 1.0f)).derivative());
}"
    ));
}

#[test]
fn replay_of_an_atomic() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun f(x: float, @no_diff counter: GpuBuffer<float>): float {
    for (let i in 0..counter.length) {
        x *= GpuDiff.detach(GpuAtomic.add_float(counter, 0, 1.0f));
    }
    return x;
}

@compute(1)
fun kernel(counter: GpuBuffer<float>): void {
    let x = GpuDiffPair(1.0f);
    GpuDiff.backward(f, ref x, counter, 1.0f);
    counter[1] = x.derivative();
}"
    ));
}

#[test]
fn second_derivative_of_atomics() {
    insta::assert_snapshot!(refusal(
        "fun scatter(ref x: GpuDiffPair<float>, sums: GpuBuffer<float>, seed: float): void {
    GpuAtomic.add_float(sums, 0, seed * x.value());
}

@differentiable
@custom_derivative(scatter)
fun f(x: float, @no_diff sums: GpuBuffer<float>): float {
    return x;
}

@differentiable
fun slope(x: float, @no_diff sums: GpuBuffer<float>): float {
    let pair = GpuDiffPair(x);
    GpuDiff.backward(f, ref pair, sums, 1.0f);
    return pair.derivative();
}

@compute(1)
fun kernel(sums: GpuBuffer<float>): void {
    sums[1] = GpuDiff.forward(slope, GpuDiffPair(sums[2], 1.0f), sums).derivative();
}"
    ));
}

#[test]
fn function_of_its_own_derivative() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun f(x: float): float {
    return x * GpuDiff.forward(f, GpuDiffPair(x, 1.0f)).derivative();
}

fun main(): void {
    System.println(f(1.0f));
}"
    ));
}

#[test]
fn too_large_after_inlining() {
    let helper =
        |k: u32| format!("fun h{k}(x: float): float {{ return h{0}(x) * h{0}(x + 1.0f); }}\n", k + 1);
    let helpers: String = (0..30).map(helper).collect();
    let shader = "@compute(1) fun kernel(out: GpuBuffer<float>): void { out[0] = h0(out[1]); }";
    insta::assert_snapshot!(refusal(&format!("{shader}\n{helpers}fun h30(x: float): float {{ return x; }}")));
}

#[test]
fn gradients_in_float16() {
    insta::assert_snapshot!(refusal(
        "struct Splat(size: float, opacity: float16);

@differentiable
fun f(splats: GpuBuffer<Splat>): float {
    return splats[0].size * (float)splats[0].opacity;
}

@compute(64)
fun gradient(@readonly splats: GpuBuffer<Splat>, slopes: GpuBuffer<Splat>): void {
    let pair = GpuDiffPair(splats, slopes);
    GpuDiff.backward(f, ref pair, 1.0f);
}"
    ));
}

#[test]
fn floats_from_bits_and_text() {
    assert_refused(
        "import system.gpu;

@differentiable
fun inverse_root(x: float): float {
    return GpuMath.bits_to_float(0x5f3759dfu - (GpuMath.float_to_bits(x) >> 1)); // error: bits or text
}

@differentiable
fun logarithm(x: float): float {
    return (float)GpuMath.bit_cast<int, float>(x) / 8388608.0f - 127.0f; // error: bits or text
}

@differentiable
fun repacked(x: float16, y: float16, n: int): float16 {
    let words: [uint; 40] = [0u; 40];
    for (let i in 0..n) { words[i] = GpuMath.bit_cast<uint, (float16, float16)>((x, y)); }
    return GpuMath.bit_cast<[float16; 2], uint>(words[n / 2])[1]; // error: bits or text
}

@differentiable
fun reread(x: float): float {
    return float.parse($\"{x}\").unwrap(); // error: bits or text
}",
    );
}

#[test]
fn bits_that_another_function_decodes() {
    insta::assert_snapshot!(refusal(
        "@differentiable
fun pack(x: float): uint {
    return GpuMath.float_to_bits(x);
}

@differentiable
fun f(x: float): float {
    return GpuMath.bits_to_float(pack(x) & 0x7fffffffu);
}

fun main(): void {
    System.println(GpuDiff.forward(f, GpuDiffPair(1.0f, 1.0f)).derivative());
}"
    ));
}

const CURVATURE_OF_F: &str = "
@differentiable
fun slope(x: float): float {
    return GpuDiff.forward(f, GpuDiffPair(x, 1.0f)).derivative();
}

fun main(): void {
    System.println(GpuDiff.forward(slope, GpuDiffPair(0.0f, 1.0f)).derivative());
}";

#[test]
fn curvature_of_a_length_beside_a_side_effect() {
    let function = "let calls = 0;

@differentiable
fun f(x: float): float {
    calls++;
    return GpuMath.abs(x) * GpuMath.abs(x);
}";
    insta::assert_snapshot!(refusal(&format!("{function}{CURVATURE_OF_F}")));
}

#[test]
fn curvature_of_a_length_in_a_recursive_function() {
    let function = "@differentiable
fun total(x: float, n: int): float {
    return n == 0 ? 0.0f : GpuMath.abs(x) + total(x, n - 1);
}

@differentiable
fun f(x: float): float {
    return GpuMath.pow(total(x, 2), 2.0f);
}";
    insta::assert_snapshot!(refusal(&format!("{function}{CURVATURE_OF_F}")));
}
