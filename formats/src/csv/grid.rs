//! From bytes to rows of cells: the encoding, the separator and the quotes.

use super::Options;
use super::cell::{Decimal, Kind};
use crate::{Result, signature};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::ops::Range;

/// Stands for any run of spaces and tabs.
pub(super) const BLANKS: u8 = b' ';

/// A mark that is less usual inside cells comes first.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', BLANKS];

/// The separator is chosen from this many lines with digits, taken from the end, where no title is.
const SAMPLE_LINES: usize = 200;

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
    texts: csv::StringRecord,
    kinds: Vec<Kind>,
}

impl Grid {
    pub fn read(bytes: &[u8], options: &Options) -> Result<Self> {
        let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let mut lines =
            Vec::from_iter(text.trim_end_matches(|c: char| c.is_whitespace() || c == '\x1a').lines());
        lines.truncate(lines.len().saturating_sub(options.skip_last.unwrap_or(0)));
        let mut stated = options.separator;
        for (index, line) in lines.iter_mut().enumerate() {
            // Excel's way to state the separator.
            if let (0, Some(&[separator])) =
                (index, line.trim_matches('"').strip_prefix("sep=").map(str::as_bytes))
            {
                stated = stated.or(Some(separator));
                *line = "";
            } else if index < options.skip_first || line.starts_with("```") {
                *line = "";
            }
        }
        let separator = match stated {
            Some(_) => stated,
            None => choose_separator(&lines, options)?,
        };
        match Self::split(&lines, separator) {
            (grid, None) => Ok(grid),
            (_, Some(line)) => Err(format!("line {line} opens a quote that is never closed")),
        }
    }

    /// Also gives the line of a quote that is never closed.
    fn split(lines: &[&str], separator: Option<u8>) -> (Self, Option<usize>) {
        let mut text = String::new();
        for line in lines {
            // A comment's quotes mean nothing. An empty line gets a cell, since the parser would skip
            // it and so misplace the next row.
            match comment(line) {
                Some(comment) => text.push_str(&comment.replace('"', "")),
                None => text.push_str(if separator == Some(BLANKS) { line.trim() } else { line }),
            }
            text.push_str(if text.is_empty() || text.ends_with('\n') { " \n" } else { "\n" });
        }
        if separator == Some(BLANKS) {
            text = text.replace('\t', " ");
        }
        // The parser lets a quote run to the end in silence, and then swallows this line too.
        text.push_str("end");
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator.unwrap_or(0));
        let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), csv::StringRecord::new());
        let mut grid = Self { separator, ..Self::default() };
        let mut line = 0;
        while reader.read_record(&mut record).expect("text is cut at ASCII marks") {
            line = record.position().map_or(0, |position| position.line() as usize);
            if let Some(source) = lines.get(line - 1) {
                grid.push(&record, line, comment(source).is_some());
            }
        }
        (grid, (line <= lines.len()).then_some(line))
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
}

/// A `#` that no space follows may start a cell, such as `#N/A`.
fn comment(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('#')?;
    (rest.is_empty() || rest.starts_with(' ')).then(|| rest.trim())
}

fn decode(bytes: &[u8]) -> Result<String> {
    if let Some(found) = signature::recognise(bytes) {
        return Err(format!("it is not a table of text: it is {found}"));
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

fn choose_separator(lines: &[&str], options: &Options) -> Result<Option<u8>> {
    let has_digits = |line: &&str| comment(line).is_none() && line.contains(|c: char| c.is_ascii_digit());
    let is_one_line = |line: &&str| line.matches('"').count() % 2 == 0;
    let sample =
        Vec::from_iter(lines.iter().copied().rev().filter(has_digits).filter(is_one_line).take(SAMPLE_LINES));
    let splits = SEPARATORS.map(|separator| Grid::split(&sample, Some(separator)).0);
    // The first separator that makes numbers alone of most lines, or else any number.
    let share = |grid: &Grid, allows_words: bool| {
        let suits = |row: &&Row| {
            row.length() > 1
                && grid.has_number(row)
                && (allows_words || !grid.kinds(row).contains(&Kind::Word))
        };
        2 * grid.rows.iter().filter(suits).count() > sample.len()
    };
    let chosen = [false, true].into_iter().find_map(|words| splits.iter().find(|grid| share(grid, words)));
    let in_any_line = || {
        let marks = SEPARATORS.into_iter().filter(|&mark| mark != BLANKS);
        let mut cut = lines
            .iter()
            .filter(|line| comment(line).is_none() && !Kind::of(line.trim_matches('"')).is_number());
        let is_one_column =
            2 * sample.iter().filter(|line| Kind::of(line.trim().trim_matches('"')).is_number()).count()
                > sample.len();
        let line = cut.rfind(|line| !line.trim().is_empty()).filter(|_| !is_one_column)?;
        marks.into_iter().find(|&mark| line.contains(char::from(mark)))
    };
    match chosen.map_or_else(in_any_line, |grid| grid.separator) {
        Some(b',') => comma_between_cells(lines, &sample, options),
        separator => Ok(separator),
    }
}

/// Lines such as `1,5` are two whole numbers, or one with a decimal comma.
fn comma_between_cells(lines: &[&str], sample: &[&str], options: &Options) -> Result<Option<u8>> {
    let is_number = |line: &&str| Decimal::Comma.parse(line.trim()).is_some();
    let Some(first) = lines.iter().position(is_number) else { return Ok(Some(b',')) };
    let heading = lines[..first].iter().rfind(|line| !line.trim().is_empty());
    let numbers = || lines[first..].iter().filter(|line| !line.trim().is_empty());
    if heading.is_some_and(|line| line.contains(',')) || sample.is_empty() || !numbers().all(is_number) {
        return Ok(Some(b','));
    }
    let has_padding = |line: &&str| line.split_once(",0").is_some_and(|(_, rest)| !rest.trim().is_empty());
    let is_suspect = heading.is_some_and(|line| comment(line).is_none())
        || numbers().any(|line| has_padding(line) || !line.contains(','));
    match options.decimal {
        Some(Decimal::Comma) => Ok(None),
        None if is_suspect => {
            let position = first + lines[first..].iter().position(|line| line.contains(',')).unwrap_or(0);
            Err(format!(
                "line {}: {} may be one number or two; pass `decimal: \",\"` for one, or `separator: \",\"` for two",
                position + 1,
                crate::quoted(lines[position].trim())
            ))
        }
        _ => Ok(Some(b',')),
    }
}
