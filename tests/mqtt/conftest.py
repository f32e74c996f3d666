from contextlib import ExitStack, closing
from fnmatch import fnmatchcase

import pytest

pytest.register_assert_rewrite("client", "packets")

from brokers import ANONYMOUS, Leveret, Mosquitto, RabbitMQ  # noqa: E402
from client import Clients  # noqa: E402
from departures import DEPARTURES  # noqa: E402
from packets import V5  # noqa: E402

VERSION_NAMES = {3: "v3.1", 4: "v3.1.1", 5: "v5"}


def pytest_addoption(parser):
    parser.addoption("--mosquitto", action="store_true", help="start Mosquitto, not Leveret")
    parser.addoption("--rabbitmq", metavar="AMQP_PORT,MQTT_PORT", help="use a running RabbitMQ")


def broker_name(config):
    return next((it for it in ["mosquitto", "rabbitmq"] if config.getoption(it)), "leveret")


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("versions"):
        metafunc.parametrize("version", mark.args, ids=VERSION_NAMES.get)


def pytest_collection_modifyitems(config, items):
    name = broker_name(config)
    for item in items:
        mark = item.get_closest_marker("only_on")
        if name not in (mark.args if mark else ["leveret", "mosquitto"]):
            item.add_marker(pytest.mark.skip(reason=f"not for {name}"))
        for reason, patterns in DEPARTURES.items() if name == "mosquitto" else []:
            if any(fnmatchcase(item.name.replace("[", " ").rstrip("]"), it) for it in patterns):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(scope="session")
def broker(pytestconfig, tmp_path_factory):
    match broker_name(pytestconfig):
        case "mosquitto":
            it = Mosquitto(tmp_path_factory.mktemp("mosquitto"))
        case "rabbitmq":
            it = RabbitMQ(*map(int, pytestconfig.getoption("rabbitmq").split(",")))
        case _:
            it = Leveret(tmp_path_factory.mktemp("leveret"), ANONYMOUS)
    with closing(it):
        yield it


@pytest.fixture
def version():
    """For a test that names none."""
    return V5


@pytest.fixture
def mqtt(broker, version):
    with Clients(broker, version) as clients:
        yield clients


@pytest.fixture
def own_leveret(tmp_path, version):
    """Starts a broker with the given flags for this test alone, and gives its clients."""
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(
            Clients(stack.enter_context(closing(Leveret(tmp_path, *flags))), version)
        )
