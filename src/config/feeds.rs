//! The tables under `[feeds]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::suggest;
use super::keep::KeepConfig;
use super::reader::{
    Shape, Table, boolean, by_kind, integer, is_name, matching, path, secret, table, text, url,
    words,
};
use super::subject::{self, Partitions, is_blank};
use super::template::Template;
use crate::Tls;
use crate::feed::Durable;
use crate::feed::partitions::MOST_PARTITIONS;

/// Everything that one feed is built from, so two that are equal behave alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeedConfig {
    pub(super) kind: FeedKind,
    pub(super) create: bool,
    pub(super) marker_file: Option<PathBuf>,
    pub(super) keep: Option<KeepConfig>,
    /// Every durable that the config names on it.
    pub(super) durables: Vec<Durable>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FeedKind {
    Local {
        state_dir: PathBuf,
    },
    AmqpStream {
        server: Server,
        stream: String,
        gaps: GapsConfig,
        partitions: Option<u32>,
        stream_port: Option<u16>,
    },
    AmqpQueue {
        server: Server,
        queue: String,
    },
    JetStream {
        server: Server,
        stream: String,
        subject: Option<String>,
        partitions: Option<u32>,
        token: Option<Template>,
        creds: Option<PathBuf>,
    },
    Sqs {
        queue: String,
        region: Option<String>,
        endpoint: Option<String>,
        profile: Option<String>,
    },
}

/// The `gaps` key, which is read even where the AMQP client is not compiled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum GapsConfig {
    Warn,
    Fail,
    Ignore,
}

/// How to reach an AMQP or NATS server.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    pub urls: Vec<Template>,
    pub username: Option<Template>,
    pub password: Option<Template>,
    pub tls: Option<Tls>,
}

impl FeedConfig {
    fn local(state_dir: &Path) -> Self {
        Self {
            kind: FeedKind::Local {
                state_dir: state_dir.to_owned(),
            },
            create: true,
            marker_file: None,
            keep: None,
            durables: Vec::new(),
        }
    }

    /// The value of its `kind` key.
    pub fn kind(&self) -> &'static str {
        match self.kind {
            FeedKind::Local { .. } => "local",
            FeedKind::AmqpStream { .. } => "amqp-stream",
            FeedKind::AmqpQueue { .. } => "amqp-queue",
            FeedKind::JetStream { .. } => "jetstream",
            FeedKind::Sqs { .. } => "sqs",
        }
    }

    /// Whether a reload may keep the running feed. A new reader replaces only a feed that trims.
    pub(super) fn is_unchanged_in(&self, new: &Self) -> bool {
        let mut new = new.clone();
        if self.keep.is_none() && !matches!(self.kind, FeedKind::Local { .. }) {
            new.durables.clone_from(&self.durables);
        }
        *self == new
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.kind, FeedKind::Local { .. })
    }

    pub(super) fn is_queue(&self) -> bool {
        matches!(self.kind, FeedKind::AmqpQueue { .. } | FeedKind::Sqs { .. })
    }

    pub(super) fn has_partitions(&self) -> bool {
        match self.kind {
            FeedKind::AmqpStream { partitions, .. } | FeedKind::JetStream { partitions, .. } => {
                partitions.is_some()
            }
            _ => false,
        }
    }

    /// The JetStream subject that tells its partitions apart, and so chooses what its readers take.
    pub(super) fn partition_subject(&self) -> Option<String> {
        match &self.kind {
            FeedKind::JetStream {
                subject: Some(it), ..
            } => subject::has_token(it).then(|| it.clone()),
            FeedKind::JetStream {
                stream,
                partitions: Some(2..),
                ..
            } => Some(subject::default_for(stream)),
            _ => None,
        }
    }

    /// Whether its own subject keeps out what is published to `other`, on the same stream.
    pub(super) fn filters_out(&self, other: &Self) -> bool {
        let published = match &other.kind {
            FeedKind::JetStream { subject, .. } => subject.clone(),
            _ => None,
        };
        let both = (self.partition_subject()).zip(published.or(other.partition_subject()));
        both.is_some_and(|(read, published)| !subject::overlap(&read, &published))
    }

    /// Why the feed of this name cannot be published to, if it can only be read.
    pub fn refuses_publishing(&self, name: &str) -> Option<String> {
        let has_wildcard = subject::has_wildcard(&self.partition_subject()?);
        has_wildcard.then(|| {
            format!(
                "the `subject` of the feed `{name}` has a wildcard, so it can only be read; \
                 publish through a second feed on its stream, whose `subject` has none"
            )
        })
    }

    /// Whether two feeds of different names are plainly one queue or stream.
    pub(super) fn is_alias_of(&self, other: &Self) -> bool {
        match (self.on_server(), other.on_server()) {
            (Some(this), Some(that)) => this == that,
            _ => self.is_queue() && self.kind == other.kind,
        }
    }

    fn on_server(&self) -> Option<(&[Template], &str)> {
        let (server, name) = match &self.kind {
            FeedKind::AmqpQueue { server, queue } => (server, queue),
            FeedKind::AmqpStream { server, stream, .. }
            | FeedKind::JetStream { server, stream, .. } => (server, stream),
            FeedKind::Local { .. } | FeedKind::Sqs { .. } => return None,
        };
        // Either is empty only after an error, which must not cause a second.
        (!server.urls.is_empty() && !name.is_empty()).then_some((&server.urls, name))
    }
}

/// The feeds that a pipeline's keys may name. The default stands for a `[feeds]` that is
/// itself in error, against which no name can be checked.
#[derive(Default)]
pub(super) struct DeclaredFeeds {
    /// A feed that has a name but no usable kind is `None`, so that naming it is no second error.
    feeds: BTreeMap<String, Option<FeedConfig>>,
    is_complete: bool,
}

impl DeclaredFeeds {
    pub fn shape(state_dir: &Path) -> Shape<'_, Self> {
        let feed = by_kind(KINDS, move |table, broker| feed(table, broker, state_dir));
        let named = feed.read_with(|value, feed| {
            if value.name() == "discard" {
                value.error(r#"this name is reserved for `dead_letters = "discard"`"#);
            } else if !is_feed_name(value.name()) {
                value.error("a feed's name is 1 to 100 letters, digits, `-`, `_` and inner dots, with no `-` first");
            }
            Some(feed.read(value))
        });
        named.by_name().map(|feeds| Self {
            feeds: feeds.into_iter().collect(),
            is_complete: true,
        })
    }

    pub fn get(&self, name: &str) -> Option<&FeedConfig> {
        self.feeds.get(name)?.as_ref()
    }

    /// The name of one of these feeds.
    pub fn name(&self) -> Shape<'_, String> {
        text().then(|value, name| {
            if !self.is_complete || self.feeds.contains_key(&name) {
                return Some(name);
            }
            let names: Vec<_> = self.feeds.keys().map(String::as_str).collect();
            let (written, advice) = (value.verbatim()?, suggest(&name, &names));
            value.refuse(format!("no feed is named {written:?}; {advice}"))
        })
    }

    /// Where the dead letters of this feed go unless a pipeline says. Only a local feed has a default.
    pub fn default_dead_letters(&self, feed: &str) -> Option<String> {
        matches!(self.get(feed)?.kind, FeedKind::Local { .. }).then(|| format!("{feed}-dead"))
    }

    pub fn declare_default_dead_letters(&mut self, feed: &str) {
        if let Some(dead) = self.default_dead_letters(feed)
            && let Some(FeedKind::Local { state_dir }) = self.get(feed).map(|it| &it.kind)
        {
            let local = FeedConfig::local(state_dir);
            self.feeds.entry(dead).or_insert(Some(local));
        }
    }

    pub fn into_valid(self) -> BTreeMap<String, FeedConfig> {
        let valid = |(name, feed): (_, Option<_>)| Some((name, feed?));
        self.feeds.into_iter().filter_map(valid).collect()
    }
}

fn is_feed_name(name: &str) -> bool {
    is_name(&name.replace('.', "_")) && !name.split('.').any(str::is_empty)
}

/// What reads a broker's keys, the cargo feature that it needs, and whether this build has that.
type Broker = (fn(&mut Table<'_>) -> FeedKind, &'static str, bool);

const KINDS: &[(&str, Option<Broker>)] = &[
    ("local", None),
    (
        "amqp-stream",
        Some((amqp_stream, "amqp", cfg!(feature = "amqp"))),
    ),
    (
        "amqp-queue",
        Some((amqp_queue, "amqp", cfg!(feature = "amqp"))),
    ),
    (
        "jetstream",
        Some((jetstream, "jetstream", cfg!(feature = "jetstream"))),
    ),
    ("sqs", Some((sqs, "sqs", cfg!(feature = "sqs")))),
];

fn feed(table: &mut Table<'_>, broker: Option<Broker>, state_dir: &Path) -> FeedConfig {
    let mut feed = FeedConfig::local(state_dir);
    if let Some((read, feature, is_built)) = broker {
        if !is_built && let Some(kind) = table.get("kind") {
            kind.error(format!(
                "this feedmill was built without the cargo feature `{feature}`"
            ));
        }
        (feed.kind, feed.create) = (read(table), false);
        table
            .key("create", "Create it if it is missing. Default: false.")
            .set(&mut feed.create, boolean());
        table
            .key("marker", "Keeps the end marker in a file.")
            .section(|marker| {
                feed.marker_file = marker.key("file", "The marker's path.").required(path());
            });
    } else {
        let why = "a local feed is always created when it is first used";
        table.forbid("create", why);
    }
    if let FeedKind::Local { .. } | FeedKind::JetStream { .. } = feed.kind {
        feed.keep = table
            .key("keep", "Which entries the log retains.")
            .optional(KeepConfig::shape());
    } else {
        table.forbid("keep", "only `local` and `jetstream` feeds take `keep`; set this one's retention in its broker");
    }
    feed
}

fn amqp_stream(table: &mut Table<'_>) -> FeedKind {
    use GapsConfig::{Fail, Ignore, Warn};
    FeedKind::AmqpStream {
        server: server(table, &["amqp", "amqps"]),
        stream: table
            .key("stream", "The stream's name.")
            .required(amqp_name())
            .unwrap_or_default(),
        gaps: table
            .key(
                "gaps",
                "What to do when the broker skips offsets. Default: warn.",
            )
            .optional(words(&[("warn", Warn), ("fail", Fail), ("ignore", Ignore)]))
            .unwrap_or(Warn),
        partitions: partitions(table),
        stream_port: table
            .key(
                "stream_port",
                "Reads over the stream protocol, on this port.",
            )
            .optional(integer(1..=u16::MAX.into())),
    }
}

fn partitions(table: &mut Table<'_>) -> Option<u32> {
    table
        .key(
            "partitions",
            "How many partitions it has, for workers to share.",
        )
        .optional(integer(1..=MOST_PARTITIONS.into()))
}

fn amqp_queue(table: &mut Table<'_>) -> FeedKind {
    let server = server(table, &["amqp", "amqps"]);
    let key = table.key("queue", "The queue's name.");
    let queue = key.required(amqp_name()).unwrap_or_default();
    FeedKind::AmqpQueue { server, queue }
}

fn amqp_name<'s>() -> Shape<'s, String> {
    let is_valid = |name: &str| (1..=255).contains(&name.len()) && !name.contains(char::is_control);
    matching(
        "a name of 1 to 255 bytes with no control character",
        is_valid,
    )
}

fn jetstream(table: &mut Table<'_>) -> FeedKind {
    const STREAM: &str = r"a stream's name: 1 to 255 bytes, with no space and none of . * > / \";
    let stream = matching(STREAM, |name| {
        (1..=255).contains(&name.len()) && !name.contains(|c| is_blank(c) || r".*>/\".contains(c))
    });
    let partitions = partitions(table);
    let subject = subject::shape(match (partitions, table.get("partitions")) {
        (Some(count), _) => Partitions::Count(count),
        (None, Some(_)) => Partitions::Invalid,
        (None, None) => Partitions::Absent,
    });
    FeedKind::JetStream {
        stream: table
            .key("stream", "The stream's name.")
            .required(stream)
            .unwrap_or_default(),
        subject: table
            .key(
                "subject",
                "Where units are published. With `partitions`, it has the word {partition}.",
            )
            .optional(subject),
        partitions,
        server: server(table, &["nats", "tls"]),
        token: table
            .key("token", "A token to log in with.")
            .optional(hidden(secret())),
        creds: table
            .key("creds", "The path of a credentials file.")
            .optional(path()),
    }
}

fn sqs(table: &mut Table<'_>) -> FeedKind {
    const QUEUE: &str = "a queue's URL, or a name of up to 80 letters, digits, `-` and `_`";
    let web = || hidden(url(&["https", "http"])).then(|value, url| value.render(&url));
    let name = matching(QUEUE, |name| {
        name.len() <= 80 && is_name(&name.strip_suffix(".fifo").unwrap_or(name).replace('-', "_"))
    });
    let queue = text().then(|value, text| match text.contains("://") {
        true => web().read(value),
        false => name.read(value),
    });
    FeedKind::Sqs {
        queue: table
            .key("queue", "The queue's name or URL.")
            .required(queue)
            .unwrap_or_default(),
        region: table
            .key("region", "Overrides the AWS SDK's region.")
            .optional(matching(r#"a region such as "eu-west-1""#, is_name)),
        endpoint: table
            .key("endpoint", "Overrides the AWS SDK's endpoint.")
            .optional(web()),
        profile: table
            .key("profile", "A profile in the AWS config files.")
            .optional(text()),
    }
}

fn server(table: &mut Table<'_>, schemes: &[&str]) -> Server {
    Server {
        urls: table
            .key("url", "The server, or each node of a cluster.")
            .required(hidden(url(schemes)).one_or_list())
            .unwrap_or_default(),
        username: table
            .key("username", "Overrides the user in the URL.")
            .optional(hidden(secret())),
        password: table
            .key("password", "Overrides the password in the URL.")
            .optional(hidden(secret())),
        tls: tls(table),
    }
}

/// Keeps the variables of a secret out of the handlers' environments.
pub(super) fn hidden(shape: Shape<'_, Template>) -> Shape<'_, Template> {
    shape.read_with(|value, shape| shape.read(value).inspect(|it| value.hide(it)))
}

pub(super) fn tls(outer: &mut Table<'_>) -> Option<Tls> {
    let files = table(|files| {
        match (files.get("cert"), files.get("key")) {
            (Some(_), None) => files.lacks("key", "; a client certificate needs its private key"),
            (None, Some(_)) => files.lacks("cert", "; a private key needs its certificate"),
            _ => {}
        }
        let mut file = |name, meaning| files.key(name, meaning).optional(path());
        Some(Tls {
            cert: file("cert", "The client's certificate chain."),
            key: file("key", "The client's private key."),
            ca: file("ca", "The certificates to trust, in place of the system's."),
        })
    });
    outer.key("tls", "The paths of PEM files.").optional(files)
}
