//! A durable's consumers: finding, making and removing them.
//!
//! A consumer is deleted only when a later one has taken its place, or its durable is forgotten.
//! So whenever a process dies, each partition has a consumer that is at or before its position.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::json;

use super::layout::Layout;
use super::lineage::Lineage;
use super::name::ConsumerName;
use crate::feed::jetstream::api::{Api, in_bulk};
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::{Consumer, Stream};
use crate::feed::jetstream::{consumer, versioned};
use crate::feed::{Durable, Start};

/// The owner holds its entries for as long as it likes, so the server must never send one again.
const ACK_WAIT: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
/// How often a read is made again because takeovers removed what it was about to read.
const TRIES: usize = 8;

/// The names of a durable's consumers, at one moment.
pub struct Listing {
    /// By partition.
    current: Vec<Option<ConsumerName>>,
    superseded: Vec<ConsumerName>,
    has_plain: bool,
}

impl Listing {
    /// Fails if the durable began with another count of partitions.
    pub async fn read(api: &Api<'_>, layout: &Layout, durable: &str) -> Result<Self> {
        let names = api.consumer_names().await?;
        let mut listing = Self {
            current: vec![None; layout.count() as usize],
            superseded: Vec::new(),
            has_plain: names.iter().any(|name| name == durable),
        };
        let names = names.iter().filter_map(|name| ConsumerName::parse(name));
        for name in names.filter(|name| name.durable == durable) {
            if name.count != layout.count() {
                return Err(consumer::other_count(&name, layout.count()));
            }
            let place = &mut listing.current[name.partition as usize];
            let older = match place {
                Some(known) if known.supersedes(&name) => Some(name),
                _ => place.replace(name),
            };
            listing.superseded.extend(older);
        }
        Ok(listing)
    }

    pub fn get(&self, partition: u32) -> Option<&ConsumerName> {
        self.current.get(partition as usize)?.as_ref()
    }

    pub fn any(&self) -> Option<&ConsumerName> {
        self.current.iter().flatten().next()
    }

    pub fn missing(&self) -> Vec<u32> {
        let places = (0..).zip(&self.current);
        let missing = places.filter(|(_, name)| name.is_none());
        missing.map(|(partition, _)| partition).collect()
    }

    /// Whether the durable has a consumer from before it had partitions.
    pub fn has_plain(&self) -> bool {
        self.has_plain
    }

    /// Deletes the consumers that have been replaced, of one partition or of all.
    pub async fn tidy(&self, api: &Api<'_>, only: Option<u32>) -> Result<()> {
        let names = self.superseded.iter();
        let names = names.filter(|name| only.is_none_or(|only| name.partition == only));
        delete_all(api, names.map(ToString::to_string).collect()).await
    }
}

pub async fn delete_all(api: &Api<'_>, names: Vec<String>) -> Result<()> {
    let deletes = names
        .iter()
        .map(|name| api.link.in_turn(consumer::delete(api, name)));
    in_bulk(deletes.collect()).await.map(drop)
}

/// Reads the consumer, or the one that has taken its place meanwhile.
pub async fn read(api: &Api<'_>, name: &ConsumerName) -> Result<(ConsumerName, Consumer)> {
    let mut name = name.clone();
    for _ in 0..TRIES {
        if let Some(consumer) = api.consumer(&name.to_string()).await? {
            return Ok((name, consumer));
        }
        match successor(api, &name).await? {
            Some(later) => name = later,
            None => break,
        }
    }
    Err(Fault::passing(format!(
        "the consumer `{name}` went away while it was being read"
    )))
}

pub async fn successor(api: &Api<'_>, name: &ConsumerName) -> Result<Option<ConsumerName>> {
    let names = api.consumer_names().await?;
    let names = names.iter().filter_map(|it| ConsumerName::parse(it));
    let later = names.filter(|it| it.supersedes(name));
    Ok(later.max_by_key(|it| (it.generation, it.lineage)))
}

/// The consumer of each partition that has one.
pub async fn current(api: &Api<'_>, layout: &Layout, durable: &str) -> Result<Vec<Consumer>> {
    let listing = Listing::read(api, layout, durable).await?;
    let reads = listing.current.iter().flatten().map(|name| read(api, name));
    let read = in_bulk(reads.collect()).await?;
    Ok(read.into_iter().map(|(_, consumer)| consumer).collect())
}

/// Mends the server's list of all consumers, which can miss both the old and the new one
/// of a takeover. A list of names cannot. Those that a dead process left behind are removed.
pub async fn settle_list(api: &Api<'_>, consumers: &mut Vec<Consumer>) -> Result<()> {
    let names = api.consumer_names().await?;
    let (mut newest, mut superseded) = (HashMap::<_, ConsumerName>::new(), Vec::new());
    for name in names.iter().filter_map(|name| ConsumerName::parse(name)) {
        let key = (name.durable.clone(), name.partition, name.count);
        let older = match newest.get(&key) {
            Some(known) if known.supersedes(&name) => Some(name),
            _ => newest.insert(key, name),
        };
        superseded.extend(older.map(|name| name.to_string()));
    }
    let mut unread: HashSet<_> = names.iter().map(String::as_str).collect();
    unread.retain(|name| superseded.iter().all(|old| old != name));
    consumers.retain(|it| unread.remove(it.name.as_str()));
    for name in unread {
        consumers.extend(match ConsumerName::parse(name) {
            Some(name) => Some(read(api, &name).await?.1),
            None => api.consumer(name).await?,
        });
    }
    // They hold nothing back any more, so a login that may not delete them can go on.
    delete_all(api, superseded).await.ok();
    Ok(())
}

/// Makes a consumer whose first entry is at or after `from`.
pub async fn create(
    api: &Api<'_>,
    stream: &Stream,
    name: &ConsumerName,
    lineage: &Lineage,
    filters: Vec<String>,
    from: u64,
) -> Result<Consumer> {
    let mut durable = Durable::new(name.to_string());
    (durable.subjects, durable.lease) = (filters, ACK_WAIT);
    let mut config = consumer::new_config(api, &durable, Start::Offset(from))?;
    config.insert("ack_policy".into(), json!("all"));
    config.insert("description".into(), json!(versioned::write(lineage)?));
    if Durable::replayed_by(&name.durable).is_some() {
        let life = consumer::allowed_life(stream, consumer::REPLAY_LIFE);
        config.insert("inactive_threshold".into(), json!(life));
    }
    let create = consumer::create(api, &durable.name, config);
    api.link.in_turn(create).await
}

/// Everything below this is settled. Until the first ack, the server may report a floor of zero.
pub fn floor(consumer: &Consumer) -> u64 {
    (consumer.ack_floor.stream_seq + 1).max(consumer.config.opt_start_seq)
}

/// Refuses a consumer that reads something else than the config now asks for.
pub fn validate(consumer: &Consumer, durable: &str, mut wanted: Vec<String>) -> Result<()> {
    let mut filters = consumer.filters().to_vec();
    filters.sort();
    wanted.sort();
    if wanted.is_empty() || wanted == filters {
        return Ok(());
    }
    Err(Fault::fatal(format!(
        "the durable `{durable}` began with the filter {filters:?}, and the config now asks for {wanted:?}; \
         change that back, choose another `durable`, or remove this one with `feedmill forget`"
    )))
}
