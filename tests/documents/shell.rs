//! Commands: `console` blocks are run, and `sh` blocks, which install or take long, are read.

use super::{Page, blocks_in, pages};
use crate::support::{Output, Scratch, dreamc, for_each, repository};

/// Each `...` in `pattern` stands for any text.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).filter_map(|at| text.get(at..)).any(|tail| fits(rest, tail))
}

/// Does what a reader would, in a folder that starts empty.
fn follow(page: &Page) {
    let folder = Scratch::empty();
    for block in page.blocks() {
        if let Some(name) = block.marked("file") {
            folder.write(name, &block.text);
        }
        if block.language != "console" {
            continue;
        }
        for step in format!("\n{}", block.text).split("\n$ ").skip(1) {
            let (line, expected) = step.split_once('\n').unwrap_or((step, ""));
            let words: Vec<_> = line.split_whitespace().collect();
            assert_eq!(words[0], "dreamc", "{}: only dreamc can be run", block.place);
            let output = Output::of(folder.command().env("DREAM_DEVICE", "cpu").args(&words[1..]));
            let printed = output.stderr + &output.stdout;
            let should_fail = expected.starts_with("error") || expected.starts_with("FAILED");
            assert!(
                fits(expected.trim_end(), printed.trim_end()) && output.status == i32::from(should_fail),
                "{}: `{line}` ended with {} and printed\n{printed}",
                block.place,
                output.status
            );
        }
    }
}

#[test]
fn each_session_goes_as_shown() {
    assert!(fits("a...c...", "abc") && !fits("a...c", "abcd"));
    assert!(blocks_in("console").iter().any(|(place, _)| place.starts_with("docs/tutorial.md")));
    pages().iter().for_each(follow);
}

#[test]
fn scripts_name_real_files_commands_and_options() {
    for_each(blocks_in("sh"), |script| {
        for line in script.lines().map(|line| line.split(" #").next().unwrap_or(line)) {
            let words: Vec<_> = line.split_whitespace().collect();
            let is_ours = |word: &str| {
                ["benches/", "examples/", "tests/", ".ci/"].iter().any(|it| word.starts_with(it))
            };
            let inputs = words.split(|&word| word == "-o").next().unwrap_or_default();
            for path in inputs.iter().filter(|word| is_ours(word)) {
                assert!(repository(path).exists(), "there is no {path}");
            }
            if let ["dreamc", command, rest @ ..] = &words[..] {
                let help = Output::of(dreamc().args([command, "--help"])).success();
                for option in rest.iter().take_while(|&&it| it != "--").filter(|it| it.starts_with("--")) {
                    assert!(help.contains(option), "`dreamc {command}` has no {option}");
                }
            }
        }
    });
}
