//! All that a step or the ending can act on.

use super::context::Context;
use super::machine::Machine;
use super::operator::Operator;
use super::sessions::Sessions;
use crate::scenario::site::MACHINES;

pub(super) struct Parts<'a> {
    pub machines: [Machine; MACHINES],
    pub sessions: Sessions<'a>,
    pub operator: Operator,
    pub cx: Context<'a>,
}
