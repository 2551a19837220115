use serde_json::json;

use crate::shell::{Shell, numbers, up_to};

#[test]
fn exit_0_acks_and_a_failure_holds_the_group() {
    let shell = Shell::with_numbers(4);
    let script = "ackline read s -g g --max-attempts 2 --exec 'n=$(cat); echo $n.$ACKLINE_ATTEMPT; test $n != 3'";
    let ended = shell.run(script).expect(1, &["exit status 1", "--dead-letter"]);
    assert_eq!(ended.out, "1.1\n2.1\n3.1\n3.2\n");
    assert_eq!(shell.unacked(), [3, 4]);
}

#[test]
fn equal_messages_each_get_their_own_attempts_and_dead_letter() {
    let shell = Shell::new();
    shell.ok(r"printf 'bad\nbad\ngood\n' | ackline write s");
    shell.ok("ackline read s -g g --max-attempts 3 --dead-letter dead \
        --exec 'v=$(cat); echo $v >> calls; test $v = good'");
    assert_eq!(shell.get("calls"), "bad\n".repeat(6) + "good\n");
    assert_eq!(shell.info("s")["groups"][0]["lag"], 0);
    let dead = shell.json("ackline read dead -J");
    assert_eq!(dead.iter().map(|letter| &letter["value"]).collect::<Vec<_>>(), ["bad", "bad"]);
    assert!(dead[0]["headers"].to_string().contains("exit status 1"), "{dead:?}");
    assert_eq!(shell.ok("ackline pipe dead s -g retry; ackline read s -g g"), "bad\nbad\n");
}

#[test]
fn a_message_reaches_the_command_as_data_and_never_as_code() {
    let shell = Shell::new();
    let text = "$(touch hacked); `touch hacked` '\" {}";
    let headers = json!([{"name": text, "value": text}]);
    let messages = [
        json!({"value": text, "key": text, "headers": headers, "time": "2024-03-01T00:00:00Z"}),
        json!({"value": null, "key": "a\0b"}),
    ];
    shell.put("in", messages.map(|message| message.to_string()).join("\n"));
    shell.ok("ackline write s in -J
        ACKLINE_KEY=stale ackline read s --exec 'cat > value$ACKLINE_OFFSET; env > env$ACKLINE_OFFSET'");
    assert_eq!((&*shell.get("value0"), &*shell.get("value1")), (text, ""));
    let has = |file: &str, line: &str| shell.get(file).lines().any(|found| found == line);
    for line in [
        &format!("KEY={text}"),
        &format!("HEADERS={headers}"),
        "TIME=2024-03-01T00:00:00Z",
        "STREAM=s",
        "SHARD=0",
    ] {
        assert!(has("env0", &format!("ACKLINE_{line}")), "{line}");
    }
    assert!(has("env1", "ACKLINE_KEY_BASE64=YQBi") && has("env1", "ACKLINE_NULL=1"));
    assert!(!shell.get("env1").contains("ACKLINE_KEY=") && !shell.path("hacked").exists());
}

#[test]
fn a_large_message_arrives_whole_and_need_not_be_read() {
    let shell = Shell::new();
    shell.ok(r#"printf '{"k":"%0300000d"}' 7 > in; ackline write s in --key-field k
        ackline read s --exec 'cmp - in' -J 2> /dev/null --max-attempts 1 && exit 9
        ackline read s -J --exec 'ackline write copy -J'; ackline read copy --format raw | cmp - in
        ackline read s -J --exec true"#);
    shell.run("ackline read s --exec true").expect(1, &["too long", "-J"]);
}

#[test]
fn jobs_run_side_by_side_and_keep_each_keys_order() {
    let shell = Shell::new();
    shell.ok("for key in a b c; do seq 5 | ackline write s -k $key; done");
    shell.put(
        "job",
        "touch $ACKLINE_KEY.seen
        until test -e a.seen -a -e b.seen -a -e c.seen; do sleep 0.01; done
        echo $(cat) >> $ACKLINE_KEY",
    );
    shell.ok("ackline read s -g g -j 3 --exec 'sh job'");
    assert!(["a", "b", "c"].iter().all(|key| numbers(&shell.get(key)) == up_to(5)));
}

#[test]
fn a_command_that_cannot_run_makes_no_dead_letters() {
    let shell = Shell::with_numbers(2);
    shell.run("ackline read s -g g --exec ./misspelt --dead-letter dead").expect(1, &["127"]);
    shell.run("ackline read s -g g --exec \"$unset\"").expect(2, &["--exec"]);
    assert_eq!((shell.unacked(), shell.count("dead")), (up_to(2), 0));
}

#[test]
fn a_command_that_hangs_is_killed_and_fails_its_attempt() {
    let shell = Shell::with_numbers(1);
    let script =
        "ackline read s -g g --max-attempts 1 --exec-timeout 200ms --exec 'sleep 600; true' | cat";
    shell.run(script).expect(1, &["--exec-timeout"]);
    assert_eq!(shell.unacked(), [1]);
}

#[test]
fn a_cursor_file_follows_only_what_was_handled() {
    let shell = Shell::with_numbers(4);
    shell
        .run("ackline read s --cursor-file c --max-attempts 1 --exec 'test $(cat) != 3'")
        .expect(1, &[]);
    assert_eq!(shell.ok("ackline read s --cursor-file c -n 1 --exec cat"), "3");
    assert_eq!(shell.ok("ackline read s --cursor-file c"), "4\n");
}
