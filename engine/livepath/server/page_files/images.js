// Images for the next question: chosen, pasted or dropped. Each is a data: URL, and is kept with its chat.

const TAKES_NO_IMAGES = "This model does not take images.";
// The browser's storage holds only a few megabytes, so a larger file is scaled down and saved as JPEG.
const LARGEST_KEPT_BYTES = 300_000;
const LONGEST_SIDE = 1536;
const SERVER_FORMATS = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const attached = [];

const takesImages = (model) => models.get(model)?.capabilities.includes("vision") ?? false;
const pictureOf = (url) => element("img", [], { src: url, alt: "An attached image" });

function drawAttached() {
  const remove = (index) => {
    attached.splice(index, 1);
    drawAttached();
  };
  const item = (url, index) =>
    element("span", [pictureOf(url), button("×", () => remove(index), { ariaLabel: "Remove this image" })]);
  byId("attached").replaceChildren(...attached.map(item));
  byId("attached").hidden = !attached.length;
  byId("attach").hidden = !takesImages(byId("model").value);
}

// It fails for a file that the browser cannot show. Drawing an image turns it as its EXIF says.
async function dataUrlOf(file) {
  const bitmap = await createImageBitmap(file);
  if (file.size <= LARGEST_KEPT_BYTES && SERVER_FORMATS.includes(file.type)) {
    return new Promise((resolve, reject) => {
      const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
      reader.readAsDataURL(file);
    });
  }
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", [], { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.85);
}

async function attach(files) {
  if (!takesImages(byId("model").value)) return showProblem(TAKES_NO_IMAGES);
  showProblem("");
  for (const file of files) {
    try {
      attached.push(await dataUrlOf(file));
    } catch {
      showProblem(`${file.name} is not an image that this browser can read.`);
    }
    drawAttached();
  }
  byId("message").focus();
}

byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", () => {
  attach([...byId("files").files]);
  byId("files").value = "";
});
byId("message").addEventListener("paste", (event) => {
  // Word processors copy a picture of the text beside the text itself.
  const { files, types } = event.clipboardData;
  if (!files.length || types.includes("text/rtf")) return;
  event.preventDefault();
  attach([...files]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});

