//! Builds that another host runs from their reflection and the manual alone.

use super::host::{Host, list, number, reflection};
use crate::support::{Scratch, repository};
use dreamc::f16;

const INPUTS: usize = 16;
const OUTPUTS: usize = 24;
const SAMPLES: usize = 160;

const LAYER: &str = "
import system.gpu;
import system.gpu.nn;

@differentiable
@compute(32)
fun apply(
    @coop_shape(16, 24) layer: GpuMlpWeights<float16>,
    @no_diff @readonly @coop_shape(16) xs: GpuBuffer<GpuCoopVec<float16>>,
    @coop_shape(24) ys: GpuBuffer<GpuCoopVec<float16>>
): void {
    ys[global_id().x] = layer.apply(xs[global_id().x]);
}

async fun train(adam: GpuOptimizer, @coop_shape(16, 24) layer: GpuMlpWeights<float16>): Result<Unit, GpuError> {
    adam.add(layer)?;
    return adam.step().await;
}";

/// Eighths from -1 to 1, whose products and short sums a `float16` holds exactly.
fn eighths(count: usize, seed: usize) -> Vec<f64> {
    (0..count).map(|k| ((k * k * seed + k * 7 + seed) % 17) as f64 / 8.0 - 1.0).collect()
}

fn halves(values: &[f64]) -> Vec<u16> {
    values.iter().map(|&value| f16::from_f64(value).to_bits()).collect()
}

fn singles(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

#[track_caller]
fn assert_close<T: Into<f64>>(found: impl IntoIterator<Item = T>, expected: &[f64], tolerance: f64) {
    let found: Vec<f64> = found.into_iter().map(Into::into).collect();
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= tolerance;
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?}\n{expected:?}"
    );
}

/// Those of the Vulkan device that the host can use.
fn device_features() -> String {
    let all = Scratch::empty().dreamc(&["devices", "--features", "vulkan"]).success();
    all.trim().split(',').filter(|word| Host::can_use(word)).collect::<Vec<_>>().join(",")
}

#[test]
fn a_layer_is_applied_reversed_and_trained_with_the_devices_features() {
    let Some(host) = Host::open() else { return };
    let features = device_features();
    assert_trains(&host, &features);
    // A build for a range of sizes serves each of them.
    if features.contains("subgroups=8,") {
        assert_trains(&host, &features.replace("subgroups=8,", "subgroups=4-32,"));
    }
}

fn assert_trains(host: &Host, features: &str) {
    let scratch = Scratch::with_main(LAYER);
    let out = scratch.path("out");
    scratch
        .dreamc(&["build", "main.dream", "--target", "spirv", "--features", features, "-o", "out"])
        .success();
    let about = reflection(&out, "apply");
    let reverse = about["reverse"].as_str().unwrap();
    for feature in ["cooperative_matrices", "float_atomics"] {
        let is_used = list(&reflection(&out, reverse)["features"]).contains(&feature.into());
        assert_eq!(is_used, features.contains(feature), "{feature} of {features}");
    }

    // A row has its weights and then its bias.
    let (mut cells, xs) = (eighths(OUTPUTS * (INPUTS + 1), 3), eighths(SAMPLES * INPUTS, 5));
    let input =
        |sample: usize, column: usize| if column < INPUTS { xs[sample * INPUTS + column] } else { 1.0 };
    let [width, stride] =
        ["panel_width", "panel_stride"].map(|it| number(&about["parameters"][0]["layer"][it]) as usize);
    let pack = |cells: &[f64]| {
        let mut packed = vec![0.0; number(&about["parameters"][0]["length"]) as usize];
        for (k, &cell) in cells.iter().enumerate() {
            let (row, column) = (k / (INPUTS + 1), k % (INPUTS + 1));
            packed[column / width * stride + row * width + column % width] = cell;
        }
        packed
    };
    let (layer, inputs) = (host.buffer(&halves(&pack(&cells))), host.buffer(&halves(&xs)));
    let (ys, threads) = (host.buffer(&[0u16; SAMPLES * OUTPUTS]), [SAMPLES as u64, 1, 1]);
    host.dispatch(&out, "apply", threads, &[&layer, &inputs, &ys], &[]);
    let output =
        |k: usize| (0..=INPUTS).map(|j| cells[k % OUTPUTS * (INPUTS + 1) + j] * input(k / OUTPUTS, j)).sum();
    assert_close(
        host.read(&ys).into_iter().map(f16::from_bits),
        &Vec::from_iter((0..SAMPLES * OUTPUTS).map(output)),
        0.0,
    );

    let (overflowed, tallies) = (host.floats(1), host.floats(10));
    let groups = [(INPUTS, 0), (1, INPUTS)]
        .map(|(columns, first)| (columns, first, [(); 4].map(|()| host.floats(OUTPUTS * columns))));
    let mut moments = vec![(0.0, 0.0); cells.len()];
    for step in 1..=3 {
        let seeds = eighths(SAMPLES * OUTPUTS, 10 + step);
        let d_ys = host.buffer(&singles(&seeds));
        host.dispatch(
            &out,
            reverse,
            threads,
            &[&layer, &inputs, &ys, &groups[0].2[0], &groups[1].2[0], &d_ys],
            &[],
        );
        let slope = |k: usize| {
            (0..SAMPLES).map(|s| seeds[s * OUTPUTS + k / (INPUTS + 1)] * input(s, k % (INPUTS + 1))).sum()
        };
        let slopes: Vec<f64> = (0..cells.len()).map(slope).collect();
        let weights = slopes.chunks(INPUTS + 1).flat_map(|row| &row[..INPUTS]).copied();
        assert_close(host.read::<f32>(&groups[0].2[0]), &Vec::from_iter(weights), 0.0);
        assert_close(host.read::<f32>(&d_ys), &vec![0.0; seeds.len()], 0.0);

        let largest = f32::MAX.into();
        let rule = [
            ("rule.is_adam", 1.0),
            ("rule.rate", 0.125),
            ("rule.first_keep", 0.9),
            ("rule.first_take", 0.1),
            ("rule.second_keep", 0.99),
            ("rule.second_take", 0.01),
            ("rule.epsilon", 1e-8),
            ("rule.weight_decay", 0.0),
            ("rule.clip_norm", largest),
            ("rule.clip_value", largest),
        ];
        let nothing = host.floats(0);
        for (number, (columns, _, [gradients, ..])) in groups.iter().enumerate() {
            let (threads, scalars) =
                ([(OUTPUTS * columns) as u64, 1, 1], [&rule[..], &[("group", number as f64)]].concat());
            host.dispatch(
                &out,
                "system_find_overflow",
                threads,
                &[gradients, &nothing, &overflowed],
                &scalars,
            );
        }
        host.dispatch(&out, "system_count_step", [1; 3], &[&overflowed, &tallies, &nothing, &nothing], &rule);
        for &(columns, first, [ref gradients, ref masters, ref firsts, ref seconds]) in &groups {
            let placement = [
                ("placement.rows", OUTPUTS),
                ("placement.columns", columns),
                ("placement.first_column", first),
            ];
            let scalars = [&rule[..], &placement.map(|(path, count)| (path, count as f64))].concat();
            let buffers = [&layer, gradients, masters, firsts, seconds, &tallies, &nothing];
            host.dispatch(
                &out,
                "system_update_values_float16_0",
                [(OUTPUTS * columns) as u64, 1, 1],
                &buffers,
                &scalars,
            );
        }
        for ((cell, (mean, square)), slope) in cells.iter_mut().zip(&mut moments).zip(slopes) {
            (*mean, *square) = (0.9 * *mean + 0.1 * slope, 0.99 * *square + 0.01 * slope * slope);
            let size = f64::sqrt(*square / (1.0 - 0.99f64.powi(step as i32))) + 1e-8;
            *cell -= 0.125 * *mean / (1.0 - 0.9f64.powi(step as i32)) / size;
        }
        // Half a step of a `float16` below 2, and a little for the `float`s.
        assert_close(host.read(&layer).into_iter().map(f16::from_bits), &pack(&cells), 5e-4);
    }
}

#[test]
fn a_build_for_another_device_is_refused_by_its_reflection() {
    let Some(host) = Host::open() else { return };
    let scratch = Scratch::with_main(LAYER);
    let features = device_features();
    // Only lavapipe's are known here.
    if !features.contains("subgroups=8,cooperative_matrices=8") {
        return;
    }
    for (own, other, unmet) in [
        ("subgroups=8", "subgroups=32", "subgroup_sizes"),
        ("subgroups=8,cooperative_matrices=8", "subgroups=8-32,cooperative_matrices=16", "tile_side"),
        ("software_driver", "", "software_driver"),
    ] {
        let features = features.replace(own, other);
        scratch
            .dreamc(&["build", "main.dream", "--target", "spirv", "--features", &features, "-o", "out"])
            .success();
        assert_eq!(host.unmet(&reflection(&scratch.path("out"), "apply")).as_deref(), Some(unmet));
    }
}

#[test]
fn a_matrix_product_runs_as_the_manual_says() {
    let Some(host) = Host::open() else { return };
    let scratch = Scratch::with_main(
        "import system.gpu; import system.gpu.nn;
        fun multiply(encoder: GpuCommandEncoder, x: GpuBuffer<float>): Result<Unit, GpuError> {
            return encoder.gemm(x, x, x, 1, 1, 1);
        }",
    );
    scratch.dreamc(&["build", "main.dream", "--target", "spirv", "-o", "out"]).success();
    let (m, n, k) = (70, 9, 21);
    let (a, b, c) = (eighths(m * k, 2), eighths(n * k, 3), host.floats(m * n));
    let sizes = [("gemm.m", m), ("gemm.n", n), ("gemm.k", k), ("gemm.slice_terms", k)];
    let of_a = [("gemm.a.lines", m), ("gemm.a.width", k), ("gemm.a.is_transposed", 0)];
    let of_b = [("gemm.b.lines", n), ("gemm.b.width", k), ("gemm.b.is_transposed", 1)];
    let scalars =
        Vec::from_iter(sizes.iter().chain(&of_a).chain(&of_b).map(|&(path, value)| (path, value as f64)));
    let (threads, factors) = (
        [128 * n.div_ceil(64) as u64, m.div_ceil(64) as u64, 1],
        [&a, &b].map(|it| host.buffer(&singles(it))),
    );
    host.dispatch(
        &scratch.path("out"),
        "system_gemm_staged_float_float",
        threads,
        &[&factors[0], &factors[1], &c],
        &scalars,
    );
    let cell = |cell: usize| (0..k).map(|term| a[cell / n * k + term] * b[cell % n * k + term]).sum();
    assert_close(host.read::<f32>(&c), &Vec::from_iter((0..m * n).map(cell)), 0.0);
}

/// The files are as dreamc 0.1.0 wrote them, and must never be written anew. `scale` sets each moment to a body's place
/// times its mass times a factor, with a thread for each cell of a table.
#[test]
fn what_the_first_release_wrote_still_runs() {
    let Some(host) = Host::open() else { return };
    let (width, height) = (40, 16);
    let bodies = eighths(8 * width * height, 3);
    let (given, moments) = (host.buffer(&singles(&bodies)), host.floats(4 * width * height));
    let (threads, scalars) = ([width as u64, height as u64, 1], [("factor", 3.0), ("width", width as f64)]);
    host.dispatch(&repository("tests/targets/release"), "scale", threads, &[&given, &moments], &scalars);
    let expected =
        bodies.chunks(8).flat_map(|body| [body[4], body[5], body[6], 0.0].map(|at| at * body[0] * 3.0));
    assert_close(host.read::<f32>(&moments), &Vec::from_iter(expected), 0.0);
}
