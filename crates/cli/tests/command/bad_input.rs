use crate::shell::{Shell, numbers, up_to};

#[test]
fn bad_input_names_its_place_and_keeps_what_came_before() {
    for (input, flags, cause) in [
        ("1\n2\n12345678901\n4\n", "--max-message 10", "--max-message"),
        (
            "{\"value\":\"1\"}\n{\"value\":\"2\"}\n{\"value\n{\"value\":\"4\"}\n",
            "-J",
            "the JSON ends",
        ),
        (
            "{\"k\":1}\n{\"k\":2}\n{\"j\":3}\n{\"k\":4}\n",
            "--key-field k",
            "key field `k` is missing",
        ),
        (
            "{\"k\":1}\n{\"k\":2}\n{\"k\":3,\"n\":[[]]}\n",
            "--key-field k --max-depth 2",
            "--max-depth",
        ),
        ("1,a\n2,b\n3\n4,d\n", "--format csv --columns n,m", "has 1 cell"),
    ] {
        let shell = Shell::new();
        shell.put("in", input);
        let ended = shell.run(&format!("cat in | ackline write s {flags}"));
        assert_eq!(ended.expect(1, &["standard input line 3", cause]).confirmed(), 2);
        assert_eq!(shell.count("s"), 2);
    }
}

#[test]
fn a_broken_csv_file_is_not_written_at_all() {
    let shell = Shell::new();
    shell.put("good.csv", "a,b\n1,2\n");
    shell.put("bad.csv", "a,b\n1,2\n3,\"4\n");
    let ended =
        shell.run("ackline write s good.csv bad.csv").expect(1, &["bad.csv line 3", "quote"]);
    assert_eq!((ended.confirmed(), shell.count("s")), (1, 1));
}

#[test]
fn an_endless_line_is_refused_at_the_default_limit_which_can_be_raised() {
    let shell = Shell::new();
    shell.run("ackline write s /dev/zero").expect(1, &["line 1", "67108864", "--max-message"]);
    shell.ok(
        "head -c 68000000 /dev/zero > big; ackline write s big --format raw --max-message 65MiB
        ackline read s --format raw | cmp - big",
    );
}

#[test]
fn a_wrong_file_name_is_found_before_anything_is_written() {
    let shell = Shell::new();
    shell.put("a", "1\n");
    shell.run("ackline write s a missing").expect(1, &["cannot read missing"]);
    shell.run("ackline write s a .").expect(1, &["directory"]);
    shell.put("a.txt", "1\n");
    shell.put("b.txt", "2\n");
    for arguments in ["*.txt", "a.txt < /dev/null"] {
        shell.run(&format!("ackline write {arguments}")).expect(2, &["the stream comes first"]);
    }
    assert_eq!(shell.ok("ackline ls"), "");
}

#[test]
fn a_file_that_is_not_lines_is_split_only_on_request() {
    let shell = Shell::new();
    shell.put("array.json", "[\n{\"a\":1}\n]\n");
    shell.ok("seq 3 | gzip > numbers.gz");
    shell.run("ackline write s array.json").expect(1, &["array.json", "jq"]);
    shell.run("ackline write s numbers.gz").expect(1, &["numbers.gz", "not text"]);
    shell.ok("ackline write s array.json --format lines");
    assert_eq!(shell.count("s"), 3);
}

#[test]
fn bad_usage_exits_with_2_and_says_what_is_wrong() {
    let shell = Shell::with_numbers(1);
    for (arguments, said) in [
        ("write 'a b'", "a b"),
        ("write ../up", "../up"),
        ("write smtp://x/y", "smtp://"),
        ("write s -X nonsense=1", "unknown option `nonsense`"),
        ("write s -X durability=", "empty"),
        ("write s --config missing", "missing"),
        ("write s -H plain", "NAME=VALUE"),
        ("write s --timeout 5", "unit"),
        ("write s --batch off --linger 1s", "--linger"),
        ("write s --types n=number", "--format csv"),
        ("read s --ack", "-g"),
        ("read s --shared --ack", "--group"),
        ("read s --since yesterdayish", "not a time"),
        ("read s --last 1 --from latest", "cannot be used with"),
        ("read s --key-regex '('", "regular expression"),
        ("read s --fields a", "--format csv"),
        ("read s --key-column k", "--format parquet"),
        ("read s -j 2", "--exec"),
        ("seek s --from latest", "-g"),
        ("frobnicate", "frobnicate"),
    ] {
        assert_eq!(shell.run(&format!("ackline {arguments}")).expect(2, &[said]).out, "");
    }
    assert_eq!(shell.count("s"), 1);
}

#[test]
fn a_refused_option_never_shows_its_value() {
    let shell = Shell::new();
    shell.put("config", "password hunter2\n");
    for arguments in [
        "s -X password=hunter2",
        "s -X hunter2",
        "'s?p=hunter2'",
        "s --config config",
        "kafka://me:hunter2@host/t",
    ] {
        let ended = shell.run(&format!("ackline write {arguments}")).expect(2, &[]);
        assert!(!ended.err.contains("hunter2"), "{}", ended.err);
    }
}

/// A limit on file size makes writes fail as a full disk does, and needs no mount.
#[test]
fn a_disk_that_fills_keeps_exactly_what_was_confirmed() {
    let shell = Shell::new();
    shell.ok("seq 300000 > in");
    let ended = shell.run("ulimit -f 2000; ackline write s in --producer p --batch-size 10000");
    let ended = ended.expect(1, &["in line", "too large", "not confirmed"]);
    assert!(ended.confirmed() > 0);
    assert!(numbers(&shell.ok("ackline read s")) == up_to(ended.confirmed()));
    assert!(
        numbers(&shell.ok("ackline write s in --producer p; ackline read s")) == up_to(300_000)
    );
}

#[test]
fn a_failed_write_ends_the_command_while_its_input_is_silent() {
    let shell = Shell::new();
    let mut writer = shell.start("ulimit -f 40; exec ackline write s");
    writer.send(&("x".repeat(60_000) + "\n"));
    writer.wait().expect(1, &["standard input line 1", "0 messages confirmed, 1 not confirmed"]);
}

#[test]
fn a_read_only_folder_is_named_and_can_still_be_read() {
    let shell = Shell::with_numbers(2);
    // Permissions bind root only once it has given up its capabilities.
    let as_user = if rustix::process::geteuid().is_root() {
        "setpriv --bounding-set=-all --inh-caps=-all"
    } else {
        ""
    };
    shell.ok("chmod -R a-w streams");
    let written =
        ["s", "new"].map(|stream| shell.run(&format!("{as_user} ackline write {stream} <<< 3")));
    let read = shell.run(&format!("{as_user} ackline read s"));
    shell.ok("chmod -R u+w streams");
    for ended in written {
        assert_eq!(ended.expect(1, &["streams/", "Permission denied"]).confirmed(), 0);
    }
    assert_eq!(read.expect(0, &[]).out, "1\n2\n");
}

#[test]
fn output_that_cannot_be_stored_is_not_acked() {
    let shell = Shell::with_numbers(3);
    shell.run("ackline read s -g g --ack > /dev/full").expect(1, &["standard output", "No space"]);
    assert_eq!(shell.unacked(), up_to(3));
}
