//! Nodes that exchange keys on real Kafka.

use std::{collections::HashSet, fs, path::PathBuf, time::Duration};

use ackline::{
    CreateSpec, ErrorKind, Message, PipeOptions, Reader, ReaderOptions, Record, Stream, Writer,
    WriterOptions,
};
use ackline_crypto::{
    Encryption,
    kafkacrypto::{
        Node, NodeSpec, Role, Root, Server,
        chain::{ALLOWLIST, Body, Chain, DENYLIST, Limits, PublicKey, Signatory},
    },
};
use ackline_testkit::numbered::{record, write_all};
use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{chains, embedded, holds, mode, read_all};

const PATIENCE: Duration = Duration::from_secs(90);

/// A root of trust with a root topic and lists of its own.
struct Site {
    folder: TempDir,
    brokers: String,
    name: String,
}

impl Site {
    async fn new(shards: u32) -> Self {
        let brokers = std::env::var("ACKLINE_TEST_KAFKA").expect("scripts/servers up kafka");
        assert!(brokers.starts_with("127.0.0.1:"));
        let folder = tempfile::tempdir().unwrap();
        let key = Root::of_folder(folder.path()).unwrap().public_key();
        let name = format!("kc{:x}", u64::from_le_bytes(*key.first_chunk().unwrap()));
        let site = Self { folder, brokers, name };
        site.create(".data", shards).await;
        site
    }

    fn topic(&self, ending: &str) -> Stream {
        Stream::new(&format!("kafka://{}/{}{ending}", self.brokers, self.name)).unwrap()
    }

    async fn create(&self, ending: &str, shards: u32) {
        let spec = CreateSpec { shards: Some(shards), ..Default::default() };
        self.topic(ending).create(&spec).await.unwrap();
    }

    fn node(&self, id: &str, spec: NodeSpec) -> Encryption {
        self.node_under(self.folder.path().into(), id, spec)
    }

    fn node_under(&self, folder: PathBuf, id: &str, spec: NodeSpec) -> Encryption {
        let spec = NodeSpec { brokers: Some(self.brokers.clone()), ..spec };
        let config = Root::of_folder(&folder).unwrap().provision(&folder, id, &spec).unwrap();
        let lists = ["allowlist", "denylist", "chains"]
            .map(|list| format!("mgmt_topic_{list} : {}-{list}\n", self.name));
        let text = fs::read_to_string(&config).unwrap();
        fs::write(&config, text.replace("cryptokey", &(lists.concat() + "cryptokey"))).unwrap();
        Encryption { key_wait: PATIENCE, serve_for: Duration::ZERO, ..Encryption::node(config) }
    }

    fn data(&self, node: &Encryption) -> Stream {
        node.apply(self.topic(".data")).unwrap()
    }

    /// A writer that has sent one message, and serves its key.
    async fn writer(&self, node: &Encryption) -> Writer {
        let writer = self.data(node).writer(WriterOptions::default()).await.unwrap();
        writer.send(record(0)).await.unwrap();
        writer
    }

    /// A reader that has given up on the first message, and goes on asking for its key.
    async fn waiting(&self, node: &Encryption) -> (Reader, Message) {
        let hasty = Encryption { key_wait: Duration::ZERO, ..node.clone() };
        let reader = self.data(&hasty).reader(ReaderOptions::default()).await.unwrap();
        let message = reader.next_batch_or_undecoded(1).await.unwrap().unwrap().into_first();
        assert!(message.undecoded().is_some());
        (reader, message)
    }

    async fn values(&self, ending: &str) -> Vec<Vec<u8>> {
        let all = read_all(&self.topic(ending)).await.unwrap();
        all.into_iter().map(|record| record.value.unwrap().into()).collect()
    }

    fn root(&self) -> Signatory {
        let text = fs::read_to_string(self.folder.path().join("root.secret")).unwrap();
        let seed = STANDARD.decode(text.split_whitespace().last().unwrap()).unwrap();
        Signatory::from_seed(&seed.try_into().unwrap())
    }

    async fn publish(&self, list: &str, chains: impl IntoIterator<Item = Chain>) {
        self.create(&format!("-{list}"), 1).await;
        let records = chains.into_iter().map(|chain| Record::new(chain.pack()));
        write_all(&self.topic(&format!("-{list}")), records).await;
    }
}

fn public_key(node: &Encryption) -> PublicKey {
    Node::open(node.node.as_ref().unwrap()).unwrap().public_key()
}

fn signatory(node: &Encryption) -> Signatory {
    let packed = fs::read(node.node.as_ref().unwrap().with_extension("crypto")).unwrap();
    Signatory::from_seed(packed[5..37].try_into().unwrap())
}

fn own_chain(node: &Encryption) -> Chain {
    let text = fs::read_to_string(node.node.as_ref().unwrap()).unwrap();
    let encoded = text.lines().find_map(|line| line.strip_prefix("chain0 : base64#"));
    Chain::parse(&STANDARD.decode(encoded.unwrap()).unwrap()).unwrap()
}

fn listing(usage: &str, key: &PublicKey) -> Body {
    Body::listing(usage, &Body::new(0.0, Limits::default(), key))
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("it never happened");
}

#[tokio::test]
async fn one_node_serves_several_readers_and_a_key_keeps_its_partition() {
    let site = Site::new(8).await;
    let (writing, reading) =
        (site.node("w", NodeSpec::default()), site.node("r", NodeSpec::default()));
    let writer = site.data(&writing).writer(WriterOptions::default()).await.unwrap();
    let mut sent = vec![Record::new("secret").key("secret/path"); 20];
    sent.push(Record::default().key("secret/path"));
    writer.send_many(sent.clone()).await.unwrap();
    assert_eq!(writer.send(Record::default()).await.unwrap_err().kind(), ErrorKind::Rejected);

    let (one, other) = (site.data(&reading), site.data(&reading));
    let (one, other) = tokio::join!(read_all(&one), read_all(&other));
    assert_eq!((one.unwrap(), other.unwrap()), (sent.clone(), sent));
    let stored = read_all(&site.topic(".data")).await.unwrap();
    assert!(!holds(format!("{stored:?}").as_bytes(), "secret"));
    assert_eq!(stored.iter().map(|one| &one.value).collect::<HashSet<_>>().len(), 21);
}

#[tokio::test]
async fn a_key_that_comes_late_opens_the_message_and_is_kept() {
    let site = Site::new(1).await;
    let (writing, reading) =
        (site.node("w", NodeSpec::default()), site.node("r", NodeSpec::default()));
    site.writer(&writing).await.close().await.unwrap();
    let (reader, message) = site.waiting(&reading).await;
    let revision = reader.codec_revision();
    assert_eq!(reader.decode(message.record().into()).await.unwrap_err().kind(), ErrorKind::Denied);

    let server = Server::start(&writing, &site.topic(".data")).await.unwrap();
    eventually(async || reader.codec_revision() != revision).await;
    assert_eq!(reader.decode(message.record().into()).await.unwrap().value.unwrap(), "0");
    drop(server);

    // With nobody serving, and from a copy that is not on Kafka.
    let copy = embedded(site.folder.path(), "copy");
    let keyless = site.topic(".data").reader(ReaderOptions::default()).await.unwrap();
    keyless.pipe(&copy, PipeOptions::default()).await.unwrap();
    let key_topic = Some(format!("{}.data", site.name));
    let later = Encryption { key_wait: Duration::ZERO, key_topic, ..reading };
    assert_eq!(read_all(&later.apply(copy).unwrap()).await.unwrap(), [record(0)]);
    let kept = site.folder.path().join("r/r.keys/given");
    let file = fs::read_dir(&kept).unwrap().next().unwrap().unwrap().path();
    assert_eq!((mode(&kept), mode(&file)), (0o700, 0o600));
}

#[tokio::test]
async fn expired_foreign_and_revoked_nodes_and_those_of_other_topics_get_no_key() {
    let site = Site::new(1).await;
    let (writing, sound) =
        (site.node("w", NodeSpec::default()), site.node("r", NodeSpec::default()));
    let foreign = site.node_under(site.folder.path().join("other"), "n", NodeSpec::default());
    let (revoked, resigned) =
        (site.node("a", NodeSpec::default()), site.node("b", NodeSpec::default()));
    let (key, signer) = (public_key(&resigned), signatory(&resigned));
    let itself = Chain::default().extended(&signer, Body::new(0.0, Limits::default(), &key));
    let against_sound = listing(DENYLIST, &public_key(&sound));
    let revocations = [
        Chain::default().extended(&site.root(), listing(DENYLIST, &public_key(&revoked))),
        itself.extended(&signer, listing(DENYLIST, &key)),
        // Neither a node nor a stranger may revoke another.
        own_chain(&writing).extended(&signatory(&writing), against_sound.clone()),
        itself.extended(&signer, against_sound),
    ];
    site.publish("denylist", revocations).await;
    let _writer = site.writer(&writing).await;

    let mut refused = Vec::new();
    for node in [&foreign, &revoked, &resigned] {
        refused.push(site.waiting(node).await);
        let is_its = |request: &Vec<u8>| holds(request, public_key(node));
        eventually(async || site.values(".reqs").await.iter().any(is_its)).await;
    }
    for (id, cause, spec) in [
        ("c", "has expired", NodeSpec { valid_for: Some(Duration::ZERO), ..Default::default() }),
        ("d", "allow this topic", NodeSpec { topics: vec!["other".into()], ..Default::default() }),
        ("e", "allow that role", NodeSpec { role: Role::Writer, ..Default::default() }),
    ] {
        let (reader, message) = site.waiting(&site.node(id, spec)).await;
        let said = async || reader.decode(message.record().into()).await.unwrap_err();
        eventually(async || said().await.message().contains(cause)).await;
    }
    // Requests are answered in order, so those before this one have been judged.
    assert_eq!(read_all(&site.data(&sound)).await.unwrap(), [record(0)]);
    // A request ends with its reader's random number, which a reply repeats.
    let (requests, replies) = (site.values(".reqs").await, site.values(".keys").await);
    for request in requests {
        let answered = replies.iter().any(|reply| holds(reply, &request[request.len() - 32..]));
        assert_eq!(answered, holds(&request, public_key(&sound)));
    }
    for (reader, message) in refused {
        assert!(reader.decode(message.record().into()).await.is_err());
    }
    let denied = fs::read_dir(site.folder.path().join("w/w.keys/denylist")).unwrap();
    assert_eq!(denied.count(), 2);
}

#[tokio::test]
async fn a_root_that_the_site_adds_and_a_chain_that_it_renews_are_taken_up() {
    let site = Site::new(1).await;
    let lapsed = site.node("w", NodeSpec { valid_for: Some(Duration::ZERO), ..Default::default() });
    let error = site.data(&lapsed).writer(WriterOptions::default()).await.unwrap_err();
    assert!(error.message().contains("has expired"), "{error}");

    let renewed = Body::new(4e9, chains::node(&[&site.name]), &public_key(&lapsed));
    // Another node's attempt to give it a chain that outlives the true one, and can sign nothing.
    let (rival, useless) = (
        site.node("x", NodeSpec::default()),
        Body::new(0.0, Limits::default(), &public_key(&lapsed)),
    );
    let useless = own_chain(&rival).extended(&signatory(&rival), useless);
    site.publish("chains", [useless, Chain::default().extended(&site.root(), renewed)]).await;

    let other = site.folder.path().join("other");
    let guest = site.node_under(other.clone(), "guest", NodeSpec::default());
    let (ours, theirs) = (site.root(), Root::of_folder(&other).unwrap().public_key());
    let trusted = STANDARD.encode(Body::new(0.0, Limits::default(), &ours.public_key()).pack());
    let config = guest.node.as_ref().unwrap();
    let text = fs::read_to_string(config).unwrap();
    fs::write(config, text.replace("rot0", &format!("host : base64#{trusted}\nrot0"))).unwrap();

    let _writer = site.writer(&lapsed).await;
    site.publish("allowlist", [Chain::default().extended(&ours, listing(ALLOWLIST, &theirs))])
        .await;
    assert_eq!(read_all(&site.data(&guest)).await.unwrap(), [record(0)]);
}

#[tokio::test]
async fn a_seed_from_a_backup_repeats_no_nonce_and_each_writer_and_each_period_has_a_key() {
    let site = Site::new(1).await;
    let node = site.node("w", NodeSpec::default());
    let config = node.node.clone().unwrap();
    let (seed, backup) = (config.with_extension("seed"), fs::read(config.with_extension("seed")));
    site.writer(&node).await.close().await.unwrap();
    fs::write(seed, backup.unwrap()).unwrap();
    site.writer(&node).await.close().await.unwrap();
    let text = fs::read_to_string(&config).unwrap();
    fs::write(&config, text.replace("cryptokey", "crypto_ratchet_interval : 1\ncryptokey"))
        .unwrap();
    let writer = site.writer(&node).await;
    sleep(Duration::from_millis(1100)).await;
    writer.send(record(0)).await.unwrap();

    let stored = read_all(&site.topic(".data")).await.unwrap();
    let distinct = |end: usize| {
        let starts = stored.iter().map(|one| one.value.as_ref().unwrap().slice(..end));
        starts.collect::<HashSet<_>>().len()
    };
    let (with_index, with_salt) = (36, 54);
    assert_eq!((distinct(with_index), distinct(with_salt)), (3, 4));
    assert_eq!(read_all(&site.data(&node)).await.unwrap(), vec![record(0); 4]);
}

#[tokio::test]
async fn plaintext_and_damage_are_refused_with_no_wait() {
    let site = Site::new(1).await;
    let node = site.node("w", NodeSpec::default());
    site.writer(&node).await.close().await.unwrap();
    let mut altered =
        read_all(&site.topic(".data")).await.unwrap().remove(0).value.unwrap().to_vec();
    *altered.last_mut().unwrap() ^= 1;
    for allow_plaintext in [false, true] {
        let stream = site.data(&Encryption { allow_plaintext, ..node.clone() });
        let reader = stream.reader(ReaderOptions::default()).await.unwrap();
        for plain in [record(1).key("k"), Record::default(), Record::new(&b"\x01\x92\x01\x02"[..])]
        {
            let decoded = reader.decode(plain.clone()).await.map_err(|error| error.kind());
            assert_eq!(decoded, allow_plaintext.then_some(plain).ok_or(ErrorKind::Data));
        }
        assert_eq!(
            reader.decode(altered.clone().into()).await.unwrap_err().kind(),
            ErrorKind::Data
        );
    }
}

#[tokio::test]
async fn a_reader_keeps_keys_that_it_did_not_ask_for_and_mends_a_damaged_one() {
    let site = Site::new(1).await;
    let (writing, reading) =
        (site.node("w", NodeSpec::default()), site.node("r", NodeSpec::default()));
    site.writer(&writing).await.close().await.unwrap();
    let server = Server::start(&writing, &site.topic(".data")).await.unwrap();
    for _ in 0..2 {
        site.data(&writing).writer(WriterOptions::default()).await.unwrap().close().await.unwrap();
    }
    let given = || Vec::from_iter(fs::read_dir(site.folder.path().join("r/r.keys/given")).unwrap());
    let reader = site.data(&reading).reader(ReaderOptions::default()).await.unwrap();
    reader.next().await.unwrap().unwrap();
    let whole = || given().iter().flatten().filter(|it| it.file_name().len() == 32).count();
    eventually(async || whole() == 3).await;
    reader.close().await.unwrap();

    given().iter().flatten().for_each(|file| fs::write(file.path(), "damaged").unwrap());
    assert_eq!(read_all(&site.data(&reading)).await.unwrap(), [record(0)]);
    drop(server);
    let hasty = Encryption { key_wait: Duration::ZERO, ..reading };
    assert_eq!(read_all(&site.data(&hasty)).await.unwrap(), [record(0)]);
}

#[tokio::test]
async fn a_revoked_writer_is_refused_at_its_start() {
    let site = Site::new(1).await;
    let node = site.node("w", NodeSpec::default());
    let revocation = listing(DENYLIST, &public_key(&node));
    site.publish("denylist", [Chain::default().extended(&site.root(), revocation)]).await;
    let error = site.data(&node).writer(WriterOptions::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
}
