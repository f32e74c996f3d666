//! Publishing, showing, finding, moving and deleting messages.

mod browse;
mod bulk;
mod life;
mod names;
mod publish;
mod removal;
mod search;
mod selection;
mod shown;

pub(super) use self::browse::{browse, browse_delayed, get};
pub(super) use self::bulk::{import, publish_many};
pub(super) use self::life::life;
pub(super) use self::publish::publish;
pub(super) use self::removal::{ack, discard, move_to_queue, revive};
pub(super) use self::search::{body, delayed_body, search, search_delayed};
