import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.*;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.*;
import java.util.concurrent.*;

/** RabbitMQ's Java client, with automatic recovery of connection and topology. */
public final class Smoke {
  public static void main(String[] args) throws Exception {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    factory.setNetworkRecoveryInterval(200);
    try (Connection connection = factory.newConnection("java smoke")) {
      Channel channel = connection.createChannel();
      channel.confirmSelect();
      channel.basicQos(10);
      channel.exchangeDeclare("java", BuiltinExchangeType.TOPIC, true);
      String own = channel.queueDeclare().getQueue();
      channel.queueBind(own, "java", "news.#");
      BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
      channel.basicConsume(own, false, (tag, delivery) -> inbox.add(delivery), tag -> {});
      Map<String, Object> arguments =
          Map.of("x-dead-letter-exchange", "java", "x-dead-letter-routing-key", "news.dead");
      channel.queueDeclare("java.work", true, false, false, arguments);

      contentSurvives(channel, inbox);
      unroutableIsReturned(channel);
      rejectedIsDeadLettered(channel, inbox);
      errorClosesOneChannel(connection);
      transactionRollsBack(connection);
      recovers(connection, channel, inbox);
    }
  }

  static void contentSurvives(Channel channel, BlockingQueue<Delivery> inbox) throws Exception {
    Map<String, Object> headers = new HashMap<>();
    headers.putAll(Map.of("byte", (byte) -1, "short", (short) -2, "long", 1L << 40, "float", 1.5f));
    headers.putAll(Map.of("price", new BigDecimal("9.99"), "when", new Date(1_000_000)));
    headers.putAll(Map.of("list", List.of(1, true), "table", Map.of("pi", 3.14)));
    headers.put("void", null);
    byte[] body = new byte[300_000];
    new Random(1).nextBytes(body);
    var properties = new AMQP.BasicProperties.Builder().headers(headers).messageId("\u6ce8");
    channel.basicPublish("java", "news.eu", properties.build(), body);
    Delivery delivery = next(channel, inbox);
    expect(true, Arrays.equals(body, delivery.getBody()));
    expect(headers, delivery.getProperties().getHeaders());
    expect("\u6ce8", delivery.getProperties().getMessageId());
  }

  static void unroutableIsReturned(Channel channel) throws Exception {
    CompletableFuture<Integer> code = new CompletableFuture<>();
    channel.addReturnListener(returned -> code.complete(returned.getReplyCode()));
    channel.basicPublish("java", "nowhere", true, null, new byte[0]);
    expect(312, code.get());
  }

  static void rejectedIsDeadLettered(Channel channel, BlockingQueue<Delivery> inbox)
      throws Exception {
    store(channel, "poison");
    long tag = channel.basicGet("java.work", false).getEnvelope().getDeliveryTag();
    channel.basicNack(tag, false, false);
    List<?> deaths = (List<?>) next(channel, inbox).getProperties().getHeaders().get("x-death");
    expect(1L, ((Map<?, ?>) deaths.get(0)).get("count"));
  }

  static void errorClosesOneChannel(Connection connection) throws Exception {
    Channel doomed = connection.createChannel();
    try {
      doomed.queueDeclarePassive("java.missing");
      throw new AssertionError("the queue exists");
    } catch (IOException expected) {
      expect(404, ((AMQP.Channel.Close) doomed.getCloseReason().getReason()).getReplyCode());
    }
    doomed.abort();
  }

  static void transactionRollsBack(Connection connection) throws Exception {
    try (Channel channel = connection.createChannel()) {
      channel.txSelect();
      channel.basicPublish("", "java.work", null, "undone".getBytes(UTF_8));
      channel.txRollback();
      channel.basicPublish("", "java.work", null, "done".getBytes(UTF_8));
      channel.txCommit();
      expect("done", new String(channel.basicGet("java.work", true).getBody(), UTF_8));
    }
  }

  static void recovers(Connection connection, Channel channel, BlockingQueue<Delivery> inbox)
      throws Exception {
    CountDownLatch recovered = new CountDownLatch(1);
    ((Recoverable) connection)
        .addRecoveryListener(
            new RecoveryListener() {
              @Override
              public void handleRecovery(Recoverable it) {
                recovered.countDown();
              }

              @Override
              public void handleRecoveryStarted(Recoverable it) {}
            });
    store(channel, "kept");
    System.out.println("restart");
    recovered.await();

    expect("kept", new String(channel.basicGet("java.work", true).getBody(), UTF_8));
    channel.basicPublish("java", "news.again", null, "back".getBytes(UTF_8));
    channel.waitForConfirmsOrDie();
    expect("back", new String(next(channel, inbox).getBody(), UTF_8));
  }

  static void store(Channel channel, String text) throws Exception {
    byte[] body = text.getBytes(UTF_8);
    channel.basicPublish("", "java.work", MessageProperties.PERSISTENT_TEXT_PLAIN, body);
    channel.waitForConfirmsOrDie();
  }

  static Delivery next(Channel channel, BlockingQueue<Delivery> inbox) throws Exception {
    Delivery delivery = inbox.take();
    channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
    return delivery;
  }

  static void expect(Object wanted, Object found) {
    if (!wanted.equals(found)) {
      throw new AssertionError("expected " + wanted + ", found " + found);
    }
  }
}
