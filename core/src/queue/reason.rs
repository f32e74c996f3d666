//! Why a message leaves its queue without a delivery.

use crate::host::manage::Discard;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// It has waited out its delay. This is no death, and leaves no `x-death`.
    Due,
}

impl Reason {
    /// In the order of their numbers on disk. The numbers after them are for held dead letters.
    const DEATHS: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    pub fn death(self) -> Option<Discard> {
        Discard::DEATHS.get(self as usize).copied()
    }

    /// A message that is due needs no record, since it stays due.
    pub(super) fn stored(self, is_held: bool) -> Option<u8> {
        let number = Self::DEATHS.iter().position(|&it| it == self)?;
        Some((number + if is_held { Self::DEATHS.len() } else { 0 }) as u8)
    }

    /// Also says whether the dead letter is held.
    pub fn of_stored(number: u8) -> Option<(Self, bool)> {
        let (number, count) = (usize::from(number), Self::DEATHS.len());
        (number < 2 * count).then(|| (Self::DEATHS[number % count], number >= count))
    }
}
