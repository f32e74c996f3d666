"""The smoke test with aio-pika, whose robust connection recovers its topology by itself."""

import asyncio
import logging
import os
import random
from decimal import Decimal
from unittest import TestCase

from aio_pika import DeliveryMode, ExchangeType, Message, connect_robust
from aio_pika.exceptions import ChannelNotFoundEntity, PublishError
from aio_pika.patterns import JsonRPC

expect = TestCase()


async def double(*, number: int) -> int:
    return 2 * number


async def main() -> None:
    connection = await connect_robust(os.environ["AMQP_URL"] + "?reconnect_interval=0.2")
    channel = await connection.channel(on_return_raises=True)
    await channel.set_qos(prefetch_count=10)
    exchange = await channel.declare_exchange("aio", ExchangeType.TOPIC, durable=True)
    own = await channel.declare_queue(exclusive=True)
    await own.bind(exchange, "news.#")
    inbox = asyncio.Queue()
    await own.consume(inbox.put)
    arguments = {"x-dead-letter-exchange": "aio", "x-dead-letter-routing-key": "news.dead"}
    work = await channel.declare_queue("aio.work", durable=True, arguments=arguments)

    async def receive() -> Message:
        message = await inbox.get()
        await message.ack()
        return message

    # Content survives.
    headers = {"long": 1 << 40, "price": Decimal("9.99"), "list": ["注", True], "table": {"a": 1.5}}
    body = random.Random(1).randbytes(300_000)
    await exchange.publish(Message(body, headers=headers), "news.eu")
    message = await receive()
    expect.assertEqual((message.headers, message.body), (headers, body))

    with expect.assertRaisesRegex(PublishError, "NO_ROUTE"):
        await exchange.publish(Message(b"lost"), "nowhere")

    # A rejected message is dead-lettered.
    await channel.default_exchange.publish(Message(b"poison"), work.name)
    await (await work.get()).nack(requeue=False)
    expect.assertEqual((await receive()).headers["x-death"][0]["count"], 1)

    with expect.assertRaises(ChannelNotFoundEntity):
        await (await connection.channel()).get_queue("aio.missing")

    # Its own RPC pattern leans on a headers exchange and on dead-lettering.
    rpc = await JsonRPC.create(await connection.channel())
    await rpc.register("aio.double", double, auto_delete=True)
    expect.assertEqual(await rpc.call("aio.double", {"number": 21}), 42)
    await rpc.close()

    recovered = asyncio.Event()
    connection.reconnect_callbacks.add(lambda *_: recovered.set())
    kept = Message(b"kept", delivery_mode=DeliveryMode.PERSISTENT)
    await channel.default_exchange.publish(kept, work.name)
    print("restart", flush=True)
    await recovered.wait()

    expect.assertEqual((await work.get(no_ack=True)).body, b"kept")
    await exchange.publish(Message(b"back"), "news.again")
    expect.assertEqual((await receive()).body, b"back")
    await connection.close()


logging.disable(logging.ERROR)  # It logs every failed attempt to connect.
asyncio.run(main())
