//! Where the passwords are in the URI of a link, and whose they are.
//!
//! A password may have any character here, even one that a URI should escape. But a text in which
//! a part of the password could be taken for something else is refused.

use std::ops::Range;

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;
const KEY_PASSWORD: &str = "password=";
const ESCAPE_ADVICE: &str = "it has an @ that does not come before the host; write @ as %40, / as %2F, ? as %3F and # as %23";

/// Not `Debug`, because it may hold passwords.
pub(crate) struct LinkUri<'a> {
    text: &'a str,
    is_secure: bool,
    /// As it is written.
    user: &'a str,
    /// In lower case, and without brackets. It is empty for this broker.
    pub host: String,
    pub port: u16,
    login_password: Option<Range<usize>>,
    /// Those in the query, which unlock the key of a certificate.
    key_passwords: Vec<Range<usize>>,
}

/// One password as it is written. Not `Debug`.
pub(crate) struct Password<'a> {
    pub text: &'a str,
    /// What it is for, such as `login amqp://ann@example.com:5672`. Sealed passwords are bound to
    /// this, so its form must never change.
    pub purpose: String,
}

impl<'a> LinkUri<'a> {
    /// No error quotes the text, since any part of a mistyped URI may be the password.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let is_secure = match scheme.to_ascii_lowercase().as_str() {
            "amqp" => false,
            "amqps" => true,
            _ => return Err("it does not start with amqp:// or amqps://"),
        };
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if tail.contains('@') || user.contains('@') {
            return Err(ESCAPE_ADVICE);
        } else if tail.contains('#') {
            return Err("it has a #, which must be written %23");
        }
        let (host, port) = host_and_port(address)?;
        let query = tail.split_once('?').unwrap_or_default().1;
        let pairs = || query.split('&').filter(|it| !it.is_empty());
        if pairs().any(|it| !it.contains('=')) {
            return Err("after ? it needs NAME=VALUE");
        }
        let range = |part: &str| {
            let start = (!part.is_empty()).then(|| part.as_ptr().addr() - text.as_ptr().addr())?;
            Some(start..start + part.len())
        };
        Ok(Self {
            text,
            is_secure,
            user,
            host: host.to_ascii_lowercase(),
            port: port.unwrap_or(if is_secure { TLS_PORT } else { PORT }),
            login_password: range(password),
            key_passwords: pairs().filter_map(|it| range(it.strip_prefix(KEY_PASSWORD)?)).collect(),
        })
    }

    pub fn user(&self) -> &str {
        self.user
    }

    pub fn login_password(&self) -> Option<Password<'a>> {
        Some(self.password("login", self.login_password.clone()?))
    }

    /// The text, with what `replace` makes of each password.
    pub fn with_passwords(&self, mut replace: impl FnMut(Password) -> String) -> String {
        let of_login = self.login_password.iter().map(|it| ("login", it));
        let (mut text, mut done) = (String::new(), 0);
        for (kind, range) in of_login.chain(self.key_passwords.iter().map(|it| ("key", it))) {
            text += &self.text[done..range.start];
            text += &replace(self.password(kind, range.clone()));
            done = range.end;
        }
        text + &self.text[done..]
    }

    fn password(&self, kind: &str, range: Range<usize>) -> Password<'a> {
        let Self { user, host, port, .. } = self;
        let scheme = if self.is_secure { "amqps" } else { "amqp" };
        let purpose = format!("{kind} {scheme}://{user}@{host}:{port}");
        Password { text: &self.text[range], purpose }
    }
}

fn host_and_port(address: &str) -> Result<(&str, Option<u16>), &'static str> {
    let (host, port, signs) = match address.strip_prefix('[').and_then(|it| it.split_once(']')) {
        Some((host, port)) => (host, port, ":."),
        None => {
            let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
            (host, port, "-._")
        }
    };
    if !host.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it)) {
        return Err("its host is neither a name nor an address");
    } else if matches!(port, "" | ":") {
        return Ok((host, None));
    }
    let digits = port.strip_prefix(':').filter(|it| it.bytes().all(|it| it.is_ascii_digit()));
    let port =
        digits.and_then(|it| it.parse().ok()).ok_or("its port is not a number up to 65535")?;
    Ok((host, Some(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(text: &str) -> String {
        let uri = LinkUri::parse(text).unwrap();
        uri.with_passwords(|it| format!("<{} for {}>", it.text, it.purpose))
    }

    #[test]
    fn each_password_is_found_with_its_purpose() {
        for (text, expected) in [
            ("amqp://a:p@Host/v", "amqp://a:<p for login amqp://a@host:5672>@Host/v"),
            (" AMQP://a:p:@^@h:1\n", " AMQP://a:<p:@^ for login amqp://a@h:1>@h:1\n"),
            ("amqp://a:p@/v", "amqp://a:<p for login amqp://a@:5672>@/v"),
            (
                "amqps://[::1]?password=k&depth=2",
                "amqps://[::1]?password=<k for key amqps://@::1:5671>&depth=2",
            ),
        ] {
            assert_eq!(marked(text), expected);
        }
        for text in ["amqp://", "amqp:///v", "amqp://a@h", "amqp://a:@h:/%2f?heartbeat=5&"] {
            assert_eq!(marked(text), text);
        }
    }

    #[test]
    fn text_that_could_show_a_part_of_its_password_is_refused() {
        for (text, cause) in [
            ("ann:secret@host", "amqp://"),
            ("https://ann:secret@host/hook", "amqp://"),
            ("amqp://ann:secret", "port"),
            ("amqp://ann:1234/secret@host", "%2F"),
            ("amqp://ann:se@cr/et@host", "%40"),
            ("amqp://ann:12?secret=@host", "%3F"),
            ("amqp://ann@secret@host", "%40"),
            ("amqp://ann secret", "host"),
            ("amqps://host?password=se&cret", "NAME=VALUE"),
            ("amqps://host?password=se#cret", "%23"),
        ] {
            let error = LinkUri::parse(text).err().unwrap();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
