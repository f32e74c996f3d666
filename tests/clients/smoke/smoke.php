<?php

// The smoke test with php-amqplib, which leaves recovery to the program: it connects and declares again.

declare(strict_types=1);

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Exception\AMQPConnectionClosedException;
use PhpAmqpLib\Exception\AMQPExceptionInterface;
use PhpAmqpLib\Exception\AMQPProtocolChannelException;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

require_once 'PhpAmqpLib/autoload.php';

function expect(mixed $wanted, mixed $found): void
{
    if ($wanted !== $found) {
        throw new LogicException('expected ' . json_encode($wanted) . ', found ' . json_encode($found));
    }
}

function connect(): AMQPStreamConnection
{
    $url = parse_url(getenv('AMQP_URL'));
    $vhost = urldecode(substr($url['path'], 1));
    while (true) {
        try {
            return new AMQPStreamConnection($url['host'], $url['port'], $url['user'], $url['pass'], $vhost);
        } catch (AMQPExceptionInterface) {
            usleep(200_000);
        }
    }
}

function open(SplQueue $inbox): AMQPChannel
{
    $channel = connect()->channel();
    $channel->confirm_select();
    $channel->set_nack_handler(fn () => throw new LogicException('a publish was refused'));
    $channel->basic_qos(0, 10, false);
    $channel->exchange_declare('php', 'topic', durable: true, auto_delete: false);
    [$own] = $channel->queue_declare(exclusive: true);
    $channel->queue_bind($own, 'php', 'news.#');
    $channel->basic_consume($own, callback: $inbox->enqueue(...));
    $arguments = new AMQPTable(['x-dead-letter-exchange' => 'php', 'x-dead-letter-routing-key' => 'news.dead']);
    $channel->queue_declare('php.work', durable: true, auto_delete: false, arguments: $arguments);
    return $channel;
}

function publish(AMQPChannel $channel, string $exchange, string $key, AMQPMessage $message): void
{
    $channel->basic_publish($message, $exchange, $key, mandatory: true);
    $channel->wait_for_pending_acks_returns();
}

function receive(AMQPChannel $channel, SplQueue $inbox): AMQPMessage
{
    while ($inbox->isEmpty()) {
        $channel->wait();
    }
    $inbox->bottom()->ack();
    return $inbox->dequeue();
}

function contentSurvives(AMQPChannel $channel, SplQueue $inbox): void
{
    $headers = ['short' => -2, 'long' => 1 << 40, 'void' => null, 'list' => ['注', true], 'table' => ['a' => 1]];
    $body = str_repeat("\0\xce\xff", 100_000);
    publish($channel, 'php', 'news.eu', new AMQPMessage($body, ['application_headers' => new AMQPTable($headers)]));
    $message = receive($channel, $inbox);
    expect(true, $message->getBody() === $body);
    $found = $message->get('application_headers')->getNativeData();
    ksort($headers);
    ksort($found);
    expect($headers, $found);
}

$inbox = new SplQueue();
$channel = open($inbox);
contentSurvives($channel, $inbox);

// An unroutable message is returned.
$returns = new SplQueue();
$channel->set_return_listener(fn (int $code) => $returns->enqueue($code));
publish($channel, 'php', 'nowhere', new AMQPMessage('lost'));
expect(312, $returns->dequeue());

// A rejected one is dead-lettered.
publish($channel, '', 'php.work', new AMQPMessage('poison'));
$channel->basic_get('php.work')->nack();
expect(1, receive($channel, $inbox)->get('application_headers')->getNativeData()['x-death'][0]['count']);

// An error closes one channel.
try {
    $channel->getConnection()->channel()->queue_declare('php.missing', passive: true);
    throw new LogicException('the queue exists');
} catch (AMQPProtocolChannelException $error) {
    expect(404, $error->getCode());
}

publish($channel, '', 'php.work', new AMQPMessage('kept', ['delivery_mode' => 2]));
echo "restart\n";
try {
    $channel->consume();
    throw new LogicException('the consumer was cancelled');
} catch (AMQPConnectionClosedException $error) {
    expect(320, $error->getCode());
}

$channel = open($inbox);
expect('kept', $channel->basic_get('php.work', no_ack: true)->getBody());
contentSurvives($channel, $inbox);
$channel->getConnection()->close();
