//! Files as editors save them, and imports.

use crate::support::Scratch;
use insta::assert_snapshot;

const PROGRAM: &str =
    "// Größe, 大小, 😀\nimport system;\n\nfun main(): void {\n\tSystem.println(\"größe 大小 😀\");\n}\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn spellings(text: &str) -> Vec<Vec<u8>> {
    let windows = text.replace('\n', "\r\n");
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        format!("\u{feff}{windows}").into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ]
}

#[test]
fn every_spelling_gives_the_same_output() {
    for bytes in spellings(PROGRAM) {
        let scratch = Scratch::empty();
        scratch.write("мой проект/大小.dream", bytes);
        assert_eq!(scratch.dreamc(&["run", "мой проект/大小.dream"]).success(), "größe 大小 😀\n");
    }
}

#[test]
fn every_spelling_gives_the_same_error() {
    let check = |bytes| Scratch::with_main(bytes).dreamc(&["check", "main.dream"]).failure();
    let errors: Vec<_> = spellings(&PROGRAM.replace("\");", "\" 1);")).into_iter().map(check).collect();
    assert!(errors[0].contains("main.dream:5:30"), "{}", errors[0]);
    assert!(errors.iter().all(|error| *error == errors[0]), "{errors:#?}");
}

#[test]
fn other_encodings() {
    let unmarked = &utf16("fun", u16::to_le_bytes)[2..];
    let cut_short = &utf16("fun", u16::to_le_bytes)[..7];
    let inputs: [&[u8]; 3] = [b"// Latin-1\n// gr\xf6\xdfe\n", unmarked, cut_short];
    assert_snapshot!(
        inputs.map(|bytes| Scratch::with_main(bytes).dreamc(&["check", "main.dream"]).failure()).concat()
    );
}

#[test]
fn imports_are_relative_to_the_importer_and_loaded_once() {
    let scratch = Scratch::empty();
    scratch.write(
        "app/main.dream",
        "import system; import shapes.square; import shapes.unit;
         fun main(): void { System.println(area(3) + one()); }",
    );
    scratch.write(
        "app/shapes/square.dream",
        "import unit; public fun area(side: int): int { return side * side * one(); }",
    );
    scratch.write("app/shapes/unit.dream", "public fun one(): int { return 1; }");
    assert_eq!(scratch.dreamc(&["run", "app/main.dream"]).success(), "10\n");
}

#[test]
fn imports_that_fail() {
    let scratch = Scratch::with_main("import system.graphics;\nimport absent.file;\nimport first;\n");
    scratch.write("first.dream", "import second;\n");
    scratch.write("second.dream", "import first;\nimport second;\n");
    assert_snapshot!(scratch.dreamc(&["check", "main.dream"]).failure());
}

#[test]
fn the_library_parses_without_a_warning() {
    for file in dreamc_stdlib::FILES {
        let mut sources = dreamc_diagnostics::Sources::default();
        let origin = dreamc_diagnostics::Origin::Library;
        let id = sources.add(file.path.to_owned(), file.text.to_owned(), origin);
        let (_, found) = dreamc_parser::parse(id, file.text, origin);
        assert_eq!(found.iter().map(|it| it.render(&sources, false)).collect::<String>(), "");
    }
}
