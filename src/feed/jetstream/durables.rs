//! Every consumer of the stream, with those that the feed's own durables must have.

use super::api::Api;
use super::broker::Broker;
use super::consumer;
use super::fault::Result;
use super::info::{Consumer, Stream};
use super::partitions::{self, ConsumerName, Layout};

/// Mends the server's list, then creates the feed's durables that are not on it, and adds them.
pub(super) async fn complete(
    broker: &Broker,
    api: &Api<'_>,
    stream: &Stream,
    consumers: &mut Vec<Consumer>,
) -> Result<()> {
    let layout = Layout::of(broker.options());
    let has_partitions = |it: &Consumer| ConsumerName::parse(&it.name).is_some();
    if layout.is_some() || consumers.iter().any(has_partitions) {
        partitions::settle_list(api, consumers).await?;
    }
    for durable in &broker.options().durables {
        let is_own = |it: &&Consumer| ConsumerName::durable_of(&it.name) == durable.name;
        let own: Vec<_> = consumers.iter().filter(is_own).collect();
        // A durable without partitions keeps its place until its own worker gives it some.
        let is_plain = own.iter().any(|it| it.name == durable.name);
        match &layout {
            None if own.is_empty() => consumers.push(consumer::ensure(broker, api, durable).await?),
            Some(layout) if !is_plain && own.len() < layout.count() as usize => {
                partitions::ensure(broker, api, layout, stream, durable).await?;
                consumers.extend(partitions::current(api, layout, &durable.name).await?);
            }
            _ => {}
        }
    }
    Ok(())
}
