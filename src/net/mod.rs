//! What the listeners share: accepting connections, and buffers in each direction.

mod incoming;
mod outgoing;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use incoming::Incoming;
pub use outgoing::Outgoing;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::metrics;

/// What every listener is run with.
#[derive(Clone)]
pub struct Gate {
    /// Cancelled when the daemon begins to drain.
    pub draining: CancellationToken,
    /// One for each connection, so that the log always has file descriptors left.
    pub permits: Arc<Semaphore>,
}

impl Gate {
    /// Gives each connection a task. Once the daemon drains, it accepts no more and returns when they have all ended.
    pub async fn accept<F>(
        &self,
        protocol: &'static str,
        listener: TcpListener,
        serve: impl Fn(TcpStream, SocketAddr) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (tasks, open) = (TaskTracker::new(), metrics::CONNECTIONS.with_label_values(&[protocol]));
        while let Some(accepted) = self.draining.run_until_cancelled(listener.accept()).await {
            match (
                accepted.and_then(|pair| pair.0.set_nodelay(true).map(|()| pair)),
                self.permits.clone().try_acquire_owned(),
            ) {
                (Ok((stream, peer)), Ok(permit)) => {
                    let (connection, open) = (serve(stream, peer), open.clone());
                    tasks.spawn(async move {
                        open.inc();
                        connection.await;
                        open.dec();
                        drop(permit);
                    });
                }
                (Ok((_, peer)), Err(_)) => {
                    tracing::warn!(protocol, %peer, "refused a connection: raise the limit on open files to allow more");
                }
                (Err(error), _) => {
                    tracing::warn!(protocol, %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
        drop(listener);
        tasks.close();
        tasks.wait().await;
    }
}
