//! What the `queue` and `endpoint` options say about where a queue is.

use url::Url;

use super::options::SqsOptions;
use crate::secret::{check_one_url, has_misplaced_at};

const FIFO: &str = ".fifo";
/// The domains of AWS's partitions, each followed by that of its dual-stack endpoints.
const AWS_DOMAINS: [&str; 14] = [
    "amazonaws.com",
    "api.aws",
    "amazonaws.com.cn",
    "api.amazonwebservices.com.cn",
    "amazonaws.eu",
    "api.amazonwebservices.eu",
    "c2s.ic.gov",
    "api.aws.ic.gov",
    "sc2s.sgov.gov",
    "api.aws.scloud",
    "cloud.adc-e.uk",
    "api.cloud-aws.adc-e.uk",
    "csp.hci.ic.gov",
    "api.aws.hci.ic.gov",
];

/// A queue's place, as far as the options give it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Address {
    pub name: String,
    pub url: Option<String>,
    /// The account that owns the queue, if it may not be the caller's.
    pub owner: Option<String>,
    /// The region that an AWS queue URL names.
    pub region: Option<String>,
    /// The server of a queue URL, unless it is the region's ordinary endpoint.
    pub origin: Option<String>,
}

impl Address {
    /// An error never quotes a URL, which may hold a password.
    pub fn parse(options: &SqsOptions) -> Result<Self, String> {
        if let Some(endpoint) = &options.endpoint {
            web_url(endpoint)
                .ok_or("`endpoint` must be an http:// or https:// URL with no login in it")?;
        }
        let queue = &options.queue;
        let mut address = Self::default();
        if queue.contains("://") {
            let url = web_url(queue).ok_or(
                "`queue` must be a name, or an http:// or https:// URL with no login in it",
            )?;
            let path = url.path().trim_end_matches('/');
            address.name = path.rsplit('/').next().unwrap_or_default().to_owned();
            address.url = Some(queue.trim_end_matches('/').to_owned());
            let labels = aws_labels(&url).unwrap_or_default();
            let (region, is_ordinary) = match labels[..] {
                ["queue"] => (Some("us-east-1"), true),
                [region, "queue"] => (Some(region), true),
                // The SDK derives this one, and may apply AWS_USE_FIPS_ENDPOINT to it.
                ["sqs", region] => (Some(region), url.authority().contains(".amazonaws.")),
                ["sqs-fips", region] | [.., "sqs" | "sqs-fips", region, "vpce"] => {
                    (Some(region), false)
                }
                _ => (None, false),
            };
            address.region = region.map(str::to_owned);
            address.origin = (!is_ordinary).then(|| url.origin().ascii_serialization());
        } else {
            address.name.clone_from(queue);
        }
        let stem = address.name.strip_suffix(FIFO).unwrap_or(&address.name);
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if stem.is_empty() || address.name.len() > 80 || !stem.chars().all(allowed) {
            return Err(format!(
                "{:?} is not a queue name; SQS allows up to 80 letters, digits, hyphens and \
                 underscores, with `.fifo` at the end of a FIFO queue's",
                address.name
            ));
        }
        Ok(address)
    }

    /// Reads `arn:PARTITION:sqs:REGION:ACCOUNT:NAME`.
    pub fn from_arn(arn: &str) -> Option<Self> {
        let mut parts = arn.rsplit(':');
        Some(Self {
            name: parts.next()?.to_owned(),
            owner: Some(parts.next()?.to_owned()),
            ..Self::default()
        })
    }
}

/// Whether this name or URL is a FIFO queue's.
pub(super) fn is_fifo(queue: &str) -> bool {
    queue.trim_end_matches('/').ends_with(FIFO)
}

/// Whether this queue URL is AWS's own, in any partition or through a VPC endpoint.
pub(super) fn is_aws(url: &str) -> bool {
    web_url(url).is_some_and(|url| aws_labels(&url).is_some())
}

/// The labels of the host that come before its domain, if that is one of AWS's.
fn aws_labels(url: &Url) -> Option<Vec<&str>> {
    let host = url.host_str()?;
    let before = |domain: &&str| host.strip_suffix(domain)?.strip_suffix('.');
    Some(AWS_DOMAINS.iter().find_map(before)?.split('.').collect())
}

/// What may be shown of a URL, whose path or query may hold a token.
pub(super) fn origin_of(url: &str) -> String {
    web_url(url).map_or_else(String::new, |url| url.origin().ascii_serialization())
}

fn web_url(text: &str) -> Option<Url> {
    check_one_url(text).ok()?;
    let url = Url::parse(text).ok()?;
    let anonymous =
        url.username().is_empty() && url.password().is_none() && !has_misplaced_at(text);
    (anonymous && matches!(url.scheme(), "http" | "https")).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(queue: &str) -> Result<Address, String> {
        Address::parse(&SqsOptions::new(queue))
    }

    #[test]
    fn an_emulator_is_told_from_aws_by_its_host() {
        assert!(is_aws("https://sqs.cn-north-1.amazonaws.com.cn/1/a.fifo"));
        assert!(is_aws("https://sqs.eu-west-1.api.aws/1/a.fifo"));
        assert!(!is_aws("http://127.0.0.1:5000/.amazonaws./a.fifo"));
    }

    #[test]
    fn a_queue_url_gives_the_region_on_aws_and_the_server_elsewhere() {
        let aws = parse("https://sqs.eu-west-1.amazonaws.com/123456789012/orders.fifo").unwrap();
        assert_eq!(
            (&*aws.name, aws.region.as_deref(), aws.origin),
            ("orders.fifo", Some("eu-west-1"), None)
        );
        let own = parse("http://127.0.0.1:9324/000/orders/").unwrap();
        assert_eq!(
            (&*own.name, own.region, own.origin.as_deref()),
            ("orders", None, Some("http://127.0.0.1:9324"))
        );
    }

    #[test]
    fn fips_vpc_dual_stack_and_iso_urls_give_their_region_and_their_server() {
        for (host, region) in [
            ("sqs-fips.us-east-2.amazonaws.com", "us-east-2"),
            ("sqs-fips.us-west-2.api.aws", "us-west-2"),
            ("sqs.eu-west-1.api.aws", "eu-west-1"),
            ("sqs.cn-north-1.api.amazonwebservices.com.cn", "cn-north-1"),
            ("vpce-0a1-b2.sqs.eu-west-2.vpce.amazonaws.com", "eu-west-2"),
            (
                "vpce-0a1-b2.sqs-fips.us-west-1.vpce.amazonaws.com",
                "us-west-1",
            ),
            ("sqs.us-iso-east-1.c2s.ic.gov", "us-iso-east-1"),
            ("sqs.us-isob-east-1.sc2s.sgov.gov", "us-isob-east-1"),
            ("sqs.eu-isoe-west-1.cloud.adc-e.uk", "eu-isoe-west-1"),
            ("sqs.us-isof-south-1.csp.hci.ic.gov", "us-isof-south-1"),
        ] {
            let url = format!("https://{host}/123456789012/orders");
            let address = parse(&url).unwrap();
            assert_eq!(address.region.as_deref(), Some(region));
            assert_eq!(address.origin, Some(format!("https://{host}")));
            assert!(is_aws(&url));
        }
    }

    #[test]
    fn what_cannot_be_a_queue_is_refused_without_quoting_a_login() {
        for queue in [
            "",
            ".fifo",
            "orders.dead",
            "a b",
            &"q".repeat(81),
            "http://127.0.0.1/",
        ] {
            assert!(
                parse(queue).unwrap_err().contains("not a queue name"),
                "{queue}"
            );
        }
        let error = parse("http://me:hunter2@127.0.0.1/1/orders").unwrap_err();
        assert!(error.contains("no login") && !error.contains("hunter2"));
    }
}
