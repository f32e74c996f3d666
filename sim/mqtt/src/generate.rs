//! From a seed to a scenario. Each seed has a few clients, topics and kinds of trouble, so that they meet often.

use leveret_sim_kit::Dice;

use crate::marks::Mark;
use crate::scenario::*;
use crate::topics::{LAST_FILTER, LAST_TOPIC};
use crate::wrong;

type Move = fn(&mut Generator) -> Step;

const TRAFFIC: [Move; 5] = [
    Generator::publish,
    Generator::publish,
    Generator::publish,
    Generator::subscribe,
    Generator::connect,
];

const TROUBLE: [Move; 16] = [
    Generator::connect,
    Generator::subscribe,
    |it| Drop { client: it.client(), reset: it.dice.one_in(2), ms: it.pause_ms() }.into(),
    |it| Drop { client: it.client(), reset: true, ms: 0 }.into(),
    |it| {
        let (keeps_will, sets_expiry) = (it.dice.one_in(4), it.dice.one_in(3));
        Disconnect {
            client: it.client(),
            keeps_will,
            sets_expiry,
            expiry_s: it.dice.pick(&[0, 1, 3, 1_000]),
        }
        .into()
    },
    |it| Mute { client: it.client() }.into(),
    |it| StopReading { client: it.client(), ms: it.pause_ms() }.into(),
    |it| WrongPacket { client: it.client(), nth: it.dice.below(wrong::PACKETS) }.into(),
    |it| {
        WrongConnect {
            client: it.client(),
            version: it.version(),
            nth: it.dice.below(wrong::CONNECTS),
        }
        .into()
    },
    |it| Delete { client: it.client(), queue: it.dice.one_in(2) }.into(),
    |it| Kill { ms: it.pause_ms() }.into(),
    Generator::power_cut,
    Generator::power_cut,
    |it| Terminate { ms: it.pause_ms() }.into(),
    |it| match it.dice.one_in(2) {
        true => Suspend { ms: it.pause_ms() * 3 }.into(),
        false => {
            SetClock { by_ms: it.dice.about(&[2_000, 100_000]), back: it.dice.one_in(2) }.into()
        }
    },
    |it| match (it.dice.below(3), it.pause_ms()) {
        (0, ms) => DiskSlow { ms, by_ms: it.dice.about(&[20, 200]) }.into(),
        (1, ms) => DiskHang { ms }.into(),
        (_, ms) => DiskFull { ms, free: it.dice.pick(&[0, 500, 3_000]) }.into(),
    },
];

struct Generator {
    dice: Dice,
    clients: Vec<Connect>,
    topics: [u32; 3],
    filters: [u32; 3],
    /// One in so many has each of these.
    retain_odds: u32,
    share_odds: u32,
    option_odds: u32,
    most_bytes: u32,
}

pub fn generate(seed: u64) -> Scenario {
    let mut dice = Dice::new(seed);
    let settings = settings(&mut dice);
    let mut some_of = |last: u32| [3, last + 1, last + 1].map(|count| dice.below(count));
    let mut it = Generator {
        topics: some_of(LAST_TOPIC),
        filters: some_of(LAST_FILTER),
        retain_odds: dice.pick(&[2, 5, 50]),
        share_odds: dice.pick(&[1, 3, 50, 50]),
        option_odds: dice.pick(&[2, 4, 20]),
        most_bytes: if settings.is_tight() { 9_000 } else { dice.pick(&[30, 30, 500, 6_000]) },
        clients: Vec::new(),
        dice,
    };
    let mut steps = Vec::new();
    let first = it.dice.below(LAST_CLIENT + 1);
    for nth in 0..it.dice.pick(&[1, 2, 2, 3, 3, 4]) {
        let connect = it.new_connect((first + nth) % (LAST_CLIENT + 1));
        it.clients.push(connect.clone());
        let subscribe = Subscribe { filter: it.filters[0], ..it.new_subscribe(connect.client) };
        steps.extend([connect.into(), subscribe.into()]);
    }
    if it.dice.one_in(3) {
        steps.push(Consume { filter: it.dice.pick(&it.filters) }.into());
    }
    steps.push(Wait { ms: it.dice.pick(&[30, 300, 300]) }.into());
    let trouble = Vec::from_iter((0..it.dice.pick(&[1, 2, 4, 8])).map(|_| it.dice.pick(&TROUBLE)));
    let backlog_odds = it.dice.pick(&[4, 20, 1_000]);
    for _ in 0..it.dice.about(&[6, 16, 30]) {
        if it.dice.one_in(backlog_odds) {
            steps.extend(it.crash_with_backlog());
        }

        steps.push(it.dice.pick(&TRAFFIC)(&mut it));
        steps.extend(it.delay());
        if it.dice.one_in(2) {
            steps.push(it.dice.pick(&trouble)(&mut it));
            steps.extend(it.delay());
        }
    }
    Scenario { settings, steps }
}

fn settings(dice: &mut Dice) -> Settings {
    let usual = Settings::default();
    Settings {
        luck: dice.below(1 << 20),
        network_ms: dice.pick(&[0, 1, 1, 3, 10]),
        disk_ms: dice.pick(&[0, 1, 3, 5]),
        split: dice.pick(&[0, 0, 1, 5]),
        window_bytes: dice.pick(&[500, 5_000, usual.window_bytes]),
        slice: dice.pick(&[1, 3, 20, usual.slice, usual.slice]),
        output_bytes: dice.pick(&[1, 300, usual.output_bytes]),
        memory_bytes: if dice.one_in(6) {
            dice.about(&[120_000, 300_000])
        } else {
            usual.memory_bytes
        },
        journal_bytes: dice.pick(&[1_000, 10_000, usual.journal_bytes]),
        page_bytes: dice.pick(&[100, 1_000, usual.page_bytes]),
        page_out_bytes: dice.pick(&[500, usual.page_out_bytes, usual.page_out_bytes]),
        flush_ms: dice.pick(&[0, 25, 200]),
        first_position: dice.pick(&[0, 0, 65_530]),
    }
}

impl Generator {
    fn client(&mut self) -> u32 {
        self.clients[self.dice.below(self.clients.len() as u32) as usize].client
    }

    fn version(&mut self) -> u32 {
        self.dice.pick(&[3, 4, 5, 5])
    }

    fn pause_ms(&mut self) -> u32 {
        self.dice.about(&[0, 50, 600, 4_000])
    }

    fn has_option(&mut self) -> bool {
        self.dice.one_in(self.option_odds)
    }

    /// One of the `choices` now and then, and else 0.
    fn option(&mut self, choices: &[u32]) -> u32 {
        if self.has_option() { self.dice.pick(choices) } else { 0 }
    }

    fn delay(&mut self) -> Option<Step> {
        match self.dice.below(5) {
            0 => None,
            1 | 2 => Some(
                Await { mark: self.dice.pick(Mark::MOMENTS), skip: self.dice.pick(&[0, 0, 1, 4]) }
                    .into(),
            ),
            _ => Some(Wait { ms: self.dice.about(&[2, 10, 40, 300, 2_500, 4_000]) }.into()),
        }
    }

    fn power_cut(&mut self) -> Step {
        PowerCut { ms: self.pause_ms(), luck: self.dice.pick(&[0, 1]) * self.dice.below(1_000) }
            .into()
    }

    /// The power fails just as a message for a client that is away has been acknowledged.
    fn crash_with_backlog(&mut self) -> [Step; 4] {
        let away = Drop { client: self.client(), reset: true, ms: 300 };
        let acked = Await { mark: Mark::Acked, skip: self.dice.pick(&[0, 0, 2]) };
        [away.into(), self.publish(), acked.into(), self.power_cut()]
    }

    fn new_connect(&mut self, client: u32) -> Connect {
        Connect {
            client,
            version: self.version(),
            clean: self.dice.one_in(5),
            expiry_s: self.dice.pick(&[0, 1, 3, 1_000, 1_000, u32::MAX]),
            keep_alive_s: self.dice.pick(&[0, 0, 0, 0, 1, 2, 5]),
            receive_max: self.option(&[1, 2, 5]),
            packet_bytes: self.option(&[0, 60, 400]),
            hold_ms: self.option(&[3, 30, 500]),
            refuses: self.dice.one_in(10),
            will: self.dice.one_in(3),
            will_topic: self.dice.pick(&self.topics),
            will_qos: self.dice.below(3),
            will_retain: self.dice.one_in(self.retain_odds),
            will_delay_s: self.dice.pick(&[0, 0, 1, 3]),
        }
    }

    /// Most clients return as they were.
    fn connect(&mut self) -> Step {
        let at = self.dice.below(self.clients.len() as u32) as usize;
        if self.dice.one_in(3) {
            self.clients[at] = self.new_connect(self.clients[at].client);
        }
        self.clients[at].clone().into()
    }

    fn new_subscribe(&mut self, client: u32) -> Subscribe {
        Subscribe {
            client,
            filter: self.dice.pick(&self.filters),
            group: if self.dice.one_in(self.share_odds) {
                self.dice.pick(&[1, 1, 1, 2])
            } else {
                0
            },
            qos: self.dice.pick(&[0, 1, 2, 2]),
            no_local: self.has_option(),
            retain_as_published: self.has_option(),
            retain_handling: self.option(&[1, 2]),
            id: self.option(&[1, 2, 200, 268_435_455]),
            unsubscribe: false,
            forbidden: false,
        }
    }

    fn subscribe(&mut self) -> Step {
        let client = self.client();
        let (unsubscribe, forbidden) = (self.dice.one_in(4), self.dice.one_in(12));
        Subscribe { unsubscribe, forbidden, ..self.new_subscribe(client) }.into()
    }

    fn publish(&mut self) -> Step {
        let retain = self.dice.one_in(self.retain_odds);
        Publish {
            client: self.client(),
            amqp: self.dice.one_in(8),
            topic: self.dice.pick(&self.topics),
            qos: self.dice.pick(&[0, 1, 2, 2]),
            count: self.dice.about(&[1, 1, 1, 3, 8, if retain { 2 } else { 30 }]),
            bytes: if retain && self.dice.one_in(5) {
                0
            } else {
                self.dice.about(&[8, self.most_bytes])
            },
            retain,
            expiry_s: self.option(&[1, 3, 1_000]),
            properties: self.has_option(),
            alias: self.option(&[1, 1, 2, 3]),
            forbidden: self.dice.one_in(20),
        }
        .into()
    }
}
