//! Passwords and tokens as the simulator's clients send them. A token is the password, and its claims
//! in lines after that.

use leveret_core::manage::Token;

/// Every user's password, and what a client sends that is told to get it wrong.
pub(crate) const PASSWORD: &[u8] = b"secret";
const WRONG_PASSWORD: &[u8] = b"wrong";
const END_OF_TOKEN: &[u8] = b"\n\x04";

/// A `token` lasts so many milliseconds. The `user` of one that is wrong serves as the cause of its refusal.
pub(crate) fn write(user: &str, token: Option<u64>, scopes: &[String], is_wrong: bool) -> Vec<u8> {
    let password = if is_wrong { WRONG_PASSWORD } else { PASSWORD };
    let Some(ms) = token else { return password.into() };
    let claims = [&[ms.to_string(), user.into()], scopes].concat().join("\n");
    [password, b"\n", claims.as_bytes(), END_OF_TOKEN].concat()
}

/// Whether a secret is right, and the token that it is, as if the time were 0.
pub(crate) fn read(secret: &[u8]) -> (bool, Option<Token>) {
    let Some(text) = secret.strip_suffix(END_OF_TOKEN).map(String::from_utf8_lossy) else {
        return (secret == PASSWORD, None);
    };
    let mut lines = text.split('\n').skip(1).map(String::from);
    let token = lines.next().and_then(|ms| {
        Some(Token {
            expires_at_ms: ms.parse().ok()?,
            user: lines.next()?,
            scopes: lines.collect(),
        })
    });
    (secret.starts_with(PASSWORD), token)
}

/// The length of the secret that `bytes` start with, if they do.
pub(crate) fn len_at(bytes: &[u8]) -> Option<usize> {
    let len = [PASSWORD, WRONG_PASSWORD].iter().find(|it| bytes.starts_with(it))?.len();
    match bytes.get(len) {
        Some(b'\n') => Some(bytes.windows(2).position(|it| it == END_OF_TOKEN)? + 2),
        _ => Some(len),
    }
}
