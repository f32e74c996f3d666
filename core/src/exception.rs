//! AMQP exceptions: a reply code and a text that names the cause.

use alloc::format;
use alloc::string::String;
use core::fmt::Display;

pub(crate) type Result<T = (), E = Exception> = core::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl ReplyCode {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    /// An exception with this code. Clients match on these texts, so they follow RabbitMQ's.
    #[cold]
    pub fn because(self, cause: impl Display) -> Exception {
        Exception { code: self, text: format!("{} - {cause}", self.name()), at_memory_limit: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Exception {
    pub code: ReplyCode,
    pub text: String,
    pub at_memory_limit: bool,
}

impl Exception {
    /// Refuses what the memory limit has no room for, however long the client would wait.
    #[cold]
    pub fn at_memory_limit(cause: impl Display) -> Self {
        Self { at_memory_limit: true, ..ReplyCode::PreconditionFailed.because(cause) }
    }

    /// Whether this closes only the channel on which it arose.
    pub fn spares_connection(&self) -> bool {
        (400..500).contains(&(self.code as u16))
    }

    /// The text without the name of the code.
    pub fn cause(&self) -> &str {
        &self.text[self.code.name().len() + " - ".len()..]
    }

    /// The text, cut to fit a short string.
    pub fn short_text(&self) -> &[u8] {
        &self.text.as_bytes()[..self.text.floor_char_boundary(u8::MAX.into())]
    }
}

/// Returns from the function with an exception: `raise!(NotFound, "no queue '{name}'")`.
macro_rules! raise {
    ($code:ident, $($cause:tt)+) => {
        return Err($crate::exception::ReplyCode::$code.because(format_args!($($cause)+)))
    };
}
pub(crate) use raise;
