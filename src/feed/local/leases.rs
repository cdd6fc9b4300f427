//! Leasing and settling, by spans of consecutive offsets.

use std::ops::Range;
use std::time::Duration;

use super::database::Tx;
use super::error::{Result, StoreError};
use super::log::{Log, Reading};
use super::subscribers::{Subscriber, Subscribers};
use super::trim::Trimmer;
use crate::feed::Received;

/// A worker that dies signals nothing, so the others look this often while it holds units.
const WATCH_OTHERS: Duration = Duration::from_millis(200);

/// An idle reader looks this often regardless, in case the clock was set.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// What one attempt to lease found.
pub(super) struct Leased {
    pub received: Received,
    /// Unless a change is signalled, there is nothing more for this long.
    pub idle_for: Duration,
}

/// What becomes of leased entries.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Settle,
    GiveBack(Duration),
    Renew(Duration),
}

/// The spans, within one transaction.
pub(super) struct Leases<'a> {
    tx: &'a Tx<'a>,
}

impl<'a> Leases<'a> {
    pub fn of(tx: &'a Tx<'a>) -> Self {
        Self { tx }
    }

    /// Leases what is due, oldest first.
    pub fn lease(
        &self,
        subscriber: &Subscriber,
        lease: Duration,
        mut reading: Reading,
    ) -> Result<Leased> {
        let (durable, me) = (subscriber.durable, Some(subscriber.id));
        Subscribers::of(self.tx).require(subscriber)?;
        let others = Subscribers::of(self.tx).remove_dead(durable, me)?;
        let due = self.tx.after(lease);

        // The worker stays on a lapsed span, so it can still settle what nobody else has taken.
        self.tx.run(
            "UPDATE spans INDEXED BY spans_by_due SET due = 0 WHERE durable = ? AND due BETWEEN 1 AND ?",
            [durable, self.tx.now],
        )?;
        let due_spans = "SELECT start, stop FROM spans INDEXED BY spans_by_due
                     WHERE durable = ? AND due = 0 ORDER BY stop LIMIT ?";
        for (start, stop) in self.tx.rows(due_spans, [durable, reading.span_limit()])? {
            let reached = Log::of(self.tx).read(start..stop, &mut reading)?;
            if reached == start {
                break;
            }
            self.put_span(durable, start..reached, me, due)?;
            self.tx.run(
                "UPDATE spans SET start = ?1 WHERE durable = ?2 AND stop = ?3 AND stop > ?1",
                [reached, durable, stop],
            )?;
        }

        let fresh = self
            .tx
            .number("SELECT fresh FROM durables WHERE id = ?", [durable])?
            .ok_or(StoreError::Unsubscribed)?;
        let reached =
            Log::of(self.tx).read(fresh..Log::of(self.tx).offsets()?.end, &mut reading)?;
        if reached > fresh {
            self.put_span(durable, fresh..reached, me, due)?;
            self.tx.run(
                "UPDATE durables SET fresh = ? WHERE id = ?",
                [reached, durable],
            )?;
        }

        let idle_for = if reading.budget.is_exhausted() {
            Duration::ZERO
        } else {
            self.idle_time(subscriber, others)?
        };
        let received = Received {
            deliveries: reading.deliveries,
            dropped: Trimmer::of(self.tx).take_unreported_loss(durable)?,
            ..Received::default()
        };
        Ok(Leased { received, idle_for })
    }

    /// Makes due all that a durable with no subscriber has left, so that it comes oldest first.
    pub fn end_delays(&self, durable: i64) -> Result<()> {
        let sql = "UPDATE spans SET due = 0 WHERE durable = ?";
        self.tx.run(sql, [durable]).map(drop)
    }

    fn idle_time(&self, subscriber: &Subscriber, others: usize) -> Result<Duration> {
        let held = "SELECT 1 FROM spans WHERE durable = ? AND worker <> ? LIMIT 1";
        let watching = others > 0
            && self
                .tx
                .number(held, [subscriber.durable, subscriber.id])?
                .is_some();
        let longest = if watching { WATCH_OTHERS } else { LONGEST_IDLE };
        let due = self.tx.number(
            "SELECT min(due) FROM spans WHERE durable = ?",
            [subscriber.durable],
        )?;
        let wait = due.unwrap_or(i64::MAX).saturating_sub(self.tx.now).max(0);
        Ok(longest.min(Duration::from_nanos(wait.cast_unsigned())))
    }

    /// Changes the worker's leases on `runs`, and returns the parts that are no longer its own.
    /// An entry that is already settled is left alone, so a call can be repeated.
    pub fn change(
        &self,
        subscriber: &Subscriber,
        runs: &[Range<i64>],
        change: Change,
    ) -> Result<Vec<Range<i64>>> {
        let (durable, me) = (subscriber.durable, Some(subscriber.id));
        Subscribers::of(self.tx).require(subscriber)?;
        let next = "SELECT start, stop, worker, due FROM spans WHERE durable = ? AND stop > ? ORDER BY stop LIMIT 1";
        let mut lost = Vec::new();
        for run in runs {
            let mut from = run.start;
            while from < run.end
                && let Some((start, stop, holder, due)) = self
                    .tx
                    .row::<(i64, i64, Option<i64>, i64)>(next, [durable, from])?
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
                self.tx.run(
                    "DELETE FROM spans WHERE durable = ? AND stop = ?",
                    [durable, stop],
                )?;
                self.put_span(durable, start..part.start, me, due)?;
                self.put_span(durable, part.end..stop, me, due)?;
                match change {
                    Change::Settle => {}
                    Change::GiveBack(Duration::ZERO) => self.put_span(durable, part, None, 0)?,
                    Change::GiveBack(delay) => {
                        self.put_span(durable, part, None, self.tx.after(delay))?
                    }
                    Change::Renew(lease) => {
                        self.put_span(durable, part, me, self.tx.after(lease))?
                    }
                }
            }
        }
        if matches!(change, Change::GiveBack(_)) {
            self.tx.signal.notify()?;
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
            self.tx.run(
                "REPLACE INTO spans VALUES (?, ?, ?, ?, ?)",
                (durable, span.end, span.start, worker, due),
            )?;
        }
        Ok(())
    }
}
