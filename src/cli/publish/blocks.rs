//! Reads input on a thread of its own, a bounded distance ahead, and hands on
//! whatever has arrived. Text that opens with a UTF-16 mark comes out as UTF-8.

use std::io::{self, Read};
use std::thread;

use encoding_rs_io::DecodeReaderBytes;
use tokio::sync::mpsc;

/// What one read of a full pipe gives.
const BLOCK: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 16;

/// The result of one read.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub was_utf16: bool,
}

/// Closed at the end of the input, or after an error.
pub(super) type Blocks = mpsc::Receiver<io::Result<Block>>;

/// Starts reading. Only `text` is ever decoded.
pub(super) fn read(input: impl Read + Send + 'static, text: bool) -> io::Result<Blocks> {
    let (sender, blocks) = mpsc::channel(BLOCKS_AHEAD);
    thread::Builder::new().name("input".into()).spawn(move || {
        if let Err(error) = pump(input, text, &sender) {
            let _ = sender.blocking_send(Err(error));
        }
    })?;
    Ok(blocks)
}

fn pump(
    mut input: impl Read,
    text: bool,
    sender: &mpsc::Sender<io::Result<Block>>,
) -> io::Result<()> {
    // No line that is worth sending is shorter than two bytes, so this delays none.
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start)?;
    let was_utf16 = text && matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]);
    let mut input: Box<dyn Read> = if start.len() < 2 {
        // A terminal would wait for a second Ctrl-D if it were read again.
        Box::new(&start[..])
    } else if was_utf16 {
        Box::new(DecodeReaderBytes::new(start.chain(input)))
    } else {
        Box::new(start.chain(input))
    };
    let mut buffer = vec![0; BLOCK];
    loop {
        let bytes = match input.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => buffer[..length].to_vec(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        if sender
            .blocking_send(Ok(Block { bytes, was_utf16 }))
            .is_err()
        {
            return Ok(());
        }
    }
}
