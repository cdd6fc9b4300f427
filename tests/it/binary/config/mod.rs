//! The config as its author meets it: errors, warnings, encodings, the schema and the examples.

#[cfg(all(feature = "amqp", feature = "jetstream", feature = "sqs"))]
mod brokers;
mod errors;
mod files;
mod huge;
#[cfg(all(feature = "amqp", feature = "jetstream", feature = "sqs"))]
mod schema;
#[cfg(all(feature = "jetstream", feature = "postgres"))]
mod store;

use feedmill::Config;

use crate::support::Project;

/// A whole config, whose last table is the pipeline `p`. It has four lines.
const VALID: &str = "feeds.in.kind = 'local'
[pipelines.p]
feed = 'in'
handler = { kind = 'file', path = '-' }
";

/// The lines of the error, without the file's name.
#[track_caller]
fn problems(config: impl AsRef<[u8]>) -> Vec<String> {
    let project = Project::empty();
    let path = project.write("feedmill.toml", config);
    let error = Config::load(&path)
        .expect_err("the config is refused")
        .to_string();
    let file = format!("{}:", path.display());
    error
        .lines()
        .map(|line| {
            line.strip_prefix(&file)
                .expect("it names the file")
                .to_owned()
        })
        .collect()
}

/// Asserts that the config has one problem, on this line and with this text.
#[track_caller]
pub(super) fn assert_refused(config: &str, line: usize, text: &str) {
    let found = problems(config);
    assert!(
        found.len() == 1 && found[0].starts_with(&format!("{line}:")) && found[0].contains(text),
        "expected only {text:?} on line {line} of\n{config}\nfound {found:#?}"
    );
}
