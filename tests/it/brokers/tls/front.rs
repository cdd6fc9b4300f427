//! Listeners that end TLS in front of a plain server, and a plain HTTP endpoint.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use url::Url;

use crate::support::Project;

/// A private CA. Its listeners last as long as the test's runtime.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `ca.pem`, `client.pem` and `client.key` into the project.
    pub fn new(project: &Project) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "CA");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap());
        let authority = Self(issuer.unwrap());
        let (certificate, key) = authority.issue("client");
        project.write("ca.pem", authority.0.pem());
        project.write("client.pem", certificate.pem());
        project.write("client.key", key.serialize_pem());
        authority
    }

    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    fn acceptor(&self, mutual: bool) -> TlsAcceptor {
        #[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let mut clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        if !mutual {
            clients = clients.allow_unauthenticated();
        }
        let (certificate, key) = self.issue("127.0.0.1");
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(vec![certificate.der().clone()], key);
        Arc::new(config.unwrap()).into()
    }

    /// The URL of a TLS listener for the server at `plain`. A `mutual` one demands a certificate.
    pub async fn front(&self, plain: &str, mutual: bool) -> String {
        let mut url = Url::parse(plain).unwrap();
        let server = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
        let is_nats = url.scheme() == "nats";
        let acceptor = self.acceptor(mutual);
        let port = listen(move |client| relay(client, server.clone(), acceptor.clone(), is_nats));
        url.set_port(Some(port.await)).unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        let secure = url.as_str().replacen("://", "s://", 1);
        secure.replace("natss://", "tls://")
    }
}

async fn relay(
    mut client: TcpStream,
    server: String,
    acceptor: TlsAcceptor,
    is_nats: bool,
) -> io::Result<()> {
    let mut server = BufReader::new(TcpStream::connect(server).await?);
    if is_nats {
        // NATS greets in the clear, and says there that TLS must follow.
        let mut greeting = String::new();
        server.read_line(&mut greeting).await?;
        let greeting = greeting.replacen('{', r#"{"tls_required":true,"#, 1);
        client.write_all(greeting.as_bytes()).await?;
    }
    let mut client = acceptor.accept(client).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// An endpoint that answers 200: its URL, and the bodies that it has had.
pub async fn endpoint() -> (String, Arc<Mutex<Vec<String>>>) {
    let bodies = Arc::<Mutex<Vec<String>>>::default();
    let kept = Arc::clone(&bodies);
    let service = service_fn(move |request: http::Request<Incoming>| {
        let kept = Arc::clone(&kept);
        async move {
            let body = request.collect().await.unwrap().to_bytes();
            let body = String::from_utf8(body.into()).unwrap();
            kept.lock().unwrap().push(body);
            Ok::<_, Infallible>(http::Response::new(String::new()))
        }
    });
    let port = listen(move |client| {
        http1::Builder::new().serve_connection(TokioIo::new(client), service.clone())
    });
    (format!("http://127.0.0.1:{}/", port.await), bodies)
}

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    port
}
