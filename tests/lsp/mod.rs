//! `dreamc lsp`, over standard input and output.

mod capabilities;
mod client;
mod completion;
mod diagnostics;
mod fixes;
mod navigation;
mod protocol;

use serde_json::Value;

#[test]
fn the_grammar_for_highlighting_has_every_keyword() {
    let grammar: Value =
        serde_json::from_str(include_str!("../../editors/vscode/dream.tmLanguage.json")).unwrap();
    let patterns = grammar["repository"]["keywords"]["patterns"].to_string().replace("\\\\b", " ");
    for keyword in dreamc_syntax::KEYWORDS {
        assert!(patterns.split(|c: char| !c.is_alphanumeric()).any(|word| word == keyword), "{keyword}");
        assert!(dreamc_syntax::lex(Default::default(), keyword).0[0].kind.is_keyword(), "{keyword}");
    }
}
