use ackline::{ErrorKind, PipeOptions, ReaderOptions, Record, WriterOptions, driver::Limits};
use ackline_testkit::{
    numbered::{record, sorted, write_all},
    scripted::{Call, Scripted, Step},
};

use crate::{filled, group, open, seconds, sleep, until_idle};

#[tokio::test(start_paused = true)]
async fn a_message_is_acked_only_once_its_copy_is_confirmed() {
    let (from, to) = (Scripted::queue(Scripted::LEASE), Scripted::log(1));
    write_all(&from.stream(), [record(0).key("k").header("h", "v"), Record::default()]).await;
    to.always(Call::Send, Step::Wait(seconds(40)));
    let (reader, destination) = (open(&from, until_idle()).await, to.stream());
    let watch = async {
        sleep(39).await;
        assert_eq!(from.depth(), (2, 2));
    };
    let (report, ()) = tokio::join!(reader.pipe(&destination, PipeOptions::default()), watch);
    assert_eq!((report.unwrap().written.stored, from.depth().0), (2, 0));
    assert_eq!(to.stored(), from.stored());
}

#[tokio::test(start_paused = true)]
async fn the_group_never_passes_a_refused_message_until_it_is_delivered_or_set_aside() {
    for set_aside in [false, true] {
        let (from, to, dead) = (Scripted::log(1), Scripted::log(1), Scripted::log(1));
        write_all(&from.stream(), [1, 222_222, 3].map(|n| record(n).key("k"))).await;
        let pipe = async |options| open(&from, group()).await.pipe(&to.stream(), options).await;
        let writer = WriterOptions { max_message: 4, ..Default::default() };
        let error =
            pipe(PipeOptions { writer: writer.clone(), dead_letter: None }).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::TooLarge && error.message().contains("offset 1"),
            "{error}"
        );
        assert_eq!((from.committed("g", 0), to.numbers()), (Some(1), vec![1]));

        if set_aside {
            pipe(PipeOptions { writer, dead_letter: Some(dead.stream()) }).await.unwrap();
            assert_eq!((to.numbers(), dead.numbers()), (vec![1, 3], vec![222_222]));
        } else {
            pipe(PipeOptions::default()).await.unwrap();
            assert_eq!(to.numbers(), [1, 222_222, 3]);
        }
        assert_eq!(from.committed("g", 0), Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_destination_sets_nothing_aside() {
    for (failures, outcome) in [(8, Ok(40)), (1000, Err(ErrorKind::Connection))] {
        let (from, to, dead) =
            (filled(Scripted::log(1), 40).await, Scripted::log(1), Scripted::log(1));
        to.script(Call::Send, vec![Step::Fail(ErrorKind::Connection); failures]);
        let options = PipeOptions { dead_letter: Some(dead.stream()), ..Default::default() };
        let report = open(&from, group()).await.pipe(&to.stream(), options).await;
        assert_eq!(
            report.map(|report| report.written.stored).map_err(|error| error.kind()),
            outcome
        );
        assert_eq!((dead.stored().len(), from.committed("g", 0)), (0, Some(outcome.unwrap_or(0))));
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_and_starting_again_copies_each_message_once() {
    let limits = Limits { max_messages: 10, max_in_flight: 3, ..Default::default() };
    let (from, to) = (
        filled(Scripted::log(1), 1000).await,
        Scripted::queue(Scripted::LEASE).with_limits(limits),
    );
    to.always(Call::Send, Step::Wait(seconds(1)));
    let (destination, mut runs) = (to.stream(), 0);
    while from.committed("g", 0) != Some(1000) {
        let reader = open(&from, ReaderOptions { follow: true, ..group() }).await;
        let stop = async {
            sleep(3).await;
            reader.stop();
        };
        tokio::join!(reader.pipe(&destination, PipeOptions::default()), stop).0.unwrap();
        runs += 1;
    }
    assert!(runs >= 5 && sorted(to.numbers()) == Vec::from_iter(0..1000));
}

#[tokio::test(start_paused = true)]
async fn a_pipe_that_would_loop_or_misnumber_is_refused() {
    let from = filled(Scripted::log(1), 1).await;
    let reader = open(&from, group()).await;
    assert_eq!(
        reader.pipe(&from.stream(), PipeOptions::default()).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
    let writer = WriterOptions { producer: Some("job".into()), ..Default::default() };
    let numbered = PipeOptions { writer, dead_letter: None };
    assert_eq!(
        reader.pipe(&Scripted::log(1).stream(), numbered).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_call_goes_on_where_a_failed_or_cancelled_one_left_off() {
    let (from, to) = (filled(Scripted::log(1), 40).await, Scripted::log(1));
    let (reader, destination) = (open(&from, ReaderOptions::default()).await, to.stream());
    let pipe = || reader.pipe(&destination, PipeOptions::default());
    to.always(Call::Send, Step::Fail(ErrorKind::Connection));
    assert!(pipe().await.is_err());
    assert!(tokio::time::timeout(seconds(1), pipe()).await.is_err());
    sleep(600).await;
    to.always(Call::Send, Step::Pass);
    pipe().await.unwrap();
    assert_eq!(to.numbers(), Vec::from_iter(0..40));
}
