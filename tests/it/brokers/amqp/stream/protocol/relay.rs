//! Relays before a port of the broker: one that may change frames, and one that adds TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// Returns the port through which `port` is reached. `visit` gets each frame, in either direction,
/// with its connection's number and its key. The frame begins with its size.
pub async fn relay(
    port: u16,
    visit: impl Fn(usize, u16, &mut [u8]) + Clone + Send + Sync + 'static,
) -> u16 {
    serve(port, move |number, mut client, mut server| {
        let visit = visit.clone();
        async move {
            let visit = |key, frame: &mut [u8]| visit(number, key, frame);
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            tokio::select! {
                ended = pass_on(from_client, to_server, &visit) => ended,
                ended = pass_on(from_server, to_client, &visit) => ended,
            }
        }
    })
    .await
}

async fn pass_on(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    visit: &impl Fn(u16, &mut [u8]),
) -> io::Result<()> {
    loop {
        let size = from.read_u32().await?;
        let mut frame = size.to_be_bytes().to_vec();
        frame.resize(4 + size as usize, 0);
        from.read_exact(&mut frame[4..]).await?;
        visit(u16::from_be_bytes([frame[4], frame[5]]), &mut frame);
        to.write_all(&frame).await?;
    }
}

/// Returns a port on which `port` is reached with TLS, and adds its certificate to the file `ca`.
pub async fn with_tls(port: u16, ca: &Path) -> u16 {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    (params.distinguished_name).push(rcgen::DnType::CommonName, port.to_string());
    let certificate = params.self_signed(&key).unwrap();
    let earlier = std::fs::read_to_string(ca).unwrap_or_default();
    std::fs::write(ca, earlier + &certificate.pem()).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    serve(port, move |_, client, mut server| {
        let accepted = acceptor.accept(client);
        async move {
            let mut client = accepted.await?;
            let copied = tokio::io::copy_bidirectional(&mut client, &mut server);
            copied.await.map(drop)
        }
    })
    .await
}

async fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    port: u16,
    join: impl Fn(usize, TcpStream, TcpStream) -> F + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        for number in 0.. {
            let (client, _) = listener.accept().await.unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client.set_nodelay(true).unwrap();
            server.set_nodelay(true).unwrap();
            tokio::spawn(join(number, client, server));
        }
    });
    own_port
}
