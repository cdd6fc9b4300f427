//! One connection to one node, and its channels.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lapin::options::{BasicQosOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use tokio_util::task::AbortOnDropHandle;

use super::alarm::Alarm;
use super::fault::{Fault, Result};
use super::wire::Wire;

/// How often a call that is not answered yet looks whether its connection is blocked.
const ALARM_POLL: Duration = Duration::from_millis(100);

/// An open connection. It closes when it and all its channels are dropped.
pub(super) struct Link {
    wire: Arc<Wire>,
    alarm: Arc<Alarm>,
    _alarm_watcher: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(wire: Wire, alarm: &Arc<Alarm>) -> Arc<Self> {
        let watch = Arc::clone(alarm).watch(wire.connection().events_listener());
        Arc::new(Self {
            wire: Arc::new(wire),
            alarm: Arc::clone(alarm),
            _alarm_watcher: AbortOnDropHandle::new(tokio::spawn(watch)),
        })
    }

    pub fn is_alive(&self) -> bool {
        self.wire.connection().status().connected()
    }

    /// Whether a memory or disk alarm has stopped the broker from reading.
    pub fn is_blocked(&self) -> bool {
        self.wire.connection().status().blocked()
    }

    /// Waits for a call on this connection. `None`: an alarm has blocked it.
    pub async fn unless_blocked<T>(
        &self,
        call: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let mut call = pin!(call);
        while !self.is_blocked() {
            tokio::select! {
                answer = &mut call => return answer.map(Some),
                () = tokio::time::sleep(ALARM_POLL) => {}
            }
        }
        Ok(None)
    }

    /// Notes that the broker stored a message. That is the only sign of an alarm's end
    /// if the connection that it blocked was closed meanwhile.
    pub fn confirmed(&self) {
        if self.alarm.is_raised() && !self.is_blocked() {
            self.alarm.clear();
        }
    }

    /// The most bytes in one frame, which must hold all of a message's headers.
    pub fn frame_max(&self) -> usize {
        self.wire.connection().configuration().frame_max() as usize
    }

    /// The broker's major and minor version, or zeros if it did not say.
    pub fn version(&self) -> (u32, u32) {
        self.wire.version()
    }

    /// Whether a part of a message has arrived, and the rest is on its way.
    pub fn is_mid_message(&self) -> bool {
        self.wire.is_mid_message()
    }

    pub async fn close(&self) {
        self.wire.close().await;
    }

    pub async fn channel(self: &Arc<Self>) -> Result<Channel> {
        let inner = self.wire.connection().create_channel().await?;
        Ok(Channel {
            inner,
            link: Arc::clone(self),
        })
    }

    /// A channel on which the broker confirms each publish.
    pub async fn confirming(self: &Arc<Self>) -> Result<Channel> {
        let channel = self.channel().await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        Ok(channel)
    }

    /// Looks at a queue on a channel of its own, since a refusal closes the channel.
    pub async fn inspect(self: &Arc<Self>, queue: &ShortString) -> Result<lapin::Queue> {
        let channel = self.channel().await?;
        let found = channel.inspect(queue).await?;
        channel.finish().await?;
        Ok(found)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let wire = Arc::clone(&self.wire);
            runtime.spawn(async move { wire.close().await });
        }
    }
}

/// A channel that keeps its connection open.
#[derive(Clone)]
pub(super) struct Channel {
    inner: lapin::Channel,
    pub link: Arc<Link>,
}

impl Channel {
    pub fn is_open(&self) -> bool {
        self.status().connected()
    }

    pub async fn inspect(&self, queue: &ShortString) -> Result<lapin::Queue> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..QueueDeclareOptions::default()
        };
        self.queue_declare(queue.clone(), passive, FieldTable::default())
            .await
            .map_err(Fault::in_passive_declare)
    }

    /// Sets the prefetch of the consumers that start after this.
    pub async fn prefetch(&self, units: u16) -> Result<()> {
        Ok(self.basic_qos(units, BasicQosOptions::default()).await?)
    }

    pub async fn finish(&self) -> Result<()> {
        Ok(self.close(200, "OK".into()).await?)
    }
}

impl Deref for Channel {
    type Target = lapin::Channel;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}
