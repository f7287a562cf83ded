//! The shader that docs/architecture.md follows through the compiler. Each block there starts with `stage: NAME`.

use super::pages;
use dreamc_driver::Options;
use dreamc_ir::{Function, Module};
use dreamc_plan::{Contract, GridKind, Variant};
use dreamc_targets::Format;

fn named<'a>(module: &'a Module, name: &str) -> &'a Function {
    module.functions.values().find(|function| function.name == name).expect(name)
}

#[test]
fn the_tour_shows_what_each_stage_gives() {
    let blocks = pages().into_iter().find(|page| page.name == "docs/architecture.md").unwrap().blocks();
    let shown = |stage: &str| {
        let block = blocks.iter().find(|block| block.marked("stage") == Some(stage)).expect(stage);
        block.text.split_once('\n').unwrap().1
    };
    let options = Options { keep_lowered: true, ..Options::default() };
    let compilation = dreamc_driver::compile_text("main.dream", shown("source"), &options);
    let (lowered, module) = (compilation.lowered.unwrap(), compilation.module.unwrap());
    let mut structured = named(&lowered, "square").clone();
    dreamc_passes::structurize(&mut structured);
    dreamc_passes::promote(&mut structured);
    let shader = &module.shaders[0];
    let (contract, profile) = (Contract::of(&module, shader).unwrap(), Format::Wgsl.profile());
    let variant = Variant { grid: GridKind::Flat { is_large: false }, ..Variant::default() };
    let plan = dreamc_plan::plan(&module, shader, &contract, &profile, &variant).unwrap();
    let built = dreamc_targets::build(&module, shader, Format::Wgsl, false).unwrap();

    let stages = [
        ("lowered", lowered.print_function(named(&lowered, "square"))),
        ("structured", lowered.print_function(&structured)),
        ("derivative", module.print_function(named(&module, "square.backward"))),
        ("optimised", module.print_function(named(&module, "slope"))),
        ("planned", plan.shapes.print_function(&plan.passes[0].function)),
        ("translated", built.passes[0].text().unwrap().into()),
    ];
    let is_stale = |(stage, text): &(&str, String)| !super::shell::fits(shown(stage).trim(), text.trim());
    let stale: Vec<_> = stages
        .into_iter()
        .filter(is_stale)
        .map(|(stage, text)| format!("// stage: {stage}\n{text}"))
        .collect();
    assert!(stale.is_empty(), "these stages now give:\n{}", stale.join("\n"));
}
