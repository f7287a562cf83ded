// Draws cube.wgsl, whose fragment shader calls the function that dreamc exported.

async function fetched(path) {
  const response = await fetch(new URL(path, import.meta.url));
  if (!response.ok) throw new Error(`${path} is missing. docs/exporting.md says how to build it.`);
  return response;
}

/** Gives a function that draws the cube at an angle into a texture of this format. */
export async function painter(device, format) {
  const sources = ["shaders/neural_texture.wgsl", "cube.wgsl"].map(async (path) => (await fetched(path)).text());
  const module = device.createShaderModule({ code: (await Promise.all(sources)).join("\n") });
  const pipeline = await device.createRenderPipelineAsync({
    layout: "auto",
    vertex: { module },
    fragment: { module, targets: [{ format }] },
    primitive: { cullMode: "back" },
  });

  const packed = await (await fetched("shaders/neural_texture.bin")).arrayBuffer();
  const weights = device.createBuffer({ size: packed.byteLength, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST });
  device.queue.writeBuffer(weights, 0, packed);
  const uniforms = device.createBuffer({ size: 4, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST });
  const groups = [uniforms, weights].map((buffer, group) =>
    device.createBindGroup({ layout: pipeline.getBindGroupLayout(group), entries: [{ binding: 0, resource: { buffer } }] }),
  );

  return (texture, angle) => {
    device.queue.writeBuffer(uniforms, 0, Float32Array.of(angle));
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginRenderPass({ colorAttachments: [{ view: texture.createView(), loadOp: "clear", storeOp: "store" }] });
    pass.setPipeline(pipeline);
    groups.forEach((group, number) => pass.setBindGroup(number, group));
    pass.draw(6, 6);
    pass.end();
    device.queue.submit([encoder.finish()]);
  };
}

/** Keeps the cube turning on a canvas. */
export async function show(canvas) {
  const device = await (await navigator.gpu?.requestAdapter())?.requestDevice();
  if (!device) throw new Error("This browser has no WebGPU.");
  const [context, format] = [canvas.getContext("webgpu"), navigator.gpu.getPreferredCanvasFormat()];
  context.configure({ device, format, alphaMode: "premultiplied" });
  const draw = await painter(device, format);
  const frame = (milliseconds) => {
    draw(context.getCurrentTexture(), milliseconds / 2000);
    requestAnimationFrame(frame);
  };
  requestAnimationFrame(frame);
}
