//! How a unit of the input is known again. Journals hold these digests, so they must never change.

use std::collections::HashMap;

use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::unit::Unit;

/// The first half of a SHA-256.
pub(super) type Digest = [u64; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Print {
    /// Apart from the rest, since only the body comes back from every feed as it was published.
    pub body: Digest,
    /// Of the key and the headers. Zero if there are none.
    pub labels: u64,
    /// Of `--id-from` and the value that it points to. Zero without that flag.
    pub id: Digest,
}

impl Print {
    pub fn of(unit: &Unit, id_from: Option<&str>) -> Result<Self, String> {
        let id = match id_from {
            Some(pointer) => {
                let value = find(&unit.body, pointer).ok_or_else(|| {
                    format!("it is not JSON with a value at `{pointer}`, which `--id-from` names")
                })?;
                digest_all([pointer, &*value])
            }
            None => Digest::default(),
        };
        let mut labels = 0;
        if unit.key.is_some() || !unit.headers.is_empty() {
            let mut headers: Vec<_> = (unit.headers.iter())
                .map(|(name, value)| (name, value.to_text()))
                .collect();
            headers.sort();
            let texts = headers.iter().flat_map(|(name, value)| [*name, &**value]);
            labels = digest_all(texts.chain(unit.key.as_deref()))[0];
        }
        let body = digest(&unit.body);
        Ok(Self { body, labels, id })
    }

    pub fn content(&self) -> (Digest, u64) {
        (self.body, self.labels)
    }
}

pub(super) fn digest(bytes: &[u8]) -> Digest {
    halve(Sha256::new_with_prefix(bytes))
}

pub(super) fn digest_all(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let mut hasher = Sha256::new();
    for piece in pieces {
        hasher.update((piece.as_ref().len() as u64).to_le_bytes());
        hasher.update(piece);
    }
    halve(hasher)
}

fn halve(hasher: Sha256) -> Digest {
    let whole = hasher.finalize();
    let (words, _) = whole.as_chunks();
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])]
}

/// A number is taken as it is written, since two long ones may parse to one float.
fn find(body: &[u8], pointer: &str) -> Option<String> {
    let mut json: &RawValue = serde_json::from_slice(body).ok()?;
    for step in pointer.split('/').skip(1) {
        json = if json.get().starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json.get()).ok()?;
            items.get(step.parse::<usize>().ok()?)?
        } else {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
            members.get(&step.replace("~1", "/").replace("~0", "~"))?
        };
    }
    match json.get() {
        "null" | "\"\"" => None,
        text => Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())),
    }
}
