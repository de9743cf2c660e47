//! SQS and SNS as destinations.

mod failure;
mod message;
mod sns;
mod sqs;

use std::{collections::BTreeMap, sync::Arc};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use sns::Sns;
pub use sqs::Sqs;

/// The SDK's settings for each region, loaded at the first send there. Destinations in one region share its
/// credentials and connections, and a daemon that sends nothing to AWS pays nothing for it.
#[derive(Clone, Default)]
pub struct Sdk {
    regions: Arc<Mutex<BTreeMap<Option<String>, LazyConfig>>>,
}

type LazyConfig = Arc<OnceCell<SdkConfig>>;

impl Sdk {
    async fn config(&self, region: &Option<String>) -> SdkConfig {
        let slot = Arc::clone(self.regions.lock().entry(region.clone()).or_default());
        slot.get_or_init(|| load(region)).await.clone()
    }
}

async fn load(region: &Option<String>) -> SdkConfig {
    // The delivery loop retries. The SDK's own attempts would multiply its, and know nothing of a group's order.
    let loader = aws_config::defaults(BehaviorVersion::v2026_12_14()).retry_config(RetryConfig::disabled());
    match region {
        Some(region) => loader.region(Region::new(region.clone())).load().await,
        None => loader.load().await,
    }
}
