//! Any bytes give a module or an error of the user's, never one of ours.
#![no_main]

use dreamc_diagnostics::{Code, has_errors};
use dreamc_driver::{Input, NoImports, Options, compile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let root = Input { name: "main.dream".into(), identity: "main.dream".into(), bytes: bytes.into() };
    let compilation = compile(root, &NoImports, &Options::default());
    let shown = compilation.render_diagnostics(false);
    assert_eq!(compilation.module.is_none(), has_errors(&compilation.diagnostics), "{shown}");
    assert!(compilation.diagnostics.iter().all(|diagnostic| diagnostic.code != Code::INTERNAL), "{shown}");
});
