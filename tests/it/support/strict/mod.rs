//! A proxy that makes moto as strict as AWS, and as unreliable as a test asks.
//!
//! A request that breaks one of AWS's limits is refused, and fails the test.

mod limits;
mod messages;
pub mod moto;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use messages::Messages;
use moto::Reply;

pub const RECEIVE: &str = "ReceiveMessage";
pub const SEND: &str = "SendMessageBatch";
pub const DELETE: &str = "DeleteMessageBatch";
pub const HIDE: &str = "ChangeMessageVisibilityBatch";
pub const ATTRIBUTES: &str = "GetQueueAttributes";
/// Stands for every action.
pub const ANY: &str = "";

const COUNTS: [&str; 3] = [
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesDelayed",
    "ApproximateNumberOfMessagesNotVisible",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call fails with this status and code.
    Refuse(u16, &'static str),
    /// The call is accepted and never answered.
    Silence,
    /// The call takes effect, and its caller is told that it failed.
    LoseAnswer,
    /// The first entry of a batch, and every second one after it, fails on SQS's side.
    FailEntries,
    /// Those entries are refused for a stale receipt.
    StaleReceipts,
    /// A receive also delivers a message that is in flight, under a new receipt.
    Duplicate,
}

pub const THROTTLE: Fault = Fault::Refuse(403, "RequestThrottled");

#[derive(Clone, Copy)]
pub enum When {
    Next(usize),
    Always,
    OneIn(u32),
}

pub struct Strict {
    url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    faults: Vec<(&'static str, Fault, When)>,
    calls: Vec<(String, Value)>,
    /// The credential scope of each request: `KEY/DATE/REGION/sqs/aws4_request`.
    scopes: Vec<String>,
    /// Access keys, and the code with which each is refused.
    revoked: HashMap<String, &'static str>,
    rewrites: Vec<(&'static str, &'static [u8])>,
    violations: Vec<String>,
    messages: Messages,
    lag: Duration,
    /// What each read of a queue's attributes really found.
    readings: Vec<(Instant, Value, Value)>,
    polls: usize,
    most_polls: usize,
    fruitful_polls: usize,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Strict {
    pub fn start() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let server = tokio::spawn(serve(listener, Arc::clone(&state)));
        Self {
            url,
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn inject(&self, action: &'static str, fault: Fault, when: When) {
        self.state().faults.push((action, fault, when));
    }

    /// Refuses from now on every request that this access key has signed.
    pub fn revoke(&self, key: &str, code: &'static str) {
        self.state().revoked.insert(key.into(), code);
    }

    /// The access key and the region with which the last request was signed.
    pub fn last_signature(&self) -> (String, String) {
        let state = self.state();
        let scope: Vec<_> = state.scopes.last().unwrap().split('/').collect();
        (scope[0].into(), scope[2].into())
    }

    /// Replaces text in every answer with bytes that need not be JSON.
    pub fn rewrite(&self, text: &'static str, with: &'static [u8]) {
        self.state().rewrites.push((text, with));
    }

    pub fn heal(&self) {
        self.state().faults.clear();
    }

    /// Reports each queue's counts as they were this long ago, and as zero before that.
    pub fn lag(&self, lag: Duration) {
        self.state().lag = lag;
    }

    /// Makes the messages in flight count as received this much earlier.
    pub fn age(&self, by: Duration) {
        self.state().messages.age(by);
    }

    /// The requests so far for this action.
    pub fn calls(&self, action: &str) -> Vec<Value> {
        let state = self.state();
        let calls = state
            .calls
            .iter()
            .filter(|(name, _)| action == ANY || name == action);
        calls.map(|(_, request)| request.clone()).collect()
    }

    /// The most receives that were open at once since this was last asked.
    pub fn most_polls(&self) -> usize {
        let state = &mut *self.state();
        std::mem::replace(&mut state.most_polls, state.polls)
    }

    /// How many receives have brought a message.
    pub fn fruitful_polls(&self) -> usize {
        self.state().fruitful_polls
    }

    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.state().violations)
    }
}

impl Drop for Strict {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(
                self.take_violations(),
                [""; 0],
                "AWS would have refused these"
            );
        }
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let state = Arc::clone(&state);
        let service = service_fn(move |request| respond(Arc::clone(&state), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let target = request.headers()["x-amz-target"].to_str().unwrap();
    let action = target.trim_start_matches("AmazonSQS.").to_owned();
    let authorization = request.headers()["authorization"].to_str().unwrap();
    let scope = authorization.split(['=', ',']).nth(1).unwrap().to_owned();
    let (refusal, rewrites) = {
        let mut state = state.lock().unwrap();
        let refusal = state.revoked.get(scope.split('/').next().unwrap()).copied();
        state.scopes.push(scope);
        (refusal, state.rewrites.clone())
    };
    let reply = match request.collect().await {
        Ok(_) if let Some(code) = refusal => Reply::error(403, code, "revoked"),
        Ok(body) => {
            let request = serde_json::from_slice(&body.to_bytes()).unwrap();
            // A call goes on after its caller has hung up, as on AWS.
            tokio::spawn(answer(state, action, request)).await.unwrap()
        }
        Err(_) => Reply::error(400, "RequestTimeout", "the request was cut off"),
    };
    let response = Response::builder()
        .status(reply.status)
        .header("content-type", moto::JSON);
    let mut body = reply.body.to_string().into_bytes();
    for (text, with) in rewrites {
        while let Some(at) = memchr::memmem::find(&body, text.as_bytes()) {
            body = [&body[..at], with, &body[at + text.len()..]].concat();
        }
    }
    Ok(response.body(body.into()).unwrap())
}

async fn answer(shared: Arc<Mutex<State>>, action: String, mut request: Value) -> Reply {
    let state = || shared.lock().unwrap();
    state().calls.push((action.clone(), request.clone()));
    if let Err(why) = limits::check(&action, &request) {
        state().violations.push(format!("{action}: {why}"));
        return Reply::error(400, "InvalidParameterValue", why);
    }
    let fault = state().draw(&action);
    match fault {
        Some(Fault::Refuse(status, code)) => return Reply::error(status, code, "injected"),
        Some(Fault::Silence) => return std::future::pending().await,
        _ => {}
    }
    let reply = if action == RECEIVE {
        receive(&shared, request, fault == Some(Fault::Duplicate)).await
    } else if request["Entries"].is_array() {
        let mut answered = state().messages.screen(&action, &mut request, fault);
        if request["Entries"] != json!([]) {
            // moto rebuilds its list of messages without a lock, so changes must not overlap.
            let turn = Arc::clone(&state().turn);
            let _turn = turn.lock().await;
            let reply = moto::call(&action, &request).await;
            if reply.status != 200 {
                return reply;
            }
            for list in ["Successful", "Failed"] {
                let entries = reply.body[list].as_array().into_iter().flatten().cloned();
                answered[list].as_array_mut().unwrap().extend(entries);
            }
        }
        Reply {
            status: 200,
            body: answered,
        }
    } else {
        let mut reply = moto::call(&action, &request).await;
        if action == ATTRIBUTES && reply.status == 200 {
            state().delay_counts(&request["QueueUrl"], &mut reply.body["Attributes"]);
        }
        reply
    };
    match fault {
        Some(Fault::LoseAnswer) => Reply::error(500, "InternalError", "injected"),
        _ => reply,
    }
}

async fn receive(shared: &Mutex<State>, mut request: Value, duplicate: bool) -> Reply {
    let most = request["MaxNumberOfMessages"].as_u64().unwrap_or(1);
    let duplicate = duplicate && most > 1;
    request["MaxNumberOfMessages"] = json!(most - u64::from(duplicate));
    {
        let mut state = shared.lock().unwrap();
        state.polls += 1;
        state.most_polls = state.most_polls.max(state.polls);
    }
    let mut reply = moto::call(RECEIVE, &request).await;
    let mut state = shared.lock().unwrap();
    state.polls -= 1;
    state.fruitful_polls += usize::from(reply.body["Messages"][0].is_object());
    if reply.status == 200 {
        state
            .messages
            .deliver(&request["QueueUrl"], &mut reply.body, duplicate);
    }
    reply
}

impl State {
    fn draw(&mut self, action: &str) -> Option<Fault> {
        let mut faults = self
            .faults
            .iter_mut()
            .filter(|(on, ..)| *on == ANY || *on == action);
        faults.find_map(|(_, fault, when)| {
            let strikes = match when {
                When::Next(left) => std::mem::replace(left, left.saturating_sub(1)) > 0,
                When::Always => true,
                When::OneIn(odds) => fastrand::u32(..*odds) == 0,
            };
            strikes.then_some(*fault)
        })
    }

    fn delay_counts(&mut self, queue: &Value, attributes: &mut Value) {
        self.readings
            .push((Instant::now(), queue.clone(), attributes.clone()));
        let mut readings = self.readings.iter();
        let old = readings.rfind(|(at, of, _)| of == queue && at.elapsed() >= self.lag);
        for count in COUNTS {
            attributes[count] = old.map_or(json!("0"), |(.., then)| then[count].clone());
        }
    }
}
