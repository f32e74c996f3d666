//! Whether a redeclaration says the same as what exists.

use core::fmt::{self, Display};

use super::resource::Resource;
use crate::exception::{Result, raise};
use crate::wire::{Table, Value};

pub(super) fn same_field<T>(resource: Resource, name: &str, received: T, current: T) -> Result
where
    T: PartialEq + Display,
{
    if received != current {
        raise!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {resource}: received '{received}' but current is '{current}'"
        );
    }
    Ok(())
}

/// Compares the arguments called `names`. Integers are equal across widths.
pub(super) fn same_arguments(
    resource: Resource,
    names: &[&str],
    received: Table,
    current: Table,
) -> Result {
    for name in names {
        let (received, current) = (received.get(name), current.get(name));
        let integer = |value: Option<Value>| value?.as_integer();
        if received == current || integer(received).is_some_and(|n| Some(n) == integer(current)) {
            continue;
        }
        if let (Some(received), Some(current)) = (received, current)
            && received.type_name() == current.type_name()
        {
            same_field(resource, name, received, current)?;
        }
        let (received, current) = (Typed(received), Typed(current));
        raise!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {resource}: received {received} but current is {current}"
        );
    }
    Ok(())
}

struct Typed<'a>(Option<Value<'a>>);

impl Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(value) => write!(f, "the value '{value}' of type '{}'", value.type_name()),
            None => f.write_str("none"),
        }
    }
}
