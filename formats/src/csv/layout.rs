//! Tells the title, the header and the data apart. No row with a number in it is dropped in silence, unless
//! it is a note that a header comes after.

use super::Options;
use super::cell::Kind;
use super::grid::{Grid, Row};
use super::left_out::{empty_data, refuse_doubtful_comment};
use super::lookalikes::{Heading, are_numbers_as_names, header_or_data, refuse_earlier_table};
use super::units::{Units, units_in};
use crate::{Result, quoted};
use std::collections::BTreeMap;
use std::iter::successors;

const SUMMARIES: [&str; 7] = ["total", "totals", "grand total", "sum", "mean", "average", "summe"];

const MOST_HEADER_ROWS: usize = 8;

pub(super) struct Layout {
    /// Indices into the grid's rows. The row of names comes first, then any of units or groups.
    pub headers: Vec<usize>,
    /// The line of the header's last row, if there is a header.
    pub header_end: Option<usize>,
    pub data: Vec<Row>,
    pub columns: usize,
}

impl Layout {
    pub fn find(grid: &Grid, options: &Options) -> Result<Self> {
        let rows = Vec::from_iter((0..grid.rows.len()).filter(|&row| !grid.rows[row].is_comment));
        let Some(&first) = rows.first() else {
            let choice = "; pass `comments: Some(false)` if the lines that start with `#` are rows";
            return Err(format!("it has no rows{}", if grid.comments.is_empty() { "" } else { choice }));
        };
        let (headers, start) = match options.header {
            Some(true) => (vec![first], first + 1),
            Some(false) => (Vec::new(), first),
            None if has_quoted_names(grid, &rows) => (vec![first], first + 1),
            None => find_header(grid, &rows)?,
        };
        let header_end = headers.first().map(|_| grid.rows[start - 1].line);
        let data =
            Vec::from_iter(rows.into_iter().filter(|&row| row >= start).map(|row| grid.rows[row].clone()));
        let columns = count_columns(grid, headers.first().map(|&row| &grid.rows[row]), &data)?;
        if options.skip_last.is_none() {
            refuse_summary(grid, &data)?;
        }
        let mut layout = Self { headers, header_end, data, columns };
        if options.comments.is_none() {
            refuse_doubtful_comment(grid, &layout)?;
        }
        layout.data.extend(empty_data(grid, &layout, options)?);
        layout.data.sort_by_key(|row| row.line);
        Ok(layout)
    }
}

/// Cells in quotes, above rows of bare numbers, are names. A number such as `"1,200"` needs its quotes anyway.
fn has_quoted_names(grid: &Grid, rows: &[usize]) -> bool {
    let (first, mut rest) = (&grid.rows[rows[0]], rows[1..].iter().map(|&row| &grid.rows[row]));
    let has_word = |row: &Row| grid.kinds(row).contains(&Kind::Word);
    let needs_quotes =
        |column| grid.kind(first, column).is_number() && grid.text(first, column).contains([',', ' ']);
    first.is_quoted
        && (rows.len() > 1 || has_word(first))
        && !(0..first.filled).any(needs_quotes)
        && rest.all(|row| !row.is_quoted && row.length() == first.length() && !has_word(row))
}

/// The greatest of the most frequent.
fn commonest(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0_usize) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(value, _)| value)
}

/// The header's rows, and the first row of data.
fn find_header(grid: &Grid, rows: &[usize]) -> Result<(Vec<usize>, usize)> {
    let numeric = Vec::from_iter(rows.iter().map(|&row| &grid.rows[row]).filter(|row| grid.has_number(row)));
    if numeric.is_empty() {
        return Ok((vec![rows[0]], rows[0] + 1));
    }
    // The later half has no part in a long preamble.
    let body = &numeric[numeric.len() / 2..];
    let width = commonest(body.iter().map(|row| row.filled));
    let mut leads = vec![0_i64; width];
    for row in body {
        for (lead, kind) in leads.iter_mut().zip(grid.kinds(row)) {
            *lead += i64::from(kind.is_number()) - i64::from(*kind == Kind::Word);
        }
    }
    let is_data = |row: &Row| {
        let fits = |(lead, kind): (&i64, &Kind)| *lead <= 0 || *kind != Kind::Word;
        grid.has_number(row) && row.length() >= width && leads.iter().zip(grid.kinds(row)).all(fits)
    };
    let sure = rows.iter().copied().find(|&row| is_data(&grid.rows[row])).unwrap_or(grid.rows.len());
    let is_words = |row: &usize| {
        grid.kinds(&grid.rows[*row]).contains(&Kind::Word) && !grid.has_result(&grid.rows[*row])
    };
    let is_heading = |row: &usize| match &grid.rows[*row] {
        Row { is_comment: true, filled, .. } => is_words(row) && *filled == width,
        Row { filled, .. } => is_words(row) && *filled >= width.min(2),
    };
    let written = (0..sure).rfind(|row| is_heading(row) && !grid.rows[*row].is_comment);
    let number_columns = Vec::from_iter((0..width).filter(|&column| leads[column] > 0));
    let Some(mut last) = written.or_else(|| (0..sure).rfind(is_heading)) else {
        return without_header(grid, rows, sure, width, &number_columns).map(|start| (Vec::new(), start));
    };
    let units = |row: usize| units_in(grid, &grid.rows[row], &number_columns, grid.rows.get(sure));
    let are_units = |row: usize| units(row) == Units::Yes;
    let heading = |row: usize| Heading { grid, row: &grid.rows[row], numeric: &number_columns };
    let above = |below: usize| (0..below).rfind(|row| is_heading(row) && grid.rows[*row].length() >= width);
    let mut first_data = sure;
    // The column that is read will name the damage.
    while let Some(names) = above(last).filter(|&row| row + 1 == last || has_no_gap(grid, row, last))
        && !grid.rows[last].is_comment
        && (heading(last).has_only_damaged_numbers() || heading(last).has_only_gaps() && !are_units(last))
    {
        (first_data, last) = (last, names);
    }
    let straight_above = |below: &usize| {
        above(*below).filter(|&row| has_no_gap(grid, row, *below) && !grid.rows[row].is_comment)
    };
    let stack = Vec::from_iter(successors(Some(last), straight_above));
    // The row of names is the lowest that is not one of units.
    let level = stack.iter().position(|&row| !are_units(row)).unwrap_or(stack.len() - 1);
    let (named, higher) = (stack[level], &stack[level + 1..]);
    if let Some(data) = grid.rows.get(sure).filter(|_| !grid.rows[named].is_comment && !are_units(named)) {
        let rival = higher.iter().rfind(|&&row| heading(row).names_all(width));
        let rival = rival.filter(|_| heading(named).has_labels_like(data));
        if rival.is_some() || heading(named).may_be_data(data, !higher.is_empty()) {
            return Err(header_or_data(
                &grid.rows[named],
                rival.or(higher.first()).map(|&row| &grid.rows[row]),
            ));
        }
    }
    let is_alike = |row: &usize| is_heading(row) && grid.rows[*row].is_comment == grid.rows[last].is_comment;
    let mut headers = Vec::from_iter((0..=last).rev().take_while(is_alike).take(MOST_HEADER_ROWS));
    let top = headers.iter().rfind(|&&row| has_no_gap(grid, row, last));
    refuse_earlier_table(grid, *top.unwrap_or(&last))?;
    headers.sort_by_key(|&row| {
        (level > 0 && row != named, grid.rows[row].length() < width, width > 1 && are_units(row))
    });
    let start = (last + 1..first_data).find(|&row| !are_units(row)).unwrap_or(first_data);
    if start < first_data && units(start) == Units::Perhaps {
        return Err(header_or_data(&grid.rows[start], Some(&grid.rows[named])));
    }
    Ok((headers, start))
}

/// Whether no empty line parts two rows, other than those of a file that has one after every row.
fn has_no_gap(grid: &Grid, upper: usize, lower: usize) -> bool {
    let line = |row: usize| grid.rows[row].line;
    let is_double_spaced = (lower + 1..grid.rows.len()).take(2).all(|row| line(row) == line(row - 1) + 2);
    line(lower) - line(upper) <= (lower - upper) * (1 + usize::from(is_double_spaced))
}

/// The first row of data, if nothing before it could be a header with numbers in it.
fn without_header(
    grid: &Grid,
    rows: &[usize],
    sure: usize,
    width: usize,
    numeric: &[usize],
) -> Result<usize> {
    let could_be_data = |row: &Row| {
        let has_words = grid.kinds(row).contains(&Kind::Word);
        // Such as `Ann,` above `Bo,1`.
        let lacks_numbers = row.length() >= width && Heading { grid, row, numeric }.has_only_gaps();
        !has_words || lacks_numbers || grid.has_result(row) && row.filled >= width
    };
    // Such as `Ann,2` straight above `Bo,4,5`.
    let is_cut_short = |row: usize| {
        let Row { filled, .. } = grid.rows[row];
        filled < width
            && grid.has_result(&grid.rows[row])
            && sure < grid.rows.len()
            && has_no_gap(grid, row, sure)
            && Heading { grid, row: &grid.rows[row], numeric }.has_only_gaps()
    };
    let is_start = |&row: &usize| row == sure || could_be_data(&grid.rows[row]) || is_cut_short(row);
    let start = rows.iter().copied().find(is_start).unwrap_or(rows[0]);
    let (first, rest) = (&grid.rows[start], || grid.rows[start + 1..].iter().filter(|row| !row.is_comment));
    let is_mixed = start != sure && !is_cut_short(start) && grid.kinds(first).contains(&Kind::Word);
    if is_mixed || rest().next().is_some() && are_numbers_as_names(grid, first, rest()) {
        return Err(header_or_data(first, None));
    }
    Ok(start)
}

fn count_columns(grid: &Grid, header: Option<&Row>, data: &[Row]) -> Result<usize> {
    let rows = || data.iter();
    let (usual_length, usual_filled) =
        (commonest(rows().map(Row::length)), commonest(rows().map(|row| row.filled)));
    let widest = rows().filter(|row| row.length() == usual_length).map(|row| row.filled).max().unwrap_or(0);
    let columns = header.map_or(0, |header| header.filled).max(widest);
    let cells = |count: usize| if count == 1 { "1 cell".into() } else { format!("{count} cells") };
    if let (Some(header), Some(row)) =
        (header, rows().find(|row| row.length() == usual_length && row.filled == widest))
        && (header.length() < widest || rows().all(|row| row.length() < header.filled))
    {
        let (line, names) = (header.line, cells(header.filled));
        let clash = format!("line {line} has {names}, but line {} has {}", row.line, row.filled);
        return Err(format!("{clash}; if line {line} is not their header, pass `skip_first: {line}`"));
    }
    // Rows may leave out a last column of notes, but not most of the table.
    let shortest = usual_length.min(columns).max(usual_filled).max(columns / 2);
    let is_ragged = |row: &&Row| row.filled > columns || row.length() < shortest;
    let Some(row) = rows().find(is_ragged) else { return Ok(columns) };
    let found = if row.filled > columns { row.filled } else { row.length() };
    let clash = format!("line {} has {}, but the table has {columns} columns", row.line, cells(found));
    Err(if header.is_none() && rows().next().is_some_and(|first| first.line == row.line) {
        format!("{clash}; to leave it out, pass `skip_first: {}`", row.line)
    } else if rows().skip_while(|other| other.line < row.line).all(|row| is_ragged(&row)) {
        format!("{clash}; to end before it, pass `skip_last: {}`", grid.last_line + 1 - row.line)
    } else {
        clash
    })
}

/// A last row of totals would pass for data in every column but the first.
fn refuse_summary(grid: &Grid, data: &[Row]) -> Result<()> {
    let label = |row: &Row| grid.text(row, 0);
    let is_summary =
        |row: &&Row| SUMMARIES.contains(&label(row).trim_end_matches(':').to_lowercase().as_str());
    let summaries = data.iter().rev().take_while(is_summary).count();
    let (rest, summaries) = data.split_at(data.len() - summaries);
    let Some(first) = summaries.first() else { return Ok(()) };
    if rest.is_empty() || rest.iter().any(|row| is_summary(&row)) {
        return Ok(());
    }
    let line = first.line;
    let choice = format!("pass `skip_last: {}` to end before it, or 0 to keep it", grid.last_line + 1 - line);
    Err(format!("line {line} starts with {}, so it may sum up the others; {choice}", quoted(label(first))))
}
