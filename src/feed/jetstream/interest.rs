//! Publishing to a stream with interest retention, which confirms a unit that no
//! consumer wants and then discards it.

use super::api::Api;
use super::broker::Broker;
use super::consumer;
use super::fault::{Fault, Result};
use super::info::{Consumer, Stream};
use crate::feed::Durable;

/// The consumers for whose sake the stream keeps what is published to a subject. It is never empty.
pub(super) struct Interest(Vec<Consumer>);

impl Interest {
    /// Creates the feed's durables, and finds the consumers that take `subject`.
    pub async fn ensure(
        broker: &Broker,
        api: &Api<'_>,
        stream: &Stream,
        subject: &str,
    ) -> Result<Self> {
        let (mut consumers, is_complete) = api.consumers().await?;
        consumer::add_missing(broker, api, &mut consumers).await?;
        consumers.retain(|it| stream.routes_to(it.filters(), subject));
        match (consumers.is_empty(), is_complete) {
            (false, _) => Ok(Self(consumers)),
            (true, true) => Err(unwanted(api, stream, subject)),
            (true, false) => Err(Fault::passing("a consumer of the stream does not answer")),
        }
    }

    /// Fails unless one of these consumers has existed ever since they were found.
    pub async fn confirm(&self, api: &Api<'_>) -> Result<()> {
        let (now, _) = api.consumers().await?;
        let is_left = |old: &Consumer| {
            let is_same = |it: &Consumer| it.name == old.name && it.created == old.created;
            now.iter().any(is_same)
        };
        if self.0.iter().any(is_left) {
            return Ok(());
        }
        Err(Fault::passing(
            "the stream's consumers went away during a publish, so its interest retention may have discarded the units",
        ))
    }
}

/// Fails if no consumer would take `subject`, even once `durables` have been created.
pub(super) async fn check(
    api: &Api<'_>,
    stream: &Stream,
    durables: &[Durable],
    subject: &str,
) -> Result<()> {
    let (consumers, _) = api.consumers().await?;
    let is_new = |durable: &&Durable| consumers.iter().all(|it| it.name != durable.name);
    let planned = durables.iter().filter(is_new).map(|it| &it.subjects[..]);
    let mut filters = consumers.iter().map(Consumer::filters).chain(planned);
    if filters.any(|filters| stream.routes_to(filters, subject)) {
        return Ok(());
    }
    Err(unwanted(api, stream, subject))
}

fn unwanted(api: &Api<'_>, stream: &Stream, subject: &str) -> Fault {
    let wanted = match stream.config.subject_transform {
        Some(_) => "a consumer without a filter, since the stream has a `subject_transform`",
        None => "the consumer that is to read them",
    };
    Fault::fatal(format!(
        "the stream `{}` has `retention` interest and no consumer that takes {subject:?}, \
         so it would discard the units; first create {wanted}",
        api.stream
    ))
}
