//! A build holds every shader that its program reaches.

use super::host::{list, reflection};
use crate::support::Scratch;
use dreamc::{Features, Program, Target};
use serde_json::{Value, json};

fn shaders_in(scratch: &Scratch, folder: &str) -> Vec<String> {
    let files = scratch.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> =
        files.filter_map(|name| Some(name.to_str()?.strip_suffix(".json")?.into())).collect();
    names.sort();
    names
}

#[test]
fn the_command_and_the_crate_reach_the_same_shaders() {
    let source = include_str!("../browser/training.dream");
    let (scratch, program) =
        (Scratch::with_main(source), Program::from_source("main.dream", source).unwrap());
    scratch
        .dreamc(&["build", "main.dream", "--target", "spirv", "--features", "float_atomics", "-o", "out"])
        .success();
    let (translations, warnings) =
        program.translate(Target::SpirV, &"float_atomics".parse().unwrap()).unwrap();
    assert!(warnings.is_empty());
    for translation in &translations {
        let read = |file: &str| std::fs::read(scratch.path("out").join(file)).unwrap();
        assert!(read(&format!("{}.json", translation.name())) == translation.reflection().as_bytes());
        assert!(translation.passes().iter().all(|pass| read(pass.file()) == pass.bytes()));
    }
    let names = shaders_in(&scratch, "out");
    assert_eq!(names.len(), translations.len());
    insta::assert_snapshot!(names.join("\n"));
    assert!(program.translate(Target::Wgsl, &"float_atomics".parse().unwrap()).is_err());
    assert!("float_atomic".parse::<Features>().is_err());
}

#[test]
fn reflection_says_which_buffer_of_a_reverse_is_which() {
    let scratch = Scratch::with_main(
        "import system.gpu;
        @differentiable @compute(8)
        fun place(@readonly xs: GpuBuffer<float>, @no_diff @readonly fixed: GpuBuffer<float>, log: GpuBuffer<int>, ys: GpuBuffer<float>) {
            let x = xs[global_id().y * 8 + global_id().x];
            ys[GpuAtomic.add(log, 0, 1)] = x * x * fixed[0];
        }",
    );
    scratch.dreamc(&["build", "main.dream", "--target", "wgsl", "-o", "out"]).success();
    let [forward, reverse, logging] =
        ["", ".reverse", ".logging"].map(|it| reflection(&scratch.path("out"), &format!("place{it}")));
    let roles = |shader: &Value| {
        let role = |it: &Value| {
            json!([it["name"], it["role"], it.get("saved").or(it.get("of")).or(it.get("words_per_thread"))])
        };
        list(&shader["parameters"]).iter().map(role).collect::<Value>()
    };
    let expected = json!([
        ["xs", "primal", true],
        ["fixed", "primal", true],
        ["log", "primal", false],
        ["ys", "primal", false],
        ["xs.gradients", "gradients", "xs"],
        ["ys.gradients", "gradients", "ys"],
        ["log_", "log", 1],
    ]);
    assert_eq!((roles(&reverse), &roles(&logging)[4]), (expected.clone(), &expected[6]));
    assert_eq!([&forward["reverse"], &reverse["logging"]], ["place.reverse", "place.logging"]);
    assert_eq!([&reverse["reverse_of"], &logging["logging_of"]], ["place"; 2]);
    assert_eq!(reverse["axes"], json!([true, true, false]));
    assert_eq!(reverse["equal_lengths"], json!([["xs", "xs.gradients"], ["ys", "ys.gradients"]]));
}

#[test]
fn what_a_host_may_not_need_is_left_out_with_a_warning() {
    let scratch = Scratch::with_main(
        "import system.gpu;
@differentiable @compute(64)
fun turn(xs: GpuBuffer<float>) {
    let cells = workgroup_array<float>(6000);
    cells[local_index()] = xs[local_index()];
    workgroup_barrier();
    xs[local_index()] = cells[63 - local_index()] * cells[0];
}
fun add_up(encoder: GpuCommandEncoder, xs: GpuBuffer<double>): Result<Unit, GpuError> { return encoder.sum(xs, xs); }",
    );
    let output = scratch.dreamc(&["build", "main.dream", "--target", "msl", "-o", "out"]);
    assert_eq!((output.status, shaders_in(&scratch, "out")), (0, vec!["turn".into()]), "{output:?}");
    assert!(reflection(&scratch.path("out"), "turn")["reverse"].is_null());
    insta::assert_snapshot!(output.stderr);
}
