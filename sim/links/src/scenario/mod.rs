//! A scenario: settings and steps.

pub(crate) mod settings;
pub(crate) mod site;
pub(crate) mod step;

pub type Scenario = leveret_sim_kit::Scenario<settings::Settings, step::Step>;
