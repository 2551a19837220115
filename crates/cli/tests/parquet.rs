//! `--format parquet`, both ways.

#[allow(dead_code, reason = "the command's other tests use the rest")]
#[path = "command/shell.rs"]
mod shell;

use rustix::process::Signal;
use serde_json::json;
use shell::{Shell, eventually};

fn with_rows(rows: &str) -> Shell {
    let shell = Shell::new();
    shell.put("rows", rows);
    shell.ok("ackline write s rows");
    shell
}

#[test]
fn a_late_field_and_a_change_of_type_survive_a_file_or_a_pipe() {
    let shell =
        with_rows("{\"id\":9007199254740993,\"v\":1}\n{\"id\":2,\"v\":\"x\",\"late\":[true]}\n");
    shell.run("ackline read s --format parquet > OUT.PARQUET").expect(0, &["`v`", "JSON text"]);
    shell.ok(
        "ackline write file OUT.PARQUET; cat OUT.PARQUET | ackline write pipe --format parquet",
    );
    let rows =
        "{\"id\":9007199254740993,\"v\":1,\"late\":null}\n{\"id\":2,\"v\":\"x\",\"late\":[true]}\n";
    assert_eq!([shell.ok("ackline read file"), shell.ok("ackline read pipe")], [rows; 2]);
}

#[test]
fn fields_choose_the_columns_and_columns_give_keys_and_times() {
    let shell = with_rows("{\"k\":7,\"x\":0,\"t\":\"2018-02-03\"}\n{\"k\":8,\"t\":\"soon\"}\n");
    shell.ok("ackline read s --format parquet --fields t,k > a.parquet");
    shell
        .run("ackline write b a.parquet --key-field k --time-field t")
        .expect(1, &["a.parquet row 2", "soon"]);
    let written = shell.json("ackline read b -J").remove(0);
    let expected =
        [json!(r#"{"t":"2018-02-03","k":7}"#), json!("7"), json!("2018-02-03T00:00:00Z")];
    assert_eq!(["value", "key", "time"].map(|part| written[part].clone()), expected);
}

#[test]
fn nothing_is_acked_until_the_whole_file_is_written() {
    let shell = with_rows("{\"n\":1}\n{\"n\":2}\n");
    let unacked = || shell.ok("ackline read s -g g").lines().count();
    shell.run("ackline read s -g g --ack --format parquet > /dev/full").expect(1, &["space"]);
    assert_eq!(unacked(), 2);

    // The temporary file has no name, so only the descriptor shows that rows have reached it.
    shell.ok(r#"seq 3 20000 | sed 's/.*/{"n":&}/' | ackline write s"#);
    let follower = |file: &str| {
        let running = shell.start(&format!(
            "echo $$ > pid; TMPDIR=$PWD exec ackline read s -g g --ack -f --format parquet > {file}"
        ));
        let spooled = r##"find -L /proc/$(cat pid)/fd -type f -links 0 -size +100k 2>/dev/null"##;
        eventually("rows are read", || !shell.run(spooled).out.is_empty());
        running
    };
    follower("killed.parquet").stop(Signal::KILL);
    assert_eq!(unacked(), 20_000);
    follower("stopped.parquet").stop(Signal::TERM).expect(0, &[]);
    shell.ok("ackline write back stopped.parquet");
    assert!(shell.count("back") > 0);
    assert_eq!(shell.count("back") as usize + unacked(), 20_000);
}

#[test]
fn a_value_that_is_no_object_ends_a_whole_file_of_the_rows_before_it() {
    let shell = with_rows("{\"n\":1}\nhello\n{\"n\":3}\n");
    shell
        .run("ackline read s -g g --ack --format parquet > a.parquet")
        .expect(1, &["offset 1", "`hello`"]);
    assert_eq!(shell.ok("ackline write back a.parquet; ackline read back"), "{\"n\":1}\n");
    assert_eq!(shell.ok("ackline read s -g g"), "hello\n{\"n\":3}\n");
}

#[test]
fn appending_and_what_is_not_parquet_are_refused() {
    let shell = with_rows("{\"n\":1}\n");
    shell.run("ackline read s -g g --ack --format parquet >> rows").expect(2, &["new file"]);
    shell
        .run("ackline write t rows --format parquet")
        .expect(1, &["rows: cannot read it as Parquet"]);
    assert_eq!((shell.get("rows"), shell.count("t")), (shell.ok("ackline read s -g g"), 0));
}
