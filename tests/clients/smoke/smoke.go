// The smoke test with amqp091-go, which leaves recovery to the program: it dials and declares again.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type session struct {
	connection *amqp.Connection
	channel    *amqp.Channel
	confirms   <-chan amqp.Confirmation
	inbox      <-chan amqp.Delivery
}

func main() {
	s := connect()
	s.contentSurvives()
	s.unroutableIsReturned()
	s.rejectedIsDeadLettered()
	s.errorClosesOneChannel()

	closed := s.connection.NotifyClose(make(chan *amqp.Error, 1))
	s.publish("", "go.work", amqp.Publishing{Body: []byte("kept"), DeliveryMode: amqp.Persistent})
	fmt.Println("restart")
	expect(amqp.ConnectionForced, (<-closed).Code)

	s = connect()
	expect("kept", string(s.get().Body))
	s.contentSurvives()
	check(s.connection.Close())
}

func connect() session {
	connection, err := amqp.Dial(os.Getenv("AMQP_URL"))
	for err != nil {
		time.Sleep(200 * time.Millisecond)
		connection, err = amqp.Dial(os.Getenv("AMQP_URL"))
	}
	channel := must(connection.Channel())
	check(channel.Confirm(false))
	// Not deferred confirms: version 1.5 registers one after it has sent, and can miss a quick ack.
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, 1))
	check(channel.Qos(10, 0, false))
	check(channel.ExchangeDeclare("go", amqp.ExchangeTopic, true, false, false, false, nil))
	own := must(channel.QueueDeclare("", false, true, true, false, nil)).Name
	check(channel.QueueBind(own, "news.#", "go", false, nil))
	arguments := amqp.Table{"x-dead-letter-exchange": "go", "x-dead-letter-routing-key": "news.dead"}
	must(channel.QueueDeclare("go.work", true, false, false, false, arguments))
	inbox := must(channel.Consume(own, "", false, false, false, false, nil))
	return session{connection, channel, confirms, inbox}
}

func (s session) contentSurvives() {
	headers := amqp.Table{
		"short": int16(-2), "long": int64(1 << 40), "float": float32(1.5), "void": nil,
		"price": amqp.Decimal{Scale: 2, Value: 999}, "when": time.Unix(1000, 0), "raw": []byte{0, 255},
		"list": []any{"注", true}, "table": amqp.Table{"pi": 3.14},
	}
	body := bytes.Repeat([]byte{0, 206, 255}, 100_000)
	s.publish("go", "news.eu", amqp.Publishing{Headers: headers, Body: body})
	delivery := s.next()
	expect(true, bytes.Equal(body, delivery.Body))
	expect(headers, delivery.Headers)
}

func (s session) unroutableIsReturned() {
	returns := s.channel.NotifyReturn(make(chan amqp.Return, 1))
	s.publish("go", "nowhere", amqp.Publishing{})
	expect(uint16(amqp.NoRoute), (<-returns).ReplyCode)
}

func (s session) rejectedIsDeadLettered() {
	s.publish("", "go.work", amqp.Publishing{Body: []byte("poison")})
	check(s.get().Nack(false, false))
	expect(int64(1), s.next().Headers["x-death"].([]any)[0].(amqp.Table)["count"])
}

func (s session) errorClosesOneChannel() {
	doomed := must(s.connection.Channel())
	_, err := doomed.QueueDeclarePassive("go.missing", true, false, false, false, nil)
	expect(amqp.NotFound, err.(*amqp.Error).Code)
}

func (s session) publish(exchange, key string, message amqp.Publishing) {
	check(s.channel.PublishWithContext(context.Background(), exchange, key, true, false, message))
	expect(true, (<-s.confirms).Ack)
}

func (s session) get() amqp.Delivery {
	delivery, found, err := s.channel.Get("go.work", false)
	expect(true, must(found, err))
	return delivery
}

func (s session) next() amqp.Delivery {
	delivery := <-s.inbox
	check(delivery.Ack(false))
	return delivery
}

func expect(wanted, found any) {
	if !reflect.DeepEqual(wanted, found) {
		panic(fmt.Sprintf("expected %#v, found %#v", wanted, found))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
