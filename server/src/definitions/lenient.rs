//! Fields that RabbitMQ takes, or has written, in more than one form. For `deserialize_with`.

use std::any::type_name;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::parse_error;

/// A boolean or a number, in quotes or not.
pub(crate) fn scalar<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    // Some languages write every number with a point, and one beyond the range means "all".
    let whole = value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0);
    let parsed = match (whole, value.as_str()) {
        (Some(number), _) => (number as i64).to_string().parse(),
        (_, Some(text)) => text.parse(),
        _ => value.to_string().parse(),
    };
    let expected = match type_name::<T>() {
        "bool" => "true or false",
        "i64" => "a whole number",
        _ => "a whole number that is in range and not negative",
    };
    parsed.map_err(|_| Error::custom(format!("expected {expected}, not {value}")))
}

/// The same, or `null`.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: FromStr>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let value = Value::deserialize(from)?;
    (!value.is_null()).then(|| scalar(value).map_err(Error::custom)).transpose()
}

/// An object. Erlang may write one as a list of pairs, and so an empty one as `[]`.
pub(crate) fn object<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    let object = match Value::deserialize(from)? {
        Value::Null => return Ok(T::default()),
        Value::Object(object) => object,
        other => Vec::<(String, Value)>::deserialize(other)
            .map_err(|_| Error::custom("expected an object"))?
            .into_iter()
            .collect(),
    };
    serde_path_to_error::deserialize(Value::Object(object))
        .map_err(|it| Error::custom(parse_error::of_field(it)))
}

/// A list of words, or one string of them with commas between.
pub(crate) fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    let words = match Value::deserialize(from)? {
        Value::Null => return Ok(None),
        Value::String(text) => text.split(',').map(str::to_owned).collect(),
        list => Vec::<String>::deserialize(list).map_err(Error::custom)?,
    };
    Ok(Some(words.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()))
}

/// A string that no error may quote.
pub(crate) fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
        _ => Err(Error::custom("a password or its hash must be a string")),
    }
}

/// A string that AMQP has to carry in 255 bytes.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ShortString(pub String);

impl TryFrom<String> for ShortString {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > usize::from(u8::MAX) {
            let start: String = text.chars().take(20).collect();
            return Err(format!("the text that starts {start:?} is longer than 255 bytes"));
        }
        Ok(Self(text))
    }
}
