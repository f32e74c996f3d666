//! The metrics of MQTT.

use leveret_core::manage::MqttCounts;

use super::text::Page;

/// The `family` that asks for these at `/metrics/detailed`.
pub(super) const GROUP: &str = "mqtt_metrics";

type Figure = fn(&MqttCounts) -> usize;

const FAMILIES: [(&str, &str, Figure); 3] = [
    ("leveret_mqtt_connections", "Connected MQTT clients.", |it| it.connections),
    ("leveret_mqtt_offline_sessions", "MQTT sessions without a connection.", |it| {
        it.offline_sessions
    }),
    ("leveret_mqtt_retained_messages", "Topics with a retained message.", |it| {
        it.retained_messages
    }),
];

pub(super) fn write_totals(page: &mut Page, vhosts: &[MqttCounts]) {
    for (name, help, figure) in FAMILIES {
        page.single(name, help, &[], vhosts.iter().map(figure).sum::<usize>());
    }
}

pub(super) fn write_each(page: &mut Page, vhosts: &[MqttCounts]) {
    for (name, help, figure) in FAMILIES {
        page.family(name, help);
        vhosts.iter().for_each(|it| page.sample(name, &[("vhost", &it.vhost)], figure(it)));
    }
}
