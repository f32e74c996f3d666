//! Class `basic`, on the sending side: a message arrives frame by frame and is routed.

use core::mem;

use super::channel::{Call, Mode};
use super::link::Link;
use super::reply_to::{PSEUDO_QUEUE, is_direct_reply};

use crate::exception::{ReplyCode, Result, raise};
use crate::host::Config;
use crate::memory::Charge;
use crate::message::{Draft, Message, check_expiration};
use crate::store::LogIndex;
use crate::vhost::Vhosts;
use crate::wire::*;

const NO_ROUTE: u16 = 312;

/// A publish whose content has not all arrived.
#[derive(Debug)]
pub(super) struct Assembly {
    draft: Draft,
    mandatory: bool,
    /// The body still to come, once the header has told.
    missing_bytes: Option<usize>,
    reservation: Charge,
}

impl Call<'_> {
    #[inline]
    pub(super) fn publish(&mut self, publish: BasicPublish) -> Result {
        if publish.immediate {
            raise!(NotImplemented, "immediate=true");
        }
        let mut draft = match self.channel.mode {
            // A transaction keeps its drafts, so each should be no larger than its message.
            Mode::Transaction(_) => Draft::default(),
            _ => mem::take(&mut self.cx.spare_draft),
        };
        draft.start(publish.exchange, publish.routing_key);
        self.channel.assembly = Some(Assembly {
            draft,
            mandatory: publish.mandatory,
            missing_bytes: None,
            reservation: self.link.reserved.charge(0),
        });
        Ok(())
    }

    #[inline]
    pub(super) fn handle_content(&mut self, frame: Frame) -> Result {
        let assembly = self.channel.assembly.as_mut().expect("a publish is under way");
        let missing_bytes = match (assembly.missing_bytes, frame.kind) {
            (None, FrameKind::Header) => {
                let reply_address =
                    self.channel.reply_queue.map(|id| &*self.cx.vhosts.queue(id).definition.name);
                let body_bytes = accept_header(
                    frame.payload,
                    &mut assembly.draft,
                    reply_address,
                    self.link,
                    &self.cx.config,
                )?;
                assembly.reservation.set(frame.payload.len() + body_bytes);
                body_bytes
            }
            (Some(missing_bytes), FrameKind::Body) => {
                let Some(rest_bytes) = missing_bytes.checked_sub(frame.payload.len()) else {
                    raise!(FrameError, "the body is longer than its content header says");
                };
                assembly.draft.extend_body(frame.payload);
                rest_bytes
            }
            (None, _) => raise!(
                UnexpectedFrame,
                "expected content header for class 60, got non content header frame instead"
            ),
            (Some(_), _) => {
                raise!(UnexpectedFrame, "expected content body, got non content body frame instead")
            }
        };
        assembly.missing_bytes = Some(missing_bytes);
        self.link.reserved_ms = self.cx.now.monotonic_ms;
        match self.channel.assembly.take_if(|_| missing_bytes == 0) {
            Some(assembly) => self.route(assembly),
            None => Ok(()),
        }
    }

    #[inline]
    fn route(
        &mut self,
        Assembly { mut draft, mut mandatory, reservation, .. }: Assembly,
    ) -> Result {
        let (cx, link) = (&mut *self.cx, &*self.link);
        cx.vhosts.accept_dead_letter_route(
            link.vhost,
            &link.login.user,
            &link.grant,
            &mut draft,
        )?;
        let message = draft.view();
        link.grant.publish(message, || cx.vhosts.is_topic(link.vhost, message.exchange()))?;
        cx.vhosts.route(link.vhost, message, &mut cx.route)?;
        cx.vhosts.testify(&mut cx.actions);
        self.channel.published += 1;
        cx.totals.published += 1;
        if cx.route.queues.is_empty() {
            mandatory &= !is_direct_reply(message);
            *if mandatory {
                &mut cx.totals.unroutable_returned
            } else {
                &mut cx.totals.unroutable_dropped
            } += 1;
            cx.incidents.note_unroutable(
                (&link.login, self.channel.number, cx.now.wall_ms),
                message,
                mandatory,
            );
        } else if cx.chaos.is_some() && self.strike_publish() {
            return Ok(());
        }
        let cx = &mut *self.cx;
        let queues = &cx.route.queues;
        if let Mode::Transaction(transaction) = &mut self.channel.mode {
            transaction.publish(draft, queues, mandatory, reservation);
            return Ok(());
        }
        draft.hide_blind_copies();
        if self.link.capabilities.shovel
            && !queues.is_empty()
            && let Mode::Confirm(confirms) = &mut self.channel.mode
        {
            if !queues.iter().all(|&id| cx.vhosts.queue(id).has_room_for(draft.view())) {
                confirms.record(LogIndex::default(), false);
                return Ok(());
            }
            restore_exchange(&mut draft, self.link, &cx.vhosts);
        }
        if mandatory && queues.is_empty() {
            send_return(self.link, self.channel.number, draft.view());
        }
        let receipt = cx.vhosts.enqueue(&mut draft, queues);
        if let Mode::Confirm(confirms) = &mut self.channel.mode {
            let ticket =
                if receipt.is_journalled { cx.vhosts.ticket() } else { LogIndex::default() };
            confirms.record(ticket, receipt.refusals == 0);
            cx.totals.confirmed += 1;
        }
        if draft.memory_bytes() <= cx.config.page_bytes {
            cx.spare_draft = draft;
        }
        Ok(())
    }
}

/// A shovel reaches a queue through an exchange `leveret.shovel.ID.ORIGINAL`. Consumers are shown the
/// original, to which many publish their retries, if the shovel's user may publish there too.
#[cold]
fn restore_exchange(draft: &mut Draft, link: &Link, vhosts: &Vhosts) {
    let used = draft.view().exchange().to_vec();
    let rest = used.strip_prefix(b"leveret.shovel.").unwrap_or_default();
    let Some(original) = rest.splitn(2, |&byte| byte == b'.').nth(1) else { return };
    draft.set_exchange(original);
    if link.grant.publish(draft.view(), || vhosts.is_topic(link.vhost, original)).is_err() {
        draft.set_exchange(&used);
    }
}

/// Refuses a message that no amount of waiting would make room for.
#[inline]
pub(super) fn check_size(header: ContentHeader, link: &Link, config: &Config) -> Result {
    let (size, max_size) = (header.body_bytes, config.max_message_bytes);
    if size > max_size as u64 {
        raise!(
            PreconditionFailed,
            "message size {size} is larger than configured max size {max_size}"
        );
    }
    let (held, limit) = (link.reserved.used_bytes(), config.memory_limit_bytes);
    if held + size as usize > limit / 2 {
        raise!(
            PreconditionFailed,
            "message size {size}, with {held} bytes of unfinished messages and transactions on \
             this connection, is more than half of the memory limit {limit}"
        );
    }
    Ok(())
}

/// Checks a content header and adds it to `draft`. Returns the size of the body.
#[inline]
fn accept_header(
    payload: &[u8],
    draft: &mut Draft,
    reply_address: Option<&str>,
    link: &Link,
    config: &Config,
) -> Result<usize> {
    let malformed =
        |error| ReplyCode::FrameError.because(format_args!("cannot decode properties: {error}"));
    let header = ContentHeader::decode(payload).map_err(malformed)?;
    if header.class != ContentHeader::BASIC_CLASS {
        let class = header.class;
        raise!(
            UnexpectedFrame,
            "expected content header for class 60, got one for class {class} instead"
        );
    }
    let properties = Properties::decode(header.properties).map_err(malformed)?;
    check_size(header, link, config)?;
    properties.user_id.map_or(Ok(()), |claimed| link.grant.user_id(claimed))?;
    properties.expiration.map_or(Ok(()), check_expiration)?;
    if properties.reply_to == Some(PSEUDO_QUEUE.as_bytes()) {
        let Some(address) = reply_address else {
            raise!(PreconditionFailed, "fast reply consumer does not exist")
        };
        let properties = Properties { reply_to: Some(address.as_bytes()), ..properties };
        draft.describe(&properties, &properties.encode(), header.body_bytes as usize);
    } else {
        draft.describe(&properties, header.properties, header.body_bytes as usize);
    }
    draft.check_routing_headers()?;
    Ok(header.body_bytes as usize)
}

pub(super) fn send_return(link: &mut Link, channel: u16, message: Message) {
    let (exchange, routing_key) = (message.exchange(), message.routing_key());
    link.send(channel, BasicReturn { code: NO_ROUTE, text: b"NO_ROUTE", exchange, routing_key });
    link.send_content(channel, message);
}
