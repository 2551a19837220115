use ackline_formats::{CsvOptions, DecodeOptions, Format};

use crate::{Outcome, from_file, from_pieces, utf16};

fn read(input: impl AsRef<[u8]>) -> Outcome {
    from_file(input, Format::Csv, &DecodeOptions::default())
}

fn with(csv: CsvOptions) -> DecodeOptions {
    DecodeOptions { csv, ..Default::default() }
}

const CLEAN: &str = "id,name,price\n1,Zoë Müller,12.5\n2,\"Café, déjà vu\",3\n";
const ROWS: [&str; 2] = [
    r#"{"id":1,"name":"Zoë Müller","price":12.5}"#,
    r#"{"id":2,"name":"Café, déjà vu","price":3}"#,
];

#[test]
fn a_file_gives_the_same_rows_however_it_was_saved() {
    let semicolons = "id;name;price\n1;Zoë Müller;12.5\n2;Café, déjà vu;3\n";
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n,,\n  \n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("id,name,price", " id ,name ,price "),
        "id, name, price\n1, Zoë Müller, 12.5\n2, \"Café, déjà vu\", 3\n".to_owned(),
        "\"id\",\"name\",\"price\"\n\"1\",\"Zoë Müller\",\"12.5\"\n\"2\",\"Café, déjà vu\",\"3\"\n"
            .to_owned(),
        semicolons.to_owned(),
        semicolons.replace("12.5", "12,5"),
        semicolons.replace(';', "\t"),
        semicolons.replace(';', "|"),
        format!("sep=;\r\n{semicolons}"),
        format!("Price list\n\n{CLEAN}"),
        format!("Price list;;\n;;\n{semicolons}"),
        format!("# exported today, at noon\n# by a script\n{CLEAN}"),
    ];
    let latin: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    let encoded = [latin, utf16(&semicolons.replace(';', "\t"))];
    for input in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(read(&input).values(), ROWS, "{}", String::from_utf8_lossy(&input));
    }
}

#[test]
fn an_accent_far_into_a_file_still_decides_its_encoding() {
    let input = [b"name\n", "plain\n".repeat(50_000).as_bytes(), b"caf\xe9 cr\xe8me\n"].concat();
    let outcome = read(input);
    assert_eq!(outcome.values().last().unwrap(), r#"{"name":"café crème"}"#);
    assert!(outcome.notes[0].contains("windows-1252"));
}

#[test]
fn what_is_left_out_above_the_header_is_reported() {
    let outcome = read("Account,Main\nPeriod,March\n\nday,in,out,note\nMon,1,2,a\nTue,3,4,b\n");
    assert_eq!(outcome.values().len(), 2);
    assert!(outcome.notes[0].contains("line 4 is taken as the header"), "{outcome:?}");
}

#[test]
fn a_header_is_never_mistaken_for_a_title() {
    for (input, row) in [
        ("#id,name\na,b\nc,d\n", r##"{"#id":"a","name":"b"}"##),
        (",name\na,b\nc,d\n", r#"{"column_1":"a","name":"b"}"#),
        ("full name\nAda King\nAlan Moor\n", r#"{"full name":"Ada King"}"#),
        ("day\n2024/01/02\n2024/01/03\n", r#"{"day":"2024/01/02"}"#),
        ("a,a,,a_2\nw,x,y,z\n", r#"{"a":"w","a_2_":"x","column_3":"y","a_2":"z"}"#),
    ] {
        assert_eq!(read(input).values()[0], row);
    }
}

#[test]
fn a_column_is_numeric_only_if_all_of_it_is_and_nothing_is_lost() {
    let cells = |column: &[&str]| {
        let rows: String = column.iter().map(|cell| format!("x,{cell}\n")).collect();
        let values = read(format!("k,n\n{rows}")).values();
        values.iter().map(|row| row[13..row.len() - 1].to_owned()).collect::<Vec<_>>()
    };
    for column in [
        &["1", "-2.50", "0", "0.5", "1.5e3", "1E-05"][..],
        &["9223372036854775807", "-1"],
        &["0.30000000000000004", "1.000000000000000056e-01"],
    ] {
        assert_eq!(cells(column), column);
    }
    assert_eq!(cells(&["1", "", " 2 ", "-.5"]), ["1", "null", "2", "-0.5"]);
    for odd in [
        "08123",
        "0E0",
        "12e3",
        "+4917",
        "NaN",
        "inf",
        "1.",
        "0x1F",
        "1_000",
        "n/a",
        "1.0e999",
        "1.0e-999",
        "9223372036854775808",
        "0.12345678901234567890123",
        "9007199254740993",
    ] {
        assert_eq!(cells(&["1.5", odd]), ["\"1.5\"".to_owned(), format!("\"{odd}\"")]);
    }
}

#[test]
fn one_odd_cell_at_the_end_makes_the_column_text_and_says_so() {
    let outcome = read(format!("zip\n{}08123\n", "10115\n".repeat(60_000)));
    assert_eq!(outcome.values()[0], r#"{"zip":"10115"}"#);
    assert!(outcome.notes[0].contains("`zip` stays text, since line 60002 holds `08123`"));
}

#[test]
fn a_comma_or_point_that_could_mean_either_is_not_guessed() {
    let outcome = read("a;b;c\n1,234;x;y\n5,678;x;y\n");
    assert!(
        outcome.values()[0].contains("\"1,234\"") && outcome.notes[0].contains("--decimal-comma")
    );
    let input = "a;b;c\n1.234,5;1.234;48.1371\n2,25;2;11.5\n";
    let outcome = read(input);
    assert_eq!(outcome.values()[0], r#"{"a":1234.5,"b":"1.234","c":48.1371}"#);
    assert!(outcome.notes[0].contains("decimals or thousands"));
    let options = with(CsvOptions { decimal_comma: true, ..Default::default() });
    assert!(from_file(input, Format::Csv, &options).values()[0].contains("\"b\":1234,"));
}

#[test]
fn from_a_pipe_cells_are_text_unless_types_are_given() {
    let input = "id,zip,ok,note\r\n007,08123,TRUE,\"a\r\n\"\"b\"\"\"\r\n,1,no,\r\n";
    for size in [1, 5, 500] {
        let piped = |options| from_pieces(input.as_bytes().chunks(size), Format::Csv, &options);
        let plain = piped(DecodeOptions::default());
        assert_eq!(plain.values()[1], r#"{"id":"","zip":"1","ok":"no","note":""}"#);
        assert_eq!(plain.lines, [2, 4]);
        let types = "ID=number,ok=bool".parse().unwrap();
        assert_eq!(
            piped(with(CsvOptions { types, ..Default::default() })).values(),
            [
                r#"{"id":7,"zip":"08123","ok":true,"note":"a\r\n\"b\""}"#,
                r#"{"id":null,"zip":"1","ok":false,"note":""}"#
            ]
        );
    }
}

#[test]
fn a_broken_file_is_refused_before_any_row_is_given_out() {
    for (input, parts) in [
        ("a,b\n1,2\n3\n", ["line 3", "1 cell, but the header has 2"]),
        ("a,b\n1,\"x\ny\"\n3,4,5\n", ["line 4", "3 cells"]),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", ["line 2", "3 cells"]),
        ("a,b\nx,y,z\nu,v,w\nr,s,t\n", ["line 2", "3 cells"]),
        ("a,b\n1,2\n3,\"open\n5,6\n", ["line 3", "never closed"]),
        ("a,b\n1,\"open\n2,\"next\n3,4\n", ["line 2", "closing quote"]),
        ("1,2\n3,4\n", ["line 1", "--columns"]),
        ("Size,,Cost,\nw,h,net,tax\n1,2,3,4\n", ["line 1", "--skip-lines 1"]),
        ("PK\x03\x04\0\0\n", ["line 1", "workbook"]),
    ] {
        let outcome = read(input);
        outcome.fails_with(&parts);
        assert!(outcome.records.is_empty());
    }
}

#[test]
fn what_cannot_be_found_from_the_file_can_be_given() {
    let options = with(CsvOptions {
        delimiter: Some(b' '),
        no_quotes: true,
        skip_lines: Some(1),
        columns: vec!["n".into(), "size".into()],
        ..Default::default()
    });
    let outcome = from_file("a title\n1 \"5\n", Format::Csv, &options);
    assert_eq!(outcome.values(), [r#"{"n":1,"size":"\"5"}"#]);
}

#[test]
fn fields_and_types_must_name_a_column() {
    let keyed = |field: &str| DecodeOptions { key_field: Some(field.into()), ..Default::default() };
    assert_eq!(
        from_file(CLEAN, Format::Csv, &keyed("ID")).records[1].key.as_deref(),
        Some(&b"2"[..])
    );
    from_file(CLEAN, Format::Csv, &keyed("sku")).fails_with(&["no column `sku`", "`price`"]);
    let typed =
        |types: &str| with(CsvOptions { types: types.parse().unwrap(), ..Default::default() });
    from_file(CLEAN, Format::Csv, &typed("sku=text")).fails_with(&["no column `sku`"]);
    from_file(CLEAN, Format::Csv, &typed("name=number")).fails_with(&["line 2", "column `name`"]);
}

#[test]
fn an_empty_file_or_a_bare_header_has_no_rows() {
    for input in ["", "\n\n", "\u{feff}", "a,b", "a;b\n"] {
        assert_eq!(read(input).values(), [""; 0]);
    }
}
