//! DescribeClientQuotas: no client has a quota, so no filter matches one.

use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use crate::kafka::Context;

pub async fn handle(_: &Context, _: DescribeClientQuotasRequest, _: i16) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse::default().with_error_message(None).with_entries(Some(Vec::new()))
}
