//! Rows that stand where a title or a header would, but may be data.

use super::cell::{Decimal, Kind};
use super::grid::{Grid, Row};
use crate::Result;
use crate::element::Number;
use std::collections::BTreeSet;

/// What instruments write in place of a reading.
const OUT_OF_RANGE: [&str; 9] =
    ["ol", "ovf", "ovl", "ovld", "overload", "overrange", "ovrflw", "undr", "underrange"];

pub(super) fn starts_like_number(text: &str) -> bool {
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

    /// Whether it could be a row like `data`, with a note or a gap in place of each number. `names` is a row
    /// before it that could be the header instead.
    pub fn may_be_data(&self, data: &Row, names: Option<&Row>) -> bool {
        let Some(first) = self.words().next() else {
            // pandas gives its index no name.
            return self
                .numeric
                .iter()
                .any(|&column| column > 0 || !self.grid.text(self.row, column).is_empty());
        };
        let is_reading = |text: &str| OUT_OF_RANGE.iter().any(|word| text.eq_ignore_ascii_case(word));
        let is_alike = |column: usize| {
            let [own, other] = [self.row, data].map(|row| self.grid.text(row, column));
            self.numeric.binary_search(&column).is_ok()
                || starts_like_number(own)
                || !starts_like_number(other)
        };
        // A row of groups has gaps or repeats, where one of names does not.
        let are_names = |row: &Row| {
            let names = BTreeSet::from_iter((0..data.filled).map(|column| self.grid.text(row, column)));
            names.len() == data.filled
                && (1..data.filled).all(|column| !self.grid.text(row, column).is_empty())
        };
        let is_label = |column| {
            self.numeric.binary_search(&column).is_err() && self.grid.kind(self.row, column) == Kind::Word
        };
        let is_labelled = (0..data.filled).any(is_label) && names.is_some_and(are_names);
        let is_like_data =
            (is_labelled || self.words().all(|text| text == first)) && (0..data.filled).all(is_alike);
        self.words().all(is_reading) || names.is_some() && (is_like_data || self.words().any(is_reading))
    }
}

/// Whether a first row of numbers stands apart from the `rest`, as names would. pandas calls its index nothing and
/// its columns 0, 1, 2, and people head columns with years or wavelengths.
pub(super) fn are_numbers_as_names<'a>(
    grid: &Grid,
    first: &'a Row,
    rest: impl Iterator<Item = &'a Row> + Clone,
) -> bool {
    let below = |column: usize| rest.clone().map(move |row| grid.text(row, column));
    let has_no_corner = grid.text(first, 0).is_empty() && below(0).all(|text| !text.is_empty());
    let is_year = |text: &str| text.parse().is_ok_and(|year| (1800..2200).contains(&year));
    let ends_in_years =
        |row: &Row| row.filled > 1 && (1..=2).all(|back| is_year(grid.text(row, row.filled - back)));
    if has_no_corner || ends_in_years(first) && !rest.clone().any(ends_in_years) {
        return true;
    }
    let names: Option<Vec<i32>> =
        (0..first.filled).map(|column| grid.text(first, column).parse().ok()).collect();
    let Some(names) = names.filter(|names| BTreeSet::from_iter(names).len() == names.len()) else {
        return false;
    };
    let value = |text: &str| match Decimal::Point.parse(text).or_else(|| Decimal::Comma.parse(text))? {
        Number::Whole(whole) => Some(whole as f64),
        Number::Real(real) => Some(real),
    };
    // How far a column's name lies outside its values, in units of their range.
    let distance = |column: usize| {
        let values = below(column).filter_map(value);
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), x| (low.min(x), high.max(x)));
        let name = f64::from(names[column]);
        (name - high).max(low - name) / (high - low).max(1.0)
    };
    let has_marks = |column| {
        below(column).any(|text| text.contains(['.', ',']))
            && below(column).all(|text| text.parse::<i64>().is_err())
    };
    let are_fractions = (0..names.len()).all(has_marks);
    let counts_up = names.iter().zip(0..).all(|(&name, column)| name == column);
    if names.len() == 1 {
        // What writes `2.0` does not write `2`.
        return are_fractions && (counts_up || distance(0) > 1.0 || below(0).any(|text| text.ends_with('0')));
    }
    // A first column that goes on evenly from the first row shows it to be data.
    let steps = Vec::from_iter(below(0).take(2).filter_map(value));
    let is_uneven = match steps[..] {
        [second, third]
            if (third - second - (second - f64::from(names[0]))).abs() <= 0.01 * (third - second).abs() =>
        {
            return false;
        }
        [_, _] => true,
        _ => false,
    };
    are_fractions
        || is_uneven
            && (counts_up || names.is_sorted() && (0..names.len()).all(|column| distance(column) > 10.0))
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
