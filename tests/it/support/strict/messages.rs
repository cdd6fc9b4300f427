//! Receipts as AWS treats them: only a message's newest works, and for 12 hours at most.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{DELETE, Fault, HIDE, SEND};

#[derive(Default)]
pub struct Messages {
    /// The message id of every receipt given out.
    ids: HashMap<String, String>,
    latest: HashMap<String, Flight>,
}

struct Flight {
    queue: Value,
    /// As it was last delivered, with the newest receipt.
    message: Value,
    motos_receipt: Value,
    received: Instant,
    extra_age: Duration,
    is_out: bool,
}

impl Messages {
    pub fn age(&mut self, by: Duration) {
        self.latest
            .values_mut()
            .for_each(|flight| flight.extra_age += by);
    }

    /// Notes the messages of a receive, and may add a copy of one that is out.
    pub fn deliver(&mut self, queue: &Value, answer: &mut Value, duplicate: bool) {
        let mut messages = answer["Messages"].as_array().cloned().unwrap_or_default();
        for message in &messages {
            let flight = Flight {
                queue: queue.clone(),
                message: message.clone(),
                motos_receipt: message["ReceiptHandle"].clone(),
                received: Instant::now(),
                extra_age: Duration::ZERO,
                is_out: true,
            };
            self.latest.insert(message["MessageId"].to_string(), flight);
        }
        let mut out = self
            .latest
            .values_mut()
            .filter(|flight| flight.is_out && flight.queue == *queue);
        if duplicate && let Some(flight) = out.next() {
            flight.message["ReceiptHandle"] = json!(format!("duplicate-{}", self.ids.len()));
            messages.push(flight.message.clone());
        }
        for message in &messages {
            self.ids.insert(
                message["ReceiptHandle"].to_string(),
                message["MessageId"].to_string(),
            );
        }
        answer["Messages"] = messages.into();
    }

    /// Takes out of a batch the entries that moto must not see, and answers for them.
    pub fn screen(&mut self, action: &str, request: &mut Value, fault: Option<Fault>) -> Value {
        let (mut successful, mut failed, mut passed) = (Vec::new(), Vec::new(), Vec::new());
        for (index, mut entry) in request["Entries"]
            .as_array()
            .unwrap()
            .iter()
            .cloned()
            .enumerate()
        {
            let verdict = match fault.filter(|_| index % 2 == 0) {
                Some(Fault::FailEntries) => Err("InternalError"),
                Some(Fault::StaleReceipts) => Err("ReceiptHandleIsInvalid"),
                _ if action == SEND => Ok(true),
                _ => self.redeem(action, &mut entry),
            };
            match verdict {
                Ok(true) => passed.push(entry),
                Ok(false) => successful.push(json!({"Id": entry["Id"]})),
                Err(code) => failed.push(json!({"Id": entry["Id"], "Code": code, "SenderFault": code != "InternalError"})),
            }
        }
        request["Entries"] = passed.into();
        json!({"Successful": successful, "Failed": failed})
    }

    /// Whether the entry takes effect. A delete with an old receipt succeeds and deletes nothing.
    fn redeem(&mut self, action: &str, entry: &mut Value) -> Result<bool, &'static str> {
        let id = self.ids.get(&entry["ReceiptHandle"].to_string());
        let flight = id
            .and_then(|id| self.latest.get_mut(id))
            .ok_or("ReceiptHandleIsInvalid")?;
        if flight.message["ReceiptHandle"] != entry["ReceiptHandle"] {
            return (action == DELETE)
                .then_some(false)
                .ok_or("ReceiptHandleIsInvalid");
        }
        let more = Duration::from_secs(entry["VisibilityTimeout"].as_u64().unwrap_or(0));
        if action == HIDE
            && flight.received.elapsed() + flight.extra_age + more > Duration::from_hours(12)
        {
            return Err("InvalidParameterValue");
        }
        flight.is_out &= !more.is_zero();
        entry["ReceiptHandle"] = flight.motos_receipt.clone();
        Ok(true)
    }
}
