//! Runs many functions `(a, b, c, n) -> float` in one program, in both modes, on several devices.

use crate::support::{Output, Scratch};
use std::fmt::Write;

/// Three floats and a count.
pub type Point = ([f64; 3], i32);

pub struct Sample {
    pub point: Point,
    pub value: f64,
    pub gradient: [f64; 3],
}

pub struct Case {
    pub name: String,
    /// Declares the function `name`, and what it calls.
    pub source: String,
    pub is_differentiable: bool,
    pub samples: Vec<Sample>,
}

const PRELUDE: &str = "import system;
import system.gpu;

struct Row(at: GpuVec3, n: int, along: GpuVec3);
struct Outcome(ahead: float, tangent: float, behind: float, gradient: GpuVec3);

fun show(outcome: Outcome): void {
    let gradient = outcome.gradient;
    System.println($\"{outcome.ahead} {outcome.tangent} {outcome.behind} {gradient.x} {gradient.y} {gradient.z}\");
}

// Three rows for each four arguments: one along each axis.
fun read_rows(): Row[] {
    let words = System.args;
    let rows = Array.alloc<Row>(words.length / 4 * 3);
    let number = (k: int) => float.parse(words[k]).unwrap();
    for (let k in 0..rows.length) {
        let first = k / 3 * 4;
        let at = GpuVec3(number(first), number(first + 1), number(first + 2));
        rows[k] = Row(at, (int)number(first + 3), GpuMat3.identity().row(k % 3));
    }
    return rows;
}
";

/// The seeds are not 1, so that a rule which ignores them shows.
const BOTH_MODES: &str = "
    let ahead = GpuDiff.forward4(NAME, GpuDiffPair(row.at.x, 0.5f * row.along.x), GpuDiffPair(row.at.y, 0.5f * row.along.y), GpuDiffPair(row.at.z, 0.5f * row.along.z), row.n);
    let a = GpuDiffPair(row.at.x);
    let b = GpuDiffPair(row.at.y);
    let c = GpuDiffPair(row.at.z);
    let behind = GpuDiff.backward4(NAME, ref a, ref b, ref c, row.n, -2.0f);
    return Outcome(ahead.value(), 2.0f * ahead.derivative(), behind, GpuVec3(a.derivative(), b.derivative(), c.derivative()) / -2.0f);
";

const VALUE_ONLY: &str = "
    let value = NAME(row.at.x, row.at.y, row.at.z, row.n);
    return Outcome(value, 0.0f, value, GpuVec3());
";

fn program(shared: &str, cases: &[&Case], devices: &[&str]) -> String {
    let mut text = format!("{PRELUDE}{shared}");
    let (mut on_device, mut on_host, mut first) = (String::new(), String::new(), 0);
    for Case { name, source, is_differentiable, samples } in cases {
        let probe = if *is_differentiable { BOTH_MODES } else { VALUE_ONLY }.replace("NAME", name);
        let count = 3 * samples.len();
        let _ = write!(
            text,
            "
{source}
fun probe_{name}(row: Row): Outcome {{{probe}}}

@compute(16)
fun shader_{name}(@readonly rows: GpuBuffer<Row>, out: GpuBuffer<Outcome>): void {{
    let k = global_id().x;
    if k < {count} {{
        out[{first} + k] = probe_{name}(rows[{first} + k]);
    }}
}}
"
        );
        let _ = writeln!(
            on_device,
            "    GpuShaders.shader_{name}.dispatch(device, GpuDispatch.threads_1d({count}), input, out).await?;"
        );
        let _ = writeln!(on_host, "    for (let k in 0..{count}) show(probe_{name}(rows[{first} + k]));");
        first += count;
    }
    let run = |device: &&str| match *device {
        "host" => on_host.clone(),
        "cpu" => "    run_on(GpuBackend.Cpu, rows).await?;\n".to_owned(),
        "vulkan" => "    run_on(GpuBackend.Vulkan, rows).await?;\n".to_owned(),
        "webgpu" => "    run_on(GpuBackend.WebGpu, rows).await?;\n".to_owned(),
        "cuda" => "    run_on(GpuBackend.Cuda, rows).await?;\n".to_owned(),
        other => panic!("no device `{other}`"),
    };
    let runs: String = devices.iter().map(run).collect();
    text + &format!(
        "
async fun run_on(backend: GpuBackend, rows: Row[]): Result<Unit, GpuError> {{
    let device = GpuDevice.create(backend).await?;
    let input = device.buffer_from(rows)?;
    let out = device.buffer_alloc<Outcome>(rows.length)?;
{on_device}    for (let outcome in out.read().await?) show(outcome);
    return Result.Ok(Unit());
}}

async fun main(): Result<Unit, GpuError> {{
    let rows = read_rows();
{runs}}}
"
    )
}

/// What went wrong, for each case that is off by more than `tolerance` on one of `devices`, which may
/// include `host`. The tolerance is relative, to `floor` at least.
pub fn faults(
    shared: &str,
    cases: &[&Case],
    devices: &[&str],
    tolerance: f64,
    floor: f64,
) -> Vec<(String, String)> {
    faults_by(shared, cases, devices, &|_, &Sample { value, gradient, .. }, axis, got| {
        let steepest = gradient.iter().fold(0.0, |most, slope| slope.abs().max(most));
        let expected = [(value, value), (gradient[axis], steepest), (value, value)];
        let expected = expected.into_iter().chain(gradient.map(|slope| (slope, steepest)));
        expected
            .zip(got)
            .all(|((wanted, size), got)| (wanted - got).abs() <= tolerance * size.abs().max(floor))
    })
}

/// Whether a case is right at a sample. It is given an axis, and then forward mode's value and tangent
/// along that, and backward mode's value and gradient.
pub type Judge<'a> = &'a dyn Fn(&Case, &Sample, usize, &[f64]) -> bool;

/// The first fault of each case. If the program as a whole fails, each case is tried alone.
pub fn faults_by(shared: &str, cases: &[&Case], devices: &[&str], is_right: Judge) -> Vec<(String, String)> {
    let scratch = Scratch::with_main(program(shared, cases, devices));
    let points = cases.iter().flat_map(|case| &case.samples).map(|sample| sample.point);
    let words =
        points.flat_map(|([a, b, c], n)| [a, b, c, n.into()]).map(|number| (number as f32).to_string());
    let Output { status, stdout, stderr } =
        Output::unchecked(scratch.command().args(["run", "main.dream", "--"]).args(words));
    if status != 0 {
        return match cases {
            [only] => vec![(
                only.name.clone(),
                format!("exit {status}: {}", stderr.chars().take(3000).collect::<String>()),
            )],
            _ => {
                let alone: Vec<_> =
                    cases.iter().flat_map(|case| faults_by(shared, &[case], devices, is_right)).collect();
                assert!(!alone.is_empty(), "the cases fail only together: {stderr}");
                alone
            }
        };
    }
    let mut lines = stdout.lines();
    let mut found: Vec<(String, String)> = Vec::new();
    for (device, case) in devices.iter().flat_map(|device| cases.iter().map(move |case| (device, case))) {
        for (sample, axis) in case.samples.iter().flat_map(|sample| (0..3).map(move |axis| (sample, axis))) {
            let line = lines.next().expect("a line for each row");
            let got: Vec<f64> = line.split(' ').map(|word| word.parse().expect("a number")).collect();
            let Sample { point, value, gradient } = *sample;
            if !is_right(case, sample, axis, &got) && found.iter().all(|(name, _)| *name != case.name) {
                let (value_ahead, tangent, value_behind, slopes) = (got[0], got[1], got[2], &got[3..]);
                let message = format!(
                    "on {device} at {point:?}: expected {value:?} and {gradient:?}; forward mode gave {value_ahead:?} and \
                     {tangent:?} along axis {axis}, backward mode {value_behind:?} and {slopes:?}"
                );
                found.push((case.name.clone(), message));
            }
        }
    }
    assert_eq!(lines.next(), None);
    found
}

/// Central differences of `f`, with a step in proportion to each of `sizes`.
pub fn differences(at: [f64; 3], sizes: [f64; 3], step: f64, mut f: impl FnMut([f64; 3]) -> f64) -> [f64; 3] {
    [0, 1, 2].map(|axis| {
        let step = step * sizes[axis];
        let [behind, ahead] = [-step, step].map(|offset| {
            let mut near = at;
            near[axis] += offset;
            f(near)
        });
        (ahead - behind) / (2.0 * step)
    })
}
