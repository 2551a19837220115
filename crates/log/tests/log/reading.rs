use std::fs;

use ackline_core::{Clock, ErrorKind, Locate, LogEvent, Record, SourceSpec, Time, TrimSpec};

use crate::fixture::*;

#[tokio::test]
async fn reading_starts_at_any_offset_over_frames_and_segments_of_any_size() {
    let log = Log::new("segment_bytes=300000&durability=os");
    log.fill(0..3000, 7).await;
    log.fill(3000..33_000, 30_000).await;
    log.fill(33_000..33_100, 1).await;
    assert!(log.segments().len() > 2);
    let rng = &mut fastrand::Rng::with_seed(1);
    for start in
        [0, 3000, 33_000, 33_099, 33_100].into_iter().chain((0..15).map(|_| rng.u64(..33_100)))
    {
        let source =
            log.reader(SourceSpec { start: at(start), ..Default::default() }).await.unwrap();
        let mut next = start;
        loop {
            match source.fetch(AT_ONCE).await.unwrap() {
                LogEvent::Messages(fetched) => {
                    let last = fetched.batch.len() - 1;
                    for row in [0, last / 2, last] {
                        let offset = next + row as u64;
                        assert_eq!(numbers([&fetched.batch.get(row).into()]), [offset]);
                        assert_eq!(fetched.positions.offset(row), offset);
                    }
                    next += fetched.batch.len() as u64;
                }
                LogEvent::Assigned(assigned) => assert_eq!(assigned[0].start.offset, start),
                _ => break,
            }
        }
        assert_eq!(next, 33_100);
    }
    let past = log.reader(SourceSpec { start: at(33_101), ..Default::default() }).await;
    assert_eq!(past.err().unwrap().kind(), ErrorKind::Cursor);
}

#[tokio::test]
async fn small_frames_arrive_together_each_with_its_own_check() {
    let log = Log::new("durability=os");
    log.fill(0..500, 1).await;
    let source = log.reader(SourceSpec::default()).await.unwrap();
    source.fetch(AT_ONCE).await.unwrap();
    let LogEvent::Messages(fetched) = source.fetch(AT_ONCE).await.unwrap() else { panic!() };
    assert_eq!(fetched.batch.len(), 500);
    assert_eq!(log.locate(&Locate::Head).await.unwrap()[0].position, fetched.positions.after(499));

    let mut start = at(0);
    start[0].position = fetched.positions.after(250);
    log.reader(SourceSpec { start: start.clone(), ..Default::default() }).await.unwrap();
    start[0].position.offset += 1;
    let wrong = log.reader(SourceSpec { start, ..Default::default() }).await;
    assert_eq!(wrong.err().unwrap().kind(), ErrorKind::Cursor);
}

#[tokio::test]
async fn a_time_finds_the_first_message_at_or_after_it_with_or_without_the_index() {
    let log = Log::new("segment_bytes=200000&durability=os");
    let rng = &mut fastrand::Rng::with_seed(2);
    let times: Vec<i64> = (0..9000).map(|number| number * 10 + rng.i64(-3000..3000)).collect();
    let timed = |(record, time): (Record, &i64)| record.time(Time::from_nanos(*time));
    let all: Vec<_> = numbered(0..9000).into_iter().zip(&times).map(timed).collect();
    let (sink, mut clocks) = (log.writer(None).await.unwrap(), Vec::new());
    for batch in all.chunks(45) {
        clocks.push(Time::now());
        store(&*sink, 0, batch).await;
    }
    clocks.push(Time::now());
    sink.close().await.unwrap();

    for lost in [None, Some(2), Some(1)] {
        for index in
            lost.into_iter().flat_map(|step| log.files("", ".idx").into_iter().step_by(step))
        {
            fs::remove_file(index).unwrap();
        }
        for time in (0..60).map(|_| rng.i64(-5000..95_000)).chain([i64::MIN, i64::MAX]) {
            let first = times.iter().position(|event| *event >= time).unwrap_or(9000) as u64;
            assert_eq!(log.offset(Locate::Time(Clock::Event, Time::from_nanos(time))).await, first);
        }
        for (batch, clock) in clocks.iter().enumerate().step_by(10) {
            assert_eq!(log.offset(Locate::Time(Clock::Append, *clock)).await, batch as u64 * 45);
        }
    }
}

async fn write_at_times(log: &Log, times: &[i64], rng: &mut fastrand::Rng) {
    let (sink, mut rest) = (log.writer(None).await.unwrap(), times);
    while !rest.is_empty() {
        let times = rest.split_off(..rest.len().min(rng.usize(1..=20))).unwrap();
        let timed = |time: &i64| Record::new("x".repeat(100)).time(Time::from_nanos(*time));
        store(&*sink, 0, &times.iter().map(timed).collect::<Vec<_>>()).await;
    }
    sink.close().await.unwrap();
}

async fn last_before(log: &Log, time: i64) -> usize {
    log.last_before(Time::from_nanos(time)).await.unwrap().unwrap()[0].position.offset as usize
}

#[tokio::test]
async fn no_earlier_time_lies_past_the_last_before_whatever_befalls_the_stream() {
    for seed in 0..12 {
        let (log, rng) =
            (Log::new("segment_bytes=20000&durability=os"), &mut fastrand::Rng::with_seed(seed));
        let jitter = [0, 300, 5000][seed as usize % 3];
        let mut times: Vec<i64> = (0..1500).map(|n| n * 10 + rng.i64(-jitter..=jitter)).collect();
        for _ in 0..seed % 4 {
            times[rng.usize(..1500)] = [i64::MIN + 1, i64::MAX, rng.i64(0..15_000)][rng.usize(..3)];
        }
        for (step, written) in (300..=1500).step_by(300).enumerate() {
            write_at_times(&log, &times[written - 300..written], rng).await;
            match (step + seed as usize) % 5 {
                0 => {
                    let before = at(rng.u64(..written as u64));
                    log.trim(&TrimSpec { before, ..TrimSpec::default() }).await.unwrap();
                }
                1 => assert!(log.repair().await.unwrap().damage.is_empty()),
                2 => {
                    let lost = [log.files("", "head"), log.files("", ".idx")].concat();
                    lost.iter()
                        .filter(|_| rng.bool())
                        .for_each(|file| fs::remove_file(file).unwrap());
                }
                _ => {}
            }
            let oldest = log.offset(Locate::Oldest).await as usize;
            for time in (0..20).map(|_| rng.i64(-6000..21_000)).chain([i64::MIN, i64::MAX]) {
                let bound = last_before(&log, time).await;
                assert!((oldest..=written).contains(&bound));
                assert!(times[bound..written].iter().all(|later| *later >= time), "seed {seed}");
            }
        }
    }
}

#[tokio::test]
async fn the_last_before_is_a_frame_away_or_after_a_stray_time_a_segment() {
    for (stray, slack) in [(None, 40), (Some(-1), 220), (Some(i64::MAX), 220)] {
        let log = Log::new("segment_bytes=20000&durability=os");
        let mut times: Vec<i64> = (0..2000).collect();
        times[100] = stray.unwrap_or(100);
        write_at_times(&log, &times, &mut fastrand::Rng::with_seed(0)).await;
        for time in (150..2000).step_by(97) {
            assert!((time..time + slack).contains(&last_before(&log, time as i64).await), "{time}");
        }
    }
}

#[tokio::test]
async fn a_follower_gets_each_message_across_rolls() {
    let log = Log::new("segment_bytes=1024");
    let sink = log.writer(None).await.unwrap();
    let source = log.reader(SourceSpec::default()).await.unwrap();
    source.fetch(AT_ONCE).await.unwrap();
    for number in 0..30 {
        let message = numbered(number..number + 1);
        let (event, _) = tokio::join!(source.fetch(WAITING), store(&*sink, 0, &message));
        let LogEvent::Messages(fetched) = event.unwrap() else { panic!() };
        assert_eq!(numbers(&records(&fetched.batch)), [number]);
    }
    assert!(log.segments().len() > 3);
}

#[tokio::test]
async fn a_stuck_writer_is_named_and_does_not_stop_readers() {
    let log = Log::new("lock_timeout=50ms");
    log.fill(0..3, 3).await;
    let stuck = fs::File::open(log.path.join("append.lock")).unwrap();
    stuck.lock().unwrap();
    let segment = &log.segments()[0];
    resize(segment, len(segment) + 30);

    let error = log.writer(None).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Transient);
    if cfg!(target_os = "linux") {
        assert!(error.message().contains(&format!("process {}", std::process::id())), "{error}");
    }
    assert_eq!(numbers(&log.read().await), [0, 1, 2]);
    stuck.unlock().unwrap();
    Log::at(&log.path, "").fill(3..4, 1).await;
    assert_eq!(numbers(&log.read().await), [0, 1, 2, 3]);
}
