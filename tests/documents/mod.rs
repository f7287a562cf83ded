//! The README and the manual are true, as far as a test can tell. docs/testing.md lists the kinds of block.

mod links;
mod programs;
mod shell;
mod stages;

use crate::support::{for_each, repository};
use std::path::PathBuf;

struct Page {
    /// From the root of the repository.
    name: String,
    text: String,
}

struct Block {
    /// The page and line.
    place: String,
    language: String,
    text: String,
}

impl Page {
    fn path(&self) -> PathBuf {
        repository(&self.name)
    }

    /// Its lines outside of code blocks, and the blocks.
    fn parts(&self) -> (Vec<&str>, Vec<Block>) {
        let (mut prose, mut blocks) = (Vec::new(), Vec::new());
        let mut lines = (1..).zip(self.text.lines());
        while let Some((number, line)) = lines.next() {
            let Some((indent, language)) =
                line.split_once("```").filter(|(indent, _)| indent.trim().is_empty())
            else {
                prose.push(line);
                continue;
            };
            let inside = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            let text =
                inside.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line))).collect();
            blocks.push(Block { place: format!("{}:{number}", self.name), language: language.into(), text });
        }
        (prose, blocks)
    }

    fn blocks(&self) -> Vec<Block> {
        self.parts().1
    }
}

impl Block {
    /// The path in a first line such as `// file: PATH`.
    fn marked(&self, word: &str) -> Option<&str> {
        let comment = self.text.strip_prefix("// ").or(self.text.strip_prefix("# "))?;
        comment.lines().next()?.strip_prefix(word)?.strip_prefix(": ")
    }
}

fn pages() -> Vec<Page> {
    let manual = repository("docs").read_dir().expect("the manual exists");
    let names = manual.map(|entry| format!("docs/{}", entry.unwrap().file_name().to_string_lossy()));
    let others = ["README.md", "CHANGELOG.md", "benches/README.md", "examples/README.md"].map(String::from);
    let page = |name: String| Page { text: std::fs::read_to_string(repository(&name)).expect(&name), name };
    names.chain(others).filter(|name| name.ends_with(".md")).map(page).collect()
}

/// The place and text of each block in one language. There must be some.
fn blocks_in(language: &str) -> Vec<(String, String)> {
    let all = pages().into_iter().flat_map(|page| page.blocks());
    let chosen: Vec<_> = all.filter(|it| it.language == language).map(|it| (it.place, it.text)).collect();
    assert!(!chosen.is_empty(), "no page has a `{language}` block");
    chosen
}

#[test]
fn json_is_well_formed() {
    for_each(blocks_in("json"), |text| drop(serde_json::from_str::<serde_json::Value>(text).unwrap()));
}

/// rustdoc runs the blocks of docs/rust.md. Any other Rust is quoted from the source.
#[test]
fn excerpts_are_in_the_source() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    for block in pages().iter().filter(|page| page.name != "docs/rust.md").flat_map(Page::blocks) {
        let Some(path) = block.marked("from") else {
            assert_ne!(block.language, "rust", "{}: nothing tests this block", block.place);
            continue;
        };
        let source = std::fs::read_to_string(repository(path)).expect(path);
        let excerpt = block.text.split_once('\n').map_or("", |(_, rest)| rest);
        assert!(squeezed(&source).contains(&squeezed(excerpt)), "{}: {path} does not have this", block.place);
    }
}
