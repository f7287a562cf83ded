//! The manual covers every public name of the library.
//!
//! A name is covered if it stands between backticks, outside of the examples, on a page that names its type in
//! the same way or in a heading.

use crate::support::repository;
use dreamc_diagnostics::{FileId, Origin};
use dreamc_syntax::ast::{Item, ItemKind, Member, MemberKind, Role, TypeKind, Visibility};
use std::collections::HashSet;

/// A name, with the type that it belongs to.
type Name = (Option<String>, String);

fn quoted_words(page: &str) -> HashSet<String> {
    let quoted = page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
    let headings = page.lines().filter(|line| line.starts_with('#'));
    quoted
        .chain(headings)
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'))
        .map(str::to_owned)
        .collect()
}

fn public_member(member: &Member) -> Option<&str> {
    let name = match &member.kind {
        MemberKind::Field(field) => &field.name,
        MemberKind::Function(Role::Method | Role::Getter | Role::Setter, function) => &function.name,
        _ => return None,
    };
    // Every value has a text, which the language's page says once for all.
    (member.modifiers.visibility == Visibility::Public && name.text != "to_string").then_some(&name.text)
}

fn public_names(item: &Item, text: &str) -> Vec<Name> {
    let (name, members, parts): (_, &[Member], Vec<_>) = match &item.kind {
        ItemKind::Struct(record) | ItemKind::Class(record) => {
            let fields = record.header.iter().flatten().map(|field| &field.name);
            (record.name.text.clone(), &record.members, fields.collect())
        }
        ItemKind::Enum(it) => {
            (it.name.text.clone(), &it.members, it.variants.iter().map(|it| &it.name).collect())
        }
        ItemKind::Extend(extend) => {
            let owner = match &extend.target.kind {
                // The manual speaks of numbers and strings in plain words.
                TypeKind::Named { name, .. } if name.text.starts_with(char::is_uppercase) => {
                    Some(name.text.clone())
                }
                _ => None,
            };
            let names = extend.members.iter().filter_map(public_member);
            return names.map(|name| (owner.clone(), name.to_owned())).collect();
        }
        ItemKind::Function(function) => (function.name.text.clone(), &[], Vec::new()),
        ItemKind::Alias(alias) => (alias.name.text.clone(), &[], Vec::new()),
        ItemKind::Global(global) => (text[global.pattern.span.range()].to_owned(), &[], Vec::new()),
        ItemKind::Error => unreachable!("the library parses"),
    };
    if item.modifiers.visibility != Visibility::Public {
        return Vec::new();
    }
    let parts = members.iter().filter_map(public_member).chain(parts.iter().map(|part| part.text.as_str()));
    parts.map(|part| (Some(name.clone()), part.to_owned())).chain([(None, name.clone())]).collect()
}

#[test]
fn every_public_name_is_in_the_manual() {
    let paths = repository("docs").read_dir().expect("the manual exists").map(|entry| entry.unwrap().path());
    let pages: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| quoted_words(&std::fs::read_to_string(path).expect("the page is text")))
        .collect();
    let names: Vec<Name> = (dreamc_stdlib::FILES.iter())
        .flat_map(|file| {
            let (tree, _) = dreamc_parser::parse(FileId(0), file.text, Origin::Library);
            tree.items.iter().flat_map(|item| public_names(item, file.text)).collect::<Vec<_>>()
        })
        .collect();
    assert!(names.contains(&(Some("GpuOptimizer".into()), "adam".into())), "members are found");
    let is_covered = |(owner, name): &&Name| {
        pages
            .iter()
            .any(|page| page.contains(name) && owner.as_ref().is_none_or(|owner| page.contains(owner)))
    };
    let missing: Vec<_> = (names.iter().filter(|name| !is_covered(name)))
        .map(|(owner, name)| owner.iter().chain([name]).cloned().collect::<Vec<_>>().join("."))
        .collect();
    assert!(missing.is_empty(), "no page in docs/ covers {}", missing.join(", "));
}
