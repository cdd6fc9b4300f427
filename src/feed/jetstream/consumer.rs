//! A durable as a pull consumer: making, moving and removing it.

use async_nats::StatusCode;
use futures_util::StreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::api::Api;
use super::broker::Broker;
use super::fault::{Fault, Result, code, optional};
use super::info::{Consumer, Stream};
use super::link::PRESENCE;
use super::partitions::ConsumerName;
use super::settings;
use crate::feed::{Durable, Start, start};

/// A worker keeps about three pulls open, so the server's default of 512 would cap a fleet.
const MAX_WAITING: u32 = 8192;
/// How long a consumer that was made only to count outlives a crash, in nanoseconds.
const TEMPORARY_LIFE: u64 = 5_000_000_000;
/// How long a replay's consumer outlives its last pull, in nanoseconds.
/// A slow handler may keep a live replay from pulling for hours.
pub(super) const REPLAY_LIFE: u64 = 24 * 3600 * 1_000_000_000;
/// Begins the description of a consumer that feedmill made. The configured `start` follows.
const DESCRIPTION: &str = "feedmill v=1 start=";

type Config = Map<String, Value>;

/// The durable's consumer, made if it is missing. Making one that exists would change it.
pub(super) async fn ensure(broker: &Broker, api: &Api<'_>, durable: &Durable) -> Result<Consumer> {
    let name = durable.name.as_str();
    if let Some(consumer) = api.consumer(name).await? {
        return Ok(consumer);
    }
    let consumer = create(
        api,
        name,
        lasting_config(api, durable, durable.start).await?,
    )
    .await?;
    broker.starts().note(&consumer);
    tracing::info!(
        event = "durable_created",
        feed = broker.feed(),
        durable = name,
        "the durable {name:?} did not exist, and was created at sequence {}",
        consumer.delivered.stream_seq + 1
    );
    Ok(consumer)
}

/// The stream's consumers by name, or none if this login may not list them.
pub(super) async fn names_if_allowed(api: &Api<'_>) -> Result<Vec<String>> {
    match api.consumer_names().await {
        Err(fault) if fault.is_fatal() => Ok(Vec::new()),
        names => names,
    }
}

/// A durable that has partitions would otherwise look new, and begin again.
pub(super) async fn refuse_if_partitioned(api: &Api<'_>, durable: &str) -> Result<()> {
    let names = names_if_allowed(api).await?;
    let mut names = names.iter().filter_map(|name| ConsumerName::parse(name));
    let found = names.find(|name| name.durable == durable);
    found.map_or(Ok(()), |name| Err(other_count(&name, 0)))
}

/// `count` is what the feed has now.
pub(super) fn other_count(name: &ConsumerName, count: u32) -> Fault {
    let now = match count {
        0 => "none".to_owned(),
        count => count.to_string(),
    };
    Fault::fatal(format!(
        "the durable `{}` began with `partitions = {}`, and the feed now has {now}; change that back, \
         choose another `durable`, or remove this one with `feedmill forget` once it has finished",
        name.durable, name.count
    ))
}

/// The `start` that was configured when feedmill made or last moved this consumer.
pub(super) fn recorded_start(consumer: &Consumer) -> Option<&str> {
    consumer.config.description.strip_prefix(DESCRIPTION)
}

fn record_start(config: &mut Config, durable: &Durable) {
    let description = format!("{DESCRIPTION}{}", durable.start);
    config.insert("description".into(), json!(description));
}

/// The settings of a durable's new consumer. A replay's expires, in case its process is killed.
async fn lasting_config(api: &Api<'_>, durable: &Durable, start: Start) -> Result<Config> {
    refuse_if_partitioned(api, &durable.name).await?;
    let (mut durable, mut life) = (durable.clone(), None);
    if let Some(original) = Durable::replayed_by(&durable.name) {
        // A pipeline without `subjects` takes the filters of the consumer that it finds.
        if let Some(original) = api.consumer(original).await?
            && durable.subjects.is_empty()
        {
            durable.subjects = original.filters().to_vec();
        }
        life = Some(allowed_life(&api.info().await?, REPLAY_LIFE));
    }
    let mut config = new_config(api, &durable, start)?;
    config.extend(life.map(|life| ("inactive_threshold".into(), json!(life))));
    record_start(&mut config, &durable);
    Ok(config)
}

/// The stream refuses an `inactive_threshold` above its own.
pub(super) fn allowed_life(stream: &Stream, life: u64) -> u64 {
    match stream.config.consumer_limits.inactive_threshold {
        0 => life,
        most => life.min(most),
    }
}

pub(super) fn new_config(api: &Api<'_>, durable: &Durable, start: Start) -> Result<Config> {
    let lease = i64::try_from(durable.lease.as_nanos()).unwrap_or(i64::MAX);
    let mut config = Config::from_iter([
        ("durable_name".into(), json!(durable.name)),
        ("ack_policy".into(), json!("explicit")),
        ("ack_wait".into(), json!(lease)),
        ("max_waiting".into(), json!(MAX_WAITING)),
        // `hold` bounds each worker. A bound on them all would let retries block fresh units.
        ("max_ack_pending".into(), json!(-1)),
    ]);
    match &durable.subjects[..] {
        [] => None,
        [one] => config.insert("filter_subject".into(), json!(one)),
        many if api.link.is_at_least([2, 10, 0]) => {
            config.insert("filter_subjects".into(), json!(many))
        }
        // An older server would ignore the list, and deliver everything.
        _ => return Err(Fault::fatal("several `subjects` need NATS 2.10 or later")),
    };
    start_at(&mut config, start);
    Ok(config)
}

fn start_at(config: &mut Config, start: Start) {
    config.retain(|key, _| !key.starts_with("opt_start_"));
    let (policy, place) = match start {
        Start::First | Start::Offset(0) => ("all", None),
        Start::Next => ("new", None),
        Start::Offset(offset) => ("by_start_sequence", Some(("opt_start_seq", json!(offset)))),
        Start::Ago(age) => {
            return start_at(config, Start::Time(start::before(Timestamp::now(), age)));
        }
        Start::Time(time) => ("by_start_time", Some(("opt_start_time", json!(time)))),
    };
    config.insert("deliver_policy".into(), json!(policy));
    config.extend(place.map(|(key, value)| (key.into(), value)));
}

pub(super) async fn create(api: &Api<'_>, name: &str, config: Config) -> Result<Consumer> {
    match add(api, Some(name), config).await {
        Err(fault) if code::CONSUMER_EXISTS.iter().any(|&code| fault.is(code)) => {
            let theirs = api.consumer(name).await?;
            theirs.ok_or(Fault::passing(fault.message))
        }
        created => created,
    }
    .map_err(|fault| fault.during(format!("cannot create the consumer `{name}`")))
}

async fn add(api: &Api<'_>, name: Option<&str>, mut config: Config) -> Result<Consumer> {
    loop {
        let mut request = json!({"stream_name": api.stream, "config": config});
        if api.link.is_at_least([2, 10, 0]) {
            request["action"] = json!("create");
        }
        match api.ask("CONSUMER.CREATE", name, request).await {
            // The account has a limit of its own, which is then the default.
            Err(fault)
                if fault.is(code::ACK_PENDING_LIMIT)
                    && config.remove("max_ack_pending").is_some() => {}
            added => return added,
        }
    }
}

pub(super) async fn delete(api: &Api<'_>, name: &str) -> Result<()> {
    let deleted = api.ask::<IgnoredAny>("CONSUMER.DELETE", Some(name), Value::Null);
    optional(deleted.await, &[code::NO_CONSUMER]).map(drop)
}

/// What the durable would be if it were made now, from a consumer that lives for a moment.
pub(super) async fn temporary(
    api: &Api<'_>,
    stream: &Stream,
    durable: &Durable,
) -> Result<Consumer> {
    let mut config = new_config(api, durable, durable.start)?;
    config.remove("durable_name");
    let life = allowed_life(stream, TEMPORARY_LIFE);
    config.insert("inactive_threshold".into(), json!(life));
    let consumer = add(api, None, config).await?;
    // If this fails, the server removes it by itself.
    delete(api, &consumer.name).await.ok();
    Ok(consumer)
}

pub(super) fn require_log(stream: &Stream) -> Result<()> {
    let why = "only a stream with `limits` retention has a position to move";
    stream.is_log().then_some(()).ok_or(Fault::fatal(why))
}

/// A consumer's start cannot be changed, so it is made anew with its other settings.
pub(super) async fn seek(broker: &Broker, durable: &Durable, to: Start) -> Result<()> {
    #[derive(Deserialize)]
    struct Whole {
        config: Config,
    }
    let (api, name) = (broker.api().await?, durable.name.as_str());
    require_log(&broker.ensure(&api).await?)?;
    let config = match api.consumer(name).await? {
        None => lasting_config(&api, durable, to).await?,
        Some(consumer) => {
            settings::validate(&consumer, durable, api.link.version())?;
            refuse_if_held(&api, &consumer).await?;
            let Whole { mut config } = api.ask("CONSUMER.INFO", Some(name), Value::Null).await?;
            start_at(&mut config, to);
            // A consumer that somebody else made keeps its description.
            if recorded_start(&consumer).is_some() {
                record_start(&mut config, durable);
            }
            delete(&api, name).await?;
            config
        }
    };
    create(&api, name, config).await.map(drop)
}

pub(super) async fn forget(broker: &Broker, durable: &Durable) -> Result<()> {
    let (api, name) = (broker.api().await?, durable.name.as_str());
    if broker.find(&api).await?.is_none() {
        return Ok(());
    }
    let Some(consumer) = api.consumer(name).await? else {
        return Ok(());
    };
    refuse_if_held(&api, &consumer).await?;
    delete(&api, name).await
}

/// A worker listens here, since the server cannot tell a busy worker from none.
pub(super) fn presence(stream: &str, durable: &str) -> String {
    format!("{PRESENCE}.{stream}.{durable}")
}

pub(super) async fn is_held(api: &Api<'_>, consumer: &Consumer) -> Result<bool> {
    Ok(
        consumer.num_waiting > 0
            || has_listener(api, &presence(api.stream, &consumer.name)).await?,
    )
}

pub(super) fn held(durable: &str) -> Fault {
    Fault::fatal(format!(
        "a worker holds the durable `{durable}`; stop it first"
    ))
}

async fn refuse_if_held(api: &Api<'_>, consumer: &Consumer) -> Result<()> {
    match is_held(api, consumer).await? {
        true => Err(held(&consumer.name)),
        false => Ok(()),
    }
}

/// The server reports at once that nobody listens, so that report comes before a later answer.
pub(super) async fn has_listener(api: &Api<'_>, subject: &str) -> Result<bool> {
    let client = &api.link.client;
    let ask = async {
        let inbox = client.new_inbox();
        let subscribed = client.subscribe(inbox.clone()).await;
        let mut answers = subscribed.map_err(Fault::passing)?;
        for to in [
            subject.into(),
            format!("$JS.API.STREAM.INFO.{}", api.stream),
        ] {
            let sent = client.publish_with_reply(to, inbox.clone(), "".into());
            sent.await.map_err(Fault::passing)?;
        }
        let first = answers.next().await.and_then(|answer| answer.status);
        Ok(first != Some(StatusCode::NO_RESPONDERS))
    };
    api.link.guard(subject, ask).await
}
