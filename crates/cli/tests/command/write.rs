use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use crate::shell::{Shell, eventually, numbers, up_to};

#[test]
fn files_and_standard_input_are_written_in_order_each_in_its_format() {
    let shell = Shell::new();
    shell.put("a.txt", "one\r\n\r\ntwo");
    shell.put("b.CSV", "n;m\n3;x\n");
    shell.put("c.tsv", "text\na, b\n");
    let ended = shell.run("echo piped | ackline produce s a.txt - b.CSV c.tsv");
    assert_eq!(ended.expect(0, &["wrote 5 messages to s"]).out, "");
    let expected = "one\ntwo\npiped\n{\"n\":3,\"m\":\"x\"}\n{\"text\":\"a, b\"}\n";
    assert_eq!(shell.ok("ackline consume s"), expected);
}

#[test]
fn a_csv_that_the_shell_redirects_is_a_file_and_a_piped_one_is_not() {
    let shell = Shell::new();
    shell.put("in", "n\n1\n");
    shell.ok("ackline write s --format csv < in; cat in | ackline write s --format CSV");
    assert_eq!(shell.ok("ackline read s"), "{\"n\":1}\n{\"n\":\"1\"}\n");
}

#[test]
fn any_bytes_survive_a_trip_through_envelopes() {
    let shell = Shell::new();
    let bytes: Vec<u8> = (0..=255).collect();
    shell.put("bytes", &bytes);
    shell.ok(r"ackline write a bytes --format raw -k $'k\xff' -H $'h\xfe=\xfd' -H plain=x=y
        ackline read a -J | ackline write b -J
        ackline read b --format raw | cmp - bytes");
    let (a, b) = (shell.json("ackline read a -J"), shell.json("ackline read b -J"));
    assert_eq!(a, b);
    assert_eq!(a[0]["value_base64"], STANDARD.encode(bytes));
    assert_eq!(a[0]["key_base64"], STANDARD.encode(b"k\xff"));
    let odd =
        json!({"name_base64": STANDARD.encode(b"h\xfe"), "value_base64": STANDARD.encode(b"\xfd")});
    assert_eq!(a[0]["headers"], json!([odd, {"name": "plain", "value": "x=y"}]));
}

#[test]
fn a_slow_input_reaches_a_following_reader_line_by_line() {
    for (flags, first, shown) in [("", "a\n", "a\n"), ("--format csv", "h\na\n", "{\"h\":\"a\"}\n")]
    {
        let shell = Shell::new();
        let reader = shell.start("exec ackline read s --follow");
        let mut writer = shell.start(&format!("exec ackline write s {flags}"));
        writer.send(first);
        eventually("the first line is printed while the input is open", || reader.out() == shown);
        writer.send("b\n");
        eventually("the second line is printed", || reader.out().lines().count() == 2);
        writer.close_input();
        writer.wait().expect(0, &["wrote 2 messages"]);
    }
}

#[test]
fn keys_and_times_come_from_fields_and_the_value_is_untouched() {
    let shell = Shell::new();
    let line = r#"{ "id": 7, "at": 1517616000123, "price": 1.50 }"#;
    shell.put("in", line);
    shell.ok("ackline write s in --key-field id --time-field at --time-unit ms");
    let message = shell.json("ackline read s -J").remove(0);
    assert_eq!(
        [&message["value"], &message["key"], &message["time"]],
        [line, "7", "2018-02-03T00:00:00.123Z"]
    );
}

#[test]
fn every_batching_mode_stores_everything_in_order() {
    for flags in [
        "--batch auto",
        "--batch off",
        "--batch linger",
        "--linger 1h --batch-size 7",
        "--buffer 1",
    ] {
        let shell = Shell::new();
        assert_eq!(
            numbers(&shell.ok(&format!("seq 50 | ackline write s {flags}; ackline read s"))),
            up_to(50)
        );
    }
}

#[test]
fn a_producer_stores_nothing_twice_and_refuses_other_content() {
    let shell = Shell::new();
    shell.ok("seq 3 | ackline write s --producer p");
    shell
        .run("seq 5 | ackline write s --producer p")
        .expect(0, &["wrote 2 messages", "3 duplicates"]);
    shell.run("seq 2 9 | ackline write s --producer p").expect(1, &["content"]);
    assert_eq!(numbers(&shell.ok("ackline read s")), up_to(5));
}

#[test]
fn an_empty_input_makes_an_empty_stream_and_quiet_says_nothing() {
    let ended = Shell::new().run("ackline write s -q; ackline read s").expect(0, &[]);
    assert_eq!((&*ended.out, &*ended.err), ("", ""));
}

#[test]
fn a_file_address_names_the_folder() {
    let shell = Shell::new();
    shell.ok("echo a | ackline write file://$PWD/elsewhere/s");
    assert_eq!(shell.ok("ACKLINE_DIR=elsewhere ackline read s"), "a\n");
}
