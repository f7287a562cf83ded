//! Errors for the words of other languages.

use super::refused;
use crate::support::{assert_accepted, assert_refused, diagnostics};
use dreamc_syntax::foreign::{Place, spellings};
use std::collections::BTreeSet;

const IMPORTS: &str = "import system.collections;\nimport system.gpu;\nimport system.testing;\n";

/// A method with all the variables that the spellings use. Nothing calls it, so it may mix the host's and a shader's.
fn in_method(body: &str) -> String {
    format!(
        "{IMPORTS}@differentiable fun f(x: float): float {{ return x; }}
struct Owner(unused: int) {{
    fun method(
        a: float, b: float, c: float, t: float, x: float, y: float, i: int, n: int, expected: int, bits: uint, lane: uint,
        condition: bool, u: GpuVec3, v: GpuVec3, m: GpuMat3, pair: GpuDiffPair<float>, text: string,
        buffer: GpuBuffer<int>, tile: GpuWorkgroupArray<int>, list: List<float>,
        texture: GpuTexture, sampler: GpuSampler, uv: GpuVec2
    ): void {{
{body}
    }}
}}"
    )
}

fn lines(places: &[Place], line: impl Fn(usize, &str) -> String) -> String {
    let distinct = BTreeSet::from_iter(places.iter().flat_map(|&place| spellings(place)).map(|it| it.dream));
    distinct.iter().enumerate().map(|(number, dream)| line(number, dream) + "\n").collect()
}

#[test]
fn every_suggested_spelling_compiles() {
    let statement = |_, dream: &str| if dream.ends_with('}') { dream.into() } else { format!("{dream};") };
    let declarations = [
        lines(&[Place::Type], |number, dream| format!("fun typed{number}(x: {dream}): void {{ }}")),
        lines(&[Place::Attribute], |number, dream| format!("{dream} fun marked{number}(): void {{ }}")),
        lines(&[Place::Declaration], |number, dream| {
            dream.replace("name", &format!("name{number}")).replace("tile", "_tile")
        }),
    ];
    assert_accepted(&(in_method(&lines(&[Place::Name, Place::Member], statement)) + &declarations.concat()));
}

/// A word that Dream has, or that two rows have, would never get its row.
#[test]
fn every_foreign_name_gets_its_row() {
    let all: Vec<_> = [Place::Type, Place::Name].into_iter().flat_map(spellings).collect();
    for some in all.chunks(50) {
        let uses = some.iter().map(|it| format!("{}; // error: `{}`\n", it.foreign, it.dream));
        assert_refused(&format!("{IMPORTS}fun f(): void {{\n{}}}", uses.collect::<String>()));
    }
}

#[test]
fn names() {
    insta::assert_snapshot!(refused(
        "import system.gpu;
fun f(v: vec3f, w: GpuVec3, x: float, items: int[]): void { // error: GpuVec3
    GpuMath.lerp(x, x, x); // error: GpuMath.mix
    __expf(x); // error: GpuMath.exp
    w.abs(); // error: GpuMath.abs
    np.linalg.norm(w); // error: length()
    items.size(); // error: `length`
    float3x4(); // error: GpuMat3x4
    for (let _ in range(3)) { } // error: 0..n
}
@numthreads(64) // error: @compute
fun k(): void { }"
    ));
    assert_refused("fun f(): void { float3(1); } // error: import system.gpu");
}

#[test]
fn a_poor_guess_is_not_made() {
    for name in ["merf", "sec", "log3", "sqr2"] {
        let messages = diagnostics(&in_method(&format!("GpuMath.{name}(x);")));
        assert!(!messages.contains("help"), "{messages}");
    }
    assert_refused(&in_method("GpuMath.smothstep(a, b, x); // error: `smoothstep`"));
}

#[test]
fn syntax() {
    let statements = [
        "if x > 0 and x < 1 { } // error: &&",
        "let _ = condition or (x < 1); // error: ||",
        "if not condition { } // error: `!`",
        "float3 p = v; // error: let p: GpuVec3",
        "for (int k = 0; k < n; k++) { } // error: let k: int",
        "let _ = lambda x: x; // error: =>",
        "let _ = a if condition else b; // error: ? a : b",
        "let _ = m @ v; // error: `*`",
        "let _ = std::max(a, b); // error: dot",
        "let _ = f\"{x}\"; // error: `$`",
        "__shared__ float cells[64]; // error: workgroup_array",
    ];
    statements.iter().for_each(|statement| assert_refused(&in_method(statement)));
    assert_refused("float3 shade(float3 n) { return n; } // error: fun name");
    assert_refused("[numthreads(64, 1, 1)] // error: @compute");
    assert_refused("fun f(inout float x): void { } // error: ref x");
    assert_accepted(
        "fun or(x: int): void { }\nfun f(not: bool, and: int): void { if not and = 1; if not or(and); }",
    );
}

#[test]
fn formats() {
    let holes = [
        ("x:F3", "`.3`"),
        ("n:D4", "`04`"),
        ("x:0.00", "`.2`"),
        ("x,8", "{x:8}"),
        ("x:.3g", "a format is"),
        ("n:#x", "a format is"),
        ("n:.2x", "no decimals"),
        ("n:<08", "leading zero"),
        ("n:99999999999", "too large"),
        ("v:x", "needs integers"),
        ("text:.2", "needs numbers"),
        ("list:.2", "to_array"),
    ];
    for (hole, word) in holes {
        assert_refused(&in_method(&format!("let _ = $\"{{{hole}}}\"; // error: {word}")));
    }
}

#[test]
fn an_overload_names_the_bound_that_was_missed() {
    insta::assert_snapshot!(refused(
        "fun show<T: Floating>(x: T): void { }
fun show<T: Integer>(x: T, base: int = 10): void { }
fun show(x: string): void { }
fun f(): void { show(true); } // error: Floating"
    ));
}
