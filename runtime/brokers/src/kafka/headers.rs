//! Reads a record's headers.

use std::ffi::CStr;
use std::{ptr, slice};

use bytes::Bytes;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

/// Copies the headers of a record. Bytes of a name that are not UTF-8 are replaced.
///
/// A broker stores such a name, and rdkafka's own readers panic on it, which would end every tenant's triggers.
#[expect(unsafe_code, reason = "rdkafka has no safe way to read a name that is not UTF-8")]
pub fn read(record: &BorrowedMessage<'_>) -> Vec<(String, Bytes)> {
    let mut headers = Vec::new();
    let mut list = ptr::null_mut();
    // SAFETY: the record is alive. It owns the list, which is not kept beyond this function.
    if unsafe { rd_kafka_message_headers(record.ptr(), &mut list) } != NO_ERROR {
        return headers;
    }
    let mut name = ptr::null();
    let mut value = ptr::null();
    let mut size = 0;
    // SAFETY: the list is valid, and an index past its end gives an error.
    while unsafe { rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size) } == NO_ERROR {
        // SAFETY: librdkafka ends each name with a zero byte.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
        if value.is_null() {
            headers.push((name, Bytes::new()));
        } else {
            // SAFETY: a value that is not null has `size` bytes.
            headers.push((name, Bytes::copy_from_slice(unsafe { slice::from_raw_parts(value.cast(), size) })));
        }
    }
    headers
}
