//! The matrix products of `system.gpu.nn`.

use crate::cooperative::{compare_with_doubles, sizes};
use crate::support::assert_prints_everywhere;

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
    let special = [([3, 2, 2000], 1), ([5, 1, 1100], 6), ([4, 3, 0], 0), ([4, 3, 0], 4), ([0, 3, 2], 0)];
    let calls: Vec<_> =
        random.chain(special).map(|(shape, flags)| call("float, float", shape, flags)).collect();
    compare_with_doubles(PRODUCTS, &calls, &DEVICES);
}

/// On tiles there is a shader for each pair of transposes and each type of result.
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
