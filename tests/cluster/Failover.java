import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.*;
import java.io.*;
import java.util.*;
import java.util.concurrent.*;

/**
 * RabbitMQ's Java client with its default settings, which recover the connection and the topology.
 * Its argument lists the nodes. For each line of input it publishes a batch, waits until its
 * consumer has had all of that, and prints a line.
 */
public final class Failover {
  static final int BATCH = 200;

  public static void main(String[] args) throws Exception {
    Address[] nodes = Address.parseAddresses(args[0]);
    try (Connection connection = new ConnectionFactory().newConnection(nodes)) {
      Channel channel = connection.createChannel();
      channel.confirmSelect();
      channel.basicQos(10);
      channel.queueDeclare("work", true, false, false, Map.of("x-queue-type", "quorum"));
      BlockingQueue<String> inbox = new LinkedBlockingQueue<>();
      DeliverCallback consumer =
          (tag, delivery) -> {
            inbox.add(new String(delivery.getBody(), UTF_8));
            channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
          };
      channel.basicConsume("work", false, consumer, tag -> {});

      BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      for (String batch; (batch = input.readLine()) != null; ) {
        Set<String> missing = new HashSet<>();
        for (int number = 0; number < BATCH; number++) {
          missing.add(batch + number);
          publish(channel, batch + number);
        }
        while (!missing.isEmpty()) {
          missing.remove(inbox.take());
        }
        System.out.println(batch);
      }
    }
  }

  /** The client does not publish again by itself what a lost connection has left unconfirmed. */
  static void publish(Channel channel, String text) throws InterruptedException {
    while (true) {
      try {
        channel.basicPublish("", "work", MessageProperties.PERSISTENT_BASIC, text.getBytes(UTF_8));
        if (channel.waitForConfirms()) {
          return;
        }
      } catch (IOException | ShutdownSignalException recovering) {
        Thread.sleep(100);
      }
    }
  }
}
