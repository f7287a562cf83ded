//! `--weights`: what becomes constants, what is packed, and what is refused.

use super::callers::{Caller, assert_close};
use crate::support::Scratch;
use serde_json::{Value, json};

fn reflection(scratch: &Scratch, file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(scratch.path(file)).unwrap()).unwrap()
}

#[test]
fn each_kind_gives_what_dream_computes() {
    let mut caller = Caller::new();
    let flags = ["--weights", "model.safetensors", "--binding", "2"];
    caller.add("model", include_str!("model.dream"), &flags);
    let expected = caller.printed_by("model");
    caller
        .scratch
        .dreamc(&[&["build", "model.dream", "--target", "glsl", "-o", "."], &flags[..]].concat())
        .success();
    let (described, packed) = (
        reflection(&caller.scratch, "model.exports.json"),
        std::fs::read(caller.scratch.path("model.bin")).unwrap(),
    );

    let weights = described["weights"].as_array().unwrap();
    let stored = |way: &str| {
        Vec::from_iter(
            weights.iter().filter(|it| it["stored"] == way).map(|it| it["parameter"].as_str().unwrap()),
        )
    };
    assert_eq!(stored("packed"), ["table", "network.hidden[0]", "network.hidden[1]", "probes", "latent"]);
    assert_eq!(
        stored("constants"),
        ["grid", "network.first", "network.last", "network.gain", "few", "latent.layout", "tint"]
    );
    assert_eq!(described["packed"], json!({ "file": "model.bin", "bytes": packed.len() }));
    assert_eq!(
        described["bindings"],
        json!([{ "name": "model_weights", "group": 1, "binding": 2, "source": { "file": "model.bin" } }])
    );
    // The last probe's `at.x`, found by reflection alone.
    let probes = weights.iter().find(|it| it["parameter"] == "probes").unwrap();
    let last = probes["offset"].as_u64().unwrap() + 19 * probes["contents"]["stride"].as_u64().unwrap();
    assert_eq!(packed[last as usize..][..4], 19f32.to_le_bytes());

    caller.bind(2, &packed);
    let call =
        |target: &str| format!("results[k] = probe(k{});", if target == "cuda" { ", buffer2" } else { "" });
    caller.each(expected.len(), call, |target, found| assert_close(target, found, &expected, 2e-3));
}

/// A file of `float`s that count up from 1.
fn safetensors(tensors: &[(&str, &[usize])]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, shape) in tensors {
        let start = data.len();
        data.extend((1..=shape.iter().product()).flat_map(|k: usize| (k as f32).to_le_bytes()));
        header[name] = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, data.len()] });
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

const SMALL: &str = "import system.gpu;
struct Model(@coop_shape(2, 2) layers: [GpuMlpWeights<float>; 1]);
@export
fun shade(model: Model, lights: GpuBuffer<GpuVec2>, k: int): float {
    return model.layers[0].apply(GpuCoopVec.from([lights[0].x, lights[0].y]))[k];
}
";
const WEIGHT: (&str, &[usize]) = ("layers.0.weight", &[2, 2]);
const BIAS: (&str, &[usize]) = ("layers.0.bias", &[2]);

#[test]
fn a_state_dict_serves_beside_a_buffer_of_the_callers() {
    let mut caller = Caller::new();
    caller.scratch.write("state.safetensors", safetensors(&[WEIGHT, BIAS]));
    caller.add("small", SMALL, &["--weights", "state.safetensors", "--input", "lights"]);
    caller.bind(0, bytemuck::cast_slice(&[10f32, 100.0]));
    let call = |target: &str| {
        format!("results[k] = shade({}k);", if target == "cuda" { "buffer0, 1, " } else { "" })
    };
    caller.each(2, call, |target, found| assert_close(target, found, &[211.0, 432.0], 0.0));
    assert!(!caller.scratch.path("wgsl/small.bin").exists());
}

#[test]
fn what_does_not_fit_is_named() {
    let lights: (&str, &[usize]) = ("lights", &[3, 2]);
    let grid = "import system.gpu; import system.gpu.nn;
        @export fun f(grid: GpuHashGrid<1, 1, 2>, table: GpuBuffer<float>): float { return grid.sample(table, 0.5)[0]; }";
    let levels = ["grid.levels.cells", "grid.levels.first_entry", "grid.levels.mask", "grid.entry_count"]
        .map(|name| (name, &[1][..]));
    let cases = [
        (
            SMALL,
            safetensors(&[WEIGHT, lights]),
            "cannot read `layers.0.bias` from the weights: there is no such tensor, only",
        ),
        (SMALL, safetensors(&[("fc.weight", &[2, 2]), lights]), "cannot read `model.layers.0.weight`"),
        (SMALL, safetensors(&[WEIGHT, BIAS]), "pass `--input lights`"),
        (
            SMALL,
            safetensors(&[(WEIGHT.0, &[4]), BIAS, lights]),
            "`layers.0.weight` has the shape [4], but the layer needs [2, 2]",
        ),
        (
            SMALL,
            safetensors(&[WEIGHT, BIAS, ("lights", &[2, 3])]),
            "`lights` has the shape [2, 3], but it must end in [2]",
        ),
        (
            SMALL,
            safetensors(&[WEIGHT, BIAS, lights, ("layers.1.bias", &[2])]),
            "the weights have the layers `layers.0`, `layers.1`, but the function takes 1",
        ),
        (
            SMALL,
            b"PK\x03\x04".into(),
            "cannot read `weights`: it is not a safetensors file: it is a zip archive",
        ),
        (
            grid,
            safetensors(&[&levels[..], &[("table", &[3])]].concat()),
            "a table of 2 values, but `table` has 3",
        ),
        (grid, safetensors(&[("table", &[2])]), "cannot read `grid.levels.cells`"),
        (
            "import system.gpu; @compute(1) fun f(): void {}",
            safetensors(&[]),
            "has no `@export` function to take the weights",
        ),
    ];
    for (source, file, expected) in cases {
        let scratch = Scratch::with_main(source);
        scratch.write("weights", file);
        let said = scratch
            .dreamc(&["build", "main.dream", "--target", "wgsl", "--weights", "weights", "-o", "out"])
            .failure();
        assert!(said.contains(expected) && !scratch.path("out").exists(), "{said}");
    }
}

#[test]
fn a_sequential_fills_its_layers_in_order_and_long_arrays_are_packed() {
    let source = "import system.gpu;
        struct Net(@coop_shape(1, 2) first: GpuMlpWeights<float>, @coop_shape(2, 1) last: GpuMlpWeights<float>);
        @export
        fun shade(net: Net, ramp: [GpuVec2; 2000], k: int): float {
            return net.last.apply(net.first.apply(GpuCoopVec.from([ramp[1000 * k].y])))[0];
        }";
    let tensors: [(&str, &[usize]); 5] = [
        ("2.weight", &[2, 1]),
        ("2.bias", &[2]),
        ("10.weight", &[1, 2]),
        ("10.bias", &[1]),
        ("ramp", &[2000, 2]),
    ];
    let (mut caller, flags) = (Caller::new(), ["--weights", "net.safetensors"]);
    caller.scratch.write(flags[1], safetensors(&tensors));
    caller.add("net", source, &flags);
    caller
        .scratch
        .dreamc(&[&["build", "net.dream", "--target", "wgsl", "-o", "."], &flags[..]].concat())
        .success();
    assert!(std::fs::metadata(caller.scratch.path("net.wgsl")).unwrap().len() < 2000);
    caller.bind(0, &std::fs::read(caller.scratch.path("net.bin")).unwrap());
    let call =
        |target: &str| format!("results[k] = shade(k{});", if target == "cuda" { ", buffer0" } else { "" });
    // The network is 5 x + 6, and a read past the ramp gives 0.
    caller.each(3, call, |target, found| assert_close(target, found, &[16.0, 10016.0, 6.0], 0.0));
}

#[test]
fn reflection_says_where_a_long_array_went() {
    for (scalar, stored) in [("float", "packed"), ("double", "constants")] {
        let source =
            format!("@export fun at(ramp: [{scalar}; 2000], k: int): {scalar} {{ return ramp[k]; }}");
        let scratch = Scratch::with_main(&source);
        scratch.write("weights", safetensors(&[("ramp", &[2000])]));
        scratch
            .dreamc(&["build", "main.dream", "--target", "cuda", "--weights", "weights", "-o", "."])
            .success();
        assert_eq!(reflection(&scratch, "main.exports.json")["weights"][0]["stored"], stored);
        assert_eq!(scratch.path("main.bin").exists(), stored == "packed");
    }
}
