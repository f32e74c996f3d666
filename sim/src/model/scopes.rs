//! The scopes of a token.

use leveret_core::manage::Token;

/// A scope that gives a right.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub right: &'a str,
    vhost: &'a str,
    pub name: &'a str,
    pub key: &'a str,
}

impl<'a> Scope<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (right, rest) = text.split_once(':')?;
        let (vhost, name, key) = match rest.split('/').collect::<Vec<_>>()[..] {
            [vhost, name] => (vhost, name, "*"),
            [vhost, name, key] => (vhost, name, key),
            _ => return None,
        };
        ["configure", "write", "read"].contains(&right).then_some(Self { right, vhost, name, key })
    }

    pub fn covers(self, vhost: &str) -> bool {
        fits(self.vhost, "{vhost}", vhost.as_bytes())
    }
}

/// Those that cover `vhost`.
pub(super) fn of<'a>(token: &'a Token, vhost: &str) -> impl Iterator<Item = Scope<'a>> {
    token.scopes.iter().filter_map(|it| Scope::parse(it)).filter(move |it| it.covers(vhost))
}

/// A star stands for any bytes, `%XX` for one, and `{vhost}` for that name.
pub(crate) fn fits(pattern: &str, vhost: &str, name: &[u8]) -> bool {
    let then =
        |start: &[u8], rest| name.strip_prefix(start).is_some_and(|it| fits(rest, vhost, it));
    let encoded = pattern.strip_prefix('%').and_then(|it| hex::decode(it.get(..2)?).ok());
    if let Some(rest) = pattern.strip_prefix('*') {
        (0..=name.len()).any(|skipped| fits(rest, vhost, &name[skipped..]))
    } else if let Some(rest) = pattern.strip_prefix("{vhost}") {
        then(vhost.as_bytes(), rest)
    } else if let Some(byte) = encoded {
        then(&byte, &pattern[3..])
    } else if let Some(first) = pattern.chars().next() {
        let (start, rest) = pattern.split_at(first.len_utf8());
        then(start.as_bytes(), rest)
    } else {
        name.is_empty()
    }
}
