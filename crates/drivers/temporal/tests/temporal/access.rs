//! TLS, client certificates and API keys.

use ackline::ErrorKind;
use ackline_testkit::numbered::write;

use crate::{
    host::{Host, Program, python},
    *,
};

#[test]
fn an_api_key_or_a_client_certificate_opens_the_stream_and_nothing_less() {
    run(async {
        let (host, folder) = (Host::new().await, tempfile::tempdir().unwrap());
        let (_front, ports) = Program::start(python(include_str!("front.py")).arg(folder.path()));
        let (keyed, mutual) = ports.split_once(' ').unwrap();
        let [cert, key] =
            ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
        let at = |port: &str, query: String| host.at(&format!("127.0.0.1:{port}"), &query);

        let by_key = at(keyed, format!("tls_ca={cert}&api_key=test-key"));
        let by_certificate = at(mutual, format!("tls_ca={cert}&tls_cert={cert}&tls_key={key}"));
        write(&by_key, 0..2).await;
        let cursor = by_key.latest().await.unwrap();
        write(&by_certificate, 2..4).await;
        assert_eq!(read_all(&by_key).await, numbers(0..4));
        assert_eq!(read(&by_certificate, Start::After(cursor)).await, [2, 3]);

        for (stream, words) in [
            (at(keyed, format!("tls_ca={cert}")), "TEMPORAL_API_KEY"),
            (at(keyed, format!("tls_ca={cert}&api_key=hunter2")), "refuses access"),
            (at(keyed, "api_key=hunter2".into()), "tls_ca"),
            (
                at(keyed, format!("tls_ca={cert}&tls_server_name=other&api_key=hunter2")),
                "tls_server_name",
            ),
        ] {
            let error = stream.latest().await.unwrap_err();
            assert_says(&error, ErrorKind::Denied, words);
            assert!(!format!("{error} {stream:?}").contains("hunter2"), "{error}");
        }
        let anonymous = at(mutual, format!("tls_ca={cert}&api_key=test-key"));
        let error =
            anonymous.with_connect_timeout(Duration::from_secs(2)).latest().await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Denied | ErrorKind::Connection), "{error:?}");
    });
}

#[test]
fn an_api_key_goes_without_tls_only_on_request() {
    run(async {
        let host = Host::new().await;
        let implied = host.with_options("api_key=k").with_connect_timeout(Duration::from_secs(2));
        let error = implied.latest().await.unwrap_err();
        assert!(error.message().contains("cannot connect"), "{error:?}");
        host.with_options("api_key=k&tls=false").latest().await.unwrap();
    });
}
