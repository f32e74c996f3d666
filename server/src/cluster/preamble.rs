//! How a stream that carries a client begins.
//!
//! The follower sends the client's [`Origin`] as JSON, after its length in four bytes. A leader that
//! serves answers with one byte, and any other node hangs up. So the follower has read nothing of the
//! client's yet, and can try again elsewhere.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transport::{Accepted, Dialed};
use crate::host::Origin;

/// A certificate has at most 64 KiB, and its names are there in several spellings.
const MAX_BYTES: u32 = 1 << 20;
const WELCOME: u8 = 1;

pub(super) async fn introduce(stream: &mut Dialed, origin: &Origin) -> io::Result<()> {
    let json = serde_json::to_vec(origin)?;
    stream.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat()).await?;
    stream.flush().await?;
    match stream.read_u8().await {
        Ok(WELCOME) => Ok(()),
        _ => Err(io::Error::other("it does not take clients now")),
    }
}

pub(super) async fn read(stream: &mut Accepted) -> io::Result<Origin> {
    let len @ ..=MAX_BYTES = stream.read_u32().await? else {
        return Err(ErrorKind::InvalidData.into());
    };
    let mut json = vec![0; len as usize];
    stream.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

pub(super) async fn welcome(stream: &mut Accepted) -> io::Result<()> {
    stream.write_u8(WELCOME).await?;
    stream.flush().await
}
