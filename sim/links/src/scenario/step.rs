//! The steps of a scenario. Only `wait` and `await` take time: clients go on by themselves, and each fault
//! ends by itself. A step that names what the scenario lacks is skipped.

use leveret_sim_kit::{steps, words};

use super::site::{Node, Site};
use crate::marks::Mark;

const MAX_MS: u32 = 200_000;
pub(crate) const KEYS: usize = 3;

words! {
    Kind { Shovel "shovel", Exchange "exchange", Queue "queue", }
}

words! {
    /// Which places of a federation get messages from which.
    Shape {
        /// `b` from `a`.
        Pair "pair",
        /// And `a` from `b`.
        Both "both",
        /// `b` from `a`, and `c` from `b`.
        Chain "chain",
        /// And `a` from `c`.
        Ring "ring",
        /// `b` from `a` and `c`.
        Star "star",
        /// Each from the other two.
        Mesh "mesh",
    }
}

words! {
    /// What a shovel takes from.
    Source {
        Queue "queue",
        /// A quorum queue with a delivery limit of 1.
        Limited "limited",
        Stream "stream",
        Exchange "exchange",
    }
}

words! {
    Target {
        Queue "queue",
        /// A queue of three messages, with `reject-publish`.
        Bounded "bounded",
        Exchange "exchange",
        /// An exchange with a bounded queue, and another that has no bound.
        Fanout "fanout",
    }
}

words! {
    ExchangeType { Direct "direct", Topic "topic", Headers "headers", }
}

words! {
    AckMode { OnConfirm "on-confirm", OnPublish "on-publish", NoAck "no-ack", }
}

words! {
    /// A remote end always names the flow's user. This is about the rest.
    Login {
        /// The flow's user puts the links, and local ends name no user.
        Author "author",
        /// An administrator puts them, and local ends name the flow's user.
        User "user",
        /// As `user`, and the source has a wrong password.
        Wrong "wrong",
        /// As `user`, and the source names `guest`, who may log in only from loopback.
        Guest "guest",
    }
}

words! {
    /// How the policy of a federation names its upstreams. Two always need a set.
    Naming { Upstream "upstream", Set "set", }
}

words! {
    /// What comes before the right URI in each list.
    FirstUri { None "none", Refusing "refusing", Silent "silent", }
}

words! {
    Operation {
        Put "put",
        /// A put with half the prefetch.
        Change "change",
        Import "import",
        Pause "pause",
        Resume "resume",
        Restart "restart",
        Delete "delete",
    }
}

words! {
    /// How the host answers a request to connect.
    DialFault {
        Fail "fail",
        Slow "slow",
        /// It connects after the broker has given up.
        Late "late",
        Never "never",
    }
}

steps! {
    /// Queues, exchanges and a user, for links that have no other flow's messages. They are there from the
    /// start, wherever this step stands. A shovel goes from `a` to `b`, and is defined at `c`.
    "flow" FlowSpec {
        flow: u32 = 1; 1..=9,
        kind: Kind = Kind::Shovel,
        a: Site = Site::B1,
        b: Site = Site::B2,
        c: Site = Site::B3,
        prefetch: u32 = 5; 1..=1_000,
        ack: AckMode = AckMode::OnConfirm,
        login: Login = Login::Author,
        /// A link connects to its own broker over the network too.
        dial: bool = false,
        first_uri: FirstUri = FirstUri::None,
        source: Source = Source::Queue,
        target: Target = Target::Queue,
        /// The shovel deletes itself after so many messages, if that is not 0.
        delete_after: u32 = 0; 0..=1_000,
        /// It does so after those that it finds when it starts.
        queue_length: bool = false,
        forward_headers: bool = false,
        shape: Shape = Shape::Pair,
        hops: u32 = 1; 1..=5,
        exchange: ExchangeType = ExchangeType::Direct,
        naming: Naming = Naming::Upstream,
    }

    "wait" Wait { ms: u32 = 1_000; 0..=MAX_MS, }
    /// Waits for a mark, or gives up after `ms`.
    "await" Await { mark: Mark = Mark::LinkBytes, skip: u32 = 0, ms: u32 = 500; 0..=MAX_MS, }

    /// A client that sends `count` messages with confirms, with each key in turn. In this and other steps,
    /// `at` is 0 for `a`, 1 for `b` and 2 for `c`. A shovel's publisher is always at `a`.
    "publish" Publish {
        flow: u32 = 1,
        at: u32 = 0; 0..=2,
        count: u32 = 1; 1..=10_000,
        burst: u32 = 1; 1..=1_000,
        every_ms: u32 = 0; 0..=MAX_MS,
        bytes: u32 = 8; 0..=20_000,
        transient: bool = false,
    }
    /// A client that consumes until it has had `count` messages. A shovel's consumer is always at `b`.
    "consume" Consume {
        flow: u32 = 1,
        at: u32 = 1; 0..=2,
        count: u32 = 10_000; 1..=10_000,
        /// 0 is no limit.
        prefetch: u32 = 10; 0..=1_000,
        /// How long it holds what it gets.
        hold_ms: u32 = 0; 0..=MAX_MS,
        no_ack: bool = false,
        /// Its priority is -1.
        low: bool = false,
    }
    /// Binds the queue of a federated exchange with a key.
    "bind" Bind { flow: u32 = 1, at: u32 = 1; 0..=2, key: u32 = 0; 0..=2, unbind: bool = false, }

    /// Acts on the `nth` link of a flow, or with 0 on all of them.
    "link" Operate { op: Operation = Operation::Put, flow: u32 = 1, nth: u32 = 0; 0..=6, }
    "policy" Policy { flow: u32 = 1, at: u32 = 1; 0..=2, delete: bool = false, }
    /// Takes all permissions in one vhost from the flow's user, or gives them back.
    "revoke" Revoke { flow: u32 = 1, at: u32 = 0; 0..=2, undo: bool = false, }
    /// Deletes a queue, and declares it again.
    "delete-queue" DeleteQueue { flow: u32 = 1, at: u32 = 0; 0..=2, }
    /// An operator closes each connection that a link has to this broker, local or not.
    "close" Close { node: Node = Node::B1, }

    /// No bytes get from `node` to `to`, and unless it is `one-way`, none back.
    "cut" Cut {
        node: Node = Node::B1,
        to: Node = Node::B2,
        one_way: bool = false,
        ms: u32 = 1_000; 0..=MAX_MS,
    }
    "delay" Delay { node: Node = Node::B1, by_ms: u32 = 200; 0..=500, ms: u32 = 1_000; 0..=MAX_MS, }
    /// Each connection between this broker and another is reset, with a chance of one in `odds`. If it is
    /// `one-sided`, the other finds out when it writes.
    "reset" Reset { node: Node = Node::B1, odds: u32 = 1; 1..=100, one_sided: bool = false, }
    "dial" Dial { node: Node = Node::B1, fault: DialFault = DialFault::Fail, ms: u32 = 1_000; 0..=MAX_MS, }

    /// In this and the next two, the broker starts again after `ms`.
    "kill" Kill { node: Node = Node::B1, ms: u32 = 0; 0..=MAX_MS, }
    /// With a `luck` of 0, all that was not synced is lost.
    "power-cut" PowerCut { node: Node = Node::B1, luck: u32 = 0, ms: u32 = 0; 0..=MAX_MS, }
    "terminate" Terminate { node: Node = Node::B1, ms: u32 = 0; 0..=MAX_MS, }

    "disk-slow" DiskSlow { node: Node = Node::B1, by_ms: u32 = 200; 0..=1_000, ms: u32 = 1_000; 0..=MAX_MS, }
    "disk-hang" DiskHang { node: Node = Node::B1, ms: u32 = 1_000; 0..=MAX_MS, }
    "disk-full" DiskFull { node: Node = Node::B1, free: u32 = 0, ms: u32 = 1_000; 0..=MAX_MS, }
}
