use std::{fs, ops::Range};

use ackline_core::{ErrorKind, Locate, QueueEvent, Record, Settle};

use crate::fixture::*;

/// Three segments of two frames of ten messages.
async fn sixty() -> Log {
    let log = Log::new("segment_bytes=2000");
    log.fill(0..60, 10).await;
    assert_eq!(log.segments().len(), 3);
    log
}

/// Checks that reading stops at `lost` with its place, and that one repair gets the stream going.
async fn assert_reported_and_repaired(log: &Log, lost: Range<u64>) {
    let (read, ending) = log.try_read().await;
    assert!(numbers(&read).into_iter().eq(0..lost.start));
    let error = ending.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    let place = [".seg byte ", &format!("(offset {})", lost.start), "verify --repair"];
    assert!(place.iter().all(|part| error.to_string().contains(part)), "{error}");

    let reports = [log.verify().await, log.repair().await, log.verify().await];
    for (report, repaired) in reports.into_iter().map(Result::unwrap).zip([false, true, true]) {
        let damage: Vec<_> =
            report.damage.iter().map(|d| (d.offsets.clone(), d.repaired)).collect();
        assert_eq!(damage, [(lost.clone(), repaired)]);
        assert_eq!(report.messages, 60 - (lost.end - lost.start));
    }
    assert_eq!(store(&*log.writer(None).await.unwrap(), 0, &numbered(60..61)).await, 60);
    assert!(numbers(&log.read().await).into_iter().eq((0..lost.start).chain(lost.end..61)));
}

#[tokio::test]
async fn bytes_cut_off_the_newest_segment_stop_writers_until_a_repair() {
    for (cut, lost) in [(7, 50..60), (1112, 50..60), (1118, 40..60), (2224, 40..60)] {
        let log = sixty().await;
        let newest = &log.segments()[2];
        resize(newest, len(newest) - cut);
        let error = log.writer(None).await.err().unwrap();
        assert!(error.message().contains(&format!("last {cut} bytes")), "{error}");
        assert_reported_and_repaired(&log, lost).await;
    }
}

#[tokio::test]
async fn an_unconfirmed_tail_is_set_aside_with_no_manual_step() {
    for reader_first in [true, false] {
        let log = sixty().await;
        let newest = &log.segments()[2];
        resize(newest, len(newest) + 4096);
        if reader_first {
            assert_eq!(log.read().await.len(), 60);
        }
        log.fill(60..70, 10).await;
        assert!(numbers(&log.read().await).into_iter().eq(0..70));
        assert!(log.verify().await.unwrap().damage.is_empty());
        assert_eq!(fs::read(&log.files("aside", ".tail")[0]).unwrap(), [0; 4096]);
    }
}

#[tokio::test]
async fn a_flipped_byte_costs_its_frame_and_no_more() {
    for (segment, byte, lost) in
        [(0, 0, 0..10), (1, 1500, 30..40), (1, 1118, 30..40), (2, 9, 40..50), (2, 2223, 50..60)]
    {
        let log = sixty().await;
        let file = &log.segments()[segment];
        flip(file, byte);
        let frame =
            fs::read(file).unwrap().chunks(1112).nth(byte as usize / 1112).unwrap().to_vec();
        assert_reported_and_repaired(&log, lost).await;
        assert_eq!(fs::read(&log.files("aside", ".damaged")[0]).unwrap(), frame);
    }
}

#[tokio::test]
async fn damage_to_a_stream_that_was_written_at_once_costs_a_small_part_of_it() {
    let log = Log::new("");
    log.fill(0..4000, 4000).await;
    let only = &log.segments()[0];
    resize(only, len(only) - 7);
    assert_eq!(log.repair().await.unwrap().damage[0].offsets, 3750..4000);
}

#[tokio::test]
async fn a_missing_segment_is_reported_and_its_offsets_are_not_used_again() {
    for (segment, lost) in [(0, 0..20), (1, 20..40), (2, 40..60)] {
        let log = sixty().await;
        fs::remove_file(&log.segments()[segment]).unwrap();
        assert_reported_and_repaired(&log, lost).await;
    }
}

#[tokio::test]
async fn groups_stop_at_damage_and_pass_it_after_a_repair() {
    let log = sixty().await;
    flip(&log.segments()[1], 500);
    let (member, worker) =
        (log.member("a").await.unwrap(), log.worker("b", Some(60)).await.unwrap());
    let work = async || {
        let mut done = Vec::new();
        while let Ok(QueueEvent::Messages(leased)) = worker.receive(AT_ONCE).await {
            settle(&*worker, &leased, 0..leased.batch.len(), Settle::Ack).await;
            done.extend(numbers(&records(&leased.batch)));
        }
        done
    };
    assert!(numbers(&drain(&*member).await.0).into_iter().eq(0..20));
    assert!(work().await.into_iter().eq(0..20));
    assert_eq!(worker.receive(AT_ONCE).await.unwrap_err().kind(), ErrorKind::Corrupt);

    log.repair().await.unwrap();
    assert!(numbers(&drain(&*member).await.0).into_iter().eq(30..60));
    assert!(work().await.into_iter().eq(30..60));
    assert_eq!(log.offset(Locate::Committed("b".into())).await, 60);
}

#[tokio::test]
async fn a_segment_stored_as_a_message_is_not_mistaken_for_frames() {
    let (inner, log) = (Log::new(""), Log::new(""));
    inner.fill(0..5, 1).await;
    let sink = log.writer(None).await.unwrap();
    store(&*sink, 0, &[Record::new(fs::read(&inner.segments()[0]).unwrap())]).await;
    store(&*sink, 0, &numbered(7..10)).await;
    flip(&log.segments()[0], 10);
    assert_eq!(log.repair().await.unwrap().damage[0].offsets, 0..1);
    assert_eq!(numbers(&log.read().await), [7, 8, 9]);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let log = sixty().await;
    let mut meta = [&b"ackline\n"[..], &2u64.to_le_bytes()].concat();
    meta.extend(crc_fast::crc64_nvme(&meta).to_le_bytes());
    fs::write(log.path.join("meta"), &meta).unwrap();
    let errors =
        [log.try_read().await.1.err(), log.writer(None).await.err(), log.repair().await.err()];
    assert!(errors.into_iter().all(|error| error.unwrap().message().contains("in format 2")));
    assert_eq!(fs::read(log.path.join("meta")).unwrap(), meta);
}

#[tokio::test]
async fn whatever_befalls_one_file_no_message_is_wrong_or_missed_in_silence() {
    let original = sixty().await;
    original.member("g").await.unwrap().commit(&at(15)).await.unwrap();
    let mut files = [original.files("", ""), original.files("groups", "")].concat();
    files.retain(|file| file.is_file() && len(file) > 0);
    let rng = &mut fastrand::Rng::with_seed(3);

    for (file, harm) in files.iter().flat_map(|file| (0..7).map(move |harm| (file, harm))) {
        let log = Log::copy_of(&original.path);
        let file = log.path.join(file.strip_prefix(&original.path).unwrap());
        let byte = rng.u64(..len(&file));
        println!("harm {harm} to {} at byte {byte}", file.display());
        match harm {
            0 => fs::remove_file(&file).unwrap(),
            1 => fs::write(&file, vec![0; len(&file) as usize]).unwrap(),
            2 => resize(&file, byte),
            3 => resize(&file, len(&file) + 100),
            _ => flip(&file, byte),
        }

        let (read, ending) = log.try_read().await;
        assert!(numbers(&read).into_iter().eq(0..read.len() as u64));
        let found = log.verify().await.unwrap().damage;
        match ending {
            Ok(()) => assert_eq!(read.len(), 60),
            Err(error) => {
                assert!(error.kind() == ErrorKind::Corrupt && !found.is_empty(), "{error}")
            }
        }

        let lost = log.repair().await.unwrap().damage;
        log.fill(60..61, 1).await;
        let kept = |number: &u64| !lost.iter().any(|damage| damage.offsets.contains(number));
        assert!(numbers(&log.read().await).into_iter().eq((0..61).filter(kept)));
        let (unacked, ending) = drain(&*log.member("g").await.unwrap()).await;
        ending.unwrap();
        assert!(numbers(&unacked).ends_with(&(15..61).filter(kept).collect::<Vec<_>>()));
        assert!(log.verify().await.unwrap().damage.iter().all(|damage| damage.repaired));
    }
}

#[tokio::test]
async fn a_head_whose_numbers_no_stream_can_have_is_rebuilt_despite_its_checksum() {
    // The words that hold the version, and the byte and the offset of the end and of the synced end.
    for (words, number) in [([0, 0], u64::MAX), ([3, 10], 1 << 32), ([4, 11], u64::MAX)] {
        let log = sixty().await;
        let mut head = fs::read(log.path.join("head")).unwrap();
        for slot in head.chunks_mut(512) {
            let slot = slot.as_chunks_mut().0;
            words.iter().for_each(|word| slot[*word] = u64::to_le_bytes(number));
            slot[17] = crc_fast::crc64_nvme(slot[..17].as_flattened()).to_le_bytes();
        }
        fs::write(log.path.join("head"), head).unwrap();
        assert_eq!(log.repair().await.unwrap().messages, 60, "{words:?}");
        log.fill(60..70, 10).await;
        assert!(numbers(&log.read().await).into_iter().eq(0..70));
    }
}
