//! A TCP proxy that breaks on demand. It has a thread of its own, so a test may block.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use url::Url;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
});

/// Connections are numbered from 0 as they are accepted.
#[derive(Clone, Copy, Default)]
struct Faults {
    silent: bool,
    delay: Duration,
    cut_below: usize,
    stranded_below: usize,
}

#[derive(Default)]
struct Shared {
    accepted: AtomicUsize,
    from_server: AtomicUsize,
    faults: watch::Sender<Faults>,
}

/// One of the server's ports, and the proxy's port that leads to it.
struct Route {
    target: String,
    port: u16,
    listener: Mutex<Option<TcpListener>>,
}

/// Stands between a client and one server. Dropping it closes everything.
pub struct Proxy {
    url: Url,
    routes: Vec<Arc<Route>>,
    /// Keeps the ports ours while nothing listens on them.
    _reserved: Vec<TcpSocket>,
    shared: Arc<Shared>,
}

impl Proxy {
    /// A proxy to the host and port of `url`.
    pub fn to(url: &str) -> Self {
        Self::with_stream_port(url, None)
    }

    /// A proxy to `url` and to another port of its host. Each fault strikes both, and each count has both.
    pub fn with_stream_port(url: &str, stream_port: Option<u16>) -> Self {
        let mut url = Url::parse(url).unwrap();
        let port = url.port_or_known_default().expect("a port in the URL");
        let route = |port| Route {
            target: format!("{}:{port}", url.host_str().unwrap()),
            port: free_port(),
            listener: Mutex::default(),
        };
        let ports = [port].into_iter().chain(stream_port);
        let routes: Vec<_> = ports.map(route).map(Arc::new).collect();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(routes[0].port)).unwrap();
        let proxy = Self {
            url,
            _reserved: routes.iter().map(|route| bind(route.port)).collect(),
            routes,
            shared: Arc::default(),
        };
        proxy.restore();
        proxy
    }

    /// The server's URL, with the proxy's address in it.
    pub fn url(&self) -> String {
        let url = self.url.as_str();
        url.strip_suffix('/').unwrap_or(url).to_owned()
    }

    /// The proxy's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.routes[0].port
    }

    /// The proxy's port that leads to the server's stream port, if it was given one.
    pub fn stream_port(&self) -> Option<u16> {
        self.routes.get(1).map(|route| route.port)
    }

    /// How many connections it has ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::SeqCst)
    }

    /// How many bytes it has ever passed from the server to its clients.
    pub fn bytes_from_server(&self) -> usize {
        self.shared.from_server.load(Ordering::SeqCst)
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.cut_below = self.connections());
    }

    /// Closes the open connections and refuses new ones, like a server that is down.
    pub fn refuse(&self) {
        for route in &self.routes {
            route.listener.lock().unwrap().take();
        }
        self.cut();
    }

    /// Passes nothing on, not even a close. New connections are accepted and never answered.
    pub fn silence(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.silent = true);
    }

    /// Holds each read back for this long, in both directions.
    pub fn delay(&self, delay: Duration) {
        self.shared
            .faults
            .send_modify(|faults| faults.delay = delay);
    }

    /// Silences the open connections for good, like a firewall that forgot them. New ones work.
    pub fn strand(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.stranded_below = self.connections());
    }

    /// Ends [`refuse`](Self::refuse) and [`silence`](Self::silence). What was held back is delivered.
    pub fn restore(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.silent = false);
        for route in &self.routes {
            let mut listener = route.listener.lock().unwrap();
            if listener.is_none() {
                let _context = RUNTIME.enter();
                *listener = Some(bind(route.port).listen(1024).unwrap());
                RUNTIME.spawn(accept(Arc::clone(&self.shared), Arc::clone(route)));
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
    }
}

async fn accept(shared: Arc<Shared>, route: Arc<Route>) {
    // Numbering under the lock means that `refuse` misses no connection.
    let mut next = |context: &mut std::task::Context<'_>| match &*route.listener.lock().unwrap() {
        Some(listener) => listener.poll_accept(context).map(|accepted| {
            let (client, _) = accepted.expect("the proxy accepts");
            Some((client, shared.accepted.fetch_add(1, Ordering::SeqCst)))
        }),
        None => Poll::Ready(None),
    };
    while let Some((client, number)) = poll_fn(&mut next).await {
        let (shared, target) = (Arc::clone(&shared), route.target.clone());
        tokio::spawn(async move {
            let mut faults = shared.faults.subscribe();
            tokio::select! {
                biased;
                _ = faults.wait_for(|faults| number < faults.cut_below) => {}
                _ = relay(&shared, number, client, &target) => {}
            }
        });
    }
}

async fn relay(
    shared: &Shared,
    number: usize,
    mut client: TcpStream,
    target: &str,
) -> io::Result<()> {
    open(shared, number).await;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let up = copy(shared, number, from_client, to_server, None);
    let down = copy(
        shared,
        number,
        from_server,
        to_client,
        Some(&shared.from_server),
    );
    tokio::try_join!(up, down).map(drop)
}

async fn copy(
    shared: &Shared,
    number: usize,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    total: Option<&AtomicUsize>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await;
        let delay = shared.faults.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        open(shared, number).await;
        match read? {
            0 => return to.shutdown().await,
            length => {
                to.write_all(&buffer[..length]).await?;
                if let Some(total) = total {
                    total.fetch_add(length, Ordering::SeqCst);
                }
            }
        }
    }
}

/// Waits until this connection may carry data.
async fn open(shared: &Shared, number: usize) {
    let mut faults = shared.faults.subscribe();
    let open = |faults: &Faults| !faults.silent && number >= faults.stranded_below;
    faults
        .wait_for(open)
        .await
        .expect("`shared` holds the sender");
}

fn bind(port: u16) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    // A child between fork and exec may still hold the previous listener.
    socket.set_reuseport(true).unwrap();
    socket
        .bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .unwrap();
    socket
}

/// A loopback port to listen on. It lies below the ephemeral range, so no
/// outgoing connection takes it meanwhile, and no other test is given it.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    loop {
        let port = fastrand::u16(10_000..32_000);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        // The probe never listens, so its copy in a child forked just now is in nobody's way.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if !given.contains(&port) && probe.bind(address).is_ok() {
            given.push(port);
            return port;
        }
    }
}

/// A loopback port that this process holds, and on which every connection is refused.
pub fn closed_port() -> u16 {
    static HELD: LazyLock<TcpSocket> = LazyLock::new(|| {
        let socket = TcpSocket::new_v4().unwrap();
        socket
            .bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))
            .unwrap();
        socket
    });
    HELD.local_addr().unwrap().port()
}

mod tests {
    use super::*;
    use crate::support::{until, within};

    async fn echo_behind_proxy() -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::to(&format!("tcp://{}", listener.local_addr().unwrap()));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut from, mut to) = stream.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
            }
        });
        proxy
    }

    async fn connect(proxy: &Proxy) -> io::Result<TcpStream> {
        TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).await
    }

    async fn echoes(stream: &mut TcpStream) -> bool {
        stream.write_u8(7).await.is_ok() && within("an echo", stream.read_u8()).await.is_ok()
    }

    #[tokio::test]
    async fn a_refusing_proxy_drops_old_connections_and_serves_again_once_restored() {
        let proxy = echo_behind_proxy().await;
        let mut old = connect(&proxy).await.unwrap();
        assert!(echoes(&mut old).await);
        proxy.refuse();
        assert!(!echoes(&mut old).await);
        crate::support::eventually("a refusal", async || connect(&proxy).await.err()).await;
        proxy.restore();
        assert!(echoes(&mut connect(&proxy).await.unwrap()).await);
    }

    #[tokio::test]
    async fn a_stranded_connection_stays_silent_while_new_ones_work() {
        let proxy = echo_behind_proxy().await;
        proxy.silence();
        let mut old = connect(&proxy).await.unwrap();
        old.write_u8(7).await.unwrap();
        until("the accept", || proxy.connections() == 1).await;
        proxy.strand();
        proxy.restore();
        assert!(echoes(&mut connect(&proxy).await.unwrap()).await);
        assert_eq!(
            old.try_read(&mut [0]).unwrap_err().kind(),
            io::ErrorKind::WouldBlock
        );
    }
}
