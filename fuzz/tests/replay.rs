//! Runs the fuzz targets' checks on fixed inputs. The main workspace runs this as a test of the core.

use std::fs;
use std::path::Path;

use leveret_fuzz::TARGETS;

#[test]
fn seeds_pass() {
    for target in TARGETS {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            println!("{} seed-{index}", target.name);
            (target.check)(seed);
        }
    }
}

#[test]
fn inputs_that_once_failed_pass() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/findings");
    for entry in fs::read_dir(findings).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let target = TARGETS.iter().find(|target| path.extension() == Some(target.name.as_ref()));
        (target.expect("a finding's extension names its target").check)(&fs::read(path).unwrap());
    }
}
