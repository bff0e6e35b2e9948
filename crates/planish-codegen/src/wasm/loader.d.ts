export interface Output<Name extends string, Data> {
  /** As in the source model. */
  readonly name: Name;
  /** Outermost first. Where a size is open, an output has the shape that the last run gave it. */
  readonly shape: readonly number[];
  /**
   * The elements in row-major order, in the module's memory: the next run overwrites those of an output.
   * Where a size is open, ask for this again after each run. A `Uint16Array` holds the bits of half floats.
   */
  readonly data: Data;
  /** Where there is one, real value = scale * (stored value - zeroPoint). */
  readonly quantization: { readonly scale: number; readonly zeroPoint: number } | null;
  /** The range of each size. The two are equal on an axis that is fixed. */
  readonly minShape: readonly number[];
  readonly maxShape: readonly number[];
}

export interface Input<Name extends string, Data> extends Output<Name, Data> {
  /** Sets the shape for the runs that follow, which is `maxShape` at first. Returns the new `data`. */
  resize(shape: readonly number[]): Data;
}

export interface LoadOptions {
  /** The default is the fastest that the host can run. */
  variant?: Variant;
  /** Gets one of the model's files, in the place of `fetch` or Node's file system. */
  read?: (url: URL) => Promise<ArrayBuffer | Uint8Array>;
}

/** Loads the model from the files beside this one. Each call gives a model with its own memory and state. */
export function load(options?: LoadOptions): Promise<Model>;

/** After an error about the inputs' sizes or full state, the state is as it was. After another, reset it. */
export class RunError extends Error {
  private constructor();
  readonly code:
    | "CHECK_FAILED"
    | "INDEX_OUT_OF_RANGE"
    | "SIZE_OUT_OF_RANGE"
    | "SIZES_DISAGREE"
    | "GUARD_FAILED"
    | "STATE_FULL";
  /** The node of the source model whose check failed, if one did. */
  readonly node: string | null;
}
