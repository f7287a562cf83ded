//! The reverses of differentiable shaders.

mod errors;
mod generator;
mod on_devices;

use crate::support::{Scratch, dream_files, for_each};

#[test]
fn reverses_match_differences_in_float64() {
    for_each(dream_files("tests/shaders"), |source| {
        let report =
            Scratch::with_main(source).dreamc(&["gradcheck", "main.dream", "--points", "3"]).success();
        let shaders =
            source.split("@compute").skip(1).filter_map(|rest| rest.split_once("fun ")?.1.split_once('('));
        shaders.for_each(|(name, _)| assert!(report.contains(&format!("ok      {name}:")), "{report}"));
    });
}

#[test]
fn gradcheck_finds_a_wrong_derivative_in_a_shader() {
    let source = "import system.gpu;
fun half_slope(ref x: GpuDiffPair<float>, seed: float): void { x = GpuDiffPair(x.value(), x.value() * seed); }
@differentiable @custom_derivative(half_slope) fun square(x: float): float { return x * x; }
@differentiable @compute(1) fun squares(u: GpuBuffer<float>): void { u[global_id().x] = square(u[global_id().x]); }";
    let output = Scratch::with_main(source).dreamc(&["gradcheck", "main.dream", "squares", "--at", "3,0"]);
    assert_eq!(output.status, 1);
    insta::assert_snapshot!(output.stdout);
}

#[test]
fn gradcheck_reports_a_race() {
    let source = "import system.gpu;
@differentiable @compute(4) fun smooth(u: GpuBuffer<float>): void { u[global_id().x] = u[global_id().x + 1]; }";
    let output = Scratch::with_main(source).dreamc(&["gradcheck", "main.dream"]);
    assert_eq!(output.status, 1);
    assert!(
        output.stdout.starts_with("skipped smooth: threads 0 and 1 race on element 1 of `u`"),
        "{}",
        output.stdout
    );
}

/// Only what a reverse reads is saved, and only where threads can meet are there atomics.
#[test]
fn explain_says_what_is_saved() {
    let source = "import system.gpu;
@differentiable @compute(8, 8)
fun linear(@readonly u: GpuBuffer<float>, next: GpuBuffer<float>, width: int): void {
    let (x, y) = (global_id().x, global_id().y);
    if x >= width { return; }
    next[y * width + x] = u[y * width + x - 1] + u[y * width + x + 1];
}
@differentiable @compute(64)
fun in_place(u: GpuBuffer<GpuVec2>, @readonly k: GpuBuffer<float>, out: GpuBuffer<float>): void {
    let i = global_id().x;
    u[i].x *= k[i];
    out[i] = u[i].x * u[i].x;
}
@differentiable @compute(64)
fun summed_on_chip(@readonly u: GpuBuffer<float>, total: GpuBuffer<float>): void {
    let (lane, cells) = (local_index(), workgroup_array<float>(64));
    cells[lane] = u[global_id().x];
    for (let reach = 32; reach > 0; reach /= 2) {
        workgroup_barrier();
        if lane < reach { cells[lane] += cells[lane + reach]; }
    }
    if lane == 0 { GpuAtomic.add_float(total, 0, cells[0]); }
}
@differentiable @compute(64)
fun interleaved(nodes: GpuBuffer<float>): void {
    let i = global_id().x;
    for (let k in 0..2) { nodes[3 * i + k] /= nodes[3 * i + 2]; }
}
@differentiable @compute(64)
fun appends(@readonly u: GpuBuffer<float>, count: GpuBuffer<int>, list: GpuBuffer<float>): void {
    let slot = GpuAtomic.add(count, 0, 1);
    list[slot] = 2 * u[global_id().x];
}";
    insta::assert_snapshot!(Scratch::with_main(source).dreamc(&["explain", "main.dream"]).success());
}
