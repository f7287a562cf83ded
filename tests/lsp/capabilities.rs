//! An editor gets only what it has said that it can take.

use super::client::Client;
use serde_json::{Value, json};

#[test]
fn positions_count_what_the_editor_prefers() {
    // Before `oops` stand a byte order mark, 23 ASCII characters, and two that take 4 and 2 bytes.
    let text = "\u{feff}let n = 1; /*😀é*/let m = oops + n;";
    for (offered, chosen, column) in [
        (json!(["utf-8", "utf-16"]), "utf-8", 32),
        (json!(["ebcdic", "utf-32", "utf-8"]), "utf-32", 26),
        (json!(["utf-16", "utf-8"]), "utf-16", 27),
        (Value::Null, "utf-16", 27),
    ] {
        let (mut client, server) = Client::declaring(json!({ "general": { "positionEncodings": offered } }));
        assert_eq!(server["positionEncoding"], chosen);
        client.open("untitled:a", text);
        let range = client.diagnostics("untitled:a")[0]["range"].clone();
        assert_eq!(
            [&range["start"]["character"], &range["end"]["character"]],
            [column, column + 4],
            "{chosen}"
        );
        let hover = client.ask_at("hover", "untitled:a", json!({ "line": 0, "character": column + 7 }));
        assert_eq!(hover["range"]["start"]["character"], column + 7, "{chosen}");
        client.change("untitled:a", json!([{ "range": range, "text": "2" }]));
        assert!(client.diagnostics("untitled:a").is_empty(), "{chosen}");
    }
}

#[test]
fn an_editor_that_declares_nothing() {
    let (mut client, server) = Client::declaring(json!({}));
    assert_eq!(server["codeActionProvider"], false);
    let hover = client.ask("hover", "/// The size.\nconst ‸N = 1;");
    assert_eq!(
        hover["contents"],
        json!({ "kind": "plaintext", "value": "const N = 1\n// N: int\n\nThe size." })
    );

    let items = client.ask("completion", "struct Point(x: int);\nconst N = 1;\nfun f() { ‸ }");
    let items = items.as_array().unwrap();
    assert!(
        items
            .iter()
            .all(|item| item["kind"].as_i64().unwrap() <= 18 && item.get("insertTextFormat").is_none())
    );
    assert_eq!(items.iter().find(|item| item["label"] == "N").unwrap()["documentation"], "const N = 1");

    client.open("untitled:a", "struct Point(x: int);\nenum Side { Left }\nenum Side { Right }");
    let symbols =
        client.request("textDocument/documentSymbol", json!({ "textDocument": { "uri": "untitled:a" } }));
    let summary = |symbol: &Value| {
        json!([
            symbol["name"],
            symbol["kind"],
            symbol["containerName"],
            symbol["location"]["range"]["start"]["line"]
        ])
    };
    assert_eq!(
        Value::from_iter(symbols.as_array().unwrap().iter().take(4).map(summary)),
        json!([["Point", 5, null, 0], ["x", 8, "Point", 0], ["Side", 10, null, 1], ["Left", 14, "Side", 1]])
    );

    let published = client.wait_for(|message| message["params"]["uri"] == "untitled:a")["params"].clone();
    let duplicate = &published["diagnostics"][0];
    assert_eq!((published.get("version"), duplicate.get("relatedInformation")), (None, None));
    assert!(duplicate["message"].as_str().unwrap().contains("\nuntitled:a:2: "), "{duplicate}");
}
