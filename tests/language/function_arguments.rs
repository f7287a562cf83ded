//! Functions as arguments, for which helpers and shaders are compiled again.

use super::refused;
use crate::support::{
    assert_prints, assert_prints_everywhere, assert_refused, compile, dream_files, for_each,
};

const IMPORTS: &str = "import system;\nimport system.gpu;\n";

#[test]
fn programs() {
    for_each(dream_files("tests/language/function_arguments"), assert_prints_everywhere);
}

#[test]
fn programs_print_the_same_when_exact_and_checked() {
    for_each(dream_files("tests/language/function_arguments"), |source| {
        assert_prints(&format!("{source}// flags: --exact --checked"), "cpu")
    });
}

/// A program that ends with `main`'s statements, which may run `fill` on `out`.
fn dispatching(statements: &str) -> String {
    format!(
        "{IMPORTS}
@compute(1)
fun fill(out: GpuBuffer<float>, f: fun(float): float): void {{ out[0] = f(1); }}

fun half(x: float): float {{ return x / 2; }}

async fun main(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let (one, out) = (GpuDispatch.threads_1d(1), device.buffer_alloc<float>(1)?);
    {statements}
}}"
    )
}

#[test]
fn a_shader_is_compiled_once_for_each_function() {
    let functions = ["half", "half", "GpuMath.sin", "(x) => x", "(x) => -x"];
    let runs = functions.map(|it| format!("GpuShaders.fill.enqueue(device, one, out, {it})?;"));
    let program = compile(&dispatching(&runs.concat()));
    let own = program.module.shaders.iter().filter(|shader| program.module.is_users(shader));
    let names: Vec<_> = own.map(|shader| &shader.name).collect();
    assert_eq!(names, ["fill_half", "fill_GpuMath_sin", "fill_lambda", "fill_lambda_2"]);
}

#[test]
fn what_the_host_cannot_give_to_a_shader() {
    let cases = [
        "let f = out.length > 1 ? half : (x: float) => x;
    GpuShaders.fill.enqueue(device, one, out, f)?; // error: known",
        "let table = [1.0, 2.0];
    GpuShaders.fill.enqueue(device, one, out, (x) => x * table[0])?; // error: table",
        "let calls = 0.0;
    GpuShaders.fill.enqueue(device, one, out, (x) => calls += x)?; // error: assigns",
    ];
    insta::assert_snapshot!(cases.map(|case| refused(&dispatching(case))).join("\n"));
}

#[test]
fn a_shader_needs_to_know_its_functions() {
    insta::assert_snapshot!(refused(&format!(
        "{IMPORTS}
fun call(f: fun(float): float): float {{ return f(1); }}

@compute(1)
fun probe(out: GpuBuffer<float>): void {{
    let f = (x: float) => x; // error: known
    if out[0] > 0 {{ f = (x: float) => -x; }}
    out[0] = call(f);
}}"
    )));
}

#[test]
fn a_helper_that_stores_a_lambda_is_not_blamed_on_classes() {
    assert_refused(&format!(
        "{IMPORTS}
struct Holder(f: fun(): float);
fun keep(f: fun(): float): float {{ return Holder(f).f(); }}
@compute(1)
fun probe(out: GpuBuffer<float>): void {{
    let total = 0.0; // error: known
    total += out[1];
    out[0] = keep(() => total);
}}"
    ));
}

#[test]
fn recursion_in_a_shader_ends_in_an_error() {
    let nested = |next: &str, mark: &str| {
        format!(
            "{IMPORTS}
fun nest(n: int, f: fun(): int): int {{ return n == 0 ? f() : {next}; }} // error: {mark}
@compute(1)
fun probe(out: GpuBuffer<int>): void {{ out[0] = nest(out[0], () => 1); }}"
        )
    };
    assert_refused(&nested("nest(n - 1, f)", "recursive"));
    assert_refused(&nested("nest(n - 1, () => f() + 1) + nest(n - 1, () => f() * 2)", "known"));
}

#[test]
fn no_gradient_is_lost_in_a_lambda() {
    let cases = [
        "fun plain(x: float): float { return x; }
fun slope(f: fun(float): float): float { return GpuDiff.forward(f, GpuDiffPair(1.0, 1.0)).derivative(); }
fun main(): void { slope(plain); } // error: differentiable",
        "@differentiable
fun call(f: fun(): float): float { return f(); }
@differentiable
fun stairs(x: float): float { return call(() => GpuMath.floor(x)); } // error: floor",
        "fun main(): void {
    let total = 0.0;
    GpuDiff.forward((x) => total += x, GpuDiffPair(1.0, 1.0)); // error: assigns
}",
        "fun slope(all: (fun(float): float)[]): float {
    return GpuDiff.forward(all[0], GpuDiffPair(1.0, 1.0)).derivative(); // error: known
}",
        "@differentiable
@custom_derivative(call_backward)
fun call(f: fun(float): float, x: float): float { return f(x); }
fun call_backward(f: fun(float): float, ref x: GpuDiffPair<float>, seed: float): void {}
@differentiable
fun scaled(a: float): float { return call((x) => a * x, 1); } // error: gradient",
    ];
    insta::assert_snapshot!(cases.map(|case| refused(&format!("{IMPORTS}{case}"))).join("\n"));
}

#[test]
fn a_kept_lambda_cannot_outlive_a_reference() {
    let cases = [
        "fun reader(ref n: int): fun(): int { return () => n; } // error: ref",
        "struct Counter(n: int) {
    fun stepper(): fun(): int { return () => ++this.n; } // error: this
}",
    ];
    insta::assert_snapshot!(cases.map(refused).join("\n"));
}
