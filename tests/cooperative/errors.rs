//! Mistakes in the sizes and targets of cooperative types.

use crate::language::refused;
use insta::assert_snapshot;

#[test]
fn sizes() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Sample { features: GpuCoopVec<float16>; } // error: @coop_shape(16)
@compute(1)
fun a(vectors: GpuBuffer<GpuCoopVec<float16>>): void {} // error: @coop_shape(16)
@compute(1)
fun b(layer: GpuMlpWeights<float16>): void {} // error: @coop_shape(inputs, outputs)
@compute(1)
fun c(@coop_shape(4) layer: GpuMlpWeights<float16>): void {} // error: 2 sizes
@compute(1)
fun d(@coop_shape(4) x: float): void {} // error: cooperative type
fun endless(v: GpuCoopVec<float16>): GpuCoopVec<float16> { return endless(v); } // error: calls itself
@compute(1)
fun e(@coop_shape(4, 2) layer: GpuMlpWeights<float16>, n: int): void {
    let three = GpuCoopVec<float16>.zeros(3);
    layer.apply(three); // error: GpuCoopVec<float16, 4>
    let _ = three + GpuCoopVec<float16>.zeros(2); // error: GpuCoopVec<float16, 2>
    GpuCoopVec<float16>.zeros(n); // error: constant
    GpuCoopVec<float16, 2>.zeros(3); // error: size 2
    GpuCoopVec<int>.zeros(3); // error: `float16` or `float`
    endless(three);
}
"
    ));
}

#[test]
fn a_field_without_sizes_is_one_error() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Block(hidden: [GpuMlpWeights<float>; 2]); // error: `hidden` of `Block`
struct Network(block: Block, @coop_shape(1, 1) last: GpuMlpWeights<float>);
struct Sums(@coop_shape(1, 1) hidden: [GpuMlpGradients; 2]);
struct Gradients(block: Sums, @coop_shape(1, 1) last: GpuMlpGradients);
fun helper(block: Block): float { return block.hidden[0].apply(GpuCoopVec.from([1.0f]))[0]; }
@differentiable
fun loss(network: Network): float { return network.block.hidden[1].apply(GpuCoopVec.from([1.0f]))[0]; }
@compute(1)
fun train(network: Network, gradients: Gradients): void {
    let pair = GpuDiffPair(network, gradients);
    GpuDiff.backward(loss, ref pair, helper(network.block));
}
fun launch(device: GpuDevice, pass: GpuComputePass): void {
    GpuShaders.train.encode(device, pass, GpuDispatch.threads_1d(1), Network(), Gradients());
}
"
    ));
}

#[test]
fn layers_passed_wrongly() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Unsized(layer: GpuMlpWeights<float>);
fun helper(it: Unsized): void { it.layer.apply(GpuCoopVec.from([1.0f])); } // error: @coop_shape
@differentiable
fun first(layer: GpuMlpWeights<float>): float { return layer.apply(GpuCoopVec.from([1.0f]))[0]; }
@compute(1)
fun train(@coop_shape(1, 1) layer: GpuMlpWeights<float>): void {
    GpuDiff.backward(first, layer, 1.0f); // error: in this call only
}
"
    ));
}

#[test]
fn the_field_in_which_gradients_differ() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Network(@coop_shape(2, 1) last: GpuMlpWeights<float>, scale: float);
struct Renamed(@coop_shape(2, 1) d_last: GpuMlpGradients, scale: float);
struct Resized(@coop_shape(2, 2) last: GpuMlpGradients, scale: float);
struct Fewer(@coop_shape(2, 1) last: GpuMlpGradients);
struct More(@coop_shape(2, 1) last: GpuMlpGradients, scale: float, shift: float);
struct Stack(blocks: [Network; 2]);
struct Nested(blocks: [Resized; 2]);
fun pairs(network: Network, stack: Stack): void {
    let _ = GpuDiffPair(network, Renamed()); // error: not the derivative
    let _ = GpuDiffPair(network, Resized()); // error: not the derivative
    let _ = GpuDiffPair(network, Fewer()); // error: not the derivative
    let _ = GpuDiffPair(network, More()); // error: not the derivative
    let _ = GpuDiffPair(stack, Nested()); // error: not the derivative
}
"
    ));
}

#[test]
fn bundles() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Network(@coop_shape(1, 1) first: GpuMlpWeights<float>, @coop_shape(1, 1) last: GpuMlpWeights<float>);
struct Swapped(@coop_shape(1, 1) last: GpuMlpGradients, @coop_shape(1, 1) first: GpuMlpGradients);
@compute(1)
fun b(tables: [GpuBuffer<float>; 513]): void {} // error: 512
@compute(1)
fun c(network: Network, swapped: Swapped): void {
    let _ = GpuDiffPair(network, swapped); // error: same names
    let _ = GpuDiffPair(network, network); // error: same names
}
"
    ));
}

#[test]
fn arrays_of_buffers() {
    assert_snapshot!(refused(
        "
import system.gpu;
fun slope(ref tables: GpuDiffPair<[GpuBuffer<float>; 2]>, seed: float): void {}
@differentiable @custom_derivative(slope)
fun custom(tables: [GpuBuffer<float>; 2]): float { return tables[0][0]; }
@compute(1)
fun kernel(tables: [GpuBuffer<float>; 2], slopes: [GpuBuffer<float>; 2]): void {
    let pair = GpuDiffPair(tables, slopes);
    GpuDiff.backward(custom, ref pair, 1.0f); // error: custom derivative
}
"
    ));
    crate::support::assert_refused(
        "
import system.gpu;
fun clear(@readonly tables: [GpuBuffer<float>; 2], k: int): void { tables[k][0] = 0.0f; } // error: @readonly
@compute(1)
fun kernel(tables: [GpuBuffer<float>; 2]): void { clear(tables, 1); }
",
    );
    crate::support::assert_refused(
        "
import system.gpu;
fun first(@coop_shape(2) rows: GpuBuffer<GpuCoopVec<float>>): float { return rows[0].sum(); }
@compute(1)
fun kernel(flat: GpuBuffer<float>): void { flat[0] = first(flat); } // error: as one of cooperative vectors
",
    );
}

#[test]
fn sides() {
    assert_snapshot!(refused(
        "
import system.gpu;
@compute(32)
fun kernel(): void {
    GpuCoopMat<float16>.zeros(8, 12); // error: multiple of 8
}
"
    ));
}

#[test]
fn targets() {
    assert_snapshot!(refused(
        "
import system.gpu;
fun clear(out: GpuBuffer<float16>): void { GpuCoopMat<float16>.zeros(8, 8).store(out, 0, 8); }
@gpu_targets(GpuTarget.Dx12) // error: @coop_emulate
@compute(32)
fun refused(out: GpuBuffer<float16>): void { clear(out); }
@gpu_targets(GpuTarget.Dx12) @coop_emulate
@compute(32)
fun emulated(out: GpuBuffer<float16>): void { clear(out); }
@gpu_targets(GpuTarget.Dx12, GpuTarget.Metal)
@compute(32)
fun accelerated(out: GpuBuffer<float16>): void { clear(out); }
"
    ));
}
