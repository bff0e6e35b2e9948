// Why a run may fail, by the status that it returns.
const FAILURES = {
  2: ["CHECK_FAILED", "a check in the model failed, as when a list outgrows its room"],
  3: ["INDEX_OUT_OF_RANGE", "an index, such as a token's id, is outside its table"],
  4: ["SIZE_OUT_OF_RANGE", "a size is outside the range that it was compiled for"],
  5: ["SIZES_DISAGREE", "two sizes that must be equal are not"],
  6: ["GUARD_FAILED", "the sizes are in range, but some layer cannot take them"],
  7: ["STATE_FULL", "the state is full; reset it"],
};

export class RunError extends Error {
  constructor(status) {
    const [code, reason] = FAILURES[status % 2 ** MODEL.statusBits];
    const node = MODEL.checkedNodes[(status >> MODEL.statusBits) - 1] ?? null;
    super(`${MODEL.name}: ${reason}${node === null ? "" : `, in node ${JSON.stringify(node)}`}`);
    this.name = "RunError";
    this.code = code;
    this.node = node;
  }
}

export async function load({ variant: wanted, read = readFile } = {}) {
  const variant = chooseVariant(wanted);
  const [{ instance }, weights] = await Promise.all([
    readOwn(variant.url, read).then((code) => WebAssembly.instantiate(code)),
    readOwn(MODEL.weights.url, read),
  ]);
  new Uint8Array(instance.exports.memory.buffer).set(weights, MODEL.weights.at);
  instance.exports.unpack();
  instance.exports.reset();
  return createModel(variant.name, instance.exports);
}

function chooseVariant(wanted) {
  const candidates = MODEL.variants.filter(({ name }) => wanted === undefined || name === wanted);
  if (candidates.length === 0) throw new Error(`${MODEL.name} has no variant ${JSON.stringify(wanted)}`);
  const variant = candidates.find(({ probe }) => passes(new Uint8Array(probe)));
  if (!variant) throw new Error(`${MODEL.name} needs ${candidates.at(-1).name}, which this host cannot run`);
  return variant;
}

function passes(probe) {
  return WebAssembly.validate(probe) && new WebAssembly.Instance(new WebAssembly.Module(probe)).exports.fits() === 1;
}

async function readFile(url) {
  // Node cannot fetch a file. An `import` of its module here would trouble bundlers.
  if (url.protocol === "file:" && globalThis.process?.getBuiltinModule) {
    return globalThis.process.getBuiltinModule("node:fs/promises").readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: status ${response.status}`);
  return response.arrayBuffer();
}

// A cache may hold the file of an earlier build, which would give wrong results. Each file ends in its build's checksum.
async function readOwn(url, read) {
  const contents = await read(url);
  const bytes = contents instanceof Uint8Array ? contents : new Uint8Array(contents);
  const checksum = bytes.subarray(-4).reduceRight((sum, byte) => sum * 256 + byte, 0);
  if (checksum !== MODEL.checksum) throw new Error(`${url} is cut short, or was not written with ${MODEL.name}.js`);
  return bytes;
}

function createModel(variant, { memory: { buffer }, run, reset }) {
  const inputs = MODEL.inputs.map((facts) => new Tensor(facts, buffer));
  const outputs = MODEL.outputs.map((facts) => new Tensor(facts, buffer));
  return Object.freeze({
    variant,
    inputs: Object.freeze(inputs.map((input) => input.port({ resize: (shape) => input.resize(shape) }))),
    outputs: Object.freeze(outputs.map((output) => output.port())),
    run() {
      const status = run();
      if (status !== 0) throw new RunError(status);
      if (MODEL.isOpen) for (const output of outputs) output.readShape();
    },
    reset() {
      reset();
    },
    ...(MODEL.stateLengthAt === null ? {} : rewinding(new BigInt64Array(buffer, MODEL.stateLengthAt, 1))),
  });
}

function rewinding(stored) {
  return {
    stateLength: () => Number(stored[0]),
    rewind(length) {
      if (!isBetween(0, length, stored[0])) throw new RangeError(`cannot rewind to ${length}: the state has ${stored[0]}`);
      stored[0] = BigInt(length);
    },
  };
}

function isBetween(least, size, most) {
  return Number.isInteger(size) && least <= size && size <= most;
}

// An input or output. It has room for its largest shape, and is dense at its current one.
class Tensor {
  constructor(facts, buffer) {
    this.facts = facts;
    this.buffer = buffer;
    this.storedShape = new BigInt64Array(buffer, facts.shapeAt, facts.maxShape.length);
    this.resize(facts.maxShape);
  }

  resize(shape) {
    const { name, minShape, maxShape } = this.facts;
    const fits = (size, axis) => isBetween(minShape[axis], size, maxShape[axis]);
    if (shape.length !== maxShape.length || !shape.every(fits)) {
      const ranges = maxShape.map((most, axis) => (minShape[axis] === most ? most : `${minShape[axis]}..${most}`));
      throw new RangeError(`input ${JSON.stringify(name)} takes the shape [${ranges}], not [${shape}]`);
    }
    this.storedShape.set(Array.from(shape, BigInt));
    this.readShape();
    return this.data;
  }

  readShape() {
    this.shape = Object.freeze(Array.from(this.storedShape, Number));
    const elements = this.shape.reduce((count, size) => count * size, 1);
    this.data = new this.facts.Type(this.buffer, this.facts.dataAt, elements);
  }

  // What the caller sees. Assigning to `data` would not reach the model, so it is an error.
  port(methods) {
    const { name, quantization, minShape, maxShape } = this.facts;
    const fixed = { name, quantization, minShape: Object.freeze(minShape), maxShape: Object.freeze(maxShape) };
    const current = (field) => ({ enumerable: true, get: () => this[field] });
    const port = Object.defineProperties({ ...fixed, ...methods }, { shape: current("shape"), data: current("data") });
    return Object.freeze(port);
  }
}
