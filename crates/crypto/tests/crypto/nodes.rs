//! A node's files.

use std::{fs, path::PathBuf};

use ackline::{ErrorKind, WriterOptions};
use ackline_crypto::{
    Encryption,
    kafkacrypto::{Node, NodeSpec, Root},
};
use tempfile::TempDir;

use crate::{embedded, mode};

fn provisioned() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::of_folder(folder.path()).unwrap();
    let config = root.provision(folder.path(), "Lab_1.a", &NodeSpec::default()).unwrap();
    (folder, config)
}

#[test]
fn a_node_is_private_and_is_never_overwritten() {
    let (folder, config) = provisioned();
    for ending in ["config", "crypto", "seed"] {
        assert_eq!(mode(&config.with_extension(ending)), 0o600);
    }
    let (root, own) = (folder.path().join("root.secret"), config.parent().unwrap());
    assert_eq!((mode(&root), mode(own)), (0o600, 0o700));
    assert_eq!(Node::open(own).unwrap().id(), "Lab_1.a");
    let again = Root::open(root).unwrap().provision(folder.path(), "Lab_1.a", &NodeSpec::default());
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn a_name_that_would_leave_the_folder_or_change_the_config_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for id in ["", "..", "../n", "a]\n[b", "DEFAULT"] {
        assert!(NodeSpec::default().check(folder.path(), id).is_err(), "{id}");
    }
    for spec in [
        NodeSpec { brokers: Some("a:1\nratchet : x".into()), ..Default::default() },
        NodeSpec { topics: vec!["lab.xrd".into()], ..Default::default() },
        NodeSpec { topics: vec!["^(".into()], ..Default::default() },
    ] {
        assert!(spec.check(folder.path(), "n").is_err(), "{spec:?}");
    }
}

#[test]
fn the_older_layouts_of_the_key_are_read_and_a_post_quantum_one_is_named() {
    let (_folder, config) = provisioned();
    let (path, key) = (config.with_extension("crypto"), Node::open(&config).unwrap().public_key());
    let newest = fs::read(&path).unwrap();
    let (secret, store_key) = (&newest[3..69], &newest[69..103]);
    for layout in [
        [b"\x92", secret, store_key].concat(),
        [b"\x95\x01", secret, store_key, b"\xc3\x91\x01"].concat(),
        [b"\x95\x02\x92\x92\x04\x90", secret, store_key, b"\xc2\x93\x05\x02\x01"].concat(),
    ] {
        fs::write(&path, layout).unwrap();
        assert_eq!(Node::open(&config).unwrap().public_key(), key);
    }
    fs::write(&path, [b"\x95\x02\x91", secret, store_key, b"\xc2\x91\x05"].concat()).unwrap();
    assert!(Node::open(&config).unwrap_err().message().contains("post-quantum"));
}

#[test]
fn a_config_from_another_machine_is_read_with_its_kafka_settings() {
    let (_folder, config) = provisioned();
    let kafka = "-kafka]\n; a remark\nBootstrap_Servers: a:1,b:2\nsecurity_protocol : SASL_PLAINTEXT\n\
                 sasl_mechanism : PLAIN\nsasl_plain_username : me\nsasl_plain_password : 007;#=\n\
                 ssl_cafile : /nowhere\nlinger_ms : 5\n";
    let text = fs::read_to_string(&config).unwrap().replace("-kafka]\n", kafka);
    let text = text.replace("file#", "file#C:\\Users\\lab\\").replace('\n', "\r\n");
    fs::write(&config, format!("\u{feff}{text}")).unwrap();
    let stream = Encryption::node(&config).open("kafka:///lab".parse().unwrap()).unwrap();
    assert_eq!(stream.name(), "kafka://a:1,b:2/lab");
    assert_eq!(stream.address().unwrap().options.clone().take("sasl.password").unwrap(), "007;#=");
    let elsewhere = Encryption::node(&config).open("kafka://c:3/lab".parse().unwrap()).unwrap();
    assert_eq!(elsewhere.address().unwrap().options, Default::default());
}

#[tokio::test]
async fn a_writer_whose_keys_nobody_could_get_does_not_open() {
    let (folder, config) = provisioned();
    let stream = Encryption::node(config).apply(embedded(folder.path(), "lab")).unwrap();
    let error = stream.writer(WriterOptions::default()).await.unwrap_err();
    assert!(error.message().contains("no Kafka brokers"), "{error}");
}
