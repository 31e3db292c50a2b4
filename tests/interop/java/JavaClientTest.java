import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeNotNull;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import com.rabbitmq.client.RpcClient;
import com.rabbitmq.client.ShutdownSignalException;
import com.rabbitmq.client.StringRpcServer;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

/** RabbitMQ's Java client against the broker at AMQP_URL. */
public class JavaClientTest {
    @Rule public final Timeout patience = Timeout.seconds(90);

    private final List<Connection> connections = new ArrayList<>();
    private Channel publisher;
    private Channel subscriber;

    /** A channel on a connection of its own, so that a test spans shards. */
    private Channel channel() throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(System.getenv("AMQP_URL"));
        factory.setNetworkRecoveryInterval(200);
        Connection connection = factory.newConnection();
        connections.add(connection);
        return connection.createChannel();
    }

    @Before
    public void connect() throws Exception {
        publisher = channel();
        subscriber = channel();
    }

    @After
    public void disconnect() {
        connections.forEach(Connection::abort);
    }

    private String declare(String queue, Map<String, Object> arguments) throws IOException {
        return publisher.queueDeclare("java." + queue, true, false, false, arguments).getQueue();
    }

    private void publish(String queue, String body) throws IOException {
        publisher.basicPublish("", queue, MessageProperties.PERSISTENT_BASIC, body.getBytes(UTF_8));
    }

    private BlockingQueue<Delivery> consume(String queue) throws IOException {
        BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
        subscriber.basicConsume(queue, false, (tag, delivery) -> inbox.add(delivery), tag -> {});
        return inbox;
    }

    private static String text(Delivery delivery) {
        return new String(delivery.getBody(), UTF_8);
    }

    /** The queue and reason of each entry in x-death, latest first. */
    private static List<String> deaths(Delivery delivery) {
        List<String> deaths = new ArrayList<>();
        for (Object entry : (List<?>) delivery.getProperties().getHeaders().get("x-death")) {
            Map<?, ?> death = (Map<?, ?>) entry;
            assertEquals(1L, death.get("count"));
            assertTrue(death.get("time") instanceof Date);
            deaths.add(death.get("queue") + " " + death.get("reason"));
        }
        return deaths;
    }

    private static CompletableFuture<Void> recoveryOf(Connection connection) {
        CompletableFuture<Void> recovered = new CompletableFuture<>();
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            @Override
            public void handleRecoveryStarted(Recoverable recoverable) {}

            @Override
            public void handleRecovery(Recoverable recoverable) {
                recovered.complete(null);
            }
        });
        return recovered;
    }

    @Test
    public void confirmedMessagesArriveInOrder() throws Exception {
        String queue = declare("confirmed", null);
        publisher.confirmSelect();
        for (int number = 0; number < 2000; number++) {
            publish(queue, "message " + number);
        }
        publisher.waitForConfirmsOrDie();
        assertEquals(2000, subscriber.messageCount(queue));
        BlockingQueue<Delivery> inbox = consume(queue);
        for (int number = 0; number < 2000; number++) {
            assertEquals("message " + number, text(inbox.take()));
        }
    }

    @Test
    public void aFullQueueThatRejectsPublishesAnswersWithANack() throws Exception {
        String queue = declare("full", Map.of("x-max-length", 1, "x-overflow", "reject-publish"));
        publisher.confirmSelect();
        publish(queue, "fits");
        assertTrue(publisher.waitForConfirms());
        publish(queue, "does not");
        assertFalse(publisher.waitForConfirms());
        assertEquals(1, subscriber.messageCount(queue));
    }

    @Test
    public void anUnroutableMessageIsReturnedBeforeItsConfirm() throws Exception {
        CompletableFuture<Integer> code = new CompletableFuture<>();
        publisher.addReturnListener(returned -> code.complete(returned.getReplyCode()));
        publisher.confirmSelect();
        publisher.basicPublish("amq.direct", "java.nobody", true, null, new byte[1]);
        publisher.waitForConfirmsOrDie();
        assertEquals(Integer.valueOf(AMQP.NO_ROUTE), code.getNow(null));
    }

    @Test
    public void aTransactionPublishesOnlyWhatIsCommitted() throws Exception {
        String queue = declare("transacted-publish", null);
        publisher.txSelect();
        publish(queue, "rolled back");
        publisher.txRollback();
        publish(queue, "committed");
        assertEquals(0, publisher.messageCount(queue));
        publisher.txCommit();
        assertEquals(1, subscriber.messageCount(queue));
        assertEquals("committed", text(consume(queue).take()));
    }

    @Test
    public void aTransactionAcknowledgesOnlyWhatIsCommitted() throws Exception {
        String queue = declare("transacted-ack", null);
        publish(queue, "first");
        publish(queue, "second");
        subscriber.txSelect();
        BlockingQueue<Delivery> inbox = consume(queue);
        subscriber.basicAck(inbox.take().getEnvelope().getDeliveryTag(), false);
        subscriber.txRollback();
        subscriber.basicAck(inbox.take().getEnvelope().getDeliveryTag(), false);
        subscriber.txCommit();
        subscriber.close();

        subscriber = channel();
        Delivery again = consume(queue).take();
        assertEquals("first", text(again));
        assertTrue(again.getEnvelope().isRedeliver());
        assertNull(subscriber.basicGet(queue, true));
    }

    @Test
    public void headersOfEveryTypeAndALargeBodyArriveUnchanged() throws Exception {
        String queue = declare("headers", null);
        Map<String, Object> headers = Map.of(
                "byte", (byte) -1, "short", (short) -2, "int", -3, "long", 1L << 40,
                "float", 0.5f, "double", 0.25, "decimal", new BigDecimal("12.34"),
                "time", new Date(1_700_000_000_000L),
                "nested", Map.of("list", List.of(true, 1)));
        byte[] body = new byte[1_000_000];
        new Random(1).nextBytes(body);
        publisher.basicPublish(
                "", queue, new AMQP.BasicProperties.Builder().headers(headers).build(), body);
        Delivery delivery = consume(queue).take();
        assertEquals(headers, delivery.getProperties().getHeaders());
        assertArrayEquals(body, delivery.getBody());
    }

    @Test
    public void aConflictingDeclareClosesOnlyTheChannelAndSaysWhy() throws Exception {
        String queue = declare("conflict", Map.of("x-message-ttl", 1000));
        declare("conflict", Map.of("x-message-ttl", 1000L));
        IOException error =
                assertThrows(IOException.class, () -> declare("conflict", Map.of("x-message-ttl", 5)));
        AMQP.Channel.Close close =
                (AMQP.Channel.Close) ((ShutdownSignalException) error.getCause()).getReason();
        assertEquals(
                List.of(AMQP.PRECONDITION_FAILED, 50, 10),
                List.of(close.getReplyCode(), close.getClassId(), close.getMethodId()));
        assertTrue(close.getReplyText(), close.getReplyText().startsWith(
                "PRECONDITION_FAILED - inequivalent arg 'x-message-ttl' for queue '" + queue));
        assertTrue(publisher.getConnection().isOpen());
    }

    @Test
    public void rpcClientGetsItsAnswersByDirectReplyTo() throws Exception {
        StringRpcServer server = new StringRpcServer(subscriber) {
            @Override
            public String handleStringCall(String request, AMQP.BasicProperties reply) {
                return request + " answered";
            }

            @Override
            public byte[] handleCall(Delivery request, AMQP.BasicProperties reply) {
                assertTrue(request.getProperties().getReplyTo().startsWith("amq.rabbitmq.reply-to."));
                return super.handleCall(request, reply);
            }
        };
        // The loop ends when its connection closes.
        CompletableFuture.runAsync(() -> {
            try {
                server.mainloop();
            } catch (IOException error) {
                throw new IllegalStateException(error);
            }
        });
        List<RpcClient> clients = List.of(
                new RpcClient(publisher, "", server.getQueueName()),
                new RpcClient(channel(), "", server.getQueueName()));
        for (int number = 0; number < 100; number++) {
            assertEquals(number + " answered", clients.get(number % 2).stringCall("" + number));
        }
    }

    @Test
    public void aRejectedMessageWaitsOutATtlAndComesBackWithItsHistory() throws Exception {
        String work = declare("work", Map.of(
                "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "java.wait"));
        declare("wait", Map.of(
                "x-dead-letter-exchange", "", "x-dead-letter-routing-key", work,
                "x-message-ttl", 200));
        BlockingQueue<Delivery> inbox = consume(work);
        publish(work, "try again");
        subscriber.basicReject(inbox.take().getEnvelope().getDeliveryTag(), false);
        Delivery again = inbox.take();
        assertEquals("try again", text(again));
        assertEquals(List.of("java.wait expired", "java.work rejected"), deaths(again));
    }

    @Test
    public void aMessageExpiresByItsOwnTtlAndLosesItAsADeadLetter() throws Exception {
        String expired = declare("expired", null);
        String queue = declare("expiring", Map.of(
                "x-dead-letter-exchange", "", "x-dead-letter-routing-key", expired));
        publisher.basicPublish(
                "", queue, new AMQP.BasicProperties.Builder().expiration("100").build(), new byte[1]);
        publish(queue, "stays");
        Delivery dead = consume(expired).take();
        assertEquals(List.of("java.expiring expired"), deaths(dead));
        assertNull(dead.getProperties().getExpiration());
        GetResponse kept = publisher.basicGet(queue, true);
        assertEquals("stays", new String(kept.getBody(), UTF_8));
    }

    @Test
    public void consumersAndTopologyRecoverAfterTheBrokerRestarts() throws Exception {
        String restart = System.getenv("INTEROP_RESTART");
        assumeNotNull(restart);
        String durable = declare("durable", null);
        subscriber.exchangeDeclare("java.transient", "fanout");
        String exclusive = subscriber.queueDeclare().getQueue();
        subscriber.queueBind(exclusive, "java.transient", "");
        BlockingQueue<Delivery> news = consume(exclusive);
        BlockingQueue<Delivery> tasks = consume(durable);
        publisher.confirmSelect();
        publish(durable, "unacknowledged");
        publisher.waitForConfirmsOrDie();
        assertFalse(tasks.take().getEnvelope().isRedeliver());

        CompletableFuture<Void> recovered = CompletableFuture.allOf(
                recoveryOf(connections.get(0)), recoveryOf(connections.get(1)));
        assertEquals(0, new ProcessBuilder("sh", "-c", restart).inheritIO().start().waitFor());
        recovered.get();

        Delivery again = tasks.take();
        assertEquals("unacknowledged", text(again));
        assertTrue(again.getEnvelope().isRedeliver());
        publisher.basicPublish("java.transient", "", null, "back".getBytes(UTF_8));
        publisher.waitForConfirmsOrDie();
        assertEquals("back", text(news.take()));
    }
}
