//! The `weir` command.

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand, ValueEnum};
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};
use weirmq::{cli, config::Config, daemon};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One log behind Kafka and AMQP, with routes to SQS and SNS.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon. SIGHUP reloads the config file; SIGTERM drains and exits.
    Serve {
        /// A YAML file. Without one, Weir runs on its defaults.
        #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
        config: Option<PathBuf>,
        /// Overrides the file's data_dir.
        #[arg(long, value_name = "DIR", env = "WEIR_DATA_DIR")]
        data_dir: Option<PathBuf>,
        /// error, warn, info, debug or trace.
        #[arg(long, value_name = "LEVEL", env = "WEIR_LOG_LEVEL", default_value = "info")]
        log_level: Level,
        /// Logs go to standard error. [default: text on a terminal, otherwise json]
        #[arg(long, value_name = "FORMAT", env = "WEIR_LOG_FORMAT")]
        log_format: Option<LogFormat>,
    },
    /// Check a config file, and change nothing.
    Check { file: PathBuf },
    /// Refill a queue with what its bindings match since a time. Returns when that is done.
    Rewind(cli::RewindArguments),
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn main() -> ExitCode {
    // The allocator turns huge pages off for the whole process, to keep its own memory small. The log asks for them for
    // its few write buffers. If this is refused, writes are only slower.
    _ = rustix::thread::disable_transparent_huge_pages(false);
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weir: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve { config, data_dir, log_level, log_format } => {
            start_logging(log_level, log_format);
            daemon::serve(&daemon::Options { config, data_dir })
        }
        Command::Rewind(arguments) => cli::rewind(arguments),
        Command::Check { file } => {
            let Config { topics, routes, .. } = Config::load(&file)?;
            println!("{} is valid (topics: {}, routes: {})", file.display(), topics.len(), routes.len());
            Ok(())
        }
    }
}

fn start_logging(level: Level, format: Option<LogFormat>) {
    let on_terminal = std::io::stderr().is_terminal();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format.unwrap_or(if on_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => lines.with_ansi(on_terminal).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // The libraries' detailed logs can hold credentials, so the level is only Weir's own.
    let levels = Targets::new().with_target("weirmq", level).with_default(level.min(Level::WARN));
    tracing_subscriber::registry().with(lines).with(levels).init();
}
