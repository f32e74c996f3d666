//! What links need from their host: a name for the broker, passwords, and sockets to other brokers.
//!
//! The core runs the links. It holds their passwords only [sealed](sealer), so that no log,
//! recording or listing can show one.

#[cfg(feature = "cli")]
mod allowed_hosts;
mod broker_name;
#[cfg(feature = "cli")]
mod dial;
mod key;
mod key_file;
#[cfg(feature = "cli")]
mod lookups;
mod sealer;
mod upgrade;

#[cfg(feature = "cli")]
pub(crate) use self::allowed_hosts::{AllowedHosts, HostPattern};
pub(crate) use self::broker_name::BrokerName;
#[cfg(feature = "cli")]
pub(crate) use self::dial::{Dial, Dialled};
pub(crate) use self::key::KeyBytes;
pub(crate) use self::key_file::KEY_FILE;
#[cfg(feature = "cli")]
pub(crate) use self::lookups::Lookups;
pub(crate) use self::sealer::Sealer;
pub(crate) use self::upgrade::upgrades;

/// The settings for links. Not `Debug`, because it may hold a key.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// In place of the name that the broker gives itself.
    pub broker_name: Option<String>,
    /// The key that the members of a cluster share.
    pub shared_key: Option<KeyBytes>,
    #[cfg(feature = "cli")]
    pub allowed_hosts: AllowedHosts,
}
