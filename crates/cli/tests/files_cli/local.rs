//! On the embedded log: statuses, commands, signals and kills.

use std::{fs, path::Path, thread::sleep, time::Duration};

use rustix::process::Signal;

use crate::{
    lab, same_trees,
    shell::{Shell, eventually},
};

#[test]
fn the_example_of_the_files_page_prints_what_it_shows() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/files.md");
    let (shell, text) = (Shell::new(), fs::read_to_string(page).unwrap());
    let block = text.split_once("```console").unwrap().1.split_once("\n```").unwrap().0;
    for example in block.split("\n$ ").skip(1) {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        assert_eq!(shell.ok(&format!("exec 2>&1; {command}")).trim_end(), shown, "{command}");
    }
    assert!(!shell.ok("ackline ls").contains("@files"));
}

#[test]
fn what_is_unfinished_or_set_aside_gives_status_3_and_can_be_mended() {
    let shell = lab(5000);
    shell.ok("ackline files send in/big whole --chunk-size 1000 --settle 0s
              ackline read whole -J > chunks; sed 2,3d chunks | ackline write s -J");
    shell
        .run("ackline files receive s out")
        .expect(3, &[r#"unfinished "big": 2 of 5 chunks missing: 2-3"#]);
    shell.run("ackline -q files receive s out").expect(3, &["2-3"]);
    shell.ok("echo mine > out/big; echo junk | ackline write s; ackline write s -J chunks");
    shell.run("ackline files receive s out").expect(3, &["--overwrite", "1 message set aside"]);
    assert_eq!(
        shell.ok("ackline write kept -J out/.ackline/aside/*.message; ackline read kept"),
        "junk\n"
    );
    shell.run("ackline files receive s out --overwrite").expect(0, &["received 1 file"]);
    shell.ok("cmp in/big out/big; rm out/big; ackline files receive s out; test ! -e out/big");
    shell.ok("ackline files receive whole out --from beginning; cmp in/big out/big");
}

#[test]
fn mistakes_are_named() {
    let shell = lab(0);
    shell.run("ackline files send nothing s").expect(1, &["no file or folder"]);
    shell.run("ackline files receive nothing out").expect(1, &["nothing"]);
    shell
        .run("ackline files send in s --path-regex '*.csv'")
        .expect(2, &["not a regular expression"]);
    shell.run("ackline files send in s --prefix /abs").expect(2, &["absolute"]);
    shell.run("ackline files receive s in/big").expect(1, &["in/big"]);
    shell.run("ackline files receive s out --exec true --results s").expect(2, &["results"]);
    assert_eq!(shell.count("s"), 0);
}

#[test]
fn a_command_gets_each_file_and_its_name_stays_text() {
    let shell = Shell::new();
    fs::create_dir_all(shell.path("in/d")).unwrap();
    shell.put("in/d/$(touch pwned); '\"", "abc");
    shell.ok(r#"ackline files send in s --settle 0s
        ackline files receive s out --results r --exec '
            cmp - "$1" && [ "$1" = "$ACKLINE_FILE" ] && echo "$ACKLINE_PATH $ACKLINE_SIZE $ACKLINE_SHA512"'"#);
    let [result] = &shell.json("ackline read r -J")[..] else { panic!("not one result") };
    assert!(result["value"].as_str().unwrap().starts_with("d/$(touch pwned); '\" 3 ddaf35a1"));
    assert_eq!(result["key"], "d_$(touch pwned); '\"_chunk_processing_result");
    assert!(!shell.path("pwned").exists());
}

#[test]
fn files_whose_command_failed_or_was_cut_off_are_retried_after_a_restart() {
    let shell = lab(10);
    shell.ok("ackline files send in s --settle 0s");
    let receive = "exec ackline files receive s out --exec";
    shell.run(&format!("{receive} no-such-program")).expect(1, &["could not find"]);
    let failing = r#"'[ -s "$1" ] && echo "$ACKLINE_PATH" >> done && [ "$ACKLINE_PATH" != big ]'"#;
    let ended = shell.run(&format!("{receive} {failing} -j 4 --max-attempts 1"));
    ended.expect(1, &[r#"not handled "empty": exit status 1"#, "20 handled, 2 not handled"]);
    let stuck =
        shell.start(&format!("{receive} 'touch began; while [ -e began ]; do sleep 0.1; done'"));
    eventually("a command runs", || shell.path("began").exists());
    stuck.stop(Signal::KILL);
    let again = shell.ok(&format!(r#"rm began; {receive} 'echo "$ACKLINE_PATH"'"#));
    assert_eq!(again, "big\nempty\n");
}

#[test]
fn kills_of_both_ends_at_any_moment_lose_nothing_and_show_no_part_of_a_file() {
    let (shell, mut random) = (lab(24 << 20), fastrand::Rng::with_seed(1));
    (0..400).for_each(|nth| shell.put(&format!("in/{nth}"), "x".repeat(nth * 50)));
    let send = "exec ackline files send in s --chunk-size 16KiB --settle 0s";
    let receive =
        r#"exec ackline files receive s out -g g --exec 'echo "$ACKLINE_PATH" >> done' -j 4"#;
    for round in 0..20 {
        let (sender, receiver) = (shell.start(send), shell.start(&format!("{receive} -f")));
        sleep(Duration::from_millis(random.u64(0..60 + 40 * round)));
        let (sent, received) = (sender.stop(Signal::KILL), receiver.stop(Signal::KILL));
        assert!([0, -9].contains(&sent.status) && received.status == -9, "{sent:?} {received:?}");
        let differences = shell.run("diff -r -x .ackline in out").out;
        assert!(differences.lines().all(|line| line.starts_with("Only in in")), "{differences}");
    }
    shell.ok(send);
    shell.ok(receive);
    same_trees(&shell, "out");
    assert_eq!(shell.ok("sort -u done | wc -l; ls out/.ackline/partial").trim(), "422");
}

#[test]
fn a_full_disk_ends_the_run_and_the_next_one_finishes_the_file() {
    let shell = lab(3 << 20);
    shell.ok("ackline files send in s --settle 0s");
    shell
        .run("ulimit -f 2048; ackline files receive s out -g g")
        .expect(1, &["cannot store chunk"]);
    assert!(!shell.path("out/big").exists());
    shell.ok("ackline files receive s out -g g");
    same_trees(&shell, "out");
}

#[test]
fn a_signal_ends_a_watcher_and_a_follower_cleanly_and_heartbeats_add_up() {
    let shell = lab(2000);
    let sender = shell.start(
        "exec ackline files send in s --watch --settle 10ms --heartbeat beats --heartbeat-id up",
    );
    let receiver =
        shell.start("exec ackline files receive s out -f --heartbeat beats --heartbeat-id down");
    eventually("the files have come", || shell.run("diff -r -x .ackline in out").status == 0);
    sender.stop(Signal::TERM).expect(0, &["sent 22 files"]);
    receiver.stop(Signal::INT).expect(0, &["received 22 files"]);
    let beats = shell.json("ackline read beats");
    assert_eq!(
        (&beats[0]["n_messages_produced"], &beats[1]["n_bytes_processed"]),
        (&22.into(), &2030.into())
    );

    let waiting =
        shell.start("echo x > in/late; touch in/a.log; exec ackline files send in s --settle 1h");
    eventually("it has looked", || waiting.err().contains("skipped"));
    waiting.stop(Signal::INT).expect(130, &[r#"not sent "late""#]);
}

#[test]
fn a_run_with_the_key_makes_up_for_runs_without_it() {
    let shell = lab(600_000);
    shell.ok("ackline keys new right; ackline keys new wrong
              ackline files send in s --key-file right --settle 0s
              ! grep -r -q -a 'run 1' streams/s");
    shell.run("ackline files receive s out -g g").expect(3, &["23 messages set aside"]);
    shell
        .run("ackline files receive s out -g g --key-file wrong")
        .expect(3, &["23 messages waiting for a key"]);
    shell.ok("ackline files receive s out -g g --key-file right");
    same_trees(&shell, "out");
    assert_eq!(shell.ok("ls out/.ackline/aside"), "");
}
