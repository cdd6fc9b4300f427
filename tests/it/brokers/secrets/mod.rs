//! Secrets are used exactly as they are, and appear in no output and no handler's environment.

mod logins;
mod output;
mod urls;

use crate::support::{Finished, Process, Project};

/// It would end a TOML string, open a table, be substituted again and reshape a URL.
const SECRET: &str = "hunter2\"'\\n\\ ${HOME} $x @/:#%41?\n[feeds.x]";
/// What is left of the secret in any quoting or percent-encoding.
const TELLTALE: &str = "hunter2";
const BODY: &str = "card-4111";

/// Starts the binary at its loudest, with the secret in `$SECRET` and as the AWS keys.
fn spawn(project: &Project, arguments: &[&str]) -> Process {
    Process::spawn(project.command(arguments).envs([
        ("RUST_LOG", "trace,lapin=trace,async_nats=trace,aws=trace"),
        ("RUST_BACKTRACE", "1"),
        ("SECRET", SECRET),
        ("AWS_SECRET_ACCESS_KEY", "hunter2-key"),
        ("AWS_SESSION_TOKEN", "hunter2-token"),
    ]))
}

/// Runs a command to its end, and holds its output to discretion.
async fn run(project: &Project, arguments: &[&str]) -> Finished {
    discreet(spawn(project, arguments).wait().await)
}

#[track_caller]
fn discreet(finished: Finished) -> Finished {
    let Finished { stdout, stderr, .. } = &finished;
    assert!(!stdout.contains(TELLTALE), "{stdout}");
    assert!(
        !stderr.contains(TELLTALE) && !stderr.contains(BODY),
        "{stderr}"
    );
    finished
}

/// The URL with this in place of its login.
fn with_login(url: &str, login: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap();
    format!("{scheme}://{login}@{}", rest.rsplit('@').next().unwrap())
}

/// The feed `in` with these keys, and a pipeline that copies it to `out.txt`.
fn copying(keys: &str) -> String {
    format!(
        "[feeds.in]\n{keys}\n[pipelines.p]\nfeed = 'in'\ndead_letters = 'discard'\n\
         end.unreachable_after = '300ms'\nhandler = {{ kind = 'file', path = 'out.txt' }}\n"
    )
}
