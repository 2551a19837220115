use rustix::process::Signal;

use crate::shell::{Running, Shell, eventually, numbers, up_to};

#[test]
fn a_closed_pipe_is_a_quiet_end() {
    let shell = Shell::with_numbers(400_000);
    for flags in ["", "--follow --last 1"] {
        let ended = shell.run(&format!("ackline read s {flags} | head -n 1")).expect(0, &[]);
        assert_eq!((ended.out.lines().count(), &*ended.err), (1, ""));
    }
}

#[test]
fn a_closed_pipe_is_an_error_when_acking() {
    let shell = Shell::with_numbers(400_000);
    shell.run("ackline read s -g g --ack | head -n 1").expect(1, &["closed"]);
    assert_eq!(shell.unacked().last(), Some(&400_000));
}

#[test]
fn an_interrupted_write_keeps_its_whole_lines_and_does_not_exit_0() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let shell = Shell::new();
        let mut writer = shell.start("exec ackline write s");
        writer.send("1\n2\nhalf a li");
        eventually("two lines are stored", || shell.count("s") == 2);
        writer.signal(signal);
        assert_eq!(writer.wait().expect(status, &["interrupted"]).confirmed(), 2);
        assert_eq!(shell.ok("ackline read s"), "1\n2\n");
    }
}

#[test]
fn an_interrupted_write_of_a_busy_input_tells_exactly_how_far_it_came() {
    let shell = Shell::new();
    let writer = shell.start("exec ackline write s < <(seq 1000000000)");
    eventually("something is stored", || shell.count("s") > 0);
    let confirmed = writer.stop(Signal::TERM).expect(143, &[]).confirmed();
    assert_eq!(shell.count("s"), confirmed);
    assert_eq!(numbers(&shell.ok("ackline read s --last 1")), [confirmed]);
}

#[test]
fn an_interrupted_write_of_a_file_does_not_wait_for_its_buffer() {
    let shell = Shell::new();
    shell.ok("seq 1000000 > in");
    let writer = shell.start("exec ackline write s in --batch off");
    eventually("something is stored", || shell.count("s") > 0);
    let confirmed = writer.stop(Signal::TERM).expect(143, &["interrupted"]).confirmed();
    assert!(numbers(&shell.ok("ackline read s")) == up_to(confirmed));
}

#[test]
fn a_signal_is_the_normal_end_of_a_follower_and_keeps_its_acks() {
    let shell = Shell::with_numbers(3);
    let reader = shell.start("exec ackline read s -g g --ack --follow");
    eventually("all is printed", || numbers(&reader.out()) == up_to(3));
    reader.stop(Signal::INT).expect(0, &["acked 3"]);
    assert_eq!(shell.unacked(), [0; 0]);
}

#[test]
fn a_reader_stops_on_a_stalled_output_and_acks_only_what_got_through() {
    let shell = Shell::with_numbers(400_000);
    shell.ok("mkfifo fifo");
    let mut sink = shell.start("exec 3< fifo; head -c 1 <&3; read; cat <&3");
    let reader = shell.start("exec ackline read s -g g --ack > fifo");
    eventually("output has begun", || !sink.out().is_empty());
    reader.stop(Signal::TERM).expect(143, &["interrupted"]);
    sink.send("\n");
    let whole_lines = sink.wait().out.matches('\n').count() as u64;
    assert!(shell.unacked()[0] <= whole_lines + 1);
}

fn busy_handler(shell: &Shell) -> Running {
    shell.put("job", "echo $$ > pid; until test -e go; do sleep 0.01; done; cat");
    let reader = shell.start("exec ackline read s -g g --exec 'exec sh job'");
    eventually("the handler runs", || !shell.get("pid").is_empty());
    reader.press_ctrl_c();
    eventually("the reader says that it waits", || reader.err().contains("second signal"));
    reader
}

#[test]
fn ctrl_c_lets_a_handler_finish_and_starts_no_other() {
    let shell = Shell::with_numbers(3);
    let reader = busy_handler(&shell);
    shell.put("go", "");
    assert_eq!(reader.wait().expect(130, &[]).out, "1");
    assert_eq!(shell.unacked(), [2, 3]);
}

#[test]
fn a_second_signal_ends_the_reader_and_its_handler_at_once() {
    let shell = Shell::with_numbers(3);
    busy_handler(&shell).stop(Signal::INT).expect(130, &[]);
    let state = format!("/proc/{}/stat", shell.get("pid").trim());
    eventually("the handler is gone", || {
        std::fs::read_to_string(&state).map_or(true, |stat| stat.contains(") Z "))
    });
    assert_eq!(shell.unacked(), up_to(3));
}
