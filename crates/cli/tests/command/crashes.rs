//! kill -9 and damaged files.

use std::{collections::BTreeSet, fs, path::PathBuf};

use rustix::process::Signal;

use crate::shell::{Shell, eventually, first_copies, numbers, up_to};

const WRITERS: u64 = 3;
const EACH: u64 = 30_000;

/// Each writer's own numbers, padded so that a line which a kill cut short is known as such.
fn whole_lines(text: &str) -> Vec<u64> {
    text.lines().filter(|line| line.len() == 12).map(|line| line.parse().unwrap()).collect()
}

#[test]
fn every_message_is_accounted_for_when_writers_and_readers_are_killed() {
    let shell = Shell::new();
    shell.ok("ackline create s");
    for writer in 0..WRITERS {
        let lines: String = (1..=EACH).map(|n| format!("{:012}\n", writer * EACH + n)).collect();
        shell.put(&format!("in{writer}"), lines);
    }
    let write = |writer| format!("ackline write s in{writer} --producer p{writer}");
    let readers = [
        "ackline read s -g alone --ack >> alone",
        "ackline read s -g pool --shared --ack >> pool1",
        "ackline read s -g pool --shared --ack >> pool2",
        "ackline read s --cursor-file cursor >> resumed",
    ];
    for round in 0..6 {
        let (stored, printed) = (shell.count("s"), shell.get("alone").len());
        let mut running: Vec<_> = (readers.iter().map(|reader| format!("exec {reader} --follow")))
            .chain(
                (0..WRITERS)
                    .map(|writer| format!("exec {} --batch-size {}", write(writer), 3 + round)),
            )
            .map(|script| shell.start(&script))
            .collect();
        eventually("the round gets somewhere", || {
            stored == WRITERS * EACH
                || (shell.count("s") > stored && shell.get("alone").len() > printed)
        });
        running.rotate_left(round);
        for process in running {
            let ended = process.stop(Signal::KILL);
            assert!([-9, 0].contains(&ended.status), "{ended:?}");
        }
        assert!(round > 0 || shell.count("s") < WRITERS * EACH, "no writer was killed at work");
    }
    (0..WRITERS).for_each(|writer| _ = shell.ok(&write(writer)));
    readers.iter().for_each(|reader| _ = shell.ok(reader));

    let stored = numbers(&shell.ok("ackline verify s > /dev/null; ackline read s"));
    for writer in 0..WRITERS {
        let own = stored.iter().filter(|n| (**n - 1) / EACH == writer).map(|n| n - writer * EACH);
        assert!(own.eq(1..=EACH), "writer {writer} has a gap, a repeat or a wrong order");
    }
    for file in ["alone", "resumed"] {
        assert!(first_copies(whole_lines(&shell.get(file))) == stored, "{file}");
    }
    let pooled: BTreeSet<_> =
        ["pool1", "pool2"].iter().flat_map(|file| whole_lines(&shell.get(file))).collect();
    assert!(pooled.into_iter().eq(1..=WRITERS * EACH));
}

#[test]
fn a_dead_members_messages_go_to_the_others() {
    let shell = Shell::with_numbers(20);
    let job = "touch began; while kill -0 $PPID 2> /dev/null; do sleep 0.05; done";
    let stuck = shell.start(&format!("exec ackline read s -g g --shared --exec '{job}'"));
    eventually("the first member holds a message", || shell.path("began").exists());
    let other = shell.start("exec ackline read s -g g --shared --ack --follow");
    stuck.stop(Signal::KILL);
    eventually("the other gets all", || other.out().lines().count() >= 20);
    assert_eq!(numbers(&other.out()).into_iter().collect::<BTreeSet<_>>(), (1..=20).collect());
}

/// A stream of the numbers from 1 to 30, written in three batches, after `change` to its segment.
fn damaged(change: impl FnOnce(&mut Vec<u8>)) -> Shell {
    let shell = Shell::new();
    shell.ok("for n in 1 11 21; do seq -f %050g $n $((n + 9)) > in; ackline write s in; done");
    let files = fs::read_dir(shell.path("streams/s")).unwrap().map(|entry| entry.unwrap().path());
    let segment: PathBuf =
        files.filter(|path| path.extension().is_some_and(|e| e == "seg")).max().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    change(&mut bytes);
    fs::write(segment, bytes).unwrap();
    shell
}

/// Where the padded number stands in a segment.
fn place_of(number: u64, bytes: &[u8]) -> usize {
    bytes.windows(50).position(|window| window == format!("{number:050}").as_bytes()).unwrap()
}

#[test]
fn a_tail_that_was_never_confirmed_is_set_aside() {
    for filler in [0, 0xa5] {
        let shell = damaged(|bytes| bytes.extend([filler; 4096]));
        assert_eq!(numbers(&shell.ok("ackline read s")), up_to(30));
        assert_eq!(numbers(&shell.ok("echo 31 | ackline write s; ackline read s")), up_to(31));
        shell.ok("ackline verify s");
    }
}

#[test]
fn damage_to_confirmed_data_is_reported_and_one_command_mends_it() {
    let cut = damaged(|bytes| bytes.truncate(bytes.len() - 7));
    let flipped = damaged(|bytes| {
        let middle = place_of(15, bytes);
        bytes[middle] ^= 1;
    });
    for (shell, lost) in [(cut, 21..31), (flipped, 11..21)] {
        let read = shell.run("ackline read s").expect(1, &[".seg", "--repair"]);
        assert_eq!(numbers(&read.out), up_to(lost.start - 1));
        assert!(
            shell.run("ackline verify s").expect(1, &["--repair"]).out.contains("10 messages lost")
        );
        assert!(shell.ok("ackline verify s --repair").contains("set aside"));
        let kept: Vec<_> = (1..=31).filter(|number| !lost.contains(number)).collect();
        assert_eq!(numbers(&shell.ok("echo 31 | ackline write s; ackline read s")), kept);
    }
}
