//! Leasing and settling, by spans of consecutive offsets.

use std::ops::Range;
use std::time::Duration;

use super::database::Tx;
use super::fault::{Fault, Result};
use super::log::Reading;
use super::workers::Worker;
use crate::feed::Received;

/// A worker that dies rings no bell, so the others look this often while it holds units.
const WATCH_OTHERS: Duration = Duration::from_millis(200);

/// An idle reader looks this often regardless, in case the clock was set.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What one attempt to lease found.
pub(super) struct Leased {
    pub received: Received,
    /// Unless the bell rings, there is nothing more for this long.
    pub rest: Duration,
}

/// What becomes of leased entries.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Settle,
    GiveBack(Duration),
    Renew(Duration),
}

impl Tx<'_> {
    /// Leases what is due, oldest first.
    pub fn lease(&self, worker: &Worker, lease: Duration, mut reading: Reading) -> Result<Leased> {
        let (durable, me) = (worker.durable, Some(worker.id));
        self.require(worker)?;
        let others = self.reap(durable, me)?;
        let due = self.after(lease);

        // The worker stays on a lapsed span, so it can still settle what nobody else has taken.
        self.run(
            "UPDATE spans INDEXED BY spans_by_due SET due = 0 WHERE durable = ? AND due BETWEEN 1 AND ?",
            [durable, self.now],
        )?;
        let again = "SELECT start, stop FROM spans INDEXED BY spans_by_due
                     WHERE durable = ? AND due = 0 ORDER BY stop LIMIT ?";
        for (start, stop) in self.rows(again, [durable, reading.span_limit()])? {
            let reached = self.read(start..stop, &mut reading)?;
            if reached == start {
                break;
            }
            self.put_span(durable, start..reached, me, due)?;
            self.run(
                "UPDATE spans SET start = ?1 WHERE durable = ?2 AND stop = ?3 AND stop > ?1",
                [reached, durable, stop],
            )?;
        }

        let fresh = self
            .number("SELECT fresh FROM durables WHERE id = ?", [durable])?
            .ok_or(Fault::Unsubscribed)?;
        let reached = self.read(fresh..self.offsets()?.end, &mut reading)?;
        if reached > fresh {
            self.put_span(durable, fresh..reached, me, due)?;
            self.run(
                "UPDATE durables SET fresh = ? WHERE id = ?",
                [reached, durable],
            )?;
        }

        let rest = if reading.budget.is_spent() {
            Duration::ZERO
        } else {
            self.rest(worker, others)?
        };
        let received = Received {
            deliveries: reading.deliveries,
            dropped: self.tell_loss(durable)?,
            ..Received::default()
        };
        Ok(Leased { received, rest })
    }

    fn rest(&self, worker: &Worker, others: usize) -> Result<Duration> {
        let held = "SELECT 1 FROM spans WHERE durable = ? AND worker <> ? LIMIT 1";
        let watching = others > 0 && self.number(held, [worker.durable, worker.id])?.is_some();
        let longest = if watching { WATCH_OTHERS } else { LONGEST_REST };
        let due = self.number(
            "SELECT min(due) FROM spans WHERE durable = ?",
            [worker.durable],
        )?;
        let wait = due.unwrap_or(i64::MAX).saturating_sub(self.now).max(0);
        Ok(longest.min(Duration::from_nanos(wait.cast_unsigned())))
    }

    /// Changes the worker's leases on `runs`, and returns the parts that are no longer its own.
    /// An entry that is already settled is left alone, so a call can be repeated.
    pub fn change(
        &self,
        worker: &Worker,
        runs: &[Range<i64>],
        change: Change,
    ) -> Result<Vec<Range<i64>>> {
        let (durable, me) = (worker.durable, Some(worker.id));
        self.require(worker)?;
        let next = "SELECT start, stop, worker, due FROM spans WHERE durable = ? AND stop > ? ORDER BY stop LIMIT 1";
        let mut lost = Vec::new();
        for run in runs {
            let mut from = run.start;
            while from < run.end
                && let Some((start, stop, holder, due)) =
                    self.row::<(i64, i64, Option<i64>, i64)>(next, [durable, from])?
                && start < run.end
            {
                let part = start.max(from)..stop.min(run.end);
                from = part.end;
                if holder != me {
                    if holder.is_some() || !matches!(change, Change::GiveBack(_)) {
                        lost.push(part);
                    }
                    continue;
                }
                self.run(
                    "DELETE FROM spans WHERE durable = ? AND stop = ?",
                    [durable, stop],
                )?;
                self.put_span(durable, start..part.start, me, due)?;
                self.put_span(durable, part.end..stop, me, due)?;
                match change {
                    Change::Settle => {}
                    Change::GiveBack(Duration::ZERO) => self.put_span(durable, part, None, 0)?,
                    Change::GiveBack(delay) => {
                        self.put_span(durable, part, None, self.after(delay))?
                    }
                    Change::Renew(lease) => self.put_span(durable, part, me, self.after(lease))?,
                }
            }
        }
        if matches!(change, Change::GiveBack(_)) {
            self.bell.ring()?;
        }
        Ok(lost)
    }

    /// Replaces the span that stops at the same offset, if there is one.
    fn put_span(
        &self,
        durable: i64,
        span: Range<i64>,
        worker: Option<i64>,
        due: i64,
    ) -> Result<()> {
        if !span.is_empty() {
            self.run(
                "REPLACE INTO spans VALUES (?, ?, ?, ?, ?)",
                (durable, span.end, span.start, worker, due),
            )?;
        }
        Ok(())
    }
}
