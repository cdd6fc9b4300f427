//! A handler that has not done its work acknowledges nothing.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::job::Job;
use crate::support::{Kind, bodies};

pub async fn a_full_disk_acknowledges_nothing(kind: Kind) {
    let keys = "handler = { kind = 'file', path = 'handled' }
        retry = { attempts = 1, backoff = '100ms' }
        breaker.fail_after = '1s'";
    let job = Job::new(kind, keys).await;
    let bodies = bodies(25);
    job.fill(&bodies).await;
    let output = job.project.path("handled");
    std::os::unix::fs::symlink("/dev/full", &output).unwrap();
    let run = job.run().await.exited(1);
    assert!(run.stderr.contains("No space left"), "{}", run.stderr);

    std::fs::remove_file(output).unwrap();
    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies);
}

pub async fn a_redirect_or_an_http_error_is_never_a_success(kind: Kind) {
    const STATUSES: [u16; 5] = [302, 403, 404, 500, 200];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let seen = Arc::clone(&requests);
    let service = service_fn(move |request: Request<Incoming>| {
        let seen = Arc::clone(&seen);
        async move {
            let path = request.uri().to_string();
            let body = request.collect().await.unwrap().to_bytes();
            let mut seen = seen.lock().unwrap();
            let response = Response::builder()
                .status(STATUSES[seen.len().min(STATUSES.len() - 1)])
                .header("location", "/elsewhere");
            seen.push(format!("{path} {}", String::from_utf8_lossy(&body)));
            Ok::<_, Infallible>(response.body(Empty::<Bytes>::new()).unwrap())
        }
    });
    let _server = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = TokioIo::new(stream);
            tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
        }
    }));

    let keys = format!(
        "handler = {{ kind = 'http', url = 'http://{address}/units' }}
        batch.size = 1\nretry.backoff = '20ms'"
    );
    let job = Job::new(kind, &keys).await;
    job.fill(&bodies(1)).await;
    job.run().await.exited(0);
    assert_eq!(
        *requests.lock().unwrap(),
        STATUSES.map(|_| "/units unit-0000")
    );
}
