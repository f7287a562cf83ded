//! Assertions in shaders, on each device.

use crate::support::{Scratch, assert_refused, devices};

/// A shader's body, and the message with which it fails in thread 5. `xs` holds 0 to 7.
#[rustfmt::skip]
const CASES: [(&str, Option<&str>); 13] = [
    ("Assert.eq(xs[i], (float)i); Assert.approx(xs[i] / 3.0, 0.33333 * i, 1e-3); Assert.ne(i, 9);", None),
    ("Assert.eq(i == 5 ? -3 : 99, 99);", Some("`-3` is not equal to `99`")),
    ("Assert.ne(GpuVec2(xs[i], 0.5), GpuVec2(5.0, 0.5));", Some("both values are `GpuVec2 { x: 5, y: 0.5 }`")),
    ("let cells: [int; 3] = [1, i, 2]; let odd: [int; 3] = [1, 5, 2]; Assert.ne(cells, odd);", Some("both values are `[1, 5, 2]`")),
    ("Assert.eq((i == 5, 4000000000u), (false, 4000000000u + (uint)(i / 9)));", Some("`(true, 4000000000)` is not equal to `(false, 4000000000)`")),
    ("System.println($\"{i}\"); workgroup_barrier(); Assert.is_true(xs[i] != 5.0); workgroup_barrier();", Some("the condition is false")),
    ("for (let k in 0..i) Assert.is_false(k == 4 && i == 5);", Some("the condition is true")),
    ("let x = i == 5 ? xs[i] : 0.1; Assert.approx(x, 0.1, 0.25);", Some("5 is not within 0.25 of 0.1")),
    ("Assert.approx(xs[i] / (xs[i] - 5.0) * 0.0, 0, 1);", Some("nan is not within 1 of 0")),
    ("if i == 5 { Assert.fail($\"{xs[i + 1]:.1} follows {global_id().x} of {xs.length}\"); }", Some("6.0 follows 5 of 8")),
    ("if i == 5 { let many: [int; 999] = [i; 999]; Assert.fail($\"{many}\"); }", Some("")),
    ("let x = GpuDiffPair(xs[i]); GpuDiff.backward(power, ref x, 1.0); xs[i] = x.derivative();", Some("both values are `25`")),
    ("xs[i] = GpuDiff.forward(power, GpuDiffPair(xs[i] % 5.0, 1.0)).derivative();", None),
];

const DECLARATIONS: &str = "import system.gpu; import system.testing;
@differentiable
fun power(x: float): float {
    let product = x;
    for (let _k in 0..2) {
        product *= x;
        Assert.ne(GpuMath.floor(product), 25.0);
    }
    return product;
}
";

/// A test for each case. Each dispatches a shader that passes before the case's own, in one submission.
fn program() -> String {
    let tests = CASES.iter().enumerate().map(|(k, (body, _))| {
        format!(
            "@compute(4) fun probe{k}(xs: GpuBuffer<float>, first: int): void {{ let i = first + global_id().x; {body} }}
@test async fun case{k}(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let xs = device.buffer_from([0.0f, 1.0f, 2.0f, 3.0f, 4.0f, 5.0f, 6.0f, 7.0f])?;
    let encoder = device.command_encoder();
    let pass = encoder.begin_compute_pass();
    GpuShaders.probe0.encode(device, pass, GpuDispatch.threads_1d(4), xs, 0);
    GpuShaders.probe{k}.encode(device, pass, GpuDispatch.threads_1d(8), xs, 0);
    pass.end();
    device.submit(encoder.finish()).await?;
}}
"
        )
    });
    DECLARATIONS.to_owned() + &tests.collect::<String>()
}

#[test]
fn a_false_assertion_fails_its_test_with_its_values() {
    let scratch = Scratch::with_main(program());
    let messages = CASES.iter().enumerate().filter_map(|(k, (_, message))| {
        let message = if (*message)?.is_empty() { String::new() } else { format!(": {}", (*message)?) };
        Some(format!(
            "error[D0900]: panic: assertion failed{message}, in thread (5, 0, 0) of shader `probe{k}`"
        ))
    });
    let expected: Vec<_> = messages.collect();
    let modes =
        devices().iter().flat_map(|&device| [vec!["--device", device], vec!["--device", device, "--exact"]]);
    for options in modes {
        let output = scratch.dreamc(&[&["test", "main.dream"], &options[..]].concat());
        let errors: Vec<_> = output.stderr.lines().filter(|line| line.starts_with("error")).collect();
        assert_eq!(errors, expected, "with {options:?}");
        assert!(output.status == 1 && output.stdout.ends_with("2 passed, 11 failed\n"), "{output:?}");
    }
}

/// Doubles that lie on and beside the edge of a tolerance, or that no `float` holds.
const DOUBLES: [f64; 8] = [0.0, 0.3, 0.7, -1.0, 16777216.5, 1e-60, 1e60, f64::INFINITY];
const INTS: [i32; 8] = [0, 1, -1, 16777216, 16777217, 1000000000, 1000000030, i32::MIN];
const FLOATS: [f32; 8] = [-0.0, 0.3, 1.0, -1e-30, 1e-40, 16777216.0, f32::INFINITY, f32::NAN];

/// Each thread's verdict is an error of its own, so each dispatch has one thread.
#[test]
fn approx_judges_as_float64_does() {
    let literal =
        |x: f64| format!("{x:?}d").replace("infd", "(1.0d / 0.0d)").replace("NaNd", "(0.0d / 0.0d)");
    let mut operands = Vec::from_iter(DOUBLES.map(|x| (literal(x), x)));
    operands.extend((0..8).map(|k| (format!("ns[{k}]"), f64::from(INTS[k]))));
    operands.extend((0..8).map(|k| (format!("xs[{k}]"), f64::from(FLOATS[k]))));
    let chosen = [
        [12, 11, 1],
        [13, 14, 2],
        [18, 1, 2],
        [18, 19, 18],
        [17, 1, 5],
        [12, 4, 2],
        [20, 16, 0],
        [22, 22, 3],
    ];
    let spread = (0..24).map(|k| [8 + k % 16, (7 * k + 3) % 24, (5 * k + 1) % 24]);
    let cases = Vec::from_iter(chosen.into_iter().chain(spread).map(|case| case.map(|k| &operands[k])));
    let floats = FLOATS.map(|x| format!("(float){}", literal(x.into()))).join(", ");
    let mut source = "import system.gpu; import system.testing;\n".to_owned();
    for (k, [(left, _), (right, _), (tolerance, _)]) in cases.iter().enumerate() {
        source += &format!(
            "@compute(1) fun probe{k}(ns: GpuBuffer<int>, xs: GpuBuffer<float>): void {{ Assert.approx({left}, {right}, {tolerance}); }}
            @test async fun case{k}(): Result<Unit, GpuError> {{
                let device = GpuDevice.create(GpuBackend.Auto).await?;
                let (ns, xs) = (device.buffer_from({INTS:?})?, device.buffer_from([{floats}])?);
                GpuShaders.probe{k}.dispatch(device, GpuDispatch.threads_1d(1), ns, xs).await?;
            }}\n"
        );
    }
    let scratch = Scratch::with_main(source);
    for device in devices() {
        let output = scratch.dreamc(&["test", "main.dream", "--device", device]);
        for (k, case @ [(_, left), (_, right), (_, tolerance)]) in cases.iter().enumerate() {
            let holds = left == right || (left - right).abs() <= *tolerance;
            let fails = output.stderr.contains(&format!("of shader `probe{k}`"));
            assert_eq!(fails, !holds, "{case:?} on {device}: {output:?}");
        }
    }
}

const WIDE: &str = "import system.gpu; import system.testing;
@compute(1) fun probe(xs: GpuBuffer<double>, big: long): void { Assert.eq((xs[0], big), (0.1d, 0L)); }
async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(1), device.buffer_from([0.123456789012d])?, -5000000000L).await?;
    System.println(\"not reached\");
}";

#[test]
fn a_false_assertion_stops_a_program() {
    let scratch = Scratch::with_main(WIDE);
    for device in devices().iter().filter(|&&device| device != "webgpu") {
        let output = scratch.dreamc(&["run", "main.dream", "--device", device]);
        assert_eq!(output.stdout, "");
        let said = output.failure();
        assert!(
            said.contains("`(0.123456789012, -5000000000)` is not equal") && said.contains("main.dream:2:"),
            "{said}"
        );
    }
}

#[test]
fn exported_shaders_have_no_assertions_and_say_so() {
    let scratch = Scratch::with_main(WIDE);
    let output = scratch.dreamc(&["build", "main.dream", "--target", "spirv", "-o", "out"]);
    assert!(output.status == 0 && output.stderr.contains("assertions are left out"), "{output:?}");
    let reflection = std::fs::read_to_string(scratch.path("out/probe.json")).unwrap();
    assert!(!reflection.contains(dreamc_ir::Assertion::REPORT));
}

#[test]
fn a_condition_that_needs_the_host_is_refused() {
    assert_refused(
        "import system.gpu; import system.testing;
        let limit = 3;
        @compute(1) fun probe(xs: GpuBuffer<int>): void {
            Assert.eq(xs[0], limit); // error: limit
        }",
    );
}
