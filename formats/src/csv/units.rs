//! Rows of units, or of rules, between the names and the data.

use super::cell::Kind;
use super::grid::{Grid, Row};
use super::lookalikes::starts_like_number;

const UNITS: &str =
    "% a c cm deg g h hz j k kg km kpa l m m/s ma min mm ms mv n nm ns pa rad s sec um us v w °c °f µm µs";

/// Whether `row` shows that it is no row like `data`, by a unit or a rule where that has a measurement. Gaps and
/// short dashes show nothing, since they stand for missing values too, and nor does an `A` in a column of text.
pub(super) fn are_units(grid: &Grid, row: &Row, numeric: &[usize], data: Option<&Row>) -> bool {
    let is_dashes = |text: &str| text.chars().all(|c| c == '-' || c == '=');
    let is_unit =
        |text: &str| match text.strip_prefix(['[', '(']).map(|inner| inner.trim_end_matches([']', ')'])) {
            Some(inner) => is_dashes(inner) || Kind::of(inner) != Kind::Missing,
            None => UNITS.split(' ').any(|unit| unit == text.to_lowercase()),
        };
    let is_measured = |column: usize| {
        numeric.binary_search(&column).is_ok()
            || data.is_some_and(|data| starts_like_number(grid.text(data, column)))
    };
    let cells = || (0..row.filled).map(|column| grid.text(row, column));
    let is_rule =
        cells().all(|text| !text.is_empty() && is_dashes(text)) && cells().any(|text| text.len() > 2);
    let has_unit = cells().enumerate().any(|(column, text)| is_unit(text) && is_measured(column));
    is_rule || has_unit && cells().all(|text| is_dashes(text) || is_unit(text))
}
