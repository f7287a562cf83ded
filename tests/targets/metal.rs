//! MSL, which is neither compiled nor run here.

use super::{assert_plans_work, built_for, guide};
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
    for (name, shader) in built_for(&dreamc_targets::Devices::all(Format::Msl)) {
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

/// No compiler of MSL is at hand to say so, but Metal has no sum of tiles and no tile of words.
#[test]
fn tiles_are_only_multiplied_and_moved_as_their_own_scalars() {
    use dreamc::naga::valid::{Capabilities, ValidationFlags, Validator};
    use dreamc::naga::{Expression, Handle, TypeInner};
    let mut tiled = Vec::new();
    for (name, shader) in built_for(&dreamc_targets::Devices::all(Format::Msl)) {
        let module = shader.passes[0].module.as_ref().unwrap();
        let info = Validator::new(ValidationFlags::empty(), Capabilities::all()).validate(module).unwrap();
        let ty =
            |expression: Handle<Expression>| info.get_entry_point(0)[expression].ty.inner_with(&module.types);
        for (handle, expression) in module.entry_points[0].function.expressions.iter() {
            let &TypeInner::CooperativeMatrix { scalar, .. } = ty(handle) else { continue };
            assert!(!matches!(expression, Expression::Binary { .. }), "{name}");
            if let Expression::CooperativeLoad { data, .. } = expression {
                let pointee = ty(data.pointer).pointer_base_type().unwrap();
                assert_eq!(*pointee.inner_with(&module.types), TypeInner::Scalar(scalar), "{name}");
                tiled.push(name.clone());
            }
        }
    }
    for expected in
        ["tile_arithmetic.dream: blend", "guide.dream: network", "cooperative_training.dream: gradient"]
    {
        assert!(tiled.iter().any(|name| name.ends_with(expected)), "{expected} has no tiles");
    }
}

#[test]
fn its_plans_give_the_right_results() {
    assert_plans_work(
        "metal",
        &[
            "tests/conformance/programs/language_same_everywhere.dream",
            "tests/devices/programs/functions.dream",
            "tests/runtime/encoders.dream",
            "tests/targets/comparisons.dream",
            "tests/targets/tile_arithmetic.dream",
            "tests/cooperative/programs/matrices.dream",
            "tests/conformance/programs/cooperative_training.dream",
        ],
    );
}
