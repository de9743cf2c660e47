//! `listeners`: where Weir accepts connections.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{error::Fault, setting::Setting};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listeners {
    pub kafka: KafkaListener,
    pub amqp: Listener,
    pub aws: Listener,
    pub admin: Listener,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub bind: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaListener {
    pub bind: SocketAddr,
    pub advertise: Option<Advertised>,
}

/// The address that Kafka clients are told to come back to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub host: String,
    pub port: u16,
}

impl Default for Listeners {
    fn default() -> Self {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        Self {
            kafka: KafkaListener { bind: loopback(9092), advertise: None },
            amqp: Listener { bind: loopback(5672) },
            aws: Listener { bind: loopback(4566) },
            admin: Listener { bind: loopback(15672) },
        }
    }
}

impl Listeners {
    pub(super) fn read(setting: &Setting, allow_anonymous: bool) -> Result<Self, Fault> {
        let mut listeners = Self::default();
        let [kafka, amqp, aws, admin] = setting.fields(["kafka", "amqp", "aws", "admin"], &[])?;
        let [kafka, advertise] = kafka.map_or(Ok([None; 2]), |kafka| kafka.fields(["bind", "advertise"], &["tls"]))?;
        listeners.kafka.advertise = advertise.map(Advertised::read).transpose()?;

        let mut binds = [
            ("kafka", kafka, &mut listeners.kafka.bind),
            ("amqp", bind_of(amqp)?, &mut listeners.amqp.bind),
            ("aws", bind_of(aws)?, &mut listeners.aws.bind),
            ("admin", bind_of(admin)?, &mut listeners.admin.bind),
        ];
        for (_, setting, address) in &mut binds {
            if let Some(setting) = setting {
                **address = read_bind(setting, allow_anonymous)?;
            }
        }
        for (name, setting, address) in &binds {
            let rival = binds.iter().find(|(other, _, theirs)| other != name && overlap(address, theirs));
            if let (Some(setting), Some((other, ..))) = (setting, rival) {
                return Err(setting.fault(format!("the {other} listener has this port too: give each its own")));
            }
        }
        Ok(listeners)
    }
}

fn bind_of(listener: Option<&Setting>) -> Result<Option<&Setting>, Fault> {
    listener.map_or(Ok(None), |listener| listener.fields(["bind"], &["tls"]).map(|[bind]| bind))
}

fn read_bind(setting: &Setting, allow_anonymous: bool) -> Result<SocketAddr, Fault> {
    let address: SocketAddr = setting.parse("an IP address and a port, as 127.0.0.1:9092", |text| text.parse().ok())?;
    if !address.ip().to_canonical().is_loopback() && !allow_anonymous {
        return Err(setting.fault(format!(
            "anyone who can reach {address} could read and write everything: \
             bind to 127.0.0.1, or set `allow_anonymous: true` at the top of the file"
        )));
    }
    Ok(address)
}

/// Port 0 asks the system for any free port, so it collides with none.
fn overlap(left: &SocketAddr, right: &SocketAddr) -> bool {
    let same_host = left.ip() == right.ip() || left.ip().is_unspecified() || right.ip().is_unspecified();
    same_host && left.port() == right.port() && left.port() != 0
}

impl Advertised {
    fn read(setting: &Setting) -> Result<Self, Fault> {
        setting.parse("a host and a port that clients can reach, as weir.example.com:9092", |text| {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
                Some(address) => address.parse::<Ipv6Addr>().is_ok_and(|ip| !ip.is_unspecified()).then_some(address)?,
                None => (is_host_name(host) && host != "0.0.0.0").then_some(host)?,
            };
            Some(Self { host: host.into(), port: port.parse().ok().filter(|&port| port != 0)? })
        })
    }
}

fn is_host_name(host: &str) -> bool {
    !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
