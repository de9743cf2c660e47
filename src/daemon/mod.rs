//! The running process: what starts, in which order, and how it stops.

mod topics;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    sync::{Semaphore, oneshot},
    task::JoinSet,
};

use crate::{
    admin, amqp,
    bridge::Routes,
    broker::{Committer, Shard, ShardMetrics},
    config::{Config, Listeners},
    kafka,
    log::{self, disk::RealDisk},
    net::Gate,
};

/// How long clients get to take their last replies.
const CONNECTIONS_DRAIN_TIME: Duration = Duration::from_secs(5);
/// File descriptors that clients cannot take: for the log, the routes and the admin listener.
const RESERVED_FILES: u64 = 4096;
/// Threads for reads that go to the disk.
const READER_THREADS: usize = 32;

/// Where the settings come from.
#[derive(Clone, Debug)]
pub struct Options {
    pub config: Option<PathBuf>,
    /// Overrides the file's.
    pub data_dir: Option<PathBuf>,
}

impl Options {
    fn load(&self) -> Result<Config> {
        let mut config = self.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
        if let Some(data_dir) = &self.data_dir {
            config.data_dir = data_dir.clone();
        }
        Ok(config)
    }
}

/// Serves until SIGTERM or SIGINT, or until the disk fails.
pub fn serve(options: &Options) -> Result<()> {
    let config = options.load()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(READER_THREADS).enable_all().build()?;
    let outcome = runtime.block_on(run(options, config));
    runtime.shutdown_background();
    outcome
}

async fn run(options: &Options, config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let gate = Gate { draining: Default::default(), permits: Semaphore::new(connections_allowed()).into() };
    let status = Arc::new(admin::Status { draining: gate.draining.clone(), ..Default::default() });
    let in_data_dir = || format!("data directory {}", config.data_dir.display());
    let disk = RealDisk::lock(&config.data_dir).with_context(in_data_dir)?;
    tokio::spawn(admin::serve(listen("admin", config.listeners.admin.bind)?, status.clone()));

    let (shard, committer) = Shard::open(Arc::new(disk)).with_context(in_data_dir)?;
    let mut commits = Commits::start(committer)?;
    let background = tokio::spawn({
        let shard = shard.clone();
        async move { shard.run().await }
    });
    let serving = async {
        let mut routes = Routes::new(shard.clone());
        apply(&config, &shard, &mut routes).await?;
        let (addresses, mut listeners) = (&config.listeners, JoinSet::new());
        let (advertised, data_dir) = (addresses.kafka.advertise.clone(), config.data_dir.clone());
        listeners.spawn(kafka::serve(
            listen("kafka", addresses.kafka.bind)?,
            shard.clone(),
            advertised,
            data_dir,
            gate.clone(),
        ));
        listeners.spawn(amqp::serve(
            listen("amqp", addresses.amqp.bind)?,
            shard.clone(),
            config.max_message_size,
            gate.clone(),
        ));
        if addresses.aws != Listeners::default().aws {
            tracing::warn!("nothing listens on listeners.aws: this version does not serve the SQS and SNS APIs");
        }
        status.shard.get_or_init(|| shard.clone());
        status.sources.get_or_init(|| vec![Box::new(ShardMetrics(shard.clone()))]);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = %config.data_dir.display(), "ready");

        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hang_up.recv() => match reload(options, &config, &shard, &mut routes).await {
                    Ok(()) => tracing::info!("reloaded the config file"),
                    Err(error) => tracing::error!(error = format!("{error:#}"), "kept the old settings"),
                },
            }
        }
        tracing::info!("draining");
        shard.lock().begin_draining();
        gate.draining.cancel();
        _ = tokio::join!(tokio::time::timeout(CONNECTIONS_DRAIN_TIME, listeners.join_all()), routes.drain());
        anyhow::Ok(())
    };
    let served = tokio::select! {
        served = serving => served,
        failure = commits.ended() => return failure.context("stopping, because nothing more can be made durable"),
    };
    background.abort();
    commits.stop().await?;
    served.inspect(|()| tracing::info!("stopped"))
}

async fn reload(options: &Options, running: &Config, shard: &Shard, routes: &mut Routes) -> Result<()> {
    let config = options.load()?;
    anyhow::ensure!(
        (&config.data_dir, &config.listeners, config.max_message_size)
            == (&running.data_dir, &running.listeners, running.max_message_size),
        "`data_dir`, `listeners` and `max_message_size` change only at a restart"
    );
    apply(&config, shard, routes).await
}

/// The part of the file that a reload can change.
async fn apply(config: &Config, shard: &Shard, routes: &mut Routes) -> Result<()> {
    shard.call(|broker| topics::apply(broker, &config.topics)).await?;
    shard.call(|broker| config.vhosts.iter().try_for_each(|vhost| broker.add_vhost(vhost).map(drop))).await?;
    routes.apply(&config.routes).await;
    Ok(())
}

fn listen(name: &str, address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let listener = listen().with_context(|| format!("cannot listen on {address}; set listeners.{name}.bind"))?;
    tracing::info!(listener = name, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// Raises the limit on open files as far as it may go, and shares it out.
fn connections_allowed() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the limit that stands is read back below.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(1 << 20);
    (files - RESERVED_FILES.min(files / 2)) as usize
}

/// The committer's thread.
struct Commits {
    stop: Arc<AtomicBool>,
    thread: thread::Thread,
    outcome: oneshot::Receiver<log::Result<()>>,
}

impl Commits {
    fn start(committer: Committer) -> Result<Self> {
        let (stop, (report, outcome)) = (Arc::new(AtomicBool::new(false)), oneshot::channel());
        let work = {
            let stop = stop.clone();
            move || _ = report.send(committer.run(&stop))
        };
        Ok(Self {
            stop,
            thread: thread::Builder::new().name("weir-commit".into()).spawn(work)?.thread().clone(),
            outcome,
        })
    }

    async fn ended(&mut self) -> Result<()> {
        Ok((&mut self.outcome).await??)
    }

    async fn stop(mut self) -> Result<()> {
        self.stop.store(true, Ordering::Release);
        self.thread.unpark();
        self.ended().await
    }
}
