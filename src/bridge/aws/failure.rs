//! Whose fault an error from AWS is. In doubt it is not the record's: waiting loses nothing.

use std::error::Error;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};

use crate::bridge::destination::Failure;

const CONTENT_TOO_LARGE: u16 = 413;

/// Parameters that are right or wrong for every record alike, in lower case.
const DESTINATION_PARAMETERS: [&str; 6] =
    ["queueurl", "topicarn", "targetarn", "topic name", "messagegroupid", "messagededuplicationid"];

pub(super) fn of_call<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E>) -> Failure {
    match (error.code(), error.raw_response().map(|reply| reply.status().as_u16())) {
        (_, Some(CONTENT_TOO_LARGE)) => Failure::Never("HTTP 413: the request is too large".into()),
        (Some(code), status) => classify(code, error.message(), status.is_some_and(|status| status < 500)),
        (None, Some(status)) => Failure::TryAgain(format!("HTTP {status}: {}", causes(&error))),
        (None, None) => Failure::TryAgain(causes(&error)),
    }
}

pub(super) fn classify(code: &str, message: Option<&str>, sender_fault: bool) -> Failure {
    let message = message.unwrap_or_default();
    let names_the_record = match code.trim_start_matches("AWS.SimpleQueueService.").trim_end_matches("Exception") {
        "InvalidMessageContents" | "ParameterValueInvalid" | "BatchRequestTooLong" => true,
        // One code serves for a message that is too long and for a topic in another region.
        "InvalidParameter" | "InvalidParameterValue" => {
            let message = message.to_lowercase();
            message.contains("message") && !DESTINATION_PARAMETERS.iter().any(|name| message.contains(name))
        }
        _ => false,
    };
    let reason = format!("{code}: {message}");
    if sender_fault && names_the_record { Failure::Never(reason) } else { Failure::TryAgain(reason) }
}

/// Puts the verdicts of a reply in the order of the call. An entry's id is its place there.
pub(super) fn in_order<'a>(
    entries: usize,
    verdicts: impl Iterator<Item = (&'a str, Result<(), Failure>)>,
) -> Vec<Result<(), Failure>> {
    let mut ordered = vec![None; entries];
    for (id, verdict) in verdicts {
        if let Some(slot) = id.parse().ok().and_then(|place: usize| ordered.get_mut(place)) {
            *slot = Some(verdict);
        }
    }
    let unanswered = || Err(Failure::TryAgain("the reply left this entry out".into()));
    ordered.into_iter().map(|verdict| verdict.unwrap_or_else(unanswered)).collect()
}

fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_wrong_with_the_record_is_for_good() {
        let cases = [
            ("InvalidMessageContents", "Invalid binary character '#x0'", true),
            ("AWS.SimpleQueueService.BatchRequestTooLong", "Batch requests cannot be longer", true),
            ("InvalidParameterValue", "Reason: Message must be shorter than 1024 bytes.", true),
            ("InvalidParameter", "Invalid parameter: Message too long", true),
            ("InvalidParameter", "Invalid parameter: TopicArn", false),
            ("InvalidParameterValue", "The request must contain the parameter MessageGroupId.", false),
            ("AWS.SimpleQueueService.NonExistentQueue", "The specified queue does not exist.", false),
            ("KMSThrottling", "Could not encrypt the message", false),
            ("AccessDenied", "not authorized to perform: sqs:SendMessage", false),
        ];
        for (code, message, for_good) in cases {
            assert_eq!(matches!(classify(code, Some(message), true), Failure::Never(_)), for_good, "{code}: {message}");
            assert!(matches!(classify(code, Some(message), false), Failure::TryAgain(_)));
        }
    }

    #[test]
    fn an_entry_that_the_reply_leaves_out_is_sent_again() {
        let verdicts = in_order(3, [("2", Ok(())), ("7", Ok(())), ("0", Ok(()))].into_iter());
        assert!(matches!(verdicts[..], [Ok(()), Err(Failure::TryAgain(_)), Ok(())]));
    }
}
