//! One item of a route's `to`.

use std::fmt;

use super::{error::Fault, setting::Setting, topics};

/// AMQP's limit.
const QUEUE_NAME_BYTES_MAX: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Sqs(AwsAddress),
    Sns(AwsAddress),
    Queue(String),
    Topic(String),
}

/// An SQS queue's URL or an SNS topic's ARN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsAddress {
    pub text: String,
    /// Where the address names none, the SDK's usual chain decides.
    pub region: Option<String>,
}

impl Destination {
    pub(super) fn read(setting: &Setting) -> Result<Self, Fault> {
        let malformed = || setting.expected("exactly one of `sqs: URL`, `sns: ARN`, `queue: NAME` and `topic: NAME`");
        setting.entries().map_err(|_| malformed())?;
        match setting.fields(["sqs", "sns", "queue", "topic"], &["amqp"])? {
            [Some(url), None, None, None] => url
                .parse(
                    "a queue's URL, as https://sqs.eu-west-1.amazonaws.com/123456789012/orders",
                    AwsAddress::from_url,
                )
                .map(Self::Sqs),
            [None, Some(arn), None, None] => arn
                .parse("a topic's ARN, as arn:aws:sns:eu-west-1:123456789012:orders", AwsAddress::from_arn)
                .map(Self::Sns),
            [None, None, Some(queue), None] => read_queue_name(queue).map(Self::Queue),
            [None, None, None, Some(topic)] => topics::read_name(topic).map(Self::Topic),
            _ => Err(malformed()),
        }
    }
}

/// The name that its cursor is stored under, and that logs and metrics show.
impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqs(address) | Self::Sns(address) => formatter.write_str(&address.text),
            Self::Queue(name) => write!(formatter, "queue:{name}"),
            Self::Topic(name) => write!(formatter, "topic:{name}"),
        }
    }
}

fn read_queue_name(setting: &Setting) -> Result<String, Fault> {
    match setting.text()? {
        name if name.len() > QUEUE_NAME_BYTES_MAX => {
            Err(setting.fault(format!("a queue's name has at most {QUEUE_NAME_BYTES_MAX} bytes: shorten it")))
        }
        name if name.starts_with("amq.") => Err(setting.fault("names that begin `amq.` are reserved: choose another")),
        name => Ok(name.into()),
    }
}

impl AwsAddress {
    pub fn is_fifo(&self) -> bool {
        self.text.ends_with(".fifo")
    }

    /// Servers that stand in for SQS have hosts and paths of their own, so only AWS's must name an account.
    fn from_url(url: &str) -> Option<Self> {
        let (host, path) = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"))?.split_once('/')?;
        let (account, name) = path.rsplit_once('/')?;
        let labels: Vec<&str> = host.split(['.', ':']).collect();
        let region = match labels.as_slice() {
            ["queue", "amazonaws", ..] => Some("us-east-1"),
            [region, "queue", "amazonaws", ..] => Some(*region),
            _ => labels.windows(3).find_map(|labels| match labels {
                ["sqs" | "sqs-fips", region, "amazonaws" | "api" | "vpce"] => Some(*region),
                _ => None,
            }),
        };
        let legal = !host.is_empty()
            && url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'@')
            && is_aws_name(name, 80)
            && region.is_none_or(|region| is_region(region) && is_account(account));
        legal.then(|| Self { text: url.into(), region: region.map(Into::into) })
    }

    fn from_arn(arn: &str) -> Option<Self> {
        let ["arn", partition, "sns", region, account, name] = *arn.split(':').collect::<Vec<_>>() else { return None };
        let legal = partition.starts_with("aws") && is_region(region) && is_account(account) && is_aws_name(name, 256);
        legal.then(|| Self { text: arn.into(), region: Some(region.into()) })
    }
}

fn is_region(region: &str) -> bool {
    !region.is_empty() && region.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_account(account: &str) -> bool {
    account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_aws_name(name: &str, bytes_max: usize) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    !stem.is_empty()
        && name.len() <= bytes_max
        && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
