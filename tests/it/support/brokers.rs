//! The brokers that all tests share, and private ones for tests that kill or configure theirs.
//!
//! A test that needs RabbitMQ 4 has `rabbitmq4` in its path, so that `tests/run` can leave it out.

use std::process::Command;

use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/brokers");

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// RabbitMQ 3.10.
    RabbitMq3,
    /// RabbitMQ 4.
    RabbitMq4,
    /// NATS 2.9, the oldest that feedmill supports, with JetStream on.
    Nats,
    /// NATS 2.15, with JetStream on.
    NatsCurrent,
    /// moto, which forgets its queues when it is killed.
    Sqs,
    /// PostgreSQL, with a superuser's login.
    Postgres,
}

impl Broker {
    /// The URL of the shared server of this kind.
    pub fn url(self) -> String {
        if self == Self::Sqs {
            // Without these the SDK would look for real credentials.
            for name in [
                "AWS_EC2_METADATA_DISABLED",
                "AWS_ACCESS_KEY_ID",
                "AWS_REGION",
            ] {
                required(name);
            }
        }
        required(self.variable())
    }

    /// The port on which the shared RabbitMQ of this kind speaks the stream protocol.
    pub fn stream_port(self) -> u16 {
        let variable = self.variable().replace("_URL", "_STREAM_PORT");
        required(&variable).parse().expect("a port")
    }

    fn kind(self) -> &'static str {
        match self {
            Self::RabbitMq3 => "amqp",
            Self::RabbitMq4 => "amqp4",
            Self::Nats => "nats",
            Self::NatsCurrent => "nats_current",
            Self::Sqs => "sqs",
            Self::Postgres => "postgres",
        }
    }

    fn variable(self) -> &'static str {
        match self {
            Self::RabbitMq3 => "FEEDMILL_TEST_AMQP_URL",
            Self::RabbitMq4 => "FEEDMILL_TEST_AMQP4_URL",
            Self::Nats => "FEEDMILL_TEST_NATS_URL",
            Self::NatsCurrent => "FEEDMILL_TEST_NATS_CURRENT_URL",
            Self::Sqs => "FEEDMILL_TEST_SQS_ENDPOINT",
            Self::Postgres => "FEEDMILL_TEST_POSTGRES_URL",
        }
    }
}

fn required(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: this test needs brokers, so use tests/run"))
}

/// The shared RabbitMQ 3.10.
pub fn amqp_url() -> String {
    Broker::RabbitMq3.url()
}

/// The shared RabbitMQ 4.
pub fn amqp4_url() -> String {
    Broker::RabbitMq4.url()
}

/// The shared NATS 2.9, with JetStream on.
pub fn nats_url() -> String {
    Broker::Nats.url()
}

/// The shared moto server.
pub fn sqs_endpoint() -> String {
    Broker::Sqs.url()
}

/// The shared PostgreSQL. A test keeps to a schema of its own.
pub fn postgres_url() -> String {
    Broker::Postgres.url()
}

/// A server of one test's own. Dropping it stops it.
pub struct PrivateBroker {
    broker: Broker,
    folder: TempDir,
    url: String,
}

impl PrivateBroker {
    /// Starts a server with `config` added to its `rabbitmq.conf`, `nats.conf` or `postgresql.conf`.
    /// A further listener, such as one for TLS, can use [`free_port`](super::free_port).
    pub async fn start(broker: Broker, config: &str) -> Self {
        let mut private = Self {
            broker,
            folder: TempDir::with_prefix("broker-").unwrap(),
            url: String::new(),
        };
        private.configure(config);
        let environment = private.script("start").await;
        let export = format!("export {}=", broker.variable());
        let url = environment
            .lines()
            .find_map(|line| line.strip_prefix(&export));
        private.url = url.expect("tests/brokers prints the URL").to_owned();
        private
    }

    /// The URL of its plain listener, which stays the same across restarts.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The port on which a RabbitMQ speaks the stream protocol, which also stays the same.
    pub fn stream_port(&self) -> u16 {
        let home = self.folder.path().join(self.broker.kind());
        let port = std::fs::read_to_string(home.join("stream.port")).expect("a RabbitMQ");
        port.trim().parse().unwrap()
    }

    /// Replaces the added configuration, from the next restart on.
    pub fn configure(&self, config: &str) {
        let file = self
            .folder
            .path()
            .join(self.broker.kind())
            .with_extension("conf");
        std::fs::write(file, format!("{config}\n")).unwrap();
    }

    /// Kills it with `SIGKILL`, and waits until it is gone.
    pub async fn kill(&self) {
        self.script("kill").await;
    }

    /// Kills it if it is running, and starts it on the same port and data.
    pub async fn restart(&self) {
        self.kill().await;
        self.script("start").await;
    }

    /// Runs `rabbitmqctl` on it, and returns what that printed.
    pub async fn ctl(&self, arguments: &[&str]) -> String {
        let mut command = self.command("ctl");
        command.args(arguments);
        Self::output(command).await
    }

    /// Runs `rabbitmq-streams` on it, and returns what that printed.
    pub async fn streams(&self, arguments: &[&str]) -> String {
        let mut command = self.command("streams");
        command.args(arguments);
        Self::output(command).await
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command
            .arg(action)
            .arg(self.folder.path())
            .arg(self.broker.kind());
        command
    }

    async fn script(&self, action: &str) -> String {
        Self::output(self.command(action)).await
    }

    async fn output(command: Command) -> String {
        let mut command = tokio::process::Command::from(command);
        let output = command.output().await.expect("tests/brokers runs");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let home = self.folder.path().join(self.broker.kind());
            let log = std::fs::read_to_string(home.join("server.log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- the end of the log of {:?}\n{last}", self.broker);
        }
        let stopped = self
            .command("stop")
            .status()
            .is_ok_and(|status| status.success());
        assert!(
            stopped || std::thread::panicking(),
            "a private broker did not stop"
        );
    }
}
