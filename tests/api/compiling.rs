//! Diagnostics as data, code for a graphics API, and generated Rust.

use crate::support::{Scratch, repository};
use dreamc::{Program, Severity, Target};

/// Set `UPDATE_GENERATED` to write the file anew.
#[test]
fn the_generated_rust_is_current() {
    let program = Program::from_source("shaders.dream", include_str!("shaders.dream")).unwrap();
    let (text, path) = (dreamc::build::bindings(&program), repository("tests/api/shaders.generated.rs"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert_eq!(text, std::fs::read_to_string(path).unwrap());
}

#[test]
fn diagnostics_name_the_imported_file_and_the_place() {
    let scratch = Scratch::with_main("import parts.wheel;");
    scratch.write("parts/wheel.dream", "public fun turn(angle: float): float {\n    return angel;\n}\n");
    let error = Program::from_path(scratch.path("main.dream")).unwrap_err();
    let found = error.diagnostics().iter().find(|found| found.severity == Severity::Error).unwrap();
    let label = &found.labels[0];
    assert!(label.file.ends_with("wheel.dream") && found.help.as_ref().unwrap().contains("angle"), "{error}");
    assert_eq!([label.start.line, label.start.column, label.end.column], [2, 12, 17]);
    assert!(error.to_string().contains(&format!("error[{}]: {}", found.code, found.message)));

    let missing = Program::from_path(scratch.path("absent.dream")).unwrap_err();
    assert!(missing.diagnostics().is_empty() && missing.to_string().ends_with("there is no such file"));
    let warned = Program::from_source("unused.dream", "fun f() { let x = 1; }").unwrap();
    assert_eq!(warned.warnings()[0].severity, Severity::Warning);
}

#[test]
fn a_shader_becomes_a_naga_module_and_code_with_reflection() {
    let shader = super::shaders::PROGRAM.shader("scale").unwrap();
    let (wgsl, spirv) = (shader.translate(Target::Wgsl).unwrap(), shader.translate(Target::SpirV).unwrap());
    assert!(wgsl.passes()[0].text().unwrap().contains("@compute") && wgsl.passes()[0].words().is_none());
    assert_eq!((spirv.passes()[0].words().unwrap()[0], spirv.passes()[0].text()), (0x0723_0203, None));
    assert_eq!(
        spirv.passes()[0].naga_module().unwrap().entry_points[0].stage,
        dreamc::naga::ShaderStage::Compute
    );
    let reflection: serde_json::Value = serde_json::from_str(wgsl.reflection()).unwrap();
    assert_eq!(reflection["parameters"][0]["name"], "values");
    assert_eq!(reflection["passes"][0]["file"], wgsl.passes()[0].file());

    let source = "import system.gpu; @compute(1) fun wide(x: GpuBuffer<double>) { x[0] += 1.0d; }";
    let wide = Program::from_source("wide.dream", source).unwrap().shaders().next().unwrap();
    assert!(wide.translate(Target::Wgsl).unwrap_err().to_string().contains("WebGpu has no `double`"));
    let source = "import system.gpu; @gpu_targets(GpuTarget.Metal) @compute(1) fun apple() {}";
    let apple = Program::from_source("apple.dream", source).unwrap().shaders().next().unwrap();
    assert!(apple.translate(Target::Msl).unwrap().passes()[0].text().unwrap().contains("kernel"));
    assert!(apple.translate(Target::Hlsl).unwrap_err().to_string().contains("lacks `GpuTarget.Dx12`"));
}
