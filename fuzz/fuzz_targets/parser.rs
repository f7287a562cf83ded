//! Any text parses, labels lie in the text, and a tree has error nodes only if there is an error.
#![no_main]

use dreamc_diagnostics::{FileId, Origin, has_errors};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (tree, diagnostics) = dreamc_parser::parse(FileId(0), text, Origin::User);
    for label in diagnostics.iter().flat_map(|diagnostic| &diagnostic.labels) {
        assert!(text.get(label.span.range()).is_some(), "{label:?}");
    }
    assert!(
        has_errors(&diagnostics) || text.contains("Error") || !format!("{tree:?}").contains("kind: Error")
    );
});
