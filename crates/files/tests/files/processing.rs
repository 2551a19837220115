//! Handlers and their results.

use std::{fs, sync::Arc, time::Duration};

use ackline::{Error, ErrorKind, HandlerError, Record, RetryPolicy, Start};
use ackline_files::{Processing, ReceiveOptions, WholeFile};
use ackline_testkit::scripted::{Call, Scripted, Step};
use parking_lot::Mutex;
use tokio::sync::Barrier;

use crate::lab::{Lab, chunks, eventually, noise, stored};

type Seen = Arc<Mutex<Vec<(String, Vec<u8>)>>>;

/// Notes each file's path and content, and then does as `outcome` says.
fn noting(
    outcome: impl Fn(&WholeFile) -> Result<Option<Record>, HandlerError> + Send + Sync + 'static,
) -> (Processing, Seen) {
    let (seen, outcome) = (Seen::default(), Arc::new(outcome));
    let noted = seen.clone();
    let mut processing = Processing::new(move |file| {
        let (noted, outcome) = (noted.clone(), outcome.clone());
        async move {
            let data = tokio::fs::read(&file.location).await?;
            assert_eq!(data.len() as u64, file.size);
            noted.lock().push((file.path.clone(), data));
            outcome(&file)
        }
    });
    processing.max_attempts = 2;
    processing.backoff = RetryPolicy::default().with_base_delay(Duration::from_millis(1));
    (processing, seen)
}

fn with(processing: Processing) -> ReceiveOptions {
    ReceiveOptions { processing: Some(processing), ..ReceiveOptions::default() }
}

fn paths(seen: &Seen) -> Vec<String> {
    seen.lock().iter().map(|(path, _)| path.clone()).collect()
}

#[tokio::test]
async fn failed_files_hold_up_no_other_and_are_all_retried_after_a_restart() {
    let lab = Lab::new();
    lab.write(&["top", "d/deep", "good"].map(|path| chunks(path, &noise(1, 300), 1.0)).concat())
        .await;
    let (failing, seen) = noting(|file| match &*file.path {
        "top" => Err("busy".into()),
        "d/deep" => Err(HandlerError::Rejected("bad".into())),
        _ => Ok(None),
    });
    let report = lab.receive_with(with(failing)).await.unwrap();
    assert_eq!(paths(&seen), ["top", "top", "d/deep", "good"]);
    let reasons: Vec<_> = report.unhandled.iter().map(|file| file.to_string()).collect();
    assert_eq!(
        (report.handled, &reasons[..]),
        (1, &[r#""d/deep": bad"#.to_owned(), r#""top": busy"#.into()][..])
    );

    // A run with no handler forgets nothing.
    lab.receive().await;
    let (working, seen) = noting(|_| Ok(None));
    for _ in 0..2 {
        assert!(lab.receive_with(with(working.clone())).await.unwrap().is_complete());
        assert_eq!(paths(&seen), ["d/deep", "top"]);
    }
}

#[tokio::test]
async fn each_version_stays_in_place_until_the_handler_has_had_it() {
    let lab = Lab::new();
    lab.write(&[1, 2, 3].map(|version| chunks("a", &[version], version.into())).concat()).await;
    let (mut processing, seen) = noting(|_| Ok(None));
    processing.concurrency = 3;
    lab.receive_with(with(processing)).await.unwrap();
    assert_eq!(*seen.lock(), [1, 2, 3].map(|version| ("a".to_owned(), vec![version])));
}

#[tokio::test]
async fn handlers_run_side_by_side() {
    let (lab, together) = (Lab::new(), Arc::new(Barrier::new(3)));
    lab.write(&["a", "b", "c"].map(|path| chunks(path, b"x", 1.0)).concat()).await;
    let mut processing = Processing::new(move |_| {
        let together = together.clone();
        async move {
            together.wait().await;
            Ok(None)
        }
    });
    processing.concurrency = 3;
    assert_eq!(lab.receive_with(with(processing)).await.unwrap().handled, 3);
}

#[tokio::test]
async fn a_file_is_done_only_once_its_result_is_confirmed() {
    let (lab, results) = (Lab::new(), Scripted::log(1));
    lab.write(&chunks("run/1/a.csv", b"x", 1.0)).await;
    let (mut processing, seen) = noting(|file| Ok(Some(Record::new(file.sha512[..8].to_owned()))));
    processing.results = Some(results.stream());
    results.script(Call::Send, [Step::Fail(ErrorKind::Denied)]);
    assert_eq!(
        lab.receive_with(with(processing.clone())).await.unwrap_err().kind(),
        ErrorKind::Denied
    );
    for _ in 0..2 {
        lab.receive_with(with(processing.clone())).await.unwrap();
    }
    let [result] = &stored(&results.stream()).await[..] else { panic!("not one result") };
    assert_eq!(result.key.as_deref().unwrap(), b"run_1_a.csv_chunk_processing_result");
    assert_eq!((result.value.as_deref().unwrap(), paths(&seen).len()), (&b"a4abd444"[..], 2));
}

#[tokio::test]
async fn a_broken_handler_ends_the_run_and_its_file_stays_due() {
    let lab = Lab::new();
    lab.write(&chunks("a", b"x", 1.0)).await;
    let (fatal, _) = noting(|_| Err(HandlerError::Fatal(Error::usage("no such program"))));
    assert_eq!(lab.receive_with(with(fatal)).await.unwrap_err().kind(), ErrorKind::Usage);
    let (panicking, _) = noting(|_| panic!("on purpose"));
    assert_eq!(lab.receive_with(with(panicking)).await.unwrap_err().kind(), ErrorKind::Handler);
    assert_eq!(lab.receive_with(with(noting(|_| Ok(None)).0)).await.unwrap().handled, 1);
}

#[tokio::test]
async fn a_file_that_its_handler_removed_does_not_come_back() {
    let lab = Lab::new();
    lab.write(&chunks("a", b"x", 1.0)).await;
    lab.receive().await;
    let (processing, seen) = noting(|file| Ok(fs::remove_file(&file.location).map(|()| None)?));
    for _ in 0..2 {
        let again = ReceiveOptions { start: Some(Start::Beginning), ..with(processing.clone()) };
        assert!(lab.receive_with(again).await.unwrap().is_complete());
    }
    assert_eq!((paths(&seen).len(), lab.tree("out").len()), (1, 0));
}

#[tokio::test]
async fn a_stop_between_two_attempts_keeps_the_version_for_the_next_run() {
    let lab = Lab::new();
    lab.write(&[1, 2].map(|version| chunks("a", &[version], version.into())).concat()).await;
    let (mut failing, seen) = noting(|_| Err("busy".into()));
    failing.max_attempts = u32::MAX;
    let running = lab.start_receiving("out", with(failing));
    eventually("an attempt", || !seen.lock().is_empty()).await;
    assert_eq!(running.stop().await.unhandled.len(), 1);
    let (working, seen) = noting(|_| Ok(None));
    assert!(lab.receive_with(with(working)).await.unwrap().is_complete());
    assert_eq!(*seen.lock(), [1, 2].map(|version| ("a".to_owned(), vec![version])));
}

#[tokio::test]
async fn a_version_that_vanishes_while_it_waits_for_its_path_is_an_error() {
    let lab = Lab::new();
    lab.write(&[1, 2].map(|version| chunks("a", &[version], version.into())).concat()).await;
    let partial = lab.path("out/.ackline/partial");
    let (processing, _) = noting(move |_| {
        fs::read_dir(&partial)?.try_for_each(|file| fs::remove_file(file?.path()))?;
        Ok(None)
    });
    assert_eq!(lab.receive_with(with(processing)).await.unwrap_err().kind(), ErrorKind::Io);
}
