//! Chooses the mark between cells.

use super::cell::{Decimal, Kind};
use super::grid::{Grid, Row, comment};
use crate::{Result, quoted};

/// Stands for any run of spaces and tabs.
pub(super) const BLANKS: u8 = b' ';

/// A mark that is less usual inside cells comes first, and wins a tie.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', BLANKS];

/// The choice rests on about this much of each end.
const SAMPLE_BYTES: usize = 8192;

/// What a separator makes of most lines, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    SomeNumbers,
    SomeNumbersUnderNames,
    OnlyNumbers,
}

/// `None` if there is one column.
pub(super) fn choose(lines: &[&str], decimal: Option<Decimal>) -> Result<Option<u8>> {
    // A line with an odd number of quotes may be part of a row.
    let is_row = |line: &&str| comment(line).is_none() && line.matches('"').count().is_multiple_of(2);
    let has_digits = |line: &&str| line.contains(|c: char| c.is_ascii_digit());
    let head = sample(lines.iter().copied().filter(is_row));
    let tail = sample(lines.iter().copied().rev().filter(is_row).filter(has_digits));
    let fits = SEPARATORS.into_iter().rev().filter_map(|mark| Some((fit(mark, &head, &tail)?, mark)));
    match fits.max_by_key(|&(fit, _)| fit) {
        Some((_, mark @ (b',' | BLANKS))) => unless_inside_numbers(mark, lines, decimal),
        Some((_, mark)) => Ok(Some(mark)),
        None if 2 * tail.iter().filter(|line| is_one_number(line.trim().trim_matches('"'))).count()
            > tail.len() =>
        {
            Ok(None)
        }
        // With no numbers to go by, the last line decides.
        None => {
            let last =
                lines.iter().copied().rfind(|line| is_row(line) && !line.is_empty()).unwrap_or_default();
            Ok(SEPARATORS.into_iter().find(|&mark| mark != BLANKS && last.contains(char::from(mark))))
        }
    }
}

fn sample<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut taken = 0;
    let has_room = |line: &&str| {
        taken += line.len() + 1;
        taken - line.len() <= SAMPLE_BYTES
    };
    lines.take_while(has_room).collect()
}

fn fit(mark: u8, head: &[&str], tail: &[&str]) -> Option<Fit> {
    let [(head, _), (body, _)] = [head, tail].map(|lines| Grid::split(&lines.join("\n"), Some(mark), true));
    let cuts_a_quote =
        |row: &Row| (0..row.length()).any(|column| body.text(row, column).matches('"').count() % 2 == 1);
    let rows = Vec::from_iter(
        body.rows.iter().filter(|row| row.length() > 1 && body.has_number(row) && !cuts_a_quote(row)),
    );
    let is_most = |count: usize| 2 * count > tail.len();
    if !is_most(rows.len()) {
        return None;
    }
    if is_most(rows.iter().filter(|row| !body.kinds(row).contains(&Kind::Word)).count()) {
        return Some(Fit::OnlyNumbers);
    }
    let has_names = head.rows.iter().any(|row| row.length() == rows[0].length() && !head.has_number(row));
    Some(if has_names { Fit::SomeNumbersUnderNames } else { Fit::SomeNumbers })
}

fn is_one_number(line: &str) -> bool {
    Kind::of(line).is_number()
}

/// Lines such as `1,5` or `12 500` are two numbers, or one.
fn unless_inside_numbers(mark: u8, lines: &[&str], decimal: Option<Decimal>) -> Result<Option<u8>> {
    let written = (1..).zip(lines.iter().map(|line| line.trim())).filter(|(_, line)| !line.is_empty());
    let heading = written.clone().take_while(|(_, line)| !is_one_number(line)).last().map(|(_, line)| line);
    let numbers =
        written.skip_while(|(_, line)| !is_one_number(line)).filter(|(_, line)| comment(line).is_none());
    let has_mark = |line: &str| line.contains(char::from(mark));
    let Some((number, example)) = numbers.clone().find(|(_, line)| has_mark(line)) else {
        return Ok(Some(mark));
    };
    if heading.is_some_and(has_mark) || !numbers.clone().all(|(_, line)| is_one_number(line)) {
        return Ok(Some(mark));
    }
    let has_padding =
        |line: &str| line.split(char::from(mark)).skip(1).any(|rest| rest.len() > 1 && rest.starts_with('0'));
    let is_suspect =
        heading.is_some() || numbers.clone().any(|(_, line)| has_padding(line) || !has_mark(line));
    match decimal {
        Some(Decimal::Comma) => Ok(None),
        _ if !is_suspect => Ok(Some(mark)),
        Some(decimal) => Ok(decimal.parse(example).is_none().then_some(mark)),
        None => {
            let decimal = if Decimal::Comma.parse(example).is_some() { ',' } else { '.' };
            let choice = format!(
                "pass `decimal: \"{decimal}\"` for one, or `separator: \"{}\"` for more",
                char::from(mark)
            );
            Err(format!("line {number}: {} may be one number or more; {choice}", quoted(example)))
        }
    }
}
