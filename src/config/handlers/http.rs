//! The keys of an `http` handler.

use std::collections::BTreeSet;

use http::{HeaderName, HeaderValue, Method};

use super::format::format_and_body;
use crate::Tls;
use crate::config::feeds::tls;
use crate::config::reader::{Shape, Table, boolean, integer, secret, text, url, words};
use crate::config::template::Template;
use crate::handler::{HttpFormat, HttpOptions, StatusOverrides, check_header_pattern};
use crate::unit::object::BodyForm;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HttpConfig {
    url: Template,
    headers: Vec<(String, Template)>,
    format: HttpFormat,
    body: BodyForm,
    status: StatusOverrides,
    tls: Option<Tls>,
    method: Method,
    template: bool,
    pass_headers: Vec<String>,
    reply: bool,
    error_text: bool,
}

impl HttpConfig {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let formats = [
            ("raw", HttpFormat::Raw),
            ("lambda", HttpFormat::Lambda),
            ("batch", HttpFormat::Batch),
        ];
        let methods = [
            ("POST", Method::POST),
            ("PUT", Method::PUT),
            ("PATCH", Method::PATCH),
            ("DELETE", Method::DELETE),
            ("GET", Method::GET),
        ];
        let pattern = text().then(|value, pattern| match check_header_pattern(&pattern) {
            Ok(()) => Some(pattern),
            Err(why) => value.refuse(why),
        });
        let (format, body) = format_and_body(table, &formats);
        let config = Self {
            url: table
                .key("url", "Where requests go.")
                .required(url(&["http", "https"]))
                .unwrap_or_default(),
            headers: table
                .key("headers", "Headers for every request.")
                .optional(header().by_name())
                .unwrap_or_default(),
            format,
            body,
            status: status(table),
            tls: tls(table),
            method: table
                .key("method", "The requests' method. Default: POST.")
                .optional(words(&methods))
                .unwrap_or(Method::POST),
            template: table
                .key(
                    "template",
                    "Fill in placeholders such as {id} in the URL's path and query.",
                )
                .optional(boolean())
                .unwrap_or(false),
            pass_headers: table
                .key(
                    "pass_headers",
                    r#"More of a unit's headers to send, such as "ce-*"."#,
                )
                .optional(pattern.any_list())
                .unwrap_or_default(),
            reply: table
                .key(
                    "reply",
                    "Whether a 2xx body may be a reply object. Default: true.",
                )
                .optional(boolean())
                .unwrap_or(true),
            error_text: table
                .key(
                    "error_text",
                    "Put the start of an error response into the dead letter.",
                )
                .optional(boolean())
                .unwrap_or(false),
        };
        config.check_keys(table);
        config
    }

    /// Reports the keys that do not go together.
    fn check_keys(&self, table: &Table<'_>) {
        const ONE_UNIT: &str = r#"it needs `format = "raw"`, where a request is for one unit"#;
        const NO_BODY: &str = "a GET has no body, so only the URL can say which unit it is for; \
                               set `template = true`, and put a placeholder such as {id} in `url`";
        const FAILURES: &str = "a function names its failures in its response, which must be read";
        let is_get = self.method == Method::GET;
        for (key, is_wrong, why) in [
            ("template", self.template && !self.is_raw(), ONE_UNIT),
            (
                "pass_headers",
                !self.pass_headers.is_empty() && !self.is_raw(),
                ONE_UNIT,
            ),
            ("method", is_get && !self.is_raw(), ONE_UNIT),
            (
                "reply",
                !self.reply && self.format == HttpFormat::Lambda,
                FAILURES,
            ),
        ] {
            if let Some(value) = table.get(key).filter(|_| is_wrong) {
                value.error(why);
            }
        }
        if table.get("template").is_some() {
            return;
        }
        let has_braces = |url: &str| url.matches('{').count() > url.matches("${").count();
        if let Some(url) = table
            .get("url")
            .filter(|it| it.raw().as_str().is_some_and(has_braces))
        {
            url.warn("its braces are sent as they are; to fill them in, set `template = true`");
        } else if let Some(method) = table.get("method").filter(|_| is_get) {
            method.warn(NO_BODY);
        }
    }

    pub(super) fn is_raw(&self) -> bool {
        self.format == HttpFormat::Raw
    }

    pub(in crate::config) fn options(&self) -> HttpOptions {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), value.secret()));
        HttpOptions {
            url: self.url.secret(),
            headers: headers.collect(),
            format: self.format,
            body: self.body,
            status: self.status.clone(),
            tls: self.tls.clone(),
            method: self.method.clone(),
            template: self.template,
            pass_headers: self.pass_headers.clone(),
            reply: self.reply,
            error_text: self.error_text,
        }
    }
}

fn header<'s>() -> Shape<'s, Template> {
    secret().read_with(|value, secret| {
        if HeaderName::try_from(value.name()).is_err() {
            return value.refuse("this is not a valid name for an HTTP header");
        }
        let template = secret.read(value)?;
        if HeaderValue::try_from(value.render(&template)?).is_err() {
            return value.refuse("an HTTP header must not hold a line break or control character");
        }
        Some(template)
    })
}

fn status(table: &mut Table<'_>) -> StatusOverrides {
    let mut status = StatusOverrides::default();
    let key = table.key("status", "Gives HTTP statuses another meaning.");
    key.section(|table| {
        let mut seen = BTreeSet::new();
        let mut codes = |name, meaning| {
            let key = table.key(name, meaning);
            let codes: Vec<u16> = key
                .optional(integer(200..=599).any_list())
                .unwrap_or_default();
            if let Some(code) = codes.iter().find(|code| !seen.insert(**code))
                && let Some(list) = table.get(name)
            {
                list.error(format!("the status {code} is listed twice"));
            }
            codes
        };
        status.done = codes("done", "These acknowledge.");
        status.reject = codes("reject", "These dead-letter at once.");
        status.retry = codes("retry", "These count as a failed attempt.");
        status.unavailable = codes("unavailable", "These pause the pipeline.");
    });
    status
}
