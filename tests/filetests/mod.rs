//! Small files of IR that say what one pass should make of them. `docs/testing.md` lists their marks.

mod expectations;
mod patterns;
mod random_vectors;
mod text;
mod transforms;

use crate::support::{directives, files_in, for_each};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{FunctionId, Module};

/// The module whose functions are the file's, in their order, after its `plan:` and its `pass:`.
fn transformed(source: &str) -> Result<Module, Diagnostic> {
    let mut module = Module::parse(source).unwrap_or_else(|error| panic!("{error}"));
    let ids: Vec<FunctionId> = module.functions.iter().map(|(id, _)| id).collect();
    let verify = |module: &Module| {
        ids.iter().try_for_each(|&id| dreamc_ir::verify_function(module, &module.functions[id]))
    };
    verify(&module)?;
    if !words(source, "plan:").is_empty() {
        module = transforms::planned(&module, source)?;
        verify(&module)?;
    }
    for pass in words(source, "pass:") {
        ids.iter().try_for_each(|&id| transforms::apply(pass, &mut module, id))?;
        verify(&module)?;
    }
    for stage in words(source, "stage:") {
        ids.iter().try_for_each(|&id| {
            dreamc_ir::verify_at(&module, &module.functions[id], transforms::stage(stage))
        })?;
    }
    Ok(module)
}

fn words<'a>(source: &'a str, mark: &str) -> Vec<&'a str> {
    directives(source, mark).into_iter().flat_map(str::split_whitespace).collect()
}

fn run_case(source: &str) {
    let wanted =
        (1..).zip(source.lines()).find_map(|(line, text)| Some((line, text.split_once("// error: ")?.1)));
    match (transformed(source), wanted) {
        (Ok(module), None) => expectations::check(source, &module),
        (Ok(_), Some((line, words))) => panic!("line {line}: there was no error with `{words}`"),
        (Err(error), None) => panic!("{error:#?}"),
        (Err(error), Some((line, words))) => {
            let start = error.span().expect("an error has a place").start as usize;
            let is_said = [&error.message].into_iter().chain(&error.notes).any(|text| text.contains(words));
            let is_there = source[..start].matches('\n').count() + 1 == line;
            assert!(is_said && is_there, "line {line}: wanted an error with `{words}`, got {error:#?}");
        }
    }
}

/// A line `// ----` starts another case. Each keeps the numbers of its lines.
fn run_folder(folder: &str) {
    let mut cases = Vec::new();
    for (name, text) in files_in(&format!("tests/filetests/{folder}"), "ir") {
        let mut lines = 0;
        for case in text.split("// ----") {
            cases.push((format!("{name}.ir:{}", lines + 1), "\n".repeat(lines) + case));
            lines += case.matches('\n').count();
        }
    }
    for_each(cases, run_case);
}

#[test]
fn passes() {
    run_folder("passes");
}

#[test]
fn derivatives() {
    run_folder("derivatives");
}

#[test]
fn plans() {
    run_folder("plans");
}

#[test]
fn verifier() {
    run_folder("verifier");
}

#[test]
fn a_false_or_misspelled_mark_fails() {
    let case = |mark: &str| {
        format!(
            "// pass: simplify
            function @f(%x: f32) {{
              %y: f32 = multiply %x, %x
              %z: f32 = add %y, 0.0
              return %z
            }}
            // check: ?a: f32 = multiply %x, %x
            // {mark}"
        )
    };
    for mark in ["next: return ?a", "not: add", "count: 1 multiply", "run: 3 -> 9", "gradient: 3 -> 6"] {
        run_case(&case(mark));
    }
    let wrong =
        ["check: function", "next: }", "next: ?b ?b", "not: multiply", "count: 2 multiply", "unchanged"];
    for mark in wrong.into_iter().chain([
        "run: 3 -> 8",
        "run: 3 -> 9, 9",
        "gradient: 3 -> 5",
        "chek: return",
        "error: x",
    ]) {
        assert!(std::panic::catch_unwind(|| run_case(&case(mark))).is_err(), "`{mark}` passed");
    }
}
