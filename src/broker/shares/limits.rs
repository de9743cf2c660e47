//! The bounds on share groups. A request that would pass one is refused, and nothing is evicted.

/// How often a record is delivered before it is given up.
pub const DELIVERIES_MAX: u32 = 5;

/// Records that one group has taken from one partition and not settled. It takes no more until some are.
pub const UNSETTLED_MAX: u64 = if cfg!(test) { 16 } else { 2000 };

/// Runs of alike acknowledgements for one partition in one request.
pub const ACKNOWLEDGEMENTS_MAX: usize = 1 << 20;

/// Members of one group.
pub const MEMBERS_MAX: usize = 4096;

/// Names and subscriptions of the members of all groups.
pub const MEMBER_BYTES_MAX: usize = 64 << 20;

/// Names and partitions of all sessions.
pub const SESSION_BYTES_MAX: usize = 64 << 20;

/// Groups, their settings and the partitions that they read, at `ROW_BYTES` each and the length of any name.
pub const SAVED_BYTES_MAX: usize = 256 << 20;

/// About what a group, a queue, a member or a session takes in memory, apart from its names.
pub const ROW_BYTES: usize = 1024;
