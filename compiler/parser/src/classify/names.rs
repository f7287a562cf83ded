//! Whether a name is a type's, as far as one file can tell.
//!
//! The nearest declaration before a use decides. A name that the file does not declare is taken for
//! a type if it is built in or spelt like `Real`. A wrong guess cannot change what a program
//! computes: it uses a type as a value or a value as a type, which the checker refuses.

use super::Input;
use dreamc_syntax::Kind;
use std::collections::HashMap;

#[rustfmt::skip]
const BUILT_IN: &[&str] = &[
    "bool", "char", "byte", "sbyte", "short", "ushort", "int", "uint", "long", "ulong", "isize", "usize",
    "float16", "float", "double", "string", "void", "object",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Type,
    Constant,
    Variable,
}

pub(super) struct Names<'a> {
    file: HashMap<&'a str, Meaning>,
    /// Those declared so far in the current top-level item.
    item: HashMap<&'a str, Meaning>,
    /// The end of the list of generic parameters that we are in, or were last in.
    generics_end: usize,
}

impl<'a> Names<'a> {
    pub fn new(input: &Input<'a>) -> Self {
        let declared = |index| Some((input.word(index), declared_at(input, index)?));
        let file = input.level_from(0).filter_map(declared).collect();
        Self { file, item: HashMap::new(), generics_end: 0 }
    }

    /// Takes note of what the token at `index` declares.
    pub fn observe(&mut self, input: &Input<'a>, index: usize, at_top_level: bool) {
        use Kind::*;
        match input.kind(index) {
            Less if input.before(index) == Extend || declares_generics(input, index) => {
                self.generics_end = input.end_of_types(index + 1);
            }
            Name => {
                let is_generic = index < self.generics_end && matches!(input.before(index), Less | Comma);
                let is_parameter = input.kind(index + 1) == Colon
                    && matches!(input.before(index), ParenOpen | ParenClose | Comma | Ref | Name);
                let is_variable = is_parameter || input.kind(index + 1) == In;
                let meaning = match declared_at(input, index) {
                    _ if is_generic => Some(Meaning::Type),
                    None if is_variable => Some(Meaning::Variable),
                    declared => declared,
                };
                self.item.extend(meaning.map(|meaning| (input.word(index), meaning)));
            }
            _ => {}
        }
        if at_top_level && matches!(input.before(index), BraceClose | Semicolon) {
            self.item.clear();
        }
    }

    fn declared(&self, name: &str) -> Option<Meaning> {
        self.item.get(name).or_else(|| self.file.get(name)).copied()
    }

    pub fn is_variable(&self, name: &str) -> bool {
        self.declared(name) == Some(Meaning::Variable)
    }

    pub fn meaning(&self, name: &str) -> Meaning {
        if BUILT_IN.contains(&name) {
            return Meaning::Type;
        }
        self.declared(name).unwrap_or_else(|| {
            match (name.starts_with(char::is_uppercase), name.contains(char::is_lowercase)) {
                (true, true) => Meaning::Type,
                (true, false) => Meaning::Constant,
                (false, _) => Meaning::Variable,
            }
        })
    }
}

/// What the keyword before `index` declares the name there to be.
fn declared_at(input: &Input, index: usize) -> Option<Meaning> {
    match input.before(index) {
        _ if input.kind(index) != Kind::Name => None,
        Kind::Struct | Kind::Class | Kind::Enum => Some(Meaning::Type),
        Kind::Name if input.word(index - 1) == "type" => Some(Meaning::Type),
        Kind::Const => Some(Meaning::Constant),
        Kind::Let => Some(Meaning::Variable),
        _ => None,
    }
}

/// Whether the `<` at `index` follows the name of something being declared or extended.
fn declares_generics(input: &Input, index: usize) -> bool {
    use Kind::*;
    input.before(index) == Name && matches!(input.before(index - 1), Fun | Struct | Class | Enum | Extend)
}
