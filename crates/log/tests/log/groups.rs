use ackline_core::{
    ErrorKind, Locate, LogEvent, LogSource, QueueEvent, SeekTarget, Settle, SourceSpec,
};

use crate::fixture::*;

/// The offsets at which the source's next event says that it starts.
async fn assigned(source: &dyn LogSource) -> Vec<u64> {
    let LogEvent::Assigned(shards) = source.fetch(WAITING).await.unwrap() else { panic!() };
    shards.iter().map(|shard| shard.start.offset).collect()
}

#[tokio::test]
async fn one_member_reads_and_a_standby_takes_over_at_its_commit() {
    let log = Log::new("");
    log.fill(0..10, 10).await;
    let (first, second) = (log.member("g").await.unwrap(), log.member("g").await.unwrap());
    assert_eq!(assigned(&*first).await, [0]);
    assert!(assigned(&*second).await.is_empty());
    assert!(matches!(second.fetch(AT_ONCE).await.unwrap(), LogEvent::Idle));
    first.commit(&at(4)).await.unwrap();

    let group = log.info().await.unwrap().groups.remove(0);
    let pid = std::process::id();
    assert_eq!(
        group.members,
        [format!("process {pid}: active"), format!("process {pid}: standing by")]
    );
    assert_eq!((group.lag, group.shards[0].committed), (6, Some(4)));

    first.close().await.unwrap();
    assert_eq!(first.commit(&at(9)).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(assigned(&*second).await, [4]);
    assert_eq!(numbers(&drain(&*second).await.0), [4, 5, 6, 7, 8, 9]);
}

#[tokio::test]
async fn a_start_applies_to_a_new_group_or_a_rewind_and_seek_moves_an_idle_one() {
    let log = Log::new("");
    log.fill(0..10, 10).await;
    let join = async |start, rewind| {
        let spec =
            SourceSpec { group: Some("g".into()), start: at(start), rewind, ..Default::default() };
        assigned(&*log.reader(spec).await.unwrap()).await[0]
    };
    assert_eq!([join(7, false).await, join(2, true).await, join(2, false).await], [7, 2, 7]);

    let seek =
        async |offset| log.seek(&SeekTarget::Group { group: "g".into(), marks: at(offset) }).await;
    let member = log.member("g").await.unwrap();
    assert_eq!(seek(5).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(log.delete_group("g").await.unwrap_err().kind(), ErrorKind::Conflict);
    drop(member);
    assert_eq!(seek(11).await.unwrap_err().kind(), ErrorKind::Cursor);
    seek(5).await.unwrap();
    assert_eq!(join(0, false).await, 5);

    log.delete_group("g").await.unwrap();
    assert_eq!(log.delete_group("g").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(log.locate(&Locate::Committed("g".into())).await.unwrap().is_empty());
}

#[tokio::test]
async fn group_names_are_checked_and_kept_apart_on_any_disk() {
    let log = Log::new("");
    log.fill(0..10, 10).await;
    for name in ["", "..", "../g", "a/b", "+g"] {
        assert_eq!(log.member(name).await.err().unwrap().kind(), ErrorKind::Usage, "{name}");
    }
    let names = ["G", "g", "g.0"];
    let mut members = Vec::new();
    for name in names {
        members.push(log.member(name).await.unwrap());
        assert_eq!(assigned(&**members.last().unwrap()).await, [0]);
    }
    assert!(log.info().await.unwrap().groups.iter().map(|group| &group.name).eq(names));
    let files = log.files("groups", "");
    let folded = files.iter().map(|file| file.to_str().unwrap().to_lowercase());
    assert_eq!(folded.collect::<std::collections::BTreeSet<_>>().len(), files.len());
}

#[tokio::test]
async fn workers_share_a_stream_and_inherit_what_a_dead_one_held() {
    let log = Log::new("");
    log.fill(0..12, 12).await;
    let (first, second) =
        (log.worker("g", Some(10)).await.unwrap(), log.worker("g", Some(10)).await.unwrap());
    let (mine, yours) = (take(&*first, 100).await, take(&*second, 2).await);
    assert_eq!(numbers(&records(&mine.batch)), [0, 1, 2, 3, 4]);
    assert_eq!(numbers(&records(&yours.batch)), [5, 6]);
    settle(&*first, &mine, 1..3, Settle::Ack).await;
    settle(&*second, &yours, 0..2, Settle::Ack).await;

    let group = log.info().await.unwrap().groups.remove(0);
    assert_eq!((group.lag, group.shards[0].committed), (8, Some(0)));
    assert!(group.members[0].ends_with("holds 3 messages in offsets 0 to 4"), "{group:?}");
    assert!(group.members[1].ends_with("holds nothing"), "{group:?}");

    drop(first);
    let mut rest = Vec::new();
    while let QueueEvent::Messages(leased) = second.receive(WAITING).await.unwrap() {
        let counts = leased.deliveries.iter().map(|delivery| delivery.count.unwrap());
        rest.extend(numbers(&records(&leased.batch)).into_iter().zip(counts));
        settle(&*second, &leased, 0..leased.batch.len(), Settle::Ack).await;
    }
    assert_eq!(rest, [(0, 2), (3, 2), (4, 2), (7, 1), (8, 1), (9, 1)]);
    assert_eq!(log.offset(Locate::Committed("g".into())).await, 10);
}

#[tokio::test]
async fn a_released_message_goes_to_another_worker_and_a_quiet_queue_never_ends() {
    let log = Log::new("");
    log.fill(0..1, 1).await;
    let (first, second) =
        (log.worker("g", None).await.unwrap(), log.worker("g", None).await.unwrap());
    let leased = take(&*first, 1).await;
    assert!(matches!(second.receive(AT_ONCE).await.unwrap(), QueueEvent::Idle));
    let release = || settle(&*first, &leased, 0..1, Settle::Release(Default::default()));
    let (again, ()) = tokio::join!(take(&*second, 1), release());
    assert_eq!(numbers(&records(&again.batch)), [0]);

    release().await;
    assert!(matches!(first.receive(AT_ONCE).await.unwrap(), QueueEvent::Idle));
}

#[tokio::test]
async fn a_group_changes_between_ordered_and_shared_only_while_it_is_empty() {
    let log = Log::new("");
    log.fill(0..6, 6).await;
    let member = log.member("g").await.unwrap();
    member.commit(&at(2)).await.unwrap();
    assert_eq!(log.worker("g", None).await.err().unwrap().kind(), ErrorKind::Conflict);
    drop(member);

    let worker = log.worker("g", None).await.unwrap();
    assert_eq!(log.member("g").await.err().unwrap().kind(), ErrorKind::Conflict);
    settle(&*worker, &take(&*worker, 2).await, 0..1, Settle::Ack).await;
    drop(worker);
    assert_eq!(numbers(&drain(&*log.member("g").await.unwrap()).await.0), [3, 4, 5]);
}

#[tokio::test]
async fn a_journal_stays_small_while_members_work_through_its_rewrites() {
    let log = Log::new("");
    log.fill(0..10_000, 10_000).await;
    let workers = [log.worker("g", None).await.unwrap(), log.worker("g", None).await.unwrap()];
    for number in 0..10_000 {
        let leased = take(&*workers[number as usize / 1000 % 2], 1).await;
        assert_eq!(numbers(&records(&leased.batch)), [number]);
    }
    assert!(len(&log.files("groups", ".journal")[0]) < 250_000);
    let members = log.info().await.unwrap().groups.remove(0).members;
    assert!(members.len() == 2 && members.iter().all(|member| member.contains("holds 5000")));
}
