//! The config's JSON Schema, for editors. A test holds it to the keys and words that the parser takes.

use serde_json::{Map, Value, json};

/// A key, its shape and what it means.
type Key = (&'static str, Value, &'static str);

pub(crate) fn schema() -> Value {
    let levels = ["off", "error", "warn", "info", "debug", "trace"];
    let log = [
        (
            "format",
            words(&["auto", "json", "text"]),
            "auto is text on a terminal, else JSON.",
        ),
        (
            "level",
            words(&levels),
            "Default: info. RUST_LOG overrides it.",
        ),
    ];
    let admin = [("listen", text(), "An address such as 127.0.0.1:9464.")];
    let shutdown = [(
        "grace",
        duration(),
        "How long running batches may go on. Default: 25s.",
    )];
    let mut root = table(
        &["feeds"],
        [
            (
                "state_dir",
                text(),
                "The folder of local feeds and checkpoints.",
            ),
            ("log", table(&[], log), "The logs on stderr."),
            (
                "admin",
                table(&[], admin),
                "Health, readiness and metrics over HTTP.",
            ),
            ("shutdown", table(&[], shutdown), "What a stop does."),
            ("feeds", map(feed()), "Queues and logs, by name."),
            (
                "pipelines",
                map(pipeline()),
                "Each reads one feed into one handler.",
            ),
        ],
    );
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("feedmill config");
    root["definitions"] = json!({ "keep": keep() });
    root
}

fn feed() -> Value {
    let keep = || ("keep", policy(), "Which entries the log retains.");
    let broker = || {
        let marker = table(&["file"], [("file", text(), "The marker's path.")]);
        vec![
            (
                "create",
                boolean(),
                "Create it if it is missing. Default: false.",
            ),
            ("marker", marker, "Keeps the end marker in a file."),
        ]
    };
    let server = || {
        let login = vec![
            (
                "url",
                one_or_list(text()),
                "The server, or each node of a cluster.",
            ),
            ("username", text(), "Overrides the user in the URL."),
            ("password", text(), "Overrides the password in the URL."),
            tls(),
        ];
        [login, broker()].concat()
    };
    let stream = || ("stream", text(), "The stream's name.");
    let queue = ("queue", text(), "The queue's name.");
    let jetstream = vec![
        stream(),
        ("subject", text(), "Where units are published."),
        ("token", text(), "A token to log in with."),
        ("creds", text(), "The path of a credentials file."),
        keep(),
    ];
    let sqs = vec![
        ("queue", text(), "The queue's name or URL."),
        ("region", text(), "Overrides the AWS SDK's region."),
        ("endpoint", text(), "Overrides the AWS SDK's endpoint."),
        ("profile", text(), "A profile in the AWS config files."),
    ];
    any_of([
        kind("local", &[], vec![keep()]),
        kind(
            "amqp-stream",
            &["url", "stream"],
            [
                server(),
                vec![
                    stream(),
                    (
                        "gaps",
                        words(&["warn", "fail", "ignore"]),
                        "What to do when the broker skips offsets. Default: warn.",
                    ),
                ],
            ]
            .concat(),
        ),
        kind(
            "amqp-queue",
            &["url", "queue"],
            [server(), vec![queue]].concat(),
        ),
        kind(
            "jetstream",
            &["url", "stream"],
            [server(), jetstream].concat(),
        ),
        kind("sqs", &["queue"], [broker(), sqs].concat()),
    ])
}

fn policy() -> Value {
    json!({ "allOf": [{ "$ref": "#/definitions/keep" }] })
}

fn keep() -> Value {
    any_of([
        words(&["unconsumed", "forever"]),
        one_key([
            ("last", integer(1), "The newest entries, this many."),
            ("newer_than", duration(), "The entries younger than this."),
            ("all", list(policy()), "What all of these would retain."),
            ("any", list(policy()), "What any of these would retain."),
            ("not", policy(), "What this would not retain."),
        ]),
    ])
}

fn tls() -> Key {
    let files = [
        (
            "ca",
            text(),
            "The certificates to trust, in place of the system's.",
        ),
        ("cert", text(), "The client's certificate chain."),
        ("key", text(), "The client's private key."),
    ];
    ("tls", table(&[], files), "The paths of PEM files.")
}

fn pipeline() -> Value {
    let batch = [
        (
            "size",
            integer(1),
            "The most units. Default: 100, or 1 for a raw handler.",
        ),
        ("bytes", size(), "The most bytes. Default: 4MiB."),
        (
            "wait",
            duration(),
            "The longest that a unit waits. Default: 100ms.",
        ),
    ];
    let adaptive = [
        ("min", integer(1), "The fewest. Default: 1."),
        ("max", integer(1), "The most."),
    ];
    let hold = [
        ("units", integer(1), "Default: 10000."),
        ("bytes", size(), "Default: 64MiB."),
    ];
    let order = [
        (
            "header",
            text(),
            "Orders units with the same value of this header.",
        ),
        (
            "json",
            text(),
            "Orders units with the same value at this JSON pointer.",
        ),
    ];
    let retry = [
        (
            "attempts",
            integer(1),
            "Every try, the first too. Default: 5.",
        ),
        ("backoff", duration(), "The first delay. Default: 1s."),
        ("max_backoff", duration(), "The longest delay. Default: 1m."),
    ];
    let breaker = [(
        "fail_after",
        duration(),
        "A job paused this long fails. Default: 10m.",
    )];
    let end = [
        (
            "when",
            words(&["never", "sealed", "empty"]),
            "Default: never.",
        ),
        (
            "window",
            duration(),
            "How long approximate counts must read empty.",
        ),
        (
            "interval",
            duration(),
            "How often approximate counts are read.",
        ),
        (
            "unreachable_after",
            duration(),
            "A job with no broker this long fails. Default: 2m.",
        ),
        (
            "stall_after",
            duration(),
            "A job that settles nothing this long is Stalled.",
        ),
    ];
    let rate = or_substituted(json!({ "type": "number", "exclusiveMinimum": 0 }));
    table(
        &["feed", "handler"],
        [
            ("feed", text(), "The feed to read."),
            (
                "dead_letters",
                text(),
                "The feed for units that fail, or \"discard\".",
            ),
            (
                "durable",
                text(),
                "Names the position in a log. Default: the pipeline's name.",
            ),
            (
                "start",
                any_of([text(), integer(0)]),
                "first, next, an offset or a time.",
            ),
            (
                "subjects",
                one_or_list(text()),
                "The JetStream subjects to take.",
            ),
            (
                "checkpoint",
                words(&["broker", "local"]),
                "Where a RabbitMQ stream's offset is kept.",
            ),
            (
                "lease",
                duration(),
                "The ack wait or visibility timeout. Default: 30s.",
            ),
            ("batch", table(&[], batch), "When a batch closes."),
            (
                "concurrency",
                any_of([integer(1), table(&["max"], adaptive)]),
                "Batches at once.",
            ),
            ("hold", table(&[], hold), "The most that is kept in memory."),
            ("rate", rate, "The most units a second."),
            (
                "order_by",
                any_of([words(&["feed", "key"]), one_key(order)]),
                "What stays in order.",
            ),
            (
                "retry",
                table(&[], retry),
                "How a unit that failed is tried again.",
            ),
            (
                "breaker",
                any_of([boolean(), table(&[], breaker)]),
                "Pauses on a run of failures.",
            ),
            ("end", table(&[], end), "When the pipeline ends."),
            ("handler", handler(), "What the units go to."),
        ],
    )
}

fn handler() -> Value {
    let body = || {
        (
            "body",
            words(&["text", "json", "base64"]),
            "A body's form in a unit object.",
        )
    };
    let format = |formats| {
        (
            "format",
            words(formats),
            "What it gets. The first is the default.",
        )
    };
    let program = || {
        vec![
            (
                "command",
                list(text()),
                "The program and its arguments. No shell reads them.",
            ),
            ("env", map(text()), "Variables to add to its environment."),
            (
                "cwd",
                text(),
                "Its working directory. Default: the config's folder.",
            ),
            body(),
        ]
    };
    let codes = || json!({ "type": "array", "items": integer(200) });
    let status = [
        ("done", codes(), "These acknowledge."),
        ("reject", codes(), "These dead-letter at once."),
        ("retry", codes(), "These count as a failed attempt."),
        ("unavailable", codes(), "These pause the pipeline."),
    ];
    let http = vec![
        ("url", text(), "Where to POST."),
        ("headers", map(text()), "Headers for every request."),
        format(&["raw", "batch", "lambda"]),
        (
            "status",
            table(&[], status),
            "Gives HTTP statuses another meaning.",
        ),
        body(),
        tls(),
    ];
    let file = vec![
        ("path", text(), "The file to append to, or - for stdout."),
        format(&["lines", "jsonl"]),
        body(),
    ];
    let forward = vec![
        ("to", text(), "The feed to publish to."),
        (
            "seal",
            boolean(),
            "A job seals that feed when it Completes.",
        ),
    ];
    let rust = vec![(
        "name",
        text(),
        "The name under which a program registered it.",
    )];
    let timed = |name, required, mut keys: Vec<Key>| {
        keys.push((
            "timeout",
            duration(),
            "How long one call may take. Default: 5m.",
        ));
        kind(name, required, keys)
    };
    any_of([
        timed(
            "exec",
            &["command"],
            [program(), vec![format(&["raw", "lines", "jsonl"])]].concat(),
        ),
        timed("coprocess", &["command"], program()),
        timed("http", &["url"], http),
        timed("file", &["path"], file),
        timed("forward", &["to"], forward),
        timed("rust", &["name"], rust),
    ])
}

fn table(required: &[&str], keys: impl IntoIterator<Item = Key>) -> Value {
    let mut properties = Map::new();
    for (name, mut shape, meaning) in keys {
        shape["description"] = json!(meaning);
        properties.insert(name.to_owned(), shape);
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn one_key(keys: impl IntoIterator<Item = Key>) -> Value {
    let mut shape = table(&[], keys);
    shape["minProperties"] = json!(1);
    shape["maxProperties"] = json!(1);
    shape
}

fn kind(name: &str, required: &[&str], mut keys: Vec<Key>) -> Value {
    keys.push((
        "kind",
        or_substituted(json!({ "const": name })),
        "Decides which other keys there are.",
    ));
    table(&[&["kind"], required].concat(), keys)
}

fn map(values: Value) -> Value {
    json!({ "type": "object", "additionalProperties": values })
}

fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items, "minItems": 1 })
}

fn one_or_list(item: Value) -> Value {
    any_of([item.clone(), list(item)])
}

fn any_of<const N: usize>(shapes: [Value; N]) -> Value {
    json!({ "anyOf": shapes.as_slice() })
}

fn or_substituted(shape: Value) -> Value {
    any_of([shape, json!({ "type": "string", "pattern": r"\$\{" })])
}

fn text() -> Value {
    json!({ "type": "string" })
}

fn words(words: &[&str]) -> Value {
    or_substituted(json!({ "enum": words }))
}

fn boolean() -> Value {
    or_substituted(json!({ "type": "boolean" }))
}

fn integer(minimum: u64) -> Value {
    or_substituted(json!({ "type": "integer", "minimum": minimum }))
}

fn duration() -> Value {
    or_substituted(json!({ "type": "string", "pattern": r"^\s*(0|[0-9].*[^0-9\s])\s*$" }))
}

fn size() -> Value {
    any_of([integer(1), text()])
}
