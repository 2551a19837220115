//! On Kafka, SQS, SNS and Pub/Sub.

use std::env;

use rustix::process::Signal;

use crate::{
    lab, same_trees,
    shell::{Running, Shell, eventually},
};

fn unique() -> String {
    format!("ackline-test-{:016x}", fastrand::u64(..))
}

/// A server's `host:port`, which must be on this machine.
fn server(variable: &str) -> String {
    let value = env::var(variable).expect(r#"run eval "$(scripts/servers up kafka aws pubsub)""#);
    let host = value.trim_start_matches("http://");
    assert!(host.starts_with("127.0.0.1:"), "{variable} is not on loopback");
    host.to_owned()
}

fn topic(shell: &Shell, settings: &str) -> String {
    let address = format!("kafka://{}/{}", server("ACKLINE_TEST_KAFKA"), unique());
    shell.ok(&format!("ackline create {address} {settings}"));
    address
}

/// Leaves the cloud clients nothing but dummy credentials and the emulators.
fn emulated() -> String {
    format!(
        "unset ${{!AWS_@}}; export HOME=$PWD AWS_ENDPOINT_URL=http://{} AWS_REGION=us-east-1 \
         AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true \
         PUBSUB_EMULATOR_HOST={} GOOGLE_APPLICATION_CREDENTIALS=missing.json NO_GCE_CHECK=true;",
        server("AWS_ENDPOINT_URL"),
        server("PUBSUB_EMULATOR_HOST"),
    )
}

fn files_in(shell: &Shell, folder: &str) -> usize {
    shell.run(&format!("find {folder} -name .ackline -prune -o -type f -print")).out.lines().count()
}

#[test]
fn kafka_carries_a_tree_and_a_chunk_over_its_limit_is_refused() {
    let shell = lab(8 << 20);
    let topic = topic(&shell, "--shards 16");
    shell
        .run(&format!("ackline files send in {topic} --chunk-size 1MiB"))
        .expect(1, &["too large"]);
    shell.ok(&format!("ackline files send in {topic}; ackline files receive {topic} out"));
    same_trees(&shell, "out");
    assert_eq!(shell.count(&topic), 16 + 21);
    shell.run(&format!("ackline files receive {topic} out")).expect(0, &["received 0 files"]);
}

#[test]
fn the_chunk_size_fits_a_small_topic_after_encryption() {
    let shell = lab(1 << 20);
    let topic = topic(&shell, "--shards 3 -X create.max.message.bytes=131400");
    shell.ok(&format!(
        "ackline keys new k; ackline files send in {topic} --key-file k
         ackline files receive {topic} out --key-file k"
    ));
    same_trees(&shell, "out");
    assert_eq!(shell.count(&topic), 16 + 21);
}

#[test]
fn two_receivers_in_a_group_that_start_together_split_no_file() {
    let shell = lab(4 << 20);
    let topic = topic(&shell, "--shards 8");
    shell.ok(&format!("ackline files send in {topic} --chunk-size 64KiB"));
    let group = unique();
    let start =
        |folder| shell.start(&format!("exec ackline files receive {topic} {folder} -g {group} -f"));
    let receivers = ["one", "two"].map(start);
    eventually("all has come", || files_in(&shell, "one two") == 22);
    eventually("one stands by", || receivers.iter().any(|it| it.err().contains("standing by")));
    let ended = receivers.map(|receiver| receiver.stop(Signal::TERM).expect(0, &[]));
    same_trees(&shell, if ended[0].err.contains("22 files") { "one" } else { "two" });
}

#[test]
fn a_receiver_that_takes_over_from_a_killed_one_gets_the_whole_file() {
    let shell = lab(1 << 20);
    let (topic, group) = (topic(&shell, "--shards 8"), unique());
    shell.ok(&format!(
        "ackline files send in/big whole --chunk-size 32KiB; ackline read whole -J > chunks
         sed 20q chunks | ackline write {topic} -J"
    ));
    let start = |folder| -> Running {
        shell.start(&format!("exec ackline files receive {topic} {folder} -g {group} -f"))
    };
    let first = start("one");
    eventually("it has acked", || shell.info(&topic)["groups"][0]["lag"] == 0);
    let second = start("two");
    eventually("the second stands by", || second.err().contains("standing by"));
    let third = format!("ackline files receive {topic} three -g {group} --connect-timeout 4s");
    shell.run(&third).expect(1, &["two would split files"]);
    first.stop(Signal::KILL);
    shell.ok(&format!("sed 1,20d chunks | ackline write {topic} -J"));
    eventually("the file is whole", || shell.path("two/big").exists());
    second.stop(Signal::TERM).expect(0, &[]);
    shell.ok("cmp in/big two/big");
}

#[test]
fn one_group_name_serves_two_topics_at_once() {
    let shell = lab(10);
    let (one, two, group) = (topic(&shell, ""), topic(&shell, ""), unique());
    let receive = |topic: &str, folder| {
        format!("ackline files receive {topic} out --prefix {folder} -g {group}")
    };
    shell.ok(&format!("ackline files send in/big {two}; {}", receive(&two, "b")));
    shell.ok(&format!("ackline files send in {one}; ackline files send in {two}"));
    let follower = shell.start(&format!("exec {} -f", receive(&one, "a")));
    eventually("the follower is at work", || files_in(&shell, "out/a") == 22);
    shell.ok(&receive(&two, "b"));
    follower.stop(Signal::TERM).expect(0, &[]);
    same_trees(&shell, "out/b");
}

#[test]
fn queues_carry_a_tree_to_one_receiver_at_a_time() {
    let name = unique();
    let (fanned, subscription) =
        (format!("sns://{name}"), format!("'pubsub://test/{name}?subscription={name}'"));
    let queue = format!("sqs://{name}");
    for (made, to, from) in [
        (&queue, &queue, &queue),
        (&format!("'{fanned}?subscription={name}-2'"), &fanned, &format!("{queue}-2")),
        (&subscription, &subscription, &subscription),
    ] {
        let (shell, emulated) = (lab(1_200_000), emulated());
        let run = |script: String| shell.run(&format!("{emulated} {script}"));
        run(format!(
            "ackline keys new k; ackline create {made}; ackline files send in {to} --key-file k"
        ))
        .expect(0, &[]);
        let receive = format!("ackline files receive {from} --key-file k");
        run(format!("{receive} out --path-regex big")).expect(2, &["would delete"]);
        let receiver = shell.start(&format!("{emulated} exec {receive} out"));
        eventually("all has come", || files_in(&shell, "out") == 22);
        run(format!("{receive} other")).expect(1, &["another receiver is reading this queue"]);
        receiver.stop(Signal::TERM).expect(0, &["received 22 files"]);
        same_trees(&shell, "out");
        run(format!("{receive} other --idle 1s")).expect(0, &["received 0 files"]);
    }
}
