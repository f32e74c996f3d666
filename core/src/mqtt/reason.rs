//! The reason codes of version 5, by which earlier versions' errors are known too.

use alloc::string::{String, ToString};
use core::fmt::{self, Display};

pub(crate) type Result<T = ()> = core::result::Result<T, Fault>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Success = 0x00,
    NoMatchingSubscribers = 0x10,
    NoSubscriptionExisted = 0x11,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    ImplementationError = 0x83,
    UnsupportedVersion = 0x84,
    ClientIdNotValid = 0x85,
    NotAuthorized = 0x87,
    ServerUnavailable = 0x88,
    ServerShuttingDown = 0x8B,
    BadAuthenticationMethod = 0x8C,
    KeepAliveTimeout = 0x8D,
    SessionTakenOver = 0x8E,
    TopicNameInvalid = 0x90,
    PacketIdNotFound = 0x92,
    TopicAliasInvalid = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    AdministrativeAction = 0x98,
    MaximumConnectTime = 0xA0,
}

impl Reason {
    #[cold]
    pub fn because(self, cause: impl Display) -> Fault {
        Fault { reason: self, cause: cause.to_string() }
    }

    /// The code of a CONNACK before version 5. `None` where that version closes without one.
    pub fn return_code(self) -> Option<u8> {
        match self {
            Self::Success => Some(0),
            Self::UnsupportedVersion => Some(1),
            Self::ClientIdNotValid => Some(2),
            Self::ServerUnavailable | Self::QuotaExceeded => Some(3),
            Self::NotAuthorized => Some(5),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fault {
    pub reason: Reason,
    pub cause: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MQTT {:#04x} - {}", self.reason as u8, self.cause)
    }
}
