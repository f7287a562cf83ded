//! Mistakes in expressions and statements.

use super::refused;
use insta::assert_snapshot;

#[test]
fn mismatches() {
    assert_snapshot!(refused(
        r#"
fun f(n: int, x: double, maybe: Option<int>, cells: float[]): void {
    let _a: float = x; // error: (float)
    if n { } // error: != 0
    let _b: int = maybe; // error: unwrap
    let _c: Option<int> = n; // error: Option.Some
    let _d: string = n; // error: to_string
    let _e: [float; 2] = cells; // error: [float; 2]
    let _f: [int; 2] = [1, 2, 3]; // error: [int; 3]
    let _g = [1, "two"]; // error: string
    let _h = f(n, x, maybe, cells); // error: value
    return n; // error: no result
}
"#
    ));
}

#[test]
fn inference() {
    assert_snapshot!(refused(
        "
fun make<T>(): T[] { return []; }
fun f(): void {
    let _a = None; // error: Option<int>
    let _b = []; // error: int[]
    let _c = make(); // error: `T`
    let _d = (x) => x; // error: `x`
}
"
    ));
}

#[test]
fn operators_and_casts() {
    assert_snapshot!(refused(
        "
struct Point(x: int);
fun f(n: int, u: uint, h: float16, p: Point, text: string): void {
    let _a = n + u; // error: cast
    let _b = h * n; // error: cast
    let _c = p + p; // error: `Point`
    let _d = !n; // error: `!`
    let _e = 1.5 & n; // error: `&`
    let _f = n ?? 1; // error: Option
    let _g = (int)text; // error: parse
    let _h = (bool)n; // error: != 0
    let _i = 0..n; // error: range
    let _j = p[0]; // error: index
    let _k = (n, n).2; // error: 2 parts
    for (let _ in n) { } // error: loop over
}
"
    ));
}

#[test]
fn constants() {
    assert_snapshot!(refused(
        "
fun f(n: int): void {
    let _a = 256b; // error: 255
    let _b = 65505.0h; // error: 65504
    let _c: int = 2147483648; // error: 2147483647
    let _d: uint = -1; // error: 4294967295
    let _e = 1e39f; // error: `float`
    let _f: [int; n] = [0; 2]; // error: constant
    let _g: [int; 0] = [0]; // error: at least one
}
"
    ));
}

#[test]
fn assignments() {
    assert_snapshot!(refused(
        "
import system.gpu;
struct Point(x: int) { public get twice(): int { return 2 * this.x; } }
const LIMIT = 3;
const ORIGIN = Point(0);
fun f(text: string, v: GpuVec3, p: Point): void {
    const local = 1;
    local = 2; // error: constant
    LIMIT++; // error: constant
    ORIGIN.x = 1; // error: ORIGIN
    text[0] = 'a'; // error: string
    v.xx = v.yx; // error: twice
    p.twice = 4; // error: setter
}
"
    ));
}

#[test]
fn changes_through_methods() {
    assert_snapshot!(refused(
        "
struct Tally(count: int) {
    public fun add(): void { this.count++; }
}
fun f(): void {
    const tally = Tally(0);
    tally.add(); // error: constant
}
"
    ));
}

#[test]
fn calls() {
    assert_snapshot!(refused(
        "
fun area(width: int, height: int = 1): int { return width * height; }
fun bump(ref n: int): void { n++; }
fun show(a: int, b: long): void {}
fun show(a: long, b: int): void {}
fun first<T: struct>(x: T): T { return x; }
fun f(n: int, big: long): void {
    area(); // error: `width` is missing
    area(1, 2, 3); // error: 1 to 2 arguments
    area(1, heigth: 2); // error: height
    area(1, width: 2); // error: twice
    bump(n); // error: ref
    bump(ref big); // error: exactly
    area(ref n); // error: remove `ref`
    show(1.5, 2); // error: no form
    show(n, n); // error: more than one
    n(); // error: not a function
    int(2.5); // error: cast
    first<int, int>(1); // error: 1 generic argument
    first([1]); // error: value type
}
"
    ));
}

#[test]
fn generics_are_checked_where_used() {
    assert_snapshot!(refused(
        r#"
fun twice<T>(x: T): T {
    return x * 2; // error: twice<bool>
}
fun f(): void {
    twice(1);
    twice("wrong for the same reason as the next");
    twice(true);
}
"#
    ));
}

#[test]
fn failures_and_futures() {
    assert_snapshot!(refused(
        r#"
async fun fetch(): Result<int, string> { return Ok(1); }
fun plain(): int { return int.parse("1")?; } // error: returns `int`
fun other(): Result<int, int> { return Ok(int.parse("1")?); } // error: map_err
fun impatient(): int { return fetch().await.unwrap(); } // error: async
async fun bump(ref n: int): void { n++; }
async fun f(ref n: int): Result<int, string> {
    let _a = fetch()?; // error: .await?
    let _b = n.await; // error: not a future
    let _d = bump(ref n); // error: at once
    return Ok(n?); // error: remove
}
"#
    ));
}

#[test]
fn flow() {
    assert_snapshot!(refused(
        r#"
fun sign(n: int): int {
    if n > 0 { return 1; }
    while true { if n < 0 { break; } }
} // error: not every path
let early = switch (1) { 0 => 0, _ => { return 1; } }; // error: outside of a function
fun misspelt(): int { System.panik("no second error"); } // error: panic
fun f(n: int): void {
    continue; // error: outside
    rows: while true { break row; } // error: rows
    switch (n) { case 1: f(1); case 2, 1: f(2); } // error: repeated
    switch (1.5) { case 1: f(1); } // error: float
}
"#
    ));
}

#[test]
fn patterns() {
    assert_snapshot!(refused(
        "
enum Shape { Circle(float), Square(float), Dot }
fun f(shape: Shape, n: int, both: (bool, Option<Shape>)): void {
    switch (shape) { Circle(_) => {} Dot => {} } // error: Square(_)
    switch (shape) { Circle(r) if r > 0 => {} Square(_) | Dot => {} } // error: Circle(_)
    switch (both) { (true, _) => {} (_, None) => {} (_, Some(Circle(_) | Square(_))) => {} } // error: (false, Some(Dot))
    switch (n) { 0..9 => {} } // error: `_`
    switch (shape) { Cirlce(_) => {} } // error: Circle
    switch (shape) { Circle(a, b) => {} } // error: 1 field
    switch (shape) { Option.None => {} } // error: cannot match
    switch (shape) { Circle(r) | Square(r) => {} } // error: bind
    switch (n) { 9..0 => {} } // error: empty
    let _n = switch (n) { 0 => 1, _ => { f(shape, 0, both); } }; // error: no value
    let (_a, _b, _c) = both; // error: tuple of 3
}
"
    ));
}
