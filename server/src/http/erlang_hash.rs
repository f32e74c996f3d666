//! The hash by which RabbitMQ names the arguments of a binding.
//!
//! Terraform keeps that name in its state, so it must be the same here. It is Erlang's `phash2`,
//! which never changes between releases, of the table as RabbitMQ holds it: a list of
//! `{Key, Type, Value}` in the order of the keys.

use leveret_core::wire::{Table, Value};

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Each kind of term is mixed in with its own multiple of [`GOLDEN_RATIO`].
#[derive(Clone, Copy)]
enum Kind {
    SmallInteger = 1,
    EndOfList = 2,
    Atom = 3,
    Tuple = 9,
    LargeNegative = 10,
    LargePositive = 11,
    Float = 12,
    Binary = 13,
}

impl Kind {
    fn constant(self) -> u32 {
        GOLDEN_RATIO.wrapping_mul(self as u32)
    }
}

/// For a table that is not empty.
pub(super) fn of_table(table: Table) -> u32 {
    let mut rows: Vec<_> = table.iter().collect();
    rows.sort_by_key(|&(key, _)| key);
    let mut hash = Hash(0);
    hash.rows(rows);
    hash.0
}

struct Hash(u32);

impl Hash {
    fn rows<'a>(&mut self, rows: impl IntoIterator<Item = (&'a [u8], Value<'a>)>) {
        for (key, value) in rows {
            self.words(Kind::Tuple, 3, 0);
            self.binary(key);
            self.typed(value);
        }
        self.end_list();
    }

    /// The name of the type, and then the value.
    fn typed(&mut self, value: Value) {
        self.atom(type_name(value));
        match value {
            Value::Void => self.atom("undefined"),
            Value::Bool(value) => self.atom(if value { "true" } else { "false" }),
            Value::F32(number) => self.float(number.into()),
            Value::F64(number) => self.float(number),
            Value::String(bytes) | Value::Bytes(bytes) => self.binary(bytes),
            Value::Timestamp(seconds) => self.integer(seconds.into()),
            Value::Decimal { scale, digits } => {
                self.words(Kind::Tuple, 2, 0);
                self.integer(scale.into());
                self.integer(digits.into());
            }
            Value::Table(table) => self.rows(table.iter()),
            Value::Array(array) => {
                for item in array.iter() {
                    self.words(Kind::Tuple, 2, 0);
                    self.typed(item);
                }
                self.end_list();
            }
            integer => self.integer(integer.as_integer().unwrap_or_default().into()),
        }
    }

    fn end_list(&mut self) {
        self.words(Kind::EndOfList, 2, 0);
    }

    fn atom(&mut self, name: &str) {
        let hash = name.bytes().fold(0_u32, |hash, byte| {
            let hash = (hash << 4).wrapping_add(byte.into());
            let top = hash & 0xf000_0000;
            hash ^ (top >> 24) ^ top
        });
        self.words(Kind::Atom, hash, 0);
    }

    fn integer(&mut self, number: i128) {
        let size = number.unsigned_abs();
        if !(-(1 << 27)..1 << 27).contains(&number) {
            let kind = if number < 0 { Kind::LargeNegative } else { Kind::LargePositive };
            return self.words(kind, size as u32, (size >> 32) as u32);
        }
        if number < 0 {
            self.words(Kind::SmallInteger, size as u32, 0);
        }
        self.words(Kind::SmallInteger, number as u32, 0);
    }

    fn float(&mut self, number: f64) {
        let bits = if number == 0.0 { 0 } else { number.to_bits() };
        self.words(Kind::Float, (bits >> 32) as u32, bits as u32);
    }

    /// Bob Jenkins's `lookup2`.
    fn binary(&mut self, bytes: &[u8]) {
        self.0 = self.0.wrapping_add(Kind::Binary.constant());
        if bytes.is_empty() {
            return;
        }
        let (blocks, rest) = bytes.as_chunks::<12>();
        // The length takes the lowest byte of the last word.
        let mut last = [0; 12];
        for (index, &byte) in rest.iter().enumerate() {
            last[index + usize::from(index >= 8)] = byte;
        }
        let add = |mut state: [u32; 3], block: &[u8; 12]| {
            for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
                *word = word.wrapping_add(u32::from_le_bytes(*bytes));
            }
            mix(state)
        };
        let mut state = blocks.iter().fold([GOLDEN_RATIO, GOLDEN_RATIO, self.0], add);
        state[2] = state[2].wrapping_add(bytes.len() as u32);
        self.0 = add(state, &last)[2];
    }

    fn words(&mut self, kind: Kind, first: u32, second: u32) {
        let [first, second] = [first, second].map(|word| word.wrapping_add(kind.constant()));
        self.0 = mix([first, second, self.0])[2];
    }
}

fn mix([mut a, mut b, mut c]: [u32; 3]) -> [u32; 3] {
    for (first, second, third) in [(13, 8, 13), (12, 16, 5), (3, 10, 15)] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}

fn type_name(value: Value) -> &'static str {
    match value {
        Value::Void => "void",
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::OwnedTable;

    use super::*;

    /// JSON has no way to give these types, so the tests over HTTP lack them.
    #[test]
    fn types_that_only_amqp_has_hash_as_in_erlang() {
        let mut table = OwnedTable::new();
        for (key, value) in [
            ("k", Value::Void),
            ("a", Value::I8(-1)),
            ("b", Value::U8(2)),
            ("c", Value::I16(3)),
            ("d", Value::U16(4)),
            ("e", Value::I32(5)),
            ("f", Value::U32(u32::MAX)),
            ("g", Value::F32(0.5)),
            ("h", Value::Decimal { scale: 2, digits: 314 }),
            ("i", Value::Timestamp(1_800_000_000)),
            ("j", Value::Bytes(b"elevenbytes")),
        ] {
            table.push(key, value);
        }
        assert_eq!(of_table(table.view()), 1120663570);
    }
}
