//! The command on SQS and SNS, against the emulator.
#![cfg(feature = "aws")]

mod shell;

use std::{
    fs,
    io::Write,
    time::{Duration, Instant},
};

use ackline_testkit::proxy::Proxy;
use shell::{Shell, emulator, failure, until};

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn a_topic_and_its_queue_can_be_tried_with_the_command_alone() {
    let shell = Shell::new();
    let (topic, queue) = (format!("sns://{}", shell.name("t")), shell.name("q"));
    shell.run(&["create", &topic], "");
    assert!(shell.fail(&["write", &topic], "lost\n").contains("no subscription"));
    let subscription = format!("{topic}?subscription={queue}");
    shell.run(&["create", &subscription], "");
    shell.run(&["write", &topic], "a\nb\n");
    assert!(shell.run(&["ls", "sns://"], "").contains(&subscription));
    assert!(shell.run(&["info", &topic], "").contains(&queue));
    assert_eq!(sorted(&shell.run(&["read", &subscription, "--ack", "-n", "2"], "")), ["a", "b"]);
    for address in [&subscription, &topic, &format!("sqs://{queue}")] {
        shell.run(&["delete", address, "--yes"], "");
    }
    assert!(!shell.run(&["ls", "sqs://"], "").contains(&queue));
}

#[test]
fn a_pipe_through_a_queue_keeps_keys_headers_and_times() {
    let shell = Shell::new();
    let queue = shell.queue("q.fifo");
    let input = r#"{"value_base64":"AP8=","key":"a b","time":"2020-01-02T03:04:05.000000006Z","headers":[{"name":"z","value":"1"},{"name":"z","value":null}]}
{"value":null,"key":"a b","time":"2021-01-01T00:00:00Z"}
"#;
    shell.run(&["write", "before", "-J"], input);
    shell.run(&["pipe", "before", &queue], "");
    shell.run(&["pipe", &queue, "after", "-n", "2"], "");
    let copy = shell.run(&["read", "after", "-J"], "");
    assert_eq!((copy.lines().count(), &copy), (2, &shell.run(&["read", "before", "-J"], "")));
}

#[test]
fn a_missing_region_or_credential_fails_at_once_with_the_remedy() {
    let shell = Shell::new();
    let unset: [(&[&str], _); 2] = [
        (&["AWS_REGION"], "no AWS region is set"),
        (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials were found"),
    ];
    for (variables, cause) in unset {
        let mut command = shell.command(&["info", "sqs://q"]);
        variables.iter().for_each(|variable| _ = command.env_remove(variable));
        let error = failure(command.output().unwrap());
        assert!(error.contains(cause) && error.contains(variables[0]), "{error}");
    }
}

#[test]
fn a_profile_option_beats_the_keys_in_the_environment() {
    let shell = Shell::new();
    let queue = shell.queue("q");
    // The emulator takes a key of twelve digits for an account, in which the queue does not exist.
    let profile = "[other]\naws_access_key_id = 111111111111\naws_secret_access_key = test\n";
    fs::write(shell.path("credentials"), profile).unwrap();
    assert!(shell.fail(&["info", &queue, "-X", "profile=other"], "").contains("does not exist"));
    assert!(shell.fail(&["info", &queue, "-X", "profile=absent"], "").contains("absent"));
}

#[test]
fn a_stopped_service_ends_a_write_with_the_number_not_confirmed() {
    let shell = Shell::new();
    let queue = shell.queue("q");
    let proxy = Proxy::start(&emulator());
    let proxied = format!("{queue}?endpoint=http://{}", proxy.address());
    let write = ["write", &proxied, "--timeout", "3s"];

    let mut halfway = shell.spawn(&write);
    let mut input = halfway.stdin.take().unwrap();
    input.write_all(b"1\n2\n").unwrap();
    until(|| shell.messages(&queue) == 2);
    // The proxy passes a reply on at once, so a further round trip shows that it is through.
    shell.run(&["info", &proxied], "");
    proxy.refuse();
    input.write_all(b"3\n4\n5\n6\n").unwrap();
    drop(input);
    let output = halfway.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let error = failure(output);
    assert!(error.contains("4 not confirmed") && error.contains("cannot reach"), "{error}");

    let error = shell.fail(&write, "1\n2\n3\n4\n5\n6\n");
    assert!(error.contains("cannot reach"), "{error}");
    assert_eq!(shell.messages(&queue), 2);
}

#[test]
fn slow_readers_handle_each_message_once_and_a_dead_ones_message_returns() {
    const LEASE: Duration = Duration::from_secs(3);
    let shell = Shell::new();
    let queue = shell.queue("q?lease=3s");
    let calls = || fs::read_to_string(shell.path("calls")).unwrap_or_default();
    // Each handler runs until the test lets it go, or removes its folder.
    let handler = r#"echo "$(cat)" >> calls; while [ -e hold ]; do sleep 0.1; done"#;
    fs::write(shell.path("hold"), "").unwrap();
    let mut readers = Vec::new();
    for (count, value) in (1..).zip(["a\n", "b\n"]) {
        shell.run(&["write", &queue], value);
        readers.push(shell.spawn(&["read", &queue, "--exec", handler, "-n", &count.to_string()]));
        until(|| calls().lines().count() == count);
    }
    let began = Instant::now();
    until(|| began.elapsed() > 3 * LEASE);
    assert_eq!(calls(), "a\nb\n");

    readers[0].kill().unwrap();
    fs::remove_file(shell.path("hold")).unwrap();
    until(|| readers[1].try_wait().unwrap().is_some());
    assert_eq!(
        readers.iter_mut().map(|r| r.wait().unwrap().success()).collect::<Vec<_>>(),
        [false, true]
    );
    assert_eq!((calls(), shell.messages(&queue)), ("a\nb\na\n".into(), 0));
}

#[test]
fn equal_bad_messages_each_get_their_attempts_and_a_dead_letter() {
    for suffix in ["", ".fifo"] {
        let shell = Shell::new();
        let (queue, dead) = (shell.queue(&format!("q{suffix}")), shell.queue("dead"));
        shell.write_with_boto3(&queue, &["bad", "bad", "good"]);
        let handler = r#"value=$(cat); echo "$value" >> calls; [ "$value" = good ]"#;
        let attempts = ["--max-attempts", "3", "--dead-letter", &dead, "-n", "3"];
        shell.run(&[&["read", &queue, "--exec", handler], &attempts[..]].concat(), "");
        let calls = fs::read_to_string(shell.path("calls")).unwrap();
        assert_eq!(sorted(&calls), ["bad", "bad", "bad", "bad", "bad", "bad", "good"]);
        assert_eq!((shell.messages(&queue), shell.messages(&dead)), (0, 2));
        assert_eq!(shell.run(&["read", &dead, "--ack", "-n", "2"], ""), "bad\nbad\n");
    }
}

#[test]
fn a_queue_is_not_read_without_an_ack_or_from_a_place() {
    let shell = Shell::new();
    let queue = shell.queue("q");
    shell.run(&["write", &queue], "a\n");
    let refused: [&[&str]; 5] = [
        &[],
        &["--ack", "--cursor-file", "cursor"],
        &["--ack", "--since", "-1h"],
        &["--ack", "-g", "group"],
        &["--ack", "--key-regex", "x"],
    ];
    for flags in refused {
        let error = shell.fail(&[&["read", &queue, "--idle", "1s"], flags].concat(), "");
        assert!(error.contains("queue") || error.contains("--unmatched"), "{flags:?}: {error}");
    }
    assert_eq!(shell.messages(&queue), 1);
}
