//! Turns a batch into the bytes that a handler gets.

use std::collections::HashMap;

use crate::unit::object::{self, BodyForm};
use crate::unit::{Answer, Batch, Unit};

/// Room for an object's other fields and its escapes, so that the buffer seldom grows.
const OBJECT_ROOM: usize = 192;

/// One body a line.
pub(super) fn lines(batch: &Batch) -> Result<Vec<u8>, Answer> {
    let mut out = buffer(batch, |unit| unit.body.len() + 1);
    all_fit(batch, |_, unit| {
        let body = unit.body.strip_suffix(b"\n").unwrap_or(&unit.body);
        let body = body.strip_suffix(b"\r").unwrap_or(body);
        // Python and Node end a line at a lone carriage return too.
        if memchr::memchr2(b'\n', b'\r', body).is_some() {
            return Err(
                r#"the body holds a line break, so it needs format = "jsonl", not "lines""#,
            );
        }
        out.extend_from_slice(body);
        out.push(b'\n');
        Ok(())
    })?;
    Ok(out)
}

/// One unit object a line.
pub(super) fn jsonl(batch: &Batch, form: BodyForm) -> Result<Vec<u8>, Answer> {
    let mut out = buffer(batch, object_size);
    all_fit(batch, |index, unit| {
        object::write(&mut out, unit, form, Some(index)).map(|()| out.push(b'\n'))
    })?;
    Ok(out)
}

/// The batch object, as one line.
pub(super) fn batch_object(
    batch: &Batch,
    form: BodyForm,
    wants_results: bool,
) -> Result<Vec<u8>, Answer> {
    let mut out = buffer(batch, object_size);
    object::put(&mut out, r#"{"batch":"#, &batch.number);
    object::put(&mut out, r#","pipeline":"#, &*batch.pipeline);
    if wants_results {
        out.extend_from_slice(br#","results":true"#);
    }
    if !batch.keys.is_empty() {
        object::put(&mut out, r#","order":"#, &first_of_each_key(batch));
    }
    out.extend_from_slice(br#","units":["#);
    all_fit(batch, |index, unit| {
        if index > 0 {
            out.push(b',');
        }
        object::write(&mut out, unit, form, Some(index))
    })?;
    out.extend_from_slice(b"]}\n");
    Ok(out)
}

/// For each unit, the index of the first that has its `order_by` key.
fn first_of_each_key(batch: &Batch) -> Vec<usize> {
    let mut firsts = HashMap::with_capacity(batch.units.len());
    let keys = batch.key_hashes().into_iter().map(|hashes| hashes.order);
    keys.enumerate()
        .map(|(index, key)| key.map_or(index, |key| *firsts.entry(key).or_insert(index)))
        .collect()
}

/// The one unit of a `raw` handler's batch.
pub(super) fn only(batch: &Batch) -> Result<&Unit, Answer> {
    match batch.units.as_slice() {
        [unit] => Ok(unit),
        _ => Err(Answer::failed(
            r#"format = "raw" takes batches of one unit"#,
        )),
    }
}

/// The answer for a `raw` handler's unit that cannot be given to it.
pub(super) fn unfit(reason: impl Into<String>) -> Answer {
    Answer::Unfit(vec![(0, reason.into())])
}

/// Visits every unit, and answers [`Answer::Unfit`] for all that `visit` refuses.
pub(super) fn all_fit<'a, E: ToString>(
    batch: &'a Batch,
    mut visit: impl FnMut(usize, &'a Unit) -> Result<(), E>,
) -> Result<(), Answer> {
    let refusal = |(index, unit)| Some((index, visit(index, unit).err()?.to_string()));
    let unfit: Vec<_> = batch.units.iter().enumerate().filter_map(refusal).collect();
    if unfit.is_empty() {
        Ok(())
    } else {
        Err(Answer::Unfit(unfit))
    }
}

fn buffer(batch: &Batch, size: impl Fn(&Unit) -> usize) -> Vec<u8> {
    Vec::with_capacity(batch.units.iter().map(size).sum())
}

fn object_size(unit: &Unit) -> usize {
    unit.size() + OBJECT_ROOM
}
