//! What is particular to one broker, or to logging in to one.

#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(feature = "jetstream")]
pub mod jetstream;
pub mod secrets;
#[cfg(feature = "sqs")]
pub mod sqs;
pub mod tls;
