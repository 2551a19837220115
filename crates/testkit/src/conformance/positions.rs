//! Trials of what only a log has: an end, cursors, start points and groups. A queue must refuse each.
#![allow(missing_docs, reason = "each trial is named for its promise")]

use std::ops::Range;

use ackline::{
    Cursor, ErrorKind, Filter, Model, ReaderOptions, Rewind, Start, Stream, Time, WriterOptions,
};

use super::{Subject, Trial, group, group_name};
use crate::numbered::{NOTHING, drain, number, record, sorted, take, write, write_all};

/// A new log, or `None` once a queue has refused these settings.
async fn log(subject: &impl Subject, needing: impl Fn(&Stream) -> ReaderOptions) -> Option<Stream> {
    let ends = Trial::new(subject).await;
    if ends.is_log() {
        return Some(ends.reading);
    }
    assert_eq!(
        ends.reading.reader(needing(&ends.reading)).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(ends.reading.latest().await.unwrap_err().kind(), ErrorKind::Unsupported);
    None
}

/// The same for a trial of groups, which a log that has none must refuse too.
async fn log_with_groups(
    subject: &impl Subject,
    needing: impl Fn(&Stream) -> ReaderOptions,
) -> Option<Stream> {
    let stream = log(subject, &needing).await?;
    if !stream.capabilities().groups {
        assert_eq!(
            stream.reader(needing(&stream)).await.unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
    stream.capabilities().groups.then_some(stream)
}

fn from(start: Start) -> ReaderOptions {
    ReaderOptions { start, ..Default::default() }
}

fn peek(stream: &Stream) -> ReaderOptions {
    ReaderOptions { peek: true, ..group(stream) }
}

async fn read(stream: &Stream, options: ReaderOptions) -> Vec<u64> {
    sorted(drain(stream.reader(options).await.unwrap()).await)
}

/// Writes the numbers over all shards.
async fn spread(stream: &Stream, numbers: Range<u64>) {
    write_all(stream, numbers.map(|n| record(n).key(n.to_string()))).await;
}

pub async fn reading_ends_at_the_head_as_it_stood(subject: &impl Subject) {
    let Some(stream) = log(subject, group).await else { return };
    assert_eq!(read(&stream, ReaderOptions::default()).await, NOTHING);
    write(&stream, 0..50).await;
    let grouped = stream.capabilities().groups.then(|| group(&stream));
    let readers =
        grouped.iter().cloned().chain([ReaderOptions::default()]).map(|how| stream.reader(how));
    let readers = futures_util::future::join_all(readers).await;
    spread(&stream, 50..100).await;
    for reader in readers {
        assert_eq!(drain(reader.unwrap()).await, Vec::from_iter(0..50));
    }
    if let Some(grouped) = grouped {
        assert_eq!(read(&stream, grouped).await, Vec::from_iter(50..100));
    }
}

pub async fn cursors_resume_after_their_message(subject: &impl Subject) {
    let Some(stream) = log(subject, |_| from(Start::Latest)).await else { return };
    let after = async |cursor: Cursor| {
        read(&stream, from(Start::After(cursor.to_string().parse().unwrap()))).await
    };
    let empty = stream.latest().await.unwrap();
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    let receipts = writer.send_many((0..20).map(|n| record(n).key(n.to_string()))).await.unwrap();
    let latest = stream.latest().await.unwrap();
    spread(&stream, 20..30).await;

    assert_eq!(after(empty).await, Vec::from_iter(0..30));
    assert_eq!(after(latest).await, Vec::from_iter(20..30));
    assert_eq!(after(receipts.get(11).unwrap().cursor().unwrap()).await, Vec::from_iter(12..30));

    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let messages = take(&reader, 30).await;
    for index in [0, 17, 29] {
        let rest = sorted(messages[index + 1..].iter().map(number));
        assert_eq!(after(messages[index].cursor().unwrap()).await, rest);
    }
    messages[..9].iter().for_each(|message| message.ack());
    assert_eq!(after(reader.checkpoint().unwrap()).await, sorted(messages[9..].iter().map(number)));
}

pub async fn a_foreign_cursor_is_an_error(subject: &impl Subject) {
    let Some(stream) = log(subject, |_| from(Start::Latest)).await else { return };
    let other = subject.create().await.reading;
    write(&stream, 0..3).await;
    write(&other, 0..9).await;
    let foreign = from(Start::After(stream.latest().await.unwrap()));
    assert_eq!(other.reader(foreign).await.unwrap_err().kind(), ErrorKind::Cursor);

    let of_missing = from(Start::After(subject.missing().latest().await.unwrap()));
    assert_eq!(stream.reader(of_missing).await.unwrap_err().kind(), ErrorKind::Cursor);
}

pub async fn start_points_choose_the_first_message(subject: &impl Subject) {
    let Some(stream) = log(subject, |_| from(Start::Last(1))).await else { return };
    let start = Time::now().millis() - 600_000;
    let at = |n: u64| Time::from_millis(start + n as i64 * 1000);
    write_all(&stream, (0..40).map(|n| record(n).key(n.to_string()).time(at(n)))).await;
    for (start, first) in [
        (Start::Latest, 40),
        (Start::Last(0), 40),
        (Start::Last(7), 33),
        (Start::Last(1000), 0),
        (Start::Since(at(25)), 25),
        (Start::Since(Time::from_millis(at(25).millis() + 1)), 26),
        (Start::Since(at(41)), 40),
    ] {
        assert_eq!(
            read(&stream, from(start.clone())).await,
            Vec::from_iter(first..40),
            "{start:?}"
        );
    }
    let follower =
        stream.reader(ReaderOptions { follow: true, ..from(Start::Latest) }).await.unwrap();
    spread(&stream, 40..45).await;
    assert_eq!(sorted(take(&follower, 5).await.iter().map(number)), Vec::from_iter(40..45));
}

pub async fn a_start_point_applies_only_to_a_new_group(subject: &impl Subject) {
    let Some(stream) = log_with_groups(subject, group).await else { return };
    let latest = ReaderOptions { start: Start::Latest, ..group(&stream) };
    spread(&stream, 0..10).await;
    assert_eq!(read(&stream, latest.clone()).await, NOTHING);
    spread(&stream, 10..20).await;
    assert_eq!(read(&stream, latest).await, Vec::from_iter(10..20));
    assert_eq!(
        read(&stream, ReaderOptions::group(group_name(&stream) + "-other")).await,
        Vec::from_iter(0..20)
    );
}

pub async fn a_peek_changes_nothing(subject: &impl Subject) {
    let Some(stream) = log_with_groups(subject, peek).await else { return };
    write(&stream, 0..10).await;
    assert_eq!(read(&stream, peek(&stream)).await, Vec::from_iter(0..10));
    assert!(stream.info().await.unwrap().groups.is_empty());
    read(&stream, ReaderOptions { limit: Some(4), ..group(&stream) }).await;
    for _ in 0..2 {
        assert_eq!(read(&stream, peek(&stream)).await, Vec::from_iter(4..10));
    }
}

pub async fn a_rewind_replays_and_keeps_the_commit(subject: &impl Subject) {
    let filter = Filter::default().and(|record| record.value == Some(b"1"));
    let rewind = |stream: &Stream, rewind| ReaderOptions {
        rewind: Some(rewind),
        filter: filter.clone(),
        ..group(stream)
    };
    let Some(stream) = log_with_groups(subject, |stream| rewind(stream, Rewind::FilterAll)).await
    else {
        return;
    };
    write(&stream, 0..6).await;
    read(&stream, ReaderOptions { limit: Some(4), ..group(&stream) }).await;

    let reader = stream.reader(rewind(&stream, Rewind::FilterReplayed)).await.unwrap();
    let messages = take(&reader, 3).await;
    let seen: Vec<_> =
        messages.iter().map(|message| (number(message), message.consumed_before())).collect();
    assert_eq!(seen, [(1, true), (4, false), (5, false)]);
    reader.close().await.unwrap();
    assert_eq!(read(&stream, peek(&stream)).await, [4, 5], "the commit moved");
    assert_eq!(read(&stream, rewind(&stream, Rewind::FilterAll)).await, [1]);
}

pub async fn info_shows_lag_and_seek_moves_it(subject: &impl Subject) {
    let Some(stream) = log_with_groups(subject, group).await else { return };
    let lag = async || {
        let groups = stream.info().await.unwrap().groups;
        groups.into_iter().find(|group| group.name == group_name(&stream)).unwrap().lag
    };
    write(&stream, 0..10).await;
    let reader = stream.reader(group(&stream)).await.unwrap();
    let messages = take(&reader, 10).await;
    messages[0].ack();
    reader.flush().await.unwrap();
    assert_eq!(lag().await, 9);
    reader.commit(&[messages[5].mark().unwrap()]).unwrap();
    reader.flush().await.unwrap();
    assert_eq!(lag().await, 4);
    assert_eq!(
        stream.seek(Some(&group_name(&stream)), &Start::Beginning).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    reader.close().await.unwrap();

    stream.seek(Some(&group_name(&stream)), &Start::Last(7)).await.unwrap();
    assert_eq!(lag().await, 7);
    assert_eq!(read(&stream, group(&stream)).await, Vec::from_iter(3..10));
}

pub async fn a_shared_group_works_or_is_refused(subject: &impl Subject) {
    let shared = |stream: &Stream| ReaderOptions { shared: true, ..group(stream) };
    let Some(stream) = log_with_groups(subject, shared).await else { return };
    let shared = shared(&stream);
    if !stream.capabilities().shared_groups {
        return assert_eq!(stream.reader(shared).await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    write(&stream, 0..20).await;
    let (one, two) =
        (stream.reader(shared.clone()).await.unwrap(), stream.reader(shared).await.unwrap());
    let (held, other) = (take(&one, 2).await, take(&two, 1).await);
    held[1].ack();
    other[0].ack();
    one.close().await.unwrap();
    let acked = [number(&held[1]), number(&other[0])];
    assert_eq!(sorted(drain(two).await.into_iter().chain(acked)), Vec::from_iter(0..20));
}

/// What a declared seek or trim does is for each driver's own tests.
pub async fn seek_and_trim_are_refused_unless_declared(subject: &impl Subject) {
    let stream = subject.create().await.reading;
    let able = stream.capabilities();
    let group = (able.model == Model::Log).then(|| group_name(&stream));
    if !able.seek {
        let refusal = stream.seek(group.as_deref(), &Start::Beginning).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
    }
    let before = (able.model == Model::Log).then_some(Start::Beginning);
    let trimmed = stream.trim(&ackline::TrimOptions { before, ..Default::default() }).await;
    assert_eq!(trimmed.is_err_and(|error| error.kind() == ErrorKind::Unsupported), !able.trim);
}
