//! Class `confirm`.

use super::ChannelContext;
use crate::exception::{Result, raise};
use crate::session::amqp::channel::Mode;
use crate::session::amqp::confirms::Confirms;
use crate::wire::{ConfirmSelect, ConfirmSelectOk};

impl ChannelContext<'_> {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect) -> Result {
        match self.channel.mode {
            Mode::Plain => {
                let confirms = Confirms::after(self.cx.config.counter_starts.confirms);
                self.channel.mode = Mode::Confirm(confirms);
            }
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                raise!(PreconditionFailed, "cannot switch from tx to confirm mode")
            }
        }
        self.reply_unless(select.no_wait, ConfirmSelectOk {});
        Ok(())
    }
}
