//! Decoding a model's inputs from a stream.

use super::in_place::{restored, stand_in};
use super::messages::{Messages, cut_short};
use super::{Stream, damaged};
use crate::messages::columns::input_places;
use crate::refusal::{Refusal, grouped};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryViewArray, DictionaryArray, UInt64Array, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{Endianness, MetadataVersion};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use calm_core::Predictor;
use calm_core::errors::quoted;
use calm_core::input::arrow::{ArrowColumn, check_field};
use std::collections::HashMap;
use std::sync::Arc;

/// How many times over a column's views may repeat the stream's bytes.
const MOST_SHARING: usize = 64;

impl Stream {
    /// The model's inputs, in its order. Other columns and their dictionaries are never looked at.
    pub fn read(&self, predictor: &Predictor, width: usize) -> Result<Vec<ArrowColumn>, Refusal> {
        self.read_named(predictor.input_names(), |sent| input_places(predictor, sent, width))
    }

    /// The columns `wanted`, whose places `find` gives among those that were sent.
    pub fn read_named(
        &self,
        wanted: &[String],
        find: impl FnOnce(&[&str]) -> Result<Vec<usize>, Refusal>,
    ) -> Result<Vec<ArrowColumn>, Refusal> {
        let mut messages = Messages(&self.bytes);
        let header = messages.take()?.and_then(|(message, _)| message.header_as_schema());
        let header = header.ok_or_else(|| damaged("it does not start with a schema"))?;
        if header.endianness() != Endianness::Little {
            return Err(Refusal::invalid("the Arrow stream is not little-endian"));
        }
        let mut fields = try_fb_to_schema(header).map_err(damaged)?.fields.to_vec();
        let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        let places = find(&names)?;
        let encoded = header.fields().ok_or_else(cut_short)?;
        let dictionary_id = |&place: &usize| encoded.get(place).dictionary().map(|d| d.id());
        let dictionary_ids: Vec<_> = places.iter().map(dictionary_id).collect();
        let mut inputs = Vec::with_capacity(places.len());
        for (&place, name) in places.iter().zip(wanted) {
            let field = Arc::make_mut(&mut fields[place]);
            make_readable(field, name)?;
            inputs.push(field.clone());
            // Several record batches are copied together anyway.
            if let Some(kind) = stand_in(field.data_type()).filter(|_| self.record_batches == 1) {
                field.set_data_type(kind);
            }
        }
        let (inputs, schema) = (Schema::new(inputs), Arc::new(Schema::new(fields)));
        let is_whole = places.iter().copied().eq(0..schema.fields.len());
        let projection = (!is_whole).then_some(&places[..]);

        let (mut dictionaries, mut chunks) = (HashMap::new(), vec![Vec::new(); places.len()]);
        let version = &MetadataVersion::V5;
        while let Some((message, body)) = messages.take()? {
            let body = &Buffer::from(self.bytes.slice_ref(body));
            if let Some(entries) = message.header_as_dictionary_batch() {
                if dictionary_ids.contains(&Some(entries.id())) {
                    read_dictionary(body, entries, &inputs, &mut dictionaries, version)
                        .map_err(damaged)?;
                }
                continue;
            }
            let batch = message.header_as_record_batch();
            let batch = batch.ok_or_else(|| damaged("it has a second schema"))?;
            let batch =
                read_record_batch(body, batch, schema.clone(), &dictionaries, projection, version)
                    .map_err(damaged)?;
            for (index, column) in batch.columns().iter().enumerate() {
                let kind = inputs.field(index).data_type();
                let dictionary = dictionary_ids[index].and_then(|id| dictionaries.get(&id));
                chunks[index].push(if column.data_type() == kind {
                    column.to_data()
                } else {
                    restored(column, kind, dictionary).map_err(damaged)?
                });
            }
        }
        self.columns(chunks, wanted)
    }

    /// Each input, from its chunk in each record batch.
    fn columns(
        &self,
        chunks: Vec<Vec<ArrayData>>,
        names: &[String],
    ) -> Result<Vec<ArrowColumn>, Refusal> {
        let (mut viewed, limit) = (0, self.most_viewed_bytes);
        let column = |(mut chunks, name): (Vec<ArrayData>, &String)| {
            viewed += self.viewed_bytes(&chunks, name)?;
            if viewed > limit {
                return Err(Refusal::too_large("the decoded batch", viewed, limit, "bytes"));
            }
            let data = match chunks.len() {
                0 => ArrayData::new_empty(&DataType::Float64),
                1 => chunks.remove(0),
                _ => joined(chunks, self.rows).map_err(damaged)?,
            };
            Ok(ArrowColumn::new(data, name)?)
        };
        chunks.into_iter().zip(names).map(column).collect()
    }

    /// Views may all point at the same bytes, so that copying their text would take hours.
    fn viewed_bytes(&self, chunks: &[ArrayData], name: &str) -> Result<usize, Refusal> {
        let viewed = chunks
            .iter()
            .map(|chunk| chunk.child_data().first().unwrap_or(chunk))
            .filter(|values| *values.data_type() == DataType::BinaryView)
            .map(|views| BinaryViewArray::from(views.clone()))
            .map(|views| views.lengths().map(|length| length as usize).sum::<usize>())
            .sum();
        if viewed > self.decoded_bytes.saturating_mul(MOST_SHARING) {
            let (name, viewed, size) = (quoted(name), grouped(viewed), grouped(self.decoded_bytes));
            return Err(Refusal::invalid(format!(
                "{name} views {viewed} bytes of text in only {size}"
            )));
        }
        Ok(viewed)
    }
}

/// Names a field as the input that it is, and refuses a type that the predictor cannot read.
fn make_readable(field: &mut Field, name: &str) -> Result<(), Refusal> {
    if field.name() != name {
        field.set_name(name);
    }
    check_field(field)?;
    let values = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    if values.is_nested() || matches!(values, DataType::RunEndEncoded(..)) {
        // SAFETY: `ArrowColumn` takes data that is not validated, and refuses this by its type.
        let nothing = unsafe { ArrayData::builder(values.clone()).build_unchecked() };
        ArrowColumn::new(nothing, name)?;
    }
    // Writers do not hold a column to its field's word on nulls.
    field.set_nullable(true);
    // arrow-rs would check the UTF-8 of each view, before we could add up their lengths.
    match field.data_type() {
        DataType::Utf8View => field.set_data_type(DataType::BinaryView),
        DataType::Dictionary(keys, values) if **values == DataType::Utf8View => {
            field.set_data_type(DataType::Dictionary(keys.clone(), DataType::BinaryView.into()));
        }
        _ => {}
    }
    Ok(())
}

/// One column of several record batches.
fn joined(chunks: Vec<ArrayData>, rows: usize) -> Result<ArrayData, ArrowError> {
    let parts = chunks.into_iter().map(with_wide_keys).collect::<Result<Vec<_>, _>>()?;
    let mut whole = MutableArrayData::try_new(parts.iter().collect(), false, rows)?;
    for (index, part) in parts.iter().enumerate() {
        whole.try_extend(index, 0, part.len())?;
    }
    Ok(whole.freeze())
}

/// Dictionaries that differ are put end to end, which narrow keys could not index.
fn with_wide_keys(chunk: ArrayData) -> Result<ArrayData, ArrowError> {
    let chunk = make_array(chunk);
    let Some(coded) = chunk.as_any_dictionary_opt() else { return Ok(chunk.to_data()) };
    let keys = if coded.values().is_empty() {
        vec![0; chunk.len()]
    } else {
        coded.normalized_keys().into_iter().map(|key| key as u64).collect()
    };
    let keys = UInt64Array::try_new(keys.into(), chunk.nulls().cloned())?;
    Ok(DictionaryArray::try_new(keys, coded.values().clone())?.into_data())
}
