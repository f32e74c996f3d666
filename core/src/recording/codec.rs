//! How plain data is laid out: numbers as LEB128, sequences behind their length, variants behind
//! their number, and fields in order.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;

use bytes::Bytes;

use crate::wire::{OwnedTable, Table};
use crate::{FileName, Secret};

pub(super) struct Reader<'a>(pub &'a [u8]);

pub(super) trait Codec<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(reader: &mut Reader<'a>) -> Option<Self>;
}

/// Lists the fields of structs. Leaving one out does not compile.
macro_rules! structs {
    ($($name:ident { $($field:ident),* $(,)? })*) => {$(
        impl<'a> Codec<'a> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn get(reader: &mut Reader<'a>) -> Option<Self> {
                Some(Self { $($field: Codec::get(reader)?),* })
            }
        }
    )*};
}

/// Numbers the variants of enums, and lists their fields. Leaving one out does not compile.
macro_rules! enums {
    ($($name:ty {
        $($number:literal $variant:ident $(($only:ident))? $({ $($field:ident),* })?),* $(,)?
    })*) => {$(
        impl<'a> Codec<'a> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => {
                        out.push($number);
                        $($only.put(out);)?
                        $($($field.put(out);)*)?
                    }
                )*}
            }

            fn get(reader: &mut Reader<'a>) -> Option<Self> {
                match reader.0.split_off_first()? {
                    $($number => {
                        $(let $only = Codec::get(reader)?;)?
                        $($(let $field = Codec::get(reader)?;)*)?
                        Some(Self::$variant $(($only))? $({ $($field),* })?)
                    })*
                    _ => None,
                }
            }
        }
    )*};
}

/// Stores each type as another, which `$from` may refuse.
macro_rules! conversions {
    ($($name:ty as $stored:ty: |$it:ident| $to:expr, $from:expr;)*) => {$(
        impl<'a> Codec<'a> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let $it = self;
                $to.put(out);
            }

            fn get(reader: &mut Reader<'a>) -> Option<Self> {
                let $it = <$stored>::get(reader)?;
                $from
            }
        }
    )*};
}

pub(super) use {conversions, enums, structs};

impl Codec<'_> for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn get(reader: &mut Reader) -> Option<Self> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *reader.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

impl<'a> Codec<'a> for &'a [u8] {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        out.extend_from_slice(self);
    }

    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        let len = usize::get(reader)?;
        reader.0.split_off(..len)
    }
}

conversions! {
    bool as u64: |it| u64::from(*it), Some(it != 0);
    u16 as u64: |it| u64::from(*it), it.try_into().ok();
    u32 as u64: |it| u64::from(*it), it.try_into().ok();
    usize as u64: |it| (*it as u64), it.try_into().ok();
    i64 as u64: |it| it.cast_unsigned(), Some(it.cast_signed());
    [u8; 32] as &[u8]: |it| it.as_slice(), it.try_into().ok();
    Vec<u8> as &[u8]: |it| it.as_slice(), Some(it.into());
    Bytes as &[u8]: |it| (&it[..]), Some(Bytes::copy_from_slice(it));
    Secret as &[u8]: |it| it.expose(), Some(it.to_vec().into());
    OwnedTable as &[u8]: |it| it.view().as_bytes(), Table::parse(it).ok().map(Table::to_owned);
    &'a str as &[u8]: |it| it.as_bytes(), str::from_utf8(it).ok();
    String as &str: |it| it.as_str(), Some(it.into());
    SocketAddr as &str: |it| it.to_string(), it.parse().ok();
    FileName as &str: |it| it.to_string(), FileName::parse(it);
}

impl<'a, T: Codec<'a>> Codec<'a> for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        (0..usize::get(reader)?).map(|_| T::get(reader)).collect()
    }
}

impl<'a, T: Codec<'a>> Codec<'a> for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        if bool::get(reader)? { T::get(reader).map(Some) } else { Some(None) }
    }
}

impl<'a, T: Codec<'a>> Codec<'a> for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        T::get(reader).map(Box::new)
    }
}

impl<'a, A: Codec<'a>, B: Codec<'a>> Codec<'a> for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        Some((A::get(reader)?, B::get(reader)?))
    }
}
