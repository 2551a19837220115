use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ackline::{
    Codec, Error, ErrorKind, Filter, HandlerError, History, Message, Reader, ReaderOptions, Record,
    Reset, Result, RunOptions, Stream, async_trait,
    history::{Fetcher, Step},
};
use ackline_testkit::{
    numbered::{drain, number, record, take, write, write_all},
    scripted::{self, Call, Scripted},
};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{filled, group, open, sleep, until_idle};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn stream(&self, name: &str) -> Stream {
        Stream::new(&format!("file://{}", self.path(name).display())).unwrap()
    }

    pub fn recording(&self, options: ReaderOptions) -> ReaderOptions {
        ReaderOptions { record: Some(self.path("h")), ..options }
    }

    pub async fn history(&self) -> History {
        History::open(self.path("h")).await.unwrap()
    }

    fn reset(&self, step: u64, options: ReaderOptions) -> ReaderOptions {
        ReaderOptions { reset: Some(Reset { history: self.path("h"), step }), ..options }
    }
}

/// All that a user can tell about a message but its cursor.
pub type Seen = (Record, Option<u32>, Option<u64>, Option<Vec<u8>>, u32);

pub fn seen(message: Message) -> Seen {
    let id = message.id().map(<[u8]>::to_vec);
    (message.record().into(), message.shard(), message.offset(), id, message.attempt())
}

/// Reads batches of these sizes in turn, and nacks one number in `nacked` once.
pub async fn consume(reader: Reader, sizes: &[usize], nacked: u64) -> Vec<Vec<Seen>> {
    let (mut steps, mut sizes) = (Vec::new(), sizes.iter().cycle());
    while let Some(batch) = reader.next_batch_of(*sizes.next().unwrap()).await.unwrap() {
        for message in batch
            .iter()
            .filter(|one| (number(one) + 1).is_multiple_of(nacked) && one.attempt() == 1)
        {
            message.nack_after(Duration::ZERO);
        }
        steps.push(batch.iter().map(seen).collect());
        batch.ack();
    }
    reader.close().await.unwrap();
    steps
}

/// The steps that a replay gives, and the error at which it stops.
pub async fn replayed(path: &Path, stream: Option<&Stream>) -> (Vec<Vec<Seen>>, Option<Error>) {
    let mut steps = Vec::new();
    let all = async {
        let history = History::open(path).await?;
        let stream = stream.cloned().unwrap_or_else(|| history.offline());
        let reader = history.replay(&stream, 1, ReaderOptions::default()).await?;
        while let Some(batch) = reader.next_batch().await? {
            steps.push(batch.iter().map(seen).collect());
            batch.nack();
        }
        reader.close().await
    };
    let error = all.await.err();
    (steps, error)
}

async fn replays_as(folder: &Folder, stream: &Stream, live: &[Vec<Seen>]) {
    let (steps, error) = replayed(&folder.path("h"), Some(stream)).await;
    assert!(error.is_none(), "{error:?}");
    assert_eq!(steps, live);
    let history = folder.history().await;
    assert_eq!((history.steps(), history.unsure()), (live.len() as u64, None));
    history.export(stream, folder.path("export")).await.unwrap();
    let (steps, error) = replayed(&folder.path("export"), None).await;
    assert!(error.is_none(), "{error:?}");
    assert_eq!(steps, live);
}

/// Three shards, with offsets that hold no message.
async fn holed() -> Scripted {
    let log = Scripted::log(3);
    for round in 0..10 {
        let records = (30 * round..30 * round + 30).map(|n| record(n).key([n as u8 % 7].to_vec()));
        write_all(&log.stream(), records).await;
        log.skip_offsets(round as u32 % 3, 2);
    }
    log
}

#[tokio::test(start_paused = true)]
async fn a_replay_has_the_steps_of_the_run_whatever_the_shards_holes_filters_and_nacks() {
    let log = holed().await;
    let odd_keys = || Filter::default().and(|record| record.key.unwrap()[0] != 3);
    for sizes in [&[1][..], &[3], &[usize::MAX], &[1, 1, 1, 5, 2, 2]] {
        for (filter, nacked) in [(Filter::default(), u64::MAX), (odd_keys(), 11)] {
            let folder = Folder::new();
            let options = folder.recording(ReaderOptions { filter, ..Default::default() });
            let live = consume(open(&log, options).await, sizes, nacked).await;
            assert!(live.concat().len() > 250);
            assert_eq!(live.concat().iter().any(|one| one.4 == 2), nacked == 11);
            let opens = log.calls(Call::Open).len();
            replays_as(&folder, &log.stream(), &live).await;
            assert_eq!(log.calls(Call::Open).len() - opens, 2, "one source serves all shards");
        }
    }
    assert!(log.calls(Call::Ack).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replay_gives_the_cursors_and_the_steps_and_can_begin_at_any() {
    let (log, folder) = (filled(Scripted::log(1), 40).await, Folder::new());
    let reader = open(&log, folder.recording(group())).await;
    let cursors: Vec<_> = take(&reader, 25).await.iter().map(Message::cursor).collect();
    reader.close().await.unwrap();
    let history = folder.history().await;
    for first in [1, 2, 10, 25] {
        let replay = history.replay(&log.stream(), first, Default::default()).await.unwrap();
        for step in first..=25 {
            let message = replay.next().await.unwrap().unwrap();
            assert_eq!((message.step(), number(&message)), (Some(step), step - 1));
            assert_eq!(message.cursor(), cursors[step as usize - 1]);
            message.ack();
        }
        assert!(replay.next().await.unwrap().is_none() && !replay.stores_acks());
        replay.close().await.unwrap();
    }
    assert_eq!(log.committed("g", 0), Some(0));
    for step in [0, 26] {
        let error = history.replay(&log.stream(), step, Default::default()).await.unwrap_err();
        assert!(error.to_string().contains(&format!("no step {step}: it has 25")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queues_history_keeps_the_bodies() {
    let (queue, folder) = (filled(Scripted::queue(Scripted::LEASE), 35).await, Folder::new());
    let live = consume(open(&queue, folder.recording(until_idle())).await, &[1, 4], 10).await;
    assert_eq!((live.concat().len(), queue.depth().0), (38, 0));
    replays_as(&folder, &folder.history().await.offline(), &live).await;
}

#[tokio::test]
async fn a_shared_groups_member_records_only_ranges() {
    let folder = Folder::new();
    let stream = folder.stream("s");
    write(&stream, 0..5000).await;
    let shared = ReaderOptions { shared: true, ..group() };
    let other = stream.reader(ReaderOptions { limit: Some(7), ..shared.clone() }).await.unwrap();
    assert_eq!(drain(other).await.len(), 7);
    let live = consume(stream.reader(folder.recording(shared)).await.unwrap(), &[500], 1000).await;
    assert_eq!(live.concat().len(), 4993 + 5);
    replays_as(&folder, &stream, &live).await;
    assert!(!folder.history().await.has_bodies());
}

#[tokio::test]
async fn a_history_is_under_a_hundredth_of_the_data_by_batch_or_by_message() {
    let data = Folder::new();
    let stream = data.stream("s");
    write_all(&stream, (0..30_000).map(|n| Record::new(format!("{n:>100}")))).await;
    for size in [1, 100, usize::MAX] {
        let folder = Folder::new();
        let reader = stream.reader(folder.recording(Default::default())).await.unwrap();
        while reader.next_batch_of(size).await.unwrap().is_some() {}
        reader.close().await.unwrap();
        assert!(folder.path("h").metadata().unwrap().len() < 30_000 / 4);
        assert_eq!(folder.history().await.messages(), 30_000);
        folder.history().await.verify(&stream).await.unwrap();
    }
}

#[tokio::test]
async fn a_step_is_in_the_file_when_it_is_handed_over() {
    let folder = Folder::new();
    let stream = folder.stream("s");
    write(&stream, 0..100_000).await;
    let reader = stream.reader(folder.recording(Default::default())).await.unwrap();
    for step in 1..=40 {
        reader.next().await.unwrap();
        let history = folder.history().await;
        assert_eq!((history.steps(), history.unsure()), (step, Some(0)));
    }
    // At any speed, the last one is either certain or among those in doubt.
    take(&reader, 90_000).await;
    let history = folder.history().await;
    let doubt = history.unsure().unwrap();
    assert!(doubt < 1024 && (history.steps() - doubt..=history.steps()).contains(&90_040));
    reader.close().await.unwrap();
    assert_eq!(folder.history().await.steps(), 90_040);
}

#[tokio::test(start_paused = true)]
async fn a_runners_attempts_are_steps_and_a_replay_makes_each_once() {
    async fn run(reader: Reader, fails: fn(u64, u32) -> bool) -> (Vec<(u64, u32)>, bool) {
        let calls = Mutex::new(Vec::new());
        let options = RunOptions { max_attempts: 3, ..Default::default() };
        let ran = reader.run_inline(options, async |message: Message| {
            let call = (number(&message), message.attempt());
            calls.lock().push(call);
            if fails(call.0, call.1) { Err(HandlerError::from("no")) } else { Ok(()) }
        });
        let ended_well = ran.await.is_ok();
        reader.close().await.unwrap();
        (calls.into_inner(), ended_well)
    }
    let broken = |number, attempt| number == 3 || (number, attempt) == (1, 1);
    let calls = vec![(0, 1), (1, 1), (1, 2), (2, 1), (3, 1), (3, 2), (3, 3)];
    for (back_end, options) in
        [(Scripted::log(1), group()), (Scripted::queue(Scripted::LEASE), until_idle())]
    {
        let (back_end, folder) = (filled(back_end, 6).await, Folder::new());
        let live = run(open(&back_end, folder.recording(options)).await, broken).await;
        assert_eq!(live, (calls.clone(), false));
        let (history, stream) = (folder.history().await, back_end.stream());
        let replay = async || history.replay(&stream, 1, Default::default()).await.unwrap();
        assert_eq!(run(replay().await, broken).await, live);
        assert_eq!(run(replay().await, |_, _| false).await, (calls.clone(), true));
        let newly_broken = run(replay().await, |number, _| number == 0).await;
        assert_eq!(newly_broken, (vec![(0, 1), (0, 2), (0, 3)], false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_keeps_a_keys_order_round_a_retry_with_several_handlers() {
    async fn run(reader: Reader) -> Vec<u64> {
        let calls = Mutex::new(Vec::new());
        let options = RunOptions { concurrency: 2, ..Default::default() };
        let ran = reader.run_inline(options, async |message: Message| {
            calls.lock().push(number(&message));
            let fails = (number(&message), message.attempt()) == (0, 1);
            if fails { Err(HandlerError::from("no")) } else { Ok(()) }
        });
        ran.await.unwrap();
        reader.close().await.unwrap();
        calls.into_inner()
    }
    let (log, folder) = (Scripted::log(1), Folder::new());
    write_all(&log.stream(), (0..3).map(|number| record(number).key("same"))).await;
    assert_eq!(run(open(&log, folder.recording(group())).await).await, [0, 0, 1, 2]);
    let replay = folder.history().await.replay(&log.stream(), 1, Default::default()).await;
    assert_eq!(run(replay.unwrap()).await, [0, 0, 1, 2]);
}

/// Takes `#` off a value, and refuses one that has none. 3 takes a minute.
struct Sealed;

#[async_trait]
impl Codec for Sealed {
    async fn encode(&self, record: Record) -> Result<Record> {
        Ok(record)
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        let value = record.value.clone().filter(|value| value.starts_with(b"#"));
        let value = value.ok_or_else(|| Error::new(ErrorKind::Data, "no seal"))?.slice(1..);
        if value == "3" {
            sleep(60).await;
        }
        Ok(Record { value: Some(value), ..record })
    }
}

#[tokio::test(start_paused = true)]
async fn stored_bytes_are_recorded_and_so_is_the_message_that_cannot_be_decoded() {
    let (log, folder) = (Scripted::log(1), Folder::new());
    write_all(&log.stream(), ["#1", "#2", "#3", "#4", "bad"].map(Record::from)).await;
    let stream = log.stream().with_codec(Arc::new(Sealed));
    let reader = stream.reader(folder.recording(Default::default())).await.unwrap();
    let mut live = Vec::new();
    while let Ok(batch) = reader.next_batch().await {
        live.push(batch.unwrap().iter().map(seen).collect::<Vec<_>>());
    }
    reader.next().await.unwrap_err();
    reader.close().await.unwrap();
    folder.history().await.export(&stream, folder.path("export")).await.unwrap();

    let (steps, error) = replayed(&folder.path("export"), Some(&stream)).await;
    assert_eq!(steps, live);
    assert!(error.unwrap().to_string().contains("offset 4 of shard 0 (step 3): it cannot be"));
    let (stored, _) = replayed(&folder.path("export"), None).await;
    let values: Vec<_> = stored.concat().into_iter().map(|one| one.0.value.unwrap()).collect();
    assert_eq!(values, ["#1", "#2", "#3", "#4", "bad"]);
}

#[tokio::test(start_paused = true)]
async fn a_range_that_is_not_as_recorded_is_named_after_the_steps_before_it() {
    let (log, folder) = (filled(Scripted::log(1), 4).await, Folder::new());
    let live =
        consume(open(&log, folder.recording(Default::default())).await, &[1, 1, 2], 9999).await;
    assert_eq!(live.iter().map(Vec::len).collect::<Vec<_>>(), [1, 1, 2]);
    let original = log.stored();
    let other = async |change: &dyn Fn(&mut Vec<Record>), hole: u64| {
        let (other, mut records) = (Scripted::log(1), original.clone());
        change(&mut records);
        write_all(&other.stream(), records.drain(..3)).await;
        other.skip_offsets(0, hole);
        write_all(&other.stream(), records).await;
        let (steps, error) = replayed(&folder.path("h"), Some(&other.stream())).await;
        (steps.len(), error.map(|error| (error.kind(), error.to_string())))
    };
    assert_eq!(other(&|_| {}, 0).await, (3, None));
    type Case<'a> = (&'a dyn Fn(&mut Vec<Record>), u64, &'a str);
    let cases: [Case<'_>; 6] = [
        (&|all| all[3].value = Some("x".into()), 0, "altered: its digest"),
        (&|all| all[3].key = Some("yek".into()), 0, "altered: its digest"),
        (&|all| all[3] = all[2].clone(), 0, "altered: its digest"),
        (&|all| all[3] = all[3].clone().header("a", "b"), 0, "wrong size: "),
        (&|_| {}, 1, "wrong size: 1 messages, where 2 were recorded"),
        (&|all| all.truncate(3), 0, "missing: the shard ends before offset 3"),
    ];
    for (change, hole, cause) in cases {
        let (steps, Some((kind, text))) = other(change, hole).await else { panic!("{cause}") };
        assert_eq!((steps, kind), (2, ErrorKind::Corrupt));
        assert!(
            text.contains("step 3 (offsets 2 to 3 of shard 0)") && text.contains(cause),
            "{text}"
        );
    }

    let short = Folder::new();
    let options = ReaderOptions { limit: Some(1), ..Default::default() };
    consume(open(&log, short.recording(options)).await, &[1], 9999).await;
    let unlike = filled(Scripted::log(1), 1).await.stream();
    let text = replayed(&short.path("h"), Some(&unlike)).await.1.unwrap().to_string();
    assert!(text.contains("step 1 (offset 0 of shard 0), checked with offsets 0 to 1"), "{text}");

    log.expire(0, 1);
    let error = replayed(&folder.path("h"), Some(&log.stream())).await.1.unwrap();
    assert_eq!(error.kind(), ErrorKind::Expired);
    assert!(error.to_string().contains("steps 1 to 2 (offsets 0 to 1 of shard 0): it has expired"));
    let history = folder.history().await;
    let rest = history.replay(&log.stream(), 3, Default::default()).await.unwrap();
    assert_eq!(drain(rest).await, [2, 3]);
    assert!(history.export(&log.stream(), folder.path("export")).await.is_err());
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_and_a_stream_out_of_reach_is_refused_with_both_remedies() {
    let (log, folder) = (filled(Scripted::log(1), 30).await, Folder::new());
    let live = consume(open(&log, folder.recording(Default::default())).await, &[4], 7).await;
    let broken = scripted::Step::Fail(ErrorKind::Connection);
    log.script(Call::Fetch, [scripted::Step::Pass, broken.clone(), broken.clone()]);
    replays_as(&folder, &log.stream(), &live).await;
    log.always(Call::Fetch, broken);
    for stream in [Some(&log.stream()), Some(&folder.stream("missing")), None] {
        let text = replayed(&folder.path("h"), stream).await.1.unwrap().to_string();
        let parts = ["(offsets 0 to", "no bodies", "Give the address", "history export"];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[tokio::test]
async fn a_shard_that_runs_far_ahead_of_its_turn_is_read_again() {
    let (log, folder) = (Scripted::log(2), Folder::new());
    let large = Record::new(vec![b'x'; 1 << 20]);
    write_all(&log.stream(), (0..150).map(|n| large.clone().key([n % 2_u8].to_vec()))).await;
    log.assign(&[0]);
    let options = folder.recording(ReaderOptions { follow: true, ..group() });
    let reader = open(&log, options).await;
    take(&reader, 75).await;
    log.assign(&[1]);
    take(&reader, 75).await;
    reader.close().await.unwrap();
    let opens = log.calls(Call::Open).len();
    folder.history().await.verify(&log.stream()).await.unwrap();
    assert_eq!(log.calls(Call::Open).len() - opens, 2);
}

#[tokio::test(start_paused = true)]
async fn a_reset_gives_its_step_again_and_then_misses_nothing_that_came_after_it() {
    let (log, folder) = (holed().await, Folder::new());
    let options = ReaderOptions { limit: Some(200), ..Default::default() };
    let live = consume(open(&log, folder.recording(options)).await, &[1, 1, 1, 6], 11).await;
    for step in 1..=live.len() {
        let reader = open(&log, folder.reset(step as u64, Default::default())).await;
        assert!(reader.checkpoint().is_none());
        let again = consume(reader, &[usize::MAX], u64::MAX).await;
        assert_eq!(again[0], live[step - 1]);
        let places = |steps: &[Vec<Seen>]| -> std::collections::BTreeSet<_> {
            steps.iter().flatten().map(|one| (one.1, one.2)).collect()
        };
        let (before, after) = (places(&live[..step - 1]), places(&again));
        assert!(after.is_superset(&places(&live[step..])), "{step}");
        assert_eq!(before.union(&after).count(), 300, "{step}");
        assert!(before.intersection(&after).count() <= 6, "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_never_moves_a_group_back_or_past_what_it_has_not_acked() {
    let (log, folder) = (filled(Scripted::log(1), 5).await, Folder::new());
    drain(open(&log, folder.recording(group())).await).await;
    write(&log.stream(), 5..7).await;
    assert_eq!(drain(open(&log, folder.reset(3, group())).await).await, [2, 3, 4, 5, 6]);
    assert_eq!(log.committed("g", 0), Some(7));

    log.set_committed("behind", 0, 1);
    let behind = open(&log, folder.reset(4, ReaderOptions::group("behind"))).await;
    assert_eq!(drain(behind).await, [3, 1, 2, 3, 4, 5, 6]);

    let reader = open(&log, folder.reset(3, ReaderOptions::group("new"))).await;
    let messages = take(&reader, 3).await;
    messages[1..].iter().for_each(Message::ack);
    reader.flush().await.unwrap();
    assert_eq!(log.committed("new", 0), None);
    messages[0].ack();
    reader.close().await.unwrap();
    assert_eq!(log.committed("new", 0), Some(5));

    write(&folder.stream("other"), 0..5).await;
    let error = folder.stream("other").reader(folder.reset(1, group())).await.unwrap_err();
    assert!(error.to_string().contains("recorded on another stream"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_queues_reader_is_reset_from_the_bodies_and_can_nack_them() {
    let (queue, folder) = (filled(Scripted::queue(Scripted::LEASE), 3).await, Folder::new());
    drain(open(&queue, folder.recording(until_idle())).await).await;
    write(&queue.stream(), 3..5).await;
    let reader = open(&queue, folder.reset(2, until_idle())).await;
    reader.next().await.unwrap().unwrap().nack_after(Duration::ZERO);
    assert_eq!((drain(reader).await, queue.depth().0), (vec![1, 3, 4], 0));
}

#[tokio::test]
async fn no_file_is_replaced_and_a_reader_that_does_not_open_leaves_none() {
    let folder = Folder::new();
    let (stream, options) = (folder.stream("s"), folder.recording(Default::default()));
    assert_eq!(stream.reader(options.clone()).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!folder.path("h").exists());
    write(&stream, 0..3).await;
    drain(stream.reader(options.clone()).await.unwrap()).await;
    let before = std::fs::read(folder.path("h")).unwrap();
    assert_eq!(stream.reader(options).await.unwrap_err().kind(), ErrorKind::Conflict);
    let refused = folder.history().await.export(&stream, folder.path("h")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Conflict);
    assert_eq!(std::fs::read(folder.path("h")).unwrap(), before);

    std::fs::create_dir(folder.path("runs")).unwrap();
    for _ in 0..2 {
        let options = ReaderOptions { record: Some(folder.path("runs")), ..Default::default() };
        let reader = stream.reader(options).await.unwrap();
        let path = reader.history_path().unwrap().to_owned();
        drain(reader).await;
        assert_eq!(History::open(path).await.unwrap().steps(), 3);
    }
    assert_eq!(std::fs::read_dir(folder.path("runs")).unwrap().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn single_steps_are_fetched_over_one_source_and_loaded_with_their_cursors() {
    let log = holed().await;
    let (reader, mut fetcher) = (open(&log, Default::default()).await, Fetcher::new(&log.stream()));
    let mut batches = Vec::new();
    while let Some(batch) = reader.next_batch_of(5).await.unwrap() {
        batches.push(batch);
    }
    let opens = log.calls(Call::Open).len();
    for parts in batches.chunks(4) {
        let (step, stored) = Step::describe(parts).unwrap();
        let step: Step = step.to_string().parse().unwrap();
        assert_eq!(fetcher.fetch(&step).await.unwrap(), stored);
        let loaded = step.load(stored.clone().into(), None).await.unwrap();
        let all = |parts: &[ackline::MessageBatch]| -> Vec<_> {
            parts.iter().flat_map(|part| part.iter()).map(seen).collect()
        };
        assert_eq!(all(&loaded), all(parts));
        assert_eq!(loaded[0].cursor(), parts[0].cursor());
        let mut altered = stored.clone();
        *altered.last_mut().unwrap() ^= 1;
        for bad in [altered, stored[..stored.len() - 1].to_vec(), stored.repeat(2), Vec::new()] {
            let error = step.load(bad.into(), None).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Corrupt && error.message().starts_with("offset"));
        }
    }
    assert_eq!(log.calls(Call::Open).len() - opens, 1);
}
