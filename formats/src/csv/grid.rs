//! From bytes to rows of cells: the encoding, the lines and the comments.

use super::Options;
use super::cell::Kind;
use super::quotes::{first_cell, is_separator};
use super::separator::{self, BLANKS};
use crate::{Result, signature};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use std::ops::Range;

#[derive(Clone)]
pub(super) struct Row {
    /// Counted from 1.
    pub line: usize,
    cells: Range<usize>,
    /// The cells up to the last that is not empty.
    pub filled: usize,
    /// It starts with `# `, which has been removed.
    pub is_comment: bool,
    /// Every cell is in quotes.
    pub is_quoted: bool,
}

impl Row {
    pub fn length(&self) -> usize {
        self.cells.len()
    }
}

#[derive(Default)]
pub(super) struct Grid {
    /// Those that hold something.
    pub rows: Vec<Row>,
    pub empty_rows: Vec<Row>,
    /// The number and the whole text of each comment's line.
    pub comments: Vec<(usize, String)>,
    /// `None` if there is one column.
    pub separator: Option<u8>,
    /// The last that is not blank, from which `skip_last` counts.
    pub last_line: usize,
    /// `None` if the encoding is Unicode's, or was stated.
    pub guessed_encoding: Option<&'static Encoding>,
    texts: csv::StringRecord,
    kinds: Vec<Kind>,
}

impl Grid {
    pub fn read(bytes: &[u8], options: &Options) -> Result<Self> {
        let (text, guessed_encoding) = decode(bytes, options.encoding)?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // DOS ended a file with this character.
        let mut lines = Vec::from_iter(text.trim_end_matches(['\x1a', '\n']).lines());
        while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
        let last_line = lines.len();
        lines.truncate(last_line.saturating_sub(options.skip_last.unwrap_or(0)));
        let (mut stated, last) = (options.separator, lines.len().saturating_sub(1));
        for (index, line) in lines.iter_mut().enumerate() {
            let is_fence = line.starts_with("```") && (index == 0 || index == last);
            // Excel's way to state the separator.
            if let (0, Some(&[separator])) =
                (index, line.trim_matches('"').strip_prefix("sep=").map(str::as_bytes))
            {
                stated = stated.or(Some(separator));
                *line = "";
            } else if index < options.skip_first || is_fence {
                *line = "";
            }
        }
        let separator = match stated {
            Some(_) => stated,
            None => separator::choose(&lines, options.decimal)?,
        };
        match Self::split(&lines.join("\n"), separator, options.comments != Some(false)) {
            (grid, None) => Ok(Self { last_line, guessed_encoding, ..grid }),
            (_, Some(line)) => Err(format!("line {line} opens a quote that is never closed")),
        }
    }

    /// Also gives the line of a quote that is never closed.
    pub fn split(mut text: &str, separator: Option<u8>, has_comments: bool) -> (Self, Option<usize>) {
        let (mut grid, mut line) = (Self { separator, ..Self::default() }, 1);
        while !text.is_empty() {
            let (first, others) = text.split_once('\n').unwrap_or((text, ""));
            let rest = match comment(first).filter(|_| has_comments) {
                Some(comment) => {
                    grid.comments.push((line, first.into()));
                    if !comment.is_empty() {
                        grid.push_row(&comment.replace('"', ""), line, true);
                    }
                    Some(others)
                }
                None => grid.push_row(text, line, false),
            };
            let Some(rest) = rest else { return (grid, Some(line)) };
            line += text[..text.len() - rest.len()].matches('\n').count();
            text = rest;
        }
        (grid, None)
    }

    /// Takes the row that `text` starts with, and gives the lines after it, unless a quote is never closed.
    fn push_row<'a>(&mut self, mut text: &'a str, line: usize, is_comment: bool) -> Option<&'a str> {
        let start = self.kinds.len();
        let mut row = Row { line, cells: start..start, filled: 0, is_comment, is_quoted: true };
        loop {
            let cell = first_cell(text, self.separator)?;
            if self.separator != Some(BLANKS) || cell.is_quoted || !cell.text.is_empty() {
                self.texts.push_field(&cell.text);
                self.kinds.push(Kind::of(cell.text.trim()));
                row.cells.end += 1;
                row.is_quoted &= cell.is_quoted;
                if !cell.text.trim().is_empty() {
                    row.filled = row.length();
                }
            }
            let next = cell.rest.strip_prefix(|c| is_separator(c, self.separator));
            text = next.or(cell.rest.strip_prefix('\n')).unwrap_or_default();
            if next.is_none() {
                break;
            }
        }
        row.is_quoted &= row.length() > 0;
        if row.filled > 0 {
            self.rows.push(row);
        } else if !is_comment {
            self.empty_rows.push(row);
        }
        Some(text)
    }

    /// With any blanks inside its quotes. Empty past the end of the row.
    pub fn written(&self, row: &Row, column: usize) -> &str {
        if column < row.length() { &self.texts[row.cells.start + column] } else { "" }
    }

    pub fn text(&self, row: &Row, column: usize) -> &str {
        self.written(row, column).trim()
    }

    pub fn kinds(&self, row: &Row) -> &[Kind] {
        &self.kinds[row.cells.clone()]
    }

    pub fn kind(&self, row: &Row, column: usize) -> Kind {
        self.kinds(row).get(column).copied().unwrap_or(Kind::Missing)
    }

    pub fn has_number(&self, row: &Row) -> bool {
        self.kinds(row).iter().any(|kind| kind.is_number())
    }

    /// A number, or a fault in place of one.
    pub fn has_result(&self, row: &Row) -> bool {
        self.has_number(row) || self.kinds(row).contains(&Kind::Fault)
    }
}

/// A `#` that no space follows may start a cell, such as `#N/A`.
pub(super) fn comment(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('#')?;
    (rest.is_empty() || rest.starts_with(' ')).then(|| rest.trim())
}

/// Also gives the encoding, if that is a guess.
fn decode(bytes: &[u8], stated: Option<&'static Encoding>) -> Result<(String, Option<&'static Encoding>)> {
    if let Some(found) = signature::recognise(bytes) {
        return Err(format!("it is not a table: it is {found}"));
    }
    let (text, encoding, is_malformed) = stated.unwrap_or_else(|| guess_encoding(bytes)).decode(bytes);
    let Some(end) = text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) else {
        let is_guess = stated.is_none() && encoding.output_encoding() != UTF_8;
        // Each of several files that were joined may have brought a byte order mark.
        return Ok((text.replace('\u{feff}', ""), is_guess.then_some(encoding)));
    };
    let line = 1 + text[..end].matches('\n').count();
    Err(match text[end..].starts_with('\0') {
        true => format!("it is not text: line {line} has a zero byte"),
        false => format!("line {line} is not valid {}; pass the file's `encoding`", encoding.name()),
    })
}

fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        // The detector knows no UTF-16.
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(bytes, true);
            // Its only way to prefer Windows-1252 is a western domain. Without one, `µm` is Big5 and `£` is `Ł`.
            detector.guess(Some(b"uk"), Utf8Detection::Deny)
        }
    }
}
