//! Seeded random networks, evaluated and differentiated once and twice on every device, against float64.
//!
//! `DREAM_NETWORKS` says how many there are, and `DREAM_SEED` which.

use super::reference::{Activation, Dual, Layer, Pass, Step};
use super::simulated;
use crate::support::{Random, devices, setting};
use dreamc_ir::{Constant, LayerShape, Scalar, Shape};
use dreamc_plan::{Optimizer, Profile};
use dreamc_runtime::device::{BackendKind, Buffer, Device, Grid, Launch, Request, Work};
use std::sync::Arc;

/// Of the largest value, for the roundings to `float16` of several layers.
const TOLERANCE: f64 = 0.01;
/// Too small for `float16`.
const SEED: f64 = 1e-9;

/// A part of a network, which may depend on the number of the sample.
#[derive(Debug)]
enum Part {
    Step(Step),
    /// For every third sample.
    Sometimes(Vec<Step>),
    /// From none to two times.
    Repeated(Vec<Step>),
    /// Scales by the sample's own number.
    Gain,
    /// Squares a lane that depends on the sample.
    OwnLane,
}

struct Network {
    parts: Vec<(Part, usize)>,
    layers: Vec<Layer<f64>>,
    inputs: usize,
    outputs: usize,
    group: usize,
    order: u32,
    xs: Vec<Vec<f64>>,
}

fn sits_out(sample: usize) -> bool {
    sample % 7 == 1
}

impl Network {
    /// One with no parts yet.
    fn of_inputs(random: &mut Random, widest: usize, order: u32, samples: usize) -> Self {
        let (inputs, outputs, group) =
            (1 + random.below(widest.min(40)), 1 + random.below(20), random.pick(&[20, 32, 64, 128]));
        let xs = (0..samples)
            .map(|_| (0..inputs).map(|_| (random.below(5) as f64 - 2.0) / 2.0).collect())
            .collect();
        Self { parts: Vec::new(), layers: Vec::new(), inputs, outputs, group, order, xs }
    }

    fn random(seed: u64, widest: usize, order: u32, samples: usize) -> Self {
        let random = &mut Random::new(seed);
        let mut network = Self::of_inputs(random, widest, order, samples);
        let Self { inputs, outputs, .. } = network;
        let (mut width, mut is_first) = (inputs, true);
        for _ in 0..1 + random.below(3) {
            let wide = widest - random.below(widest / 2);
            let next = if random.one_in(2) { wide } else { wide.next_multiple_of(16) };
            let layer = network.layer(random, width, next);
            // The first layer's sums are exact, so only there is no kink in doubt.
            let kinked = [Activation::Relu, Activation::Branching];
            let activation = if is_first && random.one_in(2) { random.pick(&kinked) } else { smooth(random) };
            (width, is_first) = (next, false);
            network.parts.extend([layer, Step::Activate(activation)].map(|step| (Part::Step(step), width)));
            let (extra, before) = (network.extra(random, width), width);
            width += if matches!(extra, Part::Step(Step::Skip)) { inputs } else { 0 };
            network.parts.push((extra, before));
        }
        let last = network.layer(random, width, outputs);
        network.parts.push((Part::Step(last), outputs));
        network
    }

    /// Multiples of a power of two. No sum with a bias is zero.
    fn layer(&mut self, random: &mut Random, inputs: usize, outputs: usize) -> Step {
        let unit = 0.5f64.powi(inputs.ilog2() as i32 / 2 + 2);
        let weight = |random: &mut Random, k| {
            (random.below(9) as f64 - 4.0) * unit + if k == inputs { unit / 4.0 } else { 0.0 }
        };
        self.layers.push((0..outputs).map(|_| (0..=inputs).map(|k| weight(random, k)).collect()).collect());
        Step::Layer(self.layers.len() - 1)
    }

    fn extra(&mut self, random: &mut Random, width: usize) -> Part {
        let mut block =
            |random: &mut Random| vec![self.layer(random, width, width), Step::Activate(smooth(random))];
        match random.below(7) {
            0 => Part::Step(Step::Touch([(); 3].map(|()| random.below(width)))),
            1 => Part::Step(Step::Skip),
            2 => Part::Step(Step::Residual(block(random))),
            3 => Part::Sometimes(block(random)),
            4 => Part::Repeated(block(random)),
            5 => Part::OwnLane,
            _ => Part::Gain,
        }
    }

    fn steps(&self, sample: usize) -> Vec<Step> {
        let steps = self.parts.iter().flat_map(|(part, width)| match part {
            Part::Step(step) => vec![step.clone()],
            Part::Sometimes(steps) => steps.iter().filter(|_| sample.is_multiple_of(3)).cloned().collect(),
            Part::Repeated(steps) => (0..sample % 3).flat_map(|_| steps.clone()).collect(),
            Part::Gain => vec![Step::Scale(0.5 + (sample % 4) as f64 / 4.0)],
            Part::OwnLane => vec![Step::Touch([sample % width; 3])],
        });
        steps.collect()
    }

    fn source(&self) -> String {
        let each = |form: &dyn Fn(usize, String) -> String, between: &str| {
            let shape = |layer: &Layer<f64>| format!("@coop_shape({}, {})", layer[0].len() - 1, layer.len());
            Vec::from_iter(self.layers.iter().enumerate().map(|(k, layer)| form(k, shape(layer))))
                .join(between)
        };
        let statement = |(number, (part, width)): (usize, &(Part, usize))| {
            let (v, next) = (format!("v{number}"), format!("let v{} =", number + 1));
            match part {
                Part::Step(step) => format!("{next} {};", expression(std::slice::from_ref(step), v)),
                Part::Sometimes(steps) => {
                    format!("if i % 3 == 0 {{ {v} = {}; }} {next} {v};", expression(steps, v.clone()))
                }
                Part::Repeated(steps) => format!(
                    "for (let _n in 0..i % 3) {{ {v} = {}; }} {next} {v};",
                    expression(steps, v.clone())
                ),
                Part::Gain => format!("{next} {v} * (0.5f + (float)(i % 4) / 4.0f);"),
                Part::OwnLane => format!("{next} touch({v}, i % {width}, i % {width}, i % {width});"),
            }
        };
        include_str!("random_network.dream")
            .replace("LAYERS", &each(&|k, _| format!("l{k}: GpuMlpWeights<float16>"), ", "))
            .replace("NAMES", &each(&|k, _| format!("l{k}"), ", "))
            .replace(
                "PARAMETERS",
                &each(
                    &|k, shape| {
                        format!("{shape} l{k}: GpuMlpWeights<float16>, {shape} d{k}: GpuMlpGradients")
                    },
                    ", ",
                ),
            )
            .replace("FROZEN", &each(&|k, _| format!("let p{k} = GpuDiffPair(l{k});"), " "))
            .replace("PAIRS", &each(&|k, _| format!("let p{k} = GpuDiffPair(l{k}, d{k});"), " "))
            .replace("REFERENCES", &each(&|k, _| format!("ref p{k}"), ", "))
            .replace("STEPS", &Vec::from_iter(self.parts.iter().enumerate().map(statement)).join("\n    "))
            .replace("LAST", &format!("v{}", self.parts.len()))
            .replace("INPUTS", &self.inputs.to_string())
            .replace("OUTPUTS", &self.outputs.to_string())
            .replace("GROUP", &self.group.to_string())
            .replace("ORDER", &self.order.to_string())
            .replace("SEED", &format!("{SEED:e}"))
    }

    /// The outputs; then, unless it only evaluates, the gradients of the inputs and of each layer's weights and biases.
    fn expected(&self) -> Vec<Vec<f64>> {
        let zeros = || {
            Vec::from_iter(
                self.layers.iter().map(|layer| vec![vec![Dual::default(); layer[0].len()]; layer.len()]),
            )
        };
        let (mut gradients, mut unused, mut ys, mut slopes) = (zeros(), zeros(), Vec::new(), Vec::new());
        for (sample, x) in self.xs.iter().enumerate() {
            let run = |gradients: &mut [Layer<Dual>], direction: &[f64], seed: &dyn Fn(Dual) -> Dual| {
                let (input, mut found) =
                    (Vec::from_iter(x.iter().zip(direction).map(|(&x, &d)| Dual(x, d))), Vec::new());
                let mut pass = Pass {
                    layers: &self.layers,
                    gradients,
                    input: &input,
                    skipped: vec![Dual::default(); x.len()],
                };
                let d_x = pass.run(&self.steps(sample), &input, &mut |_, y| {
                    found = y.iter().map(|y| y.0).collect();
                    y.iter().map(|&y| seed(y)).collect()
                });
                (found, Vec::from_iter(d_x.into_iter().zip(pass.skipped).map(|(a, b)| a + b)))
            };
            // Either loss's gradient is the change in that of the outputs' sum, along the right direction and seed.
            let (y, d_x) = match (sits_out(sample), self.order) {
                (true, _) => (vec![0.0; self.outputs], vec![Dual::default(); x.len()]),
                (_, 2) => {
                    let (y, slope) = run(&mut unused, x, &|_| Dual(1.0, 0.0));
                    run(&mut gradients, &Vec::from_iter(slope.iter().map(|slope| slope.0)), &|_| {
                        Dual(1.0, y.iter().sum())
                    })
                }
                _ => run(&mut gradients, &vec![0.0; x.len()], &|y| Dual(1.0, y.0)),
            };
            ys.extend(y);
            slopes.extend(d_x.iter().map(|slope| SEED * slope.1));
        }
        let layers = gradients.iter().flat_map(|layer| {
            let weights = layer.iter().flat_map(|row| &row[..row.len() - 1]).map(|it| SEED * it.1).collect();
            [weights, layer.iter().map(|row| SEED * row[row.len() - 1].1).collect()]
        });
        [ys, slopes].into_iter().chain(layers).take(if self.order == 0 { 1 } else { usize::MAX }).collect()
    }

    fn found(&self, device: &Device, module: &Arc<dreamc_ir::Module>) -> Vec<Vec<f64>> {
        let (mut buffers, mut gradients) = (Vec::new(), Vec::new());
        for layer in &self.layers {
            let shape =
                LayerShape { inputs: layer[0].len() as u32 - 1, outputs: layer.len() as u32, packed: true };
            let mut packed = vec![0.0; shape.packed_len() as usize];
            for (row, weights) in (0..).zip(layer) {
                (0..)
                    .zip(weights)
                    .for_each(|(column, &weight)| packed[shape.index(row, column) as usize] = weight);
            }
            let own = [shape.inputs * shape.outputs, shape.outputs]
                .map(|len| upload(device, Scalar::F32, &vec![0.0; len as usize]));
            buffers.extend([upload(device, Scalar::F16, &packed)].into_iter().chain(own.clone()));
            gradients.extend(own);
        }
        let (xs, ys) =
            (self.xs.concat(), upload(device, Scalar::F16, &vec![0.0; self.xs.len() * self.outputs]));
        let slopes = upload(device, Scalar::F32, &vec![0.0; xs.len()]);
        let shader = module.shaders.iter().position(|shader| shader.name == "run").unwrap();
        let contract = dreamc_plan::Contract::of(module, &module.shaders[shader]).unwrap();
        for flat in [upload(device, Scalar::F32, &xs), ys.clone(), slopes.clone()] {
            buffers.push(flat.regrouped(module.shape(contract.buffers[buffers.len()].element)));
        }
        let (groups, values) =
            ([self.xs.len().div_ceil(self.group) as u32, 1, 1], vec![0; contract.layout.stride as usize]);
        device
            .submit(&[Work::Launch(Launch {
                module: module.clone(),
                shader,
                grid: Grid::Groups(groups),
                buffers,
                values,
            })])
            .unwrap();
        [ys, slopes].iter().chain(&gradients).map(download).collect()
    }

    fn check(&self, seed: u64, devices: &[(String, Device)]) {
        let (source, expected) = (self.source(), self.expected());
        let module = Arc::new(crate::support::compile(&source).module);
        for (name, device) in devices {
            for (part, (found, expected)) in self.found(device, &module).iter().zip(&expected).enumerate() {
                let scale = expected.iter().fold(0f64, |largest, value| largest.max(value.abs()));
                let wrong = found.iter().zip(expected).position(|(found, expected)| {
                    found.is_nan() || (found - expected).abs() > TOLERANCE * scale
                });
                if let Some(k) = wrong {
                    panic!(
                        "{source}\nseed {seed} on {name}: number {k} of result {part} is {:e}, not {:e}, of {scale:e}",
                        found[k], expected[k]
                    );
                }
            }
        }
    }
}

fn smooth(random: &mut Random) -> Activation {
    use Activation::*;
    random.pick(&[Tanh, Sine, Silu, Softplus, Phased])
}

fn expression(steps: &[Step], vector: String) -> String {
    steps.iter().fold(vector, |v, step| match step {
        Step::Layer(number) => format!("l{number}.apply({v})"),
        Step::Activate(Activation::Relu) => format!("{v}.relu()"),
        Step::Activate(Activation::Tanh) => format!("GpuMath.tanh({v})"),
        Step::Activate(Activation::Silu) => format!("GpuMath.silu({v})"),
        Step::Activate(own) => format!("{}({v})", format!("{own:?}").to_lowercase()),
        Step::Touch([to, first, second]) => format!("touch({v}, {to}, {first}, {second})"),
        Step::Scale(factor) => format!("({v} * {factor:?})"),
        Step::Skip => format!("{v}.concat(v0)"),
        Step::Residual(inner) => format!("({v} + {})", expression(inner, v.clone())),
    })
}

fn upload(device: &Device, scalar: Scalar, values: &[f64]) -> Buffer {
    let bytes = values.iter().flat_map(|&value| {
        Constant::float(scalar, value).bits.to_le_bytes().into_iter().take(scalar.bytes() as usize)
    });
    let buffer = device.allocate(&Shape::Scalar(scalar), values.len()).unwrap();
    buffer.write(0, values.len(), &Vec::from_iter(bytes)).unwrap();
    buffer
}

fn download(buffer: &Buffer) -> Vec<f64> {
    let scalar = buffer.element().leaves()[0].scalar;
    let mut bytes = vec![0; buffer.len() * scalar.bytes() as usize];
    buffer.read(0, buffer.len(), &mut bytes).unwrap();
    let bits = bytes
        .chunks(scalar.bytes() as usize)
        .map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    bits.map(|bits| Constant { item: scalar.into(), bits }.as_float().unwrap()).collect()
}

/// The machine's own devices. Where none is CUDA, one of three simulated ones too.
fn devices_for(seed: u64) -> Vec<(String, Device)> {
    let open = |&name: &&str| {
        let request = Request { device: Some(name), ..Request::default() };
        (name.to_owned(), Device::open(BackendKind::Auto, &request, &mut |_| {}).unwrap())
    };
    // Through WebGPU, a software driver takes minutes to compile all but the narrowest.
    let is_quick = |name: &&&str| **name != "webgpu" || seed.is_multiple_of(4) || super::runs_large_cases();
    let mut all: Vec<_> = devices().iter().filter(is_quick).map(open).collect();
    if !devices().contains(&"cuda") {
        let (architecture, kib) = [(90, 227), (80, 48), (80, 8)][seed as usize % 3];
        all.push((
            format!("sm_{architecture} with {kib} KiB"),
            simulated::device(dreamc_cuda::device_profile(architecture, kib << 10), false),
        ));
    }
    all
}

fn check(order: u32) {
    for seed in (setting("DREAM_SEED", 0)..).take(setting("DREAM_NETWORKS", 4) as usize) {
        let (widest, samples) = [(12, 600), (40, 70), (100, 40), (270, 10)][seed as usize % 4];
        let samples = if devices().contains(&"cuda") { samples + 600 } else { samples };
        Network::random(3 * seed + u64::from(order), widest, order, samples).check(seed, &devices_for(seed));
    }
}

#[test]
fn values() {
    check(0);
}

#[test]
fn gradients() {
    check(1);
}

/// In so little workgroup memory the widest matrix passes through a window, and the others through registers.
#[test]
fn gradients_of_wide_layers_with_a_graphics_driver() {
    let random = &mut Random::new(0);
    let mut network = Network::of_inputs(random, 40, 1, 300);
    let mut width = network.inputs;
    for next in [203, 40, network.outputs] {
        let steps = [network.layer(random, width, next), Step::Activate(smooth(random))];
        network.parts.extend(steps.map(|step| (Part::Step(step), next)));
        width = next;
    }
    let profile = Profile { optimizer: Optimizer::Restrained, ..dreamc_cuda::device_profile(80, 16 << 10) };
    network.check(0, &[("a simulated GPU".into(), simulated::device(profile, false))]);
}

#[test]
fn gradients_of_gradients() {
    check(2);
}
