//! Names the library module that a program lacks, when it uses something from there.

use dreamc_diagnostics::{Diagnostic, FileId, Origin, Sources, Span};
use dreamc_sema::codes::{UNKNOWN_MEMBER, UNKNOWN_NAME, UNKNOWN_TYPE};
use dreamc_syntax::ast::{Item, ItemKind, MemberKind, TypeKind, Visibility};
use rustc_hash::FxHashMap;

/// If `error` is about a name that an import would give, makes that its help.
pub(crate) fn suggest_import(
    error: &mut Diagnostic,
    lacking_types: &FxHashMap<Span, String>,
    sources: &Sources,
) {
    let is_about_a_name = [UNKNOWN_NAME, UNKNOWN_TYPE, UNKNOWN_MEMBER].contains(&error.code);
    let Some(span) = error.span().filter(|_| is_about_a_name) else { return };
    let name = sources.text(span);
    let is_loaded =
        |path: &str| sources.files().any(|(_, file)| file.origin == Origin::Library && file.name == path);
    let mut candidates =
        dreamc_stdlib::FILES.iter().filter(|file| file.text.contains(name) && !is_loaded(file.path));
    let home = candidates.find(|file| {
        let (tree, _) = dreamc_parser::parse(FileId(0), file.text, Origin::Library);
        tree.items.iter().any(|item| match error.code {
            UNKNOWN_MEMBER => lacking_types.get(&span).is_some_and(|owner| adds_member(item, owner, name)),
            _ => declares(item, name),
        })
    });
    if let Some(home) = home {
        error.help = Some(format!("add `import {};`", home.module));
    }
}

fn declares(item: &Item, name: &str) -> bool {
    let declared = match &item.kind {
        ItemKind::Function(function) => &function.name,
        ItemKind::Struct(record) | ItemKind::Class(record) => &record.name,
        ItemKind::Enum(declaration) => &declaration.name,
        ItemKind::Alias(alias) => &alias.name,
        ItemKind::Global(_) | ItemKind::Extend(_) | ItemKind::Error => return false,
    };
    declared.text == name && item.modifiers.visibility == Visibility::Public
}

/// Whether `item` gives such a member to the type named `owner`.
fn adds_member(item: &Item, owner: &str, name: &str) -> bool {
    let ItemKind::Extend(extend) = &item.kind else { return false };
    let TypeKind::Named { name: extended, .. } = &extend.target.kind else { return false };
    extended.text == owner
        && extend.members.iter().any(|member| {
            matches!(&member.kind, MemberKind::Function(_, function) if function.name.text == name)
                && member.modifiers.visibility == Visibility::Public
        })
}
