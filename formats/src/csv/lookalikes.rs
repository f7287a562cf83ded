//! Rows that stand where a title or a header would, but may be data.

use super::cell::Kind;
use super::grid::{Grid, Row};
use crate::Result;

/// What instruments write in place of a reading.
const OUT_OF_RANGE: [&str; 9] =
    ["ol", "ovf", "ovl", "ovld", "overload", "overrange", "ovrflw", "undr", "underrange"];

fn starts_like_number(text: &str) -> bool {
    text.trim_start_matches(['-', '~', '<', '>', '(', ' ']).starts_with(|c: char| c.is_ascii_digit())
}

/// A row of words, beside what the data below it shows.
pub(super) struct Heading<'a> {
    pub grid: &'a Grid,
    pub row: &'a Row,
    /// The columns that hold numbers further down.
    pub numeric: &'a [usize],
}

impl Heading<'_> {
    fn words(&self) -> impl Iterator<Item = &str> {
        let columns = self.numeric.iter().filter(|&&column| self.grid.kind(self.row, column) == Kind::Word);
        columns.map(|&column| self.grid.text(self.row, column))
    }

    pub fn has_only_gaps(&self) -> bool {
        !self.numeric.is_empty() && self.words().next().is_none()
    }

    pub fn has_only_damaged_numbers(&self) -> bool {
        self.words().next().is_some() && self.words().all(starts_like_number)
    }

    /// Whether it could be a row like `data`, with a note in place of each number. `is_under_names` says
    /// that the row before could be the header instead.
    pub fn may_be_data(&self, data: &Row, is_under_names: bool) -> bool {
        let Some(first) = self.words().next() else { return false };
        let is_reading = |text: &str| OUT_OF_RANGE.iter().any(|word| text.eq_ignore_ascii_case(word));
        let is_alike = |column: usize| {
            let [own, other] = [self.row, data].map(|row| self.grid.text(row, column));
            self.numeric.binary_search(&column).is_ok()
                || starts_like_number(own)
                || !starts_like_number(other)
        };
        let repeats = self.words().all(|text| text == first) && (0..data.filled).all(is_alike);
        self.words().all(is_reading) || is_under_names && (repeats || self.words().any(is_reading))
    }
}

/// Says how to take `row` for the header, and how for data: under `names`, or with no header.
pub(super) fn header_or_data(row: &Row, names: Option<&Row>) -> String {
    let starting_at = |first: &Row, has_header: bool| match first.line - 1 {
        0 => format!("`header: Some({has_header})`"),
        skipped => format!("`header: Some({has_header}), skip_first: {skipped}`"),
    };
    let (header, data) = (starting_at(row, true), starting_at(names.unwrap_or(row), names.is_some()));
    format!("line {} may be a header or data; pass {header} for a header, or {data} for data", row.line)
}

/// The rows before `header` are left out as notes, so they must not be a table of their own.
pub(super) fn refuse_earlier_table(grid: &Grid, header: usize) -> Result<()> {
    // A note such as `Rate,1000` has one number after its name. A date is no name.
    let is_record = |row: &Row| {
        let is_name =
            |column| grid.kind(row, column) == Kind::Word && !starts_like_number(grid.text(row, column));
        let numbers = grid.kinds(row).iter().filter(|kind| kind.is_number()).count();
        numbers > usize::from((0..row.filled).any(is_name))
    };
    let notes = Vec::from_iter(grid.rows[..header].iter().filter(|row| !row.is_comment));
    let start = notes.windows(2).find_map(|pair| {
        let (first, second) = (pair[0], pair[1]);
        let are_names = !grid.has_number(first) && first.filled == second.filled && first.filled > 1;
        let is_all_numbers = !grid.kinds(second).contains(&Kind::Word);
        (is_record(second) && (is_record(first) || are_names && is_all_numbers)).then_some(first.line)
    });
    let Some(start) = start else { return Ok(()) };
    let line = grid.rows[header].line;
    Err(format!(
        "line {start} starts one table and line {line} another; pass `skip_last: {}` for the first, or \
         `skip_first: {}` for the second",
        grid.last_line + 1 - line,
        line - 1
    ))
}
