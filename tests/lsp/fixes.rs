//! Quick fixes.

use super::client::{CURSOR, Client, edited, position};
use serde_json::{Value, json};

const URI: &str = "untitled:a";

fn actions(client: &mut Client, marked: &str, context: Value) -> Vec<Value> {
    client.open(URI, &marked.replace(CURSOR, ""));
    let at = position(marked, marked.find(CURSOR).unwrap());
    let params =
        json!({ "textDocument": { "uri": URI }, "range": { "start": at, "end": at }, "context": context });
    client.request("textDocument/codeAction", params).as_array().unwrap().clone()
}

#[test]
fn each_fix_gives_a_program_without_errors() {
    let mut client = Client::new();
    let program = |body: &str| format!("// é\r\nfun f(i: int, n: int) {{ /*😀*/ {body} }}");
    let cases: [(&str, &[&str]); 6] = [
        ("i = i / ‸n % n;", &["i = (i / n) % n;", "i = i / (n % n);"]),
        ("i = ‸i << 8 | n + 1 & 3;", &["i = (i << 8) | (n + 1) & 3;", "i = i << (8 | n) + (1 & 3);"]),
        ("for (let k in 3..‸0) i += k;", &["for (let k = 3; k > 0; k--) i += k;"]),
        ("for (let k: int in ‸n - 1..-1) {}", &["for (let k: int = n - 1; k > -1; k--) {}"]),
        ("‸i = 1; i = i / n % n;", &[]),
        ("i = (i / ‸n) % n;", &[]),
    ];
    for (body, wanted) in cases {
        let text = program(body).replace(CURSOR, "");
        let offered = actions(&mut client, &program(body), json!({ "diagnostics": [] }));
        let fixed: Vec<_> =
            offered.iter().map(|action| edited(&text, &action["edit"]["changes"][URI])).collect();
        assert_eq!(fixed, Vec::from_iter(wanted.iter().map(|body| program(body))));
        fixed.iter().for_each(|text| crate::support::assert_accepted(text));
    }
}

#[test]
fn a_fix_names_its_diagnostic_and_its_kind() {
    let (mut client, marked) = (Client::new(), "fun f(a: int): int { return a * ‸7 % 4; }");
    assert!(actions(&mut client, marked, json!({ "diagnostics": [], "only": ["refactor"] })).is_empty());
    let shown = client.diagnostics(URI);
    assert!(shown[0]["message"].as_str().unwrap().contains("`a * (7 % 4)`"));
    let action = &actions(&mut client, marked, json!({ "diagnostics": shown, "only": ["quickfix"] }))[0];
    assert_eq!(action["title"], "Rewrite as C and other shader languages read it: `(a * 7) % 4`");
    assert_eq!((&action["kind"], &action["diagnostics"]), (&json!("quickfix"), &json!(shown)));
}

#[test]
fn an_editor_that_takes_only_commands() {
    let (mut client, server) = Client::declaring(json!({ "workspace": { "applyEdit": true } }));
    let command = &actions(&mut client, "let a = 1; let b = a ‸+ 1 & 3;", json!({ "diagnostics": [] }))[0];
    assert_eq!(server["executeCommandProvider"]["commands"], json!([command["command"]]));
    client.request("workspace/executeCommand", command.clone());
    let asked = client.wait_for(|message| message["method"] == "workspace/applyEdit");
    let fixed = edited("let a = 1; let b = a + 1 & 3;", &asked["params"]["edit"]["changes"][URI]);
    assert_eq!(fixed, "let a = 1; let b = (a + 1) & 3;");
}
