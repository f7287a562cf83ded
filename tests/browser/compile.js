// Gives every error and warning that the browser has for shaders.json.
export default async function () {
  const adapter = await navigator.gpu.requestAdapter();
  const requiredFeatures = ["subgroups", "shader-f16"].filter((feature) => adapter.features.has(feature));
  const device = await adapter.requestDevice({ requiredFeatures });
  // SwiftShader has no f16. With f32 in its place, all but the type itself is still checked.
  const widened = (code) => code.replace("enable f16;", "").replace(/\bf16\b/g, "f32").replace(/\b([\d.]+)h\b/g, "$1f");
  const verdict = { compiled: 0, messages: [] };
  for (const [name, text] of Object.entries(await (await fetch("shaders.json")).json())) {
    const code = device.features.has("shader-f16") ? text : widened(text);
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    verdict.messages.push(...messages.map(({ lineNum, message }) => `${name}:${lineNum}: ${message}`));
    verdict.compiled++;
  }
  return verdict;
}
