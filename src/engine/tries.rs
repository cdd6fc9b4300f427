//! What the log says of one unit's try. It shows nothing of a body.

use super::rules::{OrderBy, Rules};
use crate::unit::{Unit, UnitId};

#[derive(Debug)]
pub(crate) struct Try {
    pub id: Option<UnitId>,
    pub key: Option<String>,
    pub attempt: u32,
    pub trace_id: Option<String>,
    /// The handler said that it was unavailable, which does not count as an attempt.
    pub was_put_off: bool,
}

impl Try {
    pub(super) fn of(unit: &Unit, rules: &Rules) -> Self {
        Self {
            id: unit.id.clone(),
            key: key_name(unit, rules),
            attempt: unit.attempt,
            trace_id: trace_id(unit).map(str::to_owned),
            was_put_off: false,
        }
    }
}

/// The key by which the pipeline orders or pauses the unit, or else its own.
pub(super) fn key_name(unit: &Unit, rules: &Rules) -> Option<String> {
    match rules.lanes_by() {
        None | Some(OrderBy::Feed) => unit.key.is_some().then(|| OrderBy::Key.name(unit)),
        Some(by) => Some(by.name(unit)),
    }
}

/// From a W3C, X-Ray or B3 header. Anything that does not look like an id is left out.
fn trace_id(unit: &Unit) -> Option<&str> {
    let header = |name| unit.headers.text(name);
    let root = || (header("x-amzn-trace-id")?.split(';')).find_map(|it| it.strip_prefix("Root="));
    let id = (header("traceparent").and_then(|it| it.split('-').nth(1)))
        .or_else(root)
        .or_else(|| header("x-b3-traceid"))
        .or_else(|| header("b3")?.split('-').next())?;
    let is_id = id
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_id && (16..=35).contains(&id.len())).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_id_is_taken_from_each_usual_header_and_nothing_else_is() {
        let (w3c, x_ray) = (
            "4bf92f3577b34da6a3ce929d0e0e4736",
            "1-5759e988-bd862e3fe1be46a994272793",
        );
        for (name, value, id) in [
            (
                "traceparent",
                format!("00-{w3c}-00f067aa0ba902b7-01"),
                Some(w3c),
            ),
            (
                "x-amzn-trace-id",
                format!("Root={x_ray};Sampled=1"),
                Some(x_ray),
            ),
            ("b3", format!("{w3c}-e457b5a2e4d86bd1-1"), Some(w3c)),
            ("traceparent", "00-a secret of some length-01".into(), None),
        ] {
            assert_eq!(trace_id(&Unit::new("").with_header(name, value)), id);
        }
    }
}
