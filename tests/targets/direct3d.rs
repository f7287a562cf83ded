//! HLSL, which is compiled here but never run.

use super::{assert_plans_work, built_for, guide};
use crate::support::{Output, Scratch, leave_out, repository};
use dreamc_targets::Format;
use std::process::Command;

#[test]
fn hlsl() {
    for shader in guide(Format::Hlsl) {
        let (name, code) = (format!("{}_hlsl", shader.name), shader.passes[0].text().unwrap());
        for binding in shader.reflection["passes"][0]["bindings"].as_array().unwrap() {
            let (name, register) = (&binding["source"]["parameter"], &binding["register"]);
            let declaration =
                format!(" {} : register({});", name.as_str().unwrap(), register.as_str().unwrap());
            assert!(code.contains(&declaration), "no{declaration} in {code}");
        }
        insta::assert_snapshot!(name, code);
    }
}

#[test]
fn reflection() {
    insta::assert_snapshot!(format!("{:#}", guide(Format::Hlsl)[2].reflection["passes"]));
}

#[test]
fn slang_compiles_the_hlsl() {
    let slang = |files: &[std::path::PathBuf]| {
        let python = std::env::var_os("DREAM_SLANG_PYTHON").unwrap_or("python3".into());
        Output::unchecked(Command::new(python).arg(repository("tests/targets/slang.py")).args(files))
    };
    let scratch = Scratch::empty();
    scratch.write("wrong.hlsl", "[numthreads(1, 1, 1)] void main() { missing(); }");
    let control = slang(&[scratch.path("wrong.hlsl")]);
    if control.stderr.contains("slangpy is not installed") {
        return leave_out("compiling HLSL", "dx12", &control.stderr);
    }
    assert!(control.failure().contains("missing"));

    let mut files = Vec::new();
    for (name, shader) in built_for(&dreamc_targets::Devices::all(Format::Hlsl)) {
        let file = name.replace(|c: char| !c.is_alphanumeric(), "_") + ".hlsl";
        scratch.write(&file, &shader.passes[0].bytes);
        files.push(scratch.path(file));
    }
    slang(&files).success();
}

#[test]
fn its_plans_give_the_right_results() {
    assert_plans_work(
        "dx12",
        &["tests/devices/sums/addresses.dream", "tests/cooperative/programs/matrices.dream"],
    );
}
