//! A consumer that waits at a stream's end, so that one cheap call shows that nothing was appended.

use lapin::types::ShortString;
use tokio::sync::{mpsc, oneshot};

use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::stream_consumer::{At, StreamConsumer};

/// It trips at the first entry, and also if the stream is deleted or the connection is lost.
pub(super) struct Tripwire {
    /// A question is answered only if nothing has come.
    questions: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Tripwire {
    /// Waits for an entry at or after `end`.
    pub async fn set(broker: &Broker, stream: &ShortString, end: u64) -> Result<Self> {
        let link = broker.watches().await?;
        let mut consumer = StreamConsumer::open(&link, stream, At::Offset(end), 1).await?;
        let (questions, mut asked) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        tokio::spawn(async move {
            loop {
                let question = tokio::select! {
                    biased;
                    _ = consumer.next() => None,
                    question = asked.recv() => question,
                };
                let Some(question) = question else { break };
                // The second look finds a consumer that was cancelled meanwhile.
                if !matches!(consumer.end_of_chunk().await, Ok(None))
                    || !matches!(consumer.try_next(), Ok(None))
                {
                    break;
                }
                _ = question.send(());
            }
            drop(asked);
            _ = consumer.close().await;
        });
        Ok(Self { questions })
    }

    /// Whether the broker had no entry for it when it answered a call made now.
    pub async fn is_quiet(&self) -> bool {
        let (question, answer) = oneshot::channel();
        self.questions.send(question).is_ok() && answer.await.is_ok()
    }

    pub async fn tripped(&self) {
        self.questions.closed().await;
    }
}
