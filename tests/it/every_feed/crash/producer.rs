//! Publishes and seals around the proxies, and tells the ledger what was confirmed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::{Marker, Publisher};
use feedmill::{Feed, Unit};
use tokio::time::sleep;

use super::ledger::Ledger;
use super::patiently;

const PAUSE: Duration = Duration::from_millis(300);
/// moto slows down with the depth of a queue.
const MOST_OWED: usize = 60;

pub struct Producer {
    feed: Arc<dyn Feed>,
    publisher: Option<Box<dyn Publisher>>,
    ledger: Rc<RefCell<Ledger>>,
    gives_keys: bool,
}

impl Producer {
    pub fn new(feed: Arc<dyn Feed>, ledger: Rc<RefCell<Ledger>>, gives_keys: bool) -> Self {
        Self {
            feed,
            publisher: None,
            ledger,
            gives_keys,
        }
    }

    /// Returns once `count` more units are confirmed.
    pub async fn publish(&mut self, count: usize) {
        let goal = self.ledger.borrow().confirmed() + count;
        patiently("units to be confirmed", async || {
            let missing = goal - self.ledger.borrow().confirmed();
            self.try_publish(missing).await?;
            match goal - self.ledger.borrow().confirmed() {
                0 => Ok(()),
                refused => Err(format!("{refused} were refused").into()),
            }
        })
        .await;
    }

    /// Publishes about ten units a second for as long as `work` runs.
    pub async fn trickle_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let trickle = async {
            loop {
                if self.ledger.borrow().owed().len() < MOST_OWED {
                    self.publish(3).await;
                }
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            result = work => result,
            never = trickle => never,
        }
    }

    pub async fn set_marker(&self, run: Option<&str>) {
        let marker = run.map(Marker::new);
        patiently("the marker to be written", async || {
            Ok(self.feed.set_marker(marker.as_ref()).await?)
        })
        .await;
    }

    async fn try_publish(&mut self, count: usize) -> Result<(), feedmill::FeedError> {
        // Kept only after a call that went well.
        let publisher = match self.publisher.take() {
            Some(publisher) => publisher,
            None => self.feed.publisher().await?,
        };
        let numbers = self.ledger.borrow_mut().issue(count);
        let unit = |number: &usize| {
            let mut unit = Unit::new(Ledger::body(*number));
            unit.key = self.gives_keys.then(|| Ledger::key(*number).into());
            unit
        };
        let units: Vec<_> = numbers.iter().map(unit).collect();
        let failures = publisher.publish(&units).await?;
        for (index, number) in numbers.into_iter().enumerate() {
            if failures.iter().all(|(failed, _)| *failed != index) {
                self.ledger.borrow_mut().confirm(number);
            }
        }
        self.publisher = failures.is_empty().then_some(publisher);
        Ok(())
    }
}
