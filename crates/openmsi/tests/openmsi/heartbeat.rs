use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use ackline::{ReaderOptions, Stream};
use ackline_openmsi::{Counts, Heartbeat, HeartbeatOptions, Tally};
use serde_json::{Map, Value};

#[tokio::test]
async fn each_heartbeat_counts_from_the_last_and_together_they_give_the_totals() {
    let folder = tempfile::tempdir().unwrap();
    let stream = Stream::new(&format!("file://{}/beats", folder.path().display())).unwrap();
    let asked = Arc::new(AtomicU64::new(0));
    let totals = {
        let asked = asked.clone();
        move || {
            let messages = asked.fetch_add(1, SeqCst) + 1;
            Counts { produced: Some(Tally { messages, bytes: messages * 10 }), ..Counts::default() }
        }
    };
    let interval = Duration::from_millis(5);
    let options = HeartbeatOptions { interval, ..HeartbeatOptions::new("xrd") };
    let heartbeat = Heartbeat::start(&stream, options, totals).await.unwrap();
    while asked.load(SeqCst) < 3 {
        tokio::time::sleep(interval).await;
    }
    heartbeat.stop().await;

    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let mut beats = 0;
    while let Some(message) = reader.next().await.unwrap() {
        assert_eq!(message.key().unwrap(), b"xrd_heartbeat");
        let fields: Map<String, Value> = serde_json::from_slice(message.value().unwrap()).unwrap();
        assert_eq!(fields.len(), 3);
        assert_eq!(
            (&fields["n_messages_produced"], &fields["n_bytes_produced"]),
            (&1.into(), &10.into())
        );
        let time = fields["timestamp"].as_str().unwrap();
        assert_eq!((time.len(), &time[26..]), (32, "+00:00"));
        beats += 1;
    }
    assert_eq!(beats, asked.load(SeqCst));
}
