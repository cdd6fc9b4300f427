//! A feed of your own: a spool folder, in which each `.txt` file is a unit until it is handled.
//!
//! `cargo run --example custom_feed`

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::{
    Credit, Delivery, Durable, Failures, Limits, Marker, Publisher, Reader, Receipt, Received,
    Settlement, Settler, Subscribe, Subscription, Terms,
};
use feedmill::pipeline::Until;
use feedmill::{
    CancellationToken, Depth, Feed, FeedError, Outcome, Pipeline, Unit, UnitId, async_trait,
    handler,
};
use tokio::fs;
use tokio::sync::Mutex;

const NAME: &str = "spool";

/// For one worker. Producers write a file under another name and then rename it.
pub(crate) struct Spool(pub PathBuf);

#[async_trait]
impl Feed for Spool {
    fn name(&self) -> &str {
        NAME
    }

    /// A queue with exact counts.
    fn terms(&self) -> Terms {
        Terms::default()
    }

    async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let session = Session {
            folder: self.0.clone(),
            out: Arc::default(),
        };
        Ok(Some(Subscription {
            reader: Box::new(session.clone()),
            settler: Arc::new(session),
            // No lease: a unit is ours for as long as the subscription.
            limits: Limits::default(),
        }))
    }

    /// A job ends on this count, so it includes the units that are out.
    async fn depth(&self, _: &Durable) -> Result<Depth, FeedError> {
        let mut depth = Depth::new(NAME, false);
        depth.visible = list(&self.0).await.map_err(classify)?.len() as u64;
        Ok(depth)
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Ok(None)
    }

    async fn set_marker(&self, _: Option<&Marker>) -> Result<(), FeedError> {
        Err(FeedError::fatal(
            NAME,
            "it has no marker; wrap it in `FileMarked`",
        ))
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        Err(FeedError::fatal(
            NAME,
            "publish by putting a file into its folder",
        ))
    }
}

#[derive(Clone)]
struct Session {
    folder: PathBuf,
    /// The names that are delivered and not settled.
    out: Arc<Mutex<HashSet<String>>>,
}

#[async_trait]
impl Reader for Session {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            let received = self.try_receive(credit).await?;
            if !received.deliveries.is_empty() {
                return Ok(received);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let mut out = self.out.lock().await;
        let mut names = list(&self.folder).await.map_err(classify)?;
        names.retain(|name| !out.contains(name));
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        for name in &names {
            if deliveries.len() >= credit.units || bytes >= credit.bytes {
                break;
            }
            let mut unit = Unit::new(fs::read(self.folder.join(name)).await.map_err(classify)?);
            unit.id = Some(UnitId::new(name.as_str()));
            bytes += unit.size();
            deliveries.push(Delivery::new(
                unit,
                Receipt {
                    number: 0,
                    token: name.clone().into(),
                },
            ));
        }
        // Nothing changes until after the last await, which makes `receive` safe to cancel.
        out.extend(names.into_iter().take(deliveries.len()));
        Ok(deliveries.into())
    }

    /// Nothing is ever on its way.
    async fn stop(&mut self) -> Result<Received, FeedError> {
        Ok(Received::default())
    }
}

#[async_trait]
impl Settler for Session {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let mut out = self.out.lock().await;
        for receipt in receipts {
            let name = &*String::from_utf8_lossy(&receipt.token);
            // A call may be repeated, so a file that is gone is no error.
            if !matches!(how, Settlement::GiveBack(_))
                && let Err(error) = fs::remove_file(self.folder.join(name)).await
                && error.kind() != ErrorKind::NotFound
            {
                return Err(classify(error));
            }
            out.remove(name);
        }
        Ok(Failures::new())
    }
}

async fn list(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    let mut entries = fs::read_dir(folder).await?;
    while let Some(entry) = entries.next_entry().await? {
        names.extend(
            entry
                .file_name()
                .into_string()
                .ok()
                .filter(|name| name.ends_with(".txt")),
        );
    }
    names.sort();
    Ok(names)
}

/// The pipeline does the waiting and the retrying. A feed only says whether that can help.
fn classify(error: io::Error) -> FeedError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => FeedError::fatal(NAME, error),
        _ => FeedError::retry(NAME, error),
    }
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    for (name, text) in [("a.txt", "one"), ("b.txt", "two"), ("c.txt", "three")] {
        fs::write(folder.path().join(name), text).await?;
    }

    let print =
        handler::each(async |unit: Unit| println!("{}", String::from_utf8_lossy(&unit.body)));
    let pipeline =
        Pipeline::new("print", Arc::new(Spool(folder.path().into())), print).until(Until::Empty);
    let report = pipeline.run(CancellationToken::new()).await;

    println!("{:?} after {} units", report.outcome, report.handled);
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 3));
    Ok(())
}
