//! Vectors and matrices: their indices, swizzles, kinds of number and decompositions.

use crate::support::{
    Scratch, assert_prints_everywhere, assert_refused, diagnostics, dream_files, for_each, run,
};
use insta::assert_snapshot;

#[test]
fn programs() {
    for_each(dream_files("tests/vectors"), assert_prints_everywhere);
}

/// The optimised IR of a shader with this body.
fn optimised(body: &str) -> String {
    let source = format!(
        "import system.gpu; @compute(1) fun probe(out: GpuBuffer<GpuVec3>, m: GpuMat3, i: int): void {{ {body} }}"
    );
    let text = Scratch::with_main(source).dreamc(&["build", "main.dream", "--emit", "ir"]).success();
    text.split("function ").find(|function| function.starts_with("@probe(")).expect("the shader").into()
}

#[test]
fn indices_need_no_memory() {
    let looped =
        optimised("for (let c in 0..3) for (let r in c..3) m[r][c] += m[c][(r + 1) % 3]; out[0] = m * m.c2;");
    for word in ["local", "select", "repeat", "index"] {
        assert!(!looped.contains(word), "{word} in {looped}");
    }
    let chosen = optimised("m[i][i + 1] = m.c0[i]; out[0] = m[i];");
    assert!(chosen.contains("select") && !chosen.contains("local") && !chosen.contains(" if "), "{chosen}");
}

#[test]
fn an_index_out_of_range_is_as_in_an_array() {
    let source = "
import system;
import system.gpu;
@compute(1) fun probe(out: GpuBuffer<GpuVec3>, k: int): void {
    let v = out[0];
    v[k] = 9;
    out[0][k] = 9;
    out[1] = v + v[k] + out[0][-k];
}
async fun main(): Result<Unit, GpuError> {
    let (device, v) = (GpuDevice.create(GpuBackend.Auto).await?, GpuVec3(1, 2, 3));
    let out = device.buffer_from([v, GpuVec3()])?;
    GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(1), out, 3).await?;
    for (let it in out.read().await?) System.println(it == v);
    v[out.length + 1] = 0;
}";
    let output = run(source, &["--device", "cpu"]);
    assert_eq!(output.stdout, "true\ntrue\n");
    assert!(output.failure().contains("v[out.length + 1]"));
    assert!(run(source, &["--device", "cpu", "--checked"]).failure().contains("v[k] = 9"));
}

#[test]
fn mistakes() {
    let source = "
import system.gpu;
fun f(v: GpuVec3, m: GpuMat2x3): void {
    let _ = GpuVec3(1, 2, 3, 4); // error: GpuVec3
    v.w = 1; // error: member
    v[3] = 1; // error: index
    m[0, 1] = 2; // error: m[column][row]
    let _ = m * v.xy; // error: GpuMat2x3
    let _ = m.trace(); // error: member
    if v < 1 { } // error: .all()
    let _: GpuDVec3 = v; // error: cast
    let _ = GpuVector<float, 5>(); // error: 2 to 4
    let _ = GpuIVec3().length(); // error: GpuIVec3.length
    let _ = GpuHMat3().svd(); // error: double
    const fixed = v;
    fixed.xy = v.yx; // error: constant
}
";
    assert_refused(source);
    assert_snapshot!(diagnostics(source));
}
