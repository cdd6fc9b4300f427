//! What the workers of a durable tell each other. The field names are sent, so they never change.

use serde::{Deserialize, Serialize};

use crate::feed::amqp::stream::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Word {
    /// The sender has joined, and asks all the others for a beat.
    Hello,
    Beat,
    Goodbye,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notice {
    pub word: Word,
    pub from: Holder,
    /// Milliseconds from the sender's join to this notice, which only the sender reads.
    pub sent_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::amqp::companion;

    #[test]
    fn version_1_reads_and_writes_as_it_always_has() {
        let sample = concat!(
            r#"{"version":1,"word":"beat","#,
            r#""from":{"worker":"w-1","token":9,"lease_ms":30000},"sent_ms":7500}"#
        );
        let notice: Notice = companion::decode(sample.as_bytes()).unwrap();
        assert_eq!((notice.word, notice.from.token), (Word::Beat, 9));
        assert_eq!(companion::encode(&notice).unwrap(), sample.as_bytes());
    }
}
