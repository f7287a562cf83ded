//! What is written for CUDA's tensor cores, as far as that shows without a GPU.

use crate::cuda::compiling::NVRTC;
use crate::support::{compile, devices, run};
use dreamc_plan::{Contract, Variant};

const STREAMS: &str = "dream::stream_products<";

/// The source of each shader for a GPU of this compute capability, which NVRTC must take.
pub fn compiled(program: &str, architecture: u32, chooses: impl Fn(&str) -> bool) -> Vec<String> {
    let workgroup_bytes = if architecture == 90 { 227 << 10 } else { 64 << 10 };
    let (module, profile) =
        (compile(program).module, dreamc_cuda::device_profile(architecture, workgroup_bytes));
    let sources = module.shaders.iter().filter(|shader| chooses(&shader.name)).map(|shader| {
        let contract = Contract::of(&module, shader).unwrap();
        let plan = dreamc_plan::plan(&module, shader, &contract, &profile, &Variant::default()).unwrap();
        let source = dreamc_cuda::source(&plan, &plan.passes[0]).unwrap();
        if let Some(Err(log)) = NVRTC.map(|nvrtc| nvrtc.compile(&source, architecture)) {
            panic!("{log}");
        }
        source
    });
    let sources: Vec<String> = sources.collect();
    assert!(!sources.is_empty());
    sources
}

fn network(hidden_layers: usize) -> String {
    let hidden = "x = layer.apply(x * x).leaky_relu(); x = layer.apply(x).relu();".repeat(hidden_layers);
    format!(
        "import system.gpu;
        @compute(32)
        fun network(
            @coop_shape(32, 32) layer: GpuMlpWeights<float16>,
            @coop_shape(32) xs: GpuBuffer<GpuCoopVec<float16>>
        ): void {{
            let x = layer.apply(xs[global_id().x]);
            {hidden}
            xs[global_id().x] = layer.apply(x);
        }}"
    )
}

#[test]
fn nothing_moves_between_threads_from_layer_to_layer() {
    for (architecture, instruction) in [(75, "mma.sync"), (90, "wgmma.mma_async")] {
        let [shallow, deep] =
            [0, 1].map(|layers| compiled(&network(layers), architecture, |_| true).remove(0));
        assert!(shallow.contains(instruction), "{shallow}");
        assert_eq!(shallow.contains("wgmma"), architecture == 90);
        // Sixteen words go in, and sixteen come out.
        assert_eq!([shallow, deep].map(|source| source.matches("__shfl_sync").count()), [32; 2]);
    }
}

#[test]
fn the_librarys_product_reads_its_factors_in_place() {
    let program = include_str!("../../benches/gemm.dream");
    let cases =
        [(80, "tiles_float16_128_32_16_0_1", "mma.sync"), (90, "streamed_float16_128_256_0_1", STREAMS)];
    for (architecture, shader, instruction) in cases {
        let source = compiled(program, architecture, |name| name.ends_with(shader)).remove(0);
        assert!(source.contains(instruction), "{source}");
        // A tile that might be out of range or out of line would be gathered there.
        assert!(!source.lines().any(is_gathered), "{source}");
    }
}

#[test]
fn a_users_loop_of_products_is_streamed() {
    let calls = ["16, 64, 16, 0", "32, 64, 32, 1", "16, 128, 64, 1", "32, 128, 16, 0"]
        .map(|sizes| format!("check<{sizes}>(device, length, left, right, steps).await?;"));
    let program = include_str!("streams.dream").replace("// CALLS", &calls.concat());
    for source in compiled(&program, 90, |_| true) {
        assert!(source.contains(STREAMS), "{source}");
    }
    // The program counts on four subgroups.
    if devices().contains(&"cuda") {
        assert_eq!(run(&program, &["--device", "cuda"]).success(), "0\n".repeat(5 * calls.len()));
    }
}

fn is_gathered(line: &str) -> bool {
    line.contains("load_shared_half_tile") && line.contains("tile_cells")
}

#[test]
fn derivatives_of_tiles_use_tensor_cores() {
    let call = "compare<8, 32, 24>(device, 2, 1.0d, 1.0d).await?;";
    let programs = [
        &include_str!("tile_derivatives.dream").replace("// CALLS", call),
        include_str!("programs/tile_chain.dream"),
    ];
    for source in programs.into_iter().flat_map(|program| compiled(program, 90, |_| true)) {
        assert!(source.contains("dream::float_tile_multiply_add("), "{source}");
    }
}
