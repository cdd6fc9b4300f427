//! Joins a durable's workers, and is the pipeline's handle on that.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::context::{Context, refuse_work_queue};
use super::heartbeat::{Heartbeat, tell};
use super::lineage::Lineage;
use super::membership::Membership;
use super::peers::News;
use super::records::WorkerRecord;
use super::registry::Key;
use super::{beginning, consumers, loss, takeover};
use crate::feed::boxing::box_methods;
use crate::feed::jetstream::api::check_name;
use crate::feed::jetstream::fault::{Fault, Result, code};
use crate::feed::jetstream::lock::lock;
use crate::feed::jetstream::{bucket, settings};
use crate::feed::{FeedError, Member, Roster, Subscribe, Subscription};

/// How often the stream is read, for all of a worker's partitions together.
const WATCH: Duration = Duration::from_secs(10);

struct Worker {
    membership: Arc<Membership>,
    rosters: tokio::sync::Mutex<watch::Receiver<Result<Roster>>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

pub async fn join(context: &Arc<Context>, request: &Subscribe) -> Result<Arc<dyn Member>> {
    let (broker, layout, durable) = (context.broker(), context.layout(), &request.durable);
    check_name("durable", &durable.name)?;
    let api = broker.api().await?;
    let stream = broker.ensure(&api).await?;
    refuse_work_queue(&api, &stream)?;
    context.check(&api, &stream).await?;
    if !beginning::ensure(broker, &api, layout, &stream, durable).await? {
        return Err(beginning::held_without_partitions(durable));
    }
    let all = consumers::current(&api, layout, &durable.name).await?;
    settings::warn_of_stream(broker.feed(), &stream);
    settings::warn_of_durable(broker.feed(), &stream, &durable.name, None);
    if let (Some(first), true) = (all.first(), all.len() == layout.count() as usize) {
        consumers::validate(first, &durable.name, layout.filters(0, &durable.subjects))?;
        let recorded = Lineage::of(first)?.start;
        (durable.start).report_unused(broker.feed(), &durable.name, recorded.as_deref());
    }
    let dropped = loss::overtaken(&api, layout, &stream, &all).await?;
    bucket::share_loss(broker, &api, &stream, &durable.name, dropped.clone()).await;
    let membership = Membership::new(context, request, dropped);
    let heartbeat = Heartbeat::start(&membership, &stream).await?;
    let (sender, mut rosters) = watch::channel(Ok(heartbeat.roster()));
    rosters.mark_changed();
    let last_seq = stream.state.last_seq;
    let task = tokio::spawn(stay(Arc::clone(&membership), heartbeat, last_seq, sender));
    Ok(Arc::new(Worker {
        membership,
        rosters: rosters.into(),
        task: Mutex::new(Some(task)),
    }))
}

async fn stay(
    membership: Arc<Membership>,
    heartbeat: Heartbeat,
    last_seq: u64,
    rosters: watch::Sender<Result<Roster>>,
) {
    let fault = tokio::select! {
        biased;
        () = membership.ended().cancelled() => return,
        fault = heartbeat.run(&rosters) => fault,
        fault = watch_stream(&membership, last_seq) => fault,
    };
    membership.ended().cancel();
    rosters.send_modify(|roster| *roster = Err(fault));
}

/// Tells the readers when the stream has grown, and ends if it has entries that none would read.
async fn watch_stream(membership: &Membership, mut last_seq: u64) -> Fault {
    let context = membership.context();
    loop {
        sleep(WATCH).await;
        let look = async {
            let api = context.broker().api().await?;
            let stream = api.info().await?;
            context.check(&api, &stream).await?;
            Ok::<_, Fault>(stream.state.last_seq)
        };
        match look.await {
            Ok(now) if now != last_seq => {
                last_seq = now;
                membership.growth().send_replace(());
            }
            Err(fault) if fault.is(code::NO_STREAM) => {
                let stream = &context.broker().options().stream;
                return Fault::fatal(format!("the stream `{stream}` was deleted"));
            }
            Err(fault) if fault.is_fatal() => return fault,
            _ => {}
        }
    }
}

impl Member for Worker {
    box_methods!(Member for Worker: roster, take, leave);
}

impl Worker {
    async fn roster(&self) -> std::result::Result<Roster, FeedError> {
        let mut rosters = self.rosters.lock().await;
        let has_left = rosters.changed().await.is_err() && rosters.borrow().is_ok();
        if has_left {
            return std::future::pending().await;
        }
        let roster = rosters.borrow_and_update().clone();
        roster.map_err(|fault| fault.of(self.membership.context().broker().feed()))
    }

    async fn take(
        &self,
        partition: u32,
        request: &Subscribe,
    ) -> std::result::Result<Option<Subscription>, FeedError> {
        let take = takeover::take(&self.membership, partition, request.hold);
        self.membership.context().broker().call(take).await
    }

    async fn leave(&self) -> std::result::Result<(), FeedError> {
        self.membership.ended().cancel();
        let task = lock(&self.task).take();
        if let Some(task) = task {
            task.await.ok();
        }
        let broker = self.membership.context().broker();
        broker.call(remove_record(&self.membership)).await
    }
}

async fn remove_record(membership: &Membership) -> Result<()> {
    let (registry, worker) = (membership.registry().await?, membership.worker());
    // The last renewal may still be on its way, and change the revision once.
    for _ in 0..3 {
        let stored = registry.get::<WorkerRecord>(Key::Worker(worker)).await?;
        if stored
            .value
            .is_none_or(|it| it.session != membership.session())
        {
            return Ok(());
        }
        if let Some(revision) = registry
            .remove(Key::Worker(worker), stored.revision)
            .await?
        {
            let news = News {
                worker: worker.to_owned(),
                revision,
                lease_ms: None,
            };
            tell(membership, &news).await?;
            // The answer proves that the news has left, since the process may end now.
            return registry
                .get::<WorkerRecord>(Key::Worker(worker))
                .await
                .map(drop);
        }
    }
    Err(Fault::passing("this worker's record keeps changing"))
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.membership.ended().cancel();
    }
}
