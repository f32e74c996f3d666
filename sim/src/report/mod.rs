//! A run as people read it: a text trace and a page, both made from one timeline.

mod html;
mod timeline;

use std::fmt::Write;

use crate::Violation;
use crate::recording::Recording;
pub(crate) use html::html;
use timeline::Kind;

pub(crate) fn trace(recording: &Recording, violation: Option<&Violation>) -> String {
    let mut text = String::new();
    for row in timeline::rows(recording, violation) {
        let who = row.who();
        let sign = match row.kind {
            Kind::Step => "#",
            Kind::Request => "->",
            Kind::Output => "<-",
            Kind::Disk => "=",
            Kind::Fault | Kind::DiskFault => "!",
            Kind::Note => ".",
            Kind::Violation => "!!",
        };
        writeln!(text, "{:>7} ms {who:>8} {sign:<2} {}", row.at_ms, row.text)
            .expect("a string takes any text");
    }
    text
}

#[cfg(test)]
mod tests {
    use crate::Violation;
    use crate::recording::What;

    #[test]
    fn a_failed_run_is_shown_up_to_its_violation_with_the_history_of_its_message() {
        let text = "leveret-scenario 1\na1 queue.declare queue=q\na1 publish key=q count=2\n\
                    b1 get queue=q\nb1 reject requeue\nb1 consume queue=q\nb1 tx.select";
        let mut outcome = crate::run(&text.parse().unwrap());
        let mut violation = Violation::new("order", "A promise".into(), "it broke".into());
        let mut events = outcome.recording.events.iter();
        violation.event =
            events.position(|event| matches!(event.what, What::Delivered(_))).unwrap();
        violation.message = Some("m1".into());
        outcome.violation = Some(*violation);

        let trace = outcome.trace();
        assert!(trace.ends_with("!! A promise, but it broke. [order]\n"));
        assert!(trace.contains("redelivered") && !trace.contains("tx.select"));
        let page = outcome.html("a run");
        let history = page.split_once("<ol").unwrap().1.split_once("</ol>").unwrap().0;
        let methods = history.split("basic.").skip(1).map(|rest| rest.split_once(' ').unwrap().0);
        assert_eq!(methods.collect::<Vec<_>>(), ["publish", "get-ok", "reject", "deliver"]);
    }
}
