//! A unit that its source carries, and that is too large once it is a dead letter.

use feedmill::Unit;

use super::{publish, read};
use crate::support::{Kind, Project, Site};

/// Just inside the 1 MiB of NATS and SQS, which a long reason then passes.
const LARGE: usize = (1 << 20) - 600;

const HANDLER: &str = r#"
body=$(cat)
case $body in poison*) [ -e mended ] || { printf '%0900d\n' 0 >&2; exit 65; } ;; esac
echo "${#body}" >>handled
"#;

pub async fn a_unit_too_large_for_the_dead_letters_stays_in_its_source_loudly(kind: Kind) {
    let dead_kind = match kind {
        Kind::Local | Kind::CurrentJetStream => Kind::Sqs,
        _ => Kind::JetStream,
    };
    let (source, dead) = tokio::join!(Site::new(kind), Site::new(dead_kind));
    // A job watches whichever of its two feeds has counts that may lag.
    let project = Project::new(&format!(
        "state_dir = '{state}'\n{}{}
        [pipelines.work]
        feed = '{source}'
        dead_letters = '{dead}'
        handler = {{ kind = 'exec', command = ['sh', 'handler.sh'] }}
        end = {{ when = 'sealed', window = '1s', interval = '250ms' }}",
        source.toml(&source.url),
        dead.toml(&dead.url),
        state = source.state.path().display(),
        source = source.name,
        dead = dead.name,
    ));
    project.write("handler.sh", HANDLER);
    let large = "poison".to_owned() + &"x".repeat(LARGE - 6);
    let bodies = ["a".into(), large, "poison".into(), "bb".into()];
    publish(&source, &bodies.map(Unit::new)).await;
    project.run(&["seal", &source.name]).await.exited(0);

    let run = project.run(&["run"]).await.exited(3);
    let refusals = run.events("dead_letter_refused");
    assert_eq!(refusals.len(), 1, "{}", run.stderr);
    let refusal = refusals[0].to_string();
    assert!(refusal.to_lowercase().contains(r#""level":"error""#));
    assert!(refusal.contains(&dead.name), "{refusal}");
    let mut handled = project.lines("handled");
    handled.sort();
    assert_eq!(handled, ["1", "2"]);
    let letters: Vec<_> = read(&dead).await.into_iter().map(|l| l.body).collect();
    assert_eq!(letters, ["poison"]);

    // The small letter still stalls the job.
    project.write("mended", "");
    project.run(&["run"]).await.exited(3);
    assert_eq!(project.lines("handled")[2..], [LARGE.to_string()]);
}
