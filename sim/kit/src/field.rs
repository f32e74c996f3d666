//! The values of a scenario's fields. Each can be read, printed and made simpler.

use std::fmt::Debug;

pub trait Field: Clone + PartialEq {
    /// A flag has no `text`.
    fn parse(text: Option<&str>) -> Result<Self, String>;
    fn print(&self) -> Option<String>;
    /// What the shrinker tries, besides the default.
    fn simpler(&self) -> Vec<Self> {
        Vec::new()
    }
}

impl Field for u32 {
    fn parse(text: Option<&str>) -> Result<Self, String> {
        text.and_then(|it| it.parse().ok()).ok_or_else(|| "takes a whole number".into())
    }

    fn print(&self) -> Option<String> {
        Some(self.to_string())
    }

    fn simpler(&self) -> Vec<Self> {
        [self / 8, self / 2, self - self / 4].into_iter().filter(|it| it < self).collect()
    }
}

impl Field for bool {
    fn parse(text: Option<&str>) -> Result<Self, String> {
        text.map_or(Ok(true), |_| Err("is a flag, and takes no value".into()))
    }

    fn print(&self) -> Option<String> {
        None
    }
}

/// What [`words!`](crate::words) declares.
pub trait Word: Copy + Ord + Debug + Send + 'static {
    const VALUES: &[Self];

    fn index(self) -> usize;
    fn text(self) -> &'static str;
}

/// What [`record!`](crate::record) declares.
pub trait Record: Debug + Clone + Default + Eq {
    /// Takes one `name=value`.
    fn set(&mut self, pair: &str) -> Result<(), String>;
    fn pairs(&self) -> Vec<String>;
    /// Copies with one field at its default, or nearer to zero.
    fn simpler(&self) -> Vec<Self>;
}

/// An enum whose values are words.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl $crate::Word for $name {
            const VALUES: &[Self] = Self::ALL;

            fn index(self) -> usize {
                self as usize
            }

            fn text(self) -> &'static str {
                self.word()
            }
        }

        impl $crate::Field for $name {
            fn parse(text: Option<&str>) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|it| Some(it.word()) == text);
                found.copied().ok_or_else(|| format!("is one of {}", [$($word),*].join(", ")))
            }

            fn print(&self) -> Option<String> {
                Some(self.word().into())
            }
        }
    };
}

/// A struct that is written as `name=value` pairs, leaving out the defaults.
#[macro_export]
macro_rules! record {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$note:meta])* $field:ident: $type:ty = $default:expr $(; $range:expr)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name { $($(#[$note])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $crate::Record for $name {
            fn set(&mut self, pair: &str) -> Result<(), String> {
                let (key, text) = pair.split_once('=').map_or((pair, None), |it| (it.0, Some(it.1)));
                let known = [$(stringify!($field)),*].join(", ").replace('_', "-");
                match key.replace('-', "_").as_str() {
                    $(stringify!($field) => {
                        self.$field = $crate::Field::parse(text).map_err(|it| format!("{key} {it}"))?;
                        $(if !$range.contains(&self.$field) {
                            return Err(format!("{key} is from {} to {}", $range.start(), $range.end()));
                        })?
                        Ok(())
                    })*
                    _ => Err(format!("there is no field {key:?} here, only {known}")),
                }
            }

            fn pairs(&self) -> Vec<String> {
                let (mut pairs, default) = (Vec::new(), Self::default());
                $(if self.$field != default.$field {
                    let key = stringify!($field).replace('_', "-");
                    let text = $crate::Field::print(&self.$field);
                    pairs.push(text.map_or(key.clone(), |it| format!("{key}={it}")));
                })*
                pairs
            }

            fn simpler(&self) -> Vec<Self> {
                let (mut copies, default) = (Vec::new(), Self::default());
                $(if self.$field != default.$field {
                    let values = [default.$field].into_iter().chain($crate::Field::simpler(&self.$field));
                    for value in values $(.filter(|it| $range.contains(it)))? {
                        let mut copy = self.clone();
                        copy.$field = value;
                        copies.push(copy);
                    }
                })*
                copies
            }
        }
    };
}
