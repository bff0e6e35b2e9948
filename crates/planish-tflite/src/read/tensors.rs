//! The tensors of a subgraph: names, types and constant data.

use bytes::Bytes;
use planish_ir::{DType, Elem, Quant, Tensor};

use super::{entry, product, size, sparse};
use crate::codes::{BLOCKWISE, COMPLEX, INT4, dtype_code};
use crate::error::{Result, fault};
use crate::flat::{self, Table};
use crate::schema::{blockwise, buffer, model, quantization, subgraph, tensor};

pub struct Tensors<'f> {
    file: &'f Bytes,
    tensors: Vec<Table<'f>>,
    buffers: Vec<Table<'f>>,
}

impl<'f> Tensors<'f> {
    pub fn new(file: &'f Bytes, model: Table<'f>, subgraph: Table<'f>) -> Result<Self> {
        Ok(Self { file, tensors: subgraph.tables(subgraph::TENSORS)?, buffers: model.tables(model::BUFFERS)? })
    }

    pub fn count(&self) -> usize {
        self.tensors.len()
    }

    fn table(&self, index: i32) -> Result<&Table<'f>> {
        entry(&self.tensors, index.into(), "tensor")
    }

    pub fn name(&self, index: i32) -> Result<String> {
        let name = self.table(index)?.string(tensor::NAME)?;
        Ok(if name.is_empty() { format!("tensor_{index}") } else { name })
    }

    fn refuse<T>(&self, index: i32, reason: impl std::fmt::Display) -> Result<T> {
        Err(fault!("tensor `{}` {reason}", self.name(index)?))
    }

    fn dtype(&self, index: i32) -> Result<DType> {
        let code = self.table(index)?.get(tensor::TYPE)?;
        match DType::ALL.into_iter().find(|&dtype| dtype_code(dtype) == code) {
            Some(dtype) => Ok(dtype),
            // That of each part.
            None if code == COMPLEX => Ok(DType::F32),
            None if code == INT4 && self.table(index)?.get(tensor::BUFFER)? != 0 => Ok(DType::I4),
            None => self.refuse(index, format!("has element type {code}, which planish does not support")),
        }
    }

    pub fn is_complex(&self, index: i32) -> Result<bool> {
        Ok(self.table(index)?.get(tensor::TYPE)? == COMPLEX)
    }

    pub fn require_real(&self, index: i32) -> Result<()> {
        let reason = "is complex, which planish does not support here; take its real and imaginary parts";
        if self.is_complex(index)? { self.refuse(index, reason) } else { Ok(()) }
    }

    /// The stored parts of a complex constant.
    pub fn complex_data(&self, index: i32) -> Result<Vec<f32>> {
        let bytes = buffer_bytes(self.file, &self.buffers, self.table(index)?.get(tensor::BUFFER)?)?;
        if !self.is_complex(index)? || bytes.is_empty() {
            return self.refuse(index, "must be complex, and a constant or computed before its use");
        }
        Ok(bytes.as_chunks().0.iter().map(|&part| f32::from_le_bytes(part)).collect())
    }

    pub fn dims(&self, index: i32) -> Result<Vec<usize>> {
        let stated: Vec<i32> = self.table(index)?.scalars(tensor::SHAPE)?;
        match stated.iter().map(|&size| size.try_into()).collect() {
            Ok(dims) => Ok(dims),
            Err(_) => self.refuse(index, format!("has a negative size in shape {stated:?}")),
        }
    }

    pub fn is_variable(&self, index: i32) -> Result<bool> {
        Ok(self.table(index)?.get(tensor::IS_VARIABLE)? != 0)
    }

    /// The axes that a caller may resize.
    pub fn open_axes(&self, index: i32) -> Result<Vec<usize>> {
        let signature: Vec<i32> = self.table(index)?.scalars(tensor::SHAPE_SIGNATURE)?;
        Ok((0..signature.len()).filter(|&axis| signature[axis] < 0).collect())
    }

    /// The size of a block and the scale of each, for a constant that is quantized in blocks along its last axis.
    pub fn block_scales(&self, index: i32) -> Result<Option<(usize, Tensor)>> {
        let table = self.table(index)?.table(tensor::QUANTIZATION)?;
        if table.get(quantization::DETAILS_TYPE)? != BLOCKWISE {
            return Ok(None);
        }
        let details = table.table(quantization::DETAILS)?;
        if details.get(blockwise::ZERO_POINTS)? > 0 || !details.bytes(blockwise::SHAPE)?.is_empty() {
            return self
                .refuse(index, "has blocks with zero points or of several axes, which planish does not support");
        }
        Ok(Some((size(details.get(blockwise::SIZE)?)?, self.data(details.get(blockwise::SCALES)?)?)))
    }

    pub fn elem(&self, index: i32) -> Result<Elem> {
        let (dtype, table) = (self.dtype(index)?, self.table(index)?.table(tensor::QUANTIZATION)?);
        if table.has(quantization::DETAILS) {
            return self.refuse(index, "is quantized in a way that planish does not support");
        }
        let scales: Vec<f32> = table.scalars(quantization::SCALES)?;
        // Converters leave scales on float tensors, and a scale of 0 on plain integers.
        if !dtype.is_integer() || scales.is_empty() || scales == [0.0] {
            return Ok(dtype.into());
        }
        let zero_points = table.scalars::<i64>(quantization::ZERO_POINTS)?.into_iter().map(i32::try_from).collect();
        let (Ok::<Vec<_>, _>(zero_points), Ok(axis)) = (zero_points, table.get(quantization::AXIS)?.try_into()) else {
            return self.refuse(index, "has a zero point or an axis of quantization that is out of range");
        };
        let quant = match (&scales[..], &zero_points[..]) {
            (&[scale], &[zero_point]) => Quant::per_tensor(scale, zero_point),
            (_, &[shared]) => Quant::per_axis(axis, scales.clone(), vec![shared; scales.len()]),
            _ => Quant::per_axis(axis, scales, zero_points),
        };
        match quant {
            Ok(quant) => Ok(Elem::quantized(dtype, quant)),
            Err(error) => self.refuse(index, format!("is wrongly quantized: {error}")),
        }
    }

    /// The stored values of a constant, dense and at least a byte each.
    pub fn data(&self, index: i32) -> Result<Tensor> {
        let table = self.table(index)?;
        if table.get(tensor::EXTERNAL_BUFFER)? != 0 {
            return self.refuse(index, "is stored in another file, which planish does not support");
        }
        let mut bytes = buffer_bytes(self.file, &self.buffers, table.get(tensor::BUFFER)?)?;
        let (dtype, dims) = (self.dtype(index)?, self.dims(index)?);
        if table.get(tensor::TYPE)? == INT4 {
            bytes = planish_ir::unpack_nibbles(&bytes, product(&dims));
        }
        if table.has(tensor::SPARSITY) {
            let Some(dense) = sparse::densify(table.table(tensor::SPARSITY)?, &dims, dtype.size(), &bytes) else {
                return self.refuse(index, "is sparse, and its indexes do not fit its shape or its data");
            };
            bytes = dense.into();
        }
        if bytes.is_empty() && !dims.contains(&0) {
            return self.refuse(index, "must be a constant or be computed before its use");
        }
        Tensor::from_bytes(dtype, dims, bytes).or_else(|error| self.refuse(index, format!("is damaged: {error}")))
    }
}

pub fn buffer_bytes(file: &Bytes, buffers: &[Table], index: u32) -> Result<Bytes> {
    let buffer = entry(buffers, index.into(), "buffer")?;
    // Large models keep their data after the flatbuffer; offsets 0 and 1 are placeholders.
    Ok(file.slice_ref(match buffer.get(buffer::OFFSET)? {
        0 | 1 => buffer.bytes(buffer::DATA)?,
        offset => flat::slice(file, offset as usize, buffer.get(buffer::SIZE)? as usize)?,
    }))
}
