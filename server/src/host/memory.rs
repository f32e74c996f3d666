//! How much memory the machine and its cgroups allow this process.

use std::fs;
use std::path::Path;

use sysinfo::System;

pub(crate) fn allowed_memory_bytes() -> anyhow::Result<u64> {
    let mut system = System::new()?;
    system.refresh_memory();
    let limits = cgroup_limits(|path| fs::read_to_string(path).unwrap_or_default());
    Ok(limits.into_iter().fold(system.total_memory(), u64::min))
}

/// The limits of this process's cgroup and of those above it. A missing file reads as empty.
fn cgroup_limits(read: impl Fn(&Path) -> String) -> Vec<u64> {
    let groups = read("/proc/self/cgroup".as_ref());
    let mut limits = Vec::new();
    for mount in read("/proc/self/mountinfo".as_ref()).lines().filter_map(Mount::parse) {
        let Some(own) = mount.own_group(&groups) else { continue };
        for group in own.ancestors() {
            let read = |file: &str| read(&mount.directory.join(group).join(file));
            if mount.is_v2 {
                // Beyond `memory.high` the kernel all but stops the process.
                let files = ["memory.max", "memory.high"];
                limits.extend(files.iter().filter_map(|it| read(it).trim().parse::<u64>().ok()));
            } else {
                // This figure also covers the groups above, which a container cannot see.
                limits.extend(read("memory.stat").lines().filter_map(|line| {
                    line.strip_prefix("hierarchical_memory_limit ")?.parse::<u64>().ok()
                }));
                limits.extend(read("memory.limit_in_bytes").trim().parse::<u64>());
            }
        }
    }
    limits
}

/// Where a hierarchy of cgroups that may limit memory is mounted.
struct Mount<'a> {
    /// The group that is at the top of the mount.
    root: &'a Path,
    directory: &'a Path,
    is_v2: bool,
}

impl<'a> Mount<'a> {
    /// From a line such as `40 36 0:36 /ROOT /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory`.
    fn parse(line: &'a str) -> Option<Self> {
        let (place, filesystem) = line.split_once(" - ")?;
        let mut paths = place.split(' ').skip(3).map(Path::new);
        let (kind, options) = (filesystem.split(' ').next()?, filesystem.rsplit(' ').next()?);
        let is_v2 = kind == "cgroup2";
        let mount = Self { root: paths.next()?, directory: paths.next()?, is_v2 };
        (is_v2 || (kind == "cgroup" && names_memory(options))).then_some(mount)
    }

    /// This process's group, relative to the mount, from lines such as `4:memory:/a/b` and `0::/a`.
    fn own_group<'b>(&self, groups: &'b str) -> Option<&'b Path> {
        groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let is_here =
                if self.is_v2 { controllers.is_empty() } else { names_memory(controllers) };
            Path::new(group).strip_prefix(self.root).ok().filter(|_| is_here)
        })
    }
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|it| it == "memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lowest(files: &[(&str, &str)]) -> Option<u64> {
        let read = |path: &Path| files.iter().find(|it| path == it.0).map_or("", |it| it.1).into();
        cgroup_limits(read).into_iter().min()
    }

    #[test]
    fn memory_high_counts_at_any_level() {
        let mut files = vec![
            ("/proc/self/cgroup", "0::/slice/leveret\n"),
            ("/proc/self/mountinfo", "1 1 0:1 / /cg rw shared:9 - cgroup2 cgroup2 rw\n"),
            ("/cg/slice/leveret/memory.high", "max\n"),
            ("/cg/other/memory.max", "1\n"),
        ];
        assert_eq!(lowest(&files), None);
        files.push(("/cg/slice/leveret/memory.max", "900\n"));
        assert_eq!(lowest(&files), Some(900));
        files.push(("/cg/slice/memory.high", "500\n"));
        assert_eq!(lowest(&files), Some(500));
    }

    #[test]
    fn a_v1_limit_is_inherited_from_a_group_that_is_out_of_sight() {
        let files = [
            ("/proc/self/cgroup", "5:cpu:/x\n4:memory:/pod/app\n0::/\n"),
            ("/proc/self/mountinfo", "1 1 0:1 /pod/app /cg rw - cgroup cgroup rw,memory\n"),
            ("/cg/memory.limit_in_bytes", "9223372036854771712\n"),
            ("/cg/memory.stat", "rss 1\nhierarchical_memory_limit 700\n"),
        ];
        assert_eq!(lowest(&files), Some(700));
    }
}
