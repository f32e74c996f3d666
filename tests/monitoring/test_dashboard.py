import re
from string import Template


def filled(query, prometheus):
    """Does what Grafana does with the variables, and fails on one that it would not know."""
    return Template(query).substitute(
        job="leveret", instance=prometheus.target, __rate_interval="1m"
    )


def test_every_query_returns_data(prometheus, dashboard):
    panels = [it for it in dashboard["panels"] if it["type"] != "row"]
    queries = [filled(it["expr"], prometheus) for panel in panels for it in panel["targets"]]
    assert len(queries) >= len(panels) > 0
    # One side of an `or` would hide a wrong name on the other.
    queries += {it for query in queries for it in re.findall(r"\w+\{.*?\}", query)}
    assert prometheus.settled(lambda: [it for it in queries if not prometheus.values(it)]) == []


def test_the_variables_offer_the_broker(prometheus, dashboard):
    offered = {}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            query = filled(variable["query"], prometheus)
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            values = prometheus.get(f"label/{label}/values", **{"match[]": series})
            offered[variable["name"]] = values
    assert offered == {"job": ["leveret"], "instance": [prometheus.target]}


def test_every_panel_uses_the_chosen_data_source(dashboard):
    sources = {it["datasource"]["uid"] for it in dashboard["panels"] if it["type"] != "row"}
    assert sources == {"${datasource}"}
