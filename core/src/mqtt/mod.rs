//! MQTT 3.1, 3.1.1 and 5 on the wire, and its topics. Decoding borrows from the input.
//!
//! What a broker does with packets is in `session/mqtt/`.

mod field;
mod filters;
mod packet;
mod properties;
mod reason;
pub(crate) mod topic;
pub(crate) mod write;

pub(crate) use field::{Reader, as_text};
pub(crate) use filters::Filters;
pub(crate) use packet::{
    Connect, Header, Kind, Packet, Publish, Subscribe, SubscribeOptions, Unsubscribe, Version, Will,
};
pub(crate) use properties::{Properties, Property, PropertyValue};
pub(crate) use reason::{Fault, Reason, Result};
