//! `ackline files`: run `eval "$(scripts/servers up kafka aws pubsub)"` first.

#[cfg(all(feature = "aws", feature = "kafka", feature = "pubsub"))]
mod brokers;
mod local;
#[allow(dead_code, reason = "the command's other tests use the rest")]
#[path = "../command/shell.rs"]
mod shell;

use std::fs;

use crate::shell::Shell;

/// A shell whose folder `in` has an empty file, small ones, and `big` of this many bytes.
fn lab(big: usize) -> Shell {
    let (shell, mut data) = (Shell::new(), vec![0; big]);
    fastrand::fill(&mut data);
    fs::create_dir_all(shell.path("in/run 1")).unwrap();
    shell.put("in/big", data);
    shell.put("in/empty", "");
    (0..20).for_each(|nth| shell.put(&format!("in/run 1/é{nth}.csv"), nth.to_string()));
    shell
}

#[track_caller]
fn same_trees(shell: &Shell, folder: &str) {
    shell.ok(&format!("diff -r -x .ackline in {folder} >&2"));
}
