//! Every block of Dream in the README and the manual is tested.
//!
//! A `dream` block is a whole file. One with `// error:` marks must be refused there, one with `main`
//! must print what its `// prints:` lines say, one with `@test` must pass, and any other must
//! compile. A `dream statements` block is the body of a `main`, and may use the library's modules and
//! `?` on GPU results. A block that starts with `// file: PATH` is a module that the next block imports.

use crate::support::{
    Scratch, assert_prints_everywhere, assert_refused, compile, directives, for_each, repository,
};

const IMPORTS: &str = "import system; import system.collections; import system.gpu; import system.io; \
                       import system.testing; import system.text;";

/// Separates the files of a program that has several.
const FILE_BREAK: &str = "\u{c}";

fn blocks(name: &str, page: &str) -> Vec<(String, String)> {
    let mut blocks = Vec::new();
    let mut modules = String::new();
    let mut lines = (1..).zip(page.lines());
    while let Some((number, line)) = lines.next() {
        let Some(language) = line.trim_start().strip_prefix("```") else { continue };
        let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
        let text: String = inside.map(|line| format!("{line}\n")).collect();
        let program = match language {
            "dream" if text.starts_with("// file: ") => {
                modules += &(text + FILE_BREAK);
                continue;
            }
            "dream" => std::mem::take(&mut modules) + &text,
            "dream statements" => {
                format!("{IMPORTS} async fun main(): Result<Unit, GpuError> {{\n{text}}}\n")
            }
            _ => {
                assert!(!language.starts_with("dream"), "{name}:{number}: unknown kind of block");
                continue;
            }
        };
        blocks.push((format!("{name}:{number}"), program));
    }
    blocks
}

fn test_block(source: &str) {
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
fn code_blocks() {
    let manual = repository("docs").read_dir().expect("the manual exists").map(|entry| entry.unwrap().path());
    let pages =
        manual.chain([repository("README.md")]).filter(|path| path.extension().is_some_and(|it| it == "md"));
    let cases: Vec<_> = pages
        .flat_map(|path| {
            let page = std::fs::read_to_string(&path).expect("the page is text");
            blocks(&path.file_name().unwrap().to_string_lossy(), &page)
        })
        .collect();
    assert!(!cases.is_empty(), "no page has a block of Dream");
    for_each(cases, test_block);
}
