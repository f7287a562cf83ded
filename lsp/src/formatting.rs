//! `dreamc fmt` as an edit.

use crate::workspace::Document;
use dreamc_diagnostics::FileId;
use lsp_types::{Range, TextEdit};

/// One edit of the lines from the first that changes to the last, so that the cursor moves little.
/// A document with syntax errors gets none.
pub fn edits(document: &Document) -> Vec<TextEdit> {
    let (text, old) = (&document.text, document.text.string.as_str());
    let formatted =
        (old.len() <= dreamc_driver::MAX_FILE_BYTES).then(|| dreamc_fmt::format(FileId(0), old).ok());
    let Some(new) = formatted.flatten().filter(|new| new != old) else { return Vec::new() };
    let start = shared_length(old.split_inclusive('\n'), new.split_inclusive('\n'));
    let end =
        shared_length(old[start..].split_inclusive('\n').rev(), new[start..].split_inclusive('\n').rev());
    let range = Range::new(text.position(start), text.position(old.len() - end));
    vec![TextEdit::new(range, new[start..new.len() - end].replace('\n', document.line_ending))]
}

fn shared_length<'a>(first: impl Iterator<Item = &'a str>, second: impl Iterator<Item = &'a str>) -> usize {
    first.zip(second).take_while(|(first, second)| first == second).map(|(line, _)| line.len()).sum()
}
