//! Copying one client's bytes to the leader and back.
//!
//! Each direction reads again only once it has written all that it has, so TCP's back-pressure passes
//! through. So does the end of either side's output, behind its last bytes.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::{sleep, timeout};

use super::handle::{Cluster, RelayPlace, Upstream};
use crate::host::{KEEPALIVE, TaskStream};

/// A buffer grows while reads fill it, and is given back when its side falls silent.
const MIN_BUFFER_BYTES: usize = 1024;
const MAX_BUFFER_BYTES: usize = 128 * 1024;
const SILENCE: Duration = Duration::from_secs(1);
/// How long a client has to hang up once the leader has. Closing a socket with unread input would
/// reset it, and lose the frame that says why.
const LINGER: Duration = Duration::from_secs(2);

/// The way to the leader for a client that has not come through the door, as a WebSocket has not.
pub(crate) struct Relay {
    upstream: Box<Upstream>,
    _place: RelayPlace,
}

impl Relay {
    pub fn new(
        cluster: &Cluster,
        upstream: Box<Upstream>,
        max_descriptors: usize,
    ) -> Result<Self, &'static str> {
        Ok(Self { upstream, _place: cluster.take_relay_place(max_descriptors)? })
    }

    /// `early` is what has been read from the client already.
    pub async fn run(mut self, client: impl TaskStream, early: Vec<u8>) -> io::Result<()> {
        SockRef::from(client.tcp()).set_tcp_keepalive(&KEEPALIVE)?;
        self.upstream.stream.write_all(&early).await?;
        self.upstream.stream.flush().await?;
        relay(client, self.upstream).await;
        Ok(())
    }
}

pub(super) async fn relay(client: impl AsyncRead + AsyncWrite, upstream: Box<Upstream>) {
    let Upstream { stream, mut tenure } = *upstream;
    let ((mut from_client, mut to_client), (mut from_leader, mut to_leader)) =
        (split(client), split(stream));
    let mut own = tenure.clone();
    let mut up = pin!(async {
        copy(&mut from_client, &mut to_leader, own.node_stops()).await;
        _ = to_leader.shutdown().await;
        let mut discarded = [0; MIN_BUFFER_BYTES];
        while let Ok(1..) = from_client.read(&mut discarded).await {}
    });
    let mut down = pin!(async {
        copy(&mut from_leader, &mut to_client, std::future::pending()).await;
        _ = timeout(LINGER, to_client.shutdown()).await;
    });
    let both = async {
        tokio::select! {
            () = &mut up => down.await,
            () = &mut down => timeout(LINGER, up).await.unwrap_or_default(),
        }
    };
    tokio::select! {
        () = both => {}
        () = tenure.ended() => {}
    }
}

/// Goes on until either side fails, `from` ends, or `enough` has come and `from` has no more for now.
async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    enough: impl Future<Output = ()>,
) {
    let (mut buffer, mut enough) = (Vec::with_capacity(MIN_BUFFER_BYTES), pin!(enough));
    loop {
        let has_grown = buffer.capacity() > MIN_BUFFER_BYTES;
        let mut is_open = tokio::select! {
            biased;
            outcome = from.read_buf(&mut buffer) => matches!(outcome, Ok(1..)),
            () = &mut enough => return,
            () = sleep(SILENCE), if has_grown => {
                buffer = Vec::with_capacity(MIN_BUFFER_BYTES);
                continue;
            }
        };
        // TLS gives one record at a time, and each write is a system call.
        while is_open
            && buffer.len() < buffer.capacity()
            && let Some(outcome) = from.read_buf(&mut buffer).now_or_never()
        {
            is_open = matches!(outcome, Ok(1..));
        }
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() || !is_open {
            return;
        }
        if buffer.len() == buffer.capacity() && buffer.len() < MAX_BUFFER_BYTES {
            buffer = Vec::with_capacity(2 * buffer.len());
        }
        buffer.clear();
    }
}
