//! A management URL, and the login that goes with it. No error quotes a URL that it cannot read,
//! since any part of that may be the password.

use std::env;
use std::io::{IsTerminal, stdin};
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use fluent_uri::Uri;
use percent_encoding::percent_decode_str;

const GUEST: &str = "guest";

/// Not `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub(super) struct Login {
    pub user: String,
    pub password: String,
}

pub(super) struct Address {
    /// Without the login.
    pub url: String,
    pub host: String,
    pub is_secure: bool,
    pub user: Option<String>,
    password: Option<String>,
}

impl Address {
    pub fn is_local(&self) -> bool {
        self.host == "localhost"
            || self.host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }

    /// It also takes what a browser shows for a page of the console, and the URL of the API itself.
    pub fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "it is not a management URL, such as http://USER@HOST:15672";
        let uri = Uri::parse(text.trim()).ok().context(FORM)?;
        let scheme = uri.scheme().as_str().to_ascii_lowercase();
        ensure!(matches!(&*scheme, "http" | "https"), FORM);
        let authority = uri.authority().filter(|it| !it.host().is_empty()).context(FORM)?;
        ensure!(
            text.matches('@').count() == usize::from(authority.has_userinfo()),
            "a /, ? or # in a password must be %-escaped"
        );
        let decode = |part: &str| {
            percent_decode_str(part)
                .decode_utf8()
                .map(String::from)
                .context("a %-escape is not UTF-8")
        };
        let mut login = authority.userinfo().into_iter().flat_map(|it| it.as_str().splitn(2, ':'));
        let (host, path) = (authority.host(), uri.path().as_str().trim_end_matches('/'));
        let port = authority.port().map(|it| format!(":{it}")).unwrap_or_default();
        Ok(Self {
            url: format!("{scheme}://{host}{port}{}", path.strip_suffix("/api").unwrap_or(path)),
            host: host.into(),
            is_secure: scheme == "https",
            user: login.next().map(decode).transpose()?,
            password: login.next().map(decode).transpose()?,
        })
    }

    /// A password that the URL leaves out comes from the first of `variables` that is set, or a prompt.
    pub fn login(&self, variables: &[&str]) -> Result<Login> {
        let user = self.user.clone().unwrap_or(GUEST.into());
        let given =
            self.password.clone().or_else(|| variables.iter().find_map(|it| env::var(it).ok()));
        let password = match given {
            Some(password) => password,
            None if self.user.is_none() => GUEST.into(),
            None => {
                ensure!(stdin().is_terminal(), "{user:?} has no password; set {}", variables[0]);
                rpassword::prompt_password(format!("Password of {user:?} at {}: ", self.url))?
            }
        };
        Ok(Login { user, password })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_and_the_consoles_page_are_taken_off() {
        let address = Address::parse("HTTPS://a%40b:c:%2F@[::1]:1/mq/#/queues").unwrap();
        let Login { user, password } = address.login(&[]).unwrap();
        assert_eq!([address.url, user, password], ["https://[::1]:1/mq", "a@b", "c:/"]);
        assert_eq!(Address::parse("http://old/api/").unwrap().url, "http://old");
    }

    #[test]
    fn a_refusal_does_not_show_the_password() {
        for text in ["amqp://me:4711@old", "http://me:4711#x@old", "http://me:4711 @old", "me:4711"]
        {
            assert!(
                !format!("{:#}", Address::parse(text).err().unwrap()).contains("4711"),
                "{text}"
            );
        }
    }
}
