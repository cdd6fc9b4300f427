//! Which subject each partition has, and which partition a key belongs to. It does no I/O.

use crate::feed::Durable;
use crate::feed::jetstream::api::check_subject;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::is_literal;
use crate::feed::jetstream::options::JetStreamOptions;
use crate::feed::partitions::MOST_PARTITIONS;

const TOKEN: &str = "{partition}";

#[derive(Clone)]
pub struct Layout {
    count: u32,
    /// The subject with the token. `None`: the only partition is the whole stream.
    template: Option<String>,
}

impl Layout {
    pub fn of(options: &JetStreamOptions) -> Option<Self> {
        let count = options.partitions?;
        let template = match &options.subject {
            Some(subject) if count == 1 && !subject.contains(TOKEN) => None,
            Some(subject) => Some(subject.clone()),
            None if count == 1 => None,
            None => Some(format!("{}.{TOKEN}", options.stream)),
        };
        Some(Self { count, template })
    }

    pub fn validate(&self) -> Result<()> {
        let count = self.count;
        if !(1..=MOST_PARTITIONS).contains(&count) {
            return Err(Fault::fatal(format!(
                "`partitions` is {count}, and must be from 1 to {MOST_PARTITIONS}"
            )));
        }
        let Some(template) = &self.template else {
            return Ok(());
        };
        if self.token_index().is_none() || template.matches(TOKEN).count() > 1 {
            return Err(Fault::fatal(format!(
                "with `partitions = {count}`, the `subject` {template:?} must hold `{TOKEN}` once, as a word between dots"
            )));
        }
        let words = template.strip_suffix(".>").unwrap_or(template).split('.');
        let words: Vec<_> = words.map(|it| if it == "*" { "x" } else { it }).collect();
        check_subject(&words.join(".")).map_err(|_| {
            Fault::fatal(format!(
                "{template:?} is not a subject: use words joined by dots, with no space, and `>` only at the end"
            ))
        })
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn template(&self) -> Option<&str> {
        self.template.as_deref()
    }

    /// Which word of a subject is the partition's number.
    pub fn token_index(&self) -> Option<usize> {
        self.template()?.split('.').position(|word| word == TOKEN)
    }

    pub fn subject(&self, partition: u32) -> Option<String> {
        Some(self.template()?.replace(TOKEN, &partition.to_string()))
    }

    /// Every partition's subject, in order.
    pub fn subjects(&self) -> Option<Vec<String>> {
        (0..self.count).map(|it| self.subject(it)).collect()
    }

    /// The subject with `*` for the token.
    pub fn wildcard(&self) -> Option<String> {
        Some(self.template()?.replace(TOKEN, "*"))
    }

    /// What a partition's consumer takes. `whole` applies if there is no token.
    pub fn filters(&self, partition: u32, whole: &[String]) -> Vec<String> {
        self.subject(partition)
            .map_or_else(|| whole.to_vec(), |subject| vec![subject])
    }

    pub fn refuse_subjects(&self, durable: &Durable) -> Result<()> {
        match self.template() {
            Some(template) if !durable.subjects.is_empty() => Err(Fault::fatal(format!(
                "the durable `{}` has `subjects`, but a partition's filter is the feed's `subject`, \
                 {template:?}; put the words or wildcards there",
                durable.name
            ))),
            _ => Ok(()),
        }
    }

    pub fn refuse_wildcards(&self) -> Result<()> {
        match self.template() {
            Some(template) if !is_literal(template) => Err(Fault::fatal(format!(
                "the `subject` {template:?} has a wildcard, so it can only be read; \
                 publish through a feed whose `subject` has none"
            ))),
            _ => Ok(()),
        }
    }

    /// The server's `partition()`, which is FNV-1a in 32 bits.
    pub fn partition_of(&self, key: &str) -> u32 {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        key.bytes().fold(0x811c_9dc5, step) % self.count
    }
}
