//! `--checked`: shaders that print, assert, and stop at their first fault.

use crate::support::{Output, dream_files, for_each, run};

/// Runs `body` on two workgroups of 4 by 2 threads, with `xs` holding 0 to 7, and prints `out[7]`.
fn checked(declarations: &str, body: &str) -> Output {
    let source = format!(
        "import system.gpu; import system.testing;
{declarations}
@compute(4, 2)
fun probe(@readonly xs: GpuBuffer<float>, out: GpuBuffer<float>): void {{
    let i = global_id().x;
    {body}
}}

async fun main(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let xs = device.buffer_from([0.0f, 1.0f, 2.0f, 3.0f, 4.0f, 5.0f, 6.0f, 7.0f])?;
    let out = device.buffer_alloc<float>(8)?;
    GpuShaders.probe.dispatch(device, GpuDispatch.threads_2d(8, 2), xs, out).await?;
    System.println(out.read().await?[7]);
}}
"
    );
    run(&source, &["--checked"])
}

#[test]
fn a_fault_names_its_line_thread_and_value() {
    let faults = [
        "out[i] = xs[i + 2];",
        "out[i - global_id().y] = 1.0f;",
        "GpuAtomic.add_float(out, 2 * i, 1.0f);",
        "let cells: [float; 3] = [0.0f; 3]; cells[i] = 1.0f;",
        "let tile = workgroup_array<float>(7); workgroup_barrier(); tile[local_index()] = xs[i];",
        "out[i] = GpuMath.sqrt(2.5f - xs[i]);",
        "out[i] = (xs[i] - 5.0f) / (xs[i] - 5.0f);",
        "out[i] = GpuMath.step(xs[i], 1.0f) > 0.0f ? 0.0f : GpuMath.log(-xs[i]);",
        "Assert.is_true(xs[i] < 6.0f);",
    ];
    insta::assert_snapshot!(faults.map(|body| checked("", body).failure()).concat());
}

#[test]
fn an_integer_division_by_zero_is_a_fault() {
    for quotient in ["7 / (i - 3)", "7 % (i - 3)", "7u / (uint)(i - 3)", "7L % (long)(i - 3)"] {
        let said = checked("", &format!("out[i] = (float)({quotient});")).failure();
        assert!(said.contains("division by zero, in thread (3, 0, 0)"), "{said}");
    }
    let guarded =
        "for (let k in 0..i) { if i != 3 && 8 / (i - 3) > 0 { out[i] = (float)(k + 8 / (i - 3)); } }";
    assert_eq!(checked("", guarded).success(), "8\n");
}

#[test]
fn an_infinity_that_is_kept_is_traced_to_its_cause() {
    let faults = [
        "out[i] = GpuMath.exp(50.0f * xs[i]);",
        "out[i] = -2.0f * GpuMath.min(GpuMath.log(xs[i]), 1.0f / 0.0f);",
        "out[i] = (float16)(10000.0f * xs[i]);",
        "out[(int)(1.0f / xs[i]) & 7] = 1.0f;",
        "GpuAtomic.add_float(out, i / 8, 1e38f);",
        "let product = 1.0f; for (let k in 0..20 * i) { if k > 2 { product *= 10.0f; } } out[i] = product;",
        "let cells: [float; 8] = [0.0f; 8]; cells[i] = 1.0f / (xs[i] - 3.0f); workgroup_barrier(); out[i] = cells[3];",
        "out[i] = subgroup_max(1.0f / (xs[i] - 6.0f));",
    ];
    insta::assert_snapshot!(faults.map(|body| checked("", body).failure()).concat());
}

#[test]
fn an_infinity_that_is_meant_is_no_fault() {
    let declarations = "const INFINITY = 1.0f / 0.0f;";
    let bodies = [
        ("out[i] = -INFINITY + xs[i];", "-inf"),
        (
            "let least = INFINITY; for (let k in 0..i % 7) least = GpuMath.min(least, 1.0f / xs[k]); out[i] = least;",
            "inf",
        ),
        ("out[i] = GpuMath.min(INFINITY, 1.0f / (xs[i] - 7.0f));", "inf"),
        ("out[i] = GpuMath.exp((i > 3 ? -INFINITY : xs[i]) - 3.0f);", "0"),
        ("out[i] = 1.0f / (1.0f + GpuMath.exp(50.0f * xs[i])) + GpuMath.sigmoid(-50.0f * xs[i]);", "0"),
        (
            "let steps: [float; 2] = [1.0f / xs[i], 1.0f / xs[7 - i]]; out[i] = steps[i % 2] < 9.0f ? steps[i % 2] : 9.0f;",
            "9",
        ),
    ];
    for (body, printed) in bodies {
        assert_eq!(checked(declarations, body).success().trim_end(), printed, "{body}");
    }
}

#[test]
fn a_fault_in_a_derivative_is_called_one() {
    let faults = [
        (
            "GpuMath.sqrt(x)",
            "let x = GpuDiffPair(xs[i]); GpuDiff.backward(f, ref x, 1.0f); out[i] = x.derivative();",
        ),
        (
            "GpuMath.sqrt(x * x)",
            "let x = GpuDiffPair(xs[i]); GpuDiff.backward(f, ref x, 1.0f); out[i] = x.derivative();",
        ),
        (
            "GpuMath.sqrt(x) - GpuMath.sqrt(2.0f * x)",
            "out[i] = GpuDiff.forward(f, GpuDiffPair(xs[i], 1.0f)).derivative();",
        ),
        // Here the value itself is at fault.
        (
            "GpuMath.sqrt(x - 1.0f)",
            "let x = GpuDiffPair(xs[i]); out[i] = GpuDiff.backward(f, ref x, 1.0f) + x.derivative();",
        ),
    ];
    let fault = |(result, body)| {
        checked(&format!("@differentiable fun f(x: float): float {{ return {result}; }}"), body).failure()
    };
    insta::assert_snapshot!(faults.map(fault).concat());
}

/// Between them, these use every operation of `system.gpu.nn`.
#[test]
fn a_fault_in_the_derivative_of_a_bundle_names_its_own_line() {
    let declarations = "@differentiable fun f(tables: [GpuBuffer<float>; 2], x: float): float {
        return tables[1][99] * x;
    }";
    let calls = [
        "let (t, x) = (GpuDiffPair(both), GpuDiffPair(1.0f)); out[i] = GpuDiff.backward(f, ref t, ref x, 1.0f);",
        "out[i] = GpuDiff.forward(f, GpuDiffPair(both), GpuDiffPair(1.0f, 1.0f)).derivative();",
    ];
    for call in calls {
        let said =
            checked(declarations, &format!("let both: [GpuBuffer<float>; 2] = [xs, xs]; {call}")).failure();
        assert!(said.contains("main.dream:3:"), "{said}");
    }
}

#[test]
fn the_librarys_shaders_run_as_they_do_unchecked() {
    let products = dream_files("tests/gemm").into_iter().filter(|(name, _)| name == "known");
    for_each(dream_files("tests/nn/programs").into_iter().chain(products), |source| {
        assert_eq!(run(source, &["--checked"]).success(), run(source, &["--device", "cpu"]).success());
    });
}

#[test]
fn printing_runs_in_thread_order() {
    let declarations = "const LABEL = \"thread\";
        fun describe(xs: GpuBuffer<float>): string { return xs[global_id().x] > 6.0f ? \"large\" : \"sm\" + xs.length; }
        fun in_words(xs: GpuBuffer<float>): string { return describe(xs).replace(\"8\", \"all\"); }";
    let body = "let id = global_id();
        if i > 5 { System.println($\"{LABEL} {id.x} {id.y} {in_words(xs)}\"); }
        workgroup_barrier();
        if local_index() == 0 { System.println(subgroup_add(1)); }
        Assert.eq(xs[i], (float)i);
        out[i] = xs[i];";
    let expected = "1\nthread 6 0 small\nthread 7 0 large\nthread 6 1 small\nthread 7 1 large\n1\n7\n";
    assert_eq!(checked(declarations, body).success(), expected);
}

#[test]
fn a_nan_that_is_discarded_or_never_computed_is_no_fault() {
    let declarations = "@differentiable
        fun shape(x: float, y: float): float {
            let guarded = x > 3.0f ? GpuMath.sqrt(x - 3.0f) : 0.0f;
            return guarded + GpuMath.pow(x, y) + GpuVec2(x, 0.0f).length() + GpuMath.max(GpuMath.sqrt(x), 9.0f);
        }";
    let body = "let (x, y) = (GpuDiffPair(xs[i]), GpuDiffPair(2.0f));
        GpuDiff.backward2(shape, ref x, ref y, 1.0f);
        out[i] = x.derivative() + GpuDiff.forward2(shape, GpuDiffPair(xs[i], 1.0f), GpuDiffPair(2.0f, 0.0f)).derivative();";
    // At x = 7, each mode gives 0.25 + 14 + 1 + 0.
    assert_eq!(checked(declarations, body).success(), "30.5\n");
}

#[test]
fn a_shader_is_compiled_anew_when_its_buffers_stop_being_one() {
    let source = "import system.gpu;
        @compute(1) fun both(a: GpuBuffer<int>, b: GpuBuffer<int>): void { a[0] += 1; b[0] += 10; }
        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (a, b) = (device.buffer_alloc<int>(1)?, device.buffer_alloc<int>(1)?);
            GpuShaders.both.dispatch(device, GpuDispatch.threads_1d(1), a, a).await?;
            GpuShaders.both.dispatch(device, GpuDispatch.threads_1d(1), a, b).await?;
            System.println($\"{a.read().await?[0]} {b.read().await?[0]}\");
        }";
    assert_eq!(run(source, &["--checked"]).success(), "12 10\n");
}
