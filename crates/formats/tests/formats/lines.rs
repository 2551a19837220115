use ackline_core::{Record, RecordRef};
use ackline_formats::{DecodeOptions, EncodeOptions, Encoder, Encoding, Format, Origin};

use crate::{from_file, from_pieces, utf16};

#[test]
fn line_ends_marks_and_blank_lines_are_not_data() {
    let options = DecodeOptions::default();
    for input in [
        "a\n\n é \n".into(),
        "\u{feff}a\r\n \t\r\n é ".into(),
        "a\r\r é \r".into(),
        "a\r\n\n\u{feff} é \n\n".into(),
        utf16("a\r\n\r\n é \r\n"),
    ] {
        let whole = from_file(&input, Format::Lines, &options);
        for outcome in [whole, from_pieces(input.chunks(1), Format::Lines, &options)] {
            assert_eq!(outcome.values(), ["a", " é "], "{input:?}");
            assert_eq!(outcome.lines, [1, 3], "{input:?}");
        }
    }
}

#[test]
fn bytes_inside_a_line_stay_as_they_are_unless_an_encoding_is_named() {
    let input = b"1%\r2%\x00\xe9\n";
    let outcome = from_file(input, Format::Lines, &DecodeOptions::default());
    assert_eq!(outcome.records, [Record::new(&b"1%\r2%\x00\xe9"[..])]);
    let options = DecodeOptions { encoding: Encoding::for_label(b"latin1"), ..Default::default() };
    assert_eq!(from_file(input, Format::Lines, &options).values(), ["1%\r2%\0é"]);
    let options = DecodeOptions { encoding: Encoding::for_label(b"sjis"), ..Default::default() };
    from_file(input, Format::Lines, &options).fails_with(&["line 1", "not Shift_JIS"]);
}

#[test]
fn lines_that_cross_reads_and_batches_come_whole() {
    let lines: Vec<String> = (0..300).map(|n| n.to_string().repeat(1 + n * n % 9001)).collect();
    let lines = [lines, vec!["x".repeat(3 << 20), "end".into()]].concat();
    assert!(
        from_file(lines.join("\n"), Format::Lines, &DecodeOptions::default()).values() == lines
    );
}

#[test]
fn a_line_over_the_limit_is_refused_after_those_before_it() {
    let options = DecodeOptions { max_message_bytes: 4, ..Default::default() };
    let outcome = from_file("1234\r\n12345\nnever\n", Format::Lines, &options);
    outcome.fails_with(&["in line 2", "limit of 4 bytes", "--max-message"]);
    assert_eq!(outcome.records, [Record::new("1234")]);
}

#[test]
fn an_endless_line_is_refused_at_the_limit() {
    let options = DecodeOptions { max_message_bytes: 1000, ..Default::default() };
    for format in [Format::Lines, Format::Raw, Format::Envelope, Format::Csv] {
        from_pieces(std::iter::repeat(&[b'x'; 512][..]), format, &options).fails_with(&["limit"]);
    }
}

#[test]
fn raw_keeps_every_byte_and_an_empty_file_is_an_empty_value() {
    for input in [&b"\xff\xfe a\r\n\n"[..], b""] {
        assert_eq!(
            from_file(input, Format::Raw, &Default::default()).records,
            [Record::new(input)]
        );
    }
}

#[test]
fn printing_lines_tells_when_it_cannot_be_undone() {
    for (value, lossy) in
        [(Some("a"), false), (Some("a\nb"), true), (Some("a\r"), true), (None, true)]
    {
        let mut encoder = Encoder::new(Format::Lines, EncodeOptions::default());
        let record = RecordRef { value: value.map(str::as_bytes), ..Default::default() };
        let mut out = Vec::new();
        encoder.encode([record].into_iter(), |_| Origin::default(), &mut out).unwrap();
        assert_eq!(out, format!("{}\n", value.unwrap_or_default()).as_bytes());
        assert_eq!(encoder.is_lossy(), lossy, "{value:?}");
    }
}
