/** A device with the adapter's largest limits, and its `shader-f16`, `subgroups` and `float32-filterable` if it has them. */
export function requestDevice(options?: GPURequestAdapterOptions): Promise<GPUDevice>;

export type Counts = number | readonly [x: number, y?: number, z?: number];

/** At least this many threads, in whole workgroups; or exactly this many workgroups. */
export type Grid = Counts | { readonly groups: Counts };

/** Elements of type `T` on a device. They are read as an `A`. */
export interface ShaderBuffer<T, A = T[]> {
  readonly buffer: GPUBuffer;
  readonly length: number;
  /** Replaces every element. */
  write(values: ArrayLike<T>): void;
  /** A copy of every element, once all submitted work has finished. */
  read(): Promise<A>;
  /** The same memory as plain floats, with any padding. Every scalar of `T` must be a `float`. */
  asFloats(): ShaderBuffer<number, Float32Array>;
  destroy(): void;
}

/** A row of `weights` for each output, and a bias for each. */
export interface LayerValues {
  weights: ArrayLike<number>;
  biases: ArrayLike<number>;
}

/** A `GpuMlpWeights`. */
export interface Layer {
  readonly buffer: GPUBuffer;
  readonly length: number;
  write(values: LayerValues): void;
  /** A copy of them, once all submitted work has finished. */
  readLayer(): Promise<{ weights: Float32Array; biases: Float32Array }>;
  destroy(): void;
}

/** A buffer of your own, laid out as the reflection says: all of it, or its first `length` elements. */
export type RawBuffer = GPUBuffer | { readonly buffer: GPUBuffer; readonly length: number; write?: undefined };

export type BufferArgument<T, A = T[]> = ShaderBuffer<T, A> | RawBuffer;

/** A `GpuSampler`. It clamps to the edge unless `address` says otherwise. */
export interface GpuSampler {
  filter: "nearest" | "linear";
  address?: "clamp-to-edge" | "repeat" | "mirror-repeat";
}

/** A `GpuStorageTexture`: a buffer with rows of texels from the top. */
export interface GpuStorageTexture<Texels> {
  readonly texels: Texels;
  readonly width: number;
  readonly height: number;
}

export interface Shader<Arguments extends unknown[], Buffers> {
  /** Submits one dispatch at once. The promise is broken if an argument is wrong or WebGPU refuses it. */
  (device: GPUDevice, grid: Grid, ...args: Arguments): Promise<void>;
  /** Records one dispatch. Values are copied now. */
  encode(device: GPUDevice, encoder: GPUCommandEncoder | GPUComputePassEncoder, grid: Grid, ...args: Arguments): void;
  /** Compiles its pipelines ahead of their first use. */
  prepare(device: GPUDevice): Promise<void>;
  /** For each buffer among the arguments, a function that makes a buffer of its type: from values, or of so many zeros. */
  readonly buffers: Buffers;
  /** What its JSON file holds. */
  readonly reflection: Readonly<Record<string, unknown>>;
}
