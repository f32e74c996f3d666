//! A disk in memory that never fails. The simulator tests delays and power cuts.

use std::collections::BTreeMap;

use leveret_core::{DiskReply, DiskRequest, FileName};

pub type Directory = BTreeMap<FileName, Vec<u8>>;

pub fn answer(directory: &mut Directory, request: &DiskRequest) -> DiskReply {
    carry_out(directory, request).unwrap_or_else(|| panic!("cannot {request}: no such file"))
}

fn carry_out(directory: &mut Directory, request: &DiskRequest) -> Option<DiskReply> {
    match *request {
        DiskRequest::List => {
            let sizes = directory.iter().map(|(&file, bytes)| (file, bytes.len() as u64));
            let is_listed =
                |&(file, _): &(FileName, _)| FileName::parse(&file.to_string()).is_some();
            return Some(DiskReply::Files(sizes.filter(is_listed).collect()));
        }
        DiskRequest::MeasureSpace => return Some(DiskReply::FreeBytes(1 << 40)),
        DiskRequest::Read { file, offset, len } | DiskRequest::Reread { file, offset, len } => {
            // A real host sizes its buffer by the request, so that must be modest.
            let mut buffer = Vec::with_capacity(len);
            let rest = directory.get(&file)?.get(offset as usize..).unwrap_or_default();
            buffer.extend_from_slice(&rest[..len.min(rest.len())]);
            return Some(DiskReply::Data(buffer.into()));
        }
        DiskRequest::Create(file) => _ = directory.insert(file, Vec::new()),
        DiskRequest::Write { file, offset, ref parts } => {
            let (bytes, data) = (directory.get_mut(&file)?, parts.concat());
            let range = offset as usize..offset as usize + data.len();
            bytes.resize(bytes.len().max(range.end), 0);
            bytes[range].copy_from_slice(&data);
        }
        DiskRequest::Truncate { file, len } => directory.get_mut(&file)?.truncate(len as usize),
        DiskRequest::Rename { from, to } => {
            let bytes = directory.remove(&from)?;
            directory.insert(to, bytes);
        }
        DiskRequest::Delete(file) => _ = directory.remove(&file)?,
        DiskRequest::Sync(file) | DiskRequest::SetAside(file) => _ = directory.get(&file)?,
        DiskRequest::SyncDirectory => {}
        _ => panic!("this disk does not know how to {request}"),
    }
    Some(DiskReply::Done)
}
