//! The tables under `[feeds]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::keep::KeepConfig;
use super::scalars::is_name;
use super::template::Template;
use super::tree::{Table, Value};
use crate::Tls;
use crate::feed::Durable;

/// Everything that one feed is built from, so two that are equal behave alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeedConfig {
    pub(super) kind: FeedKind,
    pub(super) create: bool,
    pub(super) marker_file: Option<PathBuf>,
    pub(super) keep: Option<KeepConfig>,
    /// If it trims, every durable that the config names on it.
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
    },
    AmqpQueue {
        server: Server,
        queue: String,
    },
    JetStream {
        server: Server,
        stream: String,
        subject: Option<String>,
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
    pub(super) fn local(state_dir: &Path) -> Self {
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

    pub(super) fn trims(&self) -> bool {
        self.keep.is_some() || matches!(self.kind, FeedKind::Local { .. })
    }

    pub(super) fn is_queue(&self) -> bool {
        matches!(self.kind, FeedKind::AmqpQueue { .. } | FeedKind::Sqs { .. })
    }

    /// Whether two feeds of different names are plainly one queue or stream.
    pub(super) fn is_alias_of(&self, other: &Self) -> bool {
        match (self.on_server(), other.on_server()) {
            (Some(this), Some(that)) => this == that,
            _ => self.is_queue() && self.kind == other.kind,
        }
    }

    fn on_server(&self) -> Option<(&[Template], &str)> {
        match &self.kind {
            FeedKind::AmqpStream {
                server,
                stream: name,
                ..
            }
            | FeedKind::AmqpQueue {
                server,
                queue: name,
            }
            | FeedKind::JetStream {
                server,
                stream: name,
                ..
            } => {
                // Either is empty only after an error, which must not cause a second.
                Some((&server.urls[..], &name[..]))
                    .filter(|_| !server.urls.is_empty() && !name.is_empty())
            }
            FeedKind::Local { .. } | FeedKind::Sqs { .. } => None,
        }
    }
}

/// A feed that has a name but no usable kind is `None`, so that naming it is no second error.
pub(super) type Declared = BTreeMap<String, Option<FeedConfig>>;

pub(super) fn read_all(all: &Value<'_>, state_dir: &Path) -> Option<Declared> {
    let mut declared = Declared::new();
    for (name, value) in all.entries()? {
        if name == "discard" {
            value.error(r#"this name is reserved for `dead_letters = "discard"`"#);
        } else if !is_feed_name(name) {
            value.error("a feed's name is 1 to 100 letters, digits, `-`, `_` and inner dots, with no `-` first");
        }
        declared.insert(name.to_owned(), value.table(|table| read(table, state_dir)));
    }
    Some(declared)
}

fn is_feed_name(name: &str) -> bool {
    is_name(&name.replace('.', "_")) && !name.split('.').any(str::is_empty)
}

fn read(table: &mut Table<'_>, state_dir: &Path) -> Option<FeedConfig> {
    type Read = fn(&mut Table<'_>) -> FeedKind;
    let (amqp, nats, aws) = (
        cfg!(feature = "amqp"),
        cfg!(feature = "jetstream"),
        cfg!(feature = "sqs"),
    );
    let broker = table.kind(&[
        ("local", None),
        ("amqp-stream", Some((amqp_stream as Read, "amqp", amqp))),
        ("amqp-queue", Some((amqp_queue, "amqp", amqp))),
        ("jetstream", Some((jetstream, "jetstream", nats))),
        ("sqs", Some((sqs, "sqs", aws))),
    ])?;
    let mut feed = FeedConfig::local(state_dir);
    if let Some((read, feature, built)) = broker {
        if !built {
            table.get("kind")?.error(format!(
                "this feedmill was built without the cargo feature `{feature}`"
            ));
        }
        feed.kind = read(table);
        feed.create = table.optional("create", Value::boolean).unwrap_or(false);
        table.section("marker", |marker| {
            feed.marker_file = marker.required("file", Value::path)
        });
    } else {
        table.forbid(
            "create",
            "a local feed is always created when it is first used",
        );
    }
    if matches!(
        feed.kind,
        FeedKind::Local { .. } | FeedKind::JetStream { .. }
    ) {
        feed.keep = table.optional("keep", KeepConfig::read);
    } else {
        table.forbid("keep", "only `local` and `jetstream` feeds take `keep`; set this one's retention in its broker");
    }
    Some(feed)
}

fn amqp_stream(table: &mut Table<'_>) -> FeedKind {
    FeedKind::AmqpStream {
        server: server(table, &["amqp", "amqps"]),
        stream: table.required("stream", amqp_name).unwrap_or_default(),
        gaps: table
            .optional("gaps", |gaps| {
                gaps.choice(&[
                    ("warn", GapsConfig::Warn),
                    ("fail", GapsConfig::Fail),
                    ("ignore", GapsConfig::Ignore),
                ])
            })
            .unwrap_or(GapsConfig::Warn),
    }
}

fn amqp_queue(table: &mut Table<'_>) -> FeedKind {
    FeedKind::AmqpQueue {
        server: server(table, &["amqp", "amqps"]),
        queue: table.required("queue", amqp_name).unwrap_or_default(),
    }
}

fn amqp_name(value: &Value<'_>) -> Option<String> {
    value.matching(
        "a name of 1 to 255 bytes with no control character",
        |name| (1..=255).contains(&name.len()) && !name.contains(char::is_control),
    )
}

fn jetstream(table: &mut Table<'_>) -> FeedKind {
    let stream = table.required("stream", |stream| {
        stream.matching(
            r"a stream's name: 1 to 255 bytes, with no space and none of . * > / \",
            |name| {
                (1..=255).contains(&name.len())
                    && !name.contains(|c| is_blank(c) || r".*>/\".contains(c))
            },
        )
    });
    let subject = table.optional("subject", |subject| {
        subject.matching(
            "a subject to publish to: words joined by dots, with no space or wildcard",
            |subject| {
                is_filter(subject) && !subject.split('.').any(|word| word == "*" || word == ">")
            },
        )
    });
    FeedKind::JetStream {
        server: server(table, &["nats", "tls"]),
        stream: stream.unwrap_or_default(),
        subject,
        token: table.optional("token", hidden_secret),
        creds: table.optional("creds", Value::path),
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

/// Whether this is a NATS subject, wildcards allowed.
pub(super) fn is_filter(subject: &str) -> bool {
    !subject.contains(is_blank)
        && !subject.split('.').any(str::is_empty)
        && !subject.rsplit('.').skip(1).any(|word| word == ">")
}

fn sqs(table: &mut Table<'_>) -> FeedKind {
    let web = |value: &Value<'_>| value.render(&hide(value, value.url(&["https", "http"])?));
    let queue = table.required("queue", |queue| {
        if queue.text()?.contains("://") {
            return web(queue);
        }
        queue.matching(
            "a queue's URL, or a name of up to 80 letters, digits, `-` and `_`",
            |name| {
                name.len() <= 80
                    && is_name(&name.strip_suffix(".fifo").unwrap_or(name).replace('-', "_"))
            },
        )
    });
    FeedKind::Sqs {
        queue: queue.unwrap_or_default(),
        region: table.optional("region", |region| {
            region.matching(r#"a region such as "eu-west-1""#, is_name)
        }),
        endpoint: table.optional("endpoint", web),
        profile: table.optional("profile", Value::text),
    }
}

fn server(table: &mut Table<'_>, schemes: &[&str]) -> Server {
    let urls = table.required("url", |urls| {
        urls.one_or_list(|url| Some(hide(url, url.url(schemes)?)))
    });
    Server {
        urls: urls.unwrap_or_default(),
        username: table.optional("username", hidden_secret),
        password: table.optional("password", hidden_secret),
        tls: table.optional("tls", tls),
    }
}

fn hidden_secret(value: &Value<'_>) -> Option<Template> {
    Some(hide(value, value.secret()?))
}

/// Keeps the template's variables out of the handlers' environments.
fn hide(value: &Value<'_>, template: Template) -> Template {
    value
        .walk
        .found
        .borrow_mut()
        .hidden_env
        .extend(template.variables.iter().cloned());
    template
}

pub(super) fn tls(value: &Value<'_>) -> Option<Tls> {
    value.table(|table| {
        match (table.get("cert").is_some(), table.get("key").is_some()) {
            (true, false) => table.lacks("key", "; a client certificate needs its private key"),
            (false, true) => table.lacks("cert", "; a private key needs its certificate"),
            _ => {}
        }
        Some(Tls {
            ca: table.optional("ca", Value::path),
            cert: table.optional("cert", Value::path),
            key: table.optional("key", Value::path),
        })
    })
}
