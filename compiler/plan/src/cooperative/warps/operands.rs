//! Vectors as tensor cores take them: F16s, with zeros past their end.
//!
//! Only derivatives are F32s. Rows are independent, so each is scaled into range by its own power of two.

use super::array::{Array, set_all};
use super::fragments::Fragments;
use crate::cooperative::pairs::halves;
use crate::cooperative::scaling::Scaling;
use crate::cooperative::team::any_in_warp;
use crate::cooperative::warp;
use crate::emit::Emit;
use dreamc_ir::{Builder, Scalar, Unary, Value, Vector};

/// A scale that is chosen before all of a row is known leaves room for it to grow by this many bits.
const SPARE_BITS: u32 = 4;
const LARGEST_HALF: f64 = 65504.0;
/// Roughly the instructions for each cell that narrowing a part of a row adds.
const NARROWING_WORK: u32 = 13;

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub array: Array,
    pub scaled: Option<Scaled>,
}

#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub scalings: [Scaling; 4],
    /// The [peak](Scaling::peak) of this thread's cells of each row.
    pub peaks: [Value; 4],
}

impl Fragments<'_> {
    pub fn operand(&mut self, b: &mut Builder, vector: Value) -> Operand {
        self.distribute(b, vector);
        if let Some(&known) = self.operands.get(&vector) {
            return known;
        }
        let (ty, sources) = (b.vector_type(vector), self.sources(vector).0.len());
        let array = Array::new(b, Vector { scalar: Scalar::F16, ..ty });
        let (scaled, whole) = if ty.scalar == Scalar::F16 {
            self.each_part(b, vector, 0, |b, part, cells| {
                let cells = part.padded(b, cells);
                array.store(b, part.number, &cells);
            });
            (None, array)
        } else {
            let whole = Array::new(b, ty);
            let narrow =
                if self.warps.is_looped(ty) { Self::narrow_as_it_comes } else { Self::narrow_at_the_end };
            (Some(narrow(self, b, vector, whole, array)), whole)
        };
        // Nothing is written for that unless it is read.
        if sources > 1 {
            self.keep(vector, whole);
        }
        let operand = Operand { array, scaled };
        self.operands.extend((sources > 1 || scaled.is_some()).then_some((vector, operand)));
        operand
    }

    /// Writes `vector` to `whole`, and then scaled to `narrow`.
    fn narrow_at_the_end(&mut self, b: &mut Builder, vector: Value, whole: Array, narrow: Array) -> Scaled {
        let widest =
            self.reduce_rows(b, vector, Scaling::widest, |b, part, cells| whole.store(b, part.number, cells));
        let peaks = widest.map(|widest| Scaling::peak(b, widest));
        let scalings = peaks.map(|own| {
            let peak = self.warps.member.greatest_among(b, own, 4);
            Scaling::of(b, peak)
        });
        let stored = self.view(b, whole);
        self.each_part(b, stored, 0, |b, part, cells| {
            store_scaled(b, narrow, part.number, &cells, scalings.map(|it| it.factor))
        });
        Scaled { scalings, peaks }
    }

    /// The same in one pass, for a vector too long for registers. Should a row outgrow its scale, what has
    /// been written is scaled anew.
    fn narrow_as_it_comes(&mut self, b: &mut Builder, vector: Value, whole: Array, narrow: Array) -> Scaled {
        let (member, zero) = (self.warps.member, b.u32(0));
        // What each row's scale was chosen for.
        let allowed = [(); 4].map(|()| b.variable(zero));
        let scalings = |b: &mut Builder| {
            allowed.map(|variable| {
                let peak = b.get(variable);
                Scaling::of(b, peak)
            })
        };
        let factors = scalings(b).map(|scaling| b.variable(scaling.factor));
        let nothing = b.zero(Scalar::F32);
        let widest = [(); 4].map(|()| b.variable(nothing));
        self.each_part(b, vector, NARROWING_WORK, |b, part, cells| {
            let (cells, before) = (part.padded(b, cells), widest.map(|variable| b.get(variable)));
            whole.store(b, part.number, &cells);
            // An infinity overflows too, so only that branch has to pass over them.
            let rough = warp::reduced(b, before, &cells, |b, so_far, cell| {
                let magnitude = b.unary(Unary::Abs, cell);
                b.greatest(so_far, magnitude)
            });
            set_all(b, &widest, rough);
            let largest = rough.into_iter().zip(factors).fold(nothing, |largest, (widest, factor)| {
                let factor = b.get(factor);
                let scaled = b.mul(widest, factor);
                b.greatest(largest, scaled)
            });
            let overflows = b.greater(largest, LARGEST_HALF);
            let must_shrink = any_in_warp(b, overflows);
            b.when(must_shrink, |b| {
                let (old, finite) = (scalings(b), warp::reduced(b, before, &cells, Scaling::widest));
                set_all(b, &widest, finite);
                for (variable, widest) in allowed.into_iter().zip(finite) {
                    let (known, own) = (b.get(variable), Scaling::peak(b, widest));
                    let peak = member.greatest_among(b, own, 4);
                    let peak = b.add(peak, SPARE_BITS << 23);
                    let peak = b.greatest(peak, known);
                    b.set(variable, peak);
                }
                let new = scalings(b);
                set_all(b, &factors, new.map(|scaling| scaling.factor));
                let ratios = [0, 1, 2, 3].map(|row| b.mul(new[row].factor, old[row].inverse));
                b.repeat(part.number, &[], |b, earlier, _| {
                    let cells: Vec<Value> = narrow
                        .load(b, earlier)
                        .into_iter()
                        .map(|cell| b.convert(cell, Scalar::F32))
                        .collect();
                    store_scaled(b, narrow, earlier, &cells, ratios);
                    Vec::new()
                });
            });
            let factors = factors.map(|variable| b.get(variable));
            store_scaled(b, narrow, part.number, &cells, factors);
        });
        let widest = widest.map(|variable| b.get(variable));
        Scaled { scalings: scalings(b), peaks: widest.map(|widest| Scaling::peak(b, widest)) }
    }
}

fn store_scaled(b: &mut Builder, array: Array, number: Value, cells: &[Value], factors: [Value; 4]) {
    let scaled = warp::times_rows(b, cells, factors);
    let words = warp::narrow(b, &scaled);
    let cells = halves(b, &words);
    array.store(b, number, &cells);
}
