//! The formats of interpolated strings, as in `{x:10.3e}`.

use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Expr, ExprKind};
use crate::types::{Head, Kind, Type};
use dreamc_ir::Scalar;
use dreamc_syntax::format::Format;
use rustc_hash::FxHashSet;

/// Where a notation is given without a number of decimals.
const USUAL_DECIMALS: u32 = 6;

impl Checker<'_> {
    /// The text of a whole hole.
    pub(super) fn formatted(&mut self, value: Expr, format: Format) -> Expr {
        let ty = value.ty;
        if format.needs_number() && !value.is_error() && !self.shows_numbers(ty, &mut FxHashSet::default()) {
            let label = format!("this is `{}`", self.name_of(ty));
            let diagnostic = error(codes::TYPE_MISMATCH, "this format needs numbers", value.span, label);
            return self.fail(diagnostic.help(match self.head(ty) {
                Head::Future => "add `.await`",
                _ if self.is_library_type(ty, "List") => "format its `to_array()`",
                _ => "any value takes a width and an alignment, as in `{name:<12}`",
            }));
        }
        self.text_with(value, Some(format))
    }

    /// Whether a format would reach a number in it.
    fn shows_numbers(&mut self, ty: Type, seen: &mut FxHashSet<Type>) -> bool {
        if !self.shows_parts(ty) || !seen.insert(ty) {
            return self.types().number(ty).is_some();
        }
        let parts =
            if self.head(ty) == Head::Array { vec![self.types().element(ty)] } else { self.inline_parts(ty) };
        parts.into_iter().any(|part| self.shows_numbers(part, seen))
    }

    /// Whether its text is that of its parts, each of which then takes the format.
    fn shows_parts(&mut self, ty: Type) -> bool {
        use Head::*;
        matches!(self.head(ty), Array | FixedArray | Tuple | Declared(Kind::Struct | Kind::Vector, _))
            && !self.declares_text(ty)
    }

    pub(super) fn text_with(&mut self, value: Expr, format: Option<Format>) -> Expr {
        let Some(format) = format else { return self.text_of(value) };
        let (span, number) = (value.span, self.types().number(value.ty));
        let text = match number {
            Some(scalar) => self.number_text(value, scalar, format),
            None if self.shows_parts(value.ty) => return self.derived_text(value, Some(format)),
            None => self.text_of(value),
        };
        let text = match number {
            Some(_) if format.shows_plus => self.call_library("string_with_sign", vec![text], span),
            _ => text,
        };
        let width = Expr::int(format.width as i32, span);
        if format.width == 0 {
            return text;
        } else if format.has_zeros && number.is_some() {
            return self.call_library("string_with_zeros", vec![text, width], span);
        }
        let halves_before = match format.alignment {
            Some('^') => 1,
            Some('>') => 2,
            None if number.is_some() => 2,
            _ => 0,
        };
        let fill = Expr::text(format.fill.unwrap_or(' '), span);
        self.call_library("string_aligned", vec![text, width, fill, Expr::int(halves_before, span)], span)
    }

    fn number_text(&mut self, value: Expr, scalar: Scalar, format: Format) -> Expr {
        let span = value.span;
        let is_upper = Expr::bool(format.notation.is_some_and(|it| it.is_ascii_uppercase()), span);
        match format.base() {
            Some(_) if scalar.is_float() => {
                let label = format!("this is `{}`", self.name_of(value.ty));
                let diagnostic = error(codes::TYPE_MISMATCH, "this format needs integers", span, label);
                self.fail(
                    diagnostic
                        .help("write `.0` for no decimals; `GpuMath.float_to_bits` gives a float's bits"),
                )
            }
            Some(10) => self.text_of(value),
            Some(base) => {
                let (bits, sizes) = (self.convert_scalar(value, Type::ULONG), [scalar.bits(), base]);
                let [size, base] = sizes.map(|it| Expr::int(it as i32, span));
                self.call_library("bits_text", vec![bits, size, base, is_upper], span)
            }
            None if format.decimals.is_none() && format.notation.is_none() => self.text_of(value),
            // A `double` cannot hold every integer.
            None if scalar.is_integer() && !matches!(format.notation, Some('e' | 'E')) => {
                let zeros = "0".repeat(format.decimals.unwrap_or(USUAL_DECIMALS) as usize);
                let fraction = Expr::text(if zeros.is_empty() { zeros } else { format!(".{zeros}") }, span);
                let whole = self.text_of(value);
                self.concatenate(vec![whole, fraction], span)
            }
            None => {
                let decimals = Expr::int(format.decimals.unwrap_or(USUAL_DECIMALS) as i32, span);
                let number = self.coerce(value, Type::DOUBLE);
                match format.notation {
                    Some('e' | 'E') => {
                        self.call_library("scientific_text", vec![number, decimals, is_upper], span)
                    }
                    _ => self.call_library("fixed_decimals", vec![number, decimals], span),
                }
            }
        }
    }

    /// The texts of an array's elements, as an array.
    pub(super) fn element_texts(&mut self, array: Expr, format: Format) -> Expr {
        let (span, mut steps) = (array.span, Vec::new());
        let (ty, count) = (self.make(Head::Array, &[Type::STRING]), self.length(array.clone(), span));
        let empty = Expr::new(ExprKind::Repeat(Box::new(Expr::text("", span)), Box::new(count)), ty, span);
        let texts = self.remember(empty, &mut steps);
        steps.push(self.for_each_index(&array, |this, index| {
            let element = this.element_at(array.clone(), index.clone(), span);
            let text = this.text_with(element, Some(format));
            this.element_at(texts.clone(), index, span).assigned(text, span)
        }));
        texts.after(steps)
    }
}
