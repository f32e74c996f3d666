//! Class `confirm`: publisher confirms, in order and coalesced.

use super::channel::{Call, Channel, Mode};
use super::link::Link;
use crate::exception::{Result, raise};
use crate::wire::{BasicAck, ConfirmSelect, ConfirmSelectOk};

#[derive(Debug, Default)]
pub(super) struct Confirms {
    published: u64,
    confirmed: u64,
}

impl Confirms {
    #[inline]
    pub fn record(&mut self) {
        self.published += 1;
    }
}

impl Channel {
    #[inline]
    pub(super) fn has_confirms(&self) -> bool {
        matches!(&self.mode, Mode::Confirm(confirms) if confirms.published > confirms.confirmed)
    }

    pub(super) fn send_confirms(&mut self, link: &mut Link) {
        if let Mode::Confirm(Confirms { published, confirmed }) = &mut self.mode
            && published > confirmed
        {
            let multiple = *published > *confirmed + 1;
            link.send(self.number, BasicAck { delivery_tag: *published, multiple });
            *confirmed = *published;
        }
    }
}

impl Call<'_> {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect) -> Result {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                raise!(PreconditionFailed, "cannot switch from tx to confirm mode")
            }
        }
        self.reply_unless(select.no_wait, ConfirmSelectOk {});
        Ok(())
    }
}
