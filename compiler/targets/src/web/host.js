const SCALARS = {
  bool: "Uint32", i8: "Int8", u8: "Uint8", u16: "Uint16", i32: "Int32", u32: "Uint32",
  i64: "BigInt64", u64: "BigUint64", f16: "Float16", f32: "Float32", f64: "Float64",
};
const FEATURES = { float16: "shader-f16", subgroups: "subgroups", float32_filters: "float32-filterable" };
/** WebGPU's limits, each with what it bounds among a reflection's `limits`, and the words for that. */
const LIMITS = [
  ["maxStorageBuffersPerShaderStage", "storage_buffers", "storage buffers"],
  ["maxComputeInvocationsPerWorkgroup", "workgroup_threads", "threads in a workgroup"],
  ["maxComputeWorkgroupSizeX", "workgroup_threads", "threads in a workgroup"],
  ["maxComputeWorkgroupStorageSize", "workgroup_bytes", "bytes of workgroup memory"],
  ["maxStorageBufferBindingSize", "binding_bytes", "bytes of scratch in one buffer"],
  ["maxBufferSize", "binding_bytes", "bytes of scratch in one buffer"],
];

export async function requestDevice(options) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter(options);
  if (!adapter) throw new Error("WebGPU is not available: it needs a browser that has it, and a page from https or localhost");
  return adapter.requestDevice({
    requiredFeatures: Object.values(FEATURES).filter((feature) => adapter.features.has(feature)),
    requiredLimits: Object.fromEntries(LIMITS.map(([limit]) => [limit, adapter.limits[limit]])),
  });
}

/** The parts of a value that is not a scalar, each with its key, offset and layout. */
function parts(layout) {
  if (layout.kind === "struct") return layout.fields.map((field) => [field.name, field.offset, field.type]);
  const element = layout.element ?? { kind: "scalar", type: layout.type, size: layout.size / layout.count };
  return Array.from({ length: layout.count }, (_, k) => [k, k * (layout.stride ?? element.size), element]);
}

/** Checks `value`, and calls `visit(path, offset, type, number)` for each of its scalars. */
function eachScalar(layout, value, path, offset, visit) {
  const { kind, type, count } = layout;
  if (layout.sampler) value = samplerNumbers(value, path);
  if (kind === "scalar") {
    if (!fits(type, value)) throw new TypeError(`${path} must be of type ${type}, and is ${typeof value} ${value}`);
    return visit(path, offset, type, type === "bool" ? Number(value) : value);
  }
  if (typeof value !== "object" || !value || (kind !== "struct" && value.length !== count)) {
    throw new TypeError(`${path} must be ${kind === "struct" ? `a ${layout.name}` : `an array of ${count}`}`);
  }
  const members = layout.variants ? toSlots(layout, value, path) : value;
  for (const [key, at, part] of parts(layout)) eachScalar(part, members[key], path + step(kind, key), offset + at, visit);
}

/** The scalars at one place in all the elements of an array have one path. */
const step = (kind, key) => ({ struct: `.${key}`, vector: `.${"xyzw"[key]}`, array: "" })[kind];

/** A value whose scalars are `scalar(path, offset, type)`. */
function assemble(layout, path, offset, scalar) {
  const { kind, type } = layout;
  if (kind === "scalar") return scalar(path, offset, type);
  const entries = parts(layout).map(([key, at, part]) => [key, assemble(part, path + step(kind, key), offset + at, scalar)]);
  if (layout.sampler) return Object.fromEntries(entries.map(([key, mode]) => [key, SAMPLER_MODES[key][mode]]));
  if (layout.variants) return fromSlots(layout, entries.map(([, value]) => value));
  return kind === "struct" ? Object.fromEntries(entries) : entries.map(([, value]) => value);
}

/** The struct that a union is on the device. */
function toSlots({ variants, fields }, value, path) {
  const variant = variants.find(({ name }) => name === value.variant);
  if (!variant) throw new TypeError(`${path}.variant must be one of ${variants.map(({ name }) => name).join(", ")}`);
  const zero = (_path, _offset, type) => ({ bool: false, i64: 0n, u64: 0n })[type] ?? 0;
  const slots = fields.map(({ type }) => assemble(type, "", 0, zero));
  for (const field of variant.fields) {
    const leaves = new Map();
    eachScalar(field.type, value.payload?.[field.name], `${path}.payload.${field.name}`, 0, (leaf, _, type, number) => {
      if (!leaves.has(leaf)) leaves.set(leaf, []);
      leaves.get(leaf).push(type === "bool" ? number !== 0 : number);
    });
    [...leaves.values()].forEach((cells, k) => (slots[field.slots[k]] = Array.isArray(slots[field.slots[k]]) ? cells : cells[0]));
  }
  return { ...slots, tag: variant.tag };
}

function fromSlots({ name, variants }, slots) {
  const variant = variants.find(({ tag }) => tag === slots[0]);
  if (!variant) throw new RangeError(`${name} has no variant with the tag ${slots[0]}`);
  const payload = variant.fields.map((field) => {
    const leaves = new Map();
    const next = (leaf) => {
      if (!leaves.has(leaf)) leaves.set(leaf, [slots[field.slots[leaves.size]]].flat());
      return leaves.get(leaf).shift();
    };
    return [field.name, assemble(field.type, "", 0, next)];
  });
  return { variant: variant.name, ...(payload.length && { payload: Object.fromEntries(payload) }) };
}

const SAMPLER_MODES = { filter: ["nearest", "linear"], address: ["clamp-to-edge", "repeat", "mirror-repeat"] };

/** A `GpuSampler` is plain data. A `GPUSampler` would not say what its modes are, which derivatives must know. */
function samplerNumbers(sampler, path) {
  const given = { address: "clamp-to-edge", ...sampler };
  return Object.fromEntries(Object.entries(SAMPLER_MODES).map(([key, modes]) => {
    if (!modes.includes(given[key])) throw new TypeError(`${path} must be { filter, address }, and its ${key} one of ${modes.join(", ")}`);
    return [key, modes.indexOf(given[key])];
  }));
}

function fits(type, value) {
  if (type === "bool") return typeof value === "boolean";
  if (type[0] === "f") return typeof value === "number";
  const bits = Number(type.slice(1));
  const isWhole = bits === 64 ? typeof value === "bigint" : Number.isInteger(value);
  return isWhole && BigInt[type[0] === "i" ? "asIntN" : "asUintN"](bits, BigInt(value)) === BigInt(value);
}

function load(view, layout, offset) {
  return assemble(layout, "", offset, (_, at, type) => {
    const number = view[`get${SCALARS[type]}`](at, true);
    return type === "bool" ? number !== 0 : number;
  });
}

const store = (view, offset, type, number) => view[`set${SCALARS[type]}`](offset, number, true);
const roundUp = (bytes, unit) => Math.max(Math.ceil(bytes / unit), 1) * unit;
const isCount = (count) => Number.isSafeInteger(count) && count >= 0;

/** Where a layer holds a weight. Its biases are one more column. */
const layerIndex = ({ panel_width: width, panel_stride: stride }, row, column) => Math.floor(column / width) * stride + row * width + (column % width);

/** A layer's weights and biases, in the order that shaders read them. */
function packLayer({ name, length, layer }, { weights, biases }) {
  const { inputs, outputs } = layer;
  if (weights?.length !== inputs * outputs || biases?.length !== outputs) {
    throw new RangeError(`${name} takes ${inputs * outputs} weights and ${outputs} biases`);
  }
  const packed = new Array(length).fill(0);
  for (let row = 0; row < outputs; row++) {
    for (let column = 0; column <= inputs; column++) {
      packed[layerIndex(layer, row, column)] = column < inputs ? weights[row * inputs + column] : biases[row];
    }
  }
  return packed;
}

class ShaderBuffer {
  #device;

  constructor(device, parameter, length, buffer) {
    const { name, stride } = parameter;
    if (!isCount(length) || length * stride > device.limits.maxBufferSize) {
      throw new RangeError(`this device cannot hold ${length} elements for ${name}`);
    }
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.#device = device;
    this.parameter = parameter;
    this.length = length;
    this.buffer = buffer ?? device.createBuffer({ label: name, size: roundUp(Math.max(length, 1) * stride, 4), usage });
  }

  /** Whether it holds what `parameter` takes, which may be of another module. */
  suits({ element, layer }) {
    return JSON.stringify([element, layer]) === JSON.stringify([this.parameter.element, this.parameter.layer]);
  }

  /** The typed array of its elements, if they are plain numbers. */
  get #Numbers() {
    const { kind, type } = this.parameter.element;
    return kind === "scalar" && type !== "bool" ? globalThis[`${SCALARS[type]}Array`] : undefined;
  }

  write(contents) {
    const { name, stride, element, layer } = this.parameter;
    const values = layer ? packLayer(this.parameter, contents) : contents;
    if (values.length !== this.length) throw new RangeError(`cannot write ${values.length} elements over ${this.length} of ${name}`);
    const view = new DataView(new ArrayBuffer(this.buffer.size));
    if (this.#Numbers && values instanceof this.#Numbers) {
      new this.#Numbers(view.buffer, 0, this.length).set(values);
    } else {
      const visit = (_, ...scalar) => store(view, ...scalar);
      for (let k = 0; k < this.length; k++) eachScalar(element, values[k], `${name}[${k}]`, k * stride, visit);
    }
    this.#device.queue.writeBuffer(this.buffer, 0, view);
  }

  async read() {
    const { stride, element } = this.parameter;
    const size = Math.min(roundUp(this.length * stride, 4), this.buffer.size);
    const copy = this.#device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    try {
      await submit(this.#device, (encoder) => encoder.copyBufferToBuffer(this.buffer, 0, copy, 0, copy.size));
      await copy.mapAsync(GPUMapMode.READ);
      const view = new DataView(copy.getMappedRange());
      if (this.#Numbers) return new this.#Numbers(view.buffer, 0, this.length).slice();
      return Array.from({ length: this.length }, (_, k) => load(view, element, k * stride));
    } finally {
      copy.destroy();
    }
  }

  async readLayer() {
    const { name, layer } = this.parameter;
    if (!layer) throw new TypeError(`${name} is no layer`);
    const [packed, { inputs, outputs }] = [await this.read(), layer];
    return {
      weights: Float32Array.from({ length: inputs * outputs }, (_, k) => packed[layerIndex(layer, Math.floor(k / inputs), k % inputs)]),
      biases: Float32Array.from({ length: outputs }, (_, row) => packed[layerIndex(layer, row, inputs)]),
    };
  }

  asFloats() {
    const { name, stride, element } = this.parameter;
    const isFloats = (layout) => (layout.kind === "scalar" ? layout.type === "f32" : parts(layout).every(([, , part]) => isFloats(part)));
    if (!isFloats(element)) throw new TypeError(`${name} holds more than floats`);
    const floats = { name, stride: 4, element: { kind: "scalar", size: 4, type: "f32" } };
    return new ShaderBuffer(this.#device, floats, (this.length * stride) / 4, this.buffer);
  }

  destroy() {
    this.buffer.destroy();
  }
}

/** Submits what `record` records, at once. The promise is broken if WebGPU refuses any of it. */
async function submit(device, record) {
  const encoder = device.createCommandEncoder();
  let verdicts;
  device.pushErrorScope("internal");
  device.pushErrorScope("out-of-memory");
  device.pushErrorScope("validation");
  try {
    record(encoder);
    device.queue.submit([encoder.finish()]);
  } finally {
    verdicts = Promise.all([device.popErrorScope(), device.popErrorScope(), device.popErrorScope()]);
  }
  const error = (await verdicts).findLast(Boolean);
  if (error) throw new Error(error.message);
}

/** The `{ buffer, length }` that is passed for `parameter`. */
function bind(device, parameter, given) {
  const { name, stride, layer } = parameter;
  if (given?.suits?.(parameter) === false) {
    throw new TypeError(`${name} takes ${layer ? `a layer from ${layer.inputs} to ${layer.outputs} values` : "a buffer of another type"}`);
  }
  const { buffer, length } = given instanceof GPUBuffer ? { buffer: given, length: Math.floor(given.size / stride) } : (given ?? {});
  if (!(buffer instanceof GPUBuffer)) throw new TypeError(`${name} must be a buffer`);
  // Less than a word may be padding.
  if (buffer === given && buffer.size % stride >= 4) {
    throw new RangeError(`${name} ends within an element of ${stride} bytes; pass { buffer, length } to use a part of it`);
  }
  if (!isCount(length) || length * stride > buffer.size) throw new RangeError(`${name} has no room for ${length} elements`);
  if (length !== (parameter.length ?? length)) throw new RangeError(`${name} takes ${parameter.length} elements, not ${length}`);
  const most = device.limits.maxStorageBufferBindingSize;
  if (buffer.size > most) throw new RangeError(`${name} holds ${buffer.size} bytes, but this device's maxStorageBufferBindingSize is ${most}`);
  return { buffer, length };
}

/** The formats of `GpuTextureFormat`, in its order. */
const FORMATS = "r8unorm rg8unorm rgba8unorm rgba8unorm-srgb bgra8unorm bgra8unorm-srgb r16float rg16float rgba16float r32float rg32float rgba32float".split(" ");

/** What is passed for the two parameters of a `GpuTexture`. Its `length` is that of its gradients. */
function textureParts(texture, path) {
  if (!(texture instanceof GPUTexture) || texture.dimension !== "2d" || /int$|depth|stencil/.test(texture.format)) {
    throw new TypeError(`${path} must be a two-dimensional GPUTexture of colours`);
  }
  const { width, height, mipLevelCount: levels, depthOrArrayLayers: layers, format } = texture;
  const channels = /(^|-)r(\d|-)/.test(format) ? 1 : /(^|-)rg(8|16|32|-|11[su])/.test(format) ? 2 : 4;
  let length = 0;
  for (let level = 0; level < levels; level++) length += Math.max(width >> level, 1) * Math.max(height >> level, 1) * layers * channels;
  return [{ texture, length }, { width, height, levels, layers, channels, format: FORMATS.indexOf(format) }];
}

/** The same for a `GpuStorageTexture`. */
function storageTextureParts({ texels, width, height }, path) {
  if (!texels || !isCount(width) || !isCount(height)) throw new TypeError(`${path} must be { texels, width, height }`);
  if ((texels.length ?? width * height) !== width * height) throw new RangeError(`${path} is ${width} x ${height}, but has ${texels.length} texels`);
  return [texels instanceof GPUBuffer ? { buffer: texels, length: width * height } : texels, [width, height]];
}

/** The entries of a pass's bind group for its textures and samplers. */
function textureEntries(device, { textures = [], samplers = [] }, given) {
  const views = textures.map(({ binding, parameter, dimension, filtered }) => {
    const { texture } = given.get(parameter);
    if (filtered && texture.format.endsWith("32float") && !device.features.has(FEATURES.float32_filters)) {
      throw new Error(`to filter ${parameter}, which holds 32-bit floats, the device needs the feature "${FEATURES.float32_filters}"`);
    }
    return { binding, resource: texture.createView(dimension === "2d" ? { dimension, arrayLayerCount: 1 } : { dimension }) };
  });
  const linear = { magFilter: "linear", minFilter: "linear", mipmapFilter: "linear" };
  return views.concat(samplers.map(({ binding, address }) => {
    return { binding, resource: device.createSampler({ ...linear, addressModeU: address, addressModeV: address }) };
  }));
}

/** What is passed for each parameter that is within `bundle`, an entry of a signature. */
function unbundle(bundle, value, path) {
  const { parameter, elements, fields } = bundle;
  if (parameter !== undefined) return [value];
  if (bundle.texture !== undefined) return textureParts(value, path);
  if (bundle.storage_texture !== undefined) return storageTextureParts(value ?? {}, path);
  if (typeof value !== "object" || !value || (elements && value.length !== elements.length)) {
    throw new TypeError(`${path} must be ${elements ? `an array of ${elements.length}` : `a ${bundle.struct}`}`);
  }
  if (elements) return elements.flatMap((element, k) => unbundle(element, value[k], `${path}[${k}]`));
  return fields.flatMap((field) => unbundle(field, value[field.name], `${path}.${field.name}`));
}

/** WebGPU lets a pass bind a buffer twice only if neither binding can write to it. */
function refuseAliases(label, bindings, buffers) {
  const seen = new Map();
  for (const { source: { parameter: name }, readonly } of bindings) {
    if (name === undefined) continue;
    const { buffer } = buffers.get(name);
    const first = seen.get(buffer);
    if (first && first.name !== name && !(first.readonly && readonly)) {
      throw new TypeError(`one buffer is passed to ${label} as both ${first.name} and ${name}, which WebGPU allows only if both are @readonly`);
    }
    seen.set(buffer, first ?? { name, readonly });
  }
}

/** How many of the program's workgroups `grid` asks for along each axis. */
function workgroups(grid, size) {
  const counts = [grid?.groups ?? grid].flat();
  if (!(counts.length >= 1 && counts.length <= 3 && counts.every(isCount))) {
    throw new TypeError("a grid is one to three whole numbers of threads, or { groups } with as many");
  }
  const groups = size.map((side, axis) => Math.ceil((counts[axis] ?? 1) / (grid.groups === undefined ? side : 1)));
  if (groups.some((count, axis) => count >= 2 ** 31 || (count - 1) * size[axis] >= 2 ** 31)) {
    throw new RangeError("the grid has more threads along an axis than an int can number");
  }
  return groups;
}

/** How many workgroups a pass launches for them. */
function launched({ merged_along_x, most_per_axis, most_in_all }, [x, y, z]) {
  let room = most_in_all ?? Infinity;
  return [Math.ceil(x / merged_along_x), y, z].map((wanted) => {
    const count = Math.min(wanted, most_per_axis, room);
    room = Math.floor(room / count);
    return count;
  });
}

/** A reverse is derived for some axes only, and a thread's share of its log may have a known size. */
function checkReversal({ shader: label, axes, workgroup_size: size }, log, groups, buffers) {
  const axis = axes.findIndex((isUsed, axis) => !isUsed && groups[axis] > 1);
  if (axis >= 0) throw new RangeError(`${label} takes only one workgroup along ${"xyz"[axis]}`);
  const needed = 1 + groups.reduce((all, count, axis) => all * count * size[axis], log?.words_per_thread ?? 0);
  if (log && buffers.get(log.name).length < needed) throw new RangeError(`${log.name} needs ${needed} words for this grid`);
}

/** The function for one shader, from its reflection and the WGSL of each pass. */
function shader(reflection, ...code) {
  const { shader: label, parameters, passes } = reflection;
  const signature = reflection.signature ?? parameters.map(({ name }, parameter) => ({ name, parameter }));
  const devices = new WeakMap();
  const log = parameters.find(({ role }) => role === "log");
  const mayOutgrowLog = reflection.logging_of && log.words_per_thread === null;

  function descriptors(device) {
    const missing = reflection.features.map((feature) => FEATURES[feature]).find((feature) => !device.features.has(feature));
    if (missing) throw new Error(`${label} needs a device with the feature "${missing}"`);
    const [sizes, { subgroupMinSize: least, subgroupMaxSize: most } = {}] = [reflection.assumes?.subgroup_sizes, device.adapterInfo];
    if (sizes && !(least >= sizes[0] && most <= sizes[1])) {
      throw new RangeError(`${label} was built for subgroups of ${sizes.join(" to ")} threads, but this device's have ${least} to ${most}`);
    }
    for (const [limit, key, what] of LIMITS) {
      const [needed, allowed] = [reflection.limits[key], device.limits[limit]];
      if (needed > allowed) throw new RangeError(`${label} needs ${needed} ${what}, but this device's ${limit} is ${allowed}`);
    }
    return code.map((code, k) => {
      const compute = { module: device.createShaderModule({ label, code }), entryPoint: passes[k].entry_point };
      return { label, layout: "auto", compute };
    });
  }

  async function prepare(device) {
    if (devices.has(device)) return;
    const pipelines = await Promise.all(descriptors(device).map((descriptor) => device.createComputePipelineAsync(descriptor)));
    devices.set(device, { pipelines, scratch: [], tables: new Map() });
  }

  function record(device, encoder, grid, ...given) {
    if (given.length !== signature.length) {
      throw new TypeError(`${label} takes ${signature.map(({ name }) => name).join(", ") || "nothing"} after its grid`);
    }
    const values = signature.flatMap((bundle, k) => unbundle(bundle, given[k], bundle.name));
    const [buffers, scalars] = [new Map(), new Map()];
    const keep = (path, _offset, _type, number) => scalars.get(path)?.push(number) ?? scalars.set(path, [number]);
    parameters.forEach((parameter, k) => {
      if (parameter.kind === "buffer") buffers.set(parameter.name, bind(device, parameter, values[k]));
      else if (parameter.kind === "texture") buffers.set(parameter.name, values[k]);
      else eachScalar(parameter.type, values[k], parameter.name, 0, keep);
    });
    for (const [a, b] of reflection.equal_lengths) {
      if (buffers.get(a).length !== buffers.get(b).length) throw new RangeError(`${a} and ${b} must be equally long`);
    }
    refuseAliases(label, passes.flatMap(({ bindings }) => bindings), buffers);
    const groups = workgroups(grid, reflection.workgroup_size);
    if (reflection.axes) checkReversal(reflection, log, groups, buffers);
    if (reflection.logging_of) {
      if (encoder instanceof GPUComputePassEncoder) throw new TypeError(`${label} clears its log, so it takes a command encoder and not a pass`);
      encoder.clearBuffer(buffers.get(log.name).buffer);
    }
    if (groups.includes(0)) return;

    if (!devices.has(device)) {
      devices.set(device, { pipelines: descriptors(device).map((descriptor) => device.createComputePipeline(descriptor)), scratch: [], tables: new Map() });
    }
    const { pipelines, scratch, tables } = devices.get(device);
    const elements = (name) => Math.max(buffers.get(name).length, 1);
    const launches = passes.map(({ grid }) => launched(grid, grid.per_element_of ? [elements(grid.per_element_of), 1, 1] : groups));
    const mainGroups = launches[passes.findIndex(({ grid }) => !grid.per_element_of)].reduce((all, count) => all * count);
    reflection.scratch.forEach((wanted, k) => {
      const rooms = wanted.rooms ?? (wanted.of ? [wanted] : []);
      const sizes = rooms.map(({ bytes_per_element, of }) => roundUp(bytes_per_element * elements(of), wanted.alignment ?? 4));
      const size = roundUp(sizes.reduce((all, bytes) => all + bytes, (wanted.bytes_per_group ?? 0) * mainGroups), 4);
      if (size > device.limits.maxStorageBufferBindingSize) throw new RangeError(`${label} needs ${size} bytes of scratch, more than this device binds`);
      if (!(scratch[k]?.size >= size)) scratch[k] = device.createBuffer({ label, size, usage: GPUBufferUsage.STORAGE });
    });

    const images = passes.map((pass) => textureEntries(device, pass, buffers));
    const recording = encoder instanceof GPUComputePassEncoder ? encoder : encoder.beginComputePass({ label });
    passes.forEach(({ bindings, arguments: block }, k) => {
      for (const { source } of bindings.filter(({ source }) => source.words && !tables.has(source))) {
        tables.set(source, device.createBuffer({ label, size: 4 * source.words.length, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST }));
        device.queue.writeBuffer(tables.get(source), 0, Uint32Array.from(source.words));
      }
      const bound = bindings.map(({ source }) => scratch[source.scratch] ?? tables.get(source) ?? buffers.get(source.parameter).buffer);
      if (block.fields.length) {
        // A buffer of its own, since the encoder may hold other calls by the time that it is submitted.
        const usage = block.space === "uniform" ? GPUBufferUsage.UNIFORM : GPUBufferUsage.STORAGE;
        const buffer = device.createBuffer({ label, size: roundUp(block.size, 16), usage, mappedAtCreation: true });
        const view = new DataView(buffer.getMappedRange());
        for (const { offset, type, source } of block.fields) {
          const numbers = scalars.get(source.parameter) ?? [groups[source.groups] ?? buffers.get(source.length).length];
          numbers.forEach((number, cell) => store(view, offset + 4 * cell, type, number));
        }
        buffer.unmap();
        bound.push(buffer);
      }
      const entries = bound.map((buffer, binding) => ({ binding, resource: { buffer } })).concat(images[k]);
      recording.setPipeline(pipelines[k]);
      if (entries.length) recording.setBindGroup(0, device.createBindGroup({ layout: pipelines[k].getBindGroupLayout(0), entries }));
      recording.dispatchWorkgroups(...launches[k]);
    });
    if (recording !== encoder) recording.end();
  }

  const allocator = (parameter) => (device, contents) => {
    const isLength = typeof contents === "number" && !parameter.layer;
    const buffer = new ShaderBuffer(device, parameter, isLength ? contents : (parameter.layer ? parameter : contents).length);
    if (!isLength) buffer.write(contents);
    return buffer;
  };
  /** The allocators within a bundle, in its own form. Values have none. */
  function allocators({ parameter, elements, fields, texture, storage_texture: texels }) {
    if (texture !== undefined) return undefined;
    if (texels !== undefined) {
      return (device, width, height, contents) => ({ texels: allocator(parameters[texels])(device, contents ?? width * height), width, height });
    }
    if (elements) return elements.map(allocators);
    if (fields) return Object.fromEntries(fields.map((field) => [field.name, allocators(field)]).filter(([, found]) => found));
    return parameters[parameter].kind === "buffer" ? allocator(parameters[parameter]) : undefined;
  }

  function encode(...given) {
    if (mayOutgrowLog) throw new TypeError(`${label} may outgrow its log, and only a call that is awaited can tell`);
    record(...given);
  }

  async function run(device, ...rest) {
    await submit(device, (encoder) => record(device, encoder, ...rest));
    if (!mayOutgrowLog) return;
    const [wanted] = await new ShaderBuffer(device, log, 1, bind(device, log, rest.at(-1)).buffer).read();
    if (wanted) throw Object.assign(new RangeError(`${label} needs ${wanted} words of ${log.name} for each thread`), { wordsPerThread: wanted });
  }
  return Object.assign(run, { encode, prepare, buffers: allocators({ fields: signature }), reflection });
}
