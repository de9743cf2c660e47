//! The admin listener: health, readiness, metrics, and the API.

pub mod api;

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    broker::Shard,
    metrics::{self, Source},
};

/// The listener answers from the moment that the process starts, before there is a broker to ask.
#[derive(Default)]
pub struct Status {
    /// Set once the daemon is ready.
    pub sources: OnceLock<Vec<Box<dyn Source>>>,
    pub shard: OnceLock<Arc<Shard>>,
    pub draining: CancellationToken,
}

pub async fn serve(listener: TcpListener, status: Arc<Status>) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .nest("/api", api::routes())
        .with_state(status);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "the admin listener has stopped");
    }
}

async fn readiness(State(status): State<Arc<Status>>) -> (StatusCode, &'static str) {
    match (status.draining.is_cancelled(), status.sources.get()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        (false, None) => (StatusCode::SERVICE_UNAVAILABLE, "recovering the data directory\n"),
        (false, Some(_)) => (StatusCode::OK, "ready\n"),
    }
}

async fn scrape(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let render = move || metrics::render(status.sources.get().map_or(&[], Vec::as_slice));
    let text = tokio::task::spawn_blocking(render).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE);
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}
