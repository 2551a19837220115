use rustix::process::Signal;

use crate::shell::{Shell, eventually, numbers, up_to};

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn streams_are_made_listed_and_deleted() {
    let shell = Shell::new();
    assert_eq!(shell.ok("ackline ls; ackline ls --json"), "[]\n");
    shell.ok("ackline create a --max-age 7d --max-size 1GB; seq 3 | ackline write b");
    shell.run("ackline create a").expect(1, &["exists"]);
    shell.ok("ackline create a --if-missing");
    shell.run("ackline create c --shards 4").expect(2, &["shard"]);
    for place in ["", "file://$ACKLINE_DIR/"] {
        let listed = shell.json(&format!("ackline ls {place} --json")).remove(0);
        assert_eq!(
            listed.as_array().unwrap().iter().map(|stream| &stream["messages"]).collect::<Vec<_>>(),
            [0, 3]
        );
    }
    assert_eq!(words(&shell.ok("ackline ls"))[2][..3], ["b", "stream", "3"]);

    shell.run("ackline delete b").expect(2, &["--yes"]);
    assert_eq!(shell.count("b"), 3);
    shell.ok("ackline delete b --yes; ackline delete b --yes --if-exists");
    for command in ["delete --yes", "info", "read", "verify", "trim", "seek -g g --from latest"] {
        shell.run(&format!("ackline {command} b")).expect(1, &["b: "]);
    }
}

#[test]
fn info_shows_each_groups_lag() {
    let shell = Shell::with_numbers(5);
    shell.ok("ackline read s -g g --ack -n 2; ackline read s -g h --ack");
    let info = shell.info("s");
    assert_eq!(
        [&info["messages"], &info["groups"][0]["lag"], &info["groups"][1]["lag"]],
        [5, 3, 0]
    );
    assert!(words(&shell.ok("ackline info s")).contains(&vec!["g", "3"]));
    shell.ok("ackline delete s -g g --yes");
    assert_eq!(shell.info("s")["groups"][0]["name"], "h");
}

#[test]
fn a_watch_goes_on_until_it_is_stopped() {
    let shell = Shell::with_numbers(1);
    let watch = shell.start("exec ackline info s --json --watch --every 20ms");
    eventually("the first look", || watch.out().contains("\"messages\":1,"));
    shell.ok("echo 2 | ackline write s");
    eventually("a later look", || watch.out().contains("\"messages\":2,"));
    watch.stop(Signal::INT).expect(0, &[]);
    assert!(shell.ok("ackline info s --watch --every 20ms | head -n 40").contains("0/s"));
}

#[test]
fn seek_moves_a_group_either_way_unless_it_has_a_member() {
    let shell = Shell::with_numbers(5);
    for (flags, unacked) in
        [("--from latest", 0), ("--last 2", 2), ("--offset 1", 4), ("--since -1h", 5)]
    {
        shell
            .run(&format!("ackline seek s -g g {flags}"))
            .expect(0, &[&format!("has {unacked} messages")]);
        assert_eq!(shell.unacked(), up_to(5)[5 - unacked..]);
    }
    let member = shell.start("exec ackline read s -g g --ack --follow");
    eventually("the member reads", || !member.out().is_empty());
    shell.run("ackline seek s -g g --from beginning").expect(1, &[]);
}

#[test]
fn trim_stops_at_the_slowest_group_unless_forced() {
    let shell = Shell::new();
    shell.ok("seq -f %0200g 3000 | ackline write s --batch-size 100 -X segment_bytes=64KiB
        ackline read s -g g --ack -n 1000");
    shell.run("ackline trim s --keep-last 10").expect(2, &["--yes"]);
    shell.run("ackline trim s --keep-last 10 --yes").expect(0, &["the group g"]);
    assert!((2000..3000).contains(&shell.count("s")));
    assert_eq!(shell.unacked(), up_to(3000)[1000..]);

    let before = shell.count("s");
    let report = shell.json("ackline trim s --keep-last 10 --force --yes --json").remove(0);
    assert_eq!(report["messages"], before - shell.count("s"));
    assert_eq!(numbers(&shell.ok("ackline read s --last 10")), up_to(3000)[2990..]);
    shell.run("ackline read s -g g --ack").expect(1, &["are gone", "seek"]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let shell = Shell::new();
    let complete = "ackline completions bash > script; set +e; . ./script
        COMP_WORDS=(ackline read --cursor); COMP_CWORD=2; _ackline ackline --cursor read; echo $COMPREPLY";
    assert_eq!(shell.ok(complete), "--cursor-file\n");
    assert!(shell.ok("ackline completions zsh").contains("--key-field"));
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_question() {
    let shell = Shell::new();
    shell.put("slow", "echo 1; until test -e go; do sleep 0.05; done");
    let terminal = |command: &str| {
        shell.start(&format!("TERM=xterm script -qefc 'stty cols 80 rows 24; {command}' /dev/null"))
    };
    let writer = terminal("sh slow | ackline write s");
    eventually("the bar shows", || writer.out().contains("1 confirmed"));
    shell.put("go", "");
    writer.wait().expect(0, &[]);
    for (answer, status, left) in [("n\n", 1, 1), ("y\n", 0, 0)] {
        let mut delete = terminal("ackline delete s");
        eventually("it asks", || delete.out().contains("[y/N]"));
        delete.send(answer);
        delete.wait().expect(status, &[]);
        assert_eq!(shell.count("s"), left);
    }
}
