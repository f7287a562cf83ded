//! The matrix products of `system.gpu.nn`.

use crate::cooperative::{compare_with_doubles, runs_large_cases, sizes};
use crate::support::{Output, Scratch, assert_prints_everywhere, devices};

const PRODUCTS: &str = include_str!("products.dream");
const DEVICES: [(&str, &str); 4] = [("cpu", ""), ("vulkan", ""), ("webgpu", ""), ("cuda", "")];

/// `flags` has a bit each for `transpose_a`, `transpose_b` and `accumulate`.
fn call(types: &str, [m, n, k]: [u32; 3], flags: u32) -> String {
    format!("product<{types}>(device, {m}, {n}, {k}, {flags}).await?;")
}

#[test]
fn known_products_and_refusals() {
    assert_prints_everywhere(include_str!("known.dream"));
}

#[test]
fn floats_of_random_shapes() {
    let mut size = sizes();
    let random = (0..8).map(|flags| ([size(1, 140), size(1, 140), size(1, 40)], flags));
    let thin = [0, 1, 2, 3].map(|flags| ([[3, 50, 100], [70, 2, 90]][flags as usize % 2], flags / 2 * 3));
    let special = [([3, 2, 2000], 1), ([5, 1, 1100], 6), ([4, 3, 0], 0), ([4, 3, 0], 4), ([0, 3, 2], 0)];
    let calls: Vec<_> =
        random.chain(thin).chain(special).map(|(shape, flags)| call("float, float", shape, flags)).collect();
    compare_with_doubles(PRODUCTS, &calls, &DEVICES);
}

/// A GPU takes large squares of tiles for these, with a shader for each pair of transposes.
#[test]
fn many_halves() {
    let calls = [
        call("float16, float16", [1030, 1001, 72], 0),
        call("float16, float16", [1024, 1024, 130], 2),
        call("float16, float", [1027, 1030, 33], 1),
        call("float16, float", [1024, 1100, 64], 3),
    ];
    compare_with_doubles(PRODUCTS, &calls, if runs_large_cases() { &DEVICES[1..] } else { &DEVICES[3..] });
}

/// Exact mode times nothing, and takes the smallest squares for these.
#[test]
fn timing_the_shaders_changes_no_bit() {
    let calls = [call("float16, float", [700, 900, 200], 2), call("float, float", [700, 900, 200], 0)];
    let scratch = Scratch::with_main(PRODUCTS.replace("// CALLS", &calls.concat()));
    // Only a real GPU is timed.
    for device in devices().iter().filter(|it| devices().contains(&"cuda") && ["cuda", "vulkan"].contains(it))
    {
        let run = |options: &[&str]| {
            let mut command = scratch.command();
            command.env("DREAM_CACHE_DIR", scratch.path(device)).args([
                "run",
                "main.dream",
                "--device",
                device,
            ]);
            Output::of(command.args(options)).success()
        };
        let winners = || scratch.path(device).join("tuning").read_dir().map_or(0, Iterator::count);
        let exact = run(&["--exact"]);
        assert_eq!(winners(), 0);
        assert_eq!([run(&[]), run(&[])], [exact.clone(), exact]);
        assert_eq!(winners(), calls.len());
    }
}

/// The library runs its shader for tiles only on GPUs that have them, so here it is part of the program.
#[test]
fn the_shader_for_tiles_on_the_cpu() {
    let source =
        |name: &str| dreamc_stdlib::FILES.iter().find(|file| file.path.ends_with(name)).unwrap().text;
    let on_tiles = "let pass = encoder.begin_compute_pass();
        let gemm = Gemm(m, n, k, operand(m, k, transpose_a), operand(k, n, transpose_b), k);
        encode_tile_gemm<C, 64, 32, 16>(device, pass, left, right, c, gemm)?;
        pass.end();
        // encoder.gemm(";
    let program = PRODUCTS.replace("import system.gpu.nn;", "").replace("encoder.gemm(", on_tiles)
        + &[source("gemm_shape.dream"), source("gemm_tiles.dream")]
            .concat()
            .replace("import system.gpu;", "")
            .replace("pass.encoder.scratch", "device.buffer_alloc");
    let mut size = sizes();
    let calls =
        [0, 1, 2, 3].map(|flags| call("float16, float", [size(40, 90), size(40, 90), size(33, 70)], flags));
    compare_with_doubles(&program, &calls, &DEVICES[..1]);
}

#[test]
fn halves_of_random_shapes() {
    let mut size = sizes();
    let calls = [
        call("float16, float16", [136, 200, 72], 0),
        call("float16, float16", [size(65, 140), size(65, 140), size(1, 70)], 0),
        call("float16, float16", [size(1, 140), size(1, 140), size(1, 70)], 3),
        call("float16, float16", [9, 20, 1100], 5),
        call("float16, float", [size(1, 140), size(1, 140), size(1, 70)], 1),
        call("float16, float", [64, 128, 33], 2),
        call("float16, float", [4, 3, 0], 2),
    ];
    compare_with_doubles(PRODUCTS, &calls, &DEVICES);
}
