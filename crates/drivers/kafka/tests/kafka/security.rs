//! Each way to authenticate, and each way to get it wrong.

use ackline_core::*;
use base64::prelude::*;

use crate::server::{shared, tool, unique};
use crate::topic::*;

fn certificate(file: &str) -> String {
    format!("{}/{file}", shared("_CERTS"))
}

fn tls(more: &str) -> (String, String) {
    let authority = certificate("ca.pem");
    (shared("_TLS"), format!("security.protocol=ssl&ssl.ca.location={authority}&{more}"))
}

fn client(name: &str) -> String {
    let path = certificate(name);
    format!("ssl.certificate.location={path}.pem&ssl.key.location={path}.key")
}

fn sasl(mechanism: &str, more: &str) -> (String, String) {
    let options = format!("security.protocol=SASL_SSL&sasl.mechanism={mechanism}&{more}");
    (shared("_SASL"), tls(&options).1)
}

const LOGIN: &str = "sasl.username=test&sasl.password=test-secret";

/// An unsigned token, which the test broker takes.
fn token(seconds_left: i64) -> String {
    let now = Time::now().millis() / 1000;
    let claims = format!(r#"{{"sub":"test","iat":{},"exp":{}}}"#, now - 900, now + seconds_left);
    let [header, claims] = [r#"{"alg":"none"}"#, &claims].map(|x| BASE64_URL_SAFE_NO_PAD.encode(x));
    format!("{header}.{claims}.")
}

#[tokio::test]
async fn every_way_to_authenticate_writes_and_reads() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, token(3600) + "\n").unwrap();
    for (hosts, options) in [
        sasl("PLAIN", LOGIN),
        sasl("SCRAM-SHA-256", LOGIN),
        sasl("SCRAM-SHA-512", LOGIN),
        sasl("OAUTHBEARER", &format!("sasl.oauthbearer.token={}", token(3600))),
        sasl(
            "OAUTHBEARER",
            &format!(
                "sasl.oauthbearer.token.file={}&sasl.oauthbearer.extensions=pool=a,cluster=b",
                file.path().display()
            ),
        ),
        tls(&client("client")),
    ] {
        let topic = Topic::on(&hosts, 1, &options).await;
        topic.write(&numbered(0..1)).await;
        let mut tap = topic.source(group(&unique())).await;
        tap.read_to(&[mark(0, 1)]).await.unwrap();
        tap.commit(&[mark(0, 1)]).await;
        assert_eq!(tap.values(), ["0"]);
    }
}

#[tokio::test]
async fn a_wrong_credential_or_certificate_is_named_and_no_secret_is_shown() {
    use ErrorKind::{Connection, Denied, Usage};
    let (wrong, expired) = ("sasl.username=test&sasl.password=hunter2", token(-600));
    let stranger = format!("{LOGIN}&ssl.ca.location={}", certificate("stranger.pem"));
    let by_name = (shared("_SASL").replace("127.0.0.1", "localhost"), sasl("PLAIN", LOGIN).1);
    let oauth = |option: &str| sasl("OAUTHBEARER", &format!("sasl.oauthbearer.{option}"));
    for ((hosts, options), kind, phrase) in [
        (sasl("PLAIN", wrong), Denied, "authentication failed"),
        (sasl("SCRAM-SHA-512", wrong), Denied, "authentication failed"),
        (oauth(&format!("token={expired}")), Denied, "authentication failed"),
        (oauth("token=hunter2%01"), Denied, "malformed"),
        (oauth("token.file=/no/such/file"), Denied, "/no/such/file"),
        (sasl("PLAIN", &stranger), Denied, "certificate is not trusted"),
        ((by_name.0, by_name.1 + "&broker.address.family=v4"), Denied, "not trusted"),
        (tls(""), Denied, "client certificate"),
        (tls(&client("stranger")), Denied, "client certificate"),
        (tls(&client("absent")), Usage, "ssl.certificate.location"),
        ((shared("_SASL"), String::new()), Connection, "security.protocol"),
        ((shared(""), tls("").1), Connection, "security.protocol"),
    ] {
        let driver = open(&format!("kafka://{hosts}/t?{options}"));
        // Under TLS 1.3 a reset can overtake the broker's reason, so the engine's next attempt counts.
        let spec = SinkSpec::default();
        let result = match kind {
            Connection => driver.sink(&spec).await,
            _ => patiently(|| driver.sink(&spec)).await,
        };
        let text = assert_error(result, kind, &[phrase]).to_string();
        for secret in ["hunter2", "test-secret", &expired] {
            assert!(!text.contains(secret), "{text}");
        }
    }
}

#[tokio::test]
async fn a_user_who_may_only_read_needs_no_group_and_is_told_what_is_refused() {
    let (topic, name) = (Topic::new(1, "").await, unique());
    topic.write(&numbered(0..1)).await;
    let allow = |user, resource: &[&str]| {
        let rule = ["--add", "--operation", "Read", "--allow-principal", user];
        tool("tools.AclCommand", &[&rule, resource].concat(), b"");
    };
    allow("User:test", &["--topic", &topic.name]);
    allow("User:other", &["--group", &name]);
    let (hosts, options) = sasl("PLAIN", LOGIN);
    let driver = open(&format!("kafka://{hosts}/{}?{options}", topic.name));
    let limited = Topic { name: topic.name, driver };

    assert_eq!(limited.read().await.len(), 1);
    assert_eq!(patiently(|| limited.driver.info()).await.unwrap().listing.messages, Some(1));
    let result = limited.source(group(&name)).await.read_until(|_| false).await;
    assert_error(result, ErrorKind::Denied, &["Group authorization"]);

    let sink = limited.sink().await;
    let old = Record::new("x").time(Time::from_millis(1));
    assert_error(sink.check(old.view()), ErrorKind::Rejected, &["default retention"]);
    let fates = send_within(&*sink, &numbered(0..1), crate::server::PATIENCE).await;
    assert!(matches!(&fates[0], Fate::Failed(x) if x.kind() == ErrorKind::Denied), "{fates:?}");
}
