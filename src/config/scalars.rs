//! Reads strings, numbers, durations and sizes. An error quotes a value as the
//! file has it, before substitution, and never quotes a secret.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use toml::de::DeValue;
use url::Url;

use super::error::{list, suggest};
use super::template::Template;
use super::tree::Value;

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// No timer needs more, and it keeps every deadline far from overflowing.
pub(super) const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_BYTES: u64 = 1 << 40;
const MAX_NAME: usize = 100;

impl Value<'_> {
    /// A string as it is written, with no substitution.
    pub fn verbatim(&self) -> Option<String> {
        match self.raw.as_str() {
            Some(text) if text.contains('\0') => self.refuse("it must not hold a NUL"),
            Some(text) => Some(text.to_owned()),
            None => self.expected("a string"),
        }
    }

    fn template(&self) -> Option<Template> {
        let parsed = Template::parse(&self.verbatim()?, self.walk.env, self.walk.folder);
        parsed
            .map_err(|problems| problems.iter().for_each(|it| self.error(it)))
            .ok()
    }

    pub fn render(&self, template: &Template) -> Option<String> {
        template.render().map_err(|e| self.error(e)).ok()
    }

    /// A string, which may be empty.
    pub fn any_text(&self) -> Option<String> {
        self.render(&self.template()?)
    }

    pub fn text(&self) -> Option<String> {
        let text = self.any_text()?;
        if text.is_empty() {
            self.refuse("it must not be empty")
        } else {
            Some(text)
        }
    }

    /// A string that `parse` accepts. Any other is not `what`.
    pub fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let Some(written) = self.raw.as_str() else {
            return self.expected(what);
        };
        parse(&self.any_text()?).or_else(|| self.refuse(format!("{written:?} is not {what}")))
    }

    pub fn matching(&self, what: &str, is_valid: impl FnOnce(&str) -> bool) -> Option<String> {
        self.parsed(what, |text| is_valid(text).then(|| text.to_owned()))
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(self.walk.folder.join(self.text()?).components().collect())
    }

    /// A secret whose files can be read now.
    pub fn secret(&self) -> Option<Template> {
        self.template()
            .filter(|template| self.render(template).is_some())
    }

    /// A URL with a host and one of these schemes. It may hold a login.
    pub fn url(&self, schemes: &[&str]) -> Option<Template> {
        let template = self.template()?.into_url();
        let text = self.render(&template)?;
        let scheme = text
            .split_once("://")
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !scheme.is_some_and(|scheme| schemes.contains(&&*scheme)) {
            let starts: Vec<_> = schemes
                .iter()
                .map(|scheme| format!("`{scheme}://`"))
                .collect();
            return self.refuse(format!("the URL must begin with {}", starts.join(" or ")));
        }
        let advice = if text.contains('@') {
            "; percent-encode a password that is written in it, or substitute it with `${VAR}`"
        } else {
            ""
        };
        match Url::parse(&text) {
            Ok(url) if url.has_host() => Some(template),
            Ok(_) => self.refuse("the URL has no host"),
            Err(e) => self.refuse(format!("not a valid URL ({e}){advice}")),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let Some(written) = self.raw.as_str() else {
            return self.expected(&format!("one of {}", list(&names)));
        };
        let text = self.any_text()?;
        match choices.iter().find(|(name, _)| *name == text) {
            Some((_, choice)) => Some(*choice),
            None => self.refuse(format!(
                "unknown value {written:?}; {}",
                suggest(&text, &names)
            )),
        }
    }

    /// Substitution works only in strings, so one that uses it may stand for a number or a boolean.
    fn substituted<T: std::str::FromStr>(&self, what: &str) -> Option<T> {
        match self.raw.as_str() {
            Some(text) if text.contains("${") => self.parsed(what, |text| text.trim().parse().ok()),
            _ => self.expected(what),
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.raw
            .as_bool()
            .or_else(|| self.substituted("`true` or `false`"))
    }

    pub fn integer<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Option<T> {
        let number = match self.raw {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok(),
            _ => Some(self.substituted("an integer")?),
        };
        let number = number.and_then(|number| u64::try_from(number).ok());
        let fitting = number
            .filter(|number| range.contains(number))
            .and_then(|n| n.try_into().ok());
        fitting.or_else(|| {
            self.refuse(format!(
                "it must be from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let number = match self.raw {
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .ok()
                .map(|n| n as f64),
            _ => Some(self.substituted("a number")?),
        };
        let fitting = number.filter(|number| range.contains(number));
        fitting.or_else(|| {
            self.refuse(format!(
                "it must be from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn duration_in(&self, range: RangeInclusive<Duration>) -> Option<Duration> {
        let duration = self.parsed(r#"a duration such as "200ms", "1m 30s" or "7d""#, |text| {
            humantime::parse_duration(text).ok()
        })?;
        if duration < *range.start() {
            self.refuse(format!("it must be at least {}", show(*range.start())))
        } else if duration > *range.end() {
            self.refuse(format!("it must be at most {}", show(*range.end())))
        } else {
            Some(duration)
        }
    }

    /// A duration that is neither zero nor absurd.
    pub fn duration(&self) -> Option<Duration> {
        self.duration_in(Duration::from_millis(1)..=YEAR)
    }

    pub fn size(&self) -> Option<usize> {
        if self.raw.is_integer() {
            return self.integer(1..=MAX_BYTES);
        }
        let size: ByteSize = self.parsed(r#"a size such as 65536 or "4MiB""#, |text| {
            text.trim().parse().ok()
        })?;
        let fitting = usize::try_from(size.0)
            .ok()
            .filter(|_| (1..=MAX_BYTES).contains(&size.0));
        fitting.or_else(|| self.refuse("it must be from 1 byte to 1TiB"))
    }
}

/// Whole days stay days, since humantime's months and years are not whole ones.
pub(super) fn show(duration: Duration) -> String {
    match duration.as_secs() / DAY.as_secs() {
        days @ 1.. if duration.as_secs().is_multiple_of(DAY.as_secs()) => format!("{days}d"),
        _ => humantime::format_duration(duration).to_string(),
    }
}

/// What [`is_name`] accepts.
pub(crate) const NAME: &str = "a name of 1 to 100 letters, digits, `-` and `_`, with no `-` first";

/// Whether a name is safe in a path, a JetStream subject and a queue's name, and on a command line.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with('-')
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
