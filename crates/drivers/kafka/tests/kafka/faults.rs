//! A broker behind a proxy that holds and cuts its connections.

use std::time::Duration;

use ackline::{ReaderOptions, Stream};
use ackline_core::*;
use ackline_testkit::proxy::Proxy;

use crate::server::{OwnServer, unique};
use crate::topic::*;

/// The trials share one broker, which takes far longer to start than they take to run.
#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_claimed_or_overtaken_through_network_faults() {
    let proxy = Proxy::unconnected();
    let server = OwnServer::start("kafka", Some(proxy.address().to_string()));
    proxy.forward_to(server.variable("_PROXIED"));
    let topic = async |options| Topic::on(&proxy.address().to_string(), 1, options).await;
    a_partitions_first_message_goes_alone(&proxy, topic("batch.num.messages=1").await).await;
    a_flush_succeeds_only_once_the_commit_is_stored(&proxy, topic("").await).await;
    requests_that_are_cut_off_fail_or_give_the_right_answer(&proxy, topic("").await).await;
}

async fn a_partitions_first_message_goes_alone(proxy: &Proxy, topic: Topic) {
    let sink = topic.sink().await;
    proxy.freeze();
    let fates = send_within(&*sink, &numbered(0..4), Duration::from_millis(500)).await;
    proxy.heal();
    let in_doubt = |fate: &Fate| match fate {
        Fate::Failed(error) => error.is_in_doubt(),
        other => panic!("{other:?}"),
    };
    assert_eq!(fates.iter().map(in_doubt).collect::<Vec<_>>(), [true, false, false, false]);

    store(&*sink, &numbered(4..5)).await;
    let values: Vec<_> = topic.read().await.into_iter().map(|x| x.value.unwrap()).collect();
    assert!(values.iter().all(|value| value == "0" || value == "4"), "{values:?}");
}

async fn a_flush_succeeds_only_once_the_commit_is_stored(proxy: &Proxy, topic: Topic) {
    topic.write(&numbered(0..10)).await;
    let (stream, group) = (Stream::from_driver(topic.driver.clone()), unique());
    let committed = async || topic.offsets(Locate::Committed(group.clone())).await;
    let options =
        ReaderOptions { ack_timeout: Duration::from_secs(2), ..ReaderOptions::group(&group) };
    let reader = stream.reader(options).await.unwrap();
    let mut messages = Vec::new();
    while messages.len() < 10 {
        messages.push(reader.next().await.unwrap().unwrap());
    }
    [0, 1, 3].into_iter().for_each(|index| messages[index].ack());
    patiently(|| reader.flush()).await.unwrap();
    assert_eq!(committed().await, [2]);

    proxy.refuse();
    reader.commit(&[mark(0, 7)]).unwrap();
    assert!(reader.flush().await.is_err());
    proxy.heal();
    until("the commit arrives unaided", async || committed().await == [7]).await;
}

async fn requests_that_are_cut_off_fail_or_give_the_right_answer(proxy: &Proxy, topic: Topic) {
    topic.write(&numbered(0..10)).await;
    let group = unique();
    let seek = SeekTarget::Group { group: group.clone(), marks: vec![mark(0, 4)] };
    for round in 0..40 {
        let requests = async {
            patiently(|| topic.driver.seek(&seek)).await.unwrap();
            let info = patiently(|| topic.driver.info()).await.unwrap();
            assert_eq!((&info.groups[0].name, info.groups[0].lag), (&group, 6));
        };
        let cut = async {
            tokio::time::sleep(Duration::from_micros(round * 700)).await;
            proxy.cut();
        };
        tokio::join!(requests, cut);
    }
}
