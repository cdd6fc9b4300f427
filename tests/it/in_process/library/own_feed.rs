//! A feed written outside the crate: the spool folder of `examples/custom_feed.rs`.

use std::sync::Arc;
use std::time::Duration;

use feedmill::pipeline::{Retry, Until};
use feedmill::{Outcome, Pipeline, Report, Unit, Verdict, handler};

use super::{Calls, Feeds, finish};
use crate::support::{Project, within};

#[expect(dead_code, reason = "its `main` is not run here")]
#[path = "../../../../examples/custom_feed.rs"]
mod example;

async fn drain(project: &Project, feeds: &Feeds, calls: Calls) -> Report {
    let handler = handler::each(async move |unit: Unit| {
        match (&*unit.body, calls.note(unit.id.as_ref().unwrap())) {
            (b"bad", _) => Verdict::reject("it is bad"),
            (b"flaky", 1) => Verdict::retry("not yet"),
            _ => Verdict::Done,
        }
    });
    let retry = Retry {
        backoff: Duration::from_millis(10),
        ..Retry::default()
    };
    let spool = Arc::new(example::Spool(project.path("spool")));
    let job = Pipeline::new("work", spool, handler).retry(retry);
    let job = job.dead_letters(Arc::new(feeds.dead.clone()));
    within("the job", finish(job.until(Until::Empty))).await
}

#[tokio::test]
async fn it_gets_retries_dead_letters_and_a_verdict() {
    let (project, feeds, calls) = (Project::empty(), Feeds::with(&[]), Calls::default());
    for (name, body) in [("a", "good"), ("b", "flaky"), ("c", "bad")] {
        project.write(&format!("spool/{name}.txt"), body);
    }
    let report = drain(&project, &feeds, calls.clone()).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 2));
    assert_eq!(calls.all(), ["a.txt", "b.txt", "c.txt", "b.txt"]);
    assert_eq!(feeds.letters(), ["bad: it is bad"]);
    assert_eq!(project.path("spool").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn its_fatal_error_fails_the_job_and_names_it() {
    let report = drain(&Project::empty(), &Feeds::with(&[]), Calls::default()).await;
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(report.error.unwrap().contains("spool"));
}
