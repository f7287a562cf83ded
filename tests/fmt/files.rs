//! What the command reads and writes.

use crate::support::{Output, Scratch, dreamc, repository};
use std::fs;

const UNTIDY: &str = "// é😀\nfun main(){\nlet s=\"é\";}";
const TIDY: &str = "// é😀\nfun main() {\n    let s = \"é\";\n}\n";

fn text(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

#[test]
fn the_library_and_the_examples_are_formatted() {
    Output::of(dreamc().current_dir(repository("")).args(["fmt", "--check", "stdlib", "examples"])).success();
}

#[test]
fn folders_are_searched_and_check_changes_nothing() {
    let scratch = Scratch::with_main(TIDY);
    let (sources, others) = (["b.dream", "deep/er/a.dream"], ["notes.txt", ".hidden/c.dream"]);
    sources.iter().chain(&others).for_each(|name| scratch.write(name, UNTIDY));
    let output = scratch.dreamc(&["fmt", "--check"]);
    let listed = output.stdout.replace('\\', "/");
    assert_eq!(
        (output.status, &*listed),
        (1, "b.dream:2: not formatted\ndeep/er/a.dream:2: not formatted\n")
    );
    assert_eq!(sources.map(|name| text(&scratch, name)), [UNTIDY; 2]);

    let written = || fs::metadata(scratch.path("main.dream")).unwrap().modified().unwrap();
    let before = written();
    assert_eq!(scratch.dreamc(&["fmt"]).success(), "");
    assert_eq!(sources.map(|name| text(&scratch, name)), [TIDY; 2]);
    assert_eq!(others.map(|name| text(&scratch, name)), [UNTIDY; 2]);
    assert_eq!(written(), before);
    assert_eq!(scratch.dreamc(&["fmt", "--check", "."]).success(), "");
    assert_eq!(scratch.path("deep/er").read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_with_errors_is_untouched_and_the_others_are_formatted() {
    let scratch = Scratch::with_main(UNTIDY);
    let broken: [(&str, &[u8]); 2] = [("a.dream", b"fun  f( {\r\n"), ("b.dream", b"let  a=1; // \xe9\n")];
    broken.iter().for_each(|(name, bytes)| scratch.write(name, bytes));
    let errors = scratch.dreamc(&["fmt", "a.dream", "absent.dream", "b.dream", "main.dream"]).failure();
    for wanted in ["a.dream:1:", "cannot read `absent.dream`", "`b.dream` is not valid UTF-8"] {
        assert!(errors.contains(wanted), "{errors}");
    }
    broken.iter().for_each(|(name, bytes)| assert_eq!(fs::read(scratch.path(name)).unwrap(), *bytes));
    assert_eq!(text(&scratch, "main.dream"), TIDY);
}

#[test]
fn encodings_and_line_endings_stay() {
    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for encode in encodings {
        let scratch = Scratch::with_main(encode(UNTIDY));
        scratch.dreamc(&["fmt", "main.dream"]).success();
        assert_eq!(fs::read(scratch.path("main.dream")).unwrap(), encode(TIDY));
        scratch.dreamc(&["fmt", "--check"]).success();
    }
}

#[test]
fn standard_input() {
    let scratch = Scratch::with_main(UNTIDY);
    let input = fs::File::open(scratch.path("main.dream")).unwrap();
    assert_eq!(Output::of(scratch.command().args(["fmt", "-"]).stdin(input)).success(), TIDY);
    assert_eq!(text(&scratch, "main.dream"), UNTIDY);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let scratch = Scratch::with_main(UNTIDY);
    let main = scratch.path("main.dream");
    symlink(&main, scratch.path("link.dream")).unwrap();
    symlink(scratch.path(""), scratch.path("loop")).unwrap();
    fs::set_permissions(&main, fs::Permissions::from_mode(0o444)).unwrap();
    assert!(scratch.dreamc(&["fmt"]).failure().contains("permission is denied"));
    assert_eq!(text(&scratch, "main.dream"), UNTIDY);

    fs::set_permissions(&main, fs::Permissions::from_mode(0o754)).unwrap();
    scratch.dreamc(&["fmt", "link.dream"]).success();
    assert!(scratch.path("link.dream").is_symlink());
    assert_eq!(
        (text(&scratch, "main.dream"), main.metadata().unwrap().permissions().mode() & 0o777),
        (TIDY.into(), 0o754)
    );
}
