//! The command on Pub/Sub: run `eval "$(scripts/servers up pubsub aws kafka)"` first.
#![cfg(all(feature = "aws", feature = "kafka", feature = "pubsub"))]

mod credentials;
mod pipes;
#[allow(dead_code, reason = "the driver's tests use the rest")]
#[path = "../../../drivers/pubsub/tests/pubsub/place.rs"]
mod place;
#[allow(dead_code, reason = "the command's other tests use the rest")]
#[path = "../command/shell.rs"]
mod shell;

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    place::{Place, emulator, proxy},
    shell::{Shell, eventually},
};

/// A shell, and the quoted address of a new subscription.
fn subscribed(place: &Place, options: &str) -> (Shell, String) {
    let (shell, address) = (Shell::new(), format!("'{}'", place.subscription(options)));
    shell.ok(&format!("ackline create {address}"));
    (shell, address)
}

#[test]
fn a_user_can_try_it_all_with_ackline_alone_and_no_credentials_are_looked_up() {
    let (shell, name) = (Shell::new(), Place::local().name.clone());
    let run = |script: &str| {
        shell.run(&format!(
            "export PUBSUB_EMULATOR_HOST={} GOOGLE_CLOUD_PROJECT={name} GCP_PUBSUB_PROJECT_ID= \
             GOOGLE_APPLICATION_CREDENTIALS=missing.json NO_GCE_CHECK=true
             S='pubsub:///orders?subscription=billing'; {script}",
            emulator()
        ))
    };
    run("ackline create pubsub:///orders; echo a | ackline write pubsub:///orders")
        .expect(1, &["no subscription", "allow_no_subscription"]);
    run(
        "ackline create $S -X ordering=false --max-age 1h; echo a | ackline write pubsub:///orders",
    )
    .expect(0, &[]);
    assert!(
        run("ackline ls pubsub://")
            .out
            .contains(&format!("pubsub://{name}/orders?subscription=billing"))
    );
    assert!(run("ackline info pubsub:///orders").out.contains("billing"));
    run("ackline read $S").expect(2, &["--ack"]);
    run("ackline latest $S").expect(2, &["no cursors"]);
    assert_eq!(run("ackline read $S --ack --idle 1s").out, "a\n");
    assert_eq!(run("ackline read $S --ack --idle 1s").expect(0, &[]).out, "");
    assert_eq!(run("ackline seek $S --since -1h --yes; ackline read $S --ack -n 1").out, "a\n");
    run("head -c 10000001 /dev/zero | ackline write $S --format raw").expect(1, &["10 MB"]);
    run("ackline delete $S").expect(2, &["and all its messages"]);
    run("ackline delete pubsub:///orders").expect(2, &["its subscriptions stay"]);
    run("ackline delete $S --yes; ackline delete pubsub:///orders --yes").expect(0, &[]);
    run("ackline read $S --ack").expect(1, &["subscription `billing`", "ackline create"]);
    run("GOOGLE_CLOUD_PROJECT= ackline ls pubsub://").expect(2, &["no project"]);
}

#[test]
fn a_stopped_service_ends_a_write_with_the_number_not_confirmed() {
    let (place, proxy) = (Place::local(), proxy());
    let (shell, address) = subscribed(&place, &format!("&endpoint=http://{}", proxy.address()));
    let write = format!("ackline write {address} --timeout 3s");
    proxy.refuse();
    shell.run(&format!("seq 6 | {write}")).expect(1, &["6 not confirmed"]);

    proxy.heal();
    let mut slow = shell.start(&write);
    slow.send("1\n2\n3\n");
    shell.ok(&format!("ackline read '{}' --ack -n 3", place.subscription("")));
    proxy.refuse();
    slow.send("4\n5\n6\n");
    slow.wait().expect(1, &["3 messages confirmed, 3 not confirmed"]);
}

#[test]
fn slow_handlers_keep_their_messages_and_a_dead_ones_returns_within_a_lease() {
    let place = Place::new();
    let (shell, address) = subscribed(&place, "&lease=3s");
    // Spare jobs keep a pull open, which would get any message whose lease lapsed.
    let reader = |name: &str, work: &str| {
        shell.start(&format!(
            "exec ackline read {address} -j 3 --exec 'echo $(cat) >> {name}; {work}'"
        ))
    };
    let handled = || shell.get("one") + &shell.get("two");
    let readers = ["one", "two"].map(|name| reader(name, "sleep 9; echo >> done"));
    shell.ok(&format!("seq 4 | ackline write {address}"));
    eventually("all are handled", || shell.get("done").len() == 4);
    for reader in readers {
        reader.stop(Signal::TERM).expect(0, &[]);
    }
    let mut numbers = shell::numbers(&handled());
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 2, 3, 4]);

    let doomed = reader("doomed", "while kill -0 $PPID; do sleep 0.1; done");
    shell.ok(&format!("echo 5 | ackline write {address}"));
    eventually("it is in hand", || shell.get("doomed") == "5\n");
    let _heir = reader("heir", "true");
    doomed.stop(Signal::KILL);
    let killed = Instant::now();
    eventually("it returns", || shell.get("heir") == "5\n");
    // A lease is 3 s, and the emulator looks for lapsed ones only now and then.
    assert!(killed.elapsed() < Duration::from_secs(20));
}

#[test]
fn identical_bad_messages_of_another_client_are_counted_apart() {
    let (place, dead) = (Place::new(), Place::new());
    let ((shell, address), (_, dead)) = (subscribed(&place, ""), subscribed(&dead, ""));
    place.peer("publish", json!([{"data": b"bad"}, {"data": b"bad"}, {"data": b"good"}]));
    shell.ok(&format!(
        "ackline read {address} --idle 5s --max-attempts 3 --dead-letter {dead} \
         --exec 'value=$(cat); echo $value >> calls; test $value = good'"
    ));
    assert_eq!(shell.ok("sort calls"), "bad\n".repeat(6) + "good\n");
    assert_eq!(shell.ok(&format!("ackline read {dead} --ack --idle 2s")), "bad\nbad\n");
}
