//! Three nodes, which are killed or cut off while readers work.

use std::thread::sleep;
use std::time::Duration;

use ackline_testkit::proxy::Proxy;

use crate::command::*;
use crate::server::{OwnServer, kcat, wait_until};

#[test]
fn no_confirmed_message_is_missing_and_each_key_stays_in_order() {
    let cluster = OwnServer::start("kafka3", None);
    let hosts = cluster.variable("3");
    let address = topic_on(hosts, 6);
    assert_eq!(info(&address)["details"]["replication.factor"], "3");
    // The leader of partition 0, and whether all copies of all partitions are current.
    let state = || {
        let listing = kcat(hosts, &["-L", "-J", "-m", "30", "-t", name_of(&address)], b"");
        let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
        let partitions = listing["topics"][0]["partitions"].as_array().unwrap().clone();
        let whole = partitions.iter().all(|x| x["isrs"].as_array().unwrap().len() == 3);
        (partitions[0]["leader"].as_i64().unwrap() as u32, whole)
    };
    let join = || {
        let flags = "-g g -f --ack -X session.timeout.ms=6000 --connect-timeout 60s";
        Running::start(&format!("read {address} {flags}"))
    };
    let busy = |reader: &mut Running| {
        let before = reader.out().len();
        reader.wait_for("a reader has more", |out| out.len() > before + 20_000);
    };

    let load = Load::start(&address, "--timeout 120s --connect-timeout 60s", 40);
    let mut alone = Running::start(&format!("read {address} -f --connect-timeout 60s"));
    let (mut first, mut second) = (join(), join());
    [&mut alone, &mut first, &mut second].into_iter().for_each(busy);

    let (leader, _) = state();
    cluster.signal(leader, "KILL");
    let mut third = join();
    let killed = first.signal("KILL").out;
    busy(&mut third);
    let left = second.signal("TERM").out;
    cluster.restart(leader);
    wait_until("the node has caught up", || state().1);

    cluster.signal(state().0, "KILL");
    let mut fourth = join();
    [&mut fourth, &mut third].into_iter().for_each(busy);
    let count = load.finish();

    let outputs = || [killed.clone(), left.clone(), third.out(), fourth.out()];
    wait_until("the group has all", || first_missing(&outputs().concat(), count).is_none());
    outputs().iter().for_each(|out| assert_first_copies_in_order(out));
    wait_until("all is acked", || info(&address)["groups"][0]["lag"] == 0);

    alone.wait_for("the lone reader has all", |out| out.lines().count() as u64 >= count);
    let topic = kcat(hosts, &["-C", "-e", "-m", "30", "-t", name_of(&address)], b"");
    for out in [alone.out(), topic] {
        assert_each_once(&out, count);
        assert_first_copies_in_order(&out);
    }
}

/// Each time that the last node goes, librdkafka drops brokers with checks of offsets pending.
#[test]
fn readers_outlast_a_cluster_whose_last_node_comes_and_goes() {
    let proxies = [(); 3].map(|()| Proxy::unconnected());
    let hosts = proxies.each_ref().map(|proxy| proxy.address().to_string());
    let cluster = OwnServer::start("kafka3", Some(hosts.join(" ")));
    let nodes = cluster.variable("3_PROXIED").split(',');
    proxies.iter().zip(nodes).for_each(|(proxy, node)| proxy.forward_to(node));
    let address = topic_on(&hosts.join(","), 24);
    let write = |numbers| call(&format!("write {address} --key-field n"), &numbered(numbers)).ok();
    let read = format!("read {address} -f -X reconnect.backoff.max.ms=20");
    let mut readers = [(); 6].map(|()| Running::start(&read));
    let mut all_have = |count| {
        for reader in &mut readers {
            reader.wait_for("all have come", |out| first_missing(out, count).is_none());
        }
    };
    write(0..500);
    all_have(500);

    let mut chance = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        proxies.iter().for_each(Proxy::refuse);
        sleep(Duration::from_millis(chance.u64(20..100)));
        proxies[0].heal();
        sleep(Duration::from_millis(chance.u64(10..250)));
    }
    proxies.iter().for_each(Proxy::heal);
    write(500..1000);
    all_have(1000);
    readers.into_iter().for_each(|reader| assert_each_once(&reader.signal("TERM").out, 1000));
}
