"""Logins, vhosts and permissions."""

import pytest
from client import unique
from packets import NOT_AUTHORIZED, QUOTA_EXCEEDED, V3_1_1, V5, Will
from statements import covers, every_version, only_leveret

pytestmark = only_leveret


class Account:
    """A user with all rights in a vhost of its own, where `guest` has them too."""

    def __init__(self, broker, vhost=None):
        self.api, self.user, self.vhost = broker.api, unique(), vhost or unique()
        self.login = f"{self.vhost}:{self.user}", "secret"
        self.guest = f"{self.vhost}:guest", "guest"
        self.api("PUT", f"vhosts/{self.vhost}")
        self.api("PUT", f"users/{self.user}", password="secret", tags="")
        self.permit()

    def permit(self, configure=".*", write=".*", read=".*"):
        path = f"permissions/{self.vhost}/{self.user}"
        self.api("PUT", path, configure=configure, write=write, read=read)

    def permit_topics(self, write=".*", read=".*"):
        path = f"topic-permissions/{self.vhost}/{self.user}"
        self.api("PUT", path, exchange="amq.topic", write=write, read=read)


@pytest.fixture
def account(broker):
    return Account(broker)


def test_only_a_password_opens_the_default_vhost_unless_more_is_configured(own_leveret):
    mqtt = own_leveret("--default-vhost=shop")
    for login in [
        (None, None),
        ("", None),
        ("", ""),
        ("shop:", None),
        ("guest", None),
        ("guest", ""),
    ]:
        mqtt.attempt(login=login).expect_refused(NOT_AUTHORIZED)
        mqtt.attempt(login=login, version=V3_1_1).expect_refused(None, 5)
    mqtt.connect(login=("guest", "guest")).ping()


def test_anonymous_login_opens_no_other_account(mqtt, account):
    name, password = account.login
    for login in [
        (name, None),
        (name, ""),
        (name, "wrong"),
        (None, password),
        ("guest", "wrong"),
        (account.user, password),
        (f"missing:{account.user}", password),
    ]:
        mqtt.attempt(login=login).expect_refused(NOT_AUTHORIZED)
    mqtt.connect(login=(f"{account.vhost}:", None)).ping()


def test_vhosts_share_no_client_ids_messages_or_retained_messages(mqtt, account):
    outside = mqtt.session().subscribe(mqtt.topic, 1)
    outside.publish(mqtt.topic, "outside", retain=True)
    inside = mqtt.session(outside.id, login=account.login).subscribe("#", 1)
    inside.publish(mqtt.topic, "inside")
    assert (outside.payloads(), inside.payloads()) == (["outside"], ["inside"])


@pytest.mark.parametrize("right", ["configure", "write", "read"])
def test_subscription_needs_all_three_rights_to_its_queue(mqtt, account, right):
    account.permit(**{right: r"^amq\.topic$"})
    assert mqtt.connect(login=account.login).try_subscribe(("t", 1)) == [NOT_AUTHORIZED]


def test_publisher_needs_only_the_right_to_write_to_the_exchange(mqtt, account):
    account.permit("", r"^amq\.topic$", "")
    client = mqtt.session(login=account.login)
    client.publish("t", qos=2)
    account.permit("", "", "")
    assert client.try_publish("t", retain=True) == NOT_AUTHORIZED
    assert mqtt.connect(login=account.guest).subscribe("t").messages() == []


@covers("3.8.4-5 3.9.3-2", "3.8.4-7 3.9.3-2")
def test_refused_filter_leaves_the_others_of_its_packet(mqtt, account):
    account.permit_topics(read=r"^(open|\$marker)\.")
    guest, client = mqtt.connect(login=account.guest), mqtt.connect(login=account.login)
    guest.publish("secret/a", "retained", retain=True)
    refusal = NOT_AUTHORIZED if mqtt.version == V5 else 0x80
    filters = ["#", "open/+", "secret/a", "+/a", "$share/open/secret/a"]
    assert client.try_subscribe(*((it, 1) for it in filters)) == [refusal, 1, *[refusal] * 3]
    for topic in ["secret/a", "open/a"]:
        guest.publish(topic, topic)
    assert client.payloads() == ["open/a"]


def test_topic_permission_may_name_the_client_id(mqtt, account):
    account.permit_topics(*[r"^devices\.{client_id}(\.|$)"] * 2)
    client = mqtt.connect("a", login=account.login)
    assert client.try_subscribe(("devices/a/#", 0), ("devices/b", 0)) == [0, NOT_AUTHORIZED]
    assert [client.try_publish(f"devices/{it}") for it in "ab"] == [0, NOT_AUTHORIZED]
    for id, filter in [("#", "devices/#"), ("*", "devices/+"), (".*", "devices/b")]:
        client = mqtt.connect(id, login=account.login)
        assert client.try_subscribe((filter, 0)) == [NOT_AUTHORIZED], id


@every_version
def test_will_needs_the_right_to_its_topic(mqtt, account):
    account.permit_topics(write=r"^open\.")
    for topic in ["secret/a", "$SYS/a"]:
        mqtt.attempt(login=account.login, will=Will(topic)).expect_refused(NOT_AUTHORIZED, 5)
    watcher = mqtt.connect(login=account.guest).subscribe("#")
    client = mqtt.connect(login=account.login, will=Will("open/a"))
    account.permit_topics(write="^$")
    client.drop()
    mqtt.connect(client.id, login=account.guest)
    assert watcher.messages() == []


@pytest.mark.parametrize("is_connected", [True, False])
def test_revoked_subscription_yields_nothing_more(mqtt, account, is_connected):
    client = mqtt.session(login=account.login).subscribe("secret/#", 1).subscribe("open/#", 1)
    if not is_connected:
        client.disconnect()
    account.permit_topics(read=r"^(open|\$marker)\.")
    guest = mqtt.connect(login=account.guest)
    for topic in ["secret/a", "open/a"]:
        guest.publish(topic, topic)
    if not is_connected:
        client = mqtt.session(client.id, login=account.login)
    assert client.payloads() == ["open/a"]


def test_another_user_needs_the_rights_to_a_session_to_take_or_end_it(mqtt, broker, account):
    owner, other = mqtt.session(login=account.login), Account(broker, account.vhost)
    owner.subscribe("secret/#", 1)
    other.permit(configure="")
    other.permit_topics(read=r"^open\.")
    for clean in [False, True]:
        mqtt.attempt(owner.id, clean=clean, login=other.login).expect_refused(NOT_AUTHORIZED)
    owner.disconnect()
    mqtt.connect(login=account.guest).publish("secret/a", "x")
    other.permit_topics()
    assert mqtt.session(owner.id, login=other.login).payloads() == ["x"]


def test_another_user_gets_no_unfinished_delivery_that_it_may_not_read(mqtt, broker, account):
    owner = mqtt.session(login=account.login).subscribe("secret/#", 1)
    mqtt.connect(login=account.guest).publish("secret/a", "x")
    owner.delivery()
    owner.unsubscribe("secret/#")
    other = Account(broker, account.vhost)
    other.permit_topics(read=r"^\$marker\.")
    assert mqtt.session(owner.id, login=other.login).messages() == []


def test_another_user_without_rights_cannot_take_a_client_id(mqtt, broker, account):
    other = Account(broker, account.vhost)
    other.permit("", "", "")
    for owner in [mqtt.connect(login=account.login), mqtt.session(login=account.login)]:
        for clean in [False, True]:
            mqtt.attempt(owner.id, clean=clean, login=other.login).expect_refused(NOT_AUTHORIZED)
        owner.ping()


@pytest.mark.parametrize("is_deleted", [True, False])
def test_deleted_user_leaves_no_delayed_will(mqtt, account, is_deleted):
    watcher = mqtt.connect(login=account.guest).subscribe("#")
    client = mqtt.session(
        login=account.login, will=Will("t", b"gone", properties={"will_delay": 600})
    )
    client.disconnect(0x04)
    if is_deleted:
        account.api("DELETE", f"users/{account.user}")
    mqtt.connect(client.id, login=account.guest)
    assert watcher.payloads() == ([] if is_deleted else ["gone"])


def test_deleted_user_is_disconnected(mqtt, account):
    client = mqtt.connect(login=account.login)
    account.api("DELETE", f"users/{account.user}")
    client.expect_closed(0x98)


@every_version
def test_connection_limit_still_lets_a_client_replace_itself(mqtt, account):
    account.api("PUT", f"user-limits/{account.user}/max-connections", value=1)
    first = mqtt.connect(login=account.login)
    mqtt.attempt(login=account.login).expect_refused(QUOTA_EXCEEDED, 3)
    mqtt.connect(first.id, login=account.login).ping()


def test_queue_limit_refuses_a_first_subscription(mqtt, account):
    account.api("PUT", f"vhost-limits/{account.vhost}/max-queues", value=1)
    first, second = (mqtt.connect(login=account.login) for _ in range(2))
    first.subscribe("a").subscribe("b")
    assert second.try_subscribe(("a", 0)) == [QUOTA_EXCEEDED]
