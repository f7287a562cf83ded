//! Rows of units, or of rules, between the names and the data.

use super::cell::Kind;
use super::grid::{Grid, Row};
use super::lookalikes::starts_like_number;

/// Those that take a prefix.
const METRIC: &str = "A Ah bar Bq C cal eV F g Gy Hz J K l L m mol N ohm Pa rad s S Sv T V VA W Wh Ω";
const PREFIXES: &str = "pnuµμmcdhkMG";

/// In any letter case.
const OTHERS: &str = "% ‰ $ € £ ¥ ° °c °f a.u. arb. atm au bpm byte bytes celsius cm counts cps days db \
    dbm deg degc degf degree degrees eur ft gb gbp hours hr hz inch kb kcal kelvin kg khz km kph kpa kw kwh lb lbs \
    lux ma mb meter meters metre metres min minutes ml mm mmhg mpa mph ms mv nm ns pa percent ppb ppm psi px rad rpm \
    sec seconds torr um us usd volt volts years yr";

/// A symbol such as `kPa`, `m/s^2` or `1/s`.
fn is_symbol(text: &str) -> bool {
    let is_metric = |text: &str| METRIC.split(' ').any(|unit| unit == text);
    let is_factor = |text: &str| {
        let base = text.trim_end_matches(|c: char| c.is_numeric() || "^-⁻".contains(c));
        // `A1` is more often a label than a power.
        let is_label = base.len() < text.len() && base.len() == 1 && !"ms".contains(base);
        !is_label
            && (is_metric(base)
                || base.strip_prefix(|c| PREFIXES.contains(c)).is_some_and(is_metric)
                || ["a", "c", "d", "h", "j", "k", "n", "v", "w"].contains(&base)
                || OTHERS.split(' ').any(|unit| unit == base.to_lowercase()))
    };
    text.strip_prefix("1/").unwrap_or(text).split(['/', '*', '·', ' ']).all(is_factor)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Units {
    No,
    /// Such as `s,1`, whose number may stand for no unit.
    Perhaps,
    Yes,
}

/// Whether `row` shows that it is no row like `data`, by units or a rule where that has measurements. Gaps and
/// short dashes show nothing, since they stand for missing values too, and nor does an `A` in a column of text.
pub(super) fn units_in(grid: &Grid, row: &Row, numeric: &[usize], data: Option<&Row>) -> Units {
    let is_dashes = |text: &str| text.chars().all(|c| c == '-' || c == '=');
    let cells = || (0..row.filled).map(|column| grid.text(row, column));
    if cells().all(|text| !text.is_empty() && is_dashes(text)) && cells().any(|text| text.len() > 2) {
        return Units::Yes;
    }
    let (mut units, mut ones, mut others) = (0, 0, 0);
    for (column, text) in cells().enumerate().filter(|(_, text)| !is_dashes(text)) {
        let is_measured = numeric.binary_search(&column).is_ok()
            || data.is_some_and(|data| starts_like_number(grid.text(data, column)));
        let inner = text.strip_prefix(['[', '(']).map(|inner| inner.trim_end_matches([']', ')']));
        match grid.kind(row, column) {
            _ if text == "1" => ones += 1,
            Kind::Word if inner.is_some_and(|inner| is_dashes(inner) || Kind::of(inner) != Kind::Missing) => {
                units += usize::from(is_measured);
            }
            Kind::Word if is_measured && is_symbol(text) => units += 1,
            Kind::Word | Kind::Missing => others += 1,
            _ => return Units::No,
        }
    }
    match units {
        1.. if ones + others == 0 => Units::Yes,
        2.. if units >= others => Units::Yes,
        1.. if others == 0 => Units::Perhaps,
        _ => Units::No,
    }
}
