//! The end marker, kept in a tag of the queue.
//!
//! feedmill writes `v=1 run=ID started=TIME`. A value that does not begin with
//! `v=` is a run's id as it stands, so any producer can write one.
//!
//! Older versions refuse any further field, so the time of sealing has a tag of its own,
//! `v=1 marker=CRC sealed=TIME`. The checksum ties it to one value of the first tag.

use aws_sdk_sqs::Client;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::api::{CALL_TIMEOUT, pause_after};
use super::queue::Queue;
use crate::feed::{FeedError, Marker, Remedy};

const TAG: &str = "feedmill-marker";
const SEALED_TAG: &str = "feedmill-sealed";
const MAX_LENGTH: usize = 256;
/// All but what a tag may hold. A tag may not hold `%`, so `+` begins an escape.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'_')
    .remove(b'.')
    .remove(b':')
    .remove(b'/')
    .remove(b'-')
    .remove(b'@');

pub(super) async fn read(queue: &Queue) -> Result<Option<Marker>, FeedError> {
    let request = |client: &Client| client.list_queue_tags().queue_url(&*queue.url).send();
    let answer = with_retries(|| queue.call("ListQueueTags", CALL_TIMEOUT, request)).await?;
    let tag = |name| answer.tags().and_then(|tags| tags.get(name));
    let marker = tag(TAG).map(|value| {
        let sealed = tag(SEALED_TAG).and_then(|sealed| parse_sealed(value, sealed));
        parse(value).map(|marker| Marker { sealed, ..marker })
    });
    marker.transpose().map_err(|why| {
        let why =
            format_args!("the queue's tag `{TAG}` {why}; seal or unseal the feed to replace it");
        FeedError::fatal(queue.feed(), why)
    })
}

pub(super) async fn write(queue: &Queue, marker: Option<&Marker>) -> Result<(), FeedError> {
    let Some(marker) = marker else {
        let request = |client: &Client| {
            client
                .untag_queue()
                .queue_url(&*queue.url)
                .tag_keys(TAG)
                .tag_keys(SEALED_TAG)
                .send()
        };
        return with_retries(|| queue.call("UntagQueue", CALL_TIMEOUT, request))
            .await
            .map(drop);
    };
    let value = format(marker);
    if value.len() > MAX_LENGTH {
        let why = format_args!(
            "the run's id is too long for a queue tag of {MAX_LENGTH} characters; use a shorter one"
        );
        return Err(FeedError::fatal(queue.feed(), why));
    }
    // Written even with no time, so that an earlier marker's does not stay.
    let sealed = format_sealed(&value, marker.sealed);
    let request = |client: &Client| {
        client
            .tag_queue()
            .queue_url(&*queue.url)
            .tags(TAG, &value)
            .tags(SEALED_TAG, &sealed)
            .send()
    };
    with_retries(|| queue.call("TagQueue", CALL_TIMEOUT, request))
        .await
        .map(drop)
}

/// A whole account shares 30 tagging calls a second, so being throttled is routine.
async fn with_retries<T, F>(call: impl Fn() -> F) -> Result<T, FeedError>
where
    F: Future<Output = Result<T, FeedError>>,
{
    let (began, mut tries) = (tokio::time::Instant::now(), 0);
    loop {
        match call().await {
            Err(error) if error.remedy() == Remedy::Retry && began.elapsed() < CALL_TIMEOUT / 2 => {
                if !pause_after(&mut tries).await {
                    return Err(error);
                }
            }
            result => return result,
        }
    }
}

fn format(marker: &Marker) -> String {
    let run = utf8_percent_encode(&marker.run, ESCAPED)
        .to_string()
        .replace('%', "+");
    match marker.started {
        Some(started) => format!("v=1 run={run} started={started}"),
        None => format!("v=1 run={run}"),
    }
}

fn format_sealed(marker: &str, sealed: Option<Timestamp>) -> String {
    let crc = crc32fast::hash(marker.as_bytes());
    let time = sealed.map(|time| time.to_string()).unwrap_or_default();
    format!("v=1 marker={crc:08x} sealed={time}")
}

/// `None` if the tag has no time, or was left by another marker.
fn parse_sealed(marker: &str, value: &str) -> Option<Timestamp> {
    value
        .strip_prefix(&format_sealed(marker, None))?
        .parse()
        .ok()
}

fn parse(value: &str) -> Result<Marker, &'static str> {
    let fields: Vec<_> = value.split_whitespace().collect();
    let (run, started) = match fields[..] {
        [] => return Err("is empty"),
        [first, ..] if !first.starts_with("v=") => return Ok(Marker::new(value.trim())),
        ["v=1", run] => (run, None),
        ["v=1", run, started] => (run, Some(started)),
        ["v=1", ..] => return Err("is not `v=1 run=ID started=TIME`"),
        _ => return Err("has a format version that this feedmill does not know"),
    };
    let run = run
        .strip_prefix("run=")
        .ok_or("names no run")?
        .replace('+', "%");
    let run = percent_decode_str(&run)
        .decode_utf8()
        .map_err(|_| "has a run id that is not UTF-8")?;
    let started = started.map(|field| {
        let time = field
            .strip_prefix("started=")
            .and_then(|time| time.parse().ok());
        time.ok_or("has a start that is not `started=` and an RFC 3339 time")
    });
    Ok(Marker {
        sealed: None,
        run: run.into_owned(),
        started: started.transpose()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_it_always_was() {
        let sample = "v=1 run=nightly+20+2342 started=2026-01-05T10:00:00Z";
        let marker = Marker {
            sealed: None,
            run: "nightly #42".into(),
            started: "2026-01-05T10:00:00Z".parse().ok(),
        };
        assert_eq!(format(&marker), sample);
        assert_eq!(parse(sample), Ok(marker));
    }

    #[test]
    fn a_time_of_sealing_counts_only_for_its_own_marker() {
        let time = "2026-01-05T10:00:00Z".parse().ok();
        let tag = format_sealed("v=1 run=monday", time);
        assert_eq!(parse_sealed("v=1 run=monday", &tag), time);
        assert_eq!(parse_sealed("tuesday", &tag), None);
    }

    #[test]
    fn a_plain_value_is_a_run_id() {
        assert_eq!(
            parse("2026-01-05T10:00+01:00"),
            Ok(Marker::new("2026-01-05T10:00+01:00"))
        );
    }

    #[test]
    fn an_unknown_version_or_a_damaged_marker_is_refused() {
        assert!(parse("v=2 run=a").unwrap_err().contains("version"));
        for value in [
            "",
            " ",
            "v=1",
            "v=1 a",
            "v=1 run=+FF",
            "v=1 run=a started=noon",
        ] {
            assert!(parse(value).is_err(), "{value}");
        }
    }

    proptest! {
        #[test]
        fn any_run_id_fits_the_tag_alphabet_and_comes_back(run in any::<String>()) {
            let value = format(&Marker::new(&run));
            prop_assert!(value.chars().all(|c| c.is_ascii_alphanumeric() || " _.:/=+-@".contains(c)));
            prop_assert_eq!(parse(&value), Ok(Marker::new(run)));
        }

        #[test]
        fn whatever_is_accepted_means_the_same_when_written_again(value in "(v=1 )?(run=)?[ -~]{0,12}( started=.{0,8})?") {
            if let Ok(marker) = parse(&value) {
                prop_assert_eq!(parse(&format(&marker)), Ok(marker));
            }
        }
    }
}
