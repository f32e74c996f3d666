//! The data directory as other processes and users meet it.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, chown, symlink};

use crate::harness::{Client, Data, body, failure, wait_until};

const NOBODY: u32 = 65_534;

fn store(client: &mut Client, text: &[u8]) {
    client.publish_persistent("q", text);
    client.await_confirms(1);
}

#[test]
fn broker_keeps_to_its_own_files_when_its_directory_is_moved() {
    let (data, moved) = (Data::default(), Data::default());
    let first = data.serve();
    fs::rename(&data.path, &moved.path).unwrap();
    let second = data.serve();
    let mut client = Client::confirming(first.address(), "q");
    store(&mut Client::confirming(second.address(), "q"), b"second");
    // This much calls for a checkpoint at once.
    (0..3).for_each(|number| client.publish_persistent("q", &body(number, 10 << 20)));
    client.await_confirms(3);
    wait_until("there is a checkpoint", || !moved.path.join("00000001.checkpoint").exists());
    drop((first, second));
    assert_eq!(Client::open(data.serve().address()).drain("q"), [b"second"]);
    assert_eq!(Client::open(moved.serve().address()).depth("q"), 3);
}

/// The first release locks only the directory, and over NFS only the file's lock is seen.
#[test]
fn lock_of_the_directory_or_of_its_file_is_enough_to_exclude() {
    let data = Data::default();
    let paths = [data.path.clone(), data.path.join("lock")];
    let server = data.serve();
    for path in &paths {
        assert!(matches!(File::open(path).unwrap().try_lock(), Err(TryLockError::WouldBlock)));
    }
    server.crash();
    for path in &paths {
        let holder = File::open(path).unwrap();
        holder.lock().unwrap();
        for error in [failure(&data.serve_args()), data.fail("check"), data.fail("repair")] {
            assert!(error.contains("in use by another process"), "{error}");
        }
        holder.unlock().unwrap();
    }
    data.serve().stop();
}

/// A damaged directory of another user's. Only root can make one.
fn of_another_user() -> Option<Data> {
    let data = Data::with_messages(3, 16);
    data.edit(".checkpoint", |bytes| bytes[100] ^= 1);
    let names = data.files("").into_keys().chain([String::new()]);
    let mut given = names.map(|name| chown(data.path.join(name), Some(NOBODY), Some(NOBODY)));
    given.all(|it| it.is_ok()).then_some(data)
}

#[test]
fn repair_by_root_leaves_the_owner_its_files() {
    let Some(data) = of_another_user() else { return };
    data.run("repair");
    let entries: Vec<_> = fs::read_dir(&data.path).unwrap().map(Result::unwrap).collect();
    assert!(entries.iter().any(|it| it.file_name() == "before-repair-1"));
    for entry in entries {
        let metadata = entry.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (NOBODY, NOBODY), "{entry:?}");
    }
}

#[test]
fn repair_by_root_follows_no_link_of_the_owner() {
    for name in ["lock", "before-repair-1", "00000002.draft", "00000002.checkpoint"] {
        let Some(data) = of_another_user() else { return };
        let outside = data.path.with_file_name("outside");
        fs::write(&outside, "root's").unwrap();
        symlink(&outside, data.path.join(name)).unwrap();
        match name {
            "lock" | "00000002.checkpoint" => {
                assert!(data.fail("repair").contains("symbolic link"))
            }
            _ => assert!(data.run("repair").contains("is repaired")),
        }
        let metadata = fs::metadata(&outside).unwrap();
        assert_eq!((metadata.uid(), fs::read(&outside).unwrap()), (0, b"root's".into()), "{name}");
    }
}
