//! The topics on which a site adds roots, revokes keys and renews chains.

use std::time::Duration;

use ackline::{Error, ErrorKind, Reader, ReaderOptions, RecordRef, Result, Start, Stream};
use futures_util::future::try_join_all;

use super::{
    Node,
    chain::{ALLOWLIST, Body, Chain, DENYLIST, Limits},
    now, on_disk,
    site::Site,
};

/// How often to look for a topic that the site did not have.
pub const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Anybody can make keys and revoke them, so that must not fill the disk.
const MOST_DENIED: usize = 10_000;

#[derive(Clone, Copy)]
enum List {
    Denied,
    Allowed,
    Chains,
}

impl List {
    /// That of its topic, unless the node says otherwise, and of its folder in the vault.
    fn name(self) -> &'static str {
        match self {
            Self::Denied => "denylist",
            Self::Allowed => "allowlist",
            Self::Chains => "chains",
        }
    }

    fn stream(self, site: &Site) -> Result<Stream> {
        site.stream(&site.node.topic(&format!("mgmt_topic_{}", self.name()), self.name())?)
    }
}

/// The lists, each with the place up to which it has been read.
pub struct Lists(Vec<(List, Option<Start>)>);

impl Lists {
    /// Reads all that the lists hold. No key may change hands before that, or a node that was revoked
    /// in the meantime would get one.
    pub async fn read(site: &Site) -> Result<Self> {
        let roots = || site.node.trust.read().roots().count();
        let before = roots();
        // Revocations come first, so that a revoked node adds no root.
        let lists = read_to_end(site, &[List::Denied, List::Allowed, List::Chains]).await?;
        // A root that was added may have signed some of them.
        if roots() > before {
            read_to_end(site, &[List::Denied]).await?;
        }
        Ok(Self(lists))
    }

    /// Applies what is added to them. It ends only with an error.
    pub async fn follow(self, site: &Site) -> Result<()> {
        let follow = |(list, start): (List, Option<Start>)| async move {
            let (mut start, stream) = (start, list.stream(site)?);
            loop {
                if start.is_none() {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                let from = start.take().unwrap_or_default();
                if let Some(reader) = open(&stream, from, true).await? {
                    return apply_all(site, list, &reader).await;
                }
            }
        };
        try_join_all(self.0.into_iter().map(follow)).await.map(drop)
    }
}

/// Connects to all at once, and applies them in their order.
async fn read_to_end(site: &Site, lists: &[List]) -> Result<Vec<(List, Option<Start>)>> {
    let connect = |&list: &List| async move {
        Ok::<_, Error>((list, open(&list.stream(site)?, Start::Beginning, false).await?))
    };
    let mut ends = Vec::new();
    for (list, reader) in try_join_all(lists.iter().map(connect)).await? {
        if let Some(reader) = &reader {
            apply_all(site, list, reader).await?;
        }
        ends.push((list, reader.map(|it| it.checkpoint().map_or(Start::Beginning, Start::After))));
    }
    Ok(ends)
}

/// `None` if the site has no such list, or none for this user.
async fn open(list: &Stream, start: Start, follow: bool) -> Result<Option<Reader>> {
    match list.reader(ReaderOptions { start, follow, ..Default::default() }).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::Denied => {
            if !follow {
                tracing::warn!("the node goes by its own list, as it may not read {}", list.name());
            }
            Ok(None)
        }
        reader => reader.map(Some),
    }
}

async fn apply_all(site: &Site, list: List, reader: &Reader) -> Result<()> {
    while let Some(batch) = reader.next_batch().await? {
        let (node, records) = (site.node.clone(), batch.records());
        let work = move || {
            for entry in records.iter().filter_map(|record| apply(&node, list, record)) {
                if let Err(error) = node.vault.note(list.name(), &entry) {
                    tracing::warn!("a change of the {} is not kept: {error}", list.name());
                }
            }
            Ok(())
        };
        on_disk(work).await?;
        batch.ack();
    }
    Ok(())
}

/// Gives the entry to keep, if the message is sound and brings news.
fn apply(node: &Node, list: List, record: RecordRef<'_>) -> Option<Vec<u8>> {
    let chain = Chain::parse(record.value?).ok()?;
    let granted =
        |usage| node.trust.read().verify(&chain, now(), |limits| limits.grant(None, usage)).ok();
    let entry = |message: &Body| {
        Body::parse(message.extra.first()?.as_slice()?).filter(|entry| entry.key == message.key)
    };
    match list {
        List::Denied => {
            let own = || {
                let room = node.trust.read().denied().len() < MOST_DENIED;
                let claim = (room && chain.is_about_itself()).then(|| chain.claim())?;
                claim.limits.grant(None, DENYLIST).is_ok().then_some(claim)
            };
            let entry = entry(&granted(DENYLIST).or_else(own)?)?;
            let key = entry.public_key()?;
            node.trust.write().deny(key).then(|| {
                tracing::debug!("the key {} is revoked", hex::encode(key));
                entry.pack()
            })
        }
        List::Allowed => {
            let entry = entry(&granted(ALLOWLIST)?)?;
            node.trust.write().allow(entry.clone()).then(|| entry.pack())
        }
        List::Chains => {
            let ours = chain.last()?.public_key() == Some(node.public_key());
            if !ours || node.chains.read().contains(&chain) {
                return None;
            }
            // Any node can end its own chain with this key, but nothing could then follow.
            node.trust.read().verify(&chain, now(), Limits::may_sign).ok()?;
            node.chains.write().push(chain.clone());
            Some(chain.pack())
        }
    }
}
