//! Scenarios as users write them, and incidents as they record them.

use leveret_sim::{
    Anonymised, Extraction, Likeness, Outcome, Question, Scenario, answer, explain, recordings,
};

/// Steps are separated by semicolons. The first is on line 2.
fn scenario(steps: &str) -> Scenario {
    format!("leveret-scenario 1\n{}", steps.replace(';', "\n")).parse().unwrap()
}

fn passing(steps: &str) -> Outcome {
    let outcome = explain(&scenario(steps));
    assert_eq!((&outcome.violation, &outcome.doubt), (&None, &None), "{steps}");
    outcome
}

fn failure(steps: &str) -> String {
    explain(&scenario(steps)).violation.expect(steps).to_string()
}

/// The steps of a scenario, without its heading and its settings.
fn steps_of(scenario: &Scenario) -> String {
    let text = scenario.to_string();
    Vec::from_iter(text.lines().skip(1).filter(|it| !it.starts_with("set "))).join("; ")
}

#[test]
fn the_model_judges_any_pattern_and_policy_key() {
    for pattern in ["^orders.*", r"^orders\\.(eu|us)$", "(?i)^ORDERS", r"^\\w+[.]..$"] {
        passing(&format!(
            "admin.policy name=p pattern=\"{pattern}\" args={{max-length=1, ha-params=2}};
             a1 queue.declare queue=orders.eu; a1 publish key=orders.eu count=3;
             expect.depth queue=orders.eu ready=1"
        ));
    }
    passing(
        "admin.vhost vhost=shop; admin.user user=app;
         admin.permit vhost=shop user=app configure=^app-.* write=.* read=^app-.*;
         a connect vhost=shop user=app; a1 queue.declare queue=app-1; a1 expect.error;
         a1 queue.declare queue=b; a1 expect.error code=403",
    );
}

#[test]
fn what_no_seed_does_raises_no_false_alarm() {
    for steps in [
        "set storage; admin.queue queue=q durable; admin.publish key=q persistent count=10100",
        "a connect address=\"[::ffff:127.0.0.1]:5000\"; a1 qos; a expect.error",
        "a1 queue.declare queue=q; a1 queue.bind queue=q exchange=amq.match args={k=0x61bytes};
         a1 publish exchange=amq.match headers={k=a}; expect.depth queue=q ready=1",
        "admin.policy name=p args={consumer-timeout=x}; admin.policy name=p args={alternate-exchange=5}",
        "a1 queue.declare; a1 publish key=@ no-id count=2; a1 publish key=@ id=x count=2;
         a1 consume queue=@ then=requeue-once; a1 expect.deliveries count=8; expect.depth queue=@",
        "set storage; a1 qos; a2 qos; restart; a1 expect.error code=320; a2 expect.error code=320",
        "set vhosts=[shop] users=[app]; a connect vhost=shop user=app; a1 queue.declare queue=q",
    ] {
        passing(steps);
    }
}

#[test]
fn a_run_beyond_the_model_says_so() {
    let outcome = explain(&scenario(
        "set max-queues=1; admin.draft; admin.queue queue=a; admin.queue queue=b; admin.import;
         admin.policy name=p pattern=\"^(?!x)(a*)*\\\\1b\" args={max-length=1};
         a1 queue.declare queue=aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    ));
    assert!(outcome.violation.is_none() && outcome.doubt.is_some(), "{:?}", outcome.violation);
}

#[test]
fn what_is_refused_or_lost_is_told_with_its_line() {
    let outcome = passing(
        "a1 queue.declare queue=jobs; a1 consume queue=jbos &; a2 publish key=job count=2;
         b connect vhost=prod; admin.purge queue=nope; a1 ack; a1 get queue=last &",
    );
    let told = outcome.mishaps();
    let expected = [
        "line 3: a1 gets 404 NOT_FOUND - no queue 'jbos'",
        "line 4: m1 is discarded: the default exchange and key \"job\" lead to no queue (2 times",
        "line 6: b gets 530 NOT_ALLOWED",
        "line 7: an operator is refused: ",
        "line 8: a1 has no such delivery",
        "line 9: a1 gets 404",
    ];
    let fits = |(told, start): (&String, &str)| told.starts_with(start);
    assert!(told.len() == expected.len() && told.iter().zip(expected).all(fits), "{told:#?}");
}

#[test]
fn expectations_hold_or_say_what_was_found() {
    let start = "a1 queue.declare queue=q args={x-max-length=2, x-overflow=reject-publish};
        a1 confirm.select; a1 publish key=q count=3; a1 publish mandatory; b1 get queue=q;";
    for (right, wrong, found) in [
        ("expect.depth queue=q ready=1 unacked=1", "expect.depth queue=q", "ready=1 unacked=1"),
        ("expect.depth queue=q ready=1", "expect.depth queue=r", "no such queue"),
        (
            "b expect.deliveries ids=[m1]; b1 expect.deliveries",
            "b1 expect.deliveries count=2",
            "count=1 ids=[m1]",
        ),
        (
            "a1 expect.confirms acks=3 nacks=1 returns=1",
            "a1 expect.confirms acks=4",
            "acks=3 nacks=1",
        ),
        (
            "b1 get queue=r; b1 expect.error code=404 text=\"'r'\"",
            "b1 get queue=r; b expect.error",
            "404",
        ),
        ("a expect.error", "a1 expect.error code=406", "got none"),
    ] {
        passing(&format!("{start}{right}"));
        let failure = failure(&format!("{start}{wrong}"));
        assert!(failure.contains(found) && failure.ends_with("[expect]"), "{failure}");
    }
}

#[test]
fn an_alias_names_what_the_broker_made_up() {
    passing(
        "a1 queue.declare alias=@first; a1 queue.declare; a1 consume queue=@first alias=@tag;
         b1 publish key=@first; a1 cancel tag=@tag; b1 publish key=@first;
         a1 expect.deliveries ids=[m1]; expect.depth queue=@first ready=1 unacked=1",
    );
}

#[test]
fn a_failed_expectation_shrinks_with_its_reason() {
    let scenario = scenario(
        "b1 queue.declare queue=other; b1 publish key=other count=9;
         a1 queue.declare queue=q args={x-max-length=2}; a1 publish key=q count=3;
         expect.depth queue=q ready=3",
    );
    let answer = answer(&scenario, &Question::Failure).unwrap();
    assert!(
        answer.scenario.step_count() == 3 && answer.timeline.contains("length limit"),
        "{answer}"
    );
}

/// A shop with two competing workers, of which one rejects an order that cannot be retried.
fn shop() -> Extraction {
    let orders = |from: u32| {
        String::from_iter((from..from + 20).map(|n| {
            format!("a1 publish exchange=shop key=order.eu id=order-{n} persistent; wait ms=7;")
        }))
    };
    let steps = format!(
        "set storage; a1 exchange.declare exchange=shop kind=topic durable;
         a1 exchange.declare exchange=retry durable;
         a1 queue.declare queue=orders durable args={{x-dead-letter-exchange=retry}};
         a1 queue.bind queue=orders exchange=shop key=order.#;
         a1 queue.declare queue=mail durable args={{x-message-ttl=2000}};
         a1 publish key=mail id=mail-5 persistent headers={{customer=4711}}; restart down=5000;
         b1 consume queue=orders then=ack; c1 consume queue=orders; {}
         a1 publish exchange=shop key=order.us count=2 id=poison; c1 reject id=poison;
         d connect name=billing; d1 queue.declare queue=orders durable; {} c1 ack tag=0 multiple",
        orders(0),
        orders(20)
    );
    Extraction::of(&recordings(&scenario(&steps))).unwrap()
}

#[test]
fn a_recorded_incident_shrinks_to_its_steps_and_its_reason() {
    let shop = shop();
    let (scenario, likeness) = shop.best();
    assert!(likeness == Likeness::Same && !scenario.is_scripted(), "{likeness:?}");
    for (question, most_steps, reason) in [
        (
            Question::Discarded("poison".into()),
            6,
            "\"retry\" and key \"order.us\" lead to no queue",
        ),
        (Question::DeadLettered("poison".into()), 6, "it is rejected"),
        (Question::DiscardedFrom("mail".into()), 3, "while the broker was down"),
        (Question::Error { code: 406, client: Some("billing".into()) }, 2, "inequivalent arg"),
    ] {
        let answer = answer(&scenario, &question).unwrap();
        assert!(
            answer.scenario.step_count() <= most_steps && answer.timeline.contains(reason),
            "{answer}"
        );
        assert_eq!(answer.to_string().parse(), Ok(answer.scenario.clone()));
        let public = answer.anonymised(&question).unwrap().to_string();
        assert!(["order", "mail", "poison"].iter().all(|it| !public.contains(it)), "{public}");
    }
    let error = answer(&scenario, &Question::Discarded("order-2".into())).unwrap_err().to_string();
    assert!(error.contains("order-2 leaves queue \"orders\": it is acknowledged"), "{error}");
}

#[test]
fn an_anonymised_scenario_does_the_same_without_the_user_s_words() {
    let mut text = shop().plain().to_string();
    text += "admin.policy name=secret pattern=^ord args={max-length=1, expires=60000}\n\
             z1 queue.declare queue=orders.new\nz1 publish key=orders.new count=3 headers={count=48213}\nwait ms=99\nz1 get queue=orders.new\n";
    let original: Scenario = text.parse().unwrap();
    let renamed = Anonymised::of(&original);
    assert_eq!(renamed.difference(&original), None);
    let text = renamed.scenario.to_string();
    for word in
        ["ord", "shop", "mail", "poison", "billing", "customer", "4711", "48213", "secret", "127.0"]
    {
        assert!(!text.contains(word), "{word} in {text}");
    }
}

#[test]
fn a_recording_that_starts_with_data_gets_steps_for_it() {
    let steps =
        "set storage; a1 queue.declare queue=q durable; admin.policy name=p args={max-length=9};
                 a1 publish key=q id=old size=5 persistent; restart; b1 get queue=q; shutdown";
    let mut files = recordings(&scenario(steps));
    files.reverse();
    assert!(Extraction::of(&files).unwrap_err().to_string().ends_with("give the oldest first"));
    let later = Extraction::of(&files[..1]).unwrap();
    let (scenario, likeness) = later.best();
    assert_eq!(likeness, Likeness::Same);
    let start = "admin.policy name=p args={max-length=9}; admin.queue queue=q durable; \
                 admin.publish key=q size=5 persistent id=old;";
    assert!(steps_of(&scenario).starts_with(start), "{scenario}");
}
