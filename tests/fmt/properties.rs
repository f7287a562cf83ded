//! However a real program is laid out, formatting keeps its tree and its comments, and is then done.

use super::{UNTIDY, format};
use crate::support::dream_files;
use crate::syntax::mutations::config;
use dreamc_diagnostics::{FileId, Origin, has_errors};
use dreamc_syntax::Kind;
use proptest::prelude::*;
use proptest::sample::Index;
use std::sync::LazyLock;

static PROGRAMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let folders = ["tests/language/programs", "tests/conformance/programs", "stdlib/system", "examples"];
    let files = folders.into_iter().flat_map(dream_files).map(|(_, text)| text);
    files.filter(|text| text.len() < 6000).collect()
});

/// The tree without its positions, if `text` has no errors.
fn tree(text: &str) -> Option<String> {
    let (tree, found) = dreamc_parser::parse(FileId(0), text, Origin::Library);
    let shown = format!("{tree:?}");
    let parts =
        shown.split("Span { file: FileId(0), ").map(|part| part.split_once('}').map_or(part, |it| it.1));
    (!has_errors(&found)).then(|| parts.collect())
}

/// `text` with other white space, or a numbered comment, before some tokens; and those comments.
fn disturb(text: &str, choices: &[u8]) -> (String, Vec<String>) {
    let (mut result, mut comments, mut end, mut strings) = (String::new(), Vec::new(), 0, 0);
    for (token, choice) in dreamc_syntax::lex(FileId(0), text).0.iter().zip(choices.iter().cycle()) {
        let gap = &text[end..token.span.start as usize];
        let name = format!("n{}é", comments.len());
        let comment = [format!("/* {name} */"), format!("// {name}"), format!("/* {name}\n * more */")];
        match *choice {
            _ if strings > 0 || result.ends_with('>') || gap.contains('/') => result += gap,
            0..4 => result += ["\n", "\n\n\n", "\t ", "\n      "][*choice as usize],
            4..10 => {
                let comment = &comment[*choice as usize % 3];
                let (before, after) = (if *choice < 7 { " " } else { "\n" }, *choice % 3 == 1);
                result += &format!("{before}{comment}{}{gap}", if after { "\n" } else { "" });
                comments.push(name);
            }
            10..60 if !gap.is_empty() => result += " ",
            _ => result += gap,
        }
        strings += i32::from(token.kind == Kind::InterpolationOpen)
            - i32::from(token.kind == Kind::InterpolationClose);
        end = token.span.end as usize;
        result += &text[token.span.range()];
    }
    (result, comments)
}

fn check(text: &str, choices: &[u8]) -> Result<(), TestCaseError> {
    let (untidy, comments) = disturb(text, choices);
    let before = tree(&untidy);
    prop_assume!(before.is_some());
    let once = format(&untidy);
    assert!(tree(&once) == before, "the meaning changed:\n{untidy}\n----\n{once}");
    let mut rest = once.as_str();
    for comment in comments {
        rest = rest.split_once(&comment).unwrap_or_else(|| panic!("{comment} is lost:\n{once}")).1;
    }
    let twice = format(&once);
    let changed = once.lines().zip(twice.lines()).find(|(first, second)| first != second);
    assert!(once == twice, "a second run changes {changed:?} in:\n{once}");
    assert!(once.lines().all(|line| line == line.trim_end()), "{once}");
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..config(40) })]

    #[test]
    fn real_programs(program: Index, choices in prop::collection::vec(0..120u8, 1..60)) {
        check(&PROGRAMS[program.index(PROGRAMS.len())], &choices)?;
    }

    #[test]
    fn every_form(choices in prop::collection::vec(0..120u8, 1..60)) {
        check(UNTIDY, &choices)?;
    }
}
