//! The code that differentiation writes, and what `dreamc explain` says about it.

use crate::support::{Scratch, compile};
use dreamc_ir::count_insts;

/// A shader that differentiates `f(a, b, n)`, which has `body`, backward.
fn gradient_of(body: &str) -> String {
    format!(
        "import system.gpu;

@differentiable
fun f(a: float, b: float, n: int): float {{
{body}
}}

@compute(1)
fun kernel(out: GpuBuffer<float>, x: float, y: float, n: int): void {{
    let (a, b) = (GpuDiffPair(x), GpuDiffPair(y));
    GpuDiff.backward(f, ref a, ref b, n, 1.0f);
    out[0] = a.derivative();
    out[1] = b.derivative();
}}
"
    )
}

fn shader_ir(source: &str) -> String {
    let module = compile(source).module;
    module.print([module.shaders[0].function])
}

fn size(body: &str) -> usize {
    let module = compile(&gradient_of(body)).module;
    count_insts(&module.functions[module.shaders[0].function].body.insts)
}

#[test]
fn backward_through_an_early_return() {
    insta::assert_snapshot!(shader_ir(&gradient_of(
        "if a < 0.0f { return a * b; } return GpuMath.sin(a * a) + b;"
    )));
}

#[test]
fn backward_through_a_sum_stores_nothing() {
    let body = "let sum = b; for (let i = 0; i < n; i++) { sum += GpuMath.sin(a * (float)i); } return sum;";
    insta::assert_snapshot!(shader_ir(&gradient_of(body)));
}

#[test]
fn forward_through_a_loop() {
    insta::assert_snapshot!(shader_ir(
        "import system.gpu;

        @differentiable
        fun power(x: float, n: int): float {
            let product = 1.0f;
            for (let i = 0; i < n; i++) { product *= x; }
            return product;
        }

        @compute(1)
        fun kernel(out: GpuBuffer<float>, x: float, n: int): void {
            out[0] = GpuDiff.forward(power, GpuDiffPair(x, 1.0f), n).derivative();
        }"
    ));
}

const STEP: &str = "a = GpuMath.sin(a * b);";

#[test]
fn size_does_not_grow_with_the_count() {
    let of_count = |count: u32| size(&format!("for (let i in 0..{count}) {{ {STEP} }} return a;"));
    assert_eq!(of_count(100_001), of_count(100_000_001));
}

#[test]
fn size_grows_in_proportion_to_the_function() {
    let of_loops =
        |loops: usize| size(&(format!("for (let i in 0..n) {{ {STEP} }}").repeat(loops) + "return a;"));
    assert!(of_loops(20) <= 11 * of_loops(2));
    let of_depth = |depth: usize| {
        let nest: String = (0..depth).map(|level| format!("for (let i{level} in 0..n) ")).collect();
        size(&format!("{nest}{{ {STEP} }} return a;"))
    };
    assert!(of_depth(10) <= 4 * of_depth(5));
}

#[test]
fn explain_names_each_strategy() {
    let source = gradient_of(
        "    let cells: [float; 256] = [a * b; 256];
    let sum = 0.0f;
    for (let i in 0..n) {
        sum += cells[i] * cells[i];
    }
    for (let i in 0..n % 8) {
        sum = GpuMath.sin(sum);
    }
    for (let i in 0..n) {
        sum = GpuMath.cos(sum * b);
    }
    for (let i in 0..n) {
        cells[i % 256] *= sum;
    }
    let last = cells[n];
    return last * last;",
    );
    insta::assert_snapshot!(Scratch::with_main(&source).dreamc(&["explain", "main.dream"]).success());
}
