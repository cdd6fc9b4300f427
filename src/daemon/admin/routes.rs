//! What each path answers.

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use prometheus_client::encoding::prometheus_text;
use serde_json::json;
use url::form_urlencoded;

use super::metrics;
use crate::daemon::partition_status::PartitionStatus;
use crate::daemon::registry::{StatusRegistry, View, views};

const TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn respond(request: Request<()>, registry: &StatusRegistry) -> Response<String> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into());
        refusal
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        "/healthz" => probe(registry, |view| view.is_wedged().then(|| "wedged".into())),
        "/readyz" => probe(registry, |view| (!view.is_ready()).then(|| describe(view))),
        "/status" => response(StatusCode::OK, "application/json", status(registry)),
        "/metrics" => response(
            StatusCode::OK,
            prometheus_text::CONTENT_TYPE,
            metrics::render(registry),
        ),
        path => match path
            .strip_prefix("/pipelines/")
            .and_then(|it| it.strip_suffix("/held"))
        {
            Some(name) => held(registry, name, request.uri().query().unwrap_or_default()).await,
            None => {
                let advice = "try /healthz, /readyz, /status, /metrics or /pipelines/NAME/held\n";
                response(StatusCode::NOT_FOUND, TEXT, advice.into())
            }
        },
    }
}

async fn held(registry: &StatusRegistry, name: &str, query: &str) -> Response<String> {
    let entries = registry.borrow().clone();
    let Some(entry) = entries.iter().find(|entry| *entry.name == *name) else {
        let names: Vec<_> = entries.iter().map(|entry| &*entry.name).collect();
        let advice = format!("no pipeline has that name; try {}\n", names.join(", "));
        return response(StatusCode::NOT_FOUND, TEXT, advice);
    };
    let id = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "id");
    let inventory = entry.monitor.inventory(id.map(|(_, id)| id.into_owned()));
    let page = format!("{:#}\n", json!(inventory.await));
    response(StatusCode::OK, "application/json", page)
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// 200, or 503 with a line for each pipeline that has a `fault`.
fn probe(registry: &StatusRegistry, fault: impl Fn(&View) -> Option<String>) -> Response<String> {
    let faults: String = views(registry)
        .iter()
        .filter_map(|(entry, view)| Some(format!("{}: {}\n", entry.name, fault(view)?)))
        .collect();
    if faults.is_empty() {
        response(StatusCode::OK, TEXT, "ok\n".into())
    } else {
        response(StatusCode::SERVICE_UNAVAILABLE, TEXT, faults)
    }
}

fn describe(view: &View) -> String {
    match view.trouble() {
        _ if view.is_wedged() => "wedged".into(),
        Some(trouble) => format!(
            "{}: {}",
            view.state(),
            trouble.replace(char::is_control, " ")
        ),
        None => view.state().into(),
    }
}

fn status(registry: &StatusRegistry) -> String {
    let views = views(registry);
    let pipelines = views.iter().map(|(entry, view)| {
        let View { status, details } = view;
        let mut pipeline = json!({
            "name": &*entry.name,
            "feed": details.feed,
            "job": details.job,
            "state": view.state(),
            "ready": view.is_ready(),
            "trouble": view.trouble(),
            "received": status.totals.received,
            "handled": status.totals.handled,
            "retried": status.totals.retried,
            "dead_lettered": status.totals.dead_lettered,
            "filtered": status.totals.filtered,
            "duplicate": status.totals.duplicate,
            "results": status.totals.results,
            "held_units": status.held_units,
            "held_bytes": status.held_bytes,
            "running": status.running,
            "concurrency": status.concurrency,
            "lag_seconds": status.lag.as_secs_f64(),
            "backlog": details.backlog.as_ref().map(|depth| depth.total()),
            "parked": status.parked.map(|counts| counts.units),
            "position": details.backlog.as_ref().and_then(|depth| depth.position),
            "dead_letters": details.dead_letters,
            "reconnects": status.totals.reconnects,
            "restarts": details.restarts,
        });
        let partitions = details.backlog.as_ref().map(PartitionStatus::all);
        if status.partitions.is_some() || partitions.as_ref().is_some_and(|all| !all.is_empty()) {
            pipeline["owned_partitions"] = json!(status.partitions.unwrap_or(0));
            pipeline["partitions"] = json!(partitions);
        }
        pipeline
    });
    let status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "healthy": views.iter().all(|(_, view)| !view.is_wedged()),
        "ready": views.iter().all(|(_, view)| view.is_ready()),
        "pipelines": pipelines.collect::<Vec<_>>(),
    });
    format!("{status:#}\n")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::sync::watch;
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::daemon::registry::Entry;
    use crate::pipeline::monitor::State;

    #[test]
    fn a_blocked_pipeline_is_healthy_and_not_ready_and_says_why() {
        let entry = Arc::new(Entry::new(&"load".into()));
        entry.monitor.status.send_modify(|status| {
            (status.state, status.trouble) = (State::Blocked, Some("`hold` is full".into()));
        });
        let registry = watch::channel(vec![entry]).1;
        let get = |path| {
            respond(Request::get(path).body(()).unwrap(), &registry)
                .now_or_never()
                .unwrap()
        };
        assert_eq!(get("/healthz").status(), 200);
        assert_eq!(get("/readyz").status(), 503);
        assert_eq!(get("/readyz").body(), "load: blocked: `hold` is full\n");
        assert!(get("/metrics").body().contains(r#"state="blocked"} 1"#));
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_stops_turning_is_neither_healthy_nor_ready() {
        let entry = Arc::new(Entry::new(&"load".into()));
        entry.monitor.status.send_modify(|status| {
            (status.state, status.turned) = (State::Active, Some(Instant::now()));
        });
        let registry = watch::channel(vec![entry]).1;
        let get = |path| {
            respond(Request::get(path).body(()).unwrap(), &registry)
                .now_or_never()
                .unwrap()
        };
        for path in ["/healthz", "/readyz"] {
            assert_eq!(get(path).status(), 200);
        }
        advance(Duration::from_secs(21)).await;
        for path in ["/healthz", "/readyz"] {
            assert_eq!(get(path).status(), 503);
            assert_eq!(get(path).body(), "load: wedged\n");
        }
    }
}
