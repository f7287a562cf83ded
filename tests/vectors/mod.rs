//! Vectors and matrices: their indices, swizzles, kinds of number and decompositions.

use crate::support::{assert_prints_everywhere, assert_refused, diagnostics, dream_files, for_each};
use insta::assert_snapshot;

#[test]
fn programs() {
    for_each(dream_files("tests/vectors"), assert_prints_everywhere);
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
