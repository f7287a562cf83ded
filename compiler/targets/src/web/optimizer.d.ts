interface OptimizerSettings$ {
  weightDecay?: number;
  /** Scales all of a step's gradients down together until their norm is at most this. */
  clipNorm?: number;
  /** Clamps each gradient. */
  clipValue?: number;
  /** Multiplies the rate of step `k` by `schedule[k]`, and of all later steps by the last. */
  schedule?: ArrayLike<number>;
}

/** Dream's `GpuOptimizer`, on the same shaders. A step whose gradients are not finite is skipped. */
declare class GpuOptimizer$ {
  private constructor();
  /** Steps as PyTorch's `AdamW`, which without decay is `Adam`. */
  static adam(
    device: GPUDevice,
    settings?: OptimizerSettings$ & { rate?: number; beta1?: number; beta2?: number; epsilon?: number },
  ): GpuOptimizer$;
  /** Steps as PyTorch's `SGD`. */
  static sgd(device: GPUDevice, settings: OptimizerSettings$ & { rate: number; momentum?: number }): GpuOptimizer$;
  /** The learning rate of the steps that are recorded from now on. */
  rate: number;
  /** Trains the floats of a buffer, and gives a zeroed one for their gradients. `fieldRates` is one element, whose floats multiply the rate. */
  add<T, A>(values: ShaderBuffer<T, A>, settings?: { rateScale?: number; fieldRates?: T }): ShaderBuffer<T, A>;
  /** Trains a layer, and gives the two buffers of its `GpuMlpGradients`. */
  add(layer: Layer, settings?: { rateScale?: number }): Record<"weights" | "biases", ShaderBuffer<number, Float32Array>>;
  /** Records a step, which also clears the gradients. It throws if earlier steps kept being skipped. */
  encode(encoder: GPUCommandEncoder | GPUComputePassEncoder): void;
  /** Submits a step at once. */
  step(): Promise<void>;
  /** How many steps have run and were not skipped. */
  steps(): Promise<number>;
  skipped(): Promise<number>;
  /** Destroys its state, and the gradients that `add` gave. */
  destroy(): void;
}
