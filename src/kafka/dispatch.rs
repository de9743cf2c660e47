//! Which requests are served, at which versions, and by whom. ApiVersions reads the same table.

use std::ops::RangeInclusive;

use anyhow::{Context as _, Result, bail};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader, api_versions_response::ApiVersion},
    protocol::{Decodable, Encodable, HeaderVersion},
};

use super::{Context, fetch, list_offsets, produce};
use crate::{net::Outgoing, record::wire::put_sized};

const API_VERSIONS: RangeInclusive<i16> = 0..=4;

macro_rules! requests {
    ($($key:ident $versions:expr => $handler:path,)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            // As in Kafka 4, versions 0 to 2 are listed and refused: librdkafka looks for them before it compresses.
            (ApiKey::Produce, 0..=produce::NEWEST_VERSION),
            (ApiKey::Fetch, fetch::OLDEST_VERSION..=fetch::NEWEST_VERSION),
            (ApiKey::ApiVersions, API_VERSIONS),
            $((ApiKey::$key, $versions),)*
        ];

        async fn handle(context: &Context, key: ApiKey, header: &RequestHeader, mut body: Bytes, out: &mut Outgoing) -> Result<()> {
            let (version, correlation) = (header.request_api_version, header.correlation_id);
            match key {
                ApiKey::Fetch => {
                    let request = Decodable::decode(&mut body, version)?;
                    fetch::handle(context, request, version, correlation, out).await;
                    Ok(())
                }
                ApiKey::ApiVersions => put_reply(out, correlation, &api_versions(), version),
                $(ApiKey::$key => {
                    let request = Decodable::decode(&mut body, version)?;
                    put_reply(out, correlation, &Box::pin($handler(context, request, version)).await, version)
                })*
                _ => bail!("{key:?} version {version} is not supported"),
            }
        }
    };
}

requests! {
    ListOffsets 1..=9 => list_offsets::handle,
}

/// Answers any request but a Produce that can be served. An error costs the connection.
pub async fn answer(context: &mut Context, key: i16, version: i16, mut frame: Bytes, out: &mut Outgoing) -> Result<()> {
    let key = ApiKey::try_from(key).ok().with_context(|| format!("there is no request with the key {key}"))?;
    let is_served = SERVED.iter().any(|(served, versions)| *served == key && versions.contains(&version));
    if key == ApiKey::ApiVersions && !is_served {
        // The client learns from this, in the one version that all can read, what it may ask for.
        let correlation = RequestHeader::decode(&mut frame, 1)?.correlation_id;
        return put_reply(
            out,
            correlation,
            &api_versions().with_error_code(ResponseError::UnsupportedVersion.code()),
            0,
        );
    }
    if !is_served {
        bail!("{key:?} version {version} is not supported");
    }
    let mut header = RequestHeader::decode(&mut frame, key.request_header_version(version))?;
    context.client_id = header.client_id.take().unwrap_or_default();
    handle(context, key, &header, frame, out).await.with_context(|| format!("in {key:?} version {version}"))
}

fn api_versions() -> ApiVersionsResponse {
    let listed = SERVED.iter().map(|(key, versions)| {
        ApiVersion::default()
            .with_api_key(*key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(listed.collect())
}

fn put_reply<R: Encodable + HeaderVersion>(
    out: &mut Outgoing,
    correlation: i32,
    reply: &R,
    version: i16,
) -> Result<()> {
    let (header, mut outcome) = (ResponseHeader::default().with_correlation_id(correlation), Ok(()));
    put_sized(&mut out.buffer, |out| {
        outcome = header.encode(out, R::header_version(version)).and_then(|()| reply.encode(out, version));
    });
    outcome
}
