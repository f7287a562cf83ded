//! ONNX models from the command line, Dream and Rust. The tests of their operators are in Python, beside ONNX's own.

use crate::library::covered_members;
use crate::support::{
    Output, Random, Scratch, assert_prints_with, devices, gpu_devices, repository, setting,
};
use dreamc::{Device, DeviceOptions, ErrorKind, OnnxModel, OnnxValue};
use dreamc_formats::npz::Archive;
use dreamc_formats::{Element, NamedTensors};
use std::collections::BTreeSet;
use std::path::PathBuf;

const PROGRAM: &str = include_str!("models.dream");

fn fixture(name: &str) -> PathBuf {
    repository("tests/onnx/fixtures").join(name)
}

/// Runs a model on `x = [[0.1, 0.2], [0.3, 0.4]]`.
fn infer(scratch: &Scratch, model: &str, options: &[&str]) -> Output {
    let input = format!("x={}", fixture("x.npy").display());
    Output::of(scratch.command().arg("infer").arg(fixture(model)).args(["--input", &input]).args(options))
}

fn open(name: &str) -> Device {
    Device::open(&DeviceOptions::default().device(name)).unwrap()
}

#[test]
fn the_smallest_product_has_its_known_bits() {
    for device in devices() {
        let scratch = Scratch::empty();
        infer(&scratch, "square.onnx", &["--device", device, "--exact", "-o", "out.npz"]).success();
        let y = Archive::read(&std::fs::read(scratch.path("out.npz")).unwrap()).unwrap().tensor("y").unwrap();
        let mut bits = [0u32; 4];
        y.convert(Element::F32, bytemuck::cast_slice_mut(&mut bits)).unwrap();
        assert_eq!((y.element(), y.shape()), (Element::F32, &[2, 2][..]));
        assert!(
            matches!(bits, [0x3D8F5C29, 0x3DCCCCCE | 0x3DCCCCCD, 0x3E19999A, 0x3E6147AF]),
            "{device}: {bits:X?}"
        );
    }
}

#[test]
fn a_profile_says_where_each_node_ran() {
    for device in gpu_devices() {
        let scratch = Scratch::empty();
        let shown = infer(&scratch, "layer.onnx", &["--device", device, "--profile", "nodes.json"]).success();
        assert_eq!(shown, "y: float32 [2, 3]\ntotals: float32 [2]\n");
        let json: serde_json::Value =
            serde_json::from_slice(&std::fs::read(scratch.path("nodes.json")).unwrap()).unwrap();
        let node =
            |name: &str| json["nodes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        for name in ["product", "total"] {
            assert!(node(name)["device"] == *device && node(name)["ms"].as_f64().is_some(), "{json:#}");
        }
        for name in ["bias", "activation"] {
            assert_eq!(
                (&node(name)["shaders"], &node(name)["remark"]),
                (&node("product")["shaders"], &"fused".into())
            );
        }
        assert_ne!(node("total")["shaders"], node("product")["shaders"]);
        assert!(node("size")["device"].is_null() && node("view")["device"].is_null(), "{json:#}");
    }
    let table = infer(&Scratch::empty(), "layer.onnx", &["--device", "cpu", "--profile"]).stderr;
    assert!(
        table.lines().any(|line| line.split_whitespace().take(3).eq(["total", "ReduceSum", "cpu"])),
        "{table}"
    );
}

#[test]
fn a_checked_run_names_the_first_nan() {
    infer(&Scratch::empty(), "root.onnx", &["--device", "cpu"]).success();
    let message = infer(&Scratch::empty(), "root.onnx", &["--device", "cpu", "--checked"]).failure();
    assert!(message.contains("`root` (Sqrt)") && !message.contains("product"), "{message}");
}

#[test]
fn mistakes_on_the_command_line_are_named() {
    let scratch = Scratch::empty();
    scratch.write("model.onnx", std::fs::read(fixture("layer.onnx")).unwrap());
    scratch.write("x.npy", std::fs::read(fixture("x.npy")).unwrap());
    scratch.write("cube.npy", std::fs::read(repository("tests/files/fixtures/f32.npy")).unwrap());
    scratch.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\n");
    let cases = [
        ("model.onnx", "the input `x` is missing; it should be float32 of the shape [batch, 2]"),
        (
            "model.onnx -i x=cube.npy",
            "should be float32 of the shape [batch, 2], but has the shape [2, 3, 4]",
        ),
        ("model.onnx -i z=x.npy", "there is no input `z`, only `x`"),
        ("model.onnx -i x.npy", "should be a name and a file"),
        ("model.onnx -i x=x.npy -i x=x.npy", "`x` is given twice"),
        ("model.onnx -i x=model.onnx", "cannot read `model.onnx` as `x`"),
        ("model.onnx -i x=x.npy -o model.onnx", "must end in `.npz`"),
        ("model.onnx -i x=x.npy --profile x.npy", "must end in `.json`"),
        ("x.npy", "it is no ONNX model"),
        ("pointer.onnx", "git lfs pull"),
    ];
    for (arguments, cause) in cases {
        let message =
            Output::of(scratch.command().args(["infer", "--device", "cpu"]).args(arguments.split(' ')))
                .failure();
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn dream_runs_a_model_on_a_tape() {
    for device in devices() {
        assert_prints_with(PROGRAM, device, &[("MODEL", fixture("layer.onnx").to_str().unwrap())]);
    }
}

#[test]
fn rust_runs_a_model_on_a_tape() {
    let device = open("cpu");
    let model = OnnxModel::load(&device, fixture("layer.onnx")).unwrap();
    let names = model.input_names().chain(model.output_names()).chain(model.weight_names());
    assert_eq!(Vec::from_iter(names), ["x", "y", "totals", "w", "b", "last"]);
    let (x, b) = (
        device.buffer_from(&[1.0f32, 0.0, 2.0, 1.0]).unwrap(),
        model.weight("b").unwrap().buffer::<f32>().unwrap(),
    );
    let tape = device.tape().unwrap();
    let (d_x, d_b) = (tape.watch(&x).unwrap(), tape.watch(&b).unwrap());
    let outputs = model.run([("x", OnnxValue::new(&x, &[2, 2]).unwrap())]).unwrap();
    let y = outputs["y"].buffer::<f32>().unwrap();
    tape.backward(&y).unwrap();
    assert_eq!((outputs["y"].shape(), y.read().unwrap()), (&[2, 3][..], vec![1.5, 2.0, 2.0, 0.0, 9.0, 0.0]));
    assert_eq!((d_x.read().unwrap(), d_b.read().unwrap()), (vec![6.0, -5.0, 2.0, 5.0], vec![1.0, 2.0, 1.0]));

    let foreign = OnnxValue::new(&open("cpu").buffer_from(&[0.0f32; 2]).unwrap(), &[1, 2]).unwrap();
    assert_eq!(model.run([("x", foreign)]).unwrap_err().kind(), ErrorKind::WrongDevice);
    assert!(outputs["y"].buffer::<i32>().is_err() && OnnxValue::new(&x, &[usize::MAX, 2]).is_err());
}

/// All are loaded, and the first few that load are run.
#[test]
fn a_damaged_file_gives_a_result_or_an_error_of_the_user_s() {
    let (scratch, device, whole) =
        (Scratch::empty(), open("cpu"), std::fs::read(fixture("kinds.onnx")).unwrap());
    let x = OnnxValue::new(&device.buffer_from(&[1.0f32, -2.0]).unwrap(), &[1, 2]).unwrap();
    let run = |model: OnnxModel| {
        model.run([("x", x.clone())])?.remove("y").map(|y| y.buffer::<f32>()?.read()).transpose()
    };
    // The kernel [1, 2] over [0, 1, -2, 0] gives [2, -3, -2].
    assert_eq!(run(OnnxModel::load(&device, fixture("kinds.onnx")).unwrap()).unwrap(), Some(vec![-1.0, 2.0]));
    let (files, mut refused) = (setting("DREAM_DAMAGED_MODELS", 2000), 0);
    for seed in 0..files {
        let (mut random, mut bytes) = (Random::new(seed), whole.clone());
        for _ in 0..=random.below(2) {
            let at = random.below(bytes.len());
            match random.below(8) {
                0 => bytes.truncate(at + 1),
                1 => drop(bytes.splice(at..=at, [0xFF; 9].into_iter().chain([1]))),
                2 => bytes[at] = random.below(256) as u8,
                _ => bytes[at] ^= 1 << random.below(7),
            }
        }
        scratch.write("model.onnx", bytes);
        let model = OnnxModel::load(&device, scratch.path("model.onnx"));
        refused += u64::from(model.is_err());
        if let Err(error) = model.and_then(|model| if seed < files / 25 { run(model) } else { Ok(None) }) {
            assert!(!error.to_string().contains("internal error"), "seed {seed}: {error}");
        }
    }
    assert!((files / 2..files).contains(&refused), "{refused} of {files} were refused");
}

#[test]
fn the_manual_has_every_member_and_operator() {
    assert_eq!(covered_members(|path| path.contains("onnx/model"), PROGRAM, "docs/onnx.md"), 9);
    let manual = std::fs::read_to_string(repository("docs/onnx.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Operators")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|')).skip(2);
    let listed =
        BTreeSet::from_iter(rows.flat_map(|row| row.split('|').nth(2).unwrap().split(',').map(str::trim)));
    assert_eq!(listed, BTreeSet::from_iter(dreamc_onnx::operator_names()));
}
