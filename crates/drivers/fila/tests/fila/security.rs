//! API keys, TLS and leader hints.

use std::{path::PathBuf, process::Command};

use ackline::{CreateSpec, ErrorKind, Options, RetryPolicy, WriterOptions};
use ackline_net::{Host, Server, Tls};
use ackline_testkit::numbered::{drain, write};
use fila_double::{Call, Certificates, Dialect, Double, Right, Settings};
use tempfile::TempDir;

use crate::{depth, on_each, orders, reader, reader_of, start};

/// The dialects that have keys.
const KEYED: [Dialect; 2] = [Dialect::Batch, Dialect::Binary];

/// The authority `ca`, which has signed `server` and `client`, and the authority `other`.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        let server = format!("{signed} -addext subjectAltName=IP:127.0.0.1,DNS:fila.test");
        for (name, more) in [("ca", ""), ("other", ""), ("server", &server), ("client", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
            );
            let mut openssl = Command::new("openssl");
            openssl.args(arguments.split_whitespace()).current_dir(&folder);
            assert!(openssl.output().unwrap().status.success());
        }
        Self(folder)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Settings with TLS, which requires a client certificate if `mutual`.
    fn serving(&self, mutual: bool) -> Settings {
        let (cert, key) = (self.file("server.pem"), self.file("server.key"));
        let tls = Certificates { cert, key, client_ca: mutual.then(|| self.file("ca.pem")) };
        Settings { tls: Some(tls), ..Default::default() }
    }

    /// Options, in which `~` stands for the folder.
    fn options(&self, text: &str) -> String {
        text.replace('~', self.0.path().to_str().unwrap())
    }
}

fn keys() -> Vec<(String, Vec<Right>)> {
    [("admin-key", Right::Admin), ("writing-key", Right::Produce), ("reading-key", Right::Consume)]
        .map(|(key, right)| (key.to_owned(), vec![right]))
        .into()
}

#[tokio::test]
async fn a_key_needs_only_its_own_right_and_a_wrong_one_fails_at_open() {
    for dialect in KEYED {
        let settings = Settings { keys: keys(), ..Default::default() };
        let double = Double::start(dialect, settings).await.unwrap();
        let with = |key| orders(double.address(), &format!("api_key={key}"));
        with("admin-key").create(&CreateSpec::default()).await.unwrap();
        write(&with("writing-key"), 0..3).await;
        assert_eq!(drain(reader_of(&with("reading-key"), 3).await).await, [0, 1, 2]);

        let writer = with("reading-key").writer(WriterOptions::default()).await.unwrap();
        for (error, words) in [
            (
                with("wrong-key").writer(Default::default()).await.unwrap_err(),
                "refused the API key",
            ),
            (
                with("wrong-key").reader(Default::default()).await.unwrap_err(),
                "refused the API key",
            ),
            (orders(double.address(), "").info().await.unwrap_err(), "needs an API key"),
            (writer.send("a").await.unwrap_err(), "right on this queue"),
            (reader(&with("writing-key")).await.next().await.unwrap_err(), "right on this queue"),
        ] {
            let text = format!("{error:?}");
            assert_eq!(error.kind(), ErrorKind::Denied, "{text}");
            assert!(text.contains(words) && !text.contains("-key"), "{text}");
        }
    }
}

#[tokio::test]
async fn tls_checks_both_sides_and_each_mistake_is_named() {
    let pki = &Pki::new();
    on_each(async |dialect| {
        let double = Double::start(dialect, pki.serving(true)).await.unwrap();
        let with = |options: &str| orders(double.address(), &pki.options(options));
        let client = "tls_cert=~/client.pem&tls_key=~/client.key";
        let stream = with(&format!("tls_ca=~/ca.pem&{client}"));
        stream.create(&CreateSpec::default()).await.unwrap();
        write(&stream, 0..1).await;
        let by_name =
            with(&format!("tls_ca=${{file:~/ca.pem}}&tls_server_name=fila.test&{client}"));
        assert_eq!(drain(reader_of(&by_name, 1).await).await, [0]);

        for (options, words) in [
            ("", "tls=true"),
            ("tls_ca=~/ca.pem", "client certificate"),
            ("tls_ca=~/ca.pem&tls_cert=~/other.pem&tls_key=~/other.key", "client certificate"),
            (&format!("tls_ca=~/other.pem&{client}"), "name its authority"),
            (&format!("tls_ca=~/ca.pem&tls_server_name=else.test&{client}"), "else.test"),
            ("tls_ca=~/none.pem", "cannot read the file of `tls_ca`"),
            ("tls_ca=~/ca.key", "must name a PEM file"),
            ("tls_ca=~/ca.pem&tls_cert=~/client.pem&tls_key=~/other.key", "together"),
        ] {
            let error = with(options).info().await.unwrap_err();
            assert!(error.to_string().contains(words), "{dialect:?} {options}: {error}");
            assert!([ErrorKind::Usage, ErrorKind::Denied].contains(&error.kind()), "{error:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_reader_follows_a_hint_and_acks_at_the_leader() {
    on_each(async |dialect| {
        let ((follower, stream), (leader, at_leader)) =
            (start(dialect, "").await, start(dialect, "").await);
        follower.follow(Some(leader.address().to_string()));
        write(&at_leader, 0..1).await;
        assert_eq!(drain(reader_of(&stream, 1).await).await, [0]);
        assert_eq!((depth(&at_leader).await, follower.calls(Call::Ack)), (0, 0));

        let info = stream.info().await.unwrap();
        assert_eq!((info.listing.messages, &*info.details["leader_node"]), (None, "1"));
        assert_eq!(stream.list().await.unwrap()[0].messages, None);
    })
    .await;
}

#[tokio::test]
async fn hints_that_go_in_a_circle_or_nowhere_end_in_an_error() {
    on_each(async |dialect| {
        let ((one, stream), (two, _)) = (start(dialect, "").await, start(dialect, "").await);
        one.follow(Some(two.address().to_string()));
        two.follow(Some(one.address().to_string()));
        let once = stream.with_retry(RetryPolicy::default().with_max_attempts(1));
        let error = reader(&once).await.next().await.unwrap_err();
        assert!(error.message().contains("3 hops"), "{error}");
        assert_eq!(one.calls(Call::Consume) + two.calls(Call::Consume), 4);

        one.follow(Some("not an address".to_owned()));
        let error = reader(&once).await.next().await.unwrap_err();
        assert!(error.message().contains("no address"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn a_hint_cannot_turn_tls_off() {
    let pki = Pki::new();
    for dialect in KEYED {
        let options = pki.options("api_key=admin-key&tls_ca=~/ca.pem");
        let secure = async || {
            let settings = Settings { keys: keys(), ..pki.serving(false) };
            let double = Double::start(dialect, settings).await.unwrap();
            let stream = orders(double.address(), &options);
            stream.create(&CreateSpec::default()).await.unwrap();
            (double, stream.with_retry(RetryPolicy::default().with_max_attempts(2)))
        };
        let ((follower, stream), (leader, at_leader)) = (secure().await, secure().await);
        let (plain, at_plain) = start(dialect, "").await;
        write(&at_plain, 0..1).await;
        write(&at_leader, 1..2).await;

        follower.follow(Some(format!("http://{}", plain.address())));
        reader(&stream).await.next().await.unwrap_err();
        assert_eq!(plain.calls(Call::Consume), 0);
        follower.follow(Some(format!("http://{}", leader.address())));
        assert_eq!(drain(reader_of(&stream, 1).await).await, [1]);
    }
}

/// The rule by which a hint is refused the key. Nothing here connects.
#[test]
fn plain_text_to_another_machine_is_less_safe_than_to_this_one() {
    let (pki, mut options) = (Pki::new(), Options::default());
    options.set("tls_ca", &pki.options("~/ca.pem")).unwrap();
    let tls = Tls::take(&mut options, false).unwrap();
    let server = |host, tls| Server::new(Host::parse(host, 1).unwrap(), tls).unwrap();
    let (far, secure) = (server("far.invalid", None), server("far.invalid", tls.as_ref()));
    for local in ["127.0.0.1", "localhost:2", "[::1]"].map(|host| server(host, None)) {
        assert!(!far.is_as_safe_as(&local) && !local.is_as_safe_as(&secure));
        assert!(local.is_as_safe_as(&far) && secure.is_as_safe_as(&local));
    }
    assert!(far.is_as_safe_as(&server("other.invalid", None)));
}
