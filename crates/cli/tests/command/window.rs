use rustix::process::Signal;
use serde_json::json;

use crate::shell::Shell;

const SPAN: &str = "--since 1700000000 --until 1700000004 --time-field t";

fn with_seconds(seconds: &str) -> Shell {
    let shell = Shell::new();
    shell.ok(&format!(r#"printf '{{"t":170000000%s}}\n' {seconds} | ackline write s"#));
    shell
}

#[test]
fn a_settled_window_is_printed_in_time_order_with_its_report() {
    let shell = with_seconds("4 2 0 9 1");
    assert_eq!(
        shell.ok(&format!("ackline window s {SPAN} --format csv --report r")),
        "t\n1700000000\n1700000001\n1700000002\n"
    );
    let report = shell.json("cat r").remove(0);
    assert_eq!(
        (&report["verdict"], &report["count"], &report["gaps"]),
        (&json!("settled"), &json!(3), &json!([]))
    );
    let offsets = shell
        .json(&format!("ackline window s {SPAN} -J"))
        .into_iter()
        .map(|line| line["offset"].clone());
    assert_eq!(offsets.collect::<Vec<_>>(), [2, 4, 1]);
    assert!(shell.info("s")["groups"].as_array().unwrap().is_empty());
}

#[test]
fn gaps_give_status_3_unless_the_segments_leave_them_out() {
    let shell = with_seconds("0 1 3");
    let ended =
        shell.run(&format!("ackline window s {SPAN} --sample-rate 1 --report r --timeline"));
    assert_eq!(ended.expect(3, &["partial", "×"]).out.lines().count(), 3);
    assert_eq!(
        shell.json("cat r")[0]["gaps"],
        json!([["2023-11-14T22:13:22Z", "2023-11-14T22:13:23Z"]])
    );
    shell.put("locked", "start;end\r\n1700000001;1700000002\r\n1700000003;1700000009\r\n");
    let ended = shell.run(&format!("ackline window s {SPAN} --sample-rate 1 --segments locked"));
    assert_eq!(ended.expect(0, &["complete"]).out.lines().count(), 2);
}

#[test]
fn consecutive_windows_resume_from_their_file_and_keep_late_messages_apart() {
    let shell = with_seconds("0 3 1 2");
    let run = |until: u8| {
        let every = "--every 2s --cursor-file c --late late --report r";
        shell.ok(&format!(
            "ackline window s --since 1700000000 --until 170000000{until} --time-field t {every}"
        ))
    };
    assert_eq!(run(2).lines().count(), 2);
    shell.ok(r#"echo '{"t":1700000001.5}' | ackline write s"#);
    assert_eq!(run(4), "{\"t\":1700000002}\n{\"t\":1700000003}\n");
    assert_eq!(shell.json("cat late")[0]["offset"], 4);
    assert_eq!(
        shell.json("cat r").iter().map(|report| &report["late"]).collect::<Vec<_>>(),
        [0, 1]
    );
}

#[test]
fn a_resumed_series_ends_half_a_line_and_is_incomplete_if_it_leaves_a_late_message_out() {
    let shell = with_seconds("0 2");
    let series = "ackline window s --since 1700000000 --time-field t --every 2s --cursor-file c";
    shell.ok(&format!("{series} --until 1700000002; printf half > out"));
    shell.ok(r#"echo '{"t":1700000001}' | ackline write s"#);
    shell.run(&format!("{series} --until 1700000004 >> out")).expect(3, &["late: 1 message"]);
    assert_eq!(shell.get("out"), "half\n{\"t\":1700000002}\n");
}

#[test]
fn a_signal_ends_an_endless_series_and_leaves_the_unfinished_window_for_the_next_run() {
    let shell = Shell::with_numbers(3);
    let series = "ackline window s --since -1h --every 10000d --cursor-file c";
    let running = shell.start(&format!("exec {series}"));
    crate::shell::eventually("the cursor is stored", || !shell.get("c").is_empty());
    assert_eq!(running.stop(Signal::TERM).expect(0, &[]).out, "");
    assert_eq!(shell.ok(&format!("{series} --until now --latency-timeout 0")), "1\n2\n3\n");
}

#[test]
fn local_days_of_written_dates_can_be_appended_to_a_table() {
    let shell = Shell::new();
    shell.ok(r#"printf '{"t":"02/03/2018 %s","f":"=1"}\n' 07:00 09:00 | ackline write s"#);
    let days = "ackline window s --since 2018-02-03T12:00 --until 2018-02-04T08:00 --every 1d \
        --origin 2018-01-01T00:00-08:00 --time-field t --time-format '%m/%d/%Y %H:%M'";
    let table = shell.ok(&format!("{days} --format csv --fields t,f --no-header --keep-formulas"));
    assert_eq!(table.trim_end(), "02/03/2018 09:00,=1");
}

#[test]
fn bad_input_names_its_cause() {
    let shell = with_seconds("0 1");
    for (flags, status, cause) in [
        ("--since 2018-02-04 --until 2018-02-03", 2, "not after its start"),
        ("--since yesterdy --until now", 2, "is not a time"),
        ("--since -1h", 2, "--until"),
        ("--since 1700000000 --until now --time-field time", 1, "no field `time`"),
        ("--since 1700000000 --until 1700000009 --time-field t --time-unit ms", 1, "time unit `s`"),
        ("--since -1h --until now --segments nowhere", 2, "cannot read nowhere"),
    ] {
        shell
            .run(&format!("ackline window s --latency-timeout 0 {flags}"))
            .expect(status, &[cause]);
    }
}
