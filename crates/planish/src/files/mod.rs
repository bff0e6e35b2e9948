//! Models as files: read, written, and read back.

pub(crate) mod checksum;
mod export;
mod foreign;
pub(crate) mod load;
mod losses;
pub(crate) mod onnx;
mod readers;
mod tflite;

/// A protobuf or a flatbuffer holds 2 GiB. This leaves room for a graph and padding beside so many bytes of weights.
pub(crate) const MAX_FILE_BYTES: usize = (1 << 31) - (1 << 24);
