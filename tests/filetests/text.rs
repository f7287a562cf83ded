//! The IR's text is read back with nothing lost.

use crate::support::{dream_files, for_each};
use dreamc_driver::Options;
use dreamc_ir::{Constant, FunctionId, Module, Scalar, Stage, verify_module};
use dreamc_plan::{Contract, Plan, Profile, Variant};

#[track_caller]
fn read_back(text: &str, stage: Stage) -> Module {
    let module = Module::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    verify_module(&module, stage).unwrap();
    let functions: Vec<FunctionId> = module.functions.iter().map(|(id, _)| id).collect();
    let again = module.print_exactly(&functions);
    assert_eq!(text.lines().zip(again.lines()).find(|(first, second)| first != second), None);
    assert_eq!(text.len(), again.len());
    module
}

fn print(module: &Module) -> String {
    module.print(module.shaders.iter().map(|shader| shader.function).chain(module.host_roots()))
}

fn plan(module: &Module, name: &str, profile: &Profile) -> Plan {
    let shader = module.shaders.iter().find(|shader| shader.name == name).expect("the shader is in the text");
    let contract = Contract::of(module, shader).unwrap();
    dreamc_plan::plan(module, shader, &contract, profile, &Variant::default()).unwrap()
}

/// Equal text would not show what the printer leaves out, so the code of each shader is compared too.
fn round_trip(program: &str) {
    let options = Options { keep_lowered: true, ..Options::default() };
    let compilation = dreamc_driver::compile_text("main.dream", program, &options);
    let (mut lowered, module) = compilation.lowered.zip(compilation.module).expect("it compiles");
    read_back(&print(&lowered), Stage::Lowered);
    lowered.functions.values_mut().for_each(dreamc_passes::structurize);
    read_back(&print(&lowered), Stage::Structured);
    let parsed = read_back(&print(&module), Stage::Differentiated);
    let hopper = dreamc_cuda::device_profile(90, 227 << 10);
    for shader in module.user_shaders() {
        let [own, read] = [&module, &parsed].map(|module| plan(module, &shader.name, &hopper));
        let [wanted, found] = [&own, &read].map(|plan| dreamc_cuda::source(plan, &plan.passes[0]).unwrap());
        assert_eq!(wanted, found, "the code of `{}` differs", shader.name);
        for (plan, stage) in
            [(own, Stage::Legalized), (plan(&module, &shader.name, &Profile::cpu(false)), Stage::Planned)]
        {
            read_back(&plan.shapes.print_function(&plan.passes[0].function), stage);
        }
    }
}

#[test]
fn programs_are_read_back_at_each_stage() {
    let folders = ["tests/conformance/programs", "tests/cuda/programs", "tests/devices/programs"];
    for_each(folders.into_iter().flat_map(dream_files), round_trip);
}

#[test]
fn odd_names_and_constants_are_kept() {
    let text = r#"global $count: [i32; 1]
global $count#2: [object; 2]

function @"a<b, c> \"d\""(%"é x.0": f32, %7.1: buffer[struct[name="P<float>", fields=(at: vector[f32, 3])]]) {
  %2: [i32; 1] = global[$count]
  %3: [object; 2] = global[$count#2]
  %4: object = text["line\n// no comment, \\"]
  return -0.0, inf, NaN, bits[f32, 2143289345], 1e-45, 1e300_f64, 18446744073709551615_u64, -128_i8, zero[object], splat[3, 2.0]
}

function @f#1#1() origin=library differentiability=refused {
}
"#;
    let module = read_back(text, Stage::Lowered);
    let names: Vec<_> = module.functions.values().map(|function| &function.name).collect();
    assert_eq!(names, ["a<b, c> \"d\"", "f#1"]);
    let function = module.functions.values().next().unwrap();
    let bits = function.body.yields.iter().map(|&value| function.constant(value).unwrap().bits);
    let nan = Constant::float(Scalar::F32, f64::NAN).bits;
    let wanted = [1 << 31, 0x7f80_0000, nan, 0x7fc0_0001, 1, 1e300f64.to_bits(), u64::MAX, 0x80, 0, 1 << 30];
    assert_eq!(bits.collect::<Vec<_>>(), wanted);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, message) in [
        ("%y: f32 = ad %x, %x", "expected a kind of `Op`, found `ad`"),
        ("%y: f32 = add %x, %z", "`%z` is not defined"),
        ("%x: f32 = negate 1.0", "`%x` is defined twice"),
        ("%y: u8 = negate 256_u8", "expected a value, found `256_u8`"),
        ("%y: i32 = index[size=4] 0, 0", "expected `]`, found `size`"),
        ("%y: f32 = atomic %x", "expected `op=`, found `%`"),
        ("call[@g]", "`@g` is not defined"),
        ("%y: object = text[\"open]", "expected a name, found `\"`"),
    ] {
        let error = Module::parse(&format!("function @f(%x: f32) {{\n  {line}\n}}\n")).unwrap_err();
        assert_eq!(error.to_string(), format!("line 2: {message}"));
    }
    let whole = "function @f(%x: bool) {\n  if %x {\n  } else {\n    barrier[workgroup]\n  }\n}";
    (1..whole.len()).for_each(|end| assert!(Module::parse(&whole[..end]).is_err(), "{}", &whole[..end]));
}
