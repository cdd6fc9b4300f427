//! Connects a feed to its server, over a shared connection, and finds its stream.

use std::sync::{Arc, Mutex, Weak};

use serde_json::json;
use tokio::runtime;
use tokio::time::{Instant, timeout};

use super::api::{Api, check_name, check_subject};
use super::fault::{DEADLINE, Fault, Result, code, optional};
use super::info::Stream;
use super::link::Link;
use super::lock::lock;
use super::login::Login;
use super::options::JetStreamOptions;
use super::partitions::Layout;
use super::starts::Starts;
use crate::feed::FeedError;

/// The connection of all feeds with the same logins.
struct SharedLink {
    /// A connection runs on the runtime that opened it, so only that runtime may share it.
    runtime: runtime::Id,
    logins: Vec<Login>,
    link: Mutex<Option<Arc<Link>>>,
    dialling: tokio::sync::Mutex<Dialling>,
}

#[derive(Default)]
struct Dialling {
    /// Moves on with each try, so that a node that hangs is not always the first.
    turn: usize,
    /// Callers that waited while a connect failed get its error, and do not try again at once.
    failed: Option<(Instant, Fault)>,
}

static SHARED: Mutex<Vec<Weak<SharedLink>>> = Mutex::new(Vec::new());

impl SharedLink {
    fn of(logins: Vec<Login>) -> Arc<Self> {
        let runtime = runtime::Handle::current().id();
        let mut all = lock(&SHARED);
        all.retain(|shared| shared.strong_count() > 0);
        let mut alive = all.iter().filter_map(Weak::upgrade);
        let found = alive.find(|shared| shared.runtime == runtime && shared.logins == logins);
        found.unwrap_or_else(|| {
            let shared = Arc::new(Self {
                runtime,
                logins,
                link: Mutex::default(),
                dialling: tokio::sync::Mutex::default(),
            });
            all.push(Arc::downgrade(&shared));
            shared
        })
    }

    fn live(&self) -> Option<Arc<Link>> {
        let mut link = lock(&self.link);
        link.take_if(|link| !link.is_alive());
        link.clone()
    }

    async fn connect(&self) -> Result<Arc<Link>> {
        let asked = Instant::now();
        let mut dialling = self.dialling.lock().await;
        if let Some(link) = self.live() {
            return Ok(link);
        }
        if let Some((_, fault)) = dialling.failed.as_ref().filter(|(at, _)| *at > asked) {
            return Err(fault.clone());
        }
        let mut faults = Vec::new();
        for _ in &self.logins {
            let login = &self.logins[dialling.turn % self.logins.len()];
            dialling.turn += 1;
            match Link::connect(login).await {
                Ok(link) => return Ok(Arc::clone(lock(&self.link).insert(link))),
                Err(fault) => faults.push(fault),
            }
        }
        let messages: Vec<_> = faults.iter().map(|fault| &*fault.message).collect();
        let fault = if faults.iter().all(Fault::is_fatal) {
            Fault::fatal(messages.join("; "))
        } else {
            Fault::passing(messages.join("; "))
        };
        dialling.failed = Some((Instant::now(), fault.clone()));
        Err(fault)
    }
}

pub(super) struct Broker {
    feed: String,
    options: JetStreamOptions,
    shared: Mutex<Option<Arc<SharedLink>>>,
    starts: Starts,
}

impl Broker {
    pub fn new(feed: String, options: JetStreamOptions) -> Arc<Self> {
        Arc::new(Self {
            feed,
            options,
            shared: Mutex::default(),
            starts: Starts::default(),
        })
    }

    /// The feed's name.
    pub fn feed(&self) -> &str {
        &self.feed
    }

    pub fn options(&self) -> &JetStreamOptions {
        &self.options
    }

    pub fn starts(&self) -> &Starts {
        &self.starts
    }

    /// Runs one call of the feed. Each of its round trips has a deadline of its own.
    pub async fn call<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, FeedError> {
        work.await.map_err(|fault| fault.of(&self.feed))
    }

    /// The stream's API, on a live connection.
    pub async fn api(&self) -> Result<Api<'_>> {
        let stream = self.options.stream.as_str();
        let known = lock(&self.shared).as_ref().and_then(|shared| shared.live());
        if let Some(link) = known {
            return Ok(Api { link, stream });
        }
        check_name("stream", stream)?;
        let layout = Layout::of(&self.options);
        layout.as_ref().map_or(Ok(()), Layout::validate)?;
        if layout.is_none_or(|layout| layout.template().is_none()) {
            (self.options.subject.as_deref()).map_or(Ok(()), check_subject)?;
        }
        let shared = SharedLink::of(Login::all(&self.options).await?);
        *lock(&self.shared) = Some(Arc::clone(&shared));
        let link = shared.connect().await?;
        Ok(Api { link, stream })
    }

    pub async fn close(&self) {
        let shared = lock(&self.shared).take();
        if let Some(link) = shared.and_then(|shared| shared.live()) {
            timeout(DEADLINE / 10, link.client.flush()).await.ok();
        }
    }

    /// Looks for the stream. `None`: it is missing, and would be created.
    pub async fn find(&self, api: &Api<'_>) -> Result<Option<Stream>> {
        match optional(api.info().await, &[code::NO_STREAM])? {
            None if !self.options.create => Err(Fault::fatal(format!(
                "the stream `{}` does not exist; check its name, or set `create = true`",
                api.stream
            ))),
            found => Ok(found),
        }
    }

    /// Makes sure that the stream exists, and creates it if that is allowed.
    pub async fn ensure(&self, api: &Api<'_>) -> Result<Stream> {
        if let Some(stream) = self.find(api).await? {
            return Ok(stream);
        }
        let subject = self.options.subject.as_deref().unwrap_or(api.stream);
        // With each partition's subject spelled out, a producer with another count is refused.
        let subjects = Layout::of(&self.options).and_then(|layout| layout.subjects());
        let subjects = subjects.unwrap_or_else(|| vec![subject.to_owned()]);
        let config = json!({"name": api.stream, "subjects": subjects, "storage": "file"});
        api.create(config).await?;
        api.info().await
    }
}
