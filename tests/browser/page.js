// Watches the example page for some steps, as a visitor would.
const STEPS = 15;

export default async function () {
  const frame = Object.assign(document.createElement("iframe"), { src: "index.html" });
  await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
  const element = (id) => frame.contentDocument.getElementById(id);
  const losses = [];
  await new Promise((resolve, reject) => {
    const look = () => {
      if (element("problem").textContent) reject(element("problem").textContent);
      if (element("loss").value) losses.push(Number(element("loss").value));
      if (element("step").value >= STEPS) resolve();
    };
    new MutationObserver(look).observe(frame.contentDocument.body, { subtree: true, childList: true, characterData: true });
    look();
  });
  const [picture, painting] = ["picture", "painting"].map((id) => {
    const canvas = element(id);
    return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  });
  const squares = picture.reduce((sum, byte, k) => sum + ((byte - painting[k]) / 255) ** 2, 0);
  return { losses, difference: squares / (0.75 * picture.length) };
}
