//! The device code that kernels call. A file gets only the definitions that it names.

use rustc_hash::FxHashSet;

/// Each definition follows a line `//: NAME`, and those that it names itself, always as `dream::NAME`.
const FILES: &[&str] = &[
    include_str!("library/half.cuh"),
    include_str!("library/arithmetic.cuh"),
    include_str!("library/memory.cuh"),
    include_str!("library/subgroup.cuh"),
    include_str!("library/tile.cuh"),
    include_str!("library/stream.cuh"),
];

/// The namespace `dream`, with all that `code` needs of it.
pub(crate) fn needed_by(code: &str) -> String {
    let mut wanted: FxHashSet<&str> = named_in(code).collect();
    let definitions = FILES.iter().flat_map(|file| file.split("//: ").skip(1));
    let definitions: Vec<_> = definitions.filter_map(|definition| definition.split_once('\n')).collect();
    let mut kept = Vec::new();
    for (name, text) in definitions.into_iter().rev() {
        if wanted.contains(name.trim()) {
            wanted.extend(named_in(text));
            kept.push(text.trim());
        }
    }
    if kept.is_empty() {
        return String::new();
    }
    kept.reverse();
    format!("namespace dream {{\n\n{}\n\n}}  // namespace dream\n\n", kept.join("\n\n"))
}

fn named_in(code: &str) -> impl Iterator<Item = &str> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    code.split("dream::").skip(1).filter_map(move |rest| rest.split(ends_name).next())
}
