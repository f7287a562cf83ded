//! Tokens are whole characters, in order.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut end = 0;
    for token in dreamc_syntax::lex(dreamc_diagnostics::FileId(0), text).0 {
        assert!(end <= token.span.start && text.get(token.span.range()).is_some(), "{token:?}");
        end = token.span.end;
    }
});
