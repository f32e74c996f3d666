//! The primitive field types that methods, properties and tables are made of.

use alloc::vec::Vec;

/// How deep tables and arrays may nest, counting the outermost.
pub const MAX_TABLE_DEPTH: usize = 32;

/// Why bytes could not be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("a name is not valid UTF-8")]
    NotUtf8,
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables are nested more than {MAX_TABLE_DEPTH} deep")]
    TooDeep,
    #[error("unknown method {0}.{1}")]
    UnknownMethod(u16, u16),
}

/// A cursor over borrowed bytes.
#[derive(Debug, Clone)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, DecodeError> {
        T::decode(self)
    }

    #[inline]
    pub fn finish(&self) -> Result<(), DecodeError> {
        if self.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }
}

/// A value with one encoding on the wire.
pub(crate) trait Field<'a>: Sized {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! big_endian_fields {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let (bytes, rest) = reader.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
                reader.rest = rest;
                Ok(Self::from_be_bytes(*bytes))
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian_fields!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// A short string of any bytes. Encoding panics beyond 255 of them.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u8 = reader.read()?;
        reader.take(len.into())
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::try_from(self.len()).expect("a short string has at most 255 bytes"));
        out.extend_from_slice(self);
    }
}

/// A short string that must be UTF-8.
impl<'a> Field<'a> for &'a str {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        str::from_utf8(reader.read()?).map_err(|_| DecodeError::NotUtf8)
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_bytes().encode(out);
    }
}

/// Bytes behind a 32-bit length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LongBytes<'a>(pub &'a [u8]);

impl<'a> Field<'a> for LongBytes<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u32 = reader.read()?;
        reader.take(len as usize).map(Self)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        u32::try_from(self.0.len()).expect("a long string is under 4 GiB").encode(out);
        out.extend_from_slice(self.0);
    }
}
