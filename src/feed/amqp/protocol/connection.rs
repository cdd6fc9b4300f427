//! One connection to a stream port, which many subscriptions share.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::chunk::{Chunk, MAX_CHUNK};
use super::command::{CLOSE, Command, HEARTBEAT};
use super::frames::{Frame, OK, Response};
use super::handshake::{self, Opened, Reading, Writing};
use super::routes::{Effect, Routes};
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::mutex::lock;

/// The connection is given up after this many half heartbeats of silence, as lapin's is.
const SILENT_TICKS: u32 = 5;
/// How long the broker gets to close its end.
const CLOSING: Duration = Duration::from_secs(2);

/// Dropping it closes the connection.
pub(super) struct Connection {
    routes: Arc<Mutex<Routes>>,
    /// Subscriptions and their credit bound what can wait here.
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    version: (u32, u32),
}

impl Connection {
    pub fn start(opened: Opened) -> Arc<Self> {
        let routes = Arc::<Mutex<Routes>>::default();
        let (outgoing, queued) = mpsc::unbounded_channel();
        let connection = Arc::new(Self {
            routes: Arc::clone(&routes),
            outgoing: outgoing.clone(),
            version: opened.version,
        });
        tokio::spawn(async move {
            let has_heard = opened.reading.has_heard();
            let heartbeats = outgoing.downgrade();
            drop(outgoing);
            let Err(fault) = tokio::select! {
                ended = read(opened.reading, &routes) => ended,
                ended = write(opened.writing, queued) => ended,
                ended = keep_alive(opened.heartbeat, heartbeats, &has_heard) => ended,
            };
            lock(&routes).fail(fault.during("on `stream_port`"));
        });
        connection
    }

    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    pub fn routes(&self) -> MutexGuard<'_, Routes> {
        lock(&self.routes)
    }

    /// If the connection has ended, its inboxes say so.
    pub fn send(&self, command: Command) {
        _ = self.outgoing.send(command.finish());
    }

    /// Sends a request at once. Its effect is applied whether or not the response is awaited.
    pub fn request(
        &self,
        key: u16,
        effect: Effect,
        fields: impl FnOnce(Command) -> Command,
    ) -> oneshot::Receiver<Response> {
        let (correlation, response) = self.routes().expect(effect);
        self.send(fields(Command::request(key, correlation)));
        response
    }

    pub async fn response(&self, response: oneshot::Receiver<Response>) -> Result<Response> {
        let lost = |_| self.routes().check().err().unwrap_or_else(Fault::closed);
        response.await.map_err(lost)
    }
}

async fn read(mut frames: Reading, routes: &Mutex<Routes>) -> Result<Infallible> {
    loop {
        match frames.next().await? {
            Frame::Deliver {
                subscription,
                header,
            } => {
                let inbox = lock(routes).inbox(subscription);
                if let Some(inbox) = inbox.filter(|inbox| inbox.admits()) {
                    let data = match header.size() {
                        size @ ..=MAX_CHUNK => Some(frames.take(size).await?),
                        _ => None,
                    };
                    inbox.push(Chunk { header, data });
                }
            }
            Frame::Response(response) => lock(routes).respond(response),
            Frame::Unavailable { stream } => lock(routes).cancel(&stream),
            Frame::Tune { .. } | Frame::Other => {}
        }
    }
}

async fn write(
    mut writing: Writing,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
) -> Result<Infallible> {
    while let Some(mut frames) = queued.recv().await {
        while let Ok(next) = queued.try_recv() {
            frames.extend(next);
        }
        handshake::write(&mut writing, &frames).await?;
    }
    let close = Command::request(CLOSE, 0).u16(OK).string("OK");
    handshake::write(&mut writing, &close.finish()).await?;
    sleep(CLOSING).await;
    Err(Fault::closed())
}

/// It counts ticks and not time, so that a pause of this process is not taken for the broker's.
async fn keep_alive(
    heartbeat: Duration,
    outgoing: mpsc::WeakUnboundedSender<Vec<u8>>,
    has_heard: &AtomicBool,
) -> Result<Infallible> {
    let period = heartbeat / 2;
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut silent = 0;
    while silent < SILENT_TICKS {
        ticks.tick().await;
        silent = match has_heard.swap(false, Ordering::Relaxed) {
            true => 0,
            false => silent + 1,
        };
        if let Some(outgoing) = outgoing.upgrade() {
            _ = outgoing.send(Command::new(HEARTBEAT).finish());
        }
    }
    let silence = (period * SILENT_TICKS).as_secs_f32();
    Err(Fault::passing(format!(
        "RabbitMQ has sent nothing for {silence} s, not even a heartbeat"
    )))
}
