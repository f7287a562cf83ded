//! Diagnostics as the text changes.

use super::client::{Client, position, slice};
use serde_json::{Value, json};

/// The code of each diagnostic, and the text that it points at.
fn summary<'a>(diagnostics: &[Value], text: &'a str) -> Vec<(String, &'a str)> {
    diagnostics
        .iter()
        .map(|it| (it["code"].as_str().unwrap()[..3].to_owned(), slice(text, &it["range"])))
        .collect()
}

#[test]
fn every_stage_reports() {
    let mut client = Client::new();
    let uri = client.uri("main.dream");
    client.open(&uri, "");
    assert!(client.diagnostics("main.dream").is_empty());
    for (text, code, place) in [
        ("\u{feff}let s = \"😀é\" + ;", "D01", ";"),
        ("// 😀\r\nlet s = \"😀é\" + missing;", "D02", "missing"),
        (
            "import system.gpu;\nfun f(): int { return f(); }\n@compute(1) fun s(b: GpuBuffer<int>) { b[0] = f(); }",
            "D05",
            "f()",
        ),
        (
            "fun g(x: float): float { return x; }\n@differentiable fun f(x: float): float { return g(x); }",
            "D06",
            "g(x)",
        ),
    ] {
        client.change(&uri, json!([{ "text": text }]));
        assert_eq!(summary(&client.diagnostics("main.dream"), text), [(code.into(), place)], "{text}");
    }
    client.close(&uri);
    assert!(client.diagnostics("main.dream").is_empty());
}

#[test]
fn edits_of_ranges() {
    let mut client = Client::new();
    let text = "fun f(): string { let spare = 1; return \"😀\" + éé; }";
    client.open("untitled:Untitled-1", text);
    assert_eq!(client.diagnostics("Untitled-1")[0]["severity"], 1);
    let start = text.find("éé").unwrap();
    let range = json!({ "start": position(text, start), "end": position(text, start + "éé".len()) });
    client.change("untitled:Untitled-1", json!([{ "range": range, "text": "1" }]));
    let warning = &client.diagnostics("Untitled-1")[0];
    assert_eq!((&warning["severity"], slice(text, &warning["range"])), (&json!(2), "spare"));
    assert!(warning["message"].as_str().unwrap().contains("help: remove it"));
}

#[test]
fn imports_come_from_buffers_and_then_from_disk() {
    let mut client = Client::new();
    let (main, other) =
        (client.uri("a [é] folder/main.dream"), client.uri("a%20%5B%C3%A9%5D%20folder/other.dream"));
    let text = "import other;\nlet x: int = answer();";
    client.open(&main, text);
    assert_eq!(summary(&client.diagnostics("main.dream"), text), [("D01".into(), "other")]);

    client.folder.write("a [é] folder/other.dream", "public fun answer(): int { return 42; }");
    client.notify("workspace/didChangeWatchedFiles", json!({ "changes": [{ "uri": other, "type": 1 }] }));
    assert!(client.diagnostics("main.dream").is_empty());

    client.open(&other, "public fun answer(): int {\n return oops; }");
    let found = client.diagnostics("main.dream");
    assert_eq!(summary(&found, text), [("D02".into(), "other")]);
    assert!(
        found[0]["message"].as_str().unwrap().starts_with("in other.dream:2: cannot find the name `oops`")
    );
    assert_eq!(found[0]["relatedInformation"][0]["location"]["uri"], other);
    assert_eq!(client.diagnostics("other.dream").len(), 1);

    client.close(&other);
    assert!(client.diagnostics("main.dream").is_empty());
}
