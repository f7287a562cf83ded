//! Completion, nearly always of code that does not parse yet.

use super::client::Client;
use super::navigation::PROGRAM;

const BALL: [&str; 5] = ["centre", "radius", "scaled", "volume", "to_string"];

/// The program, with `line` typed in the middle of `main`.
fn with_line(line: &str) -> String {
    PROGRAM.replace("    let pair =", &format!("    {line}\n    let pair ="))
}

#[test]
fn members_of_a_value_in_any_unfinished_statement() {
    let mut client = Client::new();
    for line in [
        "ball.‸",
        "ball.ra‸",
        "ball.in‸",
        "ball.‸radius;",
        "let é = \"😀\" + ball.scaled(2).‸",
        "if size > 0 && ball.‸",
        "for (let i in 0..ball.‸",
        "twice(1, [ball.‸",
        "nothing(ref ball.‸)",
        "let x = size > 0 ? ball.‸",
        "System.println($\"{ball.‸}\");",
        "System.println($\"é {ball.‸",
        "Some(ball).map(it => it.‸",
        "let x = switch (Shape.Dot) { Round(it) => it.‸ }",
    ] {
        assert_eq!(client.labels(&with_line(line)), BALL, "{line}");
    }
    let cut = &PROGRAM[..PROGRAM.find("ball.volume").unwrap()];
    assert_eq!(client.labels(&format!("{cut}ball.‸")), BALL);
}

#[test]
fn members_of_types_and_of_built_in_things() {
    let mut client = Client::new();
    let cases: [(&str, &[&str]); 9] = [
        ("Ball.‸", &["unit"]),
        ("Shape.‸", &["Dot", "Round"]),
        ("GpuDiff.‸", &["backward", "detach", "forward"]),
        ("GpuShaders.‸", &["fill", "backends"]),
        ("GpuShaders.fill.‸", &["dispatch", "encode", "enqueue"]),
        ("(1, 2).‸", &["0", "1", "to_string"]),
        ("main().‸", &["await", "to_string"]),
        ("switch (Shape.Dot) { Shape.‸ }", &["Dot", "Round"]),
        ("switch (1) { case Shape.‸ }", &["Dot", "Round"]),
    ];
    for (line, wanted) in cases {
        assert_eq!(client.labels(&with_line(line)), wanted, "{line}");
    }
    for line in ["unknown.‸", "let x = 1.‸", "// ball.‸", "\"ball.‸\"", "let ‸"] {
        assert_eq!(client.labels(&with_line(line)), [""; 0], "{line}");
    }
    let inside = client.labels(&PROGRAM.replace("this.centre,", "this.‸"));
    assert!(inside.contains(&"hidden".into()), "{inside:?}");
    let generic = client.ask("completion", &PROGRAM.replace("list.push(copy[0]);", "list.‸"));
    let push = generic.as_array().unwrap().iter().find(|item| item["label"] == "push").unwrap();
    assert!(push["detail"].as_str().unwrap().starts_with("public fun push(") && push["kind"] == 2, "{push}");
}

#[test]
fn names_in_sight() {
    let mut client = Client::new();
    let cases: [(String, &[&str], &[&str]); 5] = [
        (
            with_line("let x = t‸"),
            &["ball", "text", "twice", "GpuMath", "None", "switch"],
            &["pair", "inner", "raw_abs"],
        ),
        (with_line("let x: ‸"), &["Ball", "float", "GpuBuffer"], &["ball", "twice"]),
        (with_line("switch (Shape.Dot) { ‸ }"), &["Round", "Dot"], &["ball"]),
        ("import system.‸".into(), &["gpu", "collections"], &["system"]),
        ("@‸\nfun f() {}".into(), &["compute", "differentiable"], &["intrinsic"]),
    ];
    for (marked, present, absent) in cases {
        let labels = client.labels(&marked);
        let has = |name: &&str| labels.iter().any(|label| label == name);
        assert!(present.iter().all(has) && !absent.iter().any(has), "{present:?} {absent:?} {labels:?}");
    }
}
