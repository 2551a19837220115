use std::{cell::RefCell, time::Duration};

use ackline::{ErrorKind, HandlerError, Message, PipeOptions, ReaderOptions, RunOptions, Stream};
use ackline_testkit::{
    numbered::{drain, number, record, sorted, write_all},
    scripted::{Call, Scripted, Step},
};
use tokio::time::{Instant, timeout};

use crate::{filled, group, open, seconds, sleep};

fn with_dead_letters(dead: &Scripted) -> RunOptions {
    RunOptions { max_attempts: 3, dead_letter: Some(dead.stream()), ..Default::default() }
}

async fn refuse_two(message: Message) -> Result<(), HandlerError> {
    if number(&message) == 2 {
        Err(format!("not on attempt {}", message.attempt()).into())
    } else {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn handlers_overlap_but_each_key_stays_in_order_through_failures() {
    let log = Scripted::log(3);
    write_all(&log.stream(), (0..300).map(|n| record(n).key((n % 11).to_string()))).await;
    let (random, done) = (RefCell::new(fastrand::Rng::with_seed(1)), RefCell::new(Vec::new()));
    let (active, most) = (RefCell::new(Vec::new()), RefCell::new(0));
    let options = RunOptions { concurrency: 4, max_attempts: 99, ..Default::default() };
    let handler = async |message: Message| {
        let key = number(&message) % 11;
        assert!(!active.borrow().contains(&key));
        active.borrow_mut().push(key);
        most.replace_with(|most| active.borrow().len().max(*most));
        let (time, fails) = {
            let mut random = random.borrow_mut();
            (random.u64(1..100), random.u8(0..4) == 0)
        };
        tokio::time::sleep(Duration::from_millis(time)).await;
        active.borrow_mut().retain(|other| *other != key);
        if fails {
            message.nack()
        } else {
            done.borrow_mut().push(number(&message))
        }
        Ok(())
    };
    let report = open(&log, group()).await.run_inline(options, handler).await.unwrap();
    let done = done.take();
    assert_eq!(
        (most.take(), report.handled, sorted(done.clone())),
        (4, 300, Vec::from_iter(0..300))
    );
    assert!(
        report.failures > 50
            && (0..11).all(|key| done.iter().filter(|n| *n % 11 == key).is_sorted())
    );
}

#[tokio::test(start_paused = true)]
async fn without_a_dead_letter_stream_a_run_stops_at_the_message_after_backing_off() {
    let log = filled(Scripted::log(1), 9).await;
    let start = Instant::now();
    let error = open(&log, group()).await.run(RunOptions::default(), refuse_two).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("offset 2 of shard 0: attempt 5, the last, failed: not on attempt 5"),
        "{error}"
    );
    assert_eq!((error.kind(), log.committed("g", 0)), (ErrorKind::Handler, Some(2)));
    assert!(start.elapsed() >= Duration::from_millis(50 + 100 + 200 + 400));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_carries_its_cause_and_can_be_piped_back() {
    let (log, dead) = (filled(Scripted::log(1), 4).await, Scripted::log(1));
    for round in 1..=2 {
        open(&log, group()).await.run(with_dead_letters(&dead), refuse_two).await.unwrap();
        let letter = dead.stored().pop().unwrap();
        let header = |name: &str| {
            letter.view().headers.get(format!("ackline-dead-{name}").as_bytes()).unwrap().to_vec()
        };
        assert_eq!(header("cause"), b"not on attempt 3");
        assert_eq!(
            (header("offset"), header("attempts")),
            ((2 * round).to_string().into_bytes(), b"3".to_vec())
        );
        assert_eq!(
            (letter.headers.len(), &letter.key, letter.time),
            (7, &log.stored()[2].key, log.stored()[2].time)
        );
        open(&dead, group()).await.pipe(&log.stream(), PipeOptions::default()).await.unwrap();
    }
    assert_eq!(drain(open(&log, group()).await).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_message_is_not_acked_until_its_dead_letter_is_stored() {
    let (log, dead) = (filled(Scripted::log(1), 4).await, Scripted::log(1));
    dead.always(Call::Send, Step::Fail(ErrorKind::Connection));
    let error =
        open(&log, group()).await.run(with_dead_letters(&dead), refuse_two).await.unwrap_err();
    assert_eq!((error.kind(), log.committed("g", 0)), (ErrorKind::Connection, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_stream_that_would_lose_or_loop_is_refused() {
    let log = filled(Scripted::log(1), 1).await;
    for dead_letter in [log.stream(), Stream::new("on-this-disk").unwrap()] {
        let options = RunOptions { dead_letter: Some(dead_letter), ..Default::default() };
        let error = open(&log, group()).await.run(options, refuse_two).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_stops_the_run_and_sets_nothing_aside() {
    let (log, dead) = (filled(Scripted::log(1), 4).await, Scripted::log(1));
    let handler =
        async |message: Message| if number(&message) == 1 { panic!("a bug") } else { Ok(()) };
    let error = open(&log, group()).await.run(with_dead_letters(&dead), handler).await.unwrap_err();
    assert_eq!(
        (error.kind(), log.committed("g", 0), dead.stored().len()),
        (ErrorKind::Handler, Some(1), 0)
    );
}

async fn take_ten_seconds(_: Message) -> Result<(), HandlerError> {
    sleep(10).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_running_handler_and_starts_no_other() {
    let log = filled(Scripted::log(1), 9).await;
    let reader = open(&log, ReaderOptions { follow: true, ..group() }).await;
    let options = RunOptions { concurrency: 4, ..Default::default() };
    let stop = async {
        sleep(25).await;
        reader.stop();
    };
    let (report, ()) = tokio::join!(reader.run(options, take_ten_seconds), stop);
    assert_eq!((report.unwrap().handled, log.committed("g", 0)), (3, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_puts_its_messages_back_in_order() {
    let log = filled(Scripted::log(1), 30).await;
    let reader = open(&log, group()).await;
    let options = RunOptions { concurrency: 4, ..Default::default() };
    assert!(timeout(seconds(25), reader.run(options, take_ten_seconds)).await.is_err());
    assert_eq!(drain(reader).await, Vec::from_iter(2..30));
}
