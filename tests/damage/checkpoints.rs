//! A damaged or missing checkpoint costs nothing, and lets nobody in.

use std::fs;

use super::{BACKLOG, as_ops, backlog, drain_backlog, is_refused};
use crate::harness::{Data, failure};

/// The broker whose only user is `ops`, in each format.
fn each_format() -> [Data; 2] {
    let upgraded = Data::of_fixture(BACKLOG);
    upgraded.serve().stop();
    [Data::of_fixture(BACKLOG), upgraded]
}

fn assert_repair_restores_all(data: &Data) -> String {
    assert!(failure(&data.serve_args()).contains("leveret repair"));
    let report = data.run("repair");
    assert!(!report.contains("lost"), "{report}");
    assert!(data.run("check").contains("found 120 messages in 3 queues"), "{report}");
    let server = data.serve();
    assert!(is_refused(&server, "guest", "guest"));
    assert!(drain_backlog(&mut as_ops(&server)) == backlog());
    report
}

#[test]
fn one_wrong_byte_loses_nothing() {
    for sound in each_format() {
        let len = fs::read(sound.file(".checkpoint")).unwrap().len();
        // In the header, in that of the batch, and among the records.
        for (at, error) in [(9, 1), (70, 4), (81, 0xFF), (200, 1), (len - 90, 0x55), (len - 1, 2)] {
            let data = Data::copy_of(&sound.path);
            data.edit(".checkpoint", |bytes| bytes[at] ^= error);
            assert_repair_restores_all(&data);
        }
    }
}

#[test]
fn mirror_makes_up_for_any_damage_to_the_checkpoint() {
    let [_, sound] = each_format();
    let harms: [fn(&Data); 3] = [
        |data| data.edit(".checkpoint", |bytes| bytes.fill(0)),
        |data| data.edit(".checkpoint", |bytes| bytes.truncate(100)),
        |data| fs::remove_file(data.file(".checkpoint")).unwrap(),
    ];
    for harm in harms {
        let data = Data::copy_of(&sound.path);
        harm(&data);
        assert_repair_restores_all(&data);
    }
}

#[test]
fn damaged_mirror_is_found_by_a_check_and_does_not_stop_a_start() {
    let [_, data] = each_format();
    data.edit(".mirror", |bytes| bytes[100..200].fill(0));
    assert!(data.fail("check").contains(".mirror at offset 64"));
    data.serve().stop();
    data.run("repair");
    assert!(data.run("check").contains("found 120 messages in 3 queues"));
}

#[test]
fn older_checkpoint_serves_when_the_newest_is_beyond_repair() {
    let [_, data] = each_format();
    let older = data.files("");
    data.take_checkpoint();
    for extension in [".checkpoint", ".mirror"] {
        data.edit(extension, |bytes| bytes[100..300].fill(0));
    }
    for (name, bytes) in older.into_iter().filter(|(name, _)| !name.ends_with(".pages")) {
        fs::write(data.path.join(name), bytes).unwrap();
    }
    // The copy of the older journal lacks its last batch, which the report says.
    let report = data.run("repair");
    assert!(report.contains("checkpoint is used instead"), "{report}");
    let server = data.serve();
    assert!(is_refused(&server, "guest", "guest"));
    assert!(drain_backlog(&mut as_ops(&server)) == backlog());
}

#[test]
fn loss_of_every_user_makes_no_new_one() {
    let [data, _] = each_format();
    data.edit(".checkpoint", |bytes| bytes[100..300].fill(0));
    let report = data.run("repair");
    assert!(report.contains("nobody can log in") && report.contains("--definitions"), "{report}");
    assert!(is_refused(&data.serve(), "guest", "guest"));
}

#[test]
fn journal_alone_is_refused_even_if_it_is_unused() {
    for data in each_format() {
        data.edit(".journal", |bytes| bytes.truncate(64));
        for name in data.files("").into_keys().filter(|name| !name.ends_with(".journal")) {
            fs::remove_file(data.path.join(name)).unwrap();
        }
        let before = data.files("");
        for error in [failure(&data.serve_args()), data.fail("check")] {
            assert!(error.contains(".checkpoint at offset 0: the file is missing"), "{error}");
        }
        assert_eq!(data.files(""), before);
        data.run("repair");
        assert!(is_refused(&data.serve(), "guest", "guest"));
    }
}
