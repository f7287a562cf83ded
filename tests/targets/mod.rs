//! What `dreamc build` writes for each target.

mod direct3d;
pub mod features;
mod host;
mod hosted;
mod metal;
mod whole;

use crate::support::{Scratch, assert_prints_with, compile, for_each, gpu_devices, repository};
use dreamc_driver::{Options, Program};
use dreamc_targets::{Built, Devices, Format};
use std::path::PathBuf;
use std::sync::LazyLock;

/// The `.dream` files with a shader, in a folder of the repository and all below it.
fn files_with_shaders(folder: &str) -> Vec<PathBuf> {
    let (mut pending, mut files) = (vec![repository(folder)], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() && !path.ends_with("target") {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "dream")
            && std::fs::read_to_string(&path).unwrap().contains("@compute")
        {
            files.push(path);
        }
    }
    assert!(!files.is_empty(), "no shaders in {folder}");
    files.sort();
    files
}

/// Programs that use all of the language, for other compilers to check. With the variable
/// `DREAM_EVERY_SHADER`, those of all the tests, benchmarks and examples.
static PROGRAMS: LazyLock<Vec<(String, Program)>> = LazyLock::new(|| {
    let folders: &[&str] = match std::env::var_os("DREAM_EVERY_SHADER") {
        Some(_) => &["tests", "benches", "examples"],
        None => &["tests/targets", "tests/devices/programs", "tests/conformance/programs"],
    };
    let files = folders.iter().flat_map(|folder| files_with_shaders(folder));
    // Some are parts of programs, and some are meant to be refused.
    let program = |path: PathBuf| {
        let program = dreamc_driver::compile_text(
            "main.dream",
            &std::fs::read_to_string(&path).unwrap(),
            &Options::default(),
        )
        .into_program()?;
        Some((path.strip_prefix(repository("")).unwrap().display().to_string(), program))
    };
    files.filter_map(program).collect()
});

/// Each shader of [`PROGRAMS`] that the target can have, under a name that says where it is from.
pub fn built_for(devices: &Devices) -> Vec<(String, Built)> {
    let mut all = Vec::new();
    for (name, Program { module, sources }) in PROGRAMS.iter() {
        for shader in &module.shaders {
            match dreamc_targets::build_for(module, shader, devices, false) {
                Ok(built) => all.push((format!("{name}: {}", shader.name), built)),
                Err(error) => assert!(error.code.0 / 100 == 7, "{}", error.render(sources, false)),
            }
        }
    }
    assert!(all.len() > 30, "only {} shaders were built", all.len());
    all
}

/// The shaders of `guide.dream`.
fn guide(format: Format) -> Vec<Built> {
    let module = compile(include_str!("guide.dream")).module;
    module
        .shaders
        .iter()
        .map(|shader| dreamc_targets::build(&module, shader, format, false).unwrap())
        .collect()
}

#[test]
fn every_example_builds_for_every_target() {
    use dreamc::Target::{Cuda, Hlsl, Msl, SpirV, Wgsl};
    for example in files_with_shaders("examples") {
        let program = dreamc::Program::from_path(&example).unwrap();
        for target in [SpirV, Wgsl, Msl, Hlsl, Cuda] {
            let built = program.translate(target, &Default::default());
            let (translations, _) =
                built.unwrap_or_else(|error| panic!("{example:?} for {target:?}: {error}"));
            let is_built = |shader: dreamc::Shader| translations.iter().any(|it| it.name() == shader.name());
            assert!(program.shaders().all(is_built), "{example:?} for {target:?}");
        }
    }
}

#[test]
fn each_target_has_its_files() {
    let scratch = Scratch::with_main(include_str!("guide.dream"));
    let targets = [("spirv", "spv"), ("wgsl", "wgsl"), ("msl", "metal"), ("hlsl", "hlsl"), ("cuda", "cu")];
    for (target, extension) in targets {
        scratch.dreamc(&["build", "main.dream", "--exact", "--target", target, "-o", target]).success();
        let read = |file: &str| std::fs::read(scratch.path(target).join(file)).unwrap();
        let reflection: serde_json::Value = serde_json::from_slice(&read("backward.json")).unwrap();
        assert_eq!((&reflection["version"], &reflection["target"]), (&1.into(), &target.into()));
        let passes = reflection["passes"].as_array().unwrap();
        assert_eq!(passes[0]["file"], format!("backward.{extension}"));
        assert_eq!(passes[1]["grid"]["per_element_of"], reflection["scratch"][0]["of"]);
        for pass in passes {
            let code = String::from_utf8_lossy(&read(pass["file"].as_str().unwrap())).into_owned();
            assert!(code.contains(pass["entry_point"].as_str().unwrap()) && code.contains("total"), "{code}");
        }
    }
}

#[test]
fn only_tiles_need_a_newer_cuda_device() {
    let oldest =
        guide(Format::Cuda).into_iter().map(|shader| shader.reflection["passes"][0]["architecture"].clone());
    assert_eq!(oldest.collect::<Vec<_>>(), ["sm_70", "sm_70", "sm_70", "sm_75", "sm_75"]);
}

#[test]
fn refusals() {
    let build = |shader: &str, target: &str| {
        let scratch = Scratch::with_main(format!("import system.gpu;\n{shader}"));
        let said = scratch.dreamc(&["build", "main.dream", "--target", target, "-o", "out"]).failure();
        assert!(!scratch.path("out").exists());
        said
    };
    let buffers: String = (0..30).map(|k| format!("\nb{k}: GpuBuffer<int>,")).collect();
    let stores: String = (0..30).map(|k| format!("b{k}[0] = 1; ")).collect();
    insta::assert_snapshot!(
        [
            build("@gpu_targets(GpuTarget.Metal) @compute(1) fun apple() {}", "hlsl"),
            build("@compute(1) fun wide(x: GpuBuffer<double>) { x[0] += 1.0d; }", "msl"),
            build(&format!("@compute(1) fun many({buffers}) {{ {stores} }}"), "msl"),
            build(
                "@compute(1) fun large(x: GpuBuffer<int>) {
                    let cells = workgroup_array<int>(9000);
                    cells[x[0]] = 1;
                    x[0] = cells[x[1]];
                }",
                "hlsl"
            ),
        ]
        .concat()
    );
}

#[test]
fn a_build_for_the_web_says_what_browsers_do_not_guarantee() {
    let scratch = Scratch::with_main(include_str!("../browser/module.dream"));
    let build = |target| scratch.dreamc(&["build", "main.dream", "--target", target, "-o", target]);
    let output = build("wgsl");
    let warnings: Vec<_> =
        output.stderr.lines().filter_map(|line| line.strip_prefix("warning[D0707]: ")).collect();
    assert_eq!(
        warnings,
        [
            "`many` needs 9 storage buffers, and browsers guarantee only 8",
            "`roomy` needs 20000 bytes of workgroup memory, and browsers guarantee only 16384",
            "`wide` needs 512 threads in a workgroup, and browsers guarantee only 256",
        ],
        "{output:?}"
    );
    assert!(output.status == 0 && scratch.path("wgsl/many.wgsl").exists());
    assert!(!build("msl").stderr.contains("browsers"));
}

/// Runs test programs on Vulkan, with the code that is planned for another API.
fn assert_plans_work(api: &str, programs: &[&str]) {
    let Some(device) = gpu_devices().iter().find(|&&device| device == "vulkan") else { return };
    let read = |name: &&str| (name.to_string(), std::fs::read_to_string(repository(name)).unwrap());
    for_each(programs.iter().map(read), |source| {
        assert_prints_with(source, device, &[("DREAM_PLAN_FOR", api)])
    });
}
