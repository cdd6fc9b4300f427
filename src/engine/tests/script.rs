//! Plays a table against an engine, on a fake clock.
//!
//! A unit is a short name whose first letter is its key, and whose number is its offset. A batch is its number.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::engine::*;
use crate::feed::{
    Delivery, Depth, Failures, FeedError, FromPartition, Limits, Marker, Receipt, Received, Roster,
    Shortfall, Terms,
};
use crate::handler::HandlerError;
use crate::output::Unstored;
use crate::step::Stepped;
use crate::store::StoreError;
use crate::unit::{Answer, Batch, LogPlace, Results, Unit, UnitId, Verdict, letter};

pub const SECOND: Duration = Duration::from_secs(1);

/// The wall-clock time at which every script begins.
const BEGAN: Timestamp = Timestamp::constant(1_000_000, 0);

pub struct Script {
    engine: Engine,
    now: Instant,
    limits: Limits,
    batches: HashMap<u64, Arc<Batch>>,
    /// The units of the last call of each kind.
    calls: HashMap<&'static str, Vec<String>>,
    said: Vec<String>,
}

/// A daemon with batches of four that never wait, three attempts and dead letters, as `change` leaves it.
pub fn unstarted(change: impl FnOnce(&mut Setup, &mut Limits)) -> Script {
    let mut setup = Setup {
        pipeline: "p".into(),
        settings: Settings::new("p"),
        feeds: JobFeeds {
            name: "f".into(),
            terms: Terms::default(),
            dead_letters: Some(Terms::default()),
            upstream: 0,
            began: BEGAN,
        },
        on_failure: OnFailure::DeadLetter,
        redrive: None,
        has_store: false,
        can_dedupe: true,
        notes: None,
        seed: 1,
    };
    let (rules, mut limits) = (&mut setup.settings.rules, Limits::default());
    (rules.batch.size, rules.batch.wait, rules.retry.attempts) = (4, Duration::ZERO, 3);
    change(&mut setup, &mut limits);
    let now = Instant::now();
    Script {
        engine: Engine::new(now, setup),
        now,
        limits,
        batches: HashMap::default(),
        calls: HashMap::default(),
        said: Vec::new(),
    }
}

/// The same, once it has subscribed.
pub fn subscribed(change: impl FnOnce(&mut Setup, &mut Limits)) -> Script {
    let mut script = unstarted(change);
    script.skip(&["started", "subscribed"]);
    script
}

impl Script {
    /// Each row is an event, then ` => ` and every action that must follow, if any must.
    /// `state` and `credit` are questions instead.
    #[track_caller]
    pub fn play(&mut self, table: &str) -> &mut Self {
        for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
            let (event, expected) = row.split_once("=>").unwrap_or((row, ""));
            assert_eq!(self.step(event.trim()), expected.trim(), "in `{row}`");
        }
        self
    }

    /// Plays events whose actions are not the point.
    pub fn skip(&mut self, events: &[&str]) -> &mut Self {
        events.iter().for_each(|event| drop(self.step(event)));
        self
    }

    /// Time passes with no poll.
    pub fn freeze(&mut self, span: Duration) -> &mut Self {
        self.now += span;
        self
    }

    pub fn step(&mut self, event: &str) -> String {
        match event.split_whitespace().collect::<Vec<_>>()[..] {
            ["state"] => return format!("{:?}", self.engine.snapshot().state),
            ["credit"] => return self.engine.credit(self.now).units.to_string(),
            ["wait", span] => {
                // The engine is polled only at its own deadlines, so a missing one shows.
                let until = self.now + humantime::parse_duration(span).unwrap();
                while let Some(due) = self.engine.deadline(self.now).filter(|it| *it <= until) {
                    self.now = due;
                    self.poll();
                }
                self.now = until;
            }
            ["begin"] => self.poll(),
            ref words => {
                let event = self.event(words);
                self.engine.on(self.now, event);
                self.poll();
            }
        }
        let ended = self.engine.ended().map(|it| format!("{it:?}"));
        let said: Vec<_> = self.said.drain(..).chain(ended).collect();
        said.join("; ")
    }

    fn poll(&mut self) {
        for action in self.engine.poll(self.now).collect::<Vec<_>>() {
            let text = self.describe(action);
            self.said.extend(text);
        }
    }

    fn describe(&mut self, action: Action) -> Option<String> {
        let name = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let names = |all: &[Receipt]| all.iter().map(|it| name(&it.token)).collect();
        let (call, verb, units): (_, _, Vec<_>) = match action {
            Action::Run(batch) => {
                let unit = |unit: &Unit| name(&unit.body) + &"'".repeat(unit.attempt as usize - 1);
                let units = batch.units.iter().map(unit).collect();
                let verb = format!("run {}:", batch.number);
                self.batches.insert(batch.number, batch);
                ("answered", verb, units)
            }
            Action::Settle(how, receipts) => ("settled", format!("{how:?}"), names(&receipts)),
            Action::Renew(receipts) => ("renewed", "Renew".into(), names(&receipts)),
            Action::Write(Write::DeadLetters(letters)) => {
                let letter = |(unit, cause): &(Unit, Cause)| {
                    name(&unit.body) + &cause.stage.map(|it| format!("@{it}")).unwrap_or_default()
                };
                (
                    "written",
                    "Write".into(),
                    letters.iter().map(letter).collect(),
                )
            }
            Action::Write(Write::Results(parcels)) => {
                let results = parcels.iter().flat_map(|it| &it.results);
                (
                    "stored",
                    "Store".into(),
                    results.map(|it| name(&it.body)).collect(),
                )
            }
            Action::Step(inputs, _) => {
                let units = inputs.iter().map(|it| name(&it.unit.body)).collect();
                ("stepped", "Step".into(), units)
            }
            Action::Sight(call) => {
                let (recorded, asked) = (call.succeeded.len(), call.asked.len());
                return Some(format!("record {recorded}, ask {asked}"));
            }
            Action::Log(Notice::TryFailed(..)) => return None,
            Action::Trim if self.engine.snapshot().state != State::Stopping => return None,
            Action::Log(Notice::BatchFailed { .. } | Notice::JobWaiting(_)) => return None,
            Action::Log(Notice::WorkersChanged { .. } | Notice::PartitionTaken(_)) => return None,
            Action::Log(Notice::HoldFull(what)) => return Some(format!("log {what}")),
            Action::Log(notice) => {
                let text = format!("{notice:?}");
                return Some(format!("log {}", text.split('(').next()?));
            }
            Action::Partition(PartitionCall::Roster) => return None,
            Action::Partition(call) => return Some(format!("{call:?}")),
            Action::Read(Read::Audit(_)) => return Some("Read(Audit)".into()),
            other => return Some(format!("{other:?}")),
        };
        let text = format!("{verb} {}", units.join(" "));
        self.calls.insert(call, units);
        Some(text)
    }

    fn event(&mut self, words: &[&str]) -> Event {
        let read = |reading| Event::Read(Ok(reading));
        let unavailable = HandlerError::Unavailable("down".into());
        match *words {
            ["checked"] => Event::DeadLettersChecked(Ok(())),
            ["checked", remedy] => Event::DeadLettersChecked(Err(error(remedy))),
            ["started"] => Event::HandlerStarted(Ok(())),
            ["started", "unavailable"] => Event::HandlerStarted(Err(unavailable)),
            ["subscribed"] => Event::Subscribed(Ok(Some(self.limits))),
            ["subscribed", "standby"] => Event::Subscribed(Ok(None)),
            ["subscribed", remedy] => Event::Subscribed(Err(error(remedy))),
            ["receive", "fails", remedy] => Event::Received(Err(error(remedy))),
            ["receive", "dropped"] => Event::Received(Ok(Received {
                dropped: Some(1..=2),
                ..Received::default()
            })),
            ["roster", rank, "of", workers] => {
                Event::Partition(PartitionEvent::Roster(Ok(Roster {
                    workers: workers.parse().unwrap(),
                    rank: rank.parse().unwrap(),
                    valid_until: self.now + 20 * SECOND,
                })))
            }
            ["taken", number, ref how @ ..] => {
                let result = match how {
                    [] => Ok(true),
                    ["held"] => Ok(false),
                    [remedy, ..] => Err(error(remedy)),
                };
                Event::Partition(PartitionEvent::Taken(number.parse().unwrap(), result))
            }
            ["released", number, ref remedy @ ..] => {
                let result = remedy.first().map_or(Ok(()), |it| Err(error(it)));
                Event::Partition(PartitionEvent::Released(number.parse().unwrap(), result))
            }
            ["from", number, ref names @ ..] => from_partition(number.parse().unwrap(), names),
            ["depths", ref all @ ..] => {
                let depth = |word: &&str| {
                    let (count, position) = word.split_once('@').unwrap();
                    Depth {
                        visible: count.parse().unwrap(),
                        position: position.parse().ok(),
                        ..Depth::new("d", false)
                    }
                };
                read(Reading::Depth(Depth::of_partitions(
                    "d",
                    all.iter().map(depth).collect(),
                )))
            }
            ["receive", ref names @ ..] => {
                let deliveries: Vec<_> = names.iter().map(|name| delivery(name)).collect();
                Event::Received(Ok(deliveries.into()))
            }
            ["settled", ref failed @ ..] => Event::Settled(self.failures("settled", failed)),
            ["renewed", ref failed @ ..] => Event::Renewed(self.failures("renewed", failed)),
            ["written", ref failed @ ..] => {
                self.written(Destination::DeadLetters, "written", failed)
            }
            ["stored", "again", ref origins @ ..] => {
                let run_again = origins.iter().map(|it| it.parse().unwrap()).collect();
                Event::Written(
                    Destination::Output,
                    Unstored {
                        run_again,
                        ..Unstored::default()
                    },
                )
            }
            ["stored", ref failed @ ..] => self.written(Destination::Output, "stored", failed),
            ["stepped", ref outcomes @ ..] => {
                Event::Stepped(outcomes.iter().map(stepped).collect())
            }
            ["seen", "fails"] => Event::Sighted(Err(StoreError::retry("down"))),
            ["seen", ref answers @ ..] => {
                Event::Sighted(Ok(answers.iter().map(|it| *it == "yes").collect()))
            }
            ["end", ref offsets @ ..] => read(Reading::End(
                offsets.iter().map(|it| it.parse().unwrap()).collect(),
            )),
            ["marker", "none"] => read(Reading::Marker(None)),
            ["marker", run, ref age @ ..] => {
                let age = age
                    .first()
                    .map_or(Duration::ZERO, |it| humantime::parse_duration(it).unwrap());
                let sealed = Some(BEGAN - age);
                read(Reading::Marker(Some(Marker {
                    sealed,
                    ..Marker::new(run)
                })))
            }
            ["depth", count, "from", position] => read(Reading::Depth(Depth {
                visible: count.parse().unwrap(),
                position: position.parse().ok(),
                ..Depth::new("d", false)
            })),
            ["depth", count] => read(Reading::Depth(Depth {
                visible: count.parse().unwrap(),
                ..Depth::new("d", false)
            })),
            ["took", what] => read(Reading::Receive {
                took: what != "nothing",
            }),
            ["audited"] => read(Reading::Audit(None)),
            ["audited", "set-aside"] => read(Reading::Audit(Some(Shortfall::SetAside("x".into())))),
            ["audited", "dropped"] => read(Reading::Audit(Some(Shortfall::Dropped("x".into())))),
            ["read", "fails", remedy] => Event::Read(Err(error(remedy))),
            ["upstream", "completed"] => Event::UpstreamEnded("u".into(), Some(Outcome::Completed)),
            ["upstream", "failed"] => Event::UpstreamEnded("u".into(), Some(Outcome::Failed)),
            ["stop"] => Event::Stop,
            ["abort"] => Event::Abort,
            ["panic"] => Event::Panicked("bug".into()),
            ["reader", "stopped"] => Event::ReaderStopped,
            ["closed"] => Event::Closed(Ok(())),
            ["trimmed"] => Event::Trimmed(Ok(())),
            ["completed"] => Event::HandlerCompleted(Ok(())),
            ["completed", "unavailable"] => Event::HandlerCompleted(Err(unavailable)),
            ["handler", "stopped"] => Event::HandlerStopped,
            [number, ref words @ ..] => {
                let number = number.trim_end_matches(':').parse().expect("an event");
                let batch = self.batches.remove(&number).expect("a running batch");
                let mut parts = words.split(|word| *word == "with");
                let answer = answer(&batch, parts.next().unwrap_or_default());
                Event::Answered(
                    number,
                    answer,
                    results(&batch, parts.next().unwrap_or_default()),
                )
            }
            [] => panic!("a row has no event"),
        }
    }

    fn written(&self, to: Destination, call: &str, words: &[&str]) -> Event {
        let failed = self.failures(call, words);
        Event::Written(
            to,
            Unstored {
                failed,
                ..Unstored::default()
            },
        )
    }

    /// `a=retry` fails the entry of unit `a` with that remedy.
    fn failures(&self, call: &str, words: &[&str]) -> Failures {
        let failure = |word: &&str| {
            let (name, remedy) = word.split_once('=').unwrap();
            let index = self.calls[call].iter().position(|unit| unit == name);
            (index.expect("a unit of the call"), error(remedy))
        };
        words.iter().map(failure).collect()
    }
}

/// A name that ends in `!` must be dead-lettered untried, and each `+` after one is an earlier delivery.
fn delivery(word: &str) -> Delivery {
    let name = word.trim_end_matches(['!', '+']);
    let mut unit = Unit::new(name.to_owned()).with_key(&name[..1]);
    unit.id = Some(UnitId::new(name));
    unit.offset = name[1..].parse().ok();
    unit.deliveries = Some(word.matches('+').count() as u32 + 1);
    unit.headers.set(letter::REASON, name);
    let token = unit.body.clone();
    let mut delivery = Delivery::new(unit, Receipt { number: 0, token });
    delivery.refused = word.ends_with('!').then(|| "refused".into());
    delivery
}

/// With no names, the partition's reader has stopped.
fn from_partition(partition: u32, names: &[&str]) -> Event {
    let mut received = Received::from(names.iter().map(|it| delivery(it)).collect::<Vec<_>>());
    for delivery in &mut received.deliveries {
        delivery.receipt.number = LogPlace {
            partition,
            offset: 0,
        }
        .number();
        delivery.unit.partition = Some(partition);
    }
    received.partition = Some(FromPartition {
        number: partition,
        incarnation: 0,
        is_last: names.is_empty(),
    });
    Event::Received(Ok(received))
}

/// `same`, `drop`, `fail`, or the names of the units that replace it, such as `x,y`.
fn stepped(word: &&str) -> Stepped {
    match *word {
        "same" => Stepped::Unchanged,
        "drop" => Stepped::Dropped(1),
        "fail" => Stepped::Failed {
            reason: "bad".into(),
            detail: None,
        },
        names => Stepped::Replaced {
            units: names.split(',').map(|it| delivery(it).unit).collect(),
            places: (0..names.split(',').count()).collect(),
            filtered: 0,
        },
    }
}

/// `a:x` is the result `x` of the unit `a`, and a plain `x` one of the whole batch.
fn results(batch: &Batch, words: &[&str]) -> Results {
    let mut results = Results::default();
    for word in words {
        match word.split_once(':') {
            Some((name, body)) => results.push(index(batch, name), Unit::new(body.to_owned())),
            None => results.push_for_batch(Unit::new((*word).to_owned())),
        }
    }
    results
}

fn index(batch: &Batch, name: &str) -> usize {
    let found = batch.units.iter().position(|unit| unit.body == name);
    found.unwrap_or(batch.units.len())
}

fn error(remedy: &str) -> FeedError {
    match remedy {
        "retry" => FeedError::retry("f", "busy"),
        "reopen" => FeedError::reopen("f", "lost"),
        "skip" => FeedError::skip("f", "never"),
        "fatal" => FeedError::fatal("f", "gone"),
        other => panic!("`{other}` is no remedy"),
    }
}

/// One word for the whole batch, or `a=retry` and the like for single units.
fn answer(batch: &Batch, words: &[&str]) -> Option<Answer> {
    let index = |name: &str| index(batch, name);
    let verdict = |word: &&str| {
        let (name, verdict) = word.split_once('=').expect("an answer");
        let reason = name.to_owned();
        let verdict = match (verdict, humantime::parse_duration(verdict).ok()) {
            ("reject", _) => Verdict::Reject { reason },
            ("unavailable", after) => Verdict::Unavailable { reason, after },
            (_, after) => Verdict::Retry { reason, after },
        };
        (index(name), verdict)
    };
    Some(match *words {
        ["interrupted"] => return None,
        ["done"] => Answer::Done,
        ["failed"] => Answer::failed("crash"),
        ["rejected"] => Answer::Rejected("bad".into()),
        ["unavailable"] => Answer::unavailable("down"),
        ["unavailable", span] => Answer::Unavailable {
            reason: "busy".into(),
            after: humantime::parse_duration(span).ok(),
        },
        ["cannot-start"] => Answer::CannotStart("broken".into()),
        ["unfit", ref names @ ..] => {
            Answer::Unfit(names.iter().map(|it| (index(it), "odd".into())).collect())
        }
        _ => Answer::Each(words.iter().map(verdict).collect()),
    })
}
