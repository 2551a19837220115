//! Single faults, and what users are told of them.

use std::{fs, os::unix::fs::FileExt};

use ackline_core::{Error, ErrorKind, Fate, Outcomes, Position, TrimSpec};
use fastrand::Rng;

use super::{
    batch_of,
    faulty_disk::{Fault, FaultyDisk},
    read_all,
};
use crate::{
    driver::mark,
    group::{self, Member},
    seek, segment,
    stream::Stream,
    trim,
    verify::{Mode, verify},
    write::Writer,
};

fn send(writer: &mut Writer, value: &str) -> Outcomes {
    writer.send(&batch_of(&[value.to_owned()]), &[])
}

fn failure(outcomes: &Outcomes) -> &Error {
    match outcomes.runs() {
        [(_, Fate::Failed(error))] => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_full_disk_is_named_loses_nothing_and_can_be_trimmed() {
    let disk = FaultyDisk::new();
    let config = disk.config("");
    let mut writer = Writer::open(&config, None).unwrap();
    send(&mut writer, "a");
    send(&mut writer, "b");

    disk.fail(Fault::Full, 1);
    let outcomes = send(&mut writer, &"c".repeat(20_000));
    let error = failure(&outcomes);
    assert!(!error.is_in_doubt());
    assert!(error.to_string().contains(".seg: No space left"), "{error}");
    assert_eq!(read_all(&config).unwrap(), [(0, "a".into()), (1, "b".into())]);

    for before in [1, 2] {
        let spec = TrimSpec { before: vec![mark(Position::at(before))], ..TrimSpec::default() };
        assert_eq!(trim::trim(&Stream::open(&config).unwrap(), spec).unwrap().messages, 1);
    }
    disk.heal();
    send(&mut writer, "d");
    assert_eq!(read_all(&config).unwrap(), [(2, "d".into())]);
}

#[test]
fn a_write_whose_sync_failed_is_taken_back() {
    let disk = FaultyDisk::new();
    let config = disk.config("");
    let mut writer = Writer::open(&config, None).unwrap();
    disk.fail(Fault::Once, 2);
    let outcomes = send(&mut writer, "lost");
    assert!(failure(&outcomes).message().starts_with("cannot sync"));
    assert!(!failure(&outcomes).is_in_doubt());
    send(&mut writer, "kept");
    assert_eq!(read_all(&config).unwrap(), [(0, "kept".into())]);
}

#[test]
fn a_read_only_stream_is_read_whole_even_if_its_head_lags() {
    let disk = FaultyDisk::new();
    let mut writer = Writer::open(&disk.config(""), None).unwrap();
    send(&mut writer, "a");
    send(&mut writer, "b");
    let disk = disk.cut_power(&mut Rng::with_seed(0), 0.0);
    disk.fail(Fault::ReadOnly, 0);

    let config = disk.config("");
    assert_eq!(read_all(&config).unwrap(), [(0, "a".into()), (1, "b".into())]);
    assert_eq!(verify(&config, Mode::Report).unwrap().messages, 2);
    let joined = Member::join(Stream::open(&config).unwrap(), "g", false, None);
    for error in [Writer::open(&config, None).err().unwrap(), joined.err().unwrap()] {
        assert!(error.to_string().contains("streams/s: Read-only file system"), "{error}");
    }
}

#[test]
fn a_cursor_is_refused_once_its_offset_holds_another_message() {
    let disk = FaultyDisk::new();
    let mut writer = Writer::open(&disk.config("durability=os"), None).unwrap();
    let [(_, Fate::Stored(Some(place)))] = *send(&mut writer, "lost").runs() else { panic!() };
    let cursor = Position { offset: 1, check: place.check };

    let config = disk.cut_power(&mut Rng::with_seed(0), 0.0).config("");
    let check = || seek::check(&Stream::open(&config).unwrap(), cursor).unwrap_err();
    assert!(check().message().contains("past the end"));
    send(&mut Writer::open(&config, None).unwrap(), "other");
    assert_eq!(check().kind(), ErrorKind::Cursor);
}

#[test]
fn damage_past_a_lagging_head_is_not_taken_for_a_torn_tail() {
    let disk = FaultyDisk::new();
    let mut writer = Writer::open(&disk.config(""), None).unwrap();
    for value in ["first", "second", "third"] {
        send(&mut writer, value);
    }
    let config = disk.cut_power(&mut Rng::with_seed(0), 0.0).config("");
    let path = config.dir.path.join(segment::name(0));
    let middle = fs::metadata(&path).unwrap().len() / 2;
    fs::OpenOptions::new().write(true).open(path).unwrap().write_all_at(b"?", middle).unwrap();

    assert_eq!(read_all(&config).unwrap_err().kind(), ErrorKind::Corrupt);
    let report = verify(&config, Mode::Report).unwrap();
    assert_eq!((report.messages, report.damage[0].offsets.clone()), (2, 1..2));
}

#[test]
fn a_repair_that_is_cut_short_can_be_run_again() {
    for calls in 0..40 {
        let disk = FaultyDisk::new();
        let config = disk.config("");
        let mut writer = Writer::open(&config, None).unwrap();
        for value in ["first", "second", "third"] {
            send(&mut writer, value);
        }
        writer.close().unwrap();
        let file = config.dir.create(&segment::name(0)).unwrap();
        file.write(3, &[b"?"]).unwrap();
        file.set_len(file.len().unwrap() - 7).unwrap();
        file.sync().unwrap();

        disk.fail(Fault::Killed, calls);
        let finished = verify(&config, Mode::Repair).is_ok();
        let config = disk.cut_power(&mut Rng::with_seed(calls as u64), 0.5).config("");
        if !finished {
            verify(&config, Mode::Repair).unwrap();
        }
        assert_eq!(config.dir.child(segment::ASIDE).read("0-0.damaged").unwrap().unwrap()[3], b'?');
        let report = verify(&config, Mode::Report).unwrap();
        let damage: Vec<_> =
            report.damage.iter().map(|d| (d.offsets.clone(), d.repaired)).collect();
        assert_eq!((report.messages, damage), (1, vec![(0..1, true), (2..3, true)]));
    }
}

#[test]
fn a_trim_frees_nothing_under_a_floor_that_a_killed_trim_left_unsynced() {
    for (calls, seed) in (0..10).flat_map(|calls| (0..8).map(move |seed| (calls, seed))) {
        let disk = FaultyDisk::new();
        let config = disk.config("segment_bytes=1024");
        let mut writer = Writer::open(&config, None).unwrap();
        for _ in 0..3 {
            send(&mut writer, &"x".repeat(1024));
        }
        let spec = TrimSpec { before: vec![mark(Position::at(2))], ..TrimSpec::default() };
        disk.fail(Fault::Killed, calls);
        let _ = trim::trim(&Stream::open(&config).unwrap(), spec.clone());
        disk.heal();
        trim::trim(&Stream::open(&config).unwrap(), spec).unwrap();

        let config = disk.cut_power(&mut Rng::with_seed(seed), 0.5).config("");
        assert_eq!(read_all(&config).unwrap().len(), 1);
    }
}

#[test]
fn a_trim_never_passes_an_ack_that_a_power_cut_could_undo() {
    let disk = FaultyDisk::new();
    send(&mut Writer::open(&disk.config(""), None).unwrap(), "a");
    let stream = Stream::open(&disk.config("")).unwrap();
    let _unsynced = Member::join(stream.clone(), "g", false, None).unwrap().ack(&[(0..1, 0)]);
    let spec = TrimSpec { before: vec![mark(Position::at(1))], ..TrimSpec::default() };
    assert_eq!(trim::trim(&stream, spec).unwrap().messages, 1);

    let disk = disk.cut_power(&mut Rng::with_seed(0), 0.0);
    let ledger = group::read(&Stream::open(&disk.config("")).unwrap(), "g").unwrap();
    assert_eq!(ledger.unwrap().prefix, 1);
}

#[test]
fn moving_or_deleting_a_group_survives_a_power_cut() {
    for target in [Some(0), None] {
        let disk = FaultyDisk::new();
        send(&mut Writer::open(&disk.config(""), None).unwrap(), "a");
        let stream = Stream::open(&disk.config("")).unwrap();
        group::seek(&stream, "g", Some(Position::at(1))).unwrap();
        match target {
            Some(offset) => group::seek(&stream, "g", Some(Position::at(offset))).unwrap(),
            None => group::delete(&stream, "g").unwrap(),
        }
        let disk = disk.cut_power(&mut Rng::with_seed(0), 0.0);
        let ledger = group::read(&Stream::open(&disk.config("")).unwrap(), "g").unwrap();
        assert_eq!(ledger.map(|ledger| ledger.prefix), target);
    }
}

#[test]
fn a_frame_that_a_killed_writer_left_in_the_reserve_is_not_half_overwritten() {
    for calls in 0..6 {
        let disk = FaultyDisk::new();
        let config = disk.config("");
        let [mut killed, mut other] = [(); 2].map(|()| Writer::open(&config, None).unwrap());
        for _ in 0..5 {
            send(&mut killed, "a");
        }
        let length = || config.dir.len_of(&segment::name(0)).unwrap().unwrap();
        assert!(length() > 60_000);

        disk.fail(Fault::Killed, calls);
        send(&mut killed, &"b".repeat(5000));
        disk.heal();
        send(&mut other, "c");
        let all = read_all(&config).unwrap();
        assert_eq!((all.len(), &*all[all.len() - 1].1), (if calls < 2 { 6 } else { 7 }, "c"));
        assert_eq!(config.dir.child(segment::ASIDE).list().unwrap().len(), usize::from(calls == 1));

        for _ in 0..5 {
            send(&mut other, "d");
        }
        other.close().unwrap();
        assert_eq!(length(), Stream::open(&config).unwrap().head().unwrap().end.byte);
    }
}
