//! What the broker may and must have done, by the history. A client seldom knows the moment at which its packet
//! took effect, so each rule works with the earliest and the latest.

pub mod lifetime;
pub mod messages;
pub mod subscriptions;
pub mod wills;
