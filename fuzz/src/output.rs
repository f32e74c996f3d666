//! Checks that a broker's output is legal AMQP, whatever the input was.

use leveret_core::wire::*;

/// The limit on frames that every target agrees with its broker.
pub const FRAME_MAX: u32 = 4096;

fn is_of_connection(method: Method) -> bool {
    method.id().class == ConnectionStart::ID.class
}

/// The frames at the start of `bytes`, up to the first that is cut short or malformed.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let frame = Frame::parse(bytes, FRAME_MAX as usize).ok()??;
        bytes = &bytes[frame.size_bytes()..];
        Some(frame)
    })
}

/// The methods in `output`. Panics unless it is whole frames that a server may send.
pub fn methods(output: &[u8]) -> Vec<Method<'_>> {
    let framed_bytes: usize = frames(output).map(|frame| frame.size_bytes()).sum();
    assert_eq!(framed_bytes, output.len(), "all output is frames within the limit");
    let (mut frames, mut methods) = (frames(output), Vec::new());
    while let Some(frame) = frames.next() {
        if frame.kind == FrameKind::Heartbeat {
            assert_eq!((frame.channel, frame.payload.len()), (0, 0), "a heartbeat is bare");
            continue;
        }
        assert_eq!(frame.kind, FrameKind::Method, "content follows a method that has some");
        let method = Method::decode(frame.payload).expect("a method decodes");
        assert!(is_from_server(method), "a server does not send {method}");
        assert_eq!(is_of_connection(method), frame.channel == 0, "{method} is on its channel");
        if let Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_) = method {
            skip_content(&mut frames, frame.channel);
        }
        methods.push(method);
    }
    methods
}

fn is_from_server(method: Method) -> bool {
    use Method::*;
    match method {
        ConnectionStartOk(_) | ConnectionSecureOk(_) | ConnectionTuneOk(_) => false,
        ConnectionStart(_) | ConnectionTune(_) | ConnectionClose(_) | ChannelClose(_) => true,
        ConnectionBlocked(_) | ConnectionUnblocked(_) | BasicCancel(_) => true,
        BasicDeliver(_) | BasicReturn(_) | BasicGetEmpty(_) | BasicAck(_) | BasicNack(_) => true,
        _ => method.name().ends_with("-ok"),
    }
}

fn skip_content<'a>(frames: &mut impl Iterator<Item = Frame<'a>>, channel: u16) {
    let mut next = |kind| {
        let frame = frames.next().expect("content is whole");
        assert_eq!((frame.kind, frame.channel), (kind, channel), "content is not interrupted");
        frame.payload
    };
    let header = ContentHeader::decode(next(FrameKind::Header)).expect("a header decodes");
    Properties::decode(header.properties).expect("properties decode");
    let mut left_bytes = header.body_bytes;
    while left_bytes > 0 {
        let part_bytes = next(FrameKind::Body).len() as u64;
        left_bytes = left_bytes.checked_sub(part_bytes).expect("a body has its announced size");
    }
}
