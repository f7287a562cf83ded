//! Every member of the host library, with an expected value.

mod reference;

use crate::files::is_for_files;
use crate::support::{Output, Scratch, dream_files, for_each, repository};
use std::fs::File;

const SYSTEM: &str = r#"
fun main(): void {
    System.print(System.args.join("|"));
    System.print(1.5f);
    System.println();
    System.println($"{System.env("GREETING").unwrap()} {System.env("ABSENT").is_none()}");
    System.println(System.env_or("ABSENT", "fallback") + System.env_or("GREETING", "unused"));
    System.println($"[{System.read_line()}] [{System.read_line()}] [{System.read_line()}]");
    if System.args.length == 0 {
        System.panic("no arguments");
    }
    System.exit(7);
    System.println("unreached");
}
"#;

const FAILING: &str = r#"
import system.testing;

@test fun a() { Assert.eq("x", "y"); }
@test fun b() { Assert.ne(2, 2); }
@test fun c() { Assert.is_true(false); }
@test fun d() { Assert.is_false(true); }
@test fun e() { Assert.approx(1.0, 1.5, 0.25); }
@test fun f() { Assert.approx(Math.sqrt(-1.0), 1.0, 100.0); }
@test fun g() { Assert.fail("by choice"); }
@test fun h() { Assert.ne(2, 3); }
"#;

#[test]
fn members_give_the_expected_values() {
    for_each(dream_files("tests/library"), |source| {
        let report = Scratch::with_main(source).dreamc(&["test", "main.dream"]).success();
        assert!(report.ends_with(&format!("\n{} passed, 0 failed\n", source.matches("@test").count())));
    });
}

#[test]
fn system_reaches_the_process() {
    let scratch = Scratch::with_main(SYSTEM);
    scratch.write("input", "first\r\nläst");
    let mut command = scratch.command();
    command.args(["run", "main.dream", "--", "-a", "b c"]).env("GREETING", "héllo").env_remove("ABSENT");
    let output = Output::of(command.stdin(File::open(scratch.path("input")).unwrap()));
    assert_eq!(
        output.stdout, "-a|b c1.5\nhéllo true\nfallbackhéllo\n[first] [läst] []\n",
        "{}",
        output.stderr
    );
    assert_eq!(output.status, 7);
}

#[test]
fn assertions_fail_with_their_values() {
    let output = Scratch::with_main(FAILING).dreamc(&["test", "main.dream"]);
    assert!(output.stdout.ends_with("1 passed, 7 failed\n"), "{}", output.stdout);
    insta::assert_snapshot!(output.failure());
}

/// A new member needs a test and a line in the manual.
#[test]
fn no_member_is_left_out() {
    let tests: String = dream_files("tests/library").into_iter().map(|(_, text)| text).collect();
    let is_host = |path: &str| {
        !["gpu", "fit", "intrinsics", "onnx", "option", "result"].iter().any(|part| path.contains(part))
            && !is_for_files(path)
    };
    let members = covered_members(is_host, &(tests + SYSTEM + FAILING), "docs/library.md");
    assert!(members > 150, "only {members} members were found");
}

/// Counts the public members in some of the library's files. Each must be in `tests` and on `page`.
pub fn covered_members(chooses: impl Fn(&str) -> bool, tests: &str, page: &str) -> usize {
    let manual = std::fs::read_to_string(repository(page)).unwrap();
    let files = dreamc_stdlib::FILES.iter().filter(|file| chooses(file.path));
    let mut members = 0;
    for line in files.flat_map(|file| file.text.lines()).filter(|line| line.starts_with("    ")) {
        let words: Vec<&str> = line.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let named = words.windows(2).find(|pair| ["fun", "get", "const"].contains(&pair[0]));
        if let Some(&[_, name]) =
            named.filter(|pair| words.contains(&"public") && !["this", "to_string"].contains(&pair[1]))
        {
            assert!(tests.contains(&format!(".{name}")), "no test uses `{name}`");
            assert!(
                manual.contains(&format!("`{name}")) || manual.contains(&format!(".{name}")),
                "no word on `{name}`"
            );
            members += 1;
        }
    }
    members
}
