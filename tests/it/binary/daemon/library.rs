//! `feedmill::Daemon` in a program of the user's, and the supervision that it shares with `run`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use feedmill::handler::HandlerError;
use feedmill::{
    Answer, Batch, CancellationToken, Config, Daemon, Handler, Outcome, StartError, async_trait,
};

use super::{copying, publish};
use crate::support::{Project, until, within};

/// Counts its calls, and refuses to start if it is `broken`.
#[derive(Clone, Default)]
struct Counting {
    broken: bool,
    units: Arc<AtomicUsize>,
    starts: Arc<AtomicUsize>,
    stops: Arc<AtomicUsize>,
}

#[async_trait]
impl Handler for Counting {
    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.starts.fetch_add(1, SeqCst);
        if self.broken {
            Err(HandlerError::Fatal("no licence".into()))
        } else {
            Ok(())
        }
    }

    async fn handle(&self, batch: &Batch) -> Answer {
        self.units.fetch_add(batch.units.len(), SeqCst);
        Answer::Done
    }

    async fn stop(&self) {
        self.stops.fetch_add(1, SeqCst);
    }
}

/// The pipeline `a` has the Rust handler `count`, and `b` copies to a file.
fn project(every_pipeline: &str) -> (Project, Config) {
    let rust = copying("a").replace(
        "kind = 'file', path = 'a.txt'",
        "kind = 'rust', name = 'count'",
    );
    let project = Project::new(&format!(
        "state_dir = 'state'\n{rust}{every_pipeline}\n{}{every_pipeline}",
        copying("b")
    ));
    let config = Config::load(project.path("feedmill.toml")).unwrap();
    (project, config)
}

async fn outcomes(config: Config, handler: Counting) -> Vec<Outcome> {
    let run = Daemon::new(config)
        .handler("count", handler)
        .run(CancellationToken::new());
    within("the end", run)
        .await
        .unwrap()
        .iter()
        .map(|report| report.outcome)
        .collect()
}

#[tokio::test]
async fn a_registered_handler_gets_its_units_until_the_stop() {
    let (project, config) = project("");
    let (handler, stop) = (Counting::default(), CancellationToken::new());
    let daemon = tokio::spawn(
        Daemon::new(config)
            .handler("count", handler.clone())
            .run(stop.clone()),
    );
    publish(&project, "a", "x\ny").await;
    until("both units", || handler.units.load(SeqCst) == 2).await;
    stop.cancel();
    let reports = within("the stop", daemon).await.unwrap().unwrap();
    let ends: Vec<_> = reports
        .iter()
        .map(|it| (&*it.name, it.outcome, it.handled))
        .collect();
    assert_eq!(
        ends,
        [("a", Outcome::Stopped, 2), ("b", Outcome::Stopped, 0)]
    );
}

#[tokio::test]
async fn a_handler_that_two_pipelines_name_is_stopped_once_both_have_ended() {
    // The job `b` reads the dead letters of `a`, so it is still running when `a` ends.
    let project = Project::new(
        "state_dir = 'state'\nfeeds.a.kind = 'local'
         [pipelines.a]\nfeed = 'a'\nend.when = 'sealed'\nhandler = { kind = 'rust', name = 'count' }
         [pipelines.b]\nfeed = 'a-dead'\nend.when = 'sealed'\nhandler = { kind = 'rust', name = 'count' }",
    );
    let handler = Counting::default();
    let config = Config::load(project.path("feedmill.toml")).unwrap();
    let run = tokio::spawn(outcomes(config, handler.clone()));
    until("both starts", || handler.starts.load(SeqCst) == 2).await;
    publish(&project, "a", "x").await;
    project.run(&["seal", "a-dead"]).await.exited(0);
    assert_eq!(run.await.unwrap(), [Outcome::Completed; 2]);
    assert_eq!(handler.stops.load(SeqCst), 1);
}

#[tokio::test]
async fn a_handler_that_is_not_registered_is_a_config_error() {
    let (_project, config) = project("");
    let daemon = Daemon::new(config).handler("cuont", Counting::default());
    let error = daemon.run(CancellationToken::new()).await.unwrap_err();
    assert!(
        matches!(error, StartError::Config(_)) && error.to_string().contains("`cuont`"),
        "{error}"
    );
}

#[tokio::test]
async fn a_fatal_error_at_start_up_ends_a_daemon_but_not_the_other_jobs() {
    let broken = Counting {
        broken: true,
        ..Counting::default()
    };
    let (_daemon, config) = project("");
    assert_eq!(
        outcomes(config, broken.clone()).await,
        [Outcome::Failed, Outcome::Stopped]
    );
    let (_jobs, config) = project("end.when = 'empty'");
    assert_eq!(
        outcomes(config, broken).await,
        [Outcome::Failed, Outcome::Completed]
    );
}
