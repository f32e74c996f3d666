//! The ways in which a request is refused.

use alloc::string::ToString;
use core::fmt::Display;

use crate::exception::{Exception, ReplyCode};
use crate::host::manage::{Refusal, RefusalKind};

pub(super) type Result<T> = core::result::Result<T, Refusal>;

pub(super) fn refusal(kind: RefusalKind, reason: impl Display) -> Refusal {
    Refusal { kind, reason: reason.to_string() }
}

pub(super) fn denied(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Denied, reason)
}

pub(super) fn not_found(reason: impl Display) -> Refusal {
    refusal(RefusalKind::NotFound, reason)
}

pub(super) fn invalid(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Invalid, reason)
}

pub(super) fn conflict(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Conflict, reason)
}

pub(super) fn unavailable(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Unavailable, reason)
}

impl From<Exception> for Refusal {
    fn from(exception: Exception) -> Self {
        match exception.code {
            ReplyCode::AccessRefused => denied(exception.cause()),
            ReplyCode::NotFound => not_found(exception.cause()),
            _ => invalid(exception.cause()),
        }
    }
}
