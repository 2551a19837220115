use rustix::process::Signal;

use crate::shell::{Shell, eventually, first_copies, numbers, up_to};

#[test]
fn a_copy_has_the_same_keys_headers_times_and_values() {
    let shell = Shell::new();
    shell.ok(r#"echo a | ackline write s -k k -H h=1 -H h=2; echo '{"value":null}' | ackline write s -J"#);
    shell.run("ackline pipe s t").expect(0, &["2 messages"]);
    assert_eq!(shell.json("ackline read s -J"), shell.json("ackline read t -J"));
}

#[test]
fn a_group_or_a_cursor_file_copies_only_what_is_new() {
    for flags in ["-g g", "-g g --shared", "--cursor-file c"] {
        let shell = Shell::with_numbers(3);
        let pipe = format!("ackline pipe s t {flags}");
        assert_eq!(shell.ok(&format!("{pipe} -n 2; ackline read t")), "1\n2\n");
        let copied =
            shell.ok(&format!("{pipe}; seq 4 5 | ackline write s; {pipe}; ackline read t"));
        assert_eq!(numbers(&copied), up_to(5), "{flags}");
    }
}

#[test]
fn a_copy_can_be_filtered_and_given_keys_and_headers() {
    let shell = Shell::new();
    shell.ok(r#"echo '{"id":7}' | ackline write s -k yes; echo x | ackline write s -k no"#);
    shell
        .run("ackline pipe s t --key-regex yes --key-field id -H via=pipe")
        .expect(0, &["skipped 1"]);
    let copies = shell.json("ackline read t -J");
    assert_eq!(
        (copies.len(), &copies[0]["key"], &copies[0]["headers"][0]["name"]),
        (1, &"7".into(), &"via".into())
    );
}

#[test]
fn an_option_goes_to_the_side_that_it_names() {
    let shell = Shell::with_numbers(1);
    shell.put("config", "nonsense=1\n");
    for flags in ["--source-option nonsense=1", "--source-config config"] {
        shell.run(&format!("ackline pipe s t {flags}")).expect(2, &["FROM", "nonsense"]);
    }
    for flags in ["--dest-option nonsense=1", "--dest-config config"] {
        shell.run(&format!("ackline pipe s t {flags}")).expect(2, &["TO", "nonsense"]);
    }
    shell
        .run("ackline pipe s kafka://127.0.0.1:1/t -X durability=os")
        .expect(2, &["--source-option"]);
    shell.ok("ackline pipe s t --dest-option durability=os");
}

#[test]
fn a_stream_is_not_piped_into_itself_nor_from_nowhere() {
    let shell = Shell::with_numbers(1);
    shell.run("ackline pipe s file://$ACKLINE_DIR/s --follow").expect(2, &[]);
    shell.run("ackline pipe missing t").expect(1, &["missing"]);
    assert_eq!(
        (shell.count("s"), shell.json("ackline ls --json")[0].as_array().unwrap().len()),
        (1, 1)
    );
}

#[test]
fn the_group_never_passes_a_refused_message() {
    let shell = Shell::new();
    shell.ok(r"printf '1\n0000000002\n3\n' | ackline write s");
    shell.run("ackline pipe s t -g g --max-message 5").expect(1, &["--max-message"]);
    assert_eq!(shell.unacked(), [2, 3]);
    assert_eq!(numbers(&shell.ok("ackline pipe s t -g g; ackline read t")), up_to(3));
    assert_eq!(shell.unacked(), [0; 0]);

    shell.ok("ackline pipe s u -g other --max-message 5 --dead-letter dead");
    assert_eq!(
        shell.ok("ackline read u; ackline read dead; ackline read s -g other"),
        "1\n3\n0000000002\n"
    );
}

/// Stops a slow pipe of 20,000 numbers five times while it is at work, then lets it finish.
fn copies_after_restarts(signal: Signal) -> Vec<u64> {
    let shell = Shell::with_numbers(20_000);
    for _ in 0..5 {
        let before = shell.count("t");
        let pipe = shell.start("exec ackline pipe s t -g g --batch off --follow");
        eventually("more is copied", || shell.count("t") > before || before >= 20_000);
        pipe.stop(signal);
    }
    numbers(&shell.ok("ackline pipe s t -g g; ackline read t"))
}

#[test]
fn a_pipe_that_is_asked_to_stop_copies_each_message_once() {
    assert!(copies_after_restarts(Signal::TERM) == up_to(20_000));
}

#[test]
fn a_pipe_that_is_killed_leaves_no_gap() {
    assert!(first_copies(copies_after_restarts(Signal::KILL)) == up_to(20_000));
}
