//! A reader for RabbitMQ's stream protocol.
