//! The queue or topic that an address names.

use std::fmt;

use ackline_core::{Address, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Sqs,
    Sns,
}

impl Service {
    pub fn scheme(self) -> &'static str {
        match self {
            Self::Sqs => "sqs",
            Self::Sns => "sns",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Sqs => "queue",
            Self::Sns => "topic",
        }
    }

    /// Refuses a name that the service would refuse.
    pub fn check_name(self, name: &str) -> Result<()> {
        let max = if self == Self::Sqs { 80 } else { 256 };
        let stem = name.strip_suffix(".fifo").unwrap_or(name);
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !stem.is_empty() && name.len() <= max && stem.bytes().all(allowed) {
            return Ok(());
        }
        Err(Error::usage(format!("`{name}` cannot be the name of a {}", self.noun())).remedy(
            format!("Use up to {max} letters, digits, `-` and `_`, ending in `.fifo` for FIFO"),
        ))
    }
}

pub fn is_fifo(name: &str) -> bool {
    name.ends_with(".fifo")
}

/// Whether a URL leads to AWS itself, and not to an emulator or another provider.
pub fn is_amazons(url: &str) -> bool {
    let host = url.split('/').nth(2).and_then(|host| host.split(':').next()).unwrap_or_default();
    let host = host.to_ascii_lowercase();
    [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().any(|end| host.ends_with(end))
}

/// An Amazon Resource Name whose resource holds no colon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    pub name: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        match text.split(':').collect::<Vec<_>>()[..] {
            ["arn", partition, service, region, account, name] if is_account(account) => {
                Some(Self { partition, service, region, account, name })
            }
            _ => None,
        }
    }
}

impl fmt::Display for Arn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, service, region, account, name } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{name}")
    }
}

fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A queue or a topic, and whatever its address tells of where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub service: Service,
    /// The address without its options.
    pub shown: String,
    /// Empty in an address that only lists.
    pub name: String,
    pub account: Option<String>,
    pub region: Option<String>,
    /// The start of a queue's URL, unless that is the standard endpoint of a region.
    pub endpoint: Option<String>,
}

impl Target {
    pub fn named(service: Service, name: &str) -> Self {
        let shown = format!("{}://{name}", service.scheme());
        Self { service, shown, name: name.to_owned(), account: None, region: None, endpoint: None }
    }

    pub fn parse(address: &Address) -> Result<Self> {
        let Address { scheme, host, path, .. } = address;
        let target = match scheme.as_str() {
            "" => Self::from_arn(path)?,
            "http" | "https" => Self::from_url(scheme, host, path)?,
            "sqs" | "sns" => {
                let service = if scheme == "sqs" { Service::Sqs } else { Service::Sns };
                let name = format!("{host}/{path}");
                let name = name.trim_matches('/');
                match Self::from_arn(name) {
                    Ok(target) if target.service == service => target,
                    _ if name.is_empty() => return Ok(Self::named(service, "")),
                    _ => Self::named(service, name),
                }
            }
            _ => return Err(Error::usage(format!("{scheme}:// is not an address of SQS or SNS"))),
        };
        target.service.check_name(&target.name)?;
        Ok(target)
    }

    pub fn from_arn(text: &str) -> Result<Self> {
        let wrong = || {
            Error::usage(format!("`{text}` is not the ARN of a queue or a topic")).remedy(
                "Write it as arn:aws:sqs:REGION:ACCOUNT:QUEUE or arn:aws:sns:REGION:ACCOUNT:TOPIC",
            )
        };
        let arn = Arn::parse(text).ok_or_else(wrong)?;
        let service = [Service::Sqs, Service::Sns].into_iter().find(|s| s.scheme() == arn.service);
        Ok(Self {
            shown: text.to_owned(),
            account: Some(arn.account.to_owned()),
            region: Some(arn.region.to_owned()),
            ..Self::named(service.ok_or_else(wrong)?, arn.name)
        })
    }

    fn from_url(scheme: &str, host: &str, path: &str) -> Result<Self> {
        let path = path.trim_end_matches('/');
        // The path is not shown: that of some other kind of URL, such as a web hook's, is a secret.
        let (account, name) =
            path.split_once('/').filter(|(account, _)| is_account(account)).ok_or_else(|| {
                Error::usage(format!("the address at {host} is not the URL of an SQS queue"))
                    .remedy("Write it as https://sqs.REGION.amazonaws.com/ACCOUNT/QUEUE")
            })?;
        let lower = host.to_ascii_lowercase();
        let (region, standard) = match lower.split('.').collect::<Vec<_>>()[..] {
            ["queue", "amazonaws", "com"] => (Some("us-east-1"), true),
            ["sqs", region, "amazonaws", "com"]
            | ["sqs", region, "amazonaws", "com", "cn"]
            | [region, "queue", "amazonaws", "com"]
            | [region, "queue", "amazonaws", "com", "cn"] => (Some(region), true),
            ["sqs" | "sqs-fips", region, _, _, ..] | [_, "sqs", region, "vpce", ..]
                if region.contains('-') =>
            {
                (Some(region), false)
            }
            _ => (None, false),
        };
        Ok(Self {
            shown: format!("{scheme}://{host}/{path}"),
            account: Some(account.to_owned()),
            region: region.map(str::to_owned),
            endpoint: (!standard).then(|| format!("{scheme}://{host}")),
            ..Self::named(Service::Sqs, name)
        })
    }

    /// Refuses an address that only lists.
    pub fn require_name(&self) -> Result<&str> {
        if self.name.is_empty() {
            let (scheme, noun) = (self.service.scheme(), self.service.noun());
            return Err(Error::usage(format!("the address names no {noun}")).remedy(format!(
                "Write it as {scheme}://NAME. `ackline ls {scheme}://` lists them"
            )));
        }
        Ok(&self.name)
    }

    pub fn is_url(&self) -> bool {
        self.shown.starts_with("http")
    }

    pub fn is_arn(&self) -> bool {
        self.shown.starts_with("arn:")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Target> {
        Target::parse(&text.parse().unwrap())
    }

    #[test]
    fn every_spelling_of_a_queue_gives_its_name_region_and_endpoint() {
        let vpc = "https://vpce-1-a.sqs.eu-west-1.vpce.amazonaws.com";
        for (start, region, endpoint) in [
            ("https://sqs.eu-west-1.amazonaws.com", Some("eu-west-1"), false),
            ("https://sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1"), false),
            ("https://eu-west-1.queue.amazonaws.com", Some("eu-west-1"), false),
            ("https://queue.amazonaws.com", Some("us-east-1"), false),
            ("https://sqs-fips.us-east-2.amazonaws.com", Some("us-east-2"), true),
            (vpc, Some("eu-west-1"), true),
            ("http://127.0.0.1:4566", None, true),
        ] {
            let target = parse(&format!("{start}/123456789012/q.fifo")).unwrap();
            assert_eq!((&*target.name, target.region.as_deref()), ("q.fifo", region), "{start}");
            assert_eq!(target.endpoint.as_deref(), endpoint.then_some(start));
        }
        for text in ["sqs://q", "SQS://q/", "sqs:///q"] {
            assert_eq!(parse(text).unwrap(), Target::named(Service::Sqs, "q"));
        }
        let arn = "arn:aws:sqs:eu-west-1:123456789012:q";
        for text in [arn, &format!("sqs://{arn}")] {
            let target = parse(text).unwrap();
            assert_eq!((&*target.shown, target.region.as_deref()), (arn, Some("eu-west-1")));
        }
    }

    #[test]
    fn what_is_not_a_queue_or_topic_is_refused_with_the_right_form() {
        for (text, advice) in [
            ("sqs://a.b", "letters, digits"),
            ("sqs://a/b", "letters, digits"),
            ("sns://.fifo", "letters, digits"),
            (&format!("sqs://{}", "q".repeat(81)), "up to 80"),
            ("arn:aws:s3:::bucket", "arn:aws:sqs:REGION"),
            ("arn:aws:sns:us-east-1:123456789012:topic:subscription-id", "arn:aws:sns:REGION"),
            ("https://hooks.example/hunter2", "ACCOUNT/QUEUE"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(advice) && !error.contains("hunter2"), "{error}");
        }
    }
}
