//! The range and the ticks of one axis.

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use std::ops::Range;

/// About this many ticks.
const TICKS: f64 = 7.0;

/// The share of the range that is left free at each end.
const MARGIN: f64 = 0.03;

/// A range narrower than this share of its values has no distinct ticks.
const NARROWEST: f64 = 1e-12;

/// Its coordinates are the values, or their logarithms.
#[derive(Clone)]
pub(super) struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
}

impl Axis {
    pub fn around(coordinates: impl Iterator<Item = f64>, logarithmic: bool) -> Self {
        let extremes = coordinates.map(|at| (at, at)).reduce(|(a, b), (c, d)| (a.min(c), b.max(d)));
        let (low, high) = extremes.unwrap_or((0.0, 1.0));
        let size = low.abs().max(high.abs()).max(if logarithmic { 1.0 } else { 1e-280 });
        let margin = match high - low {
            span if span > size * NARROWEST => span * MARGIN,
            _ if logarithmic || size <= 1e-280 => 1.0,
            _ => size / 2.0,
        };
        Self { low: low - margin, high: high + margin, logarithmic }
    }

    /// The coordinate and the label of each tick.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        if !self.logarithmic {
            return round_values(self.low, self.high);
        }
        let decades = self.high - self.low;
        if decades < 1.0 {
            let values = round_values(10_f64.powf(self.low), 10_f64.powf(self.high));
            return values.into_iter().map(|(value, label)| (value.log10(), label)).collect();
        }
        let leading: &[i32] = if decades < 3.0 { &[1, 2, 5] } else { &[1] };
        let every = (decades / TICKS).round().max(1.0) as i32;
        let powers = (self.low.floor() as i32..=self.high.ceil() as i32).filter(|power| power % every == 0);
        let ticks = powers.flat_map(|power| {
            leading.iter().map(move |&digit| {
                let at = f64::from(power) + f64::from(digit).log10();
                (at, if decades < 3.0 { label(digit.into(), power) } else { format!("1e{power}") })
            })
        });
        ticks.filter(|(at, _)| (self.low..=self.high).contains(at)).collect()
    }
}

/// The multiples, between `low` and `high`, of a step that starts with 1, 2 or 5.
fn round_values(low: f64, high: f64) -> Vec<(f64, String)> {
    let least = ((high - low) / (TICKS + 2.0)).max(1e-300);
    let power = least.log10().floor() as i32;
    let unit = 10_f64.powi(power);
    let digit = [1, 2, 5].into_iter().find(|&digit| digit as f64 * unit >= least).unwrap_or(10);
    let step = digit as f64 * unit;
    let multiples = (low / step).ceil() as i64..=(high / step).floor() as i64;
    multiples.map(|multiple| (multiple as f64 * step, label(multiple * digit, power))).collect()
}

/// `digits` times ten to the `power`, without the noise of binary arithmetic.
fn label(digits: i64, power: i32) -> String {
    let value: f64 = format!("{digits}e{power}").parse().expect("it is a number");
    if digits == 0 || (-5..6).contains(&power) { value.to_string() } else { format!("{value:e}") }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, at: &f64, (first, last): (i32, i32)) -> i32 {
        first + ((at - self.low) / (self.high - self.low) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = self.ticks();
        let every = ticks.len().div_ceil(hint.max_num_points().max(1)).max(1);
        ticks.into_iter().step_by(every).take(hint.max_num_points()).map(|(at, _)| at).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, at: &f64) -> String {
        self.ticks().into_iter().find(|(tick, _)| tick == at).map(|(_, label)| label).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64, logarithmic: bool) -> String {
        let ends = [low, high].map(|value| if logarithmic { value.log10() } else { value });
        let ticks = Axis::around(ends.into_iter(), logarithmic).ticks();
        Vec::from_iter(ticks.into_iter().map(|(_, label)| label)).join(" ")
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(labels(0.0, 0.7, false), "0 0.1 0.2 0.3 0.4 0.5 0.6 0.7");
        assert_eq!(labels(-1e20, 1e20, false), "-1e20 -5e19 0 5e19 1e20");
        assert_eq!(labels(4.0, 4.0, false), "2 2.5 3 3.5 4 4.5 5 5.5 6");
        assert_eq!(labels(1e-4, 1.0, true), "1e-4 1e-3 1e-2 1e-1 1e0");
        assert_eq!(labels(0.02, 1.0, true), "0.02 0.05 0.1 0.2 0.5 1");
        assert_eq!(labels(2.0, 5.0, true), "2 2.5 3 3.5 4 4.5 5");
    }
}
