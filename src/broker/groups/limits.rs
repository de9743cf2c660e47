//! The bounds on groups. A request that would pass one is refused, and nothing is evicted.

use std::ops::RangeInclusive;
use std::time::Duration;

pub const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(6)..=Duration::from_secs(30 * 60);

/// How long a member's first join may wait. Its client may have given up and come back under another id.
pub const FIRST_JOIN_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Under the consumer protocol, the broker chooses the session timeout.
pub const CONSUMER_SESSION_TIMEOUT: Duration = Duration::from_secs(45);

/// A member learns of a change only by its heartbeat, and a partition takes two of them to move.
pub const CONSUMER_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A subscription's regular expression, once compiled.
pub const PATTERN_BYTES_MAX: usize = 256 << 10;

/// Members of one group, counting those that have only been given an id.
pub const MEMBERS_MAX: usize = 4096;

/// Names, subscriptions and assignments of one group, which are saved as one journal entry.
pub const GROUP_BYTES_MAX: usize = 16 << 20;

/// The same, for all groups of one protocol together.
pub const MEMBERSHIP_BYTES_MAX: usize = 256 << 20;

/// What lasts of all groups together, apart from their members: over two million offsets that carry no metadata.
pub const SAVED_BYTES_MAX: usize = 256 << 20;

pub const OFFSET_METADATA_BYTES_MAX: usize = 4096;

/// The longest string that every version of Kafka's protocol can carry back to a client.
pub const NAME_BYTES_MAX: usize = i16::MAX as usize;

/// How long an offset outlives its last use.
pub const OFFSET_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// How often expired offsets and abandoned groups are looked for.
pub const EXPIRY_INTERVAL: Duration = Duration::from_secs(10 * 60);
