//! Runs the built daemon on loopback for one test.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

/// After this long, something that should happen counts as not having happened.
const PATIENCE: Duration = Duration::from_secs(60);
const CONFIG: &str = "
listeners:
  kafka: { bind: 127.0.0.1:0 }
  amqp: { bind: 127.0.0.1:0 }
  aws: { bind: 127.0.0.1:0 }
  admin: { bind: 127.0.0.1:0 }
";

struct Daemon {
    process: Child,
    _home: TempDir,
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Runs `test` with the AMQP address of a new daemon.
pub async fn with_daemon(test: impl AsyncFnOnce(SocketAddr) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let home = TempDir::new()?;
    fs::write(home.path().join("weir.yaml"), CONFIG)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.args(["serve", "--config", "weir.yaml"]).current_dir(&home).stderr(Stdio::piped());
    let mut daemon = Daemon { process: command.spawn()?, _home: home };

    // The system chooses the ports, and the log tells them.
    let mut log = BufReader::new(daemon.process.stderr.take().expect("it is piped")).lines().map_while(Result::ok);
    let mut events = log.by_ref().map(|line| serde_json::from_str::<serde_json::Value>(&line).expect(&line));
    let listening = events.find(|event| event["listener"] == "amqp").expect("the daemon listens");
    let address = serde_json::from_value(listening["address"].clone())?;
    thread::spawn(|| log.for_each(|line| eprintln!("{line}")));
    tokio::time::timeout(PATIENCE, test(address)).await?
}
