//! `dreamc gradcheck`.

use crate::support::{Output, Scratch, dream_files, for_each};
use insta::assert_snapshot;

fn gradcheck(source: &str, arguments: &[&str]) -> Output {
    Scratch::with_main(format!("import system; import system.gpu;{source}"))
        .dreamc(&[&["gradcheck", "main.dream"], arguments].concat())
}

/// Its standard output. It must have exited with 1.
fn findings(output: Output) -> String {
    assert_eq!((output.status, output.stderr.as_str()), (1, ""), "{}", output.stdout);
    output.stdout
}

#[test]
fn right_derivatives_pass() {
    for_each(dream_files("tests/conformance/gradients"), |case| {
        let report = gradcheck(case, &["f", "--points", "4"]).success();
        assert!(report.ends_with("1 passed, 0 failed\n"), "{report}");
    });
}

#[test]
fn every_kind_of_parameter() {
    let source = "
struct Body(mass: float, id: int, at: GpuVec2);
let gain = 1.5f;
@differentiable fun moved(body: Body, cells: [float; 3], k: int): (Body, [float; 2]) {
    body.at = body.at * body.mass;
    cells[k % 3] *= body.at.x;
    return (body, [cells[0] * cells[1], gain * cells[2]]);
}
@differentiable fun scaled(ref x: float, ref cells: [double; 2], flag: bool): void {
    x = flag ? x * x : -x;
    cells[0] *= cells[1];
}
@differentiable fun looked_up(bodies: GpuBuffer<Body>, @no_diff weights: GpuBuffer<float>, k: int): float {
    return bodies[k].mass * bodies[k + 1].at.y * weights[global_id().x];
}
@differentiable fun narrow(x: float16): float16 { return GpuMath.exp2(x) * x; }
@differentiable fun inside(x: float): float { return GpuMath.log(x) + GpuMath.asin(x); }
@differentiable fun flat(x: float): float { return GpuMath.log2(x) * 0.69314718f - GpuMath.log(x); }
@differentiable fun slope(x: float): float { return GpuDiff.forward(inside, GpuDiffPair(x, x)).derivative(); }
@differentiable fun listed(x: float, @no_diff weights: float[]): float { return x * weights[0]; }
@differentiable fun chaotic(x: float): float { for (let i in 0..200) { x = GpuMath.sin(9.0f * x); } return x; }
@differentiable fun endless(x: float): float { while x == x { x = x * x + 2.0f; } return x; }
@differentiable fun nowhere(x: float): float { return GpuMath.sqrt(-1.0f - x * x); }";
    assert_snapshot!(gradcheck(source, &[]).success());
}

#[test]
fn what_is_detached_is_held_fixed() {
    let source = "
@differentiable fun weighted(x: float, @no_diff weight: float, @no_diff more: [float; 2]): float { return x * weight * more[1]; }
@differentiable fun f(x: float): float { return x * GpuDiff.detach(x * x) + weighted(x, x, [x, x]); }";
    assert_eq!(
        gradcheck(source, &["f"]).success(),
        "ok      f: 12 derivatives at 12 points\n1 passed, 0 failed\n"
    );
}

const CUSTOM: &str = "
struct Spring(stiffness: float, rest: float);
fun slopes(ref spring: GpuDiffPair<Spring>, ref x: GpuDiffPair<float>, seed: float): void {
    let s = spring.value();
    let stretch = x.value() - s.rest;
    spring = GpuDiffPair(s, Spring(seed * stretch * stretch, seed * REST));
    x = GpuDiffPair(x.value(), X);
}
@differentiable @custom_derivative(slopes)
fun energy(spring: Spring, x: float): float { return spring.stiffness * (x - spring.rest) * (x - spring.rest); }";

fn custom(rest: &str, x: &str) -> Output {
    gradcheck(&CUSTOM.replace("REST", rest).replace('X', x), &["energy", "--at", "3,1,2.5"])
}

#[test]
fn a_wrong_custom_derivative_is_named_by_its_field() {
    let (rest, x) = ("-2.0f * s.stiffness * stretch", "seed * 2.0f * s.stiffness * stretch");
    custom(rest, x).success();
    assert_snapshot!(findings(custom("2.0f * s.stiffness * stretch", x)));
    assert!(findings(custom(rest, &x.replace("2.0f", "2.002f"))).contains("along `x`"));
    assert!(findings(custom(rest, &x.replace("seed * ", ""))).contains("along `x`"));
}

#[test]
fn a_wrong_custom_forward_is_found_through_its_callers() {
    assert_snapshot!(findings(gradcheck(
        "
fun ahead(x: GpuDiffPair<float>): GpuDiffPair<float> { return GpuDiffPair(x.value() * x.value(), x.value() * x.derivative()); }
@differentiable @custom_forward(ahead) fun square(x: float): float { return x * x; }
@differentiable fun outer(x: float): float { return square(x) + x; }",
        &["outer", "--at", "-2"]
    )));
}

const KINKS: &str = "
@differentiable fun f(x: float, y: float, z: float): float { return GpuMath.abs(x) + (y > 1.0f ? 2.0f : y) + z * z; }";

#[test]
fn a_kink_is_not_a_fault() {
    assert_snapshot!(gradcheck(KINKS, &["f", "--at", "0,1,0", "--at", "x=0.000001"]).success());
}

#[test]
fn seeds_repeat() {
    let source = CUSTOM.replace("REST", "1.0f").replace('X', "0.0f");
    let [first, again, other] = ["5", "5", "6"].map(|seed| findings(gradcheck(&source, &["--seed", seed])));
    assert!(first == again && first != other, "{first}{again}{other}");
}

#[test]
fn wrong_requests() {
    let requests: [&[&str]; 4] =
        [&["g"], &["f", "--at", "1,2"], &["f", "--at", "w=1"], &["f", "--at", "1,2,three"]];
    assert_snapshot!(requests.map(|request| gradcheck(KINKS, request).failure()).concat());
}

#[test]
fn buffers_of_float16() {
    let source = "
struct Cell(size: float16, id: int);
@differentiable fun f(a: GpuBuffer<float16>, b: GpuBuffer<Cell>): float { return (float)a[0] * a[1] * b[2].size; }";
    let report = gradcheck(source, &[]).success();
    assert!(report.ends_with("1 passed, 0 failed\n"), "{report}");
}

const NETWORK: &str = "
struct Network(
    @coop_shape(2, 16) first: GpuMlpWeights<float>,
    @coop_shape(16, 16) hidden: [GpuMlpWeights<float>; 2],
    @coop_shape(16, 1) last: GpuMlpWeights<float>
);
@differentiable fun distance(network: Network, at: GpuVec2): float {
    let values = network.first.apply(GpuCoopVec.from([at.x, at.y]));
    for (let layer in network.hidden) { values = layer.apply(values.tanh()); }
    return network.last.apply(values)[0];
}
@differentiable fun eikonal(network: Network, @no_diff at: GpuVec2): float {
    let (frozen, pair) = (GpuDiffPair(network), GpuDiffPair(at));
    GpuDiff.backward(distance, ref frozen, ref pair, 1.0f);
    return pair.derivative().dot(pair.derivative()) + distance(GpuDiff.detach(network), at);
}";

#[test]
fn layers_alone_and_in_a_network() {
    let alone = "
@differentiable fun alone(@coop_shape(3, 2) layer: GpuMlpWeights<float16>, x: GpuCoopVec<float16, 3>): float {
    return layer.apply(x).sigmoid().sum();
}";
    let report = gradcheck(&format!("{alone}{NETWORK}"), &["--points", "2"]).success();
    assert!(report.starts_with("ok      alone: 22 derivatives at 2 points\n"), "{report}");
    assert!(report.ends_with("3 passed, 0 failed\n"), "{report}");
}

/// The custom derivative is that of `x * x` only at 1, and the layer gives it 3 * 0.5 + 2.
#[test]
fn a_wrong_derivative_is_named_by_the_weight_of_a_layer() {
    let source = "
fun slope(ref x: GpuDiffPair<float>, seed: float): void { x = GpuDiffPair(x.value(), 2.0f * seed); }
@differentiable @custom_derivative(slope) fun square(x: float): float { return x * x; }
@differentiable fun f(@coop_shape(1, 1) layers: [GpuMlpWeights<float>; 2], @no_diff x: float): float {
    return square(layers[1].apply(GpuCoopVec.from([x]))[0]);
}";
    assert_snapshot!(findings(gradcheck(
        source,
        &["f", "--at", "layers.weights[1][0]=3,layers.biases[1][0]=2,x=0.5"]
    )));
}
