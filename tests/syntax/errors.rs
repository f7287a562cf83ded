use crate::support::{assert_refused, diagnostics};
use insta::assert_snapshot;

/// Every line of `statements` is one mistake, in a function of its own.
#[track_caller]
fn each_statement(statements: &[&str]) -> String {
    let functions = statements
        .iter()
        .enumerate()
        .map(|(k, text)| format!("fun f{k}() {{\n    {text}\n    fine();\n}}\n"));
    let shown = diagnostics(&functions.collect::<String>());
    assert_eq!(shown.matches("error[").count(), statements.len(), "{shown}");
    shown
}

#[test]
fn pasted_characters() {
    assert_snapshot!(each_statement(&[
        "print(“hello”);",
        "print(\"hello”);",
        "let c = ‘a’;",
        "\u{a0}\u{a0}let\u{a0}x = 1;",
        "let x = 3 − 1;",
        "let x\u{200b} = 1;",
        "let größe = 1; print(größe);",
        "# a comment",
    ]));
}

#[test]
fn literals() {
    assert_snapshot!(each_statement(&[
        "print(\"abc);",
        "print(\"a\\qb\");",
        "print('ab');",
        "print(1.5u);",
        "print(0b12);",
        "print(99999999999999999999);",
        "print($\"{x\");",
        "print($\"x}\");",
        "print($\"{x:F2}\");",
        "print($\"{x:.999}\");",
    ]));
}

#[test]
fn statements() {
    assert_snapshot!(each_statement(&[
        "let x = 1",
        "let x = ;",
        "let x = 1 2;",
        "let x: int;",
        "let x: = 1;",
        "let class = 1;",
        "if x +* 2 { a(); } else { b(); }",
        "for (let i = 0; i <; i++) { a(); }",
        "switch (x) { 1 => a(); _ => b() }",
        "switch (x) { case 1 a(); case 2: b(); }",
        "let y = switch (x) { case 1: a(); };",
        "switch (x) { 1 => => { a(); } _ => { b(); } }",
        "for (let i = 0;; i < 1; i++) { a(); }",
        "g(1 2, () => { a(); });",
    ]));
}

#[test]
fn habits_from_other_languages() {
    assert_snapshot!(each_statement(&[
        "var x = 1;",
        "int x = 1;",
        "let mut x = 1;",
        "let p = new Point(1);",
        "let x = .5;",
        "let x = y as float;",
        "for (let i in 0..=9) { }",
        "fun inner() { }",
    ]));
}

#[test]
fn brackets() {
    assert_snapshot!(each_statement(&[
        "let x = (1 + 2;",
        "let x = 1 + 2);",
        "if (x > 1 { a(); }",
        "g([1, 2);"
    ]));
}

#[test]
fn missing_closing_brace() {
    assert_snapshot!(diagnostics("fun f() {\n    if x {\n        a();\n    b();\n}\n\nfun g() {\n}"));
}

#[test]
fn missing_opening_brace() {
    assert_snapshot!(diagnostics("fun f() {\n    if x\n        a();\n    }\n    b();\n}\n\nfun g() {\n}"));
}

#[test]
fn unclosed_comment() {
    assert_snapshot!(diagnostics("fun f() {\n    /* a();\n}"));
}

#[test]
fn declarations() {
    assert_snapshot!(diagnostics(
        "
import system
import system.gpu;
module late;
fn a() { }
fun b(x) { }
fun c() -> int { return 1; }
fun d(): int;
async struct E { }
public internal fun f() { }
@readonly let g = 1;
struct H {
    x: int,
    y: int;
    fun operator +(a: H, b: H): H { return a; }
}
print(1);"
    ));
}

#[test]
fn unsupported_feature() {
    assert_snapshot!(diagnostics("interface Shape {\n    fun area(): float;\n}"));
}

#[test]
fn each_unsupported_syntax_is_named() {
    assert_refused(
        "
public interface Shape<T> { fun area(): T; } // error: interfaces
class Square : Shape<int>, Other { } // error: interfaces
extend int : Shape<int> { } // error: interfaces
fun bounded<T: Shape<int>>(x: T) { } // error: interfaces
class Node {
    weak parent: Option<Node>; // error: `weak`
    public unowned owner: Node; // error: `unowned`
    del() { close(); } // error: `del`
}
shared class Counter { } // error: threads
fun sum(...xs: int[]): int { return 0; } // error: variadic
@js(\"a\") extern fun outside(x: int): int; // error: `extern`
@vertex fun corner() { } // error: graphics
@fragment fun pixel() { } // error: graphics
@raygen fun rays() { } // error: ray-tracing
fun statements(x: int) {
    if x is int { } // error: `is`
    if (x is string text && fine) { } // error: `is`
    defer close(); // error: `defer`
    defer { close(); } // error: `defer`
    checked { x += 1; } // error: `checked`
    lock (x) { x += 1; } // error: threads
    yield x; // error: generators
    yield return x; // error: generators
}",
    );
}
