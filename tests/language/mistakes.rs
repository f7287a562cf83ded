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
}

/// Functions that hold `loops`, which nothing calls unless it is generic.
fn with_loops(generics: &str, loops: &[&str], mark: &str) -> String {
    let line = |it: &&str| match it.split_once(" => ") {
        Some((range, body)) => format!("for (let _i in {range}) {{ let _ = {body}; }}{mark}\n"),
        None => format!("for (let _i in {it}) {{}}{mark}\n"),
    };
    let call = if generics.is_empty() { "" } else { "f<1>(-1, 2, [3], List([3]), Box(1));" };
    format!(
        "import system.collections;
        struct Box(left: int);
        const HIGH = 5; const LOW = 2; const ONE = 1; const NONE = 0; let top = 7; let moved = 7;
        fun f{generics}(n: int, k: int, xs: int[], list: List<int>, box: Box) {{
            let (_five, _zero, _one, _count, _few, _low) = (5, 0, 1, xs.length, [1, 2, 3], 4);
            let _before = k;
            (_low = -3, moved = -3, k += 9);
            for (let _row in 0..n) {{\n{}}}
        }}
        fun main() {{ {call} }}",
        loops.iter().map(line).collect::<String>()
    )
}

#[test]
fn evidence_that_a_range_counts_down() {
    let down = [
        "5..2",
        "0..-3",
        "HIGH..0",
        "HIGH..LOW",
        "HIGH..HIGH / 2",
        "top..0",
        "3..NONE",
        "_five..2",
        "_five..-_five",
        "_five..NONE",
        "_five.._zero",
        "_five - _one..0",
        "_few.length..2",
        "xs.length - 1..0",
        "xs.length - 1..3",
        "xs.length - k..-1",
        "xs.length / 2 - 1..-1",
        "list.length..0",
        "_count..NONE",
        "_row..0",
        "n - 1..-1",
        "n - _one..0",
        "n + 2..n",
        "k..k - 1",
        "n..0 => xs[_i]",
        "k..1 => list[_i - 1]",
    ];
    assert_refused(&with_loops("", &down, " // error: count down"));
    assert_refused(&with_loops("<const N: int>", &["N..0", "N + 1..-1", "5..2"], " // error: count down"));
    assert_refused(
        "fun f(n: int) { for (let _ in n..0) {} } // error: count down
        fun g(xs: int[]) { f(3); f(xs.length); }",
    );
}

#[test]
fn ranges_that_may_count_up_or_be_empty() {
    let up = [
        "3..3",
        "n..k",
        "n..0",
        "n..0 => xs[_i + k]",
        "-n..0",
        "k - n..0",
        "box.left..1",
        "_low..0",
        "moved..0",
        "-xs.length..0",
        "xs.length..8",
        "2..ONE",
        "2.._one",
        "1..NONE",
        "LOW..ONE",
        "HIGH..LOW * 3 - HIGH",
        "3.._few.length - 1",
        "_row..1",
        "_row + 1..NONE => xs[_i]",
        "_before + 1..k",
        "n - 1..n + 1",
    ];
    assert_accepted(&with_loops("", &up, ""));
    assert_accepted(&with_loops("<const N: int>", &["1..N - 1", "4..N", "N + 5..4", "HIGH..N"], ""));
    assert_accepted("fun f(n: int) { for (let _ in n..0) {} }\nfun g() { f(3); f(-3); }");
    let doublings: String = (0..200).map(|k| format!("let n{} = n{k} + n{k};", k + 1)).collect();
    assert_accepted(&format!("fun f(n0: int) {{ {doublings} for (let _ in n200..0) {{}} }}"));
}

/// A function for each of `bodies`, after `items`.
fn with_bodies(items: &str, parameters: &str, bodies: &[&str], mark: &str) -> String {
    let function = |(k, body)| format!("async fun f{k}({parameters}) {{ {body} }}{mark}\n");
    format!(
        "import system.collections;\n{items}\n{}",
        bodies.iter().enumerate().map(function).collect::<String>()
    )
}

#[test]
fn results_and_futures_that_are_lost_in_variables() {
    let items = "fun save(): Result<int, string> { return Ok(1); }\nasync fun later(): int { return 1; }";
    let program =
        |bodies: &[&str], mark| with_bodies(items, "c: bool, n: int, list: List<int>", bodies, mark);
    let results = [
        "let r = save(); r = save(); r.unwrap();",
        "let r = save(); if c { r = save(); } r.unwrap();",
        "let r = save(); r.unwrap(); r = save();",
        "let r = save(); for (let _ in 0..n) { r = save(); } r.unwrap();",
        "let r: Result<int, string> = Ok(0); while c { r = save(); } r.unwrap();",
        "let r: Result<int, string> = Ok(0); for (let _ in list) { r = save(); } r.unwrap();",
        "let (r, k) = (save(), 1); r = Ok(k); r.unwrap();",
        "let ok = save().is_ok();",
        "let all = List<Result<int, string>>(); all.push(save());",
    ];
    assert_refused(&program(&results, " // error: failure would go unnoticed"));
    let results =
        ["let all = [save(), save()];", "(1, save());", "save().is_ok();", "save().ok().is_some();"];
    assert_refused(&program(&results, " // error: failure would go unnoticed"));
    let futures = ["let _f = later();", "let _: Future<int> = later();", "let (_, _k) = (later(), 1);"];
    assert_refused(&program(&futures, " // error: never awaited"));
    let futures =
        ["let f = later(); f = later(); f.await;", "let all = List<Future<int>>(); all.push(later());"];
    assert_refused(&program(&futures, " // error: never awaited"));
    let sound = [
        "let r: Result<int, string> = Ok(0); if c { r = save(); } r.unwrap();",
        "let r: Result<int, string> = Ok(0); if c { r = save(); } if !c { r = save(); } r.unwrap();",
        "let r = save(); if r.is_err() { r = save(); } r.unwrap();",
        "let r = save(); while r.is_err() { r = save(); }",
        "let r = save(); do { r.unwrap(); r = save(); } while (c); r.unwrap();",
        "let r: Result<int, string> = Err(\"none\"); for (let _ in 0..n) { r = save(); if r.is_ok() { break; } } r.unwrap();",
        "let r: Result<int, string> = Ok(0); for (let i in 0..n) { if i == 2 { r = save(); } } r.unwrap();",
        "let r: Result<int, string> = Ok(0); for (let _ in 0..n) { r = save(); break; } r.unwrap();",
        "let r = save(); let check = () => r.unwrap(); check(); r = save(); check();",
        "let all = [save(), save()]; let r = all[0]; if c { r = all[1]; } r.unwrap();",
        "let all = List<Future<int>>(); let same = all; all.push(later()); same[0].await;",
        "let _ = save().is_ok(); let (_, _k) = (save(), 1); let _r = save(); _r = save();",
        "let _f = later(); _f.await;",
    ];
    assert_accepted(&program(&sound, ""));
}

#[test]
fn changes_to_copies() {
    assert_snapshot!(refused(
        "
struct P(x: int) { public fun inc() { this.x += 1; } }
struct W(q: P) { public get p(): P { return this.q; } }
fun f(all: P[], w: W): void {
    for (let p in all) p.inc(); // error: copy
    for (let i in 0..4) i += 1; // error: copy
    (w.q.x == 0 ? all[0] : all[1]).inc(); // error: copy
    w.p.inc(); // error: copy
}"
    ));
    let items = "
struct P(x: int, cells: [int; 2], shared: int[]) {
    public fun inc() { this.x += 1; }
    public fun next(): int { return ++this.x; }
    public fun log_and_inc() { System.println(this.x); this.x += 1; }
    public fun inc_and_log() { this.x += 1; System.println(this.x); }
    public fun move_to(ref out: int) { this.x += 1; out = this.x; }
    public get y(): int { return this.x; }
    public set y(value: int) { this.x = value; }
}
struct W(q: P) { public get p(): P { return this.q; } }
class C(x: int);
fun make(): P { return P(0, [0, 0], [0]); }
fun bump(ref n: int) { n += 1; }";
    let parameters = "all: P[], list: List<P>, w: W, ns: int[], cs: C[]";
    let program = |bodies: &[&str], mark| with_bodies(items, parameters, bodies, mark);
    let lost = [
        "for (let p in all) p.x = 5;",
        "for (let p in list) { p.y += 1; }",
        "for (let p in all) { for (let k in 0..2) p.cells[k]++; }",
        "for (let p in all) { System.println(p.x); p.next(); }",
        "for (let p in all) p.log_and_inc();",
        "for (let n in ns) n *= 2;",
        "for (let n in ns) bump(ref n);",
        "w.p.y = 1;",
        "w.p.log_and_inc();",
        "list.first().unwrap().inc();",
        "make().inc();",
    ];
    assert_refused(&program(&lost, " // error: copy"));
    let used = [
        "for (let p in all) { p.inc(); System.println(p.x); }",
        "for (let p in all) { while p.x < 3 { p.inc(); } }",
        "for (let p in all) p.inc_and_log();",
        "for (let p in all) p.shared[0] = 1;",
        "for (let p in all) p.move_to(ref ns[0]);",
        "for (let c in cs) c.x = 5;",
        "for (let n in ns) { n *= 2; System.println(n); }",
        "let p = all[0]; p.x = 5; all[0] = p;",
        "let p = all[0]; p.x = 5; System.println(all[0].x);",
        "let p = all[0]; let show = () => System.println(p.x); p.inc(); show();",
        "all[0].inc(); list[0].inc(); list[0].y = 1;",
        "System.println(w.p.next()); w.p.inc_and_log(); make().log_and_inc();",
    ];
    assert_accepted(&program(&used, ""));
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
