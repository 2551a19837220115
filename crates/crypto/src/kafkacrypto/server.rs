//! Answering readers that ask for a node's keys.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use ackline::{Batch, Error, ReaderOptions, Record, Result, Start, Stream, Time};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Node, Task,
    chain::{Chain, ENCRYPT, PublicKey, Refusal},
    config::Config,
    envelope::Index,
    exchange::{self, Request},
    lists::Lists,
    now, on_disk,
    site::{Channel, Outbox, Site, keep_up},
    vault::Origin,
};
use crate::{Encryption, secret::Lock};

/// The most refusals that are told of, and keys that are remembered as fetched.
const MOST_REMEMBERED: usize = 10_000;

/// KafkaCrypto asks only once a minute, and OpenMSIStream gives up on a message in seconds. So a reply
/// also holds the keys of this many of the node's latest runs, which the reader may ask for anyway.
const UNASKED: u64 = 256;

/// The seconds for which a request is answered after a start. A reader that waits asks each minute,
/// and its clock may be behind.
const STILL_WAITING: f64 = 600.0;

/// How often a server looks for secrets that KafkaCrypto has added to its config.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// What has been handed out on request.
#[derive(Default)]
pub(super) struct Handed {
    pub replies: u64,
    pub indexes: HashSet<Index>,
}

/// Serves the secrets that a node has made for one root, until it is dropped.
pub(super) struct Desk {
    pub handed: watch::Receiver<Handed>,
    _task: Task,
}

struct Serving {
    site: Site,
    root: String,
    requests: Stream,
    keys: Stream,
    /// As they were read at the start, for the first run.
    lists: Mutex<Option<Lists>>,
    handed: watch::Sender<Handed>,
    refused: Mutex<BTreeSet<(Option<PublicKey>, Refusal)>>,
}

impl Desk {
    /// Fails if no reader could ever get a key from here.
    pub async fn open(site: &Site, root: &str) -> Result<Self> {
        let node = &site.node;
        // It may have been renewed or revoked.
        let lists = Mutex::new(Some(Lists::read(site).await?));
        let chain = node.chain_for(root, ENCRYPT);
        chain.map_err(|refusal| node.refused("hand out", root, refusal))?;
        let (requests, keys) = tokio::try_join!(
            site.channel(root, Channel::Requests),
            site.channel(root, Channel::Keys)
        )?;
        let (sender, handed) = watch::channel(Handed::default());
        let (site, root, refused) = (site.clone(), root.to_owned(), Mutex::default());
        let serving =
            Arc::new(Serving { site, root, requests, keys, lists, handed: sender, refused });
        let task = async move { keep_up("serve keys", || serving.clone().run()).await };
        Ok(Self { handed, _task: Task::new(tokio::spawn(task)) })
    }
}

impl Serving {
    async fn run(self: Arc<Self>) -> Result<()> {
        // A reader that asked while nobody served may still be waiting.
        let since = now() - STILL_WAITING.min(self.site.node.max_age);
        let start = Start::Since(Time::from_millis((since * 1e3) as i64));
        let options = ReaderOptions { start, follow: true, ..Default::default() };
        let reader = self.requests.reader(options).await?;
        let lists = self.lists.lock().take();
        let lists = match lists {
            Some(lists) => lists,
            None => Lists::read(&self.site).await?,
        };
        let answer = async {
            let mut outbox = Outbox::new(self.keys.clone());
            while let Some(batch) = reader.next_batch().await? {
                let (this, requests) = (self.clone(), batch.records());
                let (replies, indexes) = on_disk(move || Ok(this.answer(&requests))).await?;
                if !replies.is_empty() {
                    let count = replies.len() as u64;
                    outbox.send(replies).await?;
                    self.handed.send_modify(|handed| {
                        if handed.indexes.len() > MOST_REMEMBERED {
                            handed.indexes.clear();
                        }
                        handed.replies += count;
                        handed.indexes.extend(indexes);
                    });
                }
            }
            Ok(())
        };
        tokio::try_join!(lists.follow(&self.site), answer).map(drop)
    }

    /// The replies to some requests, and the indexes that they give.
    fn answer(&self, requests: &Batch) -> (Vec<Record>, Vec<Index>) {
        let (node, root) = (&*self.site.node, &self.root);
        let (mut replies, mut given, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut served = HashSet::new();
        let latest = LazyCell::new(|| node.latest_secrets(root, UNASKED));
        // A reader that repeats itself needs one reply, to its latest request.
        for request in (0..requests.len()).rev().map(|row| requests.get(row)) {
            let own = |index: Index| {
                let found = node.vault.get(Origin::Own, root, &index);
                Some((index, found.inspect_err(|error| tracing::warn!("{error}")).ok()??))
            };
            let wanted = exchange::indexes(request.key.unwrap_or_default());
            let secrets: Vec<_> = wanted.into_iter().filter_map(own).collect();
            if secrets.is_empty() {
                continue;
            }
            let chain = Chain::parse(request.value.unwrap_or_default());
            let sender = chain.as_ref().ok().and_then(Chain::sender);
            let verified =
                chain.and_then(|chain| Request::verify(&chain, root, &node.trust.read(), now()));
            let reply = |verified: Request| match node.chain_for(root, ENCRYPT) {
                Ok(_) if !seen.insert((request.key, verified.reader())) => Ok(None),
                Ok(own) => {
                    let latest = if served.insert(verified.reader()) { &latest[..] } else { &[] };
                    let unasked =
                        latest.iter().filter(|one| secrets.iter().all(|it| it.0 != one.0));
                    let all: Vec<_> = secrets.iter().chain(unasked).cloned().collect();
                    verified.reply(&node.sender(&own), &all).map(Some)
                }
                Err(refusal) => {
                    tracing::warn!("{}", node.refused("hand out", root, refusal));
                    Ok(None)
                }
            };
            let who = sender.map_or("unknown".into(), hex::encode);
            match verified.and_then(reply) {
                Ok(Some(reply)) => {
                    tracing::debug!("`{root}`: node {who} gets the keys that it asked for");
                    replies.push(reply);
                    given.extend(secrets.into_iter().map(|(index, _)| index));
                }
                Ok(None) => {}
                Err(refusal) => {
                    let mut refused = self.refused.lock();
                    if refused.len() < MOST_REMEMBERED && refused.insert((sender, refusal)) {
                        tracing::warn!("`{root}`: node {who} gets no key: {refusal}");
                    }
                }
            }
        }
        (replies, given)
    }
}

/// Takes up what later runs of KafkaCrypto leave in the node's config.
async fn keep_old_secrets(node: Arc<Node>) {
    let mut seen = None;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let node = node.clone();
        let look = move || {
            let modified = node.path().metadata().and_then(|it| it.modified()).ok();
            if modified != seen {
                node.keep_old_secrets(&Config::load(node.path())?)?;
            }
            Ok(modified)
        };
        // It may be half written.
        seen = on_disk(look).await.inspect_err(|error| tracing::debug!("{error}")).unwrap_or(seen);
    }
}

/// Hands out every key that a node's writers have made or will make, until it is dropped.
pub struct Server {
    roots: Vec<String>,
    desks: Vec<Desk>,
    _announced: Vec<Lock>,
    _keeping: Task,
}

impl Server {
    /// Starts to serve the keys of a stream's topics, with the node of `settings`.
    pub async fn start(settings: &Encryption, stream: &Stream) -> Result<Self> {
        let Some(path) = &settings.node else {
            return Err(Error::usage("only a KafkaCrypto node has keys to serve")
                .remedy("Name the writer's node, or a config that has a [kafkacrypto] section"));
        };
        let site = Site::new(Node::open(path)?, settings, stream)?;
        let (node, roots) = (site.node.clone(), site.roots(settings, stream));
        if roots.is_empty() {
            return Err(Error::usage("the address names no topic").on(stream.name()));
        }
        on_disk(move || node.prepare()).await?;
        let desks = try_join_all(roots.iter().map(|root| Desk::open(&site, root))).await?;
        // A folder that cannot be written has no writers to tell.
        let announced = roots.iter().flat_map(|root| site.node.vault.announce_serving(root));
        let _keeping = Task::new(tokio::spawn(keep_old_secrets(site.node.clone())));
        Ok(Self { _announced: announced.collect(), _keeping, roots, desks })
    }

    /// The root topics that it serves.
    pub fn roots(&self) -> &[String] {
        &self.roots
    }

    /// How many requests it has answered.
    pub fn answered(&self) -> u64 {
        self.desks.iter().map(|desk| desk.handed.borrow().replies).sum()
    }
}
