//! One libFuzzer program for all of ackline's parsers. `scripts/fuzz` builds and runs it.
//!
//! `ACKLINE_FUZZ_TARGET` chooses the target, and without it the program lists them. If
//! `ACKLINE_FUZZ_SEEDS` names a folder, the target's seeds are first written there.

#![no_main]

mod fixtures;
mod memory;
mod targets;

// Private sources name these from their own crate's root.
#[path = "../../crates/files/src/chunk.rs"]
#[allow(dead_code)]
mod chunk;
#[path = "../../crates/ackline/src/cursor.rs"]
#[allow(dead_code)]
mod cursor;
#[path = "../../crates/drivers/fila/src/delivered.rs"]
mod delivered;

use std::{env, fs, path::Path, process, sync::LazyLock};

use targets::{ALL, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("ACKLINE_FUZZ_TARGET") else {
        ALL.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    ALL.iter().find(|target| target.name == name).expect("there is such a target")
});

/// Every seed must pass, or the target would be fuzzing nothing but a refusal.
fn sow(target: &Target) {
    let folder = env::var_os("ACKLINE_FUZZ_SEEDS");
    for (number, seed) in (target.seeds)().iter().enumerate() {
        assert!((target.check)(seed), "seed {number} of {} is refused", target.name);
        if let Some(folder) = &folder {
            fs::write(Path::new(folder).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow(&TARGET), |input: &[u8]| {
    let (used, allowed) = (memory::peak(|| _ = (TARGET.check)(input)), TARGET.memory(input));
    assert!(used <= allowed, "{} bytes of input took {used} of memory", input.len());
});
