//! Reverses on a tape, on each device, against differences of the shader itself in float64.

use super::generator::{BUFFERS, THREADS, shader};
use crate::support::{Random, compile, devices, run, setting};

/// How many shaders share a program, since opening a GPU takes longer than running one.
const BATCH: usize = 4;
const DIRECTIONS: usize = 3;
const STEP: f64 = 1e-6;

/// What the generator does not write, with the parameters that it gives each shader.
const BY_HAND: [&str; 4] = [
    // Slots come in any order, which the sum does not see.
    "let (count, list) = (workgroup_array<int>(1), workgroup_array<GpuVec2>(32));
    for (let k in 0..counts[i] % 4) { list[GpuAtomic.add(count, 0, 1)] = GpuVec2(given[i + k], cells[i]); }
    workgroup_barrier();
    for (let k in 0..32) { rows[3 * i] += GpuMath.sin(list[k].x) * list[k].y; }",
    "sums[workgroup_id().x] = subgroup_add(given[i] * cells[i]);
    let shared = workgroup_array<float>(1);
    shared[0] = given[3] * given[4];
    workgroup_barrier();
    cells[i] *= shared[0];",
    "cells[i] = subgroup_max(given[i] * cells[i]) * subgroup_min(rows[i]) + subgroup_broadcast(given[i], 3u);",
    "for (let _ in 0..5 * counts[i]) { cells[i] = GpuMath.sin(cells[i]) + 0.3 * given[i]; }",
];

fn by_hand(name: &str, body: &str) -> String {
    let whole = shader(name, 0);
    let head = &whole[..whole.find('{').expect("a body")];
    format!("{head}{{\nlet i = global_id().x;\n{body}\n}}\n")
}

struct Case {
    name: String,
    source: String,
    /// The values of each buffer, the integers last.
    values: Vec<Vec<f64>>,
}

/// The loss is the sum of the numbers in all buffers, each times this.
fn weight(cell: usize) -> f64 {
    0.5 + (cell % 7) as f64 / 8.0
}

impl Case {
    fn new(name: String, source: String, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let mut numbers =
            |len: usize| Vec::from_iter((0..len).map(|_| f64::from(random.between(-1.0, 1.0) as f32)));
        let mut values: Vec<Vec<f64>> = BUFFERS.iter().map(|&(_, len)| numbers(len)).collect();
        values.push(numbers(THREADS).into_iter().map(|x| (x.abs() * 9.0).floor()).collect());
        Self { name, source, values }
    }

    /// Prints the name, and the gradients of all buffers.
    fn driver(&self) -> String {
        let mut text = String::from("{\n");
        for ((buffer, _), values) in BUFFERS.iter().zip(&self.values) {
            text += &format!("let {buffer} = device.buffer_from<float>({values:?})?;\n");
        }
        let counts: Vec<i32> = self.values[BUFFERS.len()].iter().map(|&count| count as i32).collect();
        let all = |each: fn(&str) -> String| String::from_iter(BUFFERS.map(|(buffer, _)| each(buffer)));
        text + &format!(
            "let (counts, loss, tape) = (device.buffer_from({counts:?})?, device.buffer_alloc<float>(1)?, device.tape());
{}GpuShaders.{name}.dispatch(device, GpuDispatch.threads_1d({THREADS}), given, cells, rows, sums, counts).await?;
{}tape.backward(loss).await?;
System.print(\"{name}\");
{}System.println(\"\");
}}\n",
            all(|it| format!("let d_{it} = tape.watch({it})?;\n")),
            all(|it| format!("GpuShaders.weigh.dispatch(device, GpuDispatch.threads_1d(64), {it}, loss).await?;\n")),
            all(|it| format!("for (let slope in d_{it}.read().await?) {{ System.print($\" {{slope}}\"); }}\n")),
            name = self.name,
        )
    }

    /// Random directions, each with the slope of the loss along it.
    fn slopes(&self) -> Vec<(Vec<f64>, f64)> {
        let module = compile(&format!("import system; import system.gpu;\n{}", self.source)).module;
        let loss = |direction: &[f64], step: f64| -> f64 {
            let (mut values, mut direction) = (self.values.clone(), direction.iter());
            values.iter_mut().flatten().zip(&mut direction).for_each(|(value, along)| *value += step * along);
            let after = dreamc_gradcheck::evaluate_dispatch(&module, &module.shaders[0], 2, &values)
                .expect("it runs");
            after[..BUFFERS.len()]
                .iter()
                .flat_map(|buffer| buffer.iter().enumerate())
                .map(|(k, x)| weight(k) * x)
                .sum()
        };
        let (mut random, floats) = (Random::new(1), BUFFERS.iter().map(|&(_, len)| len).sum());
        let directions =
            (0..DIRECTIONS).map(|_| Vec::from_iter((0..floats).map(|_| random.between(-1.0, 1.0))));
        directions.map(|it| (it.clone(), (loss(&it, STEP) - loss(&it, -STEP)) / (2.0 * STEP))).collect()
    }
}

fn program(cases: &[Case]) -> String {
    format!(
        "import system;
import system.gpu;
@differentiable @compute(64)
fun weigh(@readonly u: GpuBuffer<float>, loss: GpuBuffer<float>): void {{
    let i = global_id().x;
    GpuAtomic.add_float(loss, 0, (0.5 + (float)(i % 7) / 8) * u[i]);
}}
{}
async fun main(): Result<Unit, GpuError> {{
let device = GpuDevice.create(GpuBackend.Auto).await?;
{}}}",
        String::from_iter(cases.iter().map(|case| case.source.as_str())),
        String::from_iter(cases.iter().map(Case::driver))
    )
}

fn check(cases: &[Case], devices: &[&str], options: &[&str]) {
    let (source, slopes) = (program(cases), Vec::from_iter(cases.iter().map(Case::slopes)));
    for &device in devices {
        let printed = run(&source, &[&["--device", device], options].concat()).success();
        assert_eq!(printed.lines().count(), cases.len(), "{printed}");
        for ((line, case), slopes) in printed.lines().zip(cases).zip(&slopes) {
            let gradient: Vec<f64> =
                line.split(' ').skip(1).map(|word| word.parse().expect("a number")).collect();
            let size = gradient.iter().map(|slope| slope * slope).sum::<f64>().sqrt();
            for (direction, expected) in slopes {
                let found: f64 = gradient.iter().zip(direction).map(|(slope, along)| slope * along).sum();
                let name = &case.name;
                assert!(
                    (found - expected).abs() <= 1e-4 * size,
                    "{name} on {device} {options:?}: {found}, not {expected}\n{}",
                    case.source
                );
            }
        }
    }
}

#[test]
fn slots_and_shared_stores_match_differences() {
    let cases = (0..).zip(BY_HAND).map(|(k, body)| (format!("by_hand_{k}"), body, k));
    let cases: Vec<Case> =
        cases.map(|(name, body, k)| Case::new(name.clone(), by_hand(&name, body), k)).collect();
    check(&cases, devices(), &[]);
    check(&cases[1..], devices(), &["--exact"]);
}

#[test]
fn random_shaders_match_differences() {
    let names = std::env::var("DREAM_KERNEL_DEVICES").unwrap_or_else(|_| devices().join(","));
    let case =
        |&seed: &u64| Case::new(format!("random_{seed}"), shader(&format!("random_{seed}"), seed), seed);
    for device in names.split(',') {
        // A software driver takes seconds to build each pipeline.
        let (first, count) =
            (setting("DREAM_SEED", 0), setting("DREAM_SHADERS", if device == "cpu" { 8 } else { 1 }));
        for batch in Vec::from_iter(first..first + count).chunks(BATCH) {
            check(&Vec::from_iter(batch.iter().map(case)), &[device], &[]);
        }
    }
}
