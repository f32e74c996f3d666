//! A setting as the field table that its record holds. Fields have names, so one can be added
//! without a new format.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use crate::host::Secret;
use crate::host::manage::*;
use crate::wire::{OwnedArray, OwnedTable, Table, Value};

const LIMIT_KINDS: [(&str, LimitKind); 4] = [
    ("vhost-connections", LimitKind::VhostConnections),
    ("vhost-queues", LimitKind::VhostQueues),
    ("user-connections", LimitKind::UserConnections),
    ("user-channels", LimitKind::UserChannels),
];

/// The field that gives the storage format in which a setting was written. Format 1 has none.
const FORMAT: &str = "format";

pub(crate) fn is_of_format_1(table: Table) -> bool {
    table.get(FORMAT).is_none()
}

trait Stored: Sized {
    fn push_to(&self, table: &mut OwnedTable, name: &str);
    fn from_value(value: Option<Value>) -> Option<Self>;
}

macro_rules! fields {
    ($it:ident: $($field:ident),*) => {{
        let mut table = OwnedTable::new();
        $($it.$field.push_to(&mut table, stringify!($field));)*
        table
    }};
}

macro_rules! from_fields {
    ($table:ident => $spec:ident: $($field:ident),*) => {
        $spec { $($field: Stored::from_value($table.get(stringify!($field)))?),* }
    };
}

/// Each entry gives a type, its conversion to a [`Value`], and the conversion back.
macro_rules! stored {
    ($($kind:ty: |$it:ident| $value:expr, |$pattern:pat_param| $back:expr;)*) => {$(
        impl Stored for $kind {
            fn push_to(&self, table: &mut OwnedTable, name: &str) {
                let $it = self;
                table.push(name, $value);
            }

            fn from_value(value: Option<Value>) -> Option<Self> {
                if let Some($pattern) = value { $back } else { None }
            }
        }
    )*};
}

stored! {
    String: |it| Value::text(it), |value| value.as_str().map(String::from);
    i64: |it| Value::I64(*it), |Value::I64(it)| Some(it);
    u64: |it| Value::I64(it.cast_signed()), |Value::I64(it)| Some(it.cast_unsigned());
    Secret: |it| Value::Bytes(it.expose()), |Value::Bytes(it)| Some(it.to_vec().into());
    // As bytes, so that a table nested as deep as is allowed still fits inside another.
    OwnedTable: |it| Value::Bytes(it.view().as_bytes()),
        |Value::Bytes(it)| Table::parse(it).ok().map(Table::to_owned);
    Vec<String>: |it| Value::Array(it.iter().map(|it| Value::text(it)).collect::<OwnedArray>().view()),
        |Value::Array(it)| it.iter().map(|it| String::from_value(Some(it))).collect();
    LimitKind: |it| Value::text(LIMIT_KINDS[*it as usize].0),
        |value| LIMIT_KINDS.into_iter().find(|it| value.as_str() == Some(it.0)).map(|it| it.1);
    PasswordHash: |it| Value::Table(fields!(it: algorithm, bytes).view()),
        |Value::Table(it)| Some(from_fields!(it => PasswordHash: algorithm, bytes));
    Box<LinkSpec>: |it| Value::Table(fields!(it: definition, author, is_paused, progress).view()),
        |Value::Table(it)| Some(from_fields!(it => LinkSpec: definition, author, is_paused, progress).into());
    LinkUser: |it| Value::Table(fields!(it: name, scopes).view()),
        |Value::Table(it)| Some(from_fields!(it => LinkUser: name, scopes));
    LinkProgress: |it| Value::Table(fields!(it: source, moved, next_offset, last_checksum, moved_ahead).view()),
        |Value::Table(it)| Some(from_fields!(it => LinkProgress: source, moved, next_offset, last_checksum, moved_ahead));
}

impl Stored for Vec<StreamEntry> {
    fn push_to(&self, table: &mut OwnedTable, name: &str) {
        let entries = Vec::from_iter(self.iter().map(|it| fields!(it: offset, checksum)));
        let entries: OwnedArray = entries.iter().map(|it| Value::Table(it.view())).collect();
        if !self.is_empty() {
            table.push(name, Value::Array(entries.view()));
        }
    }

    fn from_value(value: Option<Value>) -> Option<Self> {
        let Value::Array(entries) = value.unwrap_or(Value::Array(Default::default())) else {
            return None;
        };
        let entry = |value| match value {
            Value::Table(it) => Some(from_fields!(it => StreamEntry: offset, checksum)),
            _ => None,
        };
        entries.iter().map(entry).collect()
    }
}

/// A flag is false in the records that were written before it existed.
impl Stored for bool {
    fn push_to(&self, table: &mut OwnedTable, name: &str) {
        table.push(name, Value::Bool(*self));
    }

    fn from_value(value: Option<Value>) -> Option<Self> {
        if let Value::Bool(it) = value.unwrap_or(Value::Bool(false)) { Some(it) } else { None }
    }
}

impl Stored for PatternSyntax {
    fn push_to(&self, table: &mut OwnedTable, name: &str) {
        match self {
            Self::Pcre => table.push(name, Value::text("pcre")),
            Self::Rust => {}
        }
    }

    fn from_value(value: Option<Value>) -> Option<Self> {
        value.map_or(Some(Self::when_absent()), |it| {
            (it.as_str() == Some("pcre")).then_some(Self::Pcre)
        })
    }
}

impl<T: Stored> Stored for Option<T> {
    fn push_to(&self, table: &mut OwnedTable, name: &str) {
        self.iter().for_each(|it| it.push_to(table, name));
    }

    fn from_value(value: Option<Value>) -> Option<Self> {
        value.map_or(Some(None), |value| T::from_value(Some(value)).map(Some))
    }
}

macro_rules! settings {
    ($($tag:literal $variant:ident($spec:ident: $($field:ident),*))*) => {
        pub(crate) fn encode_setting(setting: &Setting) -> OwnedTable {
            match setting {
                $(Setting::$variant(it) => fields!(it: $($field),*).with("setting", Value::text($tag)).with(FORMAT, Value::U8(2)),)*
            }
        }

        pub(crate) fn decode_setting(table: Table) -> Option<Setting> {
            match table.get("setting")?.as_str()? {
                $($tag => Some(Setting::$variant(from_fields!(table => $spec: $($field),*))),)*
                _ => None,
            }
        }
    };
}

settings! {
    "vhost" Vhost(VhostSpec: name, description, tags, default_queue_type, is_protected, tracing, lavinmq_rules)
    "user" User(UserSpec: name, password, tags)
    "permission" Permission(PermissionSpec: user, vhost, configure, write, read, syntax)
    "topic-permission" TopicPermission(TopicPermissionSpec: user, vhost, exchange, write, read, syntax)
    "limit" Limit(LimitSpec: kind, owner, value)
    "policy" Policy(PolicySpec: vhost, name, is_operator, pattern, syntax, apply_to, priority, definition)
    "parameter" Parameter(ParameterSpec: vhost, component, name, value, link)
}
