//! The stored form of claims and checkpoints, and the rule for which checkpoint counts.

use serde::{Deserialize, Serialize};

use super::checkpoint::CheckpointData;
use crate::feed::amqp::companion;
use crate::feed::amqp::fault::{Fault, Result};

/// A checkpoint, or without one a claim, whose epoch is its own offset.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Tells one claim from all others.
    pub claim: u32,
    #[serde(default)]
    pub epoch: u64,
    #[serde(rename = "place", skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointData>,
}

/// The newest checkpoint that counts, and the claim under which it was written.
#[derive(Clone)]
pub(super) struct Stored {
    pub claim: u32,
    pub checkpoint: CheckpointData,
}

/// Reads records in order, and ignores the checkpoints of a writer that has been succeeded.
#[derive(Default)]
pub(super) struct History {
    epoch: u64,
    stored: Option<Stored>,
    /// The offset of the first record read.
    oldest: Option<u64>,
}

impl History {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Begins the next epoch in a file, which holds no claims.
    pub fn next_epoch(&mut self) {
        self.epoch = self.epoch.saturating_add(1);
    }

    pub fn has_checkpoint(&self) -> bool {
        self.stored.is_some()
    }

    /// The checkpoint that counts. Starting afresh after retention erased it could skip units.
    pub fn into_stored(self) -> Result<Option<Stored>> {
        if self.stored.is_none() && self.oldest > Some(0) {
            return Err(Fault::fatal(
                "retention has erased it, so keep `max-age` and `max-length-bytes` policies off that stream",
            ));
        }
        Ok(self.stored)
    }

    /// Returns the record's claim.
    pub fn read(&mut self, offset: u64, json: &[u8]) -> Result<u32> {
        let Record {
            claim,
            epoch,
            checkpoint,
        } = companion::decode(json)?;
        self.oldest.get_or_insert(offset);
        match checkpoint {
            None => self.epoch = offset,
            Some(checkpoint) if !checkpoint.is_valid() => {
                return Err(Fault::fatal("its offsets make no sense"));
            }
            Some(checkpoint) if epoch >= self.epoch => {
                (self.epoch, self.stored) = (epoch, Some(Stored { claim, checkpoint }));
            }
            Some(_) => {}
        }
        Ok(claim)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = concat!(
        r#"{"version":1,"claim":77,"epoch":4,"place":{"next":500,"open":[[390,399],[450,450]],"#,
        r#""witness":{"offset":499,"fingerprint":12345},"#,
        r#""lost":{"first":1,"last":9,"noticed":"2026-01-05T10:00:00Z"}}}"#
    );

    #[test]
    fn version_1_reads_and_writes_as_it_always_has() {
        let record: Record = companion::decode(SAMPLE.as_bytes()).unwrap();
        let checkpoint = record.checkpoint.as_ref().unwrap();
        assert_eq!(
            (checkpoint.position(), checkpoint.open_count()),
            (Some(390), 11)
        );
        assert_eq!(companion::encode(&record).unwrap(), SAMPLE.as_bytes());
    }

    #[test]
    fn the_incarnation_is_one_more_field_of_version_1() {
        let json = SAMPLE.replace("}}}", r#"},"incarnation":41}}"#);
        let record: Record = companion::decode(json.as_bytes()).unwrap();
        assert_eq!(record.checkpoint.as_ref().unwrap().incarnation, Some(41));
        assert_eq!(companion::encode(&record).unwrap(), json.as_bytes());
    }

    #[test]
    fn a_partition_has_two_more_fields_of_version_1() {
        let fields = r#"},"partitions":8,"holder":{"worker":"w-1","token":9,"lease_ms":30000}}}"#;
        let json = SAMPLE.replace("}}}", fields);
        let record: Record = companion::decode(json.as_bytes()).unwrap();
        assert_eq!(record.checkpoint.as_ref().unwrap().partitions, Some(8));
        assert_eq!(companion::encode(&record).unwrap(), json.as_bytes());
    }

    #[test]
    fn a_checkpoint_from_before_the_newest_claim_is_ignored() {
        let mut history = History::default();
        history.read(5, SAMPLE.as_bytes()).unwrap();
        history.read(6, br#"{"version":1,"claim":78}"#).unwrap();
        history
            .read(7, SAMPLE.replace("500", "900").as_bytes())
            .unwrap();
        assert_eq!(history.stored.unwrap().checkpoint.next, Some(500));
    }

    #[test]
    fn offsets_out_of_order_or_beyond_reason_are_refused() {
        for (good, bad) in [
            ("[390,399]", "[399,390]"),
            ("500", "450"),
            ("[450,450]", "[1,2]"),
        ] {
            assert!(
                History::default()
                    .read(0, SAMPLE.replace(good, bad).as_bytes())
                    .is_err(),
                "{bad}"
            );
        }
    }

    proptest! {
        #[test]
        fn a_damaged_checkpoint_never_panics(at in 0..SAMPLE.len(), patch in "[0-9\\[\\],\"{}a-z]{0,22}") {
            let damaged = format!("{}{patch}{}", &SAMPLE[..at], &SAMPLE[at + 1..]);
            let mut history = History::default();
            if history.read(0, damaged.as_bytes()).is_ok() {
                prop_assert!(history.stored.is_none_or(|stored| stored.checkpoint.is_valid()));
            }
        }
    }
}
