//! Seeded random streams, whose windows must equal a full scan.

use std::time::Duration;

use ackline::{Start, Stream, TrimOptions, driver::Locate};
use ackline_testkit::{numbered::write_all, scripted::Scripted};
use ackline_window::{Rows, SeekClock, Verdict, WindowOptions, Windows, window};
use fastrand::Rng;

use crate::{BASE, at, by_field, embedded, event};

type Place = (i64, u32, u64);

fn places(rows: &Rows) -> Vec<Place> {
    rows.iter().map(|row| (row.time.millis() - BASE, row.shard.number, row.offset)).collect()
}

async fn scan(stream: &Stream) -> Vec<Place> {
    let reader = stream.reader(Default::default()).await.unwrap();
    let mut all = Vec::new();
    while let Some(message) = reader.next().await.unwrap() {
        all.push((
            message.time().unwrap().millis() - BASE,
            message.shard().unwrap(),
            message.offset().unwrap(),
        ));
    }
    all.sort_unstable();
    all
}

/// Times on a coarse grid, so that many lie on boundaries, each at most `disorder` behind.
async fn fill(stream: &Stream, random: &mut Rng, from: i64, disorder: i64) {
    for part in 0..6 {
        let message = |step: i64| {
            let behind = if random.u8(0..4) == 0 { random.i64(0..=disorder) } else { 0 };
            // Of four shards, the last stays empty and the third falls idle.
            let key = random.u8(0..if part < 2 { 3 } else { 2 });
            event((from + part * 1000 + step * 40 - behind) / 100 * 100).key(vec![key])
        };
        write_all(stream, (0..25).map(message)).await;
    }
}

#[tokio::test]
async fn a_window_equals_a_full_scan() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let ((_folder, on_disk), scripted) = (embedded(), Scripted::log(4));
        let stream = if seed % 2 == 0 { on_disk } else { scripted.stream() };
        let disorder = [0, 500, 5000][random.usize(0..3)];
        fill(&stream, &mut random, 0, disorder).await;
        scripted.skip_offsets(1, 3);
        let before = scan(&stream).await;
        if seed % 3 == 0 && seed % 2 == 0 {
            let before = Some(Start::Last(random.u64(50..150)));
            stream.trim(&TrimOptions { before, ..Default::default() }).await.unwrap();
        } else if seed % 3 == 0 {
            scripted.expire(0, stream.locate(Locate::Head).await.unwrap()[0].position.offset / 3);
        }
        let all = scan(&stream).await;

        for _ in 0..6 {
            let since = random.i64(-5..65) * 100;
            let span = since..since + random.i64(1..30) * 100;
            let mut options = if random.bool() { by_field() } else { WindowOptions::default() };
            options.lateness = random.bool().then(|| Duration::from_millis(disorder as u64 + 100));
            options.seek_clock = random.bool().then_some(SeekClock::Message);
            options.seek_margin = Duration::ZERO;
            let found = window(&stream, at(span.start)..at(span.end), options).await.unwrap();
            let within = |all: &[Place]| {
                Vec::from_iter(all.iter().copied().filter(|place| span.contains(&place.0)))
            };
            assert_eq!(places(found.rows()), within(&all), "seed {seed}, {span:?}");
            let partial = found.report().verdict == Verdict::Partial;
            assert!(!partial || all != before, "seed {seed}: {found:?}");
            assert!(
                partial || disorder > 0 || within(&all) == within(&before),
                "seed {seed}: {found:?}"
            );
        }
    }
}

#[tokio::test]
async fn consecutive_windows_hand_over_each_message_once_through_restarts_and_tight_memory() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (_folder, on_disk) = embedded();
        let stream = if seed % 2 == 0 { on_disk } else { Scripted::log(4).stream() };
        fill(&stream, &mut random, 0, 3000).await;
        let mut options = if random.bool() { by_field() } else { WindowOptions::default() };
        // Too short for this disorder, so that some messages come late.
        options.lateness = random.bool().then(|| Duration::from_millis(200));
        options.max_bytes = if random.bool() { 12_000 } else { 1 << 20 };
        let (every, until) = (Duration::from_millis(500), Some(at(12_000)));
        let mut windows =
            Windows::open(&stream, at(1200), Some(at(4000)), every, options.clone()).await.unwrap();

        let (mut handed, mut since) = (Vec::new(), 1000);
        while let Some(window) = windows.next().await.unwrap() {
            assert_eq!(
                (window.report().since, window.report().verdict),
                (at(since), Verdict::Settled)
            );
            assert!(
                places(window.rows()).iter().all(|place| (since..since + 500).contains(&place.0))
            );
            assert!(places(window.late()).iter().all(|place| place.0 < since));
            handed.extend(places(window.rows()).into_iter().chain(places(window.late())));
            since += 500;
            if since == 4000 {
                fill(&stream, &mut random, 4500, 3000).await;
            }
            if random.u8(0..4) == 0 || since == 4000 {
                let cursor = window.cursor().to_string().parse().unwrap();
                windows =
                    Windows::resume(&stream, &cursor, until, every, options.clone()).await.unwrap();
            }
        }
        handed.sort_unstable();
        let mut all = scan(&stream).await;
        all.retain(|place| place.0 >= 1000);
        assert_eq!((since, handed), (12_000, all), "seed {seed}");
    }
}
