//! Addresses and options, which need no server.

use ackline::{ErrorKind, Stream};

const RUN: &str = "01a2c2e2-58fd-7983-aaf8-d0f832740f47";

#[test]
fn every_spelling_of_an_address_has_one_name_that_opens_it_again() {
    for (address, name) in [
        ("LocalHost/default/job".to_owned(), "localhost:7233/default/job".to_owned()),
        ("[::1]:1/ns/a/b%3Fc%40d?api_key=hunter2".into(), "[::1]:1/ns/a/b%3Fc%40d".into()),
        (
            "localhost:1/n/w?topic=b, a%26z,b&on_reset=Restart".into(),
            "localhost:1/n/w?topic=a%26z,b".into(),
        ),
        (
            format!("localhost:1/n/w?run={}&topic=t", RUN.to_uppercase()),
            format!("localhost:1/n/w?topic=t&run={RUN}"),
        ),
    ] {
        let name = format!("temporal://{name}");
        assert_eq!(Stream::new(&format!("temporal://{address}")).unwrap().name(), name);
        assert_eq!(Stream::new(&name).unwrap().name(), name);
    }
}

#[test]
fn a_wrong_address_is_refused_with_its_cause_and_no_secret() {
    for (address, cause) in [
        ("localhost:port/n/w", "host and port"),
        ("localhost/job", "a namespace and a workflow id"),
        ("localhost/n/", "a namespace and a workflow id"),
        ("localhost/n/w?topics=a", "unknown option `topics`"),
        ("localhost/n/w?topic=a,", "`topic`"),
        ("localhost/n/w?run=hunter2", "UUID"),
        ("localhost/n/w?on_reset=skip", "fail or restart"),
        ("localhost/n/w?poll_interval=0s", "`poll_interval`"),
        ("localhost/n/w?signal_limit=1", "`signal_limit`"),
        ("localhost/n/w?api_key=hunter2%0Ax", "API key"),
    ] {
        let error = Stream::new(&format!("temporal://{address}")).unwrap_err();
        crate::assert_says(&error, ErrorKind::Usage, cause);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
