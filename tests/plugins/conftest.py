"""A Leveret, and a RabbitMQ with its shovel and federation plugins. Both can be restarted."""

import os
import subprocess
import uuid

import pytest
from nodes import Leveret, RabbitMQ


@pytest.fixture(scope="session")
def leveret_node(tmp_path_factory):
    node = Leveret(os.environ["LEVERET"], tmp_path_factory.mktemp("leveret"))
    yield node
    node.halt()


@pytest.fixture(scope="session")
def rabbitmq_node():
    node = RabbitMQ(int(os.environ.get("RABBITMQ_PORT", 5731)))
    yield node
    subprocess.run(node.command("stop"), check=True)


def in_new_vhost(node):
    site = node.site(uuid.uuid4().hex[:8])
    yield site
    site.node.api("DELETE", f"vhosts/{site.vhost}")


@pytest.fixture
def ours(leveret_node):
    yield from in_new_vhost(leveret_node)


@pytest.fixture
def theirs(rabbitmq_node):
    yield from in_new_vhost(rabbitmq_node)


@pytest.fixture(params=["link in Leveret", "link in RabbitMQ"])
def sites(request, ours, theirs):
    """The site that runs the link, and the other."""
    return (ours, theirs) if request.param == "link in Leveret" else (theirs, ours)
