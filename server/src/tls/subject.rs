//! A distinguished name as text. RFC 4514 allows many spellings, and imported users have RabbitMQ's.

use std::fmt::Write;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Tag, Tagged};
use x509_cert::name::Name;

const COMMON_NAME: &str = "2.5.4.3";
const STREET: &str = "2.5.4.9";
/// RabbitMQ writes every other attribute by its number.
const LABELS: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// RabbitMQ 4.2's, the same with a label for the street, and RFC 4514's with the fewest escapes.
pub(super) fn spellings(name: &Name) -> [String; 3] {
    [as_in_rabbitmq(name), spell(name, "STREET"), name.to_string()]
}

pub(super) fn as_in_rabbitmq(name: &Name) -> String {
    spell(name, STREET)
}

pub(super) fn common_names(name: &Name) -> Vec<String> {
    name.iter().filter(|it| it.oid.to_string() == COMMON_NAME).filter_map(text).collect()
}

fn spell(name: &Name, street: &str) -> String {
    let attribute = |it: &AttributeTypeAndValue| {
        let Some(value) = text(it) else { return it.to_string() };
        let number = it.oid.to_string();
        let known = LABELS.into_iter().chain([(STREET, street)]).find(|it| it.0 == number);
        format!("{}={}", known.map_or(&*number, |it| it.1), escape(&value))
    };
    let mut parts: Vec<_> =
        name.iter_rdn().map(|it| it.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

fn text(attribute: &AttributeTypeAndValue) -> Option<String> {
    let bytes = attribute.value.value();
    match attribute.value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(bytes.into()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (units, []) = bytes.as_chunks() else { return None };
            let units = units.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in value.bytes().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || (byte == b'#' && index == 0)
            || (byte == b' ' && (index == 0 || index == value.len() - 1));
        if !(b' '..b'~').contains(&byte) {
            write!(escaped, "\\{byte:02X}").expect("it is a string");
        } else {
            escaped.extend(is_special.then_some('\\').into_iter().chain([char::from(byte)]));
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected names are those that RabbitMQ 4.2.5 gives.
    #[test]
    fn names_are_spelled_as_rabbitmq_spells_them() {
        for (given, expected) in [
            ("1.2.840.113549.1.9.1=a@shop.test,CN=a", "EMAILADDRESS=a@shop.test,CN=a"),
            ("2.5.4.42=Ann,SN=Lee,UID=ann,DC=org", "GIVENNAME=Ann,SN=Lee,UID=ann,DC=org"),
            ("2.5.4.17=89073,STREET=Main St 1", "2.5.4.17=89073,2.5.4.9=Main St 1"),
            (r"OU=a~b,O=Müller\, Söhne", r"OU=a\7Eb,O=M\C3\BCller\, S\C3\B6hne"),
            (r"O=\#a b\ ,CN=two+UID=x,CN=one", r"O=\#a b\ ,CN=two+UID=x,CN=one"),
        ] {
            assert_eq!(as_in_rabbitmq(&given.parse().unwrap()), expected);
        }
    }

    #[test]
    fn a_value_cannot_pose_as_another_attribute() {
        let (one, two) = (r"CN=a\,O=b".parse().unwrap(), "CN=a,O=b".parse().unwrap());
        assert!(spellings(&one).iter().all(|it| !spellings(&two).contains(it)));
    }
}
