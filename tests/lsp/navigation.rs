//! Hover, go to definition and symbols.

use super::client::{CURSOR, Client, offset, position, slice};
use serde_json::{Value, json};

pub const PROGRAM: &str = include_str!("program.dream");

/// The position of the cursor in `place`, a piece of the program.
fn at(place: &str) -> Value {
    let start = PROGRAM.find(&place.replace(CURSOR, "")).unwrap_or_else(|| panic!("no `{place}`"));
    position(PROGRAM, start + place.find(CURSOR).unwrap())
}

fn opened() -> (Client, String) {
    let mut client = Client::new();
    let uri = client.uri("main.dream");
    client.open(&uri, PROGRAM);
    (client, uri)
}

#[test]
fn hover_shows_types_and_documentation() {
    let (mut client, uri) = opened();
    assert_eq!(client.diagnostics("main.dream"), [] as [Value; 0]);
    let places = [
        "let ‸ball",
        "let device‸",
        "= Ba‸ll.unit",
        "ball.vol‸ume",
        "inner.‸centre",
        "centre.‸xy",
        "scaled(‸by: 2",
        "(‸twice(STEPS)",
        ", ‸twice(text)",
        "twice(‸STEPS)",
        "{‸size}",
        "‸Round(inner)",
        "Round(‸inner)",
        "‸this.centre",
        "let ‸copy",
        "): ‸T {",
        "values.‸length",
        "GpuShaders.‸fill",
        "fill.‸dispatch",
        "‸global_id",
    ];
    let mut shown = String::new();
    for place in places {
        let hover = client.ask_at("hover", &uri, at(place));
        let (name, text) = (slice(PROGRAM, &hover["range"]), hover["contents"]["value"].as_str().unwrap());
        shown += &format!("# {place} ({name})\n{text}\n\n");
    }
    insta::assert_snapshot!(shown);
    for place in ["‸return 4.0", "A ‸ball,", "\"😀‸é\"", "4‸.0"] {
        assert_eq!(client.ask_at("hover", &uri, at(place)), Value::Null, "{place}");
    }
}

#[test]
fn definitions_in_the_same_file() {
    let (mut client, uri) = opened();
    for (place, declaration) in [
        ("Round(‸ball))", "let ‸ball"),
        ("twice(‸text)", "let ‸text"),
        ("‸twice(text)", "fun ‸twice(x: string"),
        ("‸twice(STEPS)", "fun ‸twice(x: int"),
        ("(ball: ‸Ball)", "struct ‸Ball"),
        ("ball.‸volume", "get ‸volume"),
        ("this.‸radius * by", "GpuVec3, ‸radius"),
        ("scaled(‸by: 2", "scaled(‸by: float"),
        ("Shape.‸Round", "{ ‸Round"),
        ("‸Dot =>", "‸Dot }"),
        ("List<‸T>", "unused<‸T"),
        ("= ‸cells", "(‸cells"),
        ("fill.‸dispatch", "fun ‸fill"),
    ] {
        let found = client.ask_at("definition", &uri, at(place));
        let wanted = (1, &json!(uri), &at(declaration));
        assert_eq!(
            (found.as_array().unwrap().len(), &found[0]["uri"], &found[0]["range"]["start"]),
            wanted,
            "{place}"
        );
    }
}

#[test]
fn the_library_can_be_browsed() {
    let (mut client, uri) = opened();
    let found = client.ask_at("definition", &uri, at("list.‸push"))[0].clone();
    let library = found["uri"].as_str().unwrap();
    let path = client.folder.path(library.strip_prefix(&client.uri("")).unwrap());
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(
        path.ends_with("system/collections/list.dream") && path.metadata().unwrap().permissions().readonly()
    );
    assert!(text[..offset(&text, &found["range"]["end"])].ends_with("public fun push"));

    client.open(library, &text);
    assert_eq!(client.diagnostics("list.dream"), [] as [Value; 0]);
    let inside = position(&text, text.find("Array.alloc").unwrap() + "Array.".len());
    assert!(
        client.ask_at("hover", library, inside.clone())["contents"]["value"]
            .as_str()
            .unwrap()
            .contains("zeros")
    );
    assert!(
        client.ask_at("definition", library, inside)[0]["uri"]
            .as_str()
            .unwrap()
            .ends_with("/intrinsics.dream")
    );
}

#[test]
fn definitions_in_imported_files() {
    let mut client = Client::new();
    let circle = "// é\r\n/* 😀 */ public fun area(): int { return 3; }";
    client.folder.write("shapes/circle.dream", circle);
    let found = client.ask("definition", "import shapes.circle.area as size;\nlet x = ‸size();")[0].clone();
    assert_eq!(
        (&found["uri"], slice(circle, &found["range"])),
        (&json!(client.uri("shapes/circle.dream")), "area")
    );
    assert_eq!(client.ask("definition", "import shapes.‸circle;")[0]["uri"], found["uri"]);
}

#[test]
fn hover_works_in_and_around_broken_code() {
    let mut client = Client::new();
    for marked in [
        "fun f(): void {\n    let n = 1\n    let m = ‸n\n}",
        "fun f(): void {\n    let s = \"a\".\n    let n = 1;\n    g(‸n, \n}",
        "fun f(n: int): void {\n    if ‸n >\n}",
        "fun f(n: int): void {\n    if n > 0\n        g();\n    }\n    return ‸n;\n}",
        "fun f(): void {\n    let ‸n = g();\n    while true {\n}\nfun g(): int { return 1; }",
        "import nothing.\nimport a.b as c;\nstruct { }\nfun f(n: int, m: ): void { ‸n + ; \"open\n }",
        "fun f(n: int): int {\n    return n > 0 ? ‸n\n}",
    ] {
        assert_eq!(client.hover(marked), "```dream\nn: int\n```", "{marked}");
    }
}

#[test]
fn symbols() {
    let (mut client, uri) = opened();
    let symbols = client.request("textDocument/documentSymbol", json!({ "textDocument": { "uri": uri } }));
    let names = |list: &Value| {
        list.as_array().unwrap().iter().map(|it| slice(PROGRAM, &it["selectionRange"])).collect::<Vec<_>>()
    };
    assert_eq!(names(&symbols), ["Ball", "Shape", "STEPS", "twice", "twice", "unused", "fill", "main"]);
    assert_eq!(names(&symbols[0]["children"]), ["centre", "radius", "hidden", "volume", "scaled", "unit"]);
}
