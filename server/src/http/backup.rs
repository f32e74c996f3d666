//! Streaming a backup. A thread of its own reads the files, so neither the loop nor this one waits.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use axum::Extension;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::stream;
use leveret_core::manage::{Actor, BackupFile, Request};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use super::caller::Caller;
use super::error::{Error, Result};
use super::hangup::Hangup;
use crate::backup::Backup;
use crate::control::Control;

/// How many pieces may be read ahead of the client.
const PIECES_AHEAD: usize = 4;

static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// The core deletes none of a backup's files until this is dropped, however the request ends.
struct Hold {
    id: u64,
    control: Control,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.control.ask(Actor::Host, Request::EndBackup { id: self.id }, drop);
    }
}

pub(super) async fn get(caller: Caller, Extension(hangup): Extension<Hangup>) -> Result {
    caller.must_be_administrator()?;
    let (id, control) = (LAST_ID.fetch_add(1, Ordering::Relaxed), caller.api.core.control.clone());
    let hold = Hold { id, control };
    let files: Vec<BackupFile> = caller.ask(Request::BeginBackup { id }).await?;
    #[cfg(feature = "cluster")]
    if let Some(run) = &caller.api.node.run {
        let unavailable = |cause| Error::new(StatusCode::SERVICE_UNAVAILABLE, cause);
        run.await_files().await.map_err(unavailable)?;
    }
    let directory =
        caller.api.directory.clone().expect("only a broker with a directory has backups");
    // After the files are chosen, so that it has the key of every password in them.
    let key_file = caller.api.sealer.key_file();
    let ((measured, measures), (sender, mut pieces)) =
        (oneshot::channel(), mpsc::channel(PIECES_AHEAD));
    let thread = thread::Builder::new().name("backup".into()).spawn(move || {
        copy(Backup::new(directory, files, key_file), &hold, measured, &sender);
    });
    thread.map_err(Error::internal)?;
    let (bytes, files) = measures.await.expect("the thread answers").map_err(Error::internal)?;
    let headers = [
        (CONTENT_TYPE.as_str(), "application/x-tar".into()),
        (CONTENT_DISPOSITION.as_str(), "attachment; filename=\"leveret-backup.tar\"".into()),
        (CONTENT_LENGTH.as_str(), bytes.to_string()),
        ("leveret-backup", json!({"bytes": bytes, "files": files}).to_string()),
    ];
    let body = stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|piece| piece.inspect(|_| hangup.note_progress()))
    });
    Ok((headers, Body::from_stream(body)).into_response())
}

/// `measured` gets the backup's size and its number of files, and `pieces` then its bytes.
fn copy(
    backup: io::Result<Backup>,
    hold: &Hold,
    measured: oneshot::Sender<io::Result<(u64, usize)>>,
    pieces: &mpsc::Sender<io::Result<Vec<u8>>>,
) {
    let backup = match backup {
        Ok(backup) => backup,
        Err(error) => return drop(measured.send(Err(error))),
    };
    _ = measured.send(Ok((backup.size_bytes(), backup.file_count())));
    let send = |piece| {
        // The next broker of a cluster knows of no hold, and may give a file's name to another.
        if hold.control.is_stopping() {
            return Err(io::Error::other("the broker has stopped"));
        }
        pieces.blocking_send(Ok(piece)).or(Err(ErrorKind::BrokenPipe.into()))
    };
    match backup.write(send) {
        Ok(()) => info!("a backup of {} bytes is complete", backup.size_bytes()),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            warn!("a backup is abandoned: its client has gone")
        }
        Err(error) => {
            warn!("a backup has failed: {error}");
            _ = pieces.blocking_send(Err(error));
        }
    }
}
