//! TensorFlow's messages, with only the fields that planish uses. Tensor data stays in the file's bytes.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

#[derive(PartialEq, Message)]
pub(crate) struct SavedModel {
    #[prost(message, repeated, tag = "2")]
    pub meta_graphs: Vec<MetaGraph>,
}

#[derive(PartialEq, Message)]
pub(crate) struct MetaGraph {
    #[prost(message, optional, tag = "1")]
    pub info: Option<MetaInfo>,
    #[prost(message, optional, tag = "2")]
    pub graph: Option<GraphDef>,
    #[prost(message, optional, tag = "3")]
    pub saver: Option<Saver>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub signatures: BTreeMap<String, Signature>,
}

#[derive(PartialEq, Message)]
pub(crate) struct MetaInfo {
    #[prost(string, repeated, tag = "4")]
    pub tags: Vec<String>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Saver {
    #[prost(string, tag = "3")]
    pub restore_op: String,
}

#[derive(PartialEq, Message)]
pub(crate) struct Signature {
    #[prost(btree_map = "string, message", tag = "1")]
    pub inputs: BTreeMap<String, TensorInfo>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub outputs: BTreeMap<String, TensorInfo>,
}

#[derive(PartialEq, Message)]
pub(crate) struct TensorInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<ShapeProto>,
}

#[derive(PartialEq, Message)]
pub(crate) struct GraphDef {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeDef>,
    #[prost(message, optional, tag = "2")]
    pub library: Option<FunctionLibrary>,
}

#[derive(PartialEq, Message)]
pub(crate) struct FunctionLibrary {
    #[prost(message, repeated, tag = "1")]
    pub functions: Vec<FunctionDef>,
}

#[derive(PartialEq, Message)]
pub(crate) struct FunctionDef {
    #[prost(message, optional, tag = "1")]
    pub signature: Option<OpDef>,
    #[prost(message, repeated, tag = "3")]
    pub nodes: Vec<NodeDef>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub returns: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub effects: BTreeMap<String, String>,
}

#[derive(PartialEq, Message)]
pub(crate) struct OpDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub inputs: Vec<NameOnly>,
    #[prost(message, repeated, tag = "3")]
    pub outputs: Vec<NameOnly>,
}

/// An argument of a function, or a reference to a function.
#[derive(PartialEq, Message)]
pub(crate) struct NameOnly {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(PartialEq, Message)]
pub(crate) struct NodeDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    pub inputs: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub attributes: BTreeMap<String, Attribute>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Attribute {
    #[prost(message, optional, tag = "1")]
    pub list: Option<AttributeList>,
    #[prost(bytes = "bytes", tag = "2")]
    pub text: Bytes,
    #[prost(int64, tag = "3")]
    pub int: i64,
    #[prost(float, tag = "4")]
    pub float: f32,
    #[prost(bool, tag = "5")]
    pub flag: bool,
    #[prost(int32, tag = "6")]
    pub dtype: i32,
    #[prost(message, optional, tag = "7")]
    pub shape: Option<ShapeProto>,
    #[prost(message, optional, boxed, tag = "8")]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, tag = "10")]
    pub function: Option<NameOnly>,
}

#[derive(PartialEq, Message)]
pub(crate) struct AttributeList {
    #[prost(int64, repeated, tag = "3")]
    pub ints: Vec<i64>,
    #[prost(message, repeated, tag = "7")]
    pub shapes: Vec<ShapeProto>,
    #[prost(message, repeated, tag = "9")]
    pub functions: Vec<NameOnly>,
}

#[derive(PartialEq, Message)]
pub(crate) struct ShapeProto {
    #[prost(message, repeated, tag = "2")]
    pub dims: Vec<Dimension>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

/// A size of -1 is unknown.
#[derive(PartialEq, Message)]
pub(crate) struct Dimension {
    #[prost(int64, tag = "1")]
    pub size: i64,
}

#[derive(PartialEq, Message)]
pub(crate) struct TensorProto {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeProto>,
    #[prost(bytes = "bytes", tag = "4")]
    pub content: Bytes,
    #[prost(float, repeated, tag = "5")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub ints: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub strings: Vec<Bytes>,
    #[prost(float, repeated, tag = "9")]
    pub complex_floats: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    pub longs: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub flags: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    pub complex_doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "13")]
    pub halves: Vec<i32>,
}

#[derive(PartialEq, Message)]
pub(crate) struct BundleHeader {
    #[prost(int32, tag = "1")]
    pub shards: i32,
    #[prost(int32, tag = "2")]
    pub endianness: i32,
}

#[derive(PartialEq, Message)]
pub(crate) struct BundleEntry {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeProto>,
    #[prost(uint32, tag = "3")]
    pub shard: u32,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(fixed32, tag = "6")]
    pub checksum: u32,
    /// If there are any, the data is in the entries of these.
    #[prost(message, repeated, tag = "7")]
    pub slices: Vec<SliceProto>,
}

#[derive(PartialEq, Message)]
pub(crate) struct SliceProto {
    #[prost(message, repeated, tag = "1")]
    pub extents: Vec<ExtentProto>,
}

#[derive(PartialEq, Message)]
pub(crate) struct ExtentProto {
    #[prost(int64, tag = "1")]
    pub start: i64,
    /// Absent for the whole axis.
    #[prost(int64, optional, tag = "2")]
    pub length: Option<i64>,
}
