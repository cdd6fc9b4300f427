//! `feedmill health`: asks a running daemon's admin endpoint, for images that have no curl.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::print::print;
use super::{Exit, Failure, Global};

const TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_ANSWER: usize = 1 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Ask whether every pipeline is consuming, not only whether the process is alive
    #[arg(long)]
    ready: bool,
    /// Ask this address, and read no config [default: the config's admin.listen]
    #[arg(long, value_name = "IP:PORT")]
    address: Option<SocketAddr>,
    /// Succeed if the config has no admin endpoint to ask
    #[arg(long)]
    if_enabled: bool,
}

impl Args {
    /// A container engine understands only 0 and 1, so a wrong config is 1 here.
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let address = match self.address {
            Some(address) => Some(address),
            None => global.read().map_err(Failure::failed)?.admin,
        };
        let Some(address) = address.map(reachable) else {
            let message = "the config has no `[admin] listen` to ask";
            return if self.if_enabled {
                print(message).map(|()| Exit::Success)
            } else {
                Err(Failure::failed(message))
            };
        };
        let path = if self.ready { "/readyz" } else { "/healthz" };
        let answer = tokio::time::timeout(TIMEOUT, get(address, path)).await;
        let (status, text) = answer
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|error| {
                Failure::failed(format!("no answer from http://{address}{path}: {error}"))
            })?;
        // The verdict is the exit code, whether or not anyone reads the text.
        let _ = print(text.trim_end());
        Ok(if status == StatusCode::OK {
            Exit::Success
        } else {
            Exit::Failed
        })
    }
}

/// A daemon that listens on every interface is asked on loopback.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

async fn get(
    address: SocketAddr,
    path: &str,
) -> Result<(StatusCode, String), Box<dyn Error + Send + Sync>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, address.to_string());
    let (head, body) = sender
        .send_request(request.body(String::new())?)
        .await?
        .into_parts();
    let body = Limited::new(body, LONGEST_ANSWER)
        .collect()
        .await?
        .to_bytes();
    Ok((head.status, String::from_utf8_lossy(&body).into_owned()))
}
