//! What is fuzzed.

mod chunk;
mod cursor;
mod fila;
mod formats;
mod frame;
mod history;
mod json;
mod kafkacrypto;
mod key_file;
mod log;
mod time;

pub struct Target {
    pub name: &'static str,
    /// Sound inputs, from our own encoders where there are any.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics at a fault. Tells whether the parser took the input.
    pub check: fn(&[u8]) -> bool,
    /// The KiB of buffers that it may take whatever the input.
    buffers: usize,
}

impl Target {
    /// The most memory for an input. One byte can be a whole value, which a check holds in copies.
    pub fn memory(&self, input: &[u8]) -> usize {
        (self.buffers << 10) + 256 * input.len()
    }
}

const fn target(
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    check: fn(&[u8]) -> bool,
    buffers: usize,
) -> Target {
    Target { name, seeds, check, buffers }
}

pub static ALL: &[Target] = &[
    target("frame", frame::seeds, frame::check, 16),
    target("log", log::seeds, log::check, 4096),
    target("cursor", cursor::seeds, cursor::check, 16),
    target("history", history::seeds, history::check, 2048),
    target("step", history::step_seeds, history::check_step, 256),
    target("chunk", chunk::seeds, chunk::check, 16),
    target("kafkacrypto-envelope", kafkacrypto::envelope_seeds, kafkacrypto::check_envelope, 256),
    target("kafkacrypto-chain", kafkacrypto::chain_seeds, kafkacrypto::check_chain, 2048),
    target("key-envelope", key_file::envelope_seeds, key_file::check_envelope, 64),
    target("key-file", key_file::text_seeds, key_file::check_text, 64),
    target("fila", fila::seeds, fila::check, 16),
    target("json", json::seeds, json::check, 64),
    target("table", json::table_seeds, json::check_table, 16384),
    target("time", time::seeds, time::check, 1024),
    target("envelope", formats::envelope_seeds, formats::check_envelope, 4096),
    target("csv", formats::csv_seeds, formats::check_csv, 16384),
];
