//! Rows that stand where a title or a header would, but may be data.

use super::cell::{Decimal, Kind};
use super::grid::{Grid, Row};
use super::separator::BLANKS;
use crate::Result;
use crate::element::Number;
use std::collections::BTreeSet;
use std::ops::Range;

/// What instruments write in place of a reading.
const OUT_OF_RANGE: [&str; 9] =
    ["ol", "ovf", "ovl", "ovld", "overload", "overrange", "ovrflw", "undr", "underrange"];

const YEARS: Range<i32> = 1800..2200;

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

    /// Whether it gives each column a name of its own, where a row of groups has gaps or repeats.
    pub fn names_all(&self, columns: usize) -> bool {
        let text = |column| self.grid.text(self.row, column);
        BTreeSet::from_iter((0..columns).map(text)).len() == columns
            && (1..columns).all(|column| !text(column).is_empty())
// Blanks cut a title into any number of cells.
&& (self.row.filled <= columns || self.grid.separator != Some(BLANKS))
    }

    /// Its own text and that of `data`, in each column that holds no numbers.
    fn labels(&self, data: &Row) -> impl Iterator<Item = [&str; 2]> {
        let columns = (0..data.filled).filter(|column| self.numeric.binary_search(column).is_err());
        columns.map(move |column| [self.row, data].map(|row| self.grid.text(row, column)))
    }

    /// False if it has a word where `data` has a date or a time, which even a row without readings would have.
    pub fn has_labels_like(&self, data: &Row) -> bool {
        self.labels(data).all(|[own, other]| starts_like_number(own) || !starts_like_number(other))
    }

    /// Whether it could be a row like `data`, with a note or a gap in place of each number. `is_under_words` if
    /// a row before it could be the header instead.
    pub fn may_be_data(&self, data: &Row, is_under_words: bool) -> bool {
        let Some(first) = self.words().next() else {
            // pandas gives its index no name.
            return self
                .numeric
                .iter()
                .any(|&column| column > 0 || !self.grid.text(self.row, column).is_empty());
        };
        let is_reading = |text: &str| {
            OUT_OF_RANGE.iter().any(|word| text.eq_ignore_ascii_case(word)) || is_mistyped_number(text)
        };
        let is_repeated = self.words().all(|text| text == first) && self.has_labels_like(data);
        self.labels(data).any(|[own, other]| !own.is_empty() && pattern(own) == pattern(other))
            || self.words().all(is_reading)
            || is_under_words && (is_repeated || self.words().any(is_reading))
    }
}

/// Such as `1O.5`, `<0.5` or `2.5*`.
fn is_mistyped_number(text: &str) -> bool {
    let bare = text.trim_start_matches(['<', '>', '~', ' ']).trim_end_matches(['*', '?', '!']);
    let mended = bare.replace(['O', 'o'], "0").replace(['l', 'I'], "1").replace("..", ".");
    // `<5` and `5l` may well be names.
    starts_like_number(text) && text.contains(['.', ',', 'O']) && Kind::of(&mended).is_number()
}

/// The text with a 0 for each run of digits, which dates, times or serial numbers of one column share.
fn pattern(text: &str) -> Vec<u8> {
    let mut pattern =
        Vec::from_iter(text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }));
    pattern.dedup_by(|next, previous| (*next, *previous) == (b'0', b'0'));
    pattern
}

/// Whether, after any labels, `row` holds whole numbers that rise in even steps, as years or wavelengths do.
fn is_scale(grid: &Grid, row: &Row) -> bool {
    let labels = grid.kinds(row).iter().take_while(|&&kind| kind == Kind::Word).count();
    let numbers: Option<Vec<i32>> =
        (labels..row.filled).map(|column| grid.text(row, column).parse().ok()).collect();
    let Some(numbers @ [first, second, ..]) = numbers.as_deref() else { return false };
    let step = |pair: &[i32]| i64::from(pair[1]) - i64::from(pair[0]);
    // Small numbers fall in even steps by chance.
    let is_telling = match numbers.len() {
        2 => YEARS.contains(first) && YEARS.contains(second) && step(numbers) <= 10,
        _ => labels > 0 || *first >= 100,
    };
    is_telling && first < second && numbers.windows(2).all(|pair| step(pair) == step(numbers))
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
    let is_year = |text: &str| text.parse().is_ok_and(|year| YEARS.contains(&year));
    let ends_in_years =
        |row: &Row| row.filled > 1 && (1..=2).all(|back| is_year(grid.text(row, row.filled - back)));
    let is_only_scale = is_scale(grid, first) && !rest.clone().all(|row| is_scale(grid, row));
    if has_no_corner || is_only_scale || ends_in_years(first) && !rest.clone().any(ends_in_years) {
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
    // Notes are pairs such as `Site,Oslo` and `Rate,1000`, whose values are of all kinds.
    let is_table = |block: &&[&Row]| {
        let (names, columns) = (block[0], block[0].filled);
        let numbers =
            |row: &Row| Vec::from_iter((0..columns).map(|column| starts_like_number(grid.text(row, column))));
        columns > 1
            && block.len() > if columns == 2 { 2 } else { 1 }
            && (0..columns).all(|column| grid.kind(names, column) == Kind::Word)
            && !grid.text(names, 0).ends_with([':', '='])
            && block[1..].iter().all(|row| numbers(row) == numbers(block[1]))
    };
    let mut blocks =
        notes.chunk_by(|upper, lower| upper.line + 1 == lower.line && upper.filled == lower.filled);
    let Some(start) = start.or_else(|| blocks.find(is_table).map(|block| block[0].line)) else {
        return Ok(());
    };
    let line = grid.rows[header].line;
    Err(format!(
        "line {start} starts one table and line {line} another; pass `skip_last: {}` for the first, or \
         `skip_first: {}` for the second",
        grid.last_line + 1 - line,
        line - 1
    ))
}
