//! A file's declarations, as they are written.

use dreamc_diagnostics::Span;
use dreamc_syntax::ast::{self, ItemKind, MemberKind, PatternKind, Role};
use lsp_types::SymbolKind;

pub struct Declaration<'a> {
    pub name: &'a ast::Name,
    pub kind: SymbolKind,
    /// With its attributes and its body.
    pub whole: Span,
    /// From after its attributes up to its body.
    pub heading: Span,
    pub attributes: &'a [ast::Attribute],
    pub generics: &'a [ast::Generic],
    pub members: Vec<Declaration<'a>>,
}

impl<'a> Declaration<'a> {
    fn new(name: &'a ast::Name, kind: SymbolKind, whole: Span, attributes: &'a [ast::Attribute]) -> Self {
        let heading = Span { start: attributes.last().map_or(whole.start, |last| last.span.end), ..whole };
        Self { name, kind, whole, heading, attributes, generics: &[], members: Vec::new() }
    }

    fn with_function(mut self, function: &'a ast::Function) -> Self {
        self.heading.end = function.body.as_ref().map_or(self.whole.end, |body| body.span.start);
        Self { generics: &function.generics, ..self }
    }
}

pub fn outline(file: &ast::File) -> Vec<Declaration<'_>> {
    file.items.iter().flat_map(item).collect()
}

/// Each declaration, and then its members.
pub fn flattened<'o, 'a>(outline: &'o [Declaration<'a>]) -> impl Iterator<Item = &'o Declaration<'a>> {
    outline.iter().flat_map(|declaration| [declaration].into_iter().chain(&declaration.members))
}

fn item(item: &ast::Item) -> Vec<Declaration<'_>> {
    let named = |name, kind| Declaration::new(name, kind, item.span, &item.attributes);
    vec![match &item.kind {
        ItemKind::Function(function) => named(&function.name, SymbolKind::FUNCTION).with_function(function),
        ItemKind::Global(binding) => {
            let kind = if binding.is_const { SymbolKind::CONSTANT } else { SymbolKind::VARIABLE };
            return names(&binding.pattern).into_iter().map(|name| named(name, kind)).collect();
        }
        ItemKind::Struct(record) | ItemKind::Class(record) => {
            let kind =
                if matches!(item.kind, ItemKind::Class(_)) { SymbolKind::CLASS } else { SymbolKind::STRUCT };
            let header = record.header.iter().flatten();
            let fields =
                header.map(|it| Declaration::new(&it.name, SymbolKind::FIELD, it.span, &it.attributes));
            let members = fields.chain(members(&record.members)).collect();
            Declaration { generics: &record.generics, members, ..named(&record.name, kind) }
        }
        ItemKind::Enum(declared) => {
            let variants = declared.variants.iter();
            let variants =
                variants.map(|it| Declaration::new(&it.name, SymbolKind::ENUM_MEMBER, it.span, &[]));
            let members = variants.chain(members(&declared.members)).collect();
            Declaration { generics: &declared.generics, members, ..named(&declared.name, SymbolKind::ENUM) }
        }
        ItemKind::Alias(alias) => {
            Declaration { generics: &alias.generics, ..named(&alias.name, SymbolKind::CLASS) }
        }
        ItemKind::Extend(extend) => return members(&extend.members).collect(),
        ItemKind::Error => return Vec::new(),
    }]
}

fn members(members: &[ast::Member]) -> impl Iterator<Item = Declaration<'_>> {
    members.iter().filter_map(|member| {
        let named = |name, kind| Declaration::new(name, kind, member.span, &member.attributes);
        Some(match &member.kind {
            MemberKind::Field(field) if field.is_const => named(&field.name, SymbolKind::CONSTANT),
            MemberKind::Field(field) => named(&field.name, SymbolKind::FIELD),
            MemberKind::Function(role, function) => {
                let kind = match role {
                    Role::Method => SymbolKind::METHOD,
                    Role::Constructor => SymbolKind::CONSTRUCTOR,
                    Role::Getter | Role::Setter => SymbolKind::PROPERTY,
                    _ => SymbolKind::OPERATOR,
                };
                named(&function.name, kind).with_function(function)
            }
            MemberKind::Error => return None,
        })
    })
}

fn names(pattern: &ast::Pattern) -> Vec<&ast::Name> {
    match &pattern.kind {
        PatternKind::Name(name) => vec![name],
        PatternKind::Tuple(parts) => parts.iter().flat_map(names).collect(),
        _ => Vec::new(),
    }
}
