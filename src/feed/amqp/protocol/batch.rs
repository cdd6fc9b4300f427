//! Unpacks a sub-entry batch: messages that a producer sent as one entry, perhaps compressed.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::chunk::BatchHeader;
use super::fields::Fields;

/// The most that one batch may unpack to. A client's batch fits a frame of 1 MiB when packed.
pub(super) const MAX_UNPACKED: usize = 64 << 20;

pub(super) enum BatchError {
    /// No reader could make messages of it.
    Damaged(&'static str),
    /// It may well hold messages, so it must not be passed over.
    Unsupported(String),
}

/// The batch's messages, each after its length. `None` means that `content` is just that already.
pub(super) fn unpack(header: BatchHeader, content: &[u8]) -> Result<Option<Vec<u8>>, BatchError> {
    let unsupported = |name: &str| {
        Err(BatchError::Unsupported(format!(
            "is compressed with {name}, and feedmill reads only gzip and zstd"
        )))
    };
    let unpacked = match header.codec {
        0 => None,
        1 => Some(inflate(header, Ok(MultiGzDecoder::new(content)))?),
        2 => return unsupported("snappy"),
        3 => return unsupported("lz4"),
        4 => Some(inflate(header, zstd::Decoder::with_buffer(content))?),
        other => return unsupported(&format!("codec {other}")),
    };
    let mut messages = Fields::new(unpacked.as_deref().unwrap_or(content));
    if (0..header.records).all(|_| messages.long().is_some()) && messages.rest().is_empty() {
        return Ok(unpacked);
    }
    Err(BatchError::Damaged(
        "does not hold as many messages as it says",
    ))
}

fn inflate(header: BatchHeader, decoder: io::Result<impl Read>) -> Result<Vec<u8>, BatchError> {
    let too_large = || {
        let limit = MAX_UNPACKED >> 20;
        BatchError::Unsupported(format!("unpacks to more than the limit of {limit} MiB"))
    };
    if header.unpacked_size > MAX_UNPACKED {
        return Err(too_large());
    }
    // The stated size is only a hint, so the limit is applied to what really comes out.
    let mut unpacked = Vec::with_capacity(header.unpacked_size);
    decoder
        .and_then(|it| it.take(MAX_UNPACKED as u64 + 1).read_to_end(&mut unpacked))
        .map_err(|_| BatchError::Damaged("cannot be decompressed"))?;
    if unpacked.len() > MAX_UNPACKED {
        return Err(too_large());
    }
    unpacked.shrink_to_fit();
    Ok(unpacked)
}
