//! A point in time as people write it.

use crate::record::Timestamp;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a time: write 2027-01-05T14:00:00Z, an age such as 2h, or earliest")]
pub struct NotATime(String);

/// Reads an RFC 3339 time, an age such as `2h`, or `earliest`.
pub fn parse(text: &str, now: Timestamp) -> Result<Timestamp, NotATime> {
    let earliest = (text == "earliest").then_some(Timestamp::MIN);
    let exact = || text.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond());
    let ago = || humantime::parse_duration(text).ok().and_then(|age| now.checked_sub(age.as_millis().try_into().ok()?));
    earliest.or_else(exact).or_else(ago).ok_or_else(|| NotATime(text.into()))
}

#[test]
fn each_form_is_read_and_a_time_with_no_zone_is_not_guessed_at() {
    let read = |text| parse(text, 10_000_000).ok();
    assert_eq!(["earliest", "2h", "1970-01-01T01:00:01+01:00"].map(read), [i64::MIN, 2_800_000, 1000].map(Some));
    assert_eq!(["2027-01-05T14:00:00", "14:00", "2", ""].map(read), [None; 4]);
}
