use rustix::process::Signal;

use crate::shell::{Shell, eventually, numbers, up_to};

fn keyed() -> Shell {
    let shell = Shell::new();
    shell.ok("echo 1 | ackline write s -k apple -H kind=fruit
        echo 2 | ackline write s -k beet -H kind=root
        echo 3 | ackline write s
        echo 4 | ackline write s -k apricot -H kind=dried");
    shell
}

#[test]
fn reading_starts_where_it_is_told() {
    let shell = Shell::new();
    shell.ok(r#"for n in 1 2 3 4; do
            echo "{\"value\":\"$n\",\"time\":\"2024-03-0$n\"}" | ackline write s -J
            ackline latest s > cursor$n
        done"#);
    for (flags, expected) in [
        ("", &[1, 2, 3, 4][..]),
        ("--from beginning -n 2", &[1, 2]),
        ("--from latest", &[]),
        ("-n 0", &[]),
        ("--last 3 -n 2", &[2, 3]),
        ("--last 9", &[1, 2, 3, 4]),
        ("--since 2024-03-03", &[3, 4]),
        ("--since -2h", &[]),
        ("--after $(cat cursor1)", &[2, 3, 4]),
        ("--offset 3", &[4]),
        ("--offset 0:2", &[3, 4]),
        ("--follow --idle 2s --last 1", &[4]),
    ] {
        assert_eq!(numbers(&shell.ok(&format!("ackline read s {flags}"))), expected, "{flags}");
    }
}

#[test]
fn a_cursor_from_before_the_stream_existed_starts_at_its_beginning() {
    let script = "c=$(ackline latest s); seq 2 | ackline write s; ackline read s --after $c";
    assert_eq!(Shell::new().ok(script), "1\n2\n");
}

#[test]
fn a_foreign_or_damaged_cursor_is_an_error() {
    let shell = Shell::with_numbers(2);
    shell
        .run("seq 2 | ackline write t; ackline read s --after $(ackline latest t)")
        .expect(1, &["another stream"]);
    shell.run("ackline read s --after $(ackline latest s)x").expect(1, &["cursor"]);
    shell.run("echo junk > c; ackline read s --cursor-file c").expect(1, &["c: ", "cursor"]);
    assert_eq!(shell.get("c"), "junk\n");
}

#[test]
fn printing_alone_changes_nothing_and_says_so() {
    let shell = Shell::with_numbers(5);
    assert_eq!(numbers(&shell.run("ackline read s -g g --last 1").expect(0, &["--ack"]).out), [5]);
    assert_eq!(shell.info("s")["groups"], serde_json::json!([]));
    assert_eq!(numbers(&shell.ok("ackline read s -g g --ack -n 2")), [1, 2]);
    assert_eq!(shell.unacked(), [3, 4, 5]);
    assert_eq!(shell.unacked(), [3, 4, 5]);
}

#[test]
fn a_start_point_applies_only_to_a_new_group() {
    let shell = Shell::with_numbers(5);
    assert_eq!(shell.ok("ackline read s -g g --ack --from latest"), "");
    shell.ok("seq 6 8 | ackline write s");
    assert_eq!(numbers(&shell.ok("ackline read s -g g --ack --last 1")), [6, 7, 8]);
    assert_eq!(shell.run("ackline read s -g g --last 1").expect(0, &["seek"]).out, "");
}

#[test]
fn a_cursor_file_resumes_after_what_was_printed() {
    let shell = Shell::with_numbers(5);
    assert_eq!(numbers(&shell.ok("ackline read s --cursor-file c -n 2")), [1, 2]);
    assert_eq!(numbers(&shell.ok("ackline read s --cursor-file c --last 1")), [3, 4, 5]);
    assert_eq!(shell.ok("ackline read s --cursor-file c"), "");
    shell.run("ackline read s --cursor-file no/such/c").expect(1, &["cursor file no/such/c"]);
}

#[test]
fn a_cursor_file_keeps_its_start_even_if_nothing_was_read() {
    let shell = Shell::with_numbers(2);
    let read = "ackline read s --cursor-file c --from latest";
    assert_eq!(shell.ok(&format!("{read}; echo 3 | ackline write s; {read}")), "3\n");
}

#[test]
fn a_cursor_file_never_passes_output_that_failed() {
    let shell = Shell::with_numbers(3);
    shell.run("ackline read s --cursor-file c > /dev/full").expect(1, &["No space"]);
    assert_eq!(numbers(&shell.ok("ackline read s --cursor-file c")), up_to(3));
}

#[test]
fn filters_choose_messages_and_count_the_rest() {
    let shell = keyed();
    for (flags, expected, said) in [
        ("--key-regex ^ap", &[1, 4][..], "skipped 2"),
        ("--header-regex kind=root", &[2], "skipped 3"),
        ("--key-regex ^ap --header-regex kind=^d", &[4], "skipped 3"),
        ("--key-regex beet -g g --ack", &[2], "skipped 3"),
    ] {
        assert_eq!(
            numbers(&shell.run(&format!("ackline read s {flags}")).expect(0, &[said]).out),
            expected
        );
    }
    assert_eq!(shell.unacked(), [0; 0]);
}

#[test]
fn a_filter_in_a_shared_group_needs_a_choice() {
    let shell = keyed();
    let read = "ackline read s -g g --shared --ack --key-regex ^ap";
    shell.run(read).expect(2, &["--unmatched"]);
    assert_eq!(shell.ok(&format!("{read} --unmatched release -n 2")), "1\n4\n");
    assert_eq!(shell.ok(&format!("{read} --unmatched ack")), "");
    assert_eq!(shell.info("s")["groups"][0]["lag"], 0);
}

#[test]
fn a_rewind_filters_what_the_group_had_and_never_moves_it_back() {
    let shell = keyed();
    shell.ok("ackline read s -g g --ack -n 2");
    let read = "ackline read s -g g --ack --rewind --key-regex apple";
    assert_eq!(shell.json(&format!("{read} -J -n 1"))[0]["replayed"], true);
    assert_eq!(shell.unacked(), [3, 4]);
    assert_eq!(numbers(&shell.ok(read)), [1, 3, 4]);
    shell.ok("echo 5 | ackline write s");
    assert_eq!(numbers(&shell.ok(&format!("{read} --filter-scope all"))), [1]);
}

#[test]
fn lines_that_cannot_be_undone_are_pointed_out_once() {
    let shell = Shell::new();
    shell.ok(
        r#"for v in '"a\nb"' null '"c\nd"'; do echo "{\"value\":$v}" | ackline write s -J; done"#,
    );
    let ended = shell.run("ackline read s").expect(0, &[]);
    assert_eq!((&*ended.out, ended.err.matches("-J").count()), ("a\nb\n\nc\nd\n", 1));
}

#[test]
fn csv_output_never_drops_a_late_field() {
    let shell = Shell::new();
    let reader = shell.start("exec ackline read s -g g --ack --follow --format csv");
    shell.ok(r#"echo '{"a":1}' | ackline write s"#);
    eventually("the first row is printed", || reader.out() == "a\n1\n");
    shell.ok(r#"printf '%s\n' '{"a":2}' '{"a":3,"b":"=x"}' | ackline write s"#);
    assert_eq!(reader.wait().expect(1, &["offset 2", "`b`", "--fields"]).out, "a\n1\n2\n");
    assert_eq!(shell.ok("ackline read s -g g --format csv --fields b --no-header"), "'=x\n");
    shell.run("ackline read s --format csv --fields a,c").expect(0, &["had the field `c`"]);
    assert_eq!(shell.ok("ackline read s --format csv"), "a,b\n1,\n2,\n3,'=x\n");
}

#[test]
fn a_second_member_stands_by_and_takes_over() {
    let shell = Shell::with_numbers(1);
    let first = shell.start("exec ackline read s -g g --ack --follow");
    eventually("the first member has acked", || shell.unacked().is_empty());
    let second = shell.start("exec ackline read s -g g --ack --follow");
    eventually("the second says that it waits", || !second.err().is_empty());
    assert_eq!(first.stop(Signal::TERM).expect(0, &[]).out, "1\n");
    shell.ok("echo 2 | ackline write s");
    eventually("the second member prints", || second.out() == "2\n");
}

#[test]
fn a_line_that_a_killed_reader_left_open_is_not_joined_to_the_next() {
    let shell = Shell::with_numbers(2);
    shell.ok("printf cut > out; ackline read s -g g --ack >> out");
    assert_eq!(shell.get("out"), "cut\n1\n2\n");
}
