import re
from pathlib import Path


def test_every_rule_is_healthy(prometheus):
    def unhealthy():
        rules = prometheus.rules()
        return [(it["name"], it.get("lastError")) for it in rules if it["health"] != "ok"]

    assert prometheus.rules()
    assert prometheus.settled(unhealthy) == []


def test_every_metric_and_reason_in_a_rule_exists(prometheus):
    selectors = set()
    for rule in prometheus.rules():
        names = re.findall(r"\b(?:up|(?:leveret|rabbitmq)_\w+)\b", rule["query"])
        found = re.findall(r'\w+\{job="leveret".*?\}', rule["query"])
        assert len(found) == len(names) > 0, f"{rule['name']} has a metric without the job"
        selectors.update(found)
    for name, reasons in re.findall(r'(\w+)\{[^}]*reason=~"(.*?)"', " ".join(selectors)):
        selectors.update(f'{name}{{reason="{it}"}}' for it in reasons.split("|"))
    # This broker is a single node. The tests in tests/cluster look for the rest.
    selectors = {it for it in selectors if not it.startswith("leveret_cluster_")}
    assert [it for it in selectors if not prometheus.values(it)] == []


def test_the_traffic_raises_its_alerts_and_no_other_that_fires(prometheus):
    wanted = {
        ("LeveretMessagesLost", "firing", "no_route"),
        ("LeveretMessagesDropped", "firing", "maxlen"),
        ("LeveretMessagesUnroutable", "firing", None),
        ("LeveretQueueWithoutConsumer", "pending", "full"),
        ("LeveretQueueLeftPaused", "pending", "paused"),
    }

    def raised():
        alerts = [(it["labels"], it["state"]) for it in prometheus.get("alerts")["alerts"]]
        return {(it["alertname"], state, it.get("reason", it.get("queue"))) for it, state in alerts}

    assert prometheus.settled(lambda: wanted - raised()) == set()
    assert {it for it in raised() if it[1] == "firing"} <= wanted
    assert [it for it in raised() if it[2] == "unread"] == []


def test_every_rule_has_a_case_in_which_it_fires(prometheus):
    cases = Path(__file__).with_name("alert_cases.yml").read_text()
    firing = re.findall(r"- alertname: (\w+)\n.*\n +exp_alerts:\n +- ", cases)
    assert set(firing) == {it["name"] for it in prometheus.rules()}
