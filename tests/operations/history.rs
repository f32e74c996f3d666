//! The last hour of depths and rates.

use serde_json::{Value, json};

use super::*;
use crate::http::column;

fn numbers(list: &Value, field: &str) -> Vec<f64> {
    let values = column(list, field);
    values.as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).collect()
}

#[test]
fn queues_vhosts_and_the_broker_remember_their_depths_and_rates() {
    let (shell, guest) = start();
    guest.put("vhosts/quiet", json!({}));
    let points =
        |path: &str| guest.get(&format!("{path}?history=60&history_step=1"))["history"].clone();
    fill(&shell, "q", json!({}), 0);
    wait_long("history has begun", || numbers(&points("queues/%2F/q"), "at").len() > 2);
    publish(&shell, "q", 40);
    fill(&shell, "again", json!({}), 40);
    wait_long("the messages are in the past", || {
        let has_been = |path, depth| numbers(&points(path), "ready").ends_with(&[depth; 3]);
        has_been("queues/%2F/again", 40.0) && has_been("vhosts/%2F", 80.0)
    });

    for (path, depth) in [("queues/%2F/q", 40.0), ("vhosts/%2F", 80.0), ("vhosts/quiet", 0.0)] {
        let history = points(path);
        let (ready, rates) = (numbers(&history, "ready"), numbers(&history, "publish"));
        assert!(ready.is_sorted() && ready[0] == 0.0 && ready.ends_with(&[depth]), "{history}");
        assert_eq!(rates.iter().any(|&it| it > 0.0), depth > 0.0, "{history}");
    }
    let quiet = guest.get("overview?history=60&vhost=quiet");
    assert!(numbers(&quiet["leveret"]["history"], "ready").iter().all(|&it| it == 0.0));
    assert_eq!(quiet["object_totals"]["queues"], 0);

    let query = "lengths_age=60&lengths_incr=1&msg_rates_age=60&msg_rates_incr=1";
    let get = |path: &str| guest.get(&format!("{path}?{query}"));
    let overview = get("overview");
    let totals = (&overview["queue_totals"], &overview["message_stats"], 80.0);
    let objects = [
        (get("queues/%2F/q"), 40.0),
        (get("queues")[1].clone(), 40.0),
        (get("vhosts")[0].clone(), 80.0),
    ];
    let objects = objects.iter().map(|(it, depth)| (it, &it["message_stats"], *depth));
    for (depths, counters, last) in objects.chain([totals]) {
        for details in [&depths["messages_details"], &counters["publish_details"]] {
            let [values, times] =
                ["sample", "timestamp"].map(|it| numbers(&details["samples"], it));
            assert!(values[0] == last && values[values.len() - 1] < last, "{details}");
            assert!(times.windows(2).all(|it| it[0] - it[1] == 1000.0 && it[0] % 1000.0 == 0.0));
            let (count, growth) = (values.len() as f64, last - values[values.len() - 1]);
            let is_near =
                |field: &str, value: f64| (details[field].as_f64().unwrap() - value).abs() < 1e-9;
            assert!(is_near("avg", values.iter().sum::<f64>() / count), "{details}");
            assert!(is_near("avg_rate", growth / (count - 1.0)), "{details}");
        }
    }
    assert_eq!(guest.get("queues/%2F/q")["messages_details"].get("samples"), None);

    for (line, depth) in [("history q", "40"), ("history -p /", "80"), ("history", "80")] {
        let rows = shell.rows(&format!("{line} --last 1m --step 1s"));
        assert!(
            rows.len() > 3 && rows.last().unwrap().split(' ').nth(1) == Some(depth),
            "{rows:?}"
        );
    }

    guest.call("DELETE /api/queues/%2F/again", json!({}));
    fill(&shell, "again", json!({}), 0);
    let anew = points("queues/%2F/again");
    assert!(
        ["ready", "publish"].iter().flat_map(|it| numbers(&anew, it)).all(|it| it == 0.0),
        "{anew}"
    );
    guest.call("DELETE /api/reset", json!({}));
    assert!(numbers(&points("queues/%2F/q"), "ready").iter().all(|&it| it == 40.0));
}

#[test]
fn a_request_for_too_many_samples_is_refused() {
    let (_shell, guest) = start();
    let queues: Value = (0..140).map(|n| json!({"name": n.to_string()})).collect();
    guest.post("definitions/%2F", json!({"queues": queues}));
    for (path, reason) in [
        ("overview?lengths_age=3600&lengths_incr=1", "lengths_incr must be at least 5"),
        ("vhosts?msg_rates_age=60&msg_rates_incr=0", "must be at least 1"),
        ("queues?history=3600&history_step=5", "may have 138 items"),
        ("queues?lengths_age=-1", "lengths_age must be a whole number"),
    ] {
        guest.send(&format!("GET /api/{path}"), "").assert_error(400, reason);
    }
    guest.get("queues?history=3600&history_step=5&page=1&page_size=10");
    guest.get(&format!("overview?lengths_age={0}&lengths_incr={0}&history={0}", u64::MAX));
}
