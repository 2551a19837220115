use std::{fs, path::Path};

use ackline::Result;
use ackline_openmsi::{Config, Role};

const LAB: &str = "\
# The lab's cluster
[broker]
bootstrap.servers = a:1
sasl.password     = 007

[producer]
compression.type = lz4
linger.ms        = 100
acks             = 1
value.serializer = DataFileChunkSerializer

[consumer]
group.id           = create_new
enable.auto.commit = True
fetch.min.bytes    = 100000

[s3]
region = $ACKLINE_NO_SUCH_VARIABLE
";

fn load(folder: &Path, text: &str) -> Result<Config> {
    fs::write(folder.join("lab.config"), text).unwrap();
    Config::load(&folder.join("lab"))
}

fn options(text: &str, role: Role) -> Result<String> {
    let options = load(tempfile::tempdir().unwrap().path(), text)?.options(role)?;
    let pairs: Vec<_> = options.into_iter().map(|(name, value)| name + "=" + &value).collect();
    Ok(pairs.join(" "))
}

#[test]
fn each_role_gets_its_section_without_what_the_engine_does_itself() {
    let got = |role| options(LAB, role).unwrap();
    assert_eq!(got(Role::Producer), "bootstrap.servers=a:1 compression.type=lz4 sasl.password=007");
    assert_eq!(
        got(Role::Consumer),
        "bootstrap.servers=a:1 fetch.min.bytes=100000 sasl.password=007"
    );
    assert_eq!(got(Role::Heartbeat), "bootstrap.servers=a:1 sasl.password=007");
    assert!(got(Role::Either).contains("lz4 fetch.min.bytes"));
}

#[test]
fn a_file_is_read_as_editors_save_it() {
    let clean = options(LAB, Role::Either).unwrap();
    for text in [
        format!("\u{feff}{}", LAB.replace('\n', "\r\n")),
        LAB.replace('\n', "\r"),
        LAB.replace(" = ", ": ").replace('#', ";"),
        LAB.replace("[broker]", "[Broker] ").replace("bootstrap", "Bootstrap"),
        LAB.replace('\n', " \t\n\n  "),
    ] {
        assert_eq!(options(&text, Role::Either).unwrap(), clean, "{text}");
    }
}

#[test]
fn values_are_expanded_as_python_does() {
    let name = env!("CARGO_PKG_NAME");
    for (written, value) in [
        ("$CARGO_PKG_NAME:1", format!("{name}:1")),
        ("${CARGO_PKG_NAME}x$ACKLINE_NOT_SET", format!("{name}x$ACKLINE_NOT_SET")),
        ("${env:CARGO_PKG_NAME}", name.to_owned()),
        ("a$CARGO_PKG_NAME", "a$CARGO_PKG_NAME".to_owned()),
        ("\"a\" # b; c", "\"a\" # b; c".to_owned()),
        ("5%% of %(Site)s", "5% of x".to_owned()),
    ] {
        let text = format!("[DEFAULT]\nsite = x\n[broker]\na = {written}\nempty =\n");
        assert_eq!(options(&text, Role::Producer).unwrap(), format!("a={value} site=x"));
    }
}

#[test]
fn a_mistake_is_named_and_no_secret_is_shown() {
    for (text, cause) in [
        ("[broker]\nsasl.password hunter2", "is not `name = value`"),
        ("[broker]\nsasl.password hunter2=", "is not `name = value`"),
        ("[broker]\nsasl.password = $hunter2", "variable that it names is not set"),
        ("[broker]\nsasl.username = $ACKLINE_NOT_SET", "$ACKLINE_NOT_SET is not set"),
        ("[broker]\nsasl.password = hunter2%", "Write a % as %%"),
        ("[broker]\nclient.id = a\n  sasl.password = hunter2", "indented line"),
        ("[broker]\na = %(a)s%(a)s", "do not end"),
        ("[broker\nsasl.password = hunter2", "line 1"),
        ("[brokers]\nsasl.password = hunter2", "no [broker] section"),
        ("sasl.password=hunter2", "has no sections"),
        ("[producer]\nsasl.password = hunter2\n[consumer]\nsasl.password = b", "differ in"),
    ] {
        let error = options(text, Role::Either).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("lab"), "{text}: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn heartbeats_on_another_cluster_get_none_of_the_first_ones_credentials() {
    let text = format!("{LAB}[heartbeat]\nbootstrap.servers = b:2\n");
    assert_eq!(options(&text, Role::Heartbeat).unwrap(), "bootstrap.servers=b:2");
}

#[test]
fn a_bare_name_is_a_topic_and_a_properties_file_is_left_to_others() {
    let folder = tempfile::tempdir().unwrap();
    let config = load(folder.path(), LAB).unwrap();
    assert_eq!(config.address("scans?client.id=a:b"), "kafka:///scans?client.id=a:b");
    assert_eq!(config.address("kafka://b:2/scans"), "kafka://b:2/scans");
    fs::write(config.path(), "bootstrap.servers=[::1]:1\n").unwrap();
    assert!(Config::detect(config.path()).unwrap().is_none());
}

#[test]
fn a_node_is_found_beside_the_file_and_a_missing_one_never_means_plaintext() {
    let folder = tempfile::tempdir().unwrap();
    let node = |section: &str| load(folder.path(), &format!("{LAB}{section}")).unwrap().node();
    assert_eq!(node("").unwrap(), None);
    assert!(node("[kafkacrypto]\n").unwrap_err().message().contains("neither"));
    assert!(node("[kafkacrypto]\nnode_id = n1").unwrap_err().message().contains("n1/n1.config"));
    let file = folder.path().join("n1/n1.config");
    fs::create_dir(folder.path().join("n1")).unwrap();
    fs::write(&file, "").unwrap();
    assert_eq!(node("[kafkacrypto]\nnode_id = n1").unwrap().unwrap(), file);
    assert_eq!(node("[kafkacrypto]\nconfig_file = n1/n1.config").unwrap().unwrap(), file);
}
