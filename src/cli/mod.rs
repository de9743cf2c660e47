//! The commands that talk to a running daemon.

use std::{fmt::Write, time::Duration};

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Args;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    admin::api::{Reason, Rewind, Rewound},
    broker::names::DEFAULT_VHOST,
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Daemon {
    /// The daemon's admin listener.
    #[arg(long, value_name = "URL", env = "WEIR_ADMIN_URL", default_value = "http://127.0.0.1:15672")]
    admin_url: String,
    #[arg(long, env = "WEIR_USER", default_value = "guest")]
    user: String,
    #[arg(long, env = "WEIR_PASSWORD", hide_env_values = true, default_value = "guest")]
    password: String,
    /// Print the result as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct RewindArguments {
    queue: String,
    /// An RFC 3339 time, an age such as 2h, or earliest.
    #[arg(long, value_name = "TIME")]
    to: String,
    #[arg(long, default_value = DEFAULT_VHOST)]
    vhost: String,
    #[command(flatten)]
    daemon: Daemon,
}

impl Daemon {
    fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        let url = path
            .iter()
            .fold(format!("{}/api", self.admin_url.trim_end_matches('/')), |url, part| url + "/" + &escape(part));
        let settings =
            ureq::config::Config::builder().proxy(None).http_status_as_error(false).timeout_connect(Some(CONNECT_TIME));
        let request = settings.build().new_agent().post(&url).content_type("application/json");
        let request = request
            .header("authorization", format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.password))));
        let unreachable =
            || format!("no answer from {}; is Weir running, and is WEIR_ADMIN_URL right?", self.admin_url);
        let mut response = request.send(serde_json::to_vec(body)?).with_context(unreachable)?;
        let (status, text) = (response.status(), response.body_mut().read_to_string()?);
        match serde_json::from_str(&text) {
            Ok(answer) if status.is_success() => Ok(answer),
            _ => bail!(
                serde_json::from_str(&text).map_or(format!("{url} answered {status}"), |Reason { reason }| reason)
            ),
        }
    }
}

/// Spells a name as one part of a path.
fn escape(name: &str) -> String {
    name.bytes().fold(String::new(), |mut spelled, byte| {
        _ = if byte.is_ascii_alphanumeric() { spelled.write_char(byte.into()) } else { write!(spelled, "%{byte:02X}") };
        spelled
    })
}

pub fn rewind(RewindArguments { queue, to, vhost, daemon }: RewindArguments) -> Result<()> {
    let rewound: Rewound = daemon.post(&["queues", &vhost, &queue, "rewind"], &Rewind { to })?;
    match daemon.json {
        true => println!("{}", serde_json::to_string(&rewound)?),
        false => println!("messages that entered {queue} again: {}", rewound.messages),
    }
    Ok(())
}
