//! Compiles in this process, to look at diagnostics and IR.

use dreamc_diagnostics::{Code, Severity};
use dreamc_driver::{Compilation, Options, Program};

#[track_caller]
fn compilation(source: &str) -> Compilation {
    let compilation = dreamc_driver::compile_text("main.dream", source, &Options::default());
    let is_ours = compilation.diagnostics.iter().any(|found| found.code == Code::INTERNAL);
    assert!(!is_ours, "{}", compilation.render_diagnostics(false));
    compilation
}

/// Compiles `source`, which must have no errors.
#[track_caller]
pub fn compile(source: &str) -> Program {
    let compilation = compilation(source);
    let messages = compilation.render_diagnostics(false);
    compilation.into_program().unwrap_or_else(|| panic!("{messages}"))
}

/// Requires `source` to compile without even a warning.
#[track_caller]
pub fn assert_accepted(source: &str) {
    let messages = compilation(source).render_diagnostics(false);
    assert!(messages.is_empty(), "{messages}");
}

/// `source` and its diagnostics, of which there must be some, for `insta::assert_snapshot!`.
#[track_caller]
pub fn diagnostics(source: &str) -> String {
    let source = source.trim_start_matches('\n').trim_end();
    let messages = compilation(&format!("{source}\n")).render_diagnostics(false);
    assert!(!messages.is_empty(), "no diagnostic for:\n{source}");
    format!("{source}\n\n----\n\n{}", messages.trim_end())
}

/// Requires one error for each line marked `// error: WORD`, pointing at that line and saying that
/// word, and no other error.
#[track_caller]
pub fn assert_refused(source: &str) {
    let compilation = compilation(source);
    let messages = compilation.render_diagnostics(false);
    let errors: Vec<_> =
        compilation.diagnostics.iter().filter(|found| found.severity == Severity::Error).collect();
    let marks =
        (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once("// error: ")?.1)));
    let marks: Vec<(usize, &str)> = marks.collect();
    assert!(!marks.is_empty(), "no line is marked `// error:`");
    for &(line, word) in &marks {
        let is_met = errors.iter().any(|error| {
            let labels = error.labels.iter().map(|label| &label.message);
            let mut texts = [&error.message].into_iter().chain(labels).chain(&error.notes).chain(&error.help);
            texts.any(|text| text.contains(word))
                && error.labels.iter().any(|label| compilation.sources.location(label.span).line == line)
        });
        assert!(is_met, "wanted an error with `{word}` at line {line}, got:\n{messages}");
    }
    assert_eq!(errors.len(), marks.len(), "one mistake gives one error:\n{messages}");
}
