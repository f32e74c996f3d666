//! Fixed seeds, and the kept scenarios.

use leveret_mqtt_sim::{Mark, MqttSimulator};

use leveret_sim_kit::testing::{assert_scenarios_pass, assert_scenarios_print, assert_seeds_pass};

#[test]
fn fixed_seeds_pass_and_reach_all_but_the_rarest_mark() {
    let marks = Vec::from_iter(Mark::ALL.iter().copied().filter(|&it| it != Mark::Refused));
    assert_seeds_pass::<MqttSimulator>(300, &marks);
}

#[test]
fn kept_scenarios_pass() {
    assert_scenarios_pass::<MqttSimulator>(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios"));
}

#[test]
fn generated_scenarios_can_be_read_back() {
    assert_scenarios_print::<MqttSimulator>(200);
}
