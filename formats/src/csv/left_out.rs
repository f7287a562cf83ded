//! Comments and empty rows, which are left out only where the file shows that they are not data.

use super::Options;
use super::cell::Kind;
use super::grid::{Grid, Row};
use super::layout::Layout;
use super::separator::BLANKS;
use crate::Result;

/// Refuses a comment that could be a row whose first cell starts with `#`.
pub(super) fn refuse_doubtful_comment(grid: &Grid, layout: &Layout) -> Result<()> {
    if grid.comments.is_empty() {
        return Ok(());
    }
    let holds =
        |column, wanted: fn(Kind) -> bool| layout.data.iter().any(|row| wanted(grid.kind(row, column)));
    let is_numeric = |column| holds(column, Kind::is_number) && !holds(column, |kind| kind == Kind::Word);
    let numeric = Vec::from_iter((0..layout.columns).map(is_numeric));
    let shortest = layout.data.iter().map(Row::length).min().unwrap_or(usize::MAX).min(layout.columns);
    let header = layout.headers.iter().map(|&row| &grid.rows[row]).min_by_key(|row| row.line);
    // Nothing but its place marks it as the header, so the line above might be that instead.
    let assumed =
        header.filter(|row| layout.columns > 1 && (grid.has_number(row) || !numeric.contains(&true)));
    // Blanks cut any remark into cells.
    let is_spaced = grid.separator == Some(BLANKS);
    for (line, text) in &grid.comments {
        let (cells, _) = Grid::split(text, grid.separator, false);
        let Some(row) = cells.rows.first() else { continue };
        let has_shape =
            row.filled <= layout.columns && (row.length() >= shortest || cells.has_number(row) && !is_spaced);
        let suits = |(&is_numeric, &kind): (&bool, &Kind)| !is_numeric || kind != Kind::Word;
        let fits = |grid: &Grid, row: &Row| numeric.iter().zip(grid.kinds(row)).all(suits);
        // Once rows of bare numbers have come, `# 3,4` is one that was put out of use. Before that it may be a rank.
        let may_be_rank = layout.data.first().is_some_and(|first| *line < first.line)
            && (grid.rows.binary_search_by_key(line, |row| row.line).map(|found| &grid.rows[found]))
                .is_ok_and(|bare| grid.has_number(bare) && fits(grid, bare));
        let may_be_data =
            header.is_none_or(|header| header.line < *line) && (fits(&cells, row) || may_be_rank);
        if has_shape && (may_be_data || assumed.is_some_and(|header| header.line == line + 1)) {
            let choice = "pass `comments: Some(true)` for a comment, or `comments: Some(false)` for a row";
            return Err(format!("line {line} may be a comment or a row; {choice}"));
        }
    }
    Ok(())
}

/// The empty rows that are rows of missing values.
pub(super) fn empty_data(grid: &Grid, layout: &Layout, options: &Options) -> Result<Vec<Row>> {
    let lines = Vec::from_iter(layout.header_end.into_iter().chain(layout.data.iter().map(|row| row.line)));
    let is_double_spaced = lines.len() > 2 && lines.windows(2).all(|pair| pair[1] == pair[0] + 2);
    let (first, last) = (lines.first().copied().unwrap_or(0), lines.last().copied().unwrap_or(0));
    let mut data = Vec::new();
    for row in grid.empty_rows.iter().filter(|row| row.line > layout.header_end.unwrap_or(0)) {
        let is_inside = (first..last).contains(&row.line);
        let is_data = if row.length() <= 1 && !row.is_quoted {
            // A blank line is how one column shows an empty cell.
            layout.columns == 1 && is_inside && options.empty_rows.unwrap_or(!is_double_spaced)
        } else if let Some(stated) = options.empty_rows {
            stated
        } else if is_inside || row.line > last && row.is_quoted && layout.columns == 1 {
            true
        } else if options.missing.is_some() {
            // Spreadsheets pad a table with such rows, and programs write missing values so.
            let choice =
                "pass `empty_rows: Some(true)` to fill it, or `empty_rows: Some(false)` to leave it out";
            return Err(format!("line {} is empty, and may be data or padding; {choice}", row.line));
        } else {
            false
        };
        data.extend(is_data.then(|| row.clone()));
    }
    Ok(data)
}
