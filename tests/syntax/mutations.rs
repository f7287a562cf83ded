//! No text may crash the compiler. Damaged copies of real programs reach further into it than noise.

use crate::support::dream_files;
use dreamc_diagnostics::{Code, FileId, has_errors};
use dreamc_driver::{Options, compile_text};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use std::sync::LazyLock;

/// Each program as its tokens, with the spaces before them.
static PROGRAMS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let whole = dream_files("tests/conformance/programs").into_iter().map(|(_, text)| text);
    let functions = dream_files("tests/conformance/gradients").into_iter();
    let split = |text: String| {
        let ends = dreamc_syntax::lex(FileId(0), &text).0.into_iter().map(|token| token.span.end as usize);
        ends.scan(0, |start, end| Some(text[std::mem::replace(start, end)..end].to_owned())).collect()
    };
    whole.chain(functions.map(|(_, case)| crate::conformance::gradient_program(&case))).map(split).collect()
});

pub fn config(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |count| count.parse().expect("a count"));
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Compiles `text`, which must give a module or an error of the user's, with labels inside the text.
fn survives(text: &str) {
    let compilation = compile_text("main.dream", text, &Options::default());
    let shown = compilation.render_diagnostics(false);
    assert_eq!(compilation.module.is_none(), has_errors(&compilation.diagnostics), "{text}\n{shown}");
    for diagnostic in &compilation.diagnostics {
        assert_ne!(diagnostic.code, Code::INTERNAL, "{text}\n{shown}");
        for label in &diagnostic.labels {
            let source = &compilation.sources.file(label.span.file).text;
            assert!(source.get(label.span.range()).is_some(), "{text}\n{diagnostic:?}");
        }
    }
}

/// Tokens that can stand for one another, so that swapping them gets past the parser.
fn class(token: &str) -> u8 {
    match token.trim_start().chars().next() {
        Some('0'..='9') => 0,
        Some('a'..='z' | 'A'..='Z') => 1,
        Some('+' | '-' | '*' | '/' | '%' | '<' | '>' | '&' | '|') => 2,
        _ => 3,
    }
}

proptest! {
    #![proptest_config(config(120))]

    #[test]
    fn damaged_programs(program: Index, edits in prop::collection::vec(any::<(u8, Index, Index)>(), 1..3)) {
        let mut tokens = program.get(&PROGRAMS).clone();
        for (kind, at, other) in edits {
            let at = at.index(tokens.len());
            let alike: Vec<_> = tokens.iter().filter(|token| class(token) == class(&tokens[at])).cloned().collect();
            match kind % 8 {
                0 => drop(tokens.remove(at)),
                1 => tokens.insert(at, other.get(&tokens).clone()),
                _ => tokens[at] = other.get(&alike).clone(),
            }
        }
        survives(&tokens.concat());
    }

    #[test]
    fn noise(text in r#"(fun |switch |if |for |\$"|=>|[ \n(){}\[\]<>?:;,.'"\\/*@=a1-]|“|é){0,40}"#) {
        survives(&text);
    }
}
