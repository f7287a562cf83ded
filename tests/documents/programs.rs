//! Blocks of Dream.

use super::{Page, pages};
use crate::support::{Scratch, assert_prints_everywhere, assert_refused, compile, directives, for_each};

const IMPORTS: &str = "import system; import system.collections; import system.gpu; import system.io; \
                       import system.testing; import system.text;";

/// Separates the files of a program that has several.
const FILE_BREAK: &str = "\u{c}";

fn programs(page: &Page) -> Vec<(String, String)> {
    let mut programs = Vec::new();
    let mut modules = String::new();
    for block in page.blocks().into_iter().filter(|block| block.marked("from").is_none()) {
        match block.language.as_str() {
            "dream" if block.marked("file").is_some() => modules += &(block.text + FILE_BREAK),
            "dream" => programs.push((block.place, std::mem::take(&mut modules) + &block.text)),
            "dream statements" => programs.push((
                block.place,
                format!("{IMPORTS} async fun main(): Result<Unit, GpuError> {{\n{}}}\n", block.text),
            )),
            // These use the files above them. The package's own tests run the Python.
            "console" | "python" => modules.clear(),
            other => assert!(!other.starts_with("dream"), "{}: unknown kind of block", block.place),
        }
    }
    assert!(modules.is_empty(), "{}: nothing uses its last file", page.name);
    programs
}

fn test_program(source: &str) {
    if let Some((modules, main)) = source.rsplit_once(FILE_BREAK) {
        let scratch = Scratch::with_main(main);
        for module in modules.split(FILE_BREAK) {
            scratch.write(directives(module, "file:")[0], module);
        }
        let printed = scratch.dreamc(&["run", "main.dream", "--device", "cpu"]).success();
        assert_eq!(printed.lines().collect::<Vec<_>>(), directives(main, "prints:"));
    } else if source.contains("// error: ") {
        assert_refused(source);
    } else if source.contains("fun main(") {
        assert_prints_everywhere(source);
    } else if source.contains("@test") {
        Scratch::with_main(source).dreamc(&["test", "main.dream", "--device", "cpu"]).success();
    } else {
        compile(source);
    }
}

#[test]
fn each_does_what_it_says() {
    let cases: Vec<_> = pages().iter().flat_map(programs).collect();
    assert!(!cases.is_empty(), "no page has a block of Dream");
    for_each(cases, test_program);
}
