//! The URL, headers and TLS settings of an `http` handler, with their secrets read.
//! No error here quotes the URL or a header's value.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use url::{Host, Position, Url};

use super::target::Target;
use crate::handler::{HttpFormat, HttpOptions, StatusOverrides};

const USER_AGENT: &str = concat!("feedmill/", env!("CARGO_PKG_VERSION"));

/// Where connections go.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
    pub secure: bool,
}

pub(super) struct Endpoint {
    pub address: Address,
    pub target: Target,
    /// They override any of the same name that come from a unit.
    pub headers: HeaderMap,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    /// Reads secrets and certificates, so it blocks.
    pub fn read(options: &HttpOptions) -> Result<Self, String> {
        let url = options
            .url
            .expose()
            .map_err(|error| format!("cannot read `url`: {error}"))?;
        crate::secret::check_one_url(&url).map_err(|why| format!("`url`: {why}"))?;
        let template = options.template.then(|| Target::template(&url));
        let template = template.transpose()?;
        let url = Url::parse(&url).map_err(|error| format!("`url` is not a URL: {error}"))?;
        let address = address(&url)?;
        let tls = match (&options.tls, address.secure) {
            (Some(_), false) => return Err("`tls` is set, but `url` is not https".into()),
            (None, false) => None,
            (tls, true) => {
                let config = tls.clone().unwrap_or_default().client_config();
                Some(Arc::new(config.map_err(|error| error.to_string())?))
            }
        };
        Ok(Self {
            address,
            target: template.map_or_else(|| Target::fixed(&url), Ok)?,
            headers: headers(&url, options)?,
            tls,
        })
    }
}

impl HttpOptions {
    /// Whether its responses can give results.
    pub fn has_results(&self) -> bool {
        match self.format {
            HttpFormat::Raw => true,
            HttpFormat::Batch => self.reply,
            HttpFormat::Lambda => false,
        }
    }

    /// Says what is wrong with the URL, the headers, the statuses or the TLS files.
    pub fn check(&self) -> Result<(), String> {
        self.status.check()?;
        Endpoint::read(self).map(drop)
    }
}

impl StatusOverrides {
    fn check(&self) -> Result<(), String> {
        let mut all = [&self.done[..], &self.reject, &self.retry, &self.unavailable].concat();
        all.sort_unstable();
        if let Some(odd) = all.iter().find(|status| !(200..600).contains(*status)) {
            return Err(format!(
                "`status` names {odd}, which is not from 200 to 599"
            ));
        }
        match all.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("`status` names {} twice", pair[0])),
            None => Ok(()),
        }
    }
}

fn address(url: &Url) -> Result<Address, &'static str> {
    let (secure, default_port) = match url.scheme() {
        "http" => (false, 80),
        "https" => (true, 443),
        _ => return Err("`url` must begin with http:// or https://"),
    };
    let host = match url.host().ok_or("`url` has no host")? {
        Host::Ipv6(without_brackets) => without_brackets.to_string(),
        host => host.to_string(),
    };
    Ok(Address {
        host,
        port: url.port().unwrap_or(default_port),
        secure,
    })
}

fn headers(url: &Url, options: &HttpOptions) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    let mut set = |name: HeaderName, value: &str| {
        // A secret file usually ends in a line break.
        let mut value = HeaderValue::from_str(value.trim())
            .map_err(|_| format!("the value of the header `{name}` holds a control character"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
        Ok::<_, String>(())
    };
    set(
        header::HOST,
        &url[Position::BeforeHost..Position::AfterPort],
    )?;
    set(header::USER_AGENT, USER_AGENT)?;
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        set(header::AUTHORIZATION, &format!("Basic {login}"))?;
    }
    for (name, value) in &options.headers {
        let name = HeaderName::try_from(name)
            .map_err(|_| format!("`{}` is not a header's name", name.escape_debug()))?;
        if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
            return Err(format!("the header `{name}` cannot be set"));
        }
        let value = value
            .expose()
            .map_err(|e| format!("cannot read the header `{name}`: {e}"))?;
        set(name, &value)?;
    }
    Ok(headers)
}
