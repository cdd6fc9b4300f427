//! Publishing to a stream with interest retention, which confirms a unit that no
//! consumer wants and then discards it.

use async_nats::Subject;

use super::api::Api;
use super::broker::Broker;
use super::durables;
use super::fault::{Fault, Result};
use super::info::{Consumer, Stream};
use super::partitions::ConsumerName;
use crate::feed::Durable;

/// For each subject, the consumers for whose sake the stream keeps what is published to it.
pub(super) struct Interest {
    consumers: Vec<Consumer>,
    /// Indexes of `consumers`. None of these lists is empty.
    takers: Vec<Vec<usize>>,
}

impl Interest {
    /// Creates the feed's durables, and finds the consumers that take each subject.
    pub async fn ensure(
        broker: &Broker,
        api: &Api<'_>,
        stream: &Stream,
        subjects: &[Subject],
    ) -> Result<Self> {
        let (mut consumers, is_complete) = api.consumers().await?;
        durables::complete(broker, api, stream, &mut consumers).await?;
        let takers = subjects.iter().map(|subject| {
            let takes = |&index: &usize| stream.routes_to(consumers[index].filters(), subject);
            let takers: Vec<_> = (0..consumers.len()).filter(takes).collect();
            match (takers.is_empty(), is_complete) {
                (false, _) => Ok(takers),
                (true, true) => Err(unwanted(api, stream, subject)),
                (true, false) => Err(Fault::passing("a consumer of the stream does not answer")),
            }
        });
        let takers = takers.collect::<Result<_>>()?;
        Ok(Self { consumers, takers })
    }

    /// Fails unless each subject has had one of its consumers ever since they were found.
    /// A partition's next consumer is made before the last one goes, so it is as good.
    pub async fn confirm(&self, api: &Api<'_>) -> Result<()> {
        let (now, _) = api.consumers().await?;
        let parse = |consumer: &Consumer| ConsumerName::parse(&consumer.name);
        let mut partitions = Vec::new();
        if self.consumers.iter().any(|it| parse(it).is_some()) {
            let names = api.consumer_names().await?;
            partitions.extend(names.iter().filter_map(|it| ConsumerName::parse(it)));
        }
        let is_left = |&index: &usize| {
            let old = &self.consumers[index];
            match parse(old) {
                Some(old) => partitions.iter().any(|it| it.continues(&old)),
                None => (now.iter()).any(|it| it.name == old.name && it.created == old.created),
            }
        };
        if self.takers.iter().all(|takers| takers.iter().any(is_left)) {
            return Ok(());
        }
        Err(Fault::passing(
            "the stream's consumers went away during a publish, so its interest retention may have discarded the units",
        ))
    }
}

/// Fails if no consumer would take one of the subjects, even once `durables` have been created.
pub(super) async fn check(
    api: &Api<'_>,
    stream: &Stream,
    durables: &[Durable],
    subjects: &[Subject],
) -> Result<()> {
    let (consumers, _) = api.consumers().await?;
    let is_new = |durable: &&Durable| consumers.iter().all(|it| it.name != durable.name);
    let planned = durables.iter().filter(is_new).map(|it| &it.subjects[..]);
    let filters = consumers.iter().map(Consumer::filters).chain(planned);
    let is_wanted = |subject: &&Subject| filters.clone().any(|it| stream.routes_to(it, subject));
    match subjects.iter().find(|subject| !is_wanted(subject)) {
        Some(subject) => Err(unwanted(api, stream, subject)),
        None => Ok(()),
    }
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
