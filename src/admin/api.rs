//! The HTTP API behind the commands.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{post, put},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::Status;
use crate::{
    auth,
    broker::{Bell, Refusal, Shard},
    moment,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    /// A time, as [`moment::parse`] reads it.
    pub to: String,
}

#[derive(Serialize, Deserialize)]
pub struct Rewound {
    pub messages: u64,
}

/// The body of every refusal.
#[derive(Serialize, Deserialize)]
pub struct Reason {
    pub reason: String,
}

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(Reason { reason: self.1 })).into_response()
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status =
            if matches!(refusal, Refusal::NotFound(_)) { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
        Self(status, refusal.to_string())
    }
}

/// The broker, for a caller who has logged in.
struct Admitted(Arc<Shard>);

impl FromRequestParts<Arc<Status>> for Admitted {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, status: &Arc<Status>) -> Result<Self, Problem> {
        // The default login is no secret, so a page in the operator's browser must not be able to use it.
        if request.headers.contains_key(header::ORIGIN) {
            return Err(Problem(StatusCode::FORBIDDEN, "web pages may not call this API".into()));
        }
        let basic =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
        let login = basic.and_then(|encoded| STANDARD.decode(encoded).ok()).unwrap_or_default();
        let mut parts = login.splitn(2, |&byte| byte == b':');
        if parts.next().zip(parts.next()).and_then(|(user, password)| auth::log_in(user, password)).is_none() {
            return Err(Problem(StatusCode::UNAUTHORIZED, "the login was refused".into()));
        }
        let not_ready = || Problem(StatusCode::SERVICE_UNAVAILABLE, "Weir is still starting".into());
        status.shard.get().cloned().map(Self).ok_or_else(not_ready)
    }
}

pub fn routes() -> Router<Arc<Status>> {
    Router::new().route("/vhosts/{name}", put(add_vhost)).route("/queues/{vhost}/{name}/rewind", post(rewind))
}

async fn add_vhost(Admitted(shard): Admitted, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    let is_new = shard.call(|broker| broker.add_vhost(&name)).await?;
    Ok(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

/// Answers once the messages are in the queue, durably. The rewind goes on even if the caller does not wait.
async fn rewind(
    Admitted(shard): Admitted,
    Path((vhost, name)): Path<(String, String)>,
    Json(Rewind { to }): Json<Rewind>,
) -> Result<Json<Rewound>, Problem> {
    let refilled = {
        let mut broker = shard.lock_routed(&Bell::default()).await;
        let since = moment::parse(&to, broker.now().wall)
            .map_err(|error| Problem(StatusCode::BAD_REQUEST, error.to_string()))?;
        let queue = broker.find_queue(&vhost, &name, None)?;
        let refilled = broker.rewind(queue, since)?;
        broker.commit_and_ring(&Bell::default());
        refilled
    };
    let messages =
        refilled.await.map_err(|_| Problem(StatusCode::NOT_FOUND, "the queue was deleted meanwhile".into()))?;
    shard.call(|_| Ok(Json(Rewound { messages }))).await
}
