//! A session's start and end, formatting, and input that must not end the server.

use super::client::{Client, edited, offset, position};
use crate::support::repository;
use crate::syntax::mutations::config;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use std::cell::RefCell;

fn error_code(response: Value) -> Value {
    response["error"]["code"].clone()
}

#[test]
fn a_session_from_start_to_end() {
    let mut client = Client::uninitialized();
    assert_eq!(error_code(client.exchange("textDocument/hover", json!({}))), -32002);
    let watching = json!({ "workspace": { "didChangeWatchedFiles": { "dynamicRegistration": true } } });
    let capabilities = &client.request("initialize", json!({ "capabilities": watching }))["capabilities"];
    assert_eq!(
        (&capabilities["hoverProvider"], &capabilities["positionEncoding"]),
        (&json!(true), &json!("utf-16"))
    );
    client.notify("initialized", json!({}));
    let asked = client.wait_for(|message| message["method"] == "client/registerCapability");
    client.send(json!({ "jsonrpc": "2.0", "id": asked["id"], "result": null }).to_string());
    assert_eq!(client.request("shutdown", Value::Null), Value::Null);
    assert_eq!(error_code(client.exchange("shutdown", Value::Null)), -32600);
    client.notify("exit", Value::Null);
    assert_eq!(client.finish(), Some(0));
    assert_eq!(Client::new().finish(), Some(1));
}

#[test]
fn bad_messages_are_refused_and_the_server_goes_on() {
    let mut client = Client::new();
    let bodies: [(&[u8], i32); 5] = [
        (b"{\"id\": ", -32700),
        (b"\xff\xfe", -32700),
        (b"", -32700),
        (b"[1]", -32600),
        (br#"{"id": 1.5, "method": "x"}"#, -32600),
    ];
    for (body, code) in bodies {
        client.send(body);
        assert_eq!(error_code(client.wait_for(|message| message.get("error").is_some())), code);
    }
    client.write(b"no header\r\nContent-Length: many\r\n\r\n");
    client.notify("textDocument/didOpen", json!({ "textDocument": 7 }));
    client.notify("$/cancelRequest", json!({ "id": 1 }));
    client.change("file:///never/opened.dream", json!([{ "text": "" }]));
    assert_eq!(error_code(client.exchange("no/such/method", json!({}))), -32601);
    assert_eq!(error_code(client.exchange("textDocument/hover", json!({ "position": "here" }))), -32602);
    assert_eq!(client.ask_at("hover", "file:///never/opened.dream", position("", 0)), Value::Null);

    client.open("untitled:a", "let s = \"😀\";\0");
    for (line, character) in [(0, 10), (0, u32::MAX), (u32::MAX, 0)] {
        for what in ["hover", "definition", "completion"] {
            client.ask_at(what, "untitled:a", json!({ "line": line, "character": character }));
        }
    }
    assert_eq!(client.hover("let ‸n = 1;"), "```dream\nlet n = 1\n// n: int\n```");
}

#[test]
fn formatting() {
    let mut client = Client::new();
    let mut formatted = |text: &str| {
        client.open("untitled:a", text);
        let params = json!({ "textDocument": { "uri": "untitled:a" }, "options": { "tabSize": 2, "insertSpaces": true } });
        edited(text, &client.request("textDocument/formatting", params))
    };
    assert_eq!(formatted("// 😀\nlet a=1;let s=\"😀\";"), "// 😀\nlet a = 1;\nlet s = \"😀\";\n");
    assert_eq!(
        formatted("// é\r\nfun f(){\r\ng();}\r\n// end\r\n"),
        "// é\r\nfun f() {\r\n    g();\r\n}\r\n// end\r\n"
    );
    assert_eq!(formatted("let  a = ;"), "let  a = ;");
}

/// Types the fitter up to some point, or cuts a piece out of it, and asks about the place.
#[test]
fn prefixes_and_damaged_copies() {
    let program = std::fs::read_to_string(repository("examples/fit.dream")).unwrap();
    let client = RefCell::new(Client::new());
    let mut runner = TestRunner::new(ProptestConfig { max_shrink_iters: 0, ..config(16) });
    let cases = (any::<Index>(), prop::option::of(0..40usize), "[(){}<>\"$.;?é😀\n]{0,2}");
    let outcome = runner.run(&cases, |(cut, lost, typed)| {
        let cut = cut.index(program.len());
        let rest = lost.and_then(|lost| program.get(cut + lost..)).unwrap_or_default();
        let marked = format!("{}{typed}‸{rest}", &program[..cut]);
        let client = &mut *client.borrow_mut();
        client.labels(&marked);
        let text = marked.replace('‸', "");
        let uri = client.uri("main.dream");
        for what in ["hover", "definition"] {
            client.ask_at(what, &uri, position(&text, cut));
        }
        // What comes before the damage is still understood.
        if let Some(sound) = text[..cut].find("- sample.y;\n") {
            let hover = client.ask_at("hover", &uri, position(&text, sound + 2));
            assert_eq!(hover["contents"]["value"], "```dream\nsample: GpuVec2\n```", "{marked}");
        }
        for diagnostic in client.diagnostics("main.dream") {
            assert_ne!(diagnostic["code"], "D0999", "{marked}");
            offset(&text, &diagnostic["range"]["end"]);
        }
        Ok(())
    });
    outcome.unwrap();
}
