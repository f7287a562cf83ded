//! `dreamc fmt`: its style, what it must never change, and how it treats files.

mod files;
mod properties;

use dreamc_diagnostics::FileId;

/// Every form of the language, badly laid out. It need only parse.
const UNTIDY: &str = include_str!("untidy.txt");

#[track_caller]
fn format(text: &str) -> String {
    dreamc_driver::with_large_stack(|| dreamc_fmt::format(FileId(0), text))
        .unwrap_or_else(|errors| panic!("{errors:?} in:\n{text}"))
}

#[test]
fn style() {
    insta::assert_snapshot!(format(UNTIDY));
}

#[test]
fn tokens_that_would_merge_stay_apart() {
    let tidy = "let a = - -b + + +c - - --d;\nlet e = 1 .0 + t.0.1 + f()? ? + g()??;\n";
    assert_eq!(format(tidy), tidy);
}

#[test]
fn files_without_code() {
    assert_eq!(format(" \n\t\n"), "");
    assert_eq!(format("\n\n  // é \n\n\n/**/"), "// é\n\n/**/\n");
}

#[test]
fn the_longest_and_deepest_statements() {
    let count = dreamc_parser::MAX_CHAIN / 4;
    let depth = dreamc_parser::MAX_NESTING - 2;
    for body in [
        format!("x = 1{};", " + y".repeat(count)),
        format!("f{};", "(an_argument_of_some_length)".repeat(count / 4)),
        format!("x = [{}];", "1, ".repeat(count)),
        format!("{}{{}}", "if a { b; } else ".repeat(count / 4)),
        format!("x = {}1{};", "call(a, ".repeat(depth), ")".repeat(depth)),
    ] {
        let once = format(&format!("fun f() {{ {body} }}"));
        assert!(once.lines().count() > 3 && format(&once) == once);
    }
}
