//! A test with a broker of its own. It needs `leveret`, `lapin` and `tokio` as dev-dependencies.

use std::error::Error;
use std::time::Duration;

use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Connection, ConnectionProperties};

#[tokio::test]
async fn order_expires_after_an_hour() -> Result<(), Box<dyn Error>> {
    let broker = leveret::Broker::start()?;
    let connection = Connection::connect(&broker.url(), ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    let (options, arguments) = (QueueDeclareOptions::default(), FieldTable::default());
    channel.queue_declare("orders".into(), options, arguments).await?;
    let an_hour = BasicProperties::default().with_expiration("3600000".into());
    let options = BasicPublishOptions::default();
    channel.basic_publish("".into(), "orders".into(), options, b"order 7", an_hour).await?;
    broker.wait_for_depth("orders", 1, Duration::from_secs(5))?;

    broker.advance_clock(Duration::from_secs(3601))?;
    assert!(channel.basic_get("orders".into(), BasicGetOptions::default()).await?.is_none());
    Ok(())
}
