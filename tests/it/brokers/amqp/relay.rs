//! A relay that shows a test each frame on its way from the broker.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Returns the URL through which the broker at `url` is reached. `visit` may change a frame.
pub async fn relay(url: &str, visit: impl Fn(&mut [u8]) + Clone + Send + Sync + 'static) -> String {
    let mut url = url::Url::parse(url).unwrap();
    let server = url.socket_addrs(|| Some(5672)).unwrap()[0];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port()))
        .unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(pass_on(client, server, visit.clone()));
        }
    });
    url.into()
}

async fn pass_on(
    mut client: TcpStream,
    server: SocketAddr,
    visit: impl Fn(&mut [u8]),
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let frames = async {
        loop {
            let mut frame = vec![0; 7];
            from_server.read_exact(&mut frame).await?;
            let payload = u32::from_be_bytes(frame[3..7].try_into().unwrap());
            frame.resize(8 + payload as usize, 0);
            from_server.read_exact(&mut frame[7..]).await?;
            visit(&mut frame);
            to_client.write_all(&frame).await?;
        }
    };
    tokio::select! {
        ended = frames => ended,
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
    }
}
