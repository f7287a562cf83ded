//! Cooperative vectors as ordinary values: under `GpuMath`, in assertions and under `--checked`.

use crate::support::{assert_prints, assert_prints_everywhere, devices, for_each, repository, run};

/// In `a`, `b` and `c`, which lie between 0 and 1.
#[rustfmt::skip]
const SMOOTH: &[&str] = &[
    "sin(a)", "cos(a)", "tan(a)", "asin(a)", "acos(a)", "atan(a)", "atan2(a, b)", "sinh(a)", "cosh(a)", "tanh(a)",
    "exp(a)", "exp2(a)", "log(a)", "log2(a)", "sqrt(a)", "rsqrt(a)", "erf(a)", "pow(a, b)", "pow(a, 2.5f)",
    "fma(a, b, c)", "abs(a - b)", "relu(a - b)", "min(a, b)", "max(a, b)", "max(0.45f, a)", "clamp(a, b * c, b)",
    "clamp(a, 0.25f, 0.75f)", "saturate(a / b - c)", "sigmoid(a - b)", "softplus(a - b)", "silu(a - b)", "gelu(a - b)",
    "mix(a, b, c)", "mix(a, b, 0.25f)", "smoothstep(b * c, b + c, a)",
];
const STEPPED: &[&str] =
    &["floor(a / b)", "ceil(a / b)", "round(a / b)", "fract(a / b)", "sign(a - b)", "step(a, b)"];

/// Prints the functions whose value or slopes on a vector are not those on each lane, which `tests/numerics` checks.
fn lane_by_lane(calls: &[String]) -> String {
    let (mut helpers, mut checks) = (String::new(), String::new());
    for (k, call) in calls.iter().enumerate() {
        helpers += &format!(
            "@differentiable fun whole{k}(a: V, b: V, c: V): V {{ return {call}; }}
            @differentiable fun lane{k}(a: float, b: float, c: float): float {{ return {call}; }}
            fun wrong{k}(a: V, b: V, c: V, n: int): int {{
                let (p, q, r, wrong) = (GpuDiffPair(a), GpuDiffPair(b), GpuDiffPair(c), 0);
                let values = GpuDiff.backward(whole{k}, ref p, ref q, ref r, c);
                let along = GpuDiff.forward(whole{k}, GpuDiffPair(a, b), GpuDiffPair(b, c), GpuDiffPair(c, a)).derivative();
                for (let i in 0..n) {{
                    let (x, y, z) = (GpuDiffPair(a[i]), GpuDiffPair(b[i]), GpuDiffPair(c[i]));
                    wrong += differ(values[i], GpuDiff.backward(lane{k}, ref x, ref y, ref z, 1.0f));
                    let (dx, dy, dz) = (x.derivative(), y.derivative(), z.derivative());
                    wrong += differ(p.derivative()[i], c[i] * dx) + differ(q.derivative()[i], c[i] * dy);
                    wrong += differ(r.derivative()[i], c[i] * dz) + differ(along[i], b[i] * dx + c[i] * dy + a[i] * dz);
                }}
                return wrong;
            }}\n"
        );
        checks += &format!("wrong{k}(a, b, c, n), ");
    }
    let (count, zeros) = (calls.len(), vec!["0"; calls.len()].join(", "));
    format!(
        "import system.gpu;
        type V = GpuCoopVec<float, 5>;
        fun differ(x: float, y: float): int {{ return GpuMath.abs(x - y) <= 1e-5f * (1 + GpuMath.abs(y)) ? 0 : 1; }}
        {helpers}
        fun all(a: V, b: V, c: V, n: int): [int; {count}] {{ return [{checks}]; }}
        @compute(1) fun check(out: GpuBuffer<[int; {count}]>, a: V, b: V, c: V, n: int): void {{ out[0] = all(a, b, c, n); }}
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (a, b) = (V.from([0.11, 0.37, 0.53, 0.79, 0.94]), V.from([0.63, 0.17, 0.87, 0.29, 0.41]));
            let (c, out) = (V.from([0.31, 0.97, 0.13, 0.59, 0.73]), device.buffer_alloc<[int; {count}]>(1)?);
            GpuShaders.check.dispatch(device, GpuDispatch.threads_1d(1), out, a, b, c, 5).await?;
            System.println(all(a, b, c, 5));
            System.println(out.read().await?[0]);
        }}
        // prints: [{zeros}]
        // prints: [{zeros}]"
    )
}

#[test]
fn all_of_gpu_math_works_on_each_lane() {
    let smooth = SMOOTH.iter().map(|call| format!("GpuMath.{call}"));
    let stepped = STEPPED.iter().map(|call| format!("c * GpuDiff.detach(GpuMath.{call})"));
    let calls: Vec<_> = smooth.chain(stepped).collect();
    let programs = calls.chunks(7).map(|calls| (calls.join(", "), lane_by_lane(calls)));
    for_each(programs.collect::<Vec<_>>(), assert_prints_everywhere);
}

#[test]
fn a_checked_run_gives_the_same() {
    let source =
        std::fs::read_to_string(repository("tests/cooperative/programs/vectors_as_values.dream")).unwrap();
    assert_prints(&format!("{source}// flags: --checked"), "cpu");
}

fn shader(body: &str) -> String {
    format!(
        "import system.gpu; import system.testing;
        type V = GpuCoopVec<float, 3>;
        @compute(1) fun run(out: GpuBuffer<V>, v: V, k: int): void {{ {body} }}
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (out, v) = (device.buffer_alloc<V>(1)?, V.from([4, -1, 9]));
            GpuShaders.run.dispatch(device, GpuDispatch.threads_1d(1), out, v, 3).await?;
        }}"
    )
}

#[test]
fn a_checked_run_prints_a_vector_and_finds_its_faults() {
    assert!(run(&shader("System.println(v + v);"), &["--checked"]).success().contains("[8, -2, 18]"));
    for (body, words) in
        [("out[0][0] = v[k];", "index 3"), ("out[k] = v;", "index 3"), ("out[0] = GpuMath.sqrt(v);", "NaN")]
    {
        let output = run(&shader(body), &["--checked"]);
        assert!(output.status != 0 && output.stderr.contains(words), "{body}\n{}", output.stderr);
    }
}

#[test]
fn a_false_assertion_shows_the_vector() {
    for device in devices() {
        let output = run(&shader("Assert.eq(v + v, out[0]);"), &["--device", device]);
        assert!(
            output.status != 0 && output.stderr.contains("[8, -2, 18]"),
            "on {device}: {}",
            output.stderr
        );
    }
}
