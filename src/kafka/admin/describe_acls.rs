//! DescribeAcls: answered as by a Kafka with no authorizer, from which consoles learn to hide their ACL pages.

use kafka_protocol::{
    ResponseError,
    messages::{DescribeAclsRequest, DescribeAclsResponse},
};

use crate::kafka::Context;

pub async fn handle(_: &Context, _: DescribeAclsRequest, _: i16) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(ResponseError::SecurityDisabled.code())
        .with_error_message(Some("Weir has no ACLs".into()))
}
