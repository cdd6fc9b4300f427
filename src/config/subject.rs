//! NATS subjects, as a JetStream feed's `subject` and a pipeline's `subjects` have them.

use super::reader::{Shape, matching};

/// Stands for a partition's number.
const TOKEN: &str = "{partition}";

/// What a feed's `subject` has to agree with.
#[derive(Clone, Copy)]
pub(super) enum Partitions {
    Absent,
    Count(u32),
    /// The key is itself in error, which must not cause a second.
    Invalid,
}

/// A feed's `subject`.
pub(super) fn shape<'s>(partitions: Partitions) -> Shape<'s, String> {
    const SUBJECT: &str = "a subject: words joined by dots, with no space";
    matching(SUBJECT, is_filter).then(move |value, subject| match fault(&subject, partitions) {
        Some(fault) => value.refuse(fault),
        None => Some(subject),
    })
}

fn fault(subject: &str, partitions: Partitions) -> Option<String> {
    let tokens = subject.matches(TOKEN).count();
    let fault = match partitions {
        _ if tokens > 1 || (tokens == 1 && !has_token(subject)) => {
            "`{partition}` may appear once, as a whole word between dots"
        }
        Partitions::Absent if tokens == 1 => {
            "`{partition}` needs the key `partitions`, which says how many there are"
        }
        Partitions::Count(count @ 2..) if tokens == 0 => {
            return Some(format!(
                "{count} partitions need a subject each; put the word `{TOKEN}` into it, as in \"orders.{TOKEN}\""
            ));
        }
        _ if tokens == 0 && has_wildcard(subject) => {
            "units are published here, so it takes a wildcard only beside `{partition}`; \
             a pipeline's `subjects` chooses what to read"
        }
        _ => return None,
    };
    Some(fault.to_owned())
}

/// The subject of a stream's partitions unless its feed names one.
pub(super) fn default_for(stream: &str) -> String {
    format!("{stream}.{TOKEN}")
}

pub(super) fn has_token(subject: &str) -> bool {
    subject.split('.').any(|word| word == TOKEN)
}

pub(super) fn has_wildcard(subject: &str) -> bool {
    subject.split('.').any(|word| word == "*" || word == ">")
}

/// Whether one message could match both.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    let covers = |word: &str, other: &str| {
        word == "*" || word == other || (word == TOKEN && other.parse::<u32>().is_ok())
    };
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if covers(a, b) || covers(b, a) => {}
            _ => return false,
        }
    }
}

pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

/// Whether this is a NATS subject, wildcards allowed.
pub(super) fn is_filter(subject: &str) -> bool {
    !subject.contains(is_blank)
        && !subject.split('.').any(str::is_empty)
        && !subject.rsplit('.').skip(1).any(|word| word == ">")
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn subjects_overlap_only_if_one_message_could_match_both() {
        for (other, expected) in [
            ("in.{partition}.new", true),
            ("in.3.new.eu", true),
            ("in.*.*", true),
            ("in.{partition}", false),
            ("in.results.new", false),
            ("out.{partition}.new", false),
        ] {
            assert_eq!(overlap("in.{partition}.>", other), expected, "{other}");
            assert_eq!(overlap(other, "in.{partition}.>"), expected, "{other}");
        }
    }
}
