//! A group's ledger against a model that keeps each offset by itself.

use ackline_core::Position;
use fastrand::Rng;

use crate::group::ledger::{Entry, Holder, Ledger, Role, Seat};

const OFFSETS: u64 = 60;

#[test]
fn the_ledger_agrees_with_a_plain_model_and_with_its_own_snapshot() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let mut ledger = Ledger::starting_at(Position::at(0));
        let mut model = [Holder::Nobody; OFFSETS as usize];
        for _ in 0..60 {
            let (seat, start) = (rng.u64(..3), rng.u64(..OFFSETS));
            let offsets = start..OFFSETS.min(start + rng.u64(..8));
            let mut set = |holder| {
                let unacked = model[start as usize..offsets.end as usize].iter_mut();
                unacked.filter(|old| **old != Holder::Acked).for_each(|old| *old = holder);
            };
            let entry = match rng.usize(..8) {
                0 => {
                    let held = model.iter_mut().filter(|old| **old == Holder::Member(seat));
                    held.for_each(|old| *old = Holder::Nobody);
                    Entry::Leave { seat }
                }
                1..4 if ledger.members.contains_key(&seat) => {
                    set(Holder::Member(seat));
                    Entry::Hold { offsets, seat: Some(seat), deliveries: rng.u32(1..3) }
                }
                1..4 => Entry::Join { seat, member: Seat { pid: 1, role: Role::Shared } },
                4 => {
                    set(Holder::Nobody);
                    Entry::Hold { offsets, seat: None, deliveries: 1 }
                }
                _ => {
                    set(Holder::Acked);
                    Entry::Ack { offsets, check: 5 }
                }
            };
            ledger.apply(&Entry::from_words(entry.to_words()).unwrap());

            let mut restored = Ledger::default();
            ledger.entries().iter().for_each(|entry| restored.apply(entry));
            let count = |wanted| model.iter().filter(|holder| **holder == wanted).count() as u64;
            for ledger in [&ledger, &restored] {
                let prefix = model.iter().take_while(|holder| **holder == Holder::Acked).count();
                assert_eq!(ledger.prefix, prefix as u64, "seed {seed}");
                assert_eq!(ledger.unacked(0..OFFSETS), OFFSETS - count(Holder::Acked));
                let held = ledger.held_within(seat, 0..OFFSETS).flat_map(|held| held.0);
                assert_eq!(held.count() as u64, count(Holder::Member(seat)));
                let free = ledger.first_free(OFFSETS).map(|free| free.0);
                let first = model.iter().position(|holder| *holder == Holder::Nobody);
                assert_eq!(free.clone().map(|free| free.start as usize), first);
                assert!(free.into_iter().flatten().all(|at| model[at as usize] == Holder::Nobody));
            }
        }
    }
}
