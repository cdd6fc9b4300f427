//! A unit that may have killed the worker runs with nothing beside it, even as a probe.

use super::script::{Script, subscribed};
use crate::engine::identity::fingerprint;
use crate::engine::notes::Suspect;
use crate::engine::{Notes, OrderBy};
use crate::unit::{Unit, UnitId};

/// It has two handlers and batches of one, and has died twice with unit `a2`.
fn after_two_deaths(breaker_by: Option<OrderBy>) -> Script {
    let mut unit = Unit::new("a2").with_key("a");
    (unit.id, unit.offset) = (Some(UnitId::new("a2")), Some(2));
    let suspect = Suspect {
        deaths: 2,
        batch_limit: 1,
        ..Suspect::default()
    };
    subscribed(|setup, _| {
        let rules = &mut setup.settings.rules;
        (rules.batch.size, rules.concurrency, rules.breaker_by) = (1, 2.into(), breaker_by);
        setup.notes = Some(Notes {
            suspects: [(fingerprint(&unit), suspect)].into(),
            ..Notes::default()
        });
    })
}

/// Plays a table that leaves out the notes, and says only `trial` for a batch on trial.
#[track_caller]
fn play(mut script: Script, table: &str) {
    for row in table.lines() {
        let (event, expected) = row.split_once("=>").unwrap_or((row, ""));
        let said = script.step(event.trim());
        let actions = said.split("; ").filter(|it| !it.starts_with("Note("));
        let brief = actions.map(|it| it.strip_prefix("RunOnTrial(").map_or(it, |_| "trial"));
        assert_eq!(Vec::from_iter(brief).join("; "), expected.trim(), "{row}");
    }
}

#[test]
fn a_suspect_that_probes_its_key_waits_until_the_others_have_ended_and_are_settled() {
    play(
        after_two_deaths(Some(OrderBy::Key)),
        "receive a1 b1  => run 1: a1; run 2: b1
         1: unavailable => log KeyPaused
         receive a2
         wait 1s        => run 3: a1
         3: rejected    => Write a1
         receive b2
         written        => log DeadLettered; Ack a1
         2: done
         settled        => Ack b1
         settled        => log Suspected; trial
         receive b3",
    );
}

#[test]
fn a_suspect_that_probes_the_handler_waits_for_a_batch_from_before_the_outage() {
    play(
        after_two_deaths(None),
        "receive a1 b1  => run 1: a1; run 2: b1
         1: unavailable => log BreakerOpened
         receive a2
         2: unavailable => log Suspected; trial",
    );
}
