use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Config, Fault> {
    Config::parse(text, &|name| match name {
        "ACCOUNT" => Some("123456789012".into()),
        "SIX" => Some("6".into()),
        "AWKWARD" => Some("a: ${SIX} # b".into()),
        _ => None,
    })
}

fn destination(item: &str) -> Result<Destination, Fault> {
    parse(&format!("routes: {{ r: {{ from: a, to: [{item}] }} }}")).map(|config| config.routes["r"].to[0].clone())
}

#[test]
fn a_file_that_sets_nothing_gives_the_defaults() {
    for text in ["", "# nothing yet\n", "\u{feff}topics:\r\nroutes:\r\n", "listeners: { kafka: {} }"] {
        assert_eq!(parse(text).unwrap(), Config::default(), "{text:?}");
    }
}

#[test]
fn every_setting_is_read() {
    let config = parse(
        r#"
data_dir: /var/lib/weir
listeners:
  kafka: { bind: 0.0.0.0:9093, advertise: "[2001:db8::1]:9094" }
  admin: { bind: "[::1]:8080" }
allow_anonymous: true
topics:
  orders: &kept { partitions: "${SIX}", retention: 90d, retention_size: 1GiB, partition_by: { field: customer.id } }
  2024: { <<: *kept, retention: forever, retention_size: unlimited }
  no: { retention: 0, partition_by: { header: tenant } }
routes:
  fanout:
    from: [orders, no]
    start: 2026-03-01T01:00:00+01:00
    when: { routing_key: "order.*" }
    to:
      - sns: arn:aws:sns:eu-west-1:${ACCOUNT}:orders
      - queue: email
"#,
    )
    .unwrap();
    assert_eq!(config.data_dir, Path::new("/var/lib/weir"));
    assert_eq!(config.listeners.kafka.advertise, Some(Advertised { host: "2001:db8::1".into(), port: 9094 }));
    assert_eq!(config.listeners.admin.bind.port(), 8080);
    assert_eq!(config.listeners.amqp, Listeners::default().amqp);

    let orders = TopicConfig {
        partitions: Some(6),
        retention: Some(Limit::At(Duration::from_secs(90 * 86_400))),
        retention_size: Some(Limit::At(1 << 30)),
        partition_by: Some(PartitionBy::Field("customer.id".into())),
    };
    assert_eq!(config.topics["orders"], orders);
    let unlimited = TopicConfig { retention: Some(Limit::Unlimited), retention_size: Some(Limit::Unlimited), ..orders };
    assert_eq!(config.topics["2024"], unlimited);
    assert_eq!(config.topics["no"].retention, Some(Limit::At(Duration::ZERO)));

    let route = &config.routes["fanout"];
    assert_eq!(route.from, ["orders", "no"]);
    assert_eq!((route.start, route.dead_letter.as_str()), (Start::At(1_772_323_200_000), "fanout.dead"));
    let to: Vec<_> = route.to.iter().map(Destination::to_string).collect();
    assert_eq!(to, ["arn:aws:sns:eu-west-1:123456789012:orders", "queue:email"]);
}

#[test]
fn a_variable_is_only_ever_text() {
    assert_eq!(parse("data_dir: $${SIX}/${AWKWARD}").unwrap().data_dir, Path::new("${SIX}/a: ${SIX} # b"));
}

#[test]
fn a_queue_url_gives_its_region() {
    for (host, region) in [
        ("sqs.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("sqs.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("vpce-1a2b.sqs.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
        ("eu-west-2.queue.amazonaws.com", Some("eu-west-2")),
        ("127.0.0.1:4566", None),
    ] {
        let text = format!("https://{host}/123456789012/jobs.fifo");
        let expected = Destination::Sqs(AwsAddress { text: text.clone(), region: region.map(Into::into) });
        assert_eq!(destination(&format!("sqs: '{text}'")).unwrap(), expected);
    }
}

#[test]
fn a_malformed_destination_is_refused() {
    for item in [
        "sqs: jobs",
        "sqs: 'https://sqs.eu-west-1.amazonaws.com/jobs'",
        "sqs: 'https://sqs.eu-west-1.amazonaws.com/1234/jobs'",
        "sqs: 'https://sqs.eu-west-1.amazonaws.com/123456789012/a.b'",
        "sqs: 'arn:aws:sqs:eu-west-1:123456789012:jobs'",
        "sns: 'arn:aws:sqs:eu-west-1:123456789012:jobs'",
        "sns: 'arn:aws:sns:eu-west-1:123456789012:jobs:subscription'",
        "{ queue: a, topic: b }",
        "email",
    ] {
        let fault = destination(item).unwrap_err();
        assert!(fault.key.starts_with("routes.r.to[0]") && fault.problem.starts_with("expected"), "{item}: {fault}");
    }
}

#[test]
fn a_fault_gives_its_line_its_key_and_the_way_out() {
    let route = |rest: &str| format!("routes:\n  r:\n    from: a\n{rest}");
    let cases = [
        ("topics: {}\ntopcs: {}".into(), "2: topcs", "expected one of data_dir"),
        ("\nusers: {}".into(), "2: users", "does not support"),
        ("listeners:\n  amqp:\n    tls: {}".into(), "3: listeners.amqp.tls", "does not support"),
        ("listeners:\n  amqp: { bind: 0.0.0.0:5672 }".into(), "2: listeners.amqp.bind", "allow_anonymous: true"),
        ("listeners:\n  amqp: { bind: 127.0.0.1:9092 }".into(), "2: listeners.amqp.bind", "kafka listener"),
        ("listeners:\n  kafka: { advertise: weir }".into(), "2: listeners.kafka.advertise", "a host and a port"),
        ("data_dir: ${MISSING}".into(), "1: data_dir", "MISSING is not set"),
        ("data_dir: ${SIX".into(), "1: data_dir", "${NAME}"),
        ("topics:\n  a b: {}".into(), "2: topics.a b", "not a legal name"),
        ("topics:\n  a: { partitions: 0 }".into(), "2: topics.a.partitions", "from 1"),
        ("topics:\n  a: { retention: 7 }".into(), "2: topics.a.retention", "with its unit"),
        ("topics:\n  a: { retention_size: -1 }".into(), "2: topics.a.retention_size", "unlimited"),
        ("topics:\n  a: {}\n  a: {}".into(), "3", "duplicate"),
        (route(""), "2: routes.r", "add `to`"),
        (route("    to: []"), "4: routes.r.to", "at least one destination"),
        (route("    to:\n    - queue: q\n    - queue: q"), "6: routes.r.to[1]", "already in the list"),
        (route("    to:\n    - amqp: {}"), "5: routes.r.to[0].amqp", "does not support"),
        (route("    to: [queue: q]\n    start: 2026-03-01"), "5: routes.r.start", "with its offset"),
        (route("    to: [queue: q]\n    dead_letter: a"), "5: routes.r.dead_letter", "(a -> a)"),
        (route("    to: [topic: b]\n  s: { from: b, to: [topic: a] }"), "5: routes.s.to[0]", "(b -> a -> b)"),
        (route("    to: [queue: q]\n  s: { from: r.dead, to: [topic: a] }"), "5: routes.s.to[0]", "-> r.dead)"),
        (
            route("    to: [queue: q]\n    when:\n      body:\n        n:\n        - 1\n        - over: 2"),
            "9: routes.r.when.body.n[1]",
            "unknown operator",
        ),
    ];
    for (text, place, way_out) in cases {
        let fault = parse(&text).unwrap_err().to_string();
        assert!(fault.starts_with(&format!("{place}: ")) && fault.contains(way_out), "{text}\n{fault}");
    }
}

#[test]
fn the_examples_are_valid() {
    for example in [include_str!("../../config/weir.yaml"), include_str!("../../config/aws.yaml")] {
        assert!(Config::parse(example, &|_| Some("123456789012".into())).unwrap().routes.contains_key("fraud-checks"));
    }
}

impl Config {
    /// For other modules' tests.
    pub fn routes_of(yaml: &str) -> BTreeMap<String, RouteConfig> {
        parse(&format!("routes: {{ {yaml} }}")).unwrap().routes
    }
}
