use crate::support::{Scratch, run};
use dreamc_parser::{MAX_CHAIN, MAX_NESTING};
use insta::assert_snapshot;

fn printing(declarations: &str, value: &str) -> String {
    format!(
        "import system;\n{declarations}\nfun main(): void {{\nlet x = System.args.length + 1;\nSystem.println(\n{value}\n);\n}}\n"
    )
}

fn refusal(source: &str) -> String {
    let stderr = Scratch::with_main(source).dreamc(&["check", "main.dream"]).failure();
    assert_eq!(stderr.matches("error[").count(), 1, "{stderr}");
    stderr
}

#[test]
fn a_sum_of_5000_terms() {
    assert_eq!(run(&printing("", &["x"; 5000].join(" + ")), &[]).success(), "5000\n");
}

#[test]
fn a_chain_of_1000_branches() {
    let branches: String = (0..1000).map(|k| format!("if k == {k} {{ r = {}; }} else ", 2 * k)).collect();
    let function = format!("fun twice(k: int): int {{ let r = 0; {branches} {{ r = -1; }} return r; }}");
    assert_eq!(run(&printing(&function, "twice(x + 900)"), &[]).success(), "1802\n");
}

#[test]
fn nesting_up_to_the_limit() {
    let depth = MAX_NESTING - 2;
    let nested = format!("{}x{}", "(1 + ".repeat(depth), ")".repeat(depth));
    assert_eq!(run(&printing("", &nested), &[]).success(), format!("{}\n", depth + 1));
}

#[test]
fn nesting_past_the_limit() {
    assert_snapshot!(refusal(&printing("", &format!("{}x{}", "(\n".repeat(100_000), ")".repeat(100_000)))));
    for opener in ["[", "{", "$\"{", "f(["] {
        let source = format!("fun f() {{ {}", opener.repeat(100_000));
        assert!(refusal(&source).len() < 2000);
    }
}

#[test]
fn chains_past_the_limit() {
    assert_snapshot!(refusal(&printing("", &vec!["x"; MAX_CHAIN + 1].join("\n+ "))));
    for link in ["!", "if x ", "if x {} else ", "x ? x : ", "x => ", "x.", "x = ", "A<x, "] {
        let source = format!("fun f() {{ {} x; }}", link.repeat(MAX_CHAIN + 1));
        assert!(refusal(&source).contains("nests too deeply"), "{link}");
    }
}

#[test]
fn file_size() {
    assert_snapshot!(refusal(&" ".repeat(dreamc_driver::MAX_FILE_BYTES + 1)));
}

#[test]
fn many_errors_are_cut_short() {
    let stderr = Scratch::with_main("let = ;\n".repeat(5000)).dreamc(&["check", "main.dream"]).failure();
    assert_eq!(stderr.matches("error[").count(), dreamc_driver::MAX_DIAGNOSTICS);
    assert_snapshot!(stderr.trim_end().lines().last().unwrap(), @"note[D0143]: there are more messages, which are not shown");
}
