//! Reads a JSON file that names the version of its format.

use serde::de::DeserializeOwned;

/// The error ends a sentence about the file.
pub(super) fn parse<T: DeserializeOwned>(text: &[u8], version: u64) -> Result<T, String> {
    let value: serde_json::Value = serde_json::from_slice(text).map_err(|_| "it is damaged")?;
    match value["version"].as_u64() {
        Some(other) if other != version => Err(format!(
            "it has format version {other}, and this feedmill reads {version}"
        )),
        _ => serde_json::from_value(value).map_err(|_| "it is damaged".into()),
    }
}
