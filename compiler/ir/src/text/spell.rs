//! How anything but a function's body is written and read, and the macros that derive it from a table.

use super::parse::Parser;
use super::print::Printer;
use super::tokens::{Parsed, quoted};
use std::sync::Arc;

pub(super) trait Spell: Sized {
    fn write(&self, printer: &mut Printer) -> String;

    /// If the first token does not start such a value, it fails without taking that token.
    fn read(parser: &mut Parser) -> Parsed<Self>;

    /// What a named field is when it is left out.
    fn omitted() -> Option<Self> {
        None
    }

    /// Between a variant's brackets, where a struct needs none of its own.
    fn write_inside(&self, printer: &mut Printer, fields: &mut Vec<String>) {
        fields.push(self.write(printer));
    }

    fn read_inside(parser: &mut Parser) -> Parsed<Self> {
        Self::read(parser)
    }

    fn write_named(&self, name: &str, printer: &mut Printer, fields: &mut Vec<String>) {
        let text = self.write(printer);
        if Self::omitted().is_none_or(|omitted| omitted.write(printer) != text) {
            fields.push(format!("{name}={text}"));
        }
    }

    fn read_named(name: &str, parser: &mut Parser) -> Parsed<Self> {
        match parser.tokens.eat_key(name) {
            true => Self::read(parser),
            false => Self::omitted().ok_or_else(|| parser.tokens.expected(&format!("`{name}=`"))),
        }
    }
}

/// `BufferLoad` as `buffer_load`.
pub(super) fn snake_case(name: &str) -> impl Iterator<Item = char> {
    name.char_indices().flat_map(|(position, letter)| {
        let gap = (position > 0 && letter.is_uppercase()).then_some('_');
        gap.into_iter().chain([letter.to_ascii_lowercase()])
    })
}

pub(super) fn write_variant(name: &str, fields: &[String]) -> String {
    let name: String = snake_case(name).collect();
    if fields.is_empty() { name } else { format!("{name}[{}]", fields.join(", ")) }
}

impl Parser<'_> {
    /// The brackets are left out when nothing is between them.
    pub fn bracketed<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let is_open = self.tokens.eat("[");
        let value = read(self)?;
        if is_open {
            self.tokens.expect("]")?;
        }
        Ok(value)
    }

    /// `None` if what comes next does not start a `T`.
    pub fn attempt<T: Spell>(&mut self) -> Parsed<Option<T>> {
        let start = self.tokens.offset;
        match T::read(self) {
            Err(_) if self.tokens.offset == start => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// Spells enums from a list of their variants, as patterns. A variant listed after `bare` goes by its
/// field alone, and the one after `=` is what an omitted field stands for.
macro_rules! enums {
    ($($ty:ident $(= $omitted:ident)? $(bare($($bare:ident),*))? {
        $($variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?),* $(,)?
    })*) => {$(
        impl Spell for $ty {
            #[allow(unused_variables, unused_mut)]
            fn write(&self, printer: &mut Printer) -> String {
                let mut all = Vec::new();
                let name = match self {
                    $($(Self::$bare(inner) => return inner.write(printer),)*)?
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        $($($item.write_inside(printer, &mut all);)*)?
                        $($($field.write_named(stringify!($field), printer, &mut all);)*)?
                        stringify!($variant)
                    })*
                };
                write_variant(name, &all)
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                let word = parser.tokens.peek();
                $(if snake_case(stringify!($variant)).eq(word.chars()) {
                    parser.tokens.advance();
                    return parser.bracketed(|_parser| {
                        $($(let $item = Spell::read_inside(_parser)?;)*)?
                        $($(let $field = Spell::read_named(stringify!($field), _parser)?;)*)?
                        Ok(Self::$variant $(($($item),*))? $({ $($field),* })?)
                    });
                })*
                $($(if let Some(inner) = parser.attempt()? {
                    return Ok(Self::$bare(inner));
                })*)?
                Err(parser.tokens.expected(concat!("a kind of `", stringify!($ty), "`")))
            }

            $(fn omitted() -> Option<Self> {
                Some(Self::$omitted)
            })?
        }
    )*};
}

/// Spells structs from a list of their fields. One listed after `without` is read as its default.
macro_rules! structs {
    ($($ty:ident { $($field:ident),* } $(without $skipped:ident)?;)*) => {$(
        impl Spell for $ty {
            fn write(&self, printer: &mut Printer) -> String {
                let mut all = Vec::new();
                self.write_inside(printer, &mut all);
                format!("[{}]", all.join(", "))
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                parser.bracketed(Self::read_inside)
            }

            fn write_inside(&self, printer: &mut Printer, all: &mut Vec<String>) {
                $(self.$field.write_named(stringify!($field), printer, all);)*
            }

            fn read_inside(parser: &mut Parser) -> Parsed<Self> {
                $(let $field = Spell::read_named(stringify!($field), parser)?;)*
                Ok(Self { $($field,)* $($skipped: Default::default())? })
            }
        }
    )*};
}

pub(super) use {enums, structs};

macro_rules! literals {
    ($($ty:ty),*) => {$(
        impl Spell for $ty {
            fn write(&self, _: &mut Printer) -> String {
                self.to_string()
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                parser.tokens.take(concat!("a `", stringify!($ty), "`"), |token| token.parse().ok())
            }

            fn omitted() -> Option<Self> {
                Some(Self::default())
            }
        }
    )*};
}

literals!(bool, u16, u32, u64);

macro_rules! strings {
    ($($ty:ty),*) => {$(
        impl Spell for $ty {
            fn write(&self, _: &mut Printer) -> String {
                quoted(self)
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                parser.tokens.name().map(Into::into)
            }
        }
    )*};
}

strings!(String, Arc<str>);

impl<T: Spell> Spell for Box<T> {
    fn write(&self, printer: &mut Printer) -> String {
        T::write(self, printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        T::read(parser).map(Box::new)
    }

    fn write_inside(&self, printer: &mut Printer, fields: &mut Vec<String>) {
        T::write_inside(self, printer, fields);
    }

    fn read_inside(parser: &mut Parser) -> Parsed<Self> {
        T::read_inside(parser).map(Box::new)
    }
}

impl<T: Spell> Spell for Option<T> {
    fn write(&self, printer: &mut Printer) -> String {
        self.as_ref().map_or("none".into(), |value| value.write(printer))
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        if parser.tokens.eat("none") { Ok(None) } else { T::read(parser).map(Some) }
    }

    fn omitted() -> Option<Self> {
        Some(None)
    }
}

fn write_list<T: Spell>(items: &[T], printer: &mut Printer) -> String {
    format!("({})", items.iter().map(|item| item.write(printer)).collect::<Vec<_>>().join(", "))
}

impl<T: Spell> Spell for Vec<T> {
    fn write(&self, printer: &mut Printer) -> String {
        write_list(self, printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        parser.tokens.expect("(")?;
        std::iter::from_fn(|| (!parser.tokens.eat(")")).then(|| T::read(parser))).collect()
    }

    fn omitted() -> Option<Self> {
        Some(Vec::new())
    }
}

impl<T: Spell, const N: usize> Spell for [T; N] {
    fn write(&self, printer: &mut Printer) -> String {
        write_list(self, printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        Vec::read(parser)?.try_into().map_err(|_| parser.tokens.error(format!("expected a list of {N}")))
    }
}

impl<K: Spell, V: Spell> Spell for (K, V) {
    fn write(&self, printer: &mut Printer) -> String {
        format!("{}: {}", self.0.write(printer), self.1.write(printer))
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        let key = K::read(parser)?;
        parser.tokens.expect(":")?;
        Ok((key, V::read(parser)?))
    }
}
