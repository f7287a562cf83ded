const LARGEST_FLOAT = 3.4028234663852886e38;
/** One thread adds up the threads' sums of squares, so there must not be too many. */
const MOST_SQUARING_THREADS = 2048;
const STEPS_BETWEEN_LOOKS = 32;

function setting(name, value, least = 0, limit = LARGEST_FLOAT) {
  if (typeof value === "number" && value >= least && value < limit) return value;
  throw new RangeError(`an optimizer's ${name} must be at least ${least} and ${limit > 1 ? "finite" : `below ${limit}`}, not ${value}`);
}

/** A misspelt setting would otherwise train with the default. */
function refuseOthers(others) {
  for (const name of Object.keys(others)) throw new TypeError(`an optimizer has no setting ${name}`);
}

/** A layout as its memory is, with no union or sampler in it. */
const plain = (layout) => JSON.parse(JSON.stringify(layout, (key, value) => (key === "variants" || key === "sampler" ? undefined : value)));

/** The factor of the rate for each word of an element, or -1 if that is no `float`. Empty if all are 1. */
function wordScales({ name, stride, element }, fieldRates) {
  const [scales, rates] = [new Array(Math.ceil(stride / 4)).fill(1), new Map()];
  if (fieldRates !== undefined) eachScalar(element, fieldRates, "fieldRates", 0, (_, offset, _type, rate) => rates.set(offset, rate));
  assemble(plain(element), name, 0, (path, offset, type) => {
    if (type === "f16" || type === "f64") throw new TypeError(`an optimizer cannot train ${path}, which is of type ${type}`);
    scales[offset / 4] = type === "f32" ? setting("fieldRates", rates.get(offset) ?? 1) : -1;
  });
  return scales.every((scale) => scale === 1) ? [] : scales;
}

/** The class of optimizers, from those of their shaders that the program reaches. All arithmetic is the shaders'. */
function optimizers(shaders) {
  const { find_overflow: findOverflow, count_step: countStep } = shaders;

  function reached(name, call) {
    if (!shaders[name]) throw new Error(`this build lacks system_${name}; have the Dream program call an optimizer's ${call}`);
    return shaders[name];
  }

  return class GpuOptimizer {
    #device;
    #rule;
    #sumSquares;
    #groups = [];
    /** The memory that it trains, and the buffers that it made. */
    #trained = new Set();
    #owned = [];
    #overflowed;
    #tallies;
    #schedule;
    #squares;
    #recorded = 0;
    #alarms = 0;
    #looking;
    #fault;

    static adam(device, { rate = 0.001, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, ...settings } = {}) {
      const first = { first_keep: setting("beta1", beta1, 0, 1), first_take: 1 - beta1 };
      const second = { second_keep: setting("beta2", beta2, 0, 1), second_take: 1 - beta2 };
      return new GpuOptimizer(device, { is_adam: true, rate, ...first, ...second, epsilon: setting("epsilon", epsilon, 1e-37) }, settings);
    }

    static sgd(device, { rate, momentum = 0, ...settings } = {}) {
      const unused = { first_take: 0, second_keep: 0, second_take: 0, epsilon: 0 };
      return new GpuOptimizer(device, { is_adam: false, rate, first_keep: setting("momentum", momentum, 0, 1), ...unused }, settings);
    }

    constructor(device, rule, { weightDecay = 0, clipNorm, clipValue, schedule = [], ...others }) {
      refuseOthers(others);
      const limit = (name, value) => (value === undefined ? LARGEST_FLOAT : setting(name, value, 1e-37));
      const clipping = { clip_norm: limit("clipNorm", clipNorm), clip_value: limit("clipValue", clipValue) };
      this.rate = setting("rate", rule.rate);
      this.#device = device;
      this.#rule = { ...rule, weight_decay: setting("weightDecay", weightDecay), ...clipping };
      this.#sumSquares = clipNorm === undefined ? undefined : reached("sum_squares", "set_clipping");
      this.#schedule = this.#own(countStep.buffers.schedule, Array.from(schedule, (factor) => setting("schedule", factor)));
      this.#overflowed = this.#own(countStep.buffers.overflowed, 1);
      this.#tallies = this.#own(countStep.buffers.tallies, 1);
    }

    #own(allocate, contents) {
      this.#owned.push(allocate(this.#device, contents));
      return this.#owned.at(-1);
    }

    add(values, { rateScale = 1, fieldRates, ...others } = {}) {
      refuseOthers(others);
      setting("rateScale", rateScale);
      if (!(values instanceof ShaderBuffer)) throw new TypeError("an optimizer trains what a shader's buffers have made");
      if (this.#squares) throw new Error("an optimizer's add was called after its first step");
      if (this.#trained.has(values.buffer)) throw new Error("an optimizer's add was given a buffer twice; add all of its gradients to what the first add gave");
      const { parameter, buffer, length } = values;
      const { layer, element, stride } = parameter;
      const isHalf = element.kind === "scalar" && element.type === "f16";
      if (fieldRates !== undefined && (layer || isHalf)) throw new TypeError("fieldRates are for a buffer of floats, vectors or structs");
      const scales = isHalf ? [] : wordScales(parameter, fieldRates);
      const update = reached(`update_values_${isHalf ? "float16_0" : `float_${Number(scales.length > 0)}`}`, "add with such values");
      const numbers = { buffer, length: isHalf ? length : (length * stride) / 4 };
      const floats = (contents) => this.#own(findOverflow.buffers.gradients, contents);
      const train = (gradients, count, rows = 0, columns = 0, first_column = 0) => {
        const { is_adam, first_keep } = this.#rule;
        const state = [isHalf, is_adam || first_keep > 0, is_adam].map((isNeeded) => floats(isNeeded ? count : 0));
        const [words, placement] = [{ buffer: gradients.buffer, length: count }, { rows, columns, first_column }];
        this.#groups.push({ update, numbers, gradients: words, state, scales: floats(scales), placement, rateScale });
        return gradients;
      };
      this.#trained.add(buffer);
      if (layer) {
        const { inputs, outputs } = layer;
        const weights = train(floats(inputs * outputs), inputs * outputs, outputs, inputs);
        return { weights, biases: train(floats(outputs), outputs, outputs, 1, inputs) };
      }
      return train(isHalf ? floats(length) : this.#own((device) => new ShaderBuffer(device, parameter, length)), numbers.length);
    }

    encode(encoder) {
      this.#report();
      const [device, groups, rule] = [this.#device, this.#groups, { ...this.#rule, rate: setting("rate", this.rate) }];
      const threads = groups.map(({ gradients }) => (this.#sumSquares ? Math.min(gradients.length, MOST_SQUARING_THREADS) : 0));
      this.#squares ??= this.#own(countStep.buffers.squares, threads.reduce((all, count) => all + count, 0));
      let first = 0;
      groups.forEach(({ gradients, scales }, k) => {
        findOverflow.encode(device, encoder, gradients.length, gradients, scales, this.#overflowed, rule, k);
        this.#sumSquares?.encode(device, encoder, threads[k], gradients, scales, this.#squares, first, threads[k]);
        first += threads[k];
      });
      countStep.encode(device, encoder, 1, this.#overflowed, this.#tallies, this.#schedule, this.#squares, rule);
      for (const { update, numbers, gradients, state, scales, placement, rateScale } of groups) {
        const own = { ...rule, rate: Math.fround(rule.rate) * Math.fround(rateScale) };
        update.encode(device, encoder, gradients.length, numbers, gradients, ...state, this.#tallies, scales, placement, own);
      }
      // Not at once, so that a caller who submits without waiting has done so.
      if (++this.#recorded % STEPS_BETWEEN_LOOKS === 0) this.#looking = Promise.resolve().then(() => this.#look());
    }

    async #look() {
      try {
        const [{ alarms, steps, skipped }] = await this.#tallies.read();
        if (alarms > this.#alarms) {
          this.#fault = new Error(`an optimizer skipped ${skipped} of ${steps + skipped} steps, since their gradients were NaN, infinite or too large`);
        }
        this.#alarms = alarms;
      } catch (error) {
        this.#fault = error;
      }
    }

    #report() {
      const fault = this.#fault;
      this.#fault = undefined;
      if (fault) throw fault;
    }

    async step() {
      await submit(this.#device, (encoder) => this.encode(encoder));
      await this.#looking;
      this.#report();
    }

    async steps() {
      return (await this.#tallies.read())[0].steps;
    }

    async skipped() {
      return (await this.#tallies.read())[0].skipped;
    }

    destroy() {
      this.#owned.forEach((buffer) => buffer.destroy());
    }
  };
}
