//! Which attributes exist, and where each may stand.

use crate::checker::{Checker, counted, error, suggesting};
use crate::codes;
use dreamc_syntax::ast::{Attribute, ExprKind, Literal};
use dreamc_syntax::foreign::{Place, spelling};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    Module,
    Type,
    Field,
    Function,
    Parameter,
}

/// Each name, with where it may stand and its least and greatest number of arguments.
const KNOWN: &[(&str, &[Position], usize, usize)] = &[
    ("compute", &[Position::Function], 1, 3),
    ("export", &[Position::Function], 0, 0),
    ("gpu", &[Position::Function], 0, 0),
    ("gpu_targets", &[Position::Function, Position::Module], 1, 6),
    ("coop_emulate", &[Position::Function], 0, 0),
    ("differentiable", &[Position::Function], 0, 0),
    ("custom_derivative", &[Position::Function], 1, 1),
    ("custom_forward", &[Position::Function], 1, 1),
    ("test", &[Position::Function], 0, 0),
    ("timeout", &[Position::Function], 1, 1),
    ("inline", &[Position::Function], 0, 0),
    ("readonly", &[Position::Parameter], 0, 0),
    ("no_diff", &[Position::Parameter], 0, 0),
    ("coop_shape", &[Position::Parameter, Position::Field], 1, 2),
];

/// Attributes that mean nothing without another.
const COMPANIONS: &[(&str, &str)] = &[
    ("custom_derivative", "differentiable"),
    ("custom_forward", "differentiable"),
    ("timeout", "test"),
    ("gpu_targets", "compute"),
    ("coop_emulate", "compute"),
];

/// Those that the user may write.
pub fn attribute_names() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|known| known.0)
}

pub(crate) fn attribute<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|attribute| attribute.name.text == name)
}

pub(crate) fn has_attribute(attributes: &[Attribute], name: &str) -> bool {
    attribute(attributes, name).is_some()
}

/// The string of `@name("string")`.
pub(crate) fn text_argument<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a str> {
    match &attribute(attributes, name)?.arguments.first()?.kind {
        ExprKind::Literal(Literal::String(text)) => Some(text),
        _ => None,
    }
}

impl Checker<'_> {
    /// For the user's code; the library has attributes of its own.
    pub(super) fn check_attributes(&mut self, attributes: &[Attribute], position: Position) {
        for written in attributes {
            let (name, span) = (written.name.text.as_str(), written.span);
            let Some(&(_, positions, least, most)) = KNOWN.iter().find(|known| known.0 == name) else {
                let diagnostic =
                    error(codes::UNKNOWN_ATTRIBUTE, format!("unknown attribute `@{name}`"), span, "unknown");
                let known: Vec<_> = attribute_names().map(|known| format!("@{known}")).collect();
                let word = format!("@{name}");
                self.report(
                    match spelling(Place::Attribute, &word).or_else(|| spelling(Place::Declaration, name)) {
                        Some(own) => diagnostic.help(own.help()),
                        None => suggesting(diagnostic, &word, known.iter().map(String::as_str)),
                    },
                );
                continue;
            };
            let lacking = COMPANIONS.iter().find(|&&(dependent, needed)| {
                position == Position::Function && dependent == name && !has_attribute(attributes, needed)
            });
            let (message, label) = if !positions.contains(&position) {
                let place = if positions[0] == Position::Parameter { "a parameter" } else { "a function" };
                (format!("`@{name}` belongs on {place}"), "not allowed here".into())
            } else if !(least..=most).contains(&written.arguments.len()) {
                let range = if least == most { String::new() } else { format!("{least} to ") };
                (
                    format!("`@{name}` takes {range}{}", counted(most, "argument")),
                    format!("{} given", written.arguments.len()),
                )
            } else if let Some((_, needed)) = lacking {
                (format!("`@{name}` needs `@{needed}` too"), format!("this function has no `@{needed}`"))
            } else if attribute(attributes, name).is_some_and(|first| first.span != span) {
                (format!("`@{name}` is given twice"), "remove this one".into())
            } else {
                continue;
            };
            self.report(error(codes::BAD_ATTRIBUTE, message, span, label));
        }
    }
}
