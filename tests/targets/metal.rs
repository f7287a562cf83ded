//! MSL, which is neither compiled nor run here.

use super::{assert_plans_work, built_for, guide};
use crate::support::compile;
use dreamc_targets::Format;

#[test]
fn msl() {
    for shader in guide(Format::Msl) {
        insta::assert_snapshot!(format!("{}_msl", shader.name), shader.passes[0].text().unwrap());
    }
}

#[test]
fn reflection() {
    insta::assert_snapshot!(guide(Format::Msl)[4].reflection_text());
}

#[test]
fn reflection_lists_every_parameter_of_a_kernel() {
    for (name, shader) in built_for(Format::Msl) {
        let (code, pass) = (shader.passes[0].text().unwrap(), &shader.reflection["passes"][0]);
        let heading = format!(" {}(\n", pass["entry_point"].as_str().unwrap());
        let parameters =
            code.split_once(&heading).and_then(|(_, rest)| rest.split_once(") {")).expect(&name).0;
        let slot = |line: &str| line.split_once("[[buffer(")?.1.split_once(')')?.0.parse().ok();
        let bindings =
            pass["bindings"].as_array().unwrap().iter().chain([&pass["arguments"], &pass["buffer_sizes"]]);
        assert_eq!(
            parameters.lines().filter_map(slot).collect::<Vec<u64>>(),
            bindings.filter_map(|binding| binding["binding"].as_u64()).collect::<Vec<_>>(),
            "{name}"
        );
        let shared = parameters.lines().filter(|line| line.contains(" threadgroup "));
        assert_eq!(shared.count(), pass["workgroup_memory"].as_array().unwrap().len(), "{name}");
        assert!(!code.contains("_buffer_sizes."), "{name} reads the sizes");
    }
}

const TILE_ARITHMETIC: &str = include_str!("tile_arithmetic.dream");

/// Metal has no such operators, and a wait for the workgroup would hang where one subgroup stores.
#[test]
fn tiles_are_only_loaded_stored_and_multiplied() {
    let module = compile(TILE_ARITHMETIC).module;
    let built = dreamc_targets::build(&module, &module.shaders[0], Format::Msl, false).unwrap();
    let (code, module) = (built.passes[0].text().unwrap(), built.passes[0].module.as_ref().unwrap());
    assert!(code.contains("simdgroup_multiply_accumulate") && code.contains("simdgroup_barrier"), "{code}");

    use dreamc::naga::valid::{Capabilities, ValidationFlags, Validator};
    use dreamc::naga::{Expression, TypeInner};
    let info = Validator::new(ValidationFlags::empty(), Capabilities::all()).validate(module).unwrap();
    for (handle, expression) in module.entry_points[0].function.expressions.iter() {
        let ty = info.get_entry_point(0)[handle].ty.inner_with(&module.types);
        assert!(
            !matches!((expression, ty), (Expression::Binary { .. }, TypeInner::CooperativeMatrix { .. })),
            "{code}"
        );
    }
    let after_a_workgroup_barrier =
        |pair: &[&str]| pair[0].contains("threadgroup_barrier") && pair[1].contains("simdgroup_barrier");
    assert!(
        code.lines().collect::<Vec<_>>().windows(2).filter(|pair| after_a_workgroup_barrier(pair)).count()
            <= 1,
        "{code}"
    );
}

#[test]
fn its_plans_give_the_right_results() {
    assert_plans_work(
        "metal",
        &[
            "tests/conformance/programs/language_same_everywhere.dream",
            "tests/devices/programs/functions.dream",
            "tests/targets/comparisons.dream",
            "tests/targets/tile_arithmetic.dream",
            "tests/cooperative/programs/matrices.dream",
            "tests/conformance/programs/cooperative_training.dream",
        ],
    );
}
