use super::*;

/// The names and the numbers of the columns that are asked for, or of all.
fn shown(bytes: &[u8], options: Options, asked: &[&str]) -> Result<String> {
    let table = Table::read(bytes, options)?;
    let columns = match asked {
        [] => (0..table.columns()).collect(),
        _ => asked.iter().map(|name| table.find(name)).collect::<Result<Vec<_>>>()?,
    };
    let values = table.numbers(&columns, Element::F64)?.values;
    let values = values.as_chunks().0.iter().map(|&cell| f64::from_le_bytes(cell).to_string());
    let names = Vec::from_iter(columns.iter().map(|&column| table.name(column))).join("|");
    Ok(format!("{names}: {}", Vec::from_iter(values).join(" ")))
}

fn read(text: &str) -> Result<String> {
    shown(text.as_bytes(), Options::default(), &[])
}

#[test]
fn every_way_to_save_a_table_gives_the_same_numbers() {
    let expected = Ok("time|y: 0.5 -2 1.25 1234.5".into());
    for text in [
        "time,y\n0.5,-2\n1.25,1234.5\n",
        "\u{feff}time,y\r\n0.5,-2\r1.25,1234.5\x1a",
        "time;y\n0,5;-2\n1,25;1234,5",
        "time;y\n0,500;-2\n1,250;1.234,5",
        "time\ty\n0,5\t\u{2212}2\n1,25\t1\u{a0}234,5",
        "time|y\n5e-1|-2.0\n1.25|1.2345D+03",
        "  time \t y\n 0.5   -2\n1.25 1234.5  ",
        "time y\n0,5 -2\n1,25 1234,5",
        "\"time\", \"y\"\n\"0.5\", \"-2\"\n1.25,\"1,234.5\"",
        "time,y\n\"0,5\",-2\n\"1,25\",\"1234,5\"",
        "time,y,\n\n0.5,-2,\n   \n1.25,1234.5,\n,,\n\n",
        "Run 7, 2 May; 5\" disc\n\ntime,y\n0.5,-2\n1.25,1234.5",
        "Results;\nRate;1000\nBy;Ann\n;\ntime;y\n0,5;-2\n1,25;1234,5",
        "A title of many words\ntime y\n0.5 -2\n1.25 1234.5",
        "time,y\n[s],m\n0.5,-2\n1.25,1234.5",
        "time,y\n-,kg\n0.5,-2\n1.25,1234.5",
        "time y\n---- ---\n0.5 -2\n1.25 1234.5",
        "Group,Group\ntime,y\n0.5,-2\n1.25,1234.5",
        "# made by \"a script\n# time y\n0.5 -2\n# paused\n1.25 1234.5",
        "sep=:\ntime:y\n0.5:-2\n1.25:1234.5",
        "```csv\ntime,y\n0.5,-2\n1.25,1234.5\n```",
    ] {
        assert_eq!(read(text), expected, "{text:?}");
    }
    let units = || "time\ty\n0.5\t-2\n1.25\t1234.5".encode_utf16();
    for bytes in [
        [0xfeff].into_iter().chain(units()).flat_map(u16::to_be_bytes).collect(),
        units().flat_map(u16::to_le_bytes).collect(),
        b"20 \xb0C\ntime;y\n0,5;-2\n1,25;1\xa0234,5".to_vec(),
    ] {
        assert_eq!(shown(&bytes, Options::default(), &[]), expected, "{bytes:?}");
    }
}

#[test]
fn small_and_headless_tables_keep_every_row() {
    for (text, expected) in [
        ("1,2\n3,4", "|: 1 2 3 4"),
        ("0,1\n0.5,2", "|: 0 1 0.5 2"),
        ("A title\n1.5,2\n3,4", "|: 1.5 2 3 4"),
        ("1.234\t2.345", "|: 1.234 2.345"),
        ("x\n1.234\n5\nnan", "x: 1.234 5 NaN"),
        ("x\n\"1,5\"\n\"2,5\"", "x: 1.5 2.5"),
        ("x,y\n1,2", "x|y: 1 2"),
        ("x,y\n", "x|y: "),
        (",y\n0,2.5\n1,3.5", "|y: 0 2.5 1 3.5"),
        ("7", ": 7"),
        ("x,y\n-nan(ind),NaN(0x1)\n1,2", "x|y: NaN NaN 1 2"),
        ("A title\n\nvolts\n1\n2", "volts: 1 2"),
        ("# A note\nvolts\n1\n2", "volts: 1 2"),
        ("x,y\nm,m\n1,2", "x|y: 1 2"),
    ] {
        assert_eq!(read(text).as_deref(), Ok(expected), "{text:?}");
    }
}

#[test]
fn other_columns_may_hold_anything() {
    let text = "when,Note,y,last\n2024-05-01 10:00,\"a;b,\n\"\"c\"\"\",1.5,\n2024-05-02 10:00,#N/A,2.5,\n";
    for text in [
        text,
        "y,ids\n1.5,\"1;2;3\"\n2.5,\"4;5;6\"",
        "Site,Oslo\nday,y\n2024-05-01,1.5\n2024-05-02,2.5",
        "ids,y\n1;2;3,1.5\n4;5;6,2.5",
        "a;b;y\nc, d;e;1,5\nf;g, 7;2,5",
    ] {
        assert_eq!(
            shown(text.as_bytes(), Options::default(), &["Y"]).as_deref(),
            Ok("y: 1.5 2.5"),
            "{text:?}"
        );
    }
}

#[test]
fn doubt_and_damage_name_the_place() {
    for (text, expected) in [
        ("", "it is empty"),
        ("\n ,\n", "it has no rows"),
        ("x;y\n1;2\n3;1.234", "line 3, column `y` is `1.234`, whose mark may"),
        ("x,y\n1,\"1,234\"", "line 2, column `y` is `1,234`, whose mark may"),
        ("x\ty\n1\t987\n2\t1.234", "line 3, column `y` is `1.234`, whose mark may"),
        ("x;y\n1;2.5\n3;4,5", "line 2, column `y` is `2.5`, with a decimal point, but line 3"),
        ("x\n1,5\n2,25", "line 2: `1,5` may be one number or more"),
        ("x\n1,234.5\n2,000.5", "may be one number or more; pass `decimal: \".\"` for one"),
        ("x\n12 500\n13 250", "or `separator: \" \"` for more"),
        ("land,2020,2021\nChad,5,6", "line 1 may be a header or data"),
        ("1,05\n2,25", "line 1: `1,05` may be one number or more"),
        ("x,y\n1,5,2,5\n3,5,4,5", "line 1 has 2 cells, but line 2 has 4"),
        ("x,y,z\n1,2\n3,4", "line 1 has 3 cells, but line 2 has 2"),
        ("x,y\n1,2\n\n\n3,4,5\n6,7\n8,9", "line 5 has 3 cells, but the table has 2 columns"),
        (
            "x,y\n1,2\n3,4\n5",
            "line 4 has 1 cell, but the table has 2 columns; to end before it, pass `skip_last: 1`",
        ),
        (
            "x,y\n1,2\n3,4\n\nTotal,6\n,\n\n",
            "line 5 starts with `Total`, so it may sum up the others; pass `skip_last: 2`",
        ),
        ("x,y\n1,2\nx,y\n3,4", "line 3, column `x` is `x`, which is not a number"),
        ("x,y\nabout 1,2\n3,4\n5,6", "line 2, column `x` is `about 1`"),
        ("x\n~1\n2\n3", "line 2, column `x` is `~1`"),
        ("x,y\n#DIV/0!,2\n3,4", "line 2, column `x` is `#DIV/0!`"),
        ("x,y\nNA,NA\n3,4", "line 2, column `x` is `NA`; pass `missing"),
        ("x,y\n1,\n3,4", "line 2, column `y` is empty"),
        ("x\ty\n1\t2\n3\t\n", "line 3, column `y` is empty"),
        ("x,y\n1,\"a\n\n# b\"\n2,3,4\n5,c", "line 5 has 3 cells"),
        ("x,y\n1,1e999", "line 2, column `y` is `1e999`, which is too large"),
        ("nm,400,500\n1,2,3\n4,5,6", "line 1 may be a header or data"),
        (",0,1\n0,2.5,3.5", "line 1 may be a header or data"),
        ("0,1\n2.5,3.5", "line 1 may be a header or data"),
        ("x,y\n1,a\n2,\"b\n3,c", "line 3 opens a quote that is never closed"),
        ("x,y\n1,2\n\0\0\0", "line 3 has a zero byte"),
    ] {
        let message = read(text).expect_err(text);
        assert!(message.contains(expected), "{text:?}: {message}");
    }
    let twice = shown(b"x,x\n1,2", Options::default(), &["x"]);
    assert_eq!(twice, Err("line 1 has `x` twice; ask for index 0 or 1".into()));
}

#[test]
fn no_row_of_data_passes_for_a_title_or_a_header() {
    let wider = "\n\nx,y,z\n1,2,3\n4,5,6\n7,8,9\n1,2,3";
    for first in ["x,y\n1,2\n3,4", "1\n2", "x,y\n1,2", "2024-05-01,1\n2024-05-02,2"] {
        let message = read(&format!("{first}{wider}")).expect_err(first);
        let lines = first.lines().count();
        let choice = format!("`skip_last: 5` for the first, or `skip_first: {}` for the second", lines + 1);
        assert!(message.ends_with(&choice), "{first:?}: {message}");
    }
    let both = format!("x,y\n1,2\n3,4{wider}");
    let with = |options| shown(both.as_bytes(), options, &["y"]).unwrap();
    assert_eq!(with(Options { skip_last: Some(5), ..Options::default() }), "y: 2 4");
    assert_eq!(with(Options { skip_first: 4, ..Options::default() }), "y: 2 5 8 2");

    for fault in
        ["#DIV/0!", "#VALUE!", "#NAME?", "#WERT!", "Err:502", "-1.#IND", "####", "*****", "1.O", "(2)"]
    {
        let row = format!("{fault},{fault}\n");
        let message = read(&format!("x,y\n{row}{row}1,2\n3,4\n5,6\n7,8")).expect_err(fault);
        assert_eq!(message, format!("line 2, column `x` is `{fault}`, which is not a number"));
    }
    for (text, expected) in [
        ("#NUM!,#REF!\n1,2", "line 1, column 1 is `#NUM!`"),
        ("y,who\nNA,Ann\n1,Bo", "line 2, column `y` is `NA`"),
        ("y,who\n#NUM!,Ann\n1,Bo", "line 2, column `y` is `#NUM!`"),
        ("OVLD\n1\n2", "line 1 may be a header or data"),
        ("x,y\nerr,err\n1,2", "line 2 may be a header or data"),
        ("x,y\nOVLD,low\n1,2", "line 2 may be a header or data"),
        ("x,y\nerr,2\nerr,err\n1,2\n3,4", "line 3 may be a header or data"),
        ("who,y\nAnn,absent\nBo,1", "line 2 may be a header or data"),
        (
            "volts\nOVLD\n1\n2",
            "pass `header: Some(true), skip_first: 1` for a header, or `header: Some(true)` for data",
        ),
    ] {
        let message = read(text).expect_err(text);
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn each_option_settles_its_doubt() {
    let none = Options::default;
    for (text, options, expected) in [
        ("x;y\n3;1.234", Options { decimal: Some(Decimal::Comma), ..none() }, "x|y: 3 1234"),
        ("x;y\n3;1.234", Options { decimal: Some(Decimal::Point), ..none() }, "x|y: 3 1.234"),
        ("x\n1,5\n2", Options { decimal: Some(Decimal::Comma), ..none() }, "x: 1.5 2"),
        ("x\n1,5\n2,25", Options { separator: Some(b','), ..none() }, "|: 1 5 2 25"),
        ("x\n1,234.5", Options { decimal: Some(Decimal::Point), ..none() }, "x: 1234.5"),
        ("nm,400\n1,2", Options { header: Some(true), ..none() }, "nm|400: 1 2"),
        ("0,1\n2.5,3.5", Options { header: Some(false), ..none() }, "|: 0 1 2.5 3.5"),
        ("a,b\n1,2,3", Options { skip_first: 1, ..none() }, "||: 1 2 3"),
        ("x,y\n1,2\n\nTotal,2\n\n", Options { skip_last: Some(1), ..none() }, "x|y: 1 2"),
        ("x,y\n1,\nNA,4", Options { missing: Some(-1.0), ..none() }, "x|y: 1 -1 -1 4"),
    ] {
        assert_eq!(shown(text.as_bytes(), options, &[]).as_deref(), Ok(expected), "{text:?}");
    }
}

fn texts(bytes: &[u8], options: Options) -> Result<String> {
    Ok(Vec::from_iter(Table::read(bytes, options)?.texts(0)).join("|"))
}

#[test]
fn rows_that_look_like_something_else_are_data() {
    for (text, expected) in [
        ("grade,score\nA,\nB,2.5", "A|B"),
        ("size,count\nM,-\nL,2", "M|L"),
        ("who,score\n(unknown),\nBo,2", "(unknown)|Bo"),
        ("x,y\n-,-\n1,2", "-|1"),
        ("x\n1.5\n\"\"\n3.5\n\"\"\n\n", "1.5||3.5|"),
        ("x\n\n1.5\n\n\n3.5\n\n", "|1.5|||3.5"),
        ("x,y\n,\n1,2\n,\n3,4\n,\n", "|1||3"),
        ("x\r\r\n1\r\r\n2\r\r\n", "1|2"),
        ("x y\n\"\" 1\nb 2", "|b"),
        ("item,count\n# as of May\n#,3\n# see notes, page 2\nnails,4", "#|nails"),
        ("x,y\n1,2\n# 3,4\n5,6", "1|5"),
        ("when,y\n[hh:mm],\n10:00,2", "10:00"),
        ("0,1\n1,2\n2,4", "0|1|2"),
        ("0,5\n0.1,4.9\n0.2,4.7", "0|0.1|0.2"),
        ("5\n4.9\n4.2", "5|4.9|4.2"),
        ("\"1,234.5\",\"2,000.5\"\n5,6", "1,234.5|5"),
        ("\"400\",\"500\"\n1,2", "1"),
        (",\n1.0,2.0", "1.0"),
    ] {
        assert_eq!(texts(text.as_bytes(), Options::default()).as_deref(), Ok(expected), "{text:?}");
    }
}

#[test]
fn evident_units_and_notes_are_no_rows() {
    for (text, expected) in [
        ("v\nmV\n1\n2", "v: 1 2"),
        ("t,strain,k\ns,1,1/s\n0,0.1,3", "t|strain|k: 0 0.1 3"),
        ("U,I\nV,A\n1,2", "U|I: 1 2"),
        ("p,a,c\nhPa,m/s^2,µg/m³\n1,2,3", "p|a|c: 1 2 3"),
        ("t,T,n\ns,°C,widgets\n1,2,3", "t|T|n: 1 2 3"),
        ("Place,,Time\nx,y,t\nm,m,s\n1,2,3", "x|y|t: 1 2 3"),
        ("By,Ann\nSite,Oslo\nRate,1000\n\nx,y\n1,2", "x|y: 1 2"),
        ("By:,Ann\nSite:,Oslo\nTool:,Saw\n\nx,y\n1,2", "x|y: 1 2"),
        ("Rate,1000\n1,2,3\n5,9,2", "||: 1 2 3 5 9 2"),
        ("5l,<5\n1,2", "5l|<5: 1 2"),
        ("O2,2theta\n1,2", "O2|2theta: 1 2"),
        ("100,200,300\n400,500,600", "||: 100 200 300 400 500 600"),
    ] {
        assert_eq!(read(text).as_deref(), Ok(expected), "{text:?}");
    }
}

#[test]
fn a_row_that_the_file_does_not_explain_is_refused() {
    for (text, line, parameter) in [
        ("Pb,Cd\nND,BDL\n1.2,0.3", 2, "header"),
        ("Pb,Cd\n\nND,BDL\n\n1.2,0.3\n\n2.2,0.4", 3, "header"),
        ("Pb,Cd\nppm,ppm\nND,BDL\n1.2,0.3", 3, "header"),
        ("a,b,c\nND,ND,ND\nND,BDL,low\n1,2,3", 3, "header"),
        ("temp\nfailed\n1\n2", 2, "header"),
        ("name,size\nA,M\nB,10", 2, "header"),
        ("name,size\nA,m\nB,10", 2, "header"),
        ("t,strain\ns,1\n0,0.1\n1,0.2", 2, "header"),
        ("2024-01-01,ERR\n2024-01-02,3", 1, "header"),
        ("S9,ERR\nS10,3", 1, "header"),
        ("1O.5\n11.5", 1, "header"),
        ("<0.5\n11.5", 1, "header"),
        ("country,2019,2020\nUK,1500,2500\nFR,2100,1900", 1, "header"),
        ("sample,400,500,600\nA,812,340,455", 1, "header"),
        ("400,500,600\n812,340,455\n120,950,700", 1, "header"),
        ("Ann,2\nBob,4,5\nCy,7,8", 1, "skip_first"),
        ("item,n,note\nnuts,3,x\n# of bolts,2", 3, "comments"),
        ("# 1,5\n# 2,6\n3,7", 1, "comments"),
        ("name,city\nAnn,Rome\nBob,Oslo\n\nt,v\n1,2\n3,4", 1, "skip_first"),
        ("name,age\nAnn,30\nBob,40\n\nt,v\n1,2\n3,4\n5,6\n7,8", 1, "skip_first"),
    ] {
        let message = texts(text.as_bytes(), Options::default()).expect_err(text);
        let is_named = message.starts_with(&format!("line {line} ")) && message.contains(parameter);
        assert!(is_named, "{text:?}: {message}");
    }
}

#[test]
fn a_missing_column_names_an_encoding_that_was_guessed() {
    let bytes = encoding_rs::SHIFT_JIS.encode("年,値\n1,2").0;
    let message = shown(&bytes, Options::default(), &["年"]).unwrap_err();
    assert!(message.ends_with("taken for windows-1252, so pass `encoding` if it is in another"), "{message}");
    let stated = Options { encoding: Some(encoding_rs::SHIFT_JIS), ..Options::default() };
    assert_eq!(shown(&bytes, stated, &["年"]), Ok("年: 1".into()));
    let plain = shown("年,値\n1,2".as_bytes(), Options::default(), &["x"]);
    assert!(!plain.unwrap_err().contains("encoding"));
}

#[test]
fn only_quotes_around_a_whole_cell_are_marks() {
    for (cell, expected) in [
        (r#""""Heroes""""#, r#""Heroes""#),
        (r#""Heroes" live"#, r#""Heroes" live"#),
        (r#""a" and "b""#, r#""a" and "b""#),
        (r#"5" disc"#, r#"5" disc"#),
        (r#" "a, ""b""" "#, r#"a, "b""#),
        (r#"" a ""#, " a "),
        (r#" ""#, r#"""#),
    ] {
        let text = format!("title,year\n{cell},1977\n\"Low\",1977\nLodger,1979");
        assert_eq!(
            texts(text.as_bytes(), Options::default()),
            Ok(format!("{expected}|Low|Lodger")),
            "{cell}"
        );
    }
    let unclosed = texts(b"title,year\n\"Heroes,1977\n\"Low\",1977", Options::default());
    assert_eq!(unclosed, Err("line 2 opens a quote that is never closed".into()));
}

#[test]
fn a_doubtful_row_is_an_error_that_its_parameter_settles() {
    let header = |stated| Options { header: stated, ..Options::default() };
    let comments = |stated| Options { comments: stated, ..Options::default() };
    let empty_rows = |stated| Options { empty_rows: stated, missing: Some(0.0), ..Options::default() };
    type Setter = fn(Option<bool>) -> Options;
    let cases: [(&str, usize, &str, Setter, &str, &str); 12] = [
        ("0,1\n5,6\n7,8", 1, "header", header, "5|7", "0|5|7"),
        ("400,500\n1.5,3.5\n2.5,4.5", 1, "header", header, "1.5|2.5", "400|1.5|2.5"),
        ("400,500\n1,3\n2,4", 1, "header", header, "1|2", "400|1|2"),
        ("400\n1.5\n2.5", 1, "header", header, "1.5|2.5", "400|1.5|2.5"),
        ("Ann,\nBo,1", 1, "header", header, "Bo", "Ann|Bo"),
        ("Ann,NA\nBo,1", 1, "header", header, "Bo", "Ann|Bo"),
        ("who,a,b\nAnn,absent,ill\nBo,1,2", 2, "header", header, "Ann|Bo", "who|Ann|Bo"),
        ("item,n\nnuts,1\n# of bolts,\"1,200\"", 3, "comments", comments, "nuts", "nuts|# of bolts"),
        ("rank,n\n# 1,5\n# 2,6", 2, "comments", comments, "", "# 1|# 2"),
        ("# of bolts,2\nnuts,1", 1, "comments", comments, "nuts", "# of bolts|nuts"),
        ("# id,who\na,Ann\nb,Bo", 1, "comments", comments, "b", "a|b"),
        ("x,y\n1,2\n,\n", 3, "empty_rows", empty_rows, "1|", "1"),
    ];
    for (text, line, parameter, options, if_true, if_false) in cases {
        let read = |stated| texts(text.as_bytes(), options(stated));
        let message = read(None).expect_err(text);
        assert!(
            message.starts_with(&format!("line {line} ")) && message.contains(parameter),
            "{text:?}: {message}"
        );
        assert_eq!(
            [read(Some(true)), read(Some(false))],
            [Ok(if_true.into()), Ok(if_false.into())],
            "{text:?}"
        );
    }
    let spaced = "x\n1\n\n2";
    assert!(read(spaced).unwrap_err().ends_with("or `empty_rows: Some(false)` to leave out such rows"));
    assert_eq!(texts(spaced.as_bytes(), empty_rows(Some(false))), Ok("1|2".into()));
}

#[test]
fn legacy_encodings_are_recognised() {
    use encoding_rs::{EUC_KR, GBK, SHIFT_JIS, UTF_8, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
    let saved =
        |encoding: &'static Encoding, cell: &str| encoding.encode(&format!("x,y\n{cell},1")).0.into_owned();
    let western =
        ["José", "Größe", "naïve", "£5", "µm", "m³", "°C", "€", "it’s"].map(|cell| (WINDOWS_1252, cell));
    let others = [
        (SHIFT_JIS, "東京と大阪"),
        (GBK, "北京和上海的城市"),
        (EUC_KR, "서울과 부산"),
        (WINDOWS_1251, "Москва и города"),
    ];
    for (encoding, cell) in western.into_iter().chain(others) {
        assert_eq!(texts(&saved(encoding, cell), Options::default()).as_deref(), Ok(cell));
    }
    let stated = |encoding| {
        texts(&saved(WINDOWS_1250, "Łódź"), Options { encoding: Some(encoding), ..Options::default() })
    };
    assert_eq!(stated(WINDOWS_1250), Ok("Łódź".into()));
    assert_eq!(stated(UTF_8), Err("line 2 is not valid UTF-8; pass the file's `encoding`".into()));
}

#[test]
fn names_that_look_like_values_read_back() {
    let tensor = Tensor::new(Element::U8, vec![2, 2], vec![1, 2, 3, 4].into()).unwrap();
    for names in [["0", "2.5"], ["NA", "-"]] {
        let written = write(&names.map(String::from), &tensor).unwrap();
        assert_eq!(shown(&written, Options::default(), &[]), Ok(format!("{}: 1 2 3 4", names.join("|"))));
    }
}
