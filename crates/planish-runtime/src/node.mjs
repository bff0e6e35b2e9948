// Answers the requests of node.rs until its input ends.
import { readSync, writeSync } from "node:fs";
import { setFlagsFromString } from "node:v8";

const THREW = 1;
const STATUSES = {
  CHECK_FAILED: 2,
  INDEX_OUT_OF_RANGE: 3,
  SIZE_OUT_OF_RANGE: 4,
  SIZES_DISAGREE: 5,
  GUARD_FAILED: 6,
  STATE_FULL: 7,
};
const BURST_MILLISECONDS = 5;

// Later versions have it by default, as browsers do.
if (Number.parseInt(process.versions.node, 10) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");

function read(length) {
  const bytes = Buffer.alloc(length);
  for (let done = 0; done < length; ) {
    const count = readSync(0, bytes, done, length - done);
    if (count === 0) process.exit(0);
    done += count;
  }
  return bytes;
}

function write(bytes) {
  for (let done = 0; done < bytes.length; ) done += writeSync(1, bytes, done);
}

const readWord = () => read(4).readUInt32LE();
const readBytes = () => read(readWord());
const readList = (readOne) => Array.from({ length: readWord() }, readOne);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const words = (...numbers) => bytesOf(Uint32Array.from(numbers));
const counted = (bytes) => [words(bytes.length), bytes];

let script, model;

// Each reads all of its arguments before anything can fail, and returns the pieces of its reply.
const HANDLERS = [
  async function load() {
    const variant = String(readBytes()) || undefined;
    // The engine's quick first compiler makes slow code, and in Node 20 a wrong relaxed dot product.
    setFlagsFromString(variant === "wasm-simd" ? "--liftoff" : "--no-liftoff");
    const files = new Map(readList(() => [String(readBytes()), readBytes()]));
    const [, code] = [...files].find(([name]) => name.endsWith(".js"));
    // The files are in no folder, and a `data:` address has no neighbours.
    const placed = String(code).replaceAll(", import.meta.url)", ', "file:///")');
    script = await import(`data:text/javascript,${encodeURIComponent(placed)}`);
    model = await script.load({ variant, read: async (url) => files.get(decodeURIComponent(url.pathname.slice(1))) });
    return counted(Buffer.from(model.variant));
  },
  function reset() {
    model.reset();
  },
  function rewind() {
    model.rewind(readWord());
  },
  function fill() {
    const [port] = [...model.inputs, ...model.outputs];
    new Uint8Array(port.data.buffer).fill(readWord(), readWord(), readWord());
  },
  function run() {
    const given = model.inputs.map((input) => ({ input, shape: readList(readWord), bytes: readBytes() }));
    try {
      for (const { input, shape, bytes } of given) bytesOf(input.resize(shape)).set(bytes);
    } catch {
      throw new script.RunError(STATUSES.SIZE_OUT_OF_RANGE);
    }
    model.run();
    const encode = ({ shape, data }) => [words(shape.length, ...shape), ...counted(bytesOf(data))];
    return [words(model.outputs.length), ...model.outputs.flatMap(encode)];
  },
  function time() {
    const [resets, start] = [readWord(), performance.now()];
    let runs = 0;
    for (; runs === 0 || performance.now() < start + BURST_MILLISECONDS; runs++) {
      if (resets) model.reset();
      model.run();
    }
    return [bytesOf(Float64Array.of((1000 * (performance.now() - start)) / runs))];
  },
];

for (;;) {
  let reply;
  try {
    reply = [words(0), ...((await HANDLERS[readWord()]()) ?? [])];
  } catch (error) {
    const [status, text] = error.name === "RunError" ? [STATUSES[error.code], error.node ?? ""] : [THREW, error.message];
    reply = [words(status), ...counted(Buffer.from(text))];
  }
  reply.forEach(write);
}
