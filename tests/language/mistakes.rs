//! Programs that could run, but not as their authors meant.

use super::refused;
use crate::support::{assert_accepted, assert_refused, compile, diagnostics};
use insta::assert_snapshot;

const OPERANDS: &str = "a: int, b: int, c: int, x: float, p: bool, q: bool, s: string, v: GpuIVec2, f: Flags";
const FLAGS: &str = "import system.gpu;
struct Flags(bits: int) {
    public fun operator &(other: Flags): Flags { return Flags(this.bits & other.bits); }
    public fun operator +(other: Flags): Flags { return Flags(this.bits + other.bits); }
}";

#[test]
fn two_readings_need_parentheses() {
    let program = |expressions: &[&str], mark: &str| {
        let lines: String = expressions.iter().map(|it| format!("let _ = {it};{mark}\n")).collect();
        format!("{FLAGS}\nfun f({OPERANDS}) {{\n{lines}}}")
    };
    let ambiguous = [
        "a * b % c",
        "a / b % c",
        "x * a % b",
        "a + b | c",
        "a & b + c",
        "1 << a & b",
        "a ^ b * c",
        "a % b & c",
        "1 << 3 | 1",
        "2 * 7 % 4",
        "p & q == p",
        "(a * b % c)",
        "(a) * b % (c)",
        "a + 1 & b == 0",
        "p && a >> 4 & 15 > 2",
        "s + a * b % c",
        "v * a % b",
        "f + f & f",
        "[a * b % c]",
    ];
    assert_refused(&program(&ambiguous, " // error: parentheses"));
    let plain = [
        "a % b * c",
        "a * (b % c)",
        "(a * b) % c",
        "a + b % c",
        "a & b | c ^ a",
        "a < b == p",
        "p & q && p",
        "a << b + c",
        "a & 1 == 0",
        "a & b != 0 || a | 1 > c",
        "x * a & 3",
        "s + a & b",
        "f & f == f",
    ];
    assert_accepted(&program(&plain, ""));
    let long = format!("s{}", " + a & 1".repeat(10_000));
    assert_refused(&program(&[&long], " // error: parentheses"));
}

#[test]
fn both_readings_are_shown() {
    assert_snapshot!(refused(
        "
fun f(i: int, n: int): void {
    let _ = i / n % n; // error: parentheses
    let _ = i << 16 | n << 8 | 255; // error: parentheses
    System.println(i * 7 % 4); // error: parentheses
    System.println(2 * 7 % 4);
}"
    ));
}

#[test]
fn ranges_that_count_down() {
    assert_snapshot!(refused(
        "
fun f(n: int): void {
    for (let i in 3..0) System.println(i); // error: count down
    for (let i in n - 1..-1) System.println(i); // error: count down
}"
    ));
    let program = |ranges: &[&str], mark: &str| {
        let loops: String =
            ranges.iter().map(|range| format!("for (let _ in {range}) {{}}{mark}\n")).collect();
        format!(
            "const HIGH = 5; const LOW = 2; const NONE = 0;
            fun f<const N: int>(n: int, k: int, list: int[]) {{ let _low = -n;\n{loops}}}
            fun main() {{ f<1>(1, 2, [3]); }}"
        )
    };
    let down =
        ["5..2", "0..-3", "HIGH..0", "N..0", "n..0", "n..1", "list.length - 1..0", "n + 2..n", "n..n - 1"];
    assert_refused(&program(&down, " // error: count down"));
    let up = [
        "3..3",
        "n..k",
        "1..N - 1",
        "2..N",
        "N + 5..4",
        "-n..0",
        "_low..1",
        "k - n..0",
        "n..10",
        "n - 1..n + 1",
    ];
    assert_accepted(&program(&up, ""));
    assert_refused(
        "const HIGH = 5; const LOW = 2;\nfun f() { for (let _ in HIGH..LOW) {} } // error: count down",
    );
    assert_accepted("const NONE = 0;\nfun f() { for (let _ in 1..NONE) {} }");
}

#[test]
fn dropped_results_and_futures() {
    assert_snapshot!(refused(
        r#"
import system.io;
async fun f(): void {
    File.write("a", "b").await; // error: dropped
    System.println(File.read("a")); // error: await
}
async fun g(): void {
    let written = File.write("a", "b").await; // error: never used
}"#
    ));
    assert_refused(
        r#"
async fun later(): int { return 1; }
fun run(step: fun(): void) { step(); }
fun each<T>(make: fun(): T) {
    make(); // error: dropped
}
fun f(flag: bool) {
    flag ? int.parse("1") : int.parse("2"); // error: dropped
    switch (flag) { true => int.parse("1"), false => {} } // error: dropped
    for (; flag; int.parse("1")) {} // error: dropped
    run(() => int.parse("1")); // error: dropped
    each(() => int.parse("1"));
    later(); // error: await
    let _ = later(); // error: await
}
fun g() {
    let pending = later(); // error: await
}
fun texts() {
    let _ = $"{later()}"; // error: await
    let _ = "is " + later(); // error: await
    let _ = later().to_string(); // error: await
    System.print([later()]); // error: await
}"#,
    );
    assert_accepted(
        r#"
import system.collections;
fun f() {
    let _ = int.parse("1");
    let _kept = int.parse("1");
    _kept = int.parse("2");
    let outcomes = List([_kept]);
    outcomes.remove(_kept);
}"#,
    );
}

#[test]
fn names_in_generics_that_nothing_uses() {
    assert_refused(
        "
import system.gpu;
fun doubled<T>(value: T, by: int = TWO): T { // error: TWO
    let _copy: Tee = value; // error: Tee
    for (let part in value.parts()) { helper(part); } // error: helper
    value.each((it) => it + offset); // error: offset
    let _ = GpuMath.sqroot(value); // error: sqroot
    return value + valeu; // error: valeu
}
struct Holder<T, const N: int> {
    items: [T; M]; // error: `M`
    static made: int = start; // error: start
}
struct Single<T>(item: T) {
    fun first(): T { return this.itme; } // error: itme
}
enum Either<T> { One(T), Other(Strng) } // error: Strng
type Pair<T> = (T, Flaot); // error: Flaot
@compute(4) fun tiled<T>(out: GpuBuffer<T>) { workgroup_array<T>(4)[0] = out[thread]; } // error: thread
fun widths(v: GpuCoopVec<float>): int { return v.length() + extra; } // error: extra",
    );
    assert_accepted(
        r#"
import system.collections;
import system.gpu;
fun anything<T, U, const N: int>(value: T, others: List<U>, cells: [T; N]): T {
    let (first, _) = value.split(others[0].x, cells[N - 1].0);
    switch (first) { Some(inner) => inner.run(T.zero(), others.join(", ")), None => {} }
    return GpuMath.sqrt(value).xy * 2 + GpuDiffPair(value).derivative().x;
}"#,
    );
}

#[test]
fn bit_casts() {
    assert_snapshot!(refused(
        "
import system.gpu;
fun f(): void {
    GpuMath.bit_cast<GpuVec4, GpuVec3>(GpuVec3(1.0f)); // error: size
    GpuMath.bit_cast<int, bool>(true); // error: bool
    GpuMath.bit_cast<string, long>(1); // error: string
}"
    ));
    assert_refused(
        "
import system.gpu;
fun f(): void {
    GpuMath.bit_cast<float, double>(1.0); // error: size
    GpuMath.bit_cast<GpuVec2, int>(1); // error: size
    GpuMath.bit_cast<long, (float16, int)>((1.0h, 2)); // error: size
    GpuMath.bit_cast<long, Option<int>>(None); // error: cannot take
    GpuMath.bit_cast<[int; 20000], [uint; 20000]>([0; 20000]); // error: at most
}",
    );
}

#[test]
fn workgroup_arrays_that_a_loop_cannot_clear() {
    let shader = |body: &str| {
        format!("import system.gpu;\n@compute(4)\nfun k(out: GpuBuffer<int>, n: int) {{\n{body}\n}}")
    };
    assert_snapshot!(refused(&shader(
        "    for (let i in 0..local_index()) {
        let cells = workgroup_array<int>(4); // error: clear together
        cells[i] += 1;
    }"
    )));
    assert_refused(&shader(
        "let old = workgroup_array<int>(4);
        for (let i in 0..n) {
            let fresh = workgroup_array<int>(4); // error: outlive
            fresh[i] = old[i] + 1;
            old = fresh;
        }
        out[0] = old[0];",
    ));
    // Outside of a loop, the device's own zeroing serves.
    let program = compile(&shader("let cells = workgroup_array<int>(4); out[0] = cells[n];"));
    let body = &program.module.functions[program.module.shaders[0].function].body;
    assert!(!dreamc_ir::any_inst(&body.insts, |inst| matches!(inst.op, dreamc_ir::Op::Barrier(_))));
}

#[test]
fn endless_ways_to_pass_a_buffer() {
    let source = "import system.gpu;
        struct View(data: GpuBuffer<int>) {
            public get inner(): View { return this; }
            public set inner(value: View) { this.data[0] = 1; }
        }
        fun descend(ref view: View) { descend(ref view.inner); }";
    assert!(diagnostics(source).contains("too many different ways"));
}
