//! What cannot be reversed is refused at its line.

use crate::support::{assert_accepted, assert_refused};

fn shader(helpers: &str, body: &str) -> String {
    format!(
        "import system;
import system.gpu;
{helpers}
@differentiable
@compute(32)
fun shader(u: GpuBuffer<float>, bits: GpuBuffer<uint>, halves: GpuBuffer<float16>): void {{
    let i = global_id().x;
{body}
}}"
    )
}

#[test]
fn lost_gradients() {
    assert_refused(&shader("", "u[i] = GpuMath.floor(u[i]); // error: detach"));
    assert_refused(&shader("", "u[i + 1] = GpuAtomic.add_float(u, 0, 1); // error: add_float"));
    assert_refused(&shader(
        "",
        "bits[i] = GpuMath.float_to_bits(u[i]);\nu[i] = GpuMath.bits_to_float(bits[i + 1]); // error: bits",
    ));
    let plain = "fun store(u: GpuBuffer<float>, x: float): void { u[0] = x; }";
    assert_refused(&shader(plain, "store(u, u[1]); // error: @differentiable"));
}

#[test]
fn extremes_of_floats_take_only_constants() {
    assert_refused(&shader("", "GpuAtomic.max(u, 0, (float)halves[i]); // error: detach"));
    assert_accepted(&shader("", "GpuAtomic.max(u, 0, GpuDiff.detach((float)halves[i]));"));
    let body = "let cells = workgroup_array<float>(32);
cells[local_index()] = u[i];
workgroup_barrier();
GpuAtomic.min(cells, 0, 0.5); // error: carries a derivative
u[i] = workgroup_uniform_load(cells, 0);";
    assert_refused(&shader("", body));
}

#[test]
fn a_detached_partial_sum_is_a_constant() {
    assert_accepted(&shader(
        "",
        "for (let k in 0..i) { halves[k] *= (float16)GpuDiff.detach(GpuAtomic.add_float(u, 0, 1)); }",
    ));
}

#[test]
fn a_helper_with_effects_is_not_for_gpu_diff() {
    let helper = "@differentiable
fun logs(x: float, @no_diff log: GpuBuffer<float>): float {
    log[0] = x; // error: differentiable
    return x;
}";
    assert_refused(&shader(helper, "u[i] = GpuDiff.forward(logs, GpuDiffPair(u[i], 1), u).derivative();"));
}

#[test]
fn a_custom_derivative_with_effects() {
    let helpers = "fun counts(ref x: GpuDiffPair<float>, calls: GpuBuffer<uint>, seed: float): void {
    GpuAtomic.add(calls, 0, 1u); // error: custom derivative
    x = GpuDiffPair(x.value(), seed);
}
@differentiable @custom_derivative(counts)
fun same(x: float, calls: GpuBuffer<uint>): float { return x; }";
    assert_refused(&shader(helpers, "u[i] = same(u[i], bits);"));
}

#[test]
fn a_tile_that_is_read_after_it_is_stored() {
    let body = "GpuCoopMat.load(u, 0, 8, 8, 8).store(u, 64, 8);
storage_barrier();
GpuCoopMat.load(u, 64, 8, 8, 8).store(u, 128, 8); // error: read this memory again";
    assert_refused(&shader("", body));
}

#[test]
fn gradients_that_do_not_fit_in_workgroup_memory() {
    let body = "let cells = workgroup_array<float>(8192); // error: workgroup memory
cells[local_index()] = u[i];
workgroup_barrier();
u[i] = cells[0] * cells[1];";
    assert_refused(&shader("", body));
}
