//! Random work, cut short at a random call by a kill, a failure or a loss of power, and checked
//! against what its users were told. `ACKLINE_TEST_SEEDS=0..5000` tries more histories.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use ackline_core::{ErrorKind, Fate, Position, Result, TrimSpec};
use fastrand::Rng;

use super::{
    batch_of,
    faulty_disk::{Fault, FaultyDisk},
    read_all,
};
use crate::{
    config::Config,
    driver::mark,
    folder,
    group::{self, Member},
    read::Reader,
    seek,
    stream::Stream,
    trim,
    verify::{Mode, verify},
    write::Writer,
};

/// What the stream's users have been told.
#[derive(Default)]
struct Told {
    /// Confirmed messages by offset, and whether they must survive a loss of power.
    stored: BTreeMap<u64, (String, bool)>,
    refused: BTreeSet<String>,
    /// How many of the producer's messages are confirmed, and how many it has tried.
    produced: Range<u64>,
    /// The exclusive group's last confirmed commit, and the last that it tried.
    committed: Range<u64>,
    /// The messages that the shared group has tried to ack, and the offsets confirmed.
    acked: (BTreeMap<u64, String>, BTreeSet<u64>),
    /// The furthest that a trim was asked to go.
    trimmed: u64,
    sent: u64,
}

/// The processes that use the stream.
#[derive(Default)]
struct Users {
    writers: [Option<Writer>; 2],
    /// With the next sequence of its input.
    producer: Option<(Writer, u64)>,
    ordered: Option<Member>,
    shared: [Option<Member>; 2],
}

struct World {
    rng: Rng,
    disk: Arc<FaultyDisk>,
    told: Told,
    /// The second writer has `durability=os`.
    unsynced: bool,
    /// The history has trims, and so no producer, which could not compare what is trimmed.
    trims: bool,
}

fn produced(sequence: u64) -> String {
    format!("p{sequence}:{}", "x".repeat((sequence * 37 % 300) as usize))
}

fn or_open<T>(slot: &mut Option<T>, open: impl FnOnce() -> Result<T>) -> Result<&mut T> {
    Ok(match slot {
        Some(open) => open,
        None => slot.insert(open()?),
    })
}

impl World {
    fn config(&self, durable: bool) -> Config {
        let durability = if durable { "sync" } else { "os" };
        self.disk.config(&format!("segment_bytes=4096&durability={durability}"))
    }

    fn act(&mut self, users: &mut Users) -> Result<()> {
        let which = self.rng.usize(..2);
        match self.rng.usize(..12) {
            0..4 => self.write(&mut users.writers[which], which == 0 || !self.unsynced),
            4..7 if self.trims => self.trim(),
            4..7 => self.produce(&mut users.producer),
            7 => self.commit(&mut users.ordered),
            8..10 => self.work(&mut users.shared[which]),
            10 => users.writers[which].take().map_or(Ok(()), Writer::close),
            _ => users.producer.take().map_or(Ok(()), |(writer, _)| writer.close()),
        }
    }

    fn note(&mut self, offset: u64, values: &[String], durable: bool) {
        for (offset, value) in (offset..).zip(values) {
            let earlier = self.told.stored.insert(offset, (value.clone(), durable));
            assert_eq!(earlier, None, "offset {offset} was confirmed twice");
        }
    }

    fn write(&mut self, writer: &mut Option<Writer>, durable: bool) -> Result<()> {
        let writer = or_open(writer, || Writer::open(&self.config(durable), None))?;
        let numbers = self.told.sent..self.told.sent + self.rng.u64(1..6);
        self.told.sent = numbers.end;
        let values: Vec<_> = numbers
            .map(|number| format!("w{number}:{}", "y".repeat(self.rng.usize(..600))))
            .collect();
        match writer.send(&batch_of(&values), &[]).runs() {
            [(_, Fate::Stored(Some(place)))] => self.note(place.offset, &values, durable),
            [(_, Fate::Failed(error))] if error.is_in_doubt() => return Err(error.clone()),
            [(_, Fate::Failed(error))] => {
                self.told.refused.extend(values);
                return Err(error.clone());
            }
            other => panic!("{other:?}"),
        }
        Ok(())
    }

    /// Sends the next part of an input that is started afresh by every new writer.
    fn produce(&mut self, producer: &mut Option<(Writer, u64)>) -> Result<()> {
        let (writer, next) =
            or_open(producer, || Ok((Writer::open(&self.config(true), Some("import"))?, 0)))?;
        let behind = self.told.produced.start.saturating_sub(*next);
        let sequences: Vec<u64> = (*next..*next + self.rng.u64(1..behind + 6)).collect();
        let values: Vec<_> = sequences.iter().copied().map(produced).collect();
        let first = *next;
        self.told.produced.end = self.told.produced.end.max(first + values.len() as u64);
        for (count, fate) in writer.send(&batch_of(&values), &sequences).runs() {
            match fate {
                Fate::Failed(error) => return Err(error.clone()),
                Fate::Stored(place) => {
                    let values = &values[(*next - first) as usize..][..*count];
                    self.note(place.unwrap().offset, values, true);
                }
                Fate::Duplicate => {}
            }
            *next += *count as u64;
            self.told.produced.start = self.told.produced.start.max(*next);
        }
        Ok(())
    }

    fn commit(&mut self, member: &mut Option<Member>) -> Result<()> {
        let stream = Stream::open(&self.config(true))?;
        let member = or_open(member, || Member::join(stream.clone(), "ordered", false, None))?;
        assert!(member.activate()?);
        member.check()?;
        let (from, head) = (member.committed().offset, stream.head()?);
        let to = seek::position(&stream, &head, self.rng.u64(from..=head.end.offset))?;
        self.told.committed.end = self.told.committed.end.max(to.offset);
        member.ack(&[(0..to.offset, to.check)])?.sync()?;
        self.told.committed.start = to.offset;
        Ok(())
    }

    fn work(&mut self, member: &mut Option<Member>) -> Result<()> {
        let stream = Stream::open(&self.config(true))?;
        let member = or_open(member, || Member::join(stream.clone(), "shared", true, None))?;
        member.check()?;
        let wanted = self.rng.usize(1..20);
        let Some(claim) = member.claim(&mut Reader::new(stream), u64::MAX, wanted, 1 << 20)? else {
            return Ok(());
        };
        let mut acks = Vec::new();
        for (row, record) in claim.batch.iter().enumerate() {
            let after = claim.positions.after(row);
            assert!(!self.told.acked.1.contains(&(after.offset - 1)), "a confirmed ack was lost");
            if self.rng.usize(..4) > 0 {
                let value = String::from_utf8(record.value.unwrap().to_vec()).unwrap();
                self.told.acked.0.insert(after.offset - 1, value);
                acks.push((after.offset - 1..after.offset, after.check));
            }
        }
        member.ack(&acks)?.sync()?;
        self.told.acked.1.extend(acks.iter().map(|ack| ack.0.start));
        Ok(())
    }

    fn trim(&mut self) -> Result<()> {
        let stream = Stream::open(&self.config(true))?;
        let before = self.rng.u64(..=stream.head()?.end.offset + 3);
        self.told.trimmed = self.told.trimmed.max(before);
        let spec = TrimSpec { before: vec![mark(Position::at(before))], ..TrimSpec::default() };
        trim::trim(&stream, spec).map(drop)
    }

    fn check(&mut self, power_was_cut: bool) {
        let (config, told) = (self.config(true), &mut self.told);
        if folder::find(&config).unwrap().is_none() {
            assert!(told.stored.is_empty(), "the stream is gone");
            return;
        }
        let found: BTreeMap<_, _> = read_all(&config).unwrap().into_iter().collect();
        let damage = verify(&config, Mode::Report).unwrap().damage;
        assert!(damage.is_empty(), "{damage:?}");
        let stream = Stream::open(&config).unwrap();
        let floor = stream.floor().unwrap().offset;
        assert!(floor <= told.trimmed);

        let end = stream.head().unwrap().end.offset;
        told.stored.retain(|offset, (_, durable)| *durable || !power_was_cut || *offset < end);
        for (offset, (value, _)) in told.stored.range(floor..) {
            assert_eq!(found.get(offset), Some(value), "offset {offset}");
        }
        assert_eq!(found.values().collect::<BTreeSet<_>>().len(), found.len(), "stored twice");
        assert!(!found.values().any(|value| told.refused.contains(value)), "refused, yet stored");
        let imported: Vec<_> = found.values().filter(|value| value.starts_with('p')).collect();
        assert!((told.produced.start..=told.produced.end).contains(&(imported.len() as u64)));
        assert!(imported.iter().zip(0..).all(|(value, sequence)| **value == produced(sequence)));

        match group::read(&stream, "ordered").unwrap() {
            Some(ledger) => {
                let allowed = told.committed.start.max(floor)..=told.committed.end.max(floor);
                assert!(
                    allowed.contains(&ledger.prefix),
                    "{} is not in {allowed:?}",
                    ledger.prefix
                );
                seek::check(&stream, ledger.furthest).unwrap();
            }
            None => assert_eq!(told.committed.start, 0),
        }
        let shared = group::read(&stream, "shared").unwrap().unwrap_or_default();
        assert!(shared.furthest.offset <= end);
        for (offset, value) in &found {
            if shared.unacked(*offset..offset + 1) == 0 {
                assert_eq!(told.acked.0.get(offset), Some(value), "acked by nobody");
            } else {
                assert!(!told.acked.1.contains(offset), "a confirmed ack was lost");
            }
        }
    }

    /// Lets new processes work until a fault, and for a while after one that they survive.
    fn run_into(&mut self, fault: Fault) {
        let mut users = Users::default();
        let patience = [8, 40, 300][self.rng.usize(..3)];
        self.disk.fail(fault, self.rng.usize(..patience));
        for _ in 0..40 {
            if let Err(error) = self.act(&mut users) {
                assert!([ErrorKind::Io, ErrorKind::NotFound].contains(&error.kind()), "{error}");
            }
            if self.disk.is_dead() {
                // Some processes outlive the one that was killed, whose handles are all idle.
                if self.rng.bool() {
                    break;
                }
                (users.producer, users.ordered, users.shared) = Default::default();
                self.disk.heal();
            }
        }
        self.disk.heal();
    }
}

fn seeds() -> Range<u64> {
    let given = std::env::var("ACKLINE_TEST_SEEDS").unwrap_or_else(|_| "0..120".into());
    let (from, to) = given.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn what_was_confirmed_survives_kills_failures_and_power_cuts() {
    let (mut confirmed, mut imported) = (0, 0);
    for seed in seeds() {
        println!("seed {seed}");
        let (rng, disk, told) = (Rng::with_seed(seed), FaultyDisk::new(), Told::default());
        let mut world = World { rng, disk, told, unsynced: seed % 2 == 1, trims: seed % 3 == 2 };
        for _ in 0..8 {
            let fault =
                [Fault::Killed, Fault::Killed, Fault::Once, Fault::Full][world.rng.usize(..4)];
            world.run_into(fault);
            let cut = world.rng.usize(..3) > 0;
            if cut {
                let odds = [0.0, 0.5, 0.9][world.rng.usize(..3)];
                world.disk = world.disk.cut_power(&mut world.rng, odds);
            }
            // Checking recovers the stream, so it is sometimes left to the next faulty round.
            if cut && world.unsynced || world.rng.bool() {
                world.check(cut);
            }
        }
        world.check(false);
        confirmed += world.told.stored.len();
        imported += world.told.produced.start;
    }
    assert!(confirmed > 100 && imported > 10, "the histories did too little");
}

#[test]
fn a_stream_is_whole_or_gone_wherever_its_deletion_stops() {
    for odds in [0.0, 0.5, 1.0] {
        for calls in 0.. {
            let disk = FaultyDisk::new();
            let config = disk.config("segment_bytes=1024");
            let mut writer = Writer::open(&config, Some("p")).unwrap();
            for sequence in 0..4 {
                writer.send(&batch_of(&["z".repeat(700)]), &[sequence]);
            }
            group::seek(&Stream::open(&config).unwrap(), "g", Some(Position::at(3))).unwrap();
            drop(writer);

            disk.fail(Fault::Killed, calls);
            let deleted = folder::delete(&config).is_ok();
            let config = disk.cut_power(&mut Rng::with_seed(calls as u64), odds).config("");
            match read_all(&config) {
                Ok(all) => assert!(all.len() == 4 && !deleted),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::NotFound, "after {calls} calls: {error}");
                    Writer::open(&config, Some("p"))
                        .unwrap()
                        .send(&batch_of(&["new".into()]), &[0]);
                    assert_eq!(read_all(&config).unwrap(), [(0, "new".into())]);
                    assert!(group::list(&Stream::open(&config).unwrap()).unwrap().is_empty());
                }
            }
            if deleted {
                break;
            }
        }
    }
}
