//! Every number works at its largest, and is refused above that.

use super::{VALID, assert_refused};
use crate::support::Project;

const LARGEST: [(&str, &str, &str); 13] = [
    ("concurrency", "10000", "10001"),
    ("batch.size", "1000000", "1000001"),
    ("batch.bytes", "'1TiB'", "'2TiB'"),
    ("rate", "1e9", "inf"),
    ("lease", "'7d'", "'8d'"),
    ("retry.attempts", "4294967295", "4294967296"),
    ("retry.backoff", "'365d'", "'366d'"),
    ("breaker.fail_after", "'365d'", "'366d'"),
    ("end.unreachable_after", "'365d'", "'366d'"),
    ("end.stall_after", "'365d'", "'366d'"),
    ("retry.max_backoff", "'365d'", "'366d'"),
    ("hold.units", "100000000", "100000001"),
    ("hold.bytes", "'1TiB'", "'2TiB'"),
];

#[test]
fn a_number_above_its_largest_is_refused_with_the_limit() {
    for (key, _, above) in LARGEST {
        assert_refused(&format!("{VALID}{key} = {above}"), 5, "it must be ");
        for huge in ["9223372036854775807", "18446744073709551616"] {
            assert_refused(&format!("{VALID}{key} = {huge}"), 5, key);
        }
    }
}

#[tokio::test]
async fn a_job_completes_with_every_number_at_its_largest() {
    // Without `hold`, its default is computed from the others.
    for keys in [&LARGEST[..], &LARGEST[..11]] {
        let keys = keys
            .iter()
            .map(|(key, most, _)| format!("{key} = {most}\n"));
        let project = Project::new(&(VALID.to_owned() + &String::from_iter(keys)));
        project.write("input", "a\nb\n");
        let run = project.run(&["run", "--input", "input"]).await.exited(0);
        assert_eq!(run.stdout, "a\nb\n");
    }
}
