//! A lapin connection that reads through the frame checks.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use lapin::tcp::RustlsConnector;
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, ConnectionProperties};

use super::frames::{Frames, Shared};
use super::reactor::TransportReactor;
use super::transport::Transport;

/// How long the broker gets to answer a close.
const CLOSE: Duration = Duration::from_secs(2);

pub(in super::super) struct Wire {
    connection: lapin::Connection,
    socket: Socket,
    shared: Arc<Shared>,
}

impl Wire {
    /// Connects to the first address that answers. `tls` comes with the server's name.
    pub async fn open(
        uri: AMQPUri,
        addresses: Vec<SocketAddr>,
        tls: Option<(RustlsConnector, String)>,
        properties: ConnectionProperties,
    ) -> lapin::Result<Self> {
        let (socket, shared) = (Socket(Arc::default()), Arc::<Shared>::default());
        let (handle, for_frames, tokio) =
            (Arc::clone(&socket.0), Arc::clone(&shared), Tokio::current());
        let runtime = Runtime::new(RuntimeParts::new(
            tokio.clone(),
            TransportReactor::new(tokio.clone()),
        ));
        let connect = async move |_, _| {
            let mut stream = AsyncTcpStream::connect(&tokio, addresses.clone()).await?;
            if let AsyncTcpStream::Plain(plain) = &stream {
                _ = handle.set(plain.get_ref().as_fd().try_clone_to_owned()?.into());
            }
            if let Some((connector, host)) = &tls {
                stream = stream.into_rustls(connector, host).await?;
            }
            let frames = Frames::new(Arc::clone(&for_frames));
            Ok(AsyncTcpStream::Plain(Transport::new(stream, frames)))
        };
        let connection = lapin::Connection::connector(uri, runtime, connect, properties).await?;
        _ = shared
            .frame_max
            .set(connection.configuration().frame_max() as usize);
        Ok(Self {
            connection,
            socket,
            shared,
        })
    }

    pub fn connection(&self) -> &lapin::Connection {
        &self.connection
    }

    pub fn version(&self) -> (u32, u32) {
        self.shared.version.get().copied().unwrap_or_default()
    }

    pub fn is_mid_message(&self) -> bool {
        self.shared.is_mid_message.load(Ordering::Relaxed)
    }

    pub async fn close(&self) {
        _ = tokio::time::timeout(CLOSE, self.connection.close(200, "OK".into())).await;
        self.socket.shut_down();
    }
}

/// A second handle on the socket. lapin waits for ever to close a connection
/// that is silent or blocked, while the broker keeps its deliveries and locks.
struct Socket(Arc<OnceLock<TcpStream>>);

impl Socket {
    fn shut_down(&self) {
        if let Some(socket) = self.0.get() {
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shut_down();
    }
}
