//! Mistakes in names and declarations.

use super::refused;
use crate::support::diagnostics;
use insta::assert_snapshot;

#[test]
fn unknown_names() {
    assert_snapshot!(refused(
        "
struct Point(across: int) {
    public fun twice(): int { return 2 * across; } // error: this.across
    public static fun make(): int { return this.across; } // error: no `this`
}
fun names(weight: float, p: Point): void {
    System.println(wieght); // error: weight
    System.printn(1); // error: print
    System.println(p.acros); // error: across
    System.println([1].len); // error: length
    let _a: flaot = 1; // error: float
    let _b = List<int>(); // error: system.collections
    let _c = GpuVec3(1.0f); // error: system.gpu
    let _d = null; // error: Option
    let _e = Some(p).across; // error: unwrap
}
"
    ));
}

#[test]
fn unsupported_names() {
    assert_snapshot!(refused(
        "
fun a(x: object): void {} // error: unsupported
fun b(x: usize): void {} // error: unsupported
fun c<T: Comparable>(x: T): void {} // error: interfaces
fun d(): void { Promise.all(1); } // error: unsupported
"
    ));
}

#[test]
fn wrong_kinds_of_name() {
    assert_snapshot!(refused(
        "
struct Point(x: int) {
    public fun size(): int { return 1; }
    public static fun origin(): Point { return Point(0); }
}
enum Light { Off, On }
enum Tap { Off, Running }
fun helper(): void {}
fun a(x: helper): void {} // error: expected a type
fun b(x: void): void {} // error: Unit
fun c(p: Point): void {
    let _a = Point; // error: expected a value
    let _b = Point.size(); // error: not `static`
    let _c = p.origin(); // error: Point.origin
    let _d = p.size; // error: not called
    let _e = Off; // error: Light.Off
    let _f: Light = Off;
}
"
    ));
}

#[test]
fn private_members() {
    assert_snapshot!(refused(
        "
class Account {
    balance: int;
    fun audit(): void {}
}
fun peek(account: Account): int {
    account.audit(); // error: private to `Account`
    return account.balance; // error: private to `Account`
}
"
    ));
}

#[test]
fn duplicates() {
    assert_snapshot!(refused(
        "
struct Pair { a: int; a: float; } // error: twice
fun f(x: int): void {}
fun f(y: int): void {} // error: twice
fun g(x: int, x: int): int { // error: twice
    let y = 1;
    let y = 2; // error: twice
    f(y);
    return x;
}
"
    ));
}

#[test]
fn circular_definitions() {
    assert_snapshot!(refused(
        "
const A = B + 1;
const B = A; // error: itself
type Rows = Rows[]; // error: itself
struct Outer { inner: Inner; } // error: contains itself
struct Inner { pair: (int, Outer); }
fun f(x: int = f()): int { return x; } // error: itself
"
    ));
}

#[test]
fn attributes() {
    assert_snapshot!(refused(
        "
@diferentiable // error: differentiable
fun a(): void {}
@readonly // error: parameter
fun b(): void {}
@timeout(5) // error: @test
fun c(): void {}
@compute // error: 1 to 3
fun d(): void {}
@compute(0) // error: positive
fun e(): void {}
"
    ));
}

#[test]
fn malformed_declarations() {
    assert_snapshot!(refused(
        r#"
enum Shape { Dot = 1, Circle(float) } // error: without payloads
struct Money { async get total(): int { return 0; } } // error: async
extend Money { cents: int; } // error: field
fun a(x: int = 1, y: int): void {} // error: default
fun b<const N: float>(): void {} // error: `int`
fun main(): string { return ""; } // error: must return
@test
fun takes_something(x: int): void {} // error: without parameters
"#
    ));
}

#[test]
fn shaders() {
    assert_snapshot!(refused(
        "
import system.gpu;
@compute(1)
fun a(out: GpuBuffer<float>): float { return out[0]; } // error: `void`
@compute(1)
fun b(values: float[]): void {} // error: GpuBuffer
@compute(1)
fun c(bytes: GpuBuffer<byte>) {} // error: uint
@compute(1)
fun d(ref x: int): void {} // error: ref
@compute(64, 64) // error: 1024
fun e(): void {}
fun f(names: GpuBuffer<string>): void {} // error: cannot hold
@compute(1)
fun scale(values: GpuBuffer<float>, by: float): void {}
fun host(device: GpuDevice, floats: GpuBuffer<float>, ints: GpuBuffer<int>, grid: GpuDispatch): void {
    scale(floats, 1.0f); // error: dispatch
    let _ = GpuShaders.scael.dispatch(device, grid, floats, 1.0f); // error: scale
    let _ = GpuShaders.scale.dispatch(device, floats, 1.0f); // error: GpuDispatch
    let _ = GpuShaders.scale.dispatch(device, grid, ints, 1.0f); // error: GpuBuffer<float>
}
"
    ));
}

#[test]
fn warnings() {
    assert_snapshot!(diagnostics(
        "
fun main(): void {
    let unused = 1;
    let _quiet = 2;
    for (let i in 0..3) {
        switch (i) {
            case 0: System.println(switch (i) { n => n, 1 => 0 }); break;
        }
    }
}
"
    ));
}
