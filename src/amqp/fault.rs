//! The errors that close a channel or a connection.

use std::{fmt, io};

use super::method::MethodId;
use crate::{broker::Refusal, log, record::wire::Malformed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }

    pub fn closes_only_the_channel(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    pub fn because(self, text: impl Into<String>) -> Fault {
        Fault { code: self, text: text.into().into(), culprit: (0, 0) }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    text: Box<str>,
    /// The method that caused it, if one did.
    pub culprit: MethodId,
}

impl Fault {
    pub fn blaming(self, method: MethodId) -> Self {
        Self { culprit: method, ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.text)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden(why) => Code::AccessRefused.because(why),
            Refusal::NotFound(why) => Code::NotFound.because(why),
            Refusal::Locked(why) => Code::ResourceLocked.because(why),
            Refusal::Precondition(why) => Code::PreconditionFailed.because(why),
            Refusal::Unsupported(why) => Code::NotImplemented.because(why),
        }
    }
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Code::FrameError.because("cannot decode a frame")
    }
}

impl From<log::Error> for Fault {
    fn from(error: log::Error) -> Self {
        tracing::error!(%error, "cannot read a message for delivery");
        Code::InternalError.because("a message cannot be read; the broker's log says why")
    }
}

/// Why a connection ends.
#[derive(Debug)]
pub enum End {
    /// The client asked, and has its answer coming.
    Closed,
    /// The client is to be told.
    Fault(Fault),
    /// There is nobody to tell.
    Lost(io::Error),
}

impl<F: Into<Fault>> From<F> for End {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}
