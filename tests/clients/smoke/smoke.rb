# frozen_string_literal: true

# The smoke test with Bunny, which recovers its connection and topology by itself.

require 'bunny'

def expect(wanted, found)
  raise "expected #{wanted.inspect}, found #{found.inspect}" unless wanted == found
end

recovered = Queue.new
connection = Bunny.new(
  ENV.fetch('AMQP_URL'),
  network_recovery_interval: 0.2, recovery_completed: -> { recovered << true },
  log_file: $stderr, log_level: :fatal
).start
channel = connection.create_channel
channel.confirm_select
channel.prefetch(10)
exchange = channel.topic('bunny', durable: true)
inbox = Queue.new
channel.queue('', exclusive: true).bind(exchange, routing_key: 'news.#')
       .subscribe(manual_ack: true) do |delivery, properties, body|
  channel.ack(delivery.delivery_tag)
  inbox << [properties, body]
end
arguments = { 'x-dead-letter-exchange' => 'bunny', 'x-dead-letter-routing-key' => 'news.dead' }
work = channel.queue('bunny.work', durable: true, arguments:)

# Content survives.
headers = { 'long' => 1 << 40, 'when' => Time.at(1000), 'void' => nil,
            'list' => ['a', 1], 'table' => { 'pi' => 3.14 } }
sent = Random.new(1).bytes(300_000)
exchange.publish(sent, routing_key: 'news.eu', headers:)
properties, body = inbox.pop
expect(true, body.b == sent)
expect(headers, properties.headers)

# An unroutable message is returned.
returns = Queue.new
exchange.on_return { |returned| returns << returned.reply_code }
exchange.publish('lost', routing_key: 'nowhere', mandatory: true)
expect(312, returns.pop)

# A rejected one is dead-lettered.
work.publish('poison')
expect(true, channel.wait_for_confirms)
channel.nack(work.pop(manual_ack: true).first.delivery_tag)
expect(1, inbox.pop.first.headers['x-death'].first['count'])

# An error closes one channel.
expect(false, connection.queue_exists?('bunny.missing'))

work.publish('kept', persistent: true)
expect(true, channel.wait_for_confirms)
puts 'restart'
$stdout.flush
recovered.pop

expect('kept', work.pop.last)
exchange.publish('back', routing_key: 'news.again')
expect(true, channel.wait_for_confirms)
expect('back', inbox.pop.last)
connection.close
