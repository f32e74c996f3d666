"""Every route of RabbitMQ 4.2's management plugin, and what stands for its parameters."""

import re
from pathlib import Path

from .target import VHOST

LEADERLESS = "health/checks/quorum-queues-without-elected-leaders"
# In the order of the calls. After `reset`, RabbitMQ finds no connection by its name.
ROUTES = f"""
overview cluster-name whoami version extensions config/effective login
nodes nodes/:node nodes/:node/memory nodes/:node/memory/relative
nodes/:node/memory/ets nodes/:node/memory/ets/relative
nodes/:node/memory/ets/:filter nodes/:node/memory/ets/:filter/relative
all-configuration definitions definitions/:vhost
parameters parameters/:component parameters/:component/:vhost parameters/:component/:vhost/:name
global-parameters global-parameters/:name
policies policies/:vhost policies/:vhost/:name
operator-policies operator-policies/:vhost operator-policies/:vhost/:name
vhost-limits vhost-limits/:vhost vhost-limits/:vhost/:name
user-limits user-limits/:user user-limits/:user/:name
channels channels/:channel consumers consumers/:vhost
exchanges exchanges/:vhost exchanges/:vhost/:exchange exchanges/:vhost/:exchange/publish
exchanges/:vhost/:exchange/bindings/source exchanges/:vhost/:exchange/bindings/destination
queues queues/detailed queues/:vhost queues/:vhost/:queue queues/:vhost/:destination/bindings
queues/:vhost/:queue/contents queues/:vhost/:queue/get queues/:vhost/:queue/actions
queues/quorum/:vhost/:queue/replicas/add queues/quorum/:vhost/:queue/replicas/delete
queues/quorum/replicas/on/:node/grow queues/quorum/replicas/on/:node/shrink
queues/quorum/:vhost/:queue/status rebalance/queues
bindings bindings/:vhost bindings/:vhost/e/:source/:dtype/:destination
bindings/:vhost/e/:source/:dtype/:destination/:props
vhosts vhosts/:vhost vhosts/:vhost/deletion/protection vhosts/:vhost/start/:node
vhosts/:vhost/permissions vhosts/:vhost/topic-permissions
vhosts/:vhost/connections vhosts/:vhost/channels
users users/bulk-delete users/without-permissions users/:user
users/:user/permissions users/:user/topic-permissions
permissions permissions/:vhost/:user
topic-permissions topic-permissions/:vhost/:user topic-permissions/:vhost/:user/:exchange
feature-flags feature-flags/:name/enable deprecated-features deprecated-features/used
aliveness-test/:vhost healthchecks/node healthchecks/node/:node
health/checks/alarms health/checks/local-alarms health/checks/virtual-hosts
health/checks/metadata-store/initialized health/checks/metadata-store/initialized/with-data
health/checks/certificate-expiration/:within/:unit
health/checks/port-listener/:port health/checks/protocol-listener/:protocols
{LEADERLESS}/all-vhosts {LEADERLESS}/all-vhosts/pattern/:pattern
{LEADERLESS}/vhost/:vhost {LEADERLESS}/vhost/:vhost/pattern/:pattern
health/checks/node-is-quorum-critical health/checks/is-in-service
health/checks/below-node-connection-limit health/checks/ready-to-serve-clients
health/checks/reached-target-cluster-size
auth auth/attempts/:node auth/attempts/:node/source auth/hash_password/:password
connections connections/:connection/channels connections/:connection/sessions
connections/:connection connections/username/:username
reset reset/:node
""".split()

# What stands for each parameter. Words in capitals are filled in for each broker.
PARTS = {
    "vhost": VHOST,
    "node": "NODE",
    "port": "PORT",
    "connection": "CONNECTION",
    "channel": "CHANNEL",
    "user": "spare",
    "username": "guest",
    "queue": "q",
    "destination": "q",
    "dtype": "q",
    "exchange": "x",
    "source": "x",
    "props": "k",
    "name": "n",
    "component": "operator_policy",
    "filter": "mnesia",
    "pattern": "q",
    "protocols": "amqp",
    "within": "1",
    "unit": "days",
    "password": "p",
}
# For routes that start so.
OTHER_PARTS = {
    "vhost-limits/": {"name": "max-connections"},
    "user-limits/": {"name": "max-connections"},
    "feature-flags/": {"name": "quorum_queue"},
    "queues/quorum/": {"queue": "quorum"},
}


def parameters(route: str) -> list[str]:
    return re.findall(r":(\w+)", route)


def path(route: str, **given: str) -> str:
    others = next((it for start, it in OTHER_PARTS.items() if route.startswith(start)), {})
    parts = PARTS | others | given
    return re.sub(r":(\w+)", lambda match: parts[match[1]], route)


def in_dispatcher(source: Path) -> set[str]:
    """The routes in rabbit_mgmt_dispatcher.erl."""
    table = source.read_text().split("\ndispatcher() ->")[1]
    return {it.strip("/") for it in re.findall(r'\{"(/[^"]*)"', table)}
