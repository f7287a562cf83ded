//! The size of the code does not follow that of the data which it only reads.

use crate::support::compile;
use dreamc_ir::{Function, Op, any_inst, count_insts};
use dreamc_plan::{Contract, Profile, Variant};
use dreamc_targets::Format;

fn list(count: usize, element: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..count).map(element).collect::<Vec<_>>().join(", "))
}

/// The pass of a shader with this `body`, for the CPU device.
fn planned(declarations: &str, body: &str) -> Function {
    let module = compile(&format!(
        "import system.gpu; struct Big(cells: [float; 500], id: int); {declarations}
        @compute(64) fun run(out: GpuBuffer<float>, source: GpuBuffer<Big>): void {{ let i = global_id().x; {body} }}"
    ))
    .module;
    let shader = &module.shaders[0];
    let (contract, profile) = (Contract::of(&module, shader).unwrap(), Profile::cpu(false));
    dreamc_plan::plan(&module, shader, &contract, &profile, &Variant::default())
        .unwrap()
        .passes
        .remove(0)
        .function
}

#[test]
fn a_shader_reads_tables_and_structs_in_place() {
    let numbers = list(500, |k| format!("{k}.5"));
    let pairs = list(500, |k| format!("GpuVec2({k}, -1)"));
    let computed = "fun waves(): [float; 500] {
        let cells: [float; 500] = [0; 500];
        for (let k in 0..500) { cells[k] = GpuVec2(GpuMath.sin((float)k), 1).length(); }
        return cells;
    }
    const TABLE = waves();";
    for (declarations, body) in [
        (format!("const TABLE: [float; 500] = {numbers};"), "out[i] = TABLE[i];".to_owned()),
        (format!("const TABLE: [GpuVec2; 500] = {pairs};"), "out[i] = TABLE[i].x;".into()),
        (computed.into(), "out[i] = TABLE[i];".into()),
        (String::new(), format!("let table: [GpuVec2; 500] = {pairs}; out[i] = table[i].x;")),
        (String::new(), "let big = source[0]; out[i] = 1; out[i] += big.cells[i];".into()),
        (
            "fun at(big: Big, k: int): float { return big.cells[k]; }".into(),
            "out[i] = at(source[i], i);".into(),
        ),
    ] {
        let insts = planned(&declarations, &body).body.insts;
        assert!(!any_inst(&insts, |inst| inst.is_loop() || inst.op == Op::Local), "{declarations} {body}");
        assert!(count_insts(&insts) < 16, "{declarations} {body}");
    }
}

#[test]
fn a_large_table_is_a_buffer_for_a_graphics_driver_if_a_binding_is_left() {
    let table = format!("const TABLE: [int; 100] = {};", list(100, |k| (k * k).to_string()));
    let words = |format, buffers: usize| {
        let parameters: Vec<_> = (0..buffers).map(|k| format!("out{k}: GpuBuffer<int>")).collect();
        let body: String = (0..buffers).map(|k| format!("out{k}[0] = TABLE[global_id().x];")).collect();
        let source = format!(
            "import system.gpu; {table} @compute(64) fun run({}): void {{ {body} }}",
            parameters.join(", ")
        );
        let module = compile(&source).module;
        let reflection =
            dreamc_targets::build(&module, &module.shaders[0], format, false).unwrap().reflection;
        (
            reflection["version"].as_u64(),
            reflection["passes"][0]["bindings"][buffers]["source"]["words"][99].as_u64(),
        )
    };
    assert_eq!(words(Format::Wgsl, 1), (Some(2), Some(99 * 99)));
    assert_eq!([words(Format::Wgsl, 8), words(Format::Cuda, 1)], [(Some(1), None); 2]);
}

#[test]
fn a_long_literal_on_the_host_is_data() {
    let size = |count| {
        let points = list(count, |k| format!("Point({k}.5, {k})"));
        let module = compile(&format!(
            "struct Point(x: float, id: int); fun main(): void {{ System.println({points}[System.args.length].id); }}"
        ))
        .module;
        let functions = module.reachable(module.host_roots());
        functions.into_iter().map(|id| count_insts(&module.functions[id].body.insts)).sum::<usize>()
    };
    assert_eq!(size(100), size(1000));
}
