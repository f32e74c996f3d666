//! What a queue knows of a page that is on disk, or of a whole list of such entries that is.
//!
//! Entries have one encoding in memory, in stored lists and in checkpoints. A stored list may hold
//! the entries of other lists, so a few entries stand for a backlog of any size.

use alloc::vec::Vec;
use core::iter;
use core::mem;
use core::ops::RangeInclusive;

use super::record::Var;
use crate::blob::Extent;
use crate::tally::{Amount, Tally};
use crate::wire::{DecodeError, Field, Reader};

/// The time of something that never happens.
pub(crate) const NEVER: u64 = u64::MAX;
/// A position has its lane above this bit, and its serial number below.
pub(crate) const LANE_SHIFT: u32 = 52;
/// No lane comes near its end, so a serial number beyond this is nonsense.
pub(crate) const MAX_SERIAL: u64 = 1 << (LANE_SHIFT - 1);

/// What has happened to all the messages of an entry since they were written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    /// There has been a restart, so the transient ones are void.
    pub is_recovered: bool,
    /// There has been a crash.
    pub may_be_redelivered: bool,
    pub have_back_offs_ended: bool,
    pub are_held_revived: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The positions that it covers.
    pub first: u64,
    pub len: u64,
    pub ready: Amount,
    pub back_off: Amount,
    pub held: Amount,
    /// No deadline in it is earlier.
    pub earliest: u64,
    /// The deadline of the first ready message, or a time no later.
    pub head_deadline: u64,
    /// No back-off in it ends, and no delayed message is due, before this time.
    pub wake_ms: u64,
    pub changes: Changes,
    pub extent: Extent,
    pub kind: EntryKind<'a>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum EntryKind<'a> {
    Page(PageDetails<'a>),
    List(ListDetails),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PageDetails<'a> {
    /// The extent is one message, not a packed run.
    pub is_single: bool,
    pub is_head_deadline_exact: bool,
    /// How many messages the extent holds, those that are settled or other queues' included.
    pub stored_count: u16,
    /// The state of each message.
    pub slots: &'a [u8],
    /// Which messages of a shared page are this queue's. It is empty for any other page.
    pub selection: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ListDetails {
    /// 1 for a list of pages, and else one more than that of the lists in it.
    pub level: u8,
    /// The same bytes in another file. It equals the entry's extent once the first copy has failed.
    pub mirror: Extent,
    /// Where anything in the list lies.
    pub files: FileRanges,
}

/// The lowest and the highest file of pages and lists, and then the same for the mirrors of lists. A
/// file of mirrors fills slowly, so one range for both would reach back over many others.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FileRanges([[u64; 2]; 2]);

impl FileRanges {
    pub const NONE: Self = Self([[u64::MAX, 0]; 2]);

    pub fn join(self, other: Self) -> Self {
        let join = |[a, b]: [u64; 2], [c, d]: [u64; 2]| [a.min(c), b.max(d)];
        Self([join(self.0[0], other.0[0]), join(self.0[1], other.0[1])])
    }

    pub fn each(self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.0.into_iter().map(|[first, last]| first..=last).filter(|it| !it.is_empty())
    }
}

impl<'a> Entry<'a> {
    /// The entries in `bytes`, each with its size, up to the first that is malformed.
    pub fn all_in(bytes: &'a [u8]) -> impl Iterator<Item = (Self, usize)> {
        let mut reader = Reader::new(bytes);
        iter::from_fn(move || {
            let before = reader.rest().len();
            let entry = (before > 0).then(|| reader.read().ok())??;
            Some((entry, before - reader.rest().len()))
        })
    }

    pub fn end(&self) -> u64 {
        self.first + self.len
    }

    pub fn count(&self) -> u64 {
        self.ready.all.count + self.back_off.all.count + self.held.all.count
    }

    /// 0 for a page.
    pub fn level(&self) -> u8 {
        if let EntryKind::List(list) = self.kind { list.level } else { 0 }
    }

    /// The extents that it names, each with an estimate of how many of its bytes are needed.
    pub fn needed_extents(&self) -> impl Iterator<Item = (Extent, u64)> + use<> {
        let (extent, count) = (self.extent, self.count());
        let (own_bytes, mirror) = match self.kind {
            EntryKind::Page(page) => (extent.share_bytes(count, page.stored_count.into()), None),
            EntryKind::List(list) => (extent.stored_bytes(), Some(list.mirror)),
        };
        iter::once((extent, own_bytes)).chain(mirror.map(|it| (it, it.stored_bytes())))
    }

    /// Every file that it or anything in it names is in these ranges.
    pub fn files(&self) -> FileRanges {
        let own = [self.extent.file; 2];
        match self.kind {
            EntryKind::Page(_) => FileRanges([own, FileRanges::NONE.0[1]]),
            EntryKind::List(it) => it.files.join(FileRanges([own, [it.mirror.file; 2]])),
        }
    }

    /// Makes the counts show `changes`, and notes them for whoever reads the extent.
    pub fn apply(&mut self, changes: Changes) {
        let ready = self.ready;
        if changes.have_back_offs_ended && self.back_off.all.count > 0 {
            self.ready += mem::take(&mut self.back_off);
            (self.changes.have_back_offs_ended, self.wake_ms) = (true, NEVER);
        }
        if changes.are_held_revived && self.held.all.count > 0 {
            self.ready += mem::take(&mut self.held);
            self.changes.are_held_revived = true;
        }
        if changes.is_recovered {
            for amount in [&mut self.ready, &mut self.back_off, &mut self.held] {
                amount.all = amount.persistent;
            }
            self.changes.is_recovered = true;
        }
        self.changes.may_be_redelivered |= changes.may_be_redelivered;
        if self.ready != ready {
            self.head_deadline = self.earliest;
            if let EntryKind::Page(page) = &mut self.kind {
                page.is_head_deadline_exact = false;
            }
        }
    }
}

const IS_LIST: u64 = 1;
const IS_RECOVERED: u64 = 1 << 1;
const MAY_BE_REDELIVERED: u64 = 1 << 2;
const HAS_TIMES: u64 = 1 << 3;
const IS_SINGLE: u64 = 1 << 4;
const IS_HEAD_DEADLINE_EXACT: u64 = 1 << 5;
const HAS_SET_ASIDE: u64 = 1 << 6;
const HAVE_BACK_OFFS_ENDED: u64 = 1 << 7;
const ARE_HELD_REVIVED: u64 = 1 << 8;

impl<'a> Field<'a> for Entry<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        let page = if let EntryKind::Page(page) = self.kind { Some(page) } else { None };
        let times = [self.earliest, self.head_deadline, self.wake_ms];
        let has_set_aside = self.back_off.all.count + self.held.all.count > 0;
        let flags = [
            (IS_LIST, page.is_none()),
            (IS_RECOVERED, self.changes.is_recovered),
            (MAY_BE_REDELIVERED, self.changes.may_be_redelivered),
            (HAS_TIMES, times != [NEVER; 3]),
            (IS_SINGLE, page.is_some_and(|it| it.is_single)),
            (IS_HEAD_DEADLINE_EXACT, page.is_some_and(|it| it.is_head_deadline_exact)),
            (HAS_SET_ASIDE, has_set_aside),
            (HAVE_BACK_OFFS_ENDED, self.changes.have_back_offs_ended),
            (ARE_HELD_REVIVED, self.changes.are_held_revived),
        ];
        let flags = flags.iter().map(|&(flag, is_set)| flag * u64::from(is_set)).sum();
        let (lane, serial) = (self.first >> LANE_SHIFT, self.first % (1 << LANE_SHIFT));
        encode_numbers([flags, lane, serial, self.len], out);
        self.ready.encode(out);
        if has_set_aside {
            self.back_off.encode(out);
            self.held.encode(out);
        }
        if flags & HAS_TIMES != 0 {
            let [earliest, head_deadline, wake_ms] = times;
            let head_after_ms = head_deadline.wrapping_sub(earliest);
            encode_numbers([earliest.wrapping_add(1), head_after_ms, wake_ms.wrapping_add(1)], out);
        }
        encode_extent(self.extent, out);
        match self.kind {
            EntryKind::Page(PageDetails { stored_count, slots, selection, .. }) => {
                let numbers = [stored_count.into(), slots.len() as u64, selection.len() as u64];
                encode_numbers(numbers, out);
                out.extend_from_slice(slots);
                out.extend_from_slice(selection);
            }
            EntryKind::List(ListDetails { level, mirror, files: FileRanges(ranges) }) => {
                encode_numbers([mirror.file, mirror.offset], out);
                ranges
                    .iter()
                    .for_each(|[first, last]| encode_numbers([first.wrapping_add(1), *last], out));
                level.encode(out);
            }
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let [flags, lane, serial, len] = decode_numbers(reader)?;
        let has = |flag: u64| flags & flag != 0;
        let ready = reader.read()?;
        let (back_off, held) =
            if has(HAS_SET_ASIDE) { (reader.read()?, reader.read()?) } else { Default::default() };
        let [earliest, head_after_ms, wake_ms] =
            if has(HAS_TIMES) { decode_numbers(reader)? } else { [0; 3] };
        let extent = decode_extent(reader)?;
        let kind = if has(IS_LIST) {
            let [file, offset, first, last, first_mirror, last_mirror] = decode_numbers(reader)?;
            let files = FileRanges([
                [first.wrapping_sub(1), last],
                [first_mirror.wrapping_sub(1), last_mirror],
            ]);
            let mirror = Extent { file, offset, ..extent };
            EntryKind::List(ListDetails { level: reader.read()?, mirror, files })
        } else {
            let [stored_count, slots_len, selection_len] = decode_numbers(reader)?;
            EntryKind::Page(PageDetails {
                is_single: has(IS_SINGLE),
                is_head_deadline_exact: has(IS_HEAD_DEADLINE_EXACT),
                stored_count: narrow(stored_count)?,
                slots: reader.take(narrow(slots_len)?)?,
                selection: reader.take(narrow(selection_len)?)?,
            })
        };
        let entry = Self {
            first: (lane << LANE_SHIFT) | serial,
            len,
            ready,
            back_off,
            held,
            earliest: earliest.wrapping_sub(1),
            head_deadline: earliest.wrapping_sub(1).wrapping_add(head_after_ms),
            wake_ms: wake_ms.wrapping_sub(1),
            changes: Changes {
                is_recovered: has(IS_RECOVERED),
                may_be_redelivered: has(MAY_BE_REDELIVERED),
                have_back_offs_ended: has(HAVE_BACK_OFFS_ENDED),
                are_held_revived: has(ARE_HELD_REVIVED),
            },
            extent,
            kind,
        };
        require(serial.saturating_add(len) <= MAX_SERIAL && (1..=len).contains(&entry.count()))?;
        Ok(entry)
    }
}

/// The count has two more bits, which say whether none, all or some are persistent.
impl Field<'_> for Amount {
    fn encode(&self, out: &mut Vec<u8>) {
        let Self { all, persistent } = *self;
        match persistent.count {
            0 => encode_numbers([all.count << 2, all.bytes], out),
            _ if persistent == all => encode_numbers([(all.count << 2) | 1, all.bytes], out),
            count => {
                encode_numbers([(all.count << 2) | 2, all.bytes, count, persistent.bytes], out)
            }
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let [tagged_count, bytes] = decode_numbers(reader)?;
        let all = Tally { count: tagged_count >> 2, bytes };
        let persistent = match tagged_count & 3 {
            0 => Tally::default(),
            1 => all,
            _ => decode_numbers(reader).map(|[count, bytes]| Tally { count, bytes })?,
        };
        let is_possible = |it: Tally| it.bytes <= it.count.min(1 << 22) << 30;
        require(is_possible(all) && is_possible(persistent))?;
        require(persistent.count <= all.count && persistent.bytes <= all.bytes)?;
        Ok(Self { all, persistent })
    }
}

fn encode_extent(Extent { file, offset, len, checksum, index_len }: Extent, out: &mut Vec<u8>) {
    encode_numbers([file, offset, len.into(), index_len.into()], out);
    checksum.encode(out);
}

fn decode_extent(reader: &mut Reader) -> Result<Extent, DecodeError> {
    let [file, offset, len, index_len] = decode_numbers(reader)?;
    require(offset >= index_len)?;
    let (len, index_len) = (narrow(len)?, narrow(index_len)?);
    Ok(Extent { file, offset, len, checksum: reader.read()?, index_len })
}

fn encode_numbers<const N: usize>(numbers: [u64; N], out: &mut Vec<u8>) {
    numbers.into_iter().for_each(|number| Var(number).encode(out));
}

fn decode_numbers<const N: usize>(reader: &mut Reader) -> Result<[u64; N], DecodeError> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = reader.read::<Var>()?.0;
    }
    Ok(numbers)
}

fn narrow<T: TryFrom<u64>>(number: u64) -> Result<T, DecodeError> {
    number.try_into().map_err(|_| DecodeError::Truncated)
}

fn require(is_plausible: bool) -> Result<(), DecodeError> {
    if is_plausible { Ok(()) } else { Err(DecodeError::Truncated) }
}
