//! From bytes to rows of cells: the encoding, the lines and the quotes.

use super::Options;
use super::cell::Kind;
use super::separator::{self, BLANKS};
use crate::{Result, signature};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::borrow::Cow;
use std::ops::Range;

pub(super) struct Row {
    /// Counted from 1.
    pub line: usize,
    cells: Range<usize>,
    /// The cells up to the last that is not empty.
    pub filled: usize,
    /// It starts with `# `, which has been removed.
    pub is_comment: bool,
}

impl Row {
    pub fn length(&self) -> usize {
        self.cells.len()
    }
}

/// The rows that are not blank.
#[derive(Default)]
pub(super) struct Grid {
    pub rows: Vec<Row>,
    /// `None` if there is one column.
    pub separator: Option<u8>,
    /// The last that is not blank, from which `skip_last` counts.
    pub last_line: usize,
    texts: csv::StringRecord,
    kinds: Vec<Kind>,
}

impl Grid {
    pub fn read(bytes: &[u8], options: &Options) -> Result<Self> {
        let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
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
        match Self::split(&lines, separator) {
            (grid, None) => Ok(Self { last_line, ..grid }),
            (_, Some(line)) => Err(format!("line {line} opens a quote that is never closed")),
        }
    }

    /// Also gives the line of a quote that is never closed.
    pub fn split(lines: &[&str], separator: Option<u8>) -> (Self, Option<usize>) {
        let delimiter = separator.unwrap_or(0);
        // The parser knows no comments, does not count blank lines, and lets a quote run to the end in silence.
        let (mut text, mut starts, mut is_in_quote) = (String::new(), Vec::new(), false);
        for (number, &line) in (1..).zip(lines) {
            let comment = comment(line).filter(|_| !is_in_quote);
            let mut line = comment.map_or(Cow::from(line), |comment| comment.replace('"', "").into());
            if delimiter == BLANKS && !is_in_quote {
                line = line.trim_start().replace('\t', " ").into();
            }
            if !is_in_quote && !line.is_empty() {
                starts.push((number, comment.is_some()));
            }
            is_in_quote = ends_in_quote(&line, delimiter, is_in_quote);
            text.extend([&line, "\n"]);
        }
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter);
        let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), csv::StringRecord::new());
        let mut grid = Self { separator, ..Self::default() };
        for &(line, is_comment) in &starts {
            let found = reader.read_record(&mut record).expect("text is cut at ASCII marks");
            debug_assert!(found, "the parser starts rows where we do");
            grid.push(&record, line, is_comment);
        }
        (grid, starts.last().filter(|_| is_in_quote).map(|&(line, _)| line))
    }

    fn push(&mut self, record: &csv::StringRecord, line: usize, is_comment: bool) {
        let (start, mut filled) = (self.kinds.len(), 0);
        for text in record.iter().filter(|text| self.separator != Some(BLANKS) || !text.is_empty()) {
            // After a space, the parser takes quotes for text.
            let text = text.trim();
            let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
            self.texts.push_field(text);
            self.kinds.push(Kind::of(text));
            if !text.is_empty() {
                filled = self.kinds.len() - start;
            }
        }
        if filled > 0 {
            self.rows.push(Row { line, cells: start..self.kinds.len(), filled, is_comment });
        }
    }

    /// Empty past the end of the row.
    pub fn text(&self, row: &Row, column: usize) -> &str {
        if column < row.length() { &self.texts[row.cells.start + column] } else { "" }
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

/// A quote opens only at the start of a cell, or straight after one closes.
fn ends_in_quote(line: &str, delimiter: u8, mut is_in_quote: bool) -> bool {
    let mut may_open = true;
    for byte in line.bytes() {
        let toggles = byte == b'"' && (is_in_quote || may_open);
        is_in_quote ^= toggles;
        may_open = toggles || byte == delimiter;
    }
    is_in_quote
}

/// A `#` that no space follows may start a cell, such as `#N/A`.
pub(super) fn comment(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('#')?;
    (rest.is_empty() || rest.starts_with(' ')).then(|| rest.trim())
}

fn decode(bytes: &[u8]) -> Result<String> {
    if let Some(found) = signature::recognise(bytes) {
        return Err(format!("it is not a table: it is {found}"));
    }
    let encoding = Encoding::for_bom(bytes).map(|(encoding, _)| encoding).unwrap_or(match bytes {
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    });
    let (text, _) = encoding.decode_with_bom_removal(bytes);
    match text.split_once('\0') {
        Some((before, _)) => {
            Err(format!("it is not text: line {} has a zero byte", 1 + before.matches('\n').count()))
        }
        // Each of several files that were joined may have brought a byte order mark.
        None => Ok(text.replace('\u{feff}', "")),
    }
}
