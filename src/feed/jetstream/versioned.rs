//! The JSON that feedmill stores in the server, which begins with its version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fault::{Fault, Result};

const VERSION: u64 = 1;

pub(super) fn write(record: &impl Serialize) -> Result<String> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        record: T,
    }
    let version = VERSION;
    serde_json::to_string(&Versioned { version, record }).map_err(Fault::fatal)
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> std::result::Result<T, String> {
    #[derive(Deserialize)]
    struct Head {
        version: Option<u64>,
    }
    let explain = |error: serde_json::Error| error.to_string();
    let head: Head = serde_json::from_slice(json).map_err(explain)?;
    match head.version {
        None | Some(VERSION) => serde_json::from_slice(json).map_err(explain),
        Some(other) => Err(format!(
            "it is of version {other}, and this feedmill reads only version {VERSION}"
        )),
    }
}
