//! Names the library module that a program lacks, when it uses something from there.

use dreamc_diagnostics::{Diagnostic, FileId, Origin, Sources};
use dreamc_sema::codes::{UNKNOWN_MEMBER, UNKNOWN_NAME, UNKNOWN_TYPE};
use dreamc_syntax::ast::{Item, ItemKind, MemberKind, TypeKind, Visibility};

/// If `error` is about a name that an import would give, makes that its help.
pub(crate) fn suggest_import(error: &mut Diagnostic, sources: &Sources) {
    let is_about_a_name = [UNKNOWN_NAME, UNKNOWN_TYPE, UNKNOWN_MEMBER].contains(&error.code);
    let Some(name) = error.span().filter(|_| is_about_a_name).map(|span| sources.text(span)) else { return };
    let is_loaded =
        |path: &str| sources.files().any(|(_, file)| file.origin == Origin::Library && file.name == path);
    let mut candidates =
        dreamc_stdlib::FILES.iter().filter(|file| file.text.contains(name) && !is_loaded(file.path));
    let home = candidates.find(|file| {
        let (tree, _) = dreamc_parser::parse(FileId(0), file.text, Origin::Library);
        tree.items.iter().any(|item| match error.code {
            UNKNOWN_MEMBER => adds_member(item, name, &error.message),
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

/// Whether `item` gives such a member to the type that `message` starts with.
fn adds_member(item: &Item, name: &str, message: &str) -> bool {
    let ItemKind::Extend(extend) = &item.kind else { return false };
    let TypeKind::Named { name: owner, .. } = &extend.target.kind else { return false };
    message.split(['`', '<']).nth(1) == Some(&owner.text)
        && extend.members.iter().any(|member| {
            matches!(&member.kind, MemberKind::Function(_, function) if function.name.text == name)
                && member.modifiers.visibility == Visibility::Public
        })
}
