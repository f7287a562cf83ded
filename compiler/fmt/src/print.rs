//! Writes the words, once every gap is settled.

use crate::words::{Comment, Gap, Word};
use dreamc_syntax::Kind;

pub const INDENT: &str = "    ";

/// Deeper code is indented no further, so that the text grows only in proportion to the input.
const MOST_LEVELS: usize = 64;

/// The level of the line that holds a word, given the `levels` of the words before it.
pub fn indentation(words: &[Word], levels: &[usize], index: usize) -> usize {
    match &words[index] {
        _ if index == 0 => 0,
        word if word.is_broken() => {
            word.anchor.map_or(0, |(from, more)| MOST_LEVELS.min(levels[from] + more))
        }
        _ => levels[index - 1],
    }
}

pub fn print(words: &[Word]) -> String {
    let mut text = String::new();
    let mut levels = vec![0; words.len()];
    for (index, word) in words.iter().enumerate() {
        levels[index] = indentation(words, &levels, index);
        let mut follows_list_opener = index > 0 && words[index - 1].opens_list();
        for comment in &word.comments {
            let level = match comment.gap {
                Gap::Inline if index > 0 => levels[index - 1],
                _ => levels[index] + usize::from(word.is_closer()),
            };
            let is_tight = std::mem::take(&mut follows_list_opener) && comment.text.starts_with("/*");
            separate(&mut text, comment.gap, level, !is_tight);
            write_comment(&mut text, comment, level);
        }
        if word.kind == Kind::End {
            break;
        }
        let is_ending =
            matches!(word.kind, Kind::Comma | Kind::Semicolon | Kind::ParenClose | Kind::BracketClose);
        let is_spaced = if word.comments.is_empty() { word.is_spaced } else { !is_ending };
        separate(&mut text, word.gap, levels[index], is_spaced);
        text += word.text;
    }
    if !text.is_empty() {
        text.push('\n');
    }
    text
}

fn separate(text: &mut String, gap: Gap, level: usize, is_spaced: bool) {
    match gap {
        _ if text.is_empty() => {}
        Gap::Inline => text.extend(is_spaced.then_some(' ')),
        Gap::Break | Gap::Blank => {
            *text += if gap == Gap::Blank { "\n\n" } else { "\n" };
            *text += &INDENT.repeat(level);
        }
    }
}

/// The lines of a block comment move with it if each starts with a star. Others may be drawn by hand.
fn write_comment(text: &mut String, comment: &Comment, level: usize) {
    let mut lines = comment.text.lines().map(str::trim_end);
    text.extend(lines.next());
    let is_starred = lines.clone().all(|line| line.trim_start().starts_with('*'));
    for line in lines {
        text.push('\n');
        if is_starred {
            *text += &INDENT.repeat(level);
            text.push(' ');
        }
        *text += if is_starred { line.trim_start() } else { line };
    }
}
