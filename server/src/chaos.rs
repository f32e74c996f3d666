//! Which faults `--chaos` injects, and how often.

use anyhow::ensure;
use leveret_core::manage::{ChaosConfig, Fault};

/// A fault, and one in how many of its chances it takes.
pub(crate) type Rate = (Fault, u32);

/// A crash disturbs every client at once, so it is rarer.
fn default_rate(fault: Fault) -> Rate {
    (fault, if fault == Fault::Crash { 1_000 } else { 100 })
}

pub(crate) fn fault(name: &str) -> Result<Fault, String> {
    Fault::ALL.into_iter().find(|fault| fault.name() == name).ok_or_else(|| {
        format!(
            "'{}' is not a fault; the faults are {}",
            name.escape_debug(),
            Fault::ALL.map(Fault::name).join(", ")
        )
    })
}

/// Reads `KIND` or `KIND=N`.
pub(crate) fn rate(text: &str) -> Result<Rate, String> {
    let (name, one_in) = text.split_once('=').map_or((text, None), |(name, n)| (name, Some(n)));
    let fault = fault(name.trim())?;
    match one_in.map(|text| text.trim().parse()) {
        None => Ok(default_rate(fault)),
        Some(Ok(one_in @ 1..)) => Ok((fault, one_in)),
        Some(_) => Err(format!("give a whole number, as in {fault}=50 for one chance in 50")),
    }
}

/// With none `chosen`, it takes every fault that the broker can inject.
pub(crate) fn config(seed: u64, chosen: &[Rate], has_storage: bool) -> anyhow::Result<ChaosConfig> {
    let is_possible = |&(fault, _): &Rate| has_storage || fault != Fault::Crash;
    ensure!(
        chosen.iter().all(is_possible),
        "the fault crash needs a data directory to recover from"
    );
    let one_in = match chosen {
        [] => Fault::ALL.map(default_rate).into_iter().filter(is_possible).collect(),
        _ => chosen.to_vec(),
    };
    Ok(ChaosConfig { seed, one_in })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_optional_and_whole() {
        assert_eq!(
            [" nack = 7", "crash"].map(rate),
            [Ok((Fault::Nack, 7)), Ok((Fault::Crash, 1_000))]
        );
        for text in ["", "flood", "nack=", "nack=0", "nack=0.1", "nack=5%"] {
            assert!(rate(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn broker_in_memory_never_crashes() {
        assert_eq!(config(1, &[], false).unwrap().one_in.len(), Fault::ALL.len() - 1);
        assert!(config(1, &[(Fault::Crash, 5)], false).is_err());
    }
}
